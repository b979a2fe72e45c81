//! Reads a `CommandInfo`.

use apportion_execution::{Download, ProcessSpec, Program};
use apportion_mesos::secrets::uri_without_secrets;
use apportion_mesos::v1::environment::{Variable, variable};
use apportion_mesos::v1::{CommandInfo, command_info};
use apportion_types::{Command, Invalid, printable};

/// Stands for an image's own program until the image has been pulled.
const IMAGES_PROGRAM: &str = "entrypoint";

/// The program and what it fetches. With an image, the command need not name one.
pub(super) fn read_command(command: Option<&CommandInfo>, has_image: bool) -> Result<ProcessSpec, Invalid> {
    let command = command.ok_or_else(|| Invalid::new("this field is required").at("command"))?;
    let program = read_program(command, has_image).map_err(|error| error.at("command"))?;
    Ok(ProcessSpec { program, downloads: command.uris.iter().map(read_uri).collect(), ..ProcessSpec::default() })
}

fn read_program(command: &CommandInfo, has_image: bool) -> Result<Program, Invalid> {
    let stand_in = (has_image && !command.shell()).then_some(IMAGES_PROGRAM);
    let value = command.value.as_deref().filter(|value| !value.is_empty() || stand_in.is_none()).or(stand_in);
    let value = value.ok_or_else(|| Invalid::new("this field is required").at("value"))?;
    let (mut checked, arg0) = if command.shell() {
        (Command::new(["/bin/sh", "-c", value]), Some("sh".into()))
    } else {
        let arguments = command.arguments.iter().skip(1).map(String::as_str);
        (Command::new([value].into_iter().chain(arguments)), command.arguments.first().cloned())
    };
    let variables = command.environment.iter().flat_map(|environment| &environment.variables);
    checked.env = variables.map(read_variable).collect::<Result<_, _>>()?;
    checked.check()?;
    Ok(Program { argv: checked.argv, arg0, env: checked.env })
}

fn read_variable(variable: &Variable) -> Result<(String, String), Invalid> {
    let refusal = |cause| Invalid::new(format!("the variable {:?} {cause}", printable(&variable.name, 64)));
    if variable.r#type() == variable::Type::Secret {
        return Err(refusal("is a secret, and there is no store of secrets"));
    }
    Ok((variable.name.clone(), variable.value.clone().ok_or_else(|| refusal("has no value"))?))
}

fn read_uri(uri: &command_info::Uri) -> Download {
    Download {
        uri: uri.value.clone(),
        shown_uri: uri_without_secrets(&uri.value),
        output_file: uri.output_file.clone().filter(|name| !name.is_empty()),
        executable: uri.executable(),
        extract: uri.extract(),
    }
}
