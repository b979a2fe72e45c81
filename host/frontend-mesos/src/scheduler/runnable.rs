//! Whether an agent can run a task or an executor just as it is described.
//!
//! A field that would change what runs, and that agents do not honour, is refused by name.

use apportion_mesos::convert::{read_absolute_volume, read_duration, read_image};
use apportion_mesos::v1::environment::variable;
use apportion_mesos::v1::volume::source::{self, sandbox_path};
use apportion_mesos::v1::{self, check_info, executor_info, health_check, volume};
use apportion_types::{Invalid, Quantities, check_id, check_label, printable};

pub(super) fn refuse<T>(field: &str, cause: impl Into<String>) -> Result<T, Invalid> {
    Err(Invalid::new(cause).at(field))
}

/// Checks a field if it is set.
fn optional<T>(field: &str, value: &Option<T>, check: impl FnOnce(&T) -> Result<(), Invalid>) -> Result<(), Invalid> {
    value.as_ref().map_or(Ok(()), check).map_err(|error| error.at(field))
}

fn required<T>(field: &str, value: &Option<T>, check: impl FnOnce(&T) -> Result<(), Invalid>) -> Result<(), Invalid> {
    if value.is_none() { refuse(field, "this field is required") } else { optional(field, value, check) }
}

pub(super) fn check_task(task: &v1::TaskInfo, requested: &Quantities) -> Result<(), Invalid> {
    optional("container", &task.container, check_container)?;
    let has_image = image_of(&task.container).is_some();
    if has_image && task.command.is_none() {
        return refuse("container", "a custom executor's task cannot have an image; give it to the executor");
    }
    optional("command", &task.command, |command| check_main_command(command, has_image))?;
    optional("health_check", &task.health_check, check_health_check)?;
    optional("check", &task.check, check_check)?;
    optional("kill_policy", &task.kill_policy, |it| optional("grace_period", &it.grace_period, check_duration))?;
    optional("max_completion_time", &task.max_completion_time, check_duration)?;
    task.limits.iter().try_for_each(|(name, limit)| check_limit(name, limit.value, requested))
}

pub(super) fn check_executor(executor: &v1::ExecutorInfo) -> Result<(), Invalid> {
    optional("container", &executor.container, check_container)?;
    optional("shutdown_grace_period", &executor.shutdown_grace_period, check_duration)?;
    let has_image = image_of(&executor.container).is_some();
    match executor.r#type() {
        executor_info::Type::Default if has_image => {
            refuse("container", "the default executor cannot have an image; give one to each task")
        }
        executor_info::Type::Default if executor.command.is_some() => {
            refuse("command", "the default executor has none")
        }
        executor_info::Type::Default => Ok(()),
        _ => required("command", &executor.command, |command| check_main_command(command, has_image)),
    }
}

/// The image of a container that has been checked.
pub(super) fn image_of(container: &Option<v1::ContainerInfo>) -> Option<&str> {
    read_image(container.as_ref()?).ok()?
}

fn check_duration(duration: &v1::DurationInfo) -> Result<(), Invalid> {
    read_duration("nanoseconds", duration).map(drop)
}

fn check_limit(name: &str, limit: f64, requested: &Quantities) -> Result<(), Invalid> {
    match requested.get(name) {
        _ if !["cpus", "mem"].contains(&name) => refuse("limits", "only cpus and mem can have one"),
        Some(request) if limit >= request.to_f64() => Ok(()),
        Some(_) => refuse("limits", format!("that of {name} is below the request")),
        None => refuse("limits", format!("the task requests no {name}")),
    }
}

fn check_container(container: &v1::ContainerInfo) -> Result<(), Invalid> {
    let has_image = read_image(container)?.is_some();
    for (index, volume) in container.volumes.iter().enumerate() {
        check_volume(volume, has_image).map_err(|error| error.at(format!("volumes[{index}]")))?;
    }
    // `share_cgroups` only says whether the tasks of a group share their memory limit.
    let is_confined =
        |info: &v1::LinuxInfo| v1::LinuxInfo { share_cgroups: None, ..info.clone() } != Default::default();
    // A network with no name and no wishes is the host's.
    let is_own_network = |network: &v1::NetworkInfo| {
        network.name.is_some()
            || !network.port_mappings.is_empty()
            || network.ip_addresses.iter().any(|address| address.ip_address.is_some())
    };
    let asked = [
        ("hostname", container.hostname.is_some()),
        ("network_infos", container.network_infos.iter().any(is_own_network)),
        ("linux_info", container.linux_info.as_ref().is_some_and(is_confined)),
        ("rlimit_info", container.rlimit_info.as_ref().is_some_and(|info| !info.rlimits.is_empty())),
        ("tty_info", container.tty_info.is_some()),
    ];
    match asked.into_iter().find(|&(_, is_asked)| is_asked) {
        Some((field, _)) => refuse(field, "it is not supported"),
        None => Ok(()),
    }
}

fn check_volume(volume: &v1::Volume, has_image: bool) -> Result<(), Invalid> {
    if has_image && read_absolute_volume(volume)?.is_some() {
        return Ok(());
    }
    let source = volume.source.as_ref().filter(|source| source.r#type() == source::Type::SandboxPath);
    let Some(source) = source.filter(|_| volume.host_path.is_none() && volume.image.is_none()) else {
        return refuse("source", "any but SANDBOX_PATH needs an image, and an absolute container_path");
    };
    if volume.mode() == volume::Mode::Ro {
        return refuse("mode", "read-only volumes are not supported");
    }
    check_sandbox_path("container_path", &volume.container_path)?;
    required("source.sandbox_path", &source.sandbox_path, |it| match it.r#type() {
        sandbox_path::Type::Unknown => refuse("type", "it must be SELF or PARENT"),
        _ => check_sandbox_path("path", &it.path),
    })
}

pub(super) fn check_sandbox_path(field: &str, path: &str) -> Result<(), Invalid> {
    let checked = check_label(path).and_then(|()| path.split('/').try_for_each(check_id));
    checked.or_else(|_| refuse(field, format!("{:?} is not a plain path inside the sandbox", printable(path, 60))))
}

/// An image has a program of its own, which runs if the command names none.
fn check_main_command(command: &v1::CommandInfo, has_image: bool) -> Result<(), Invalid> {
    if has_image && !command.shell() { check_variables(command) } else { check_command(command) }
}

fn check_command(command: &v1::CommandInfo) -> Result<(), Invalid> {
    required("value", &command.value, |_| Ok(()))?;
    check_variables(command)
}

fn check_variables(command: &v1::CommandInfo) -> Result<(), Invalid> {
    for variable in command.environment.iter().flat_map(|environment| &environment.variables) {
        let cause = if variable.r#type() == variable::Type::Secret || variable.secret.is_some() {
            "is a secret, and secrets are not supported"
        } else if variable.value.is_none() {
            "has no value"
        } else {
            continue;
        };
        return refuse("environment", format!("{:?} {cause}", printable(&variable.name, 60)));
    }
    Ok(())
}

fn check_health_check(check: &v1::HealthCheck) -> Result<(), Invalid> {
    check_seconds(&[
        ("delay_seconds", check.delay_seconds()),
        ("interval_seconds", check.interval_seconds()),
        ("timeout_seconds", check.timeout_seconds()),
        ("grace_period_seconds", check.grace_period_seconds()),
    ])?;
    let check_http = |http: &health_check::HttpCheckInfo| match http.scheme.as_deref() {
        None | Some("http" | "https") => check_port(http.port).and(check_path(&http.path)),
        Some(_) => refuse("scheme", "it must be http or https"),
    };
    match (check.r#type(), &check.command, &check.http) {
        (health_check::Type::Command, ..) | (health_check::Type::Unknown, Some(_), None) => {
            required("command", &check.command, check_command)
        }
        (health_check::Type::Http, ..) | (health_check::Type::Unknown, None, Some(_)) => {
            required("http", &check.http, check_http)
        }
        (health_check::Type::Tcp, ..) => required("tcp", &check.tcp, |tcp| check_port(tcp.port)),
        (health_check::Type::Unknown, ..) => refuse("type", "it is missing or unknown"),
    }
}

fn check_check(check: &v1::CheckInfo) -> Result<(), Invalid> {
    check_seconds(&[
        ("delay_seconds", check.delay_seconds()),
        ("interval_seconds", check.interval_seconds()),
        ("timeout_seconds", check.timeout_seconds()),
    ])?;
    match check.r#type() {
        check_info::Type::Command => required("command", &check.command, |it| check_command(&it.command)),
        check_info::Type::Http => required("http", &check.http, |it| check_port(it.port).and(check_path(&it.path))),
        check_info::Type::Tcp => required("tcp", &check.tcp, |it| check_port(it.port)),
        check_info::Type::Unknown => refuse("type", "it is missing or unknown"),
    }
}

fn check_seconds(times: &[(&str, f64)]) -> Result<(), Invalid> {
    let wrong = times.iter().find(|(_, seconds)| seconds.is_nan() || *seconds < 0.0);
    wrong.map_or(Ok(()), |(field, _)| refuse(field, "it must be 0 or more"))
}

fn check_port(port: u32) -> Result<(), Invalid> {
    u16::try_from(port).map(drop).or_else(|_| refuse("port", "it is above 65535"))
}

fn check_path(path: &Option<String>) -> Result<(), Invalid> {
    optional(
        "path",
        path,
        |path| if path.starts_with('/') { Ok(()) } else { Err(Invalid::new("it must start with /")) },
    )
}
