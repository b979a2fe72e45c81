//! Reads a task's health check and its plain check, and writes the plain one's answers.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use apportion_execution::{Answer, Check, HealthCheck, Probe};
use apportion_mesos::v1::network_info::Protocol;
use apportion_mesos::v1::{self, CheckInfo, CheckStatusInfo, CommandInfo, check_info, check_status_info, health_check};
use apportion_proto::convert::read_seconds;
use apportion_types::Invalid;
use axum::http::Uri;

use super::program::read_command;

pub(super) fn read_health_check(
    check: &v1::HealthCheck,
    task_user: &str,
    was_healthy: Option<bool>,
) -> Result<HealthCheck, Invalid> {
    use health_check::Type;
    // Old frameworks leave the type out.
    let probe = match (check.r#type(), &check.command, &check.http, &check.tcp) {
        (Type::Command | Type::Unknown, Some(command), _, _) => command_probe(command, task_user),
        (Type::Http | Type::Unknown, _, Some(http), _) => {
            http_probe(http.scheme.as_deref().unwrap_or("http"), http.protocol(), http.port, http.path())
        }
        (Type::Tcp | Type::Unknown, _, _, Some(tcp)) => tcp_probe(tcp.protocol(), tcp.port),
        _ => Err(no_member()),
    }?;
    Ok(HealthCheck {
        check: schedule(probe, check.delay_seconds(), check.interval_seconds(), check.timeout_seconds())?,
        grace: read_seconds("grace_period_seconds", check.grace_period_seconds())?,
        max_failures: check.consecutive_failures(),
        was_healthy,
    })
}

pub(super) fn read_check(check: &CheckInfo, task_user: &str) -> Result<Check, Invalid> {
    use check_info::Type;
    let probe = match (check.r#type(), &check.command, &check.http, &check.tcp) {
        (Type::Command, Some(command), _, _) => command_probe(&command.command, task_user),
        (Type::Http, _, Some(http), _) => http_probe("http", Protocol::IPv4, http.port, http.path()),
        (Type::Tcp, _, _, Some(tcp)) => tcp_probe(Protocol::IPv4, tcp.port),
        _ => Err(no_member()),
    }?;
    schedule(probe, check.delay_seconds(), check.interval_seconds(), check.timeout_seconds())
}

/// Without an answer, the member for the check's type is there and empty.
pub(super) fn check_status(probe: &Probe, answer: Option<Answer>) -> CheckStatusInfo {
    let mut status = CheckStatusInfo::default();
    match probe {
        Probe::Command(_) => {
            let exit_code = if let Some(Answer::ExitCode(code)) = answer { Some(code) } else { None };
            status.set_type(check_info::Type::Command);
            status.command = Some(check_status_info::Command { exit_code });
        }
        Probe::Http(_) => {
            let status_code = if let Some(Answer::HttpStatus(code)) = answer { Some(code.into()) } else { None };
            status.set_type(check_info::Type::Http);
            status.http = Some(check_status_info::Http { status_code });
        }
        Probe::Tcp(_) => {
            let succeeded = answer.map(|answer| matches!(answer, Answer::Connected(true)));
            status.set_type(check_info::Type::Tcp);
            status.tcp = Some(check_status_info::Tcp { succeeded });
        }
    }
    status
}

fn schedule(probe: Probe, delay: f64, interval: f64, timeout: f64) -> Result<Check, Invalid> {
    Ok(Check {
        probe,
        delay: read_seconds("delay_seconds", delay)?,
        interval: read_seconds("interval_seconds", interval)?,
        timeout: Some(read_seconds("timeout_seconds", timeout)?).filter(|timeout| !timeout.is_zero()),
    })
}

fn command_probe(command: &CommandInfo, task_user: &str) -> Result<Probe, Invalid> {
    // Another user could not enter the task's sandbox.
    if command.user.as_ref().is_some_and(|user| user != task_user) {
        return Err(Invalid::new("a check runs as its task's user").at("command.user"));
    }
    if !command.uris.is_empty() {
        return Err(Invalid::new("a check fetches nothing; give them to its task").at("command.uris"));
    }
    read_command(Some(command), false).map(|process| Probe::Command(process.program))
}

fn http_probe(scheme: &str, protocol: Protocol, port: u32, path: &str) -> Result<Probe, Invalid> {
    if !["http", "https"].contains(&scheme) {
        return Err(Invalid::new("it must be http or https").at("http.scheme"));
    }
    // Anything else would run into the address.
    if !path.is_empty() && !path.starts_with('/') {
        return Err(Invalid::new("it must start with /").at("http.path"));
    }
    let address = loopback(protocol, port).map_err(|error| error.at("http.port"))?;
    let uri = format!("{scheme}://{address}{path}").parse::<Uri>();
    uri.map(Probe::Http).map_err(|error| Invalid::new(error.to_string()).at("http.path"))
}

fn tcp_probe(protocol: Protocol, port: u32) -> Result<Probe, Invalid> {
    loopback(protocol, port).map(Probe::Tcp).map_err(|error| error.at("tcp.port"))
}

fn loopback(protocol: Protocol, port: u32) -> Result<SocketAddr, Invalid> {
    let ip: IpAddr = if protocol == Protocol::IPv6 { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() };
    Ok(SocketAddr::new(ip, port.try_into().map_err(|_| Invalid::new(format!("{port} is not a port")))?))
}

fn no_member() -> Invalid {
    Invalid::new("it must be COMMAND, HTTP or TCP, with the member of that name").at("type")
}
