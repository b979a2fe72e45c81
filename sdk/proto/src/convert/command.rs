//! What a task runs.

use std::time::Duration;

use apportion_types::{Command, HealthCheck, InputFile, Invalid, Probe, TerminalSize};

use super::read_seconds;
use crate::v1::{self, health_check};

pub fn read_command(command: Option<v1::Command>) -> Result<Command, Invalid> {
    let command = command.unwrap_or_default();
    let given = |text: String| Some(text).filter(|text| !text.is_empty());
    let input = |v1::InputFile { path, data, executable }| InputFile { path, data, executable };
    let mut checked = Command::new(command.argv);
    checked.env = command.env;
    checked.volumes = command.volumes;
    checked.stdin = command.stdin;
    checked.user = given(command.user);
    checked.kill_grace = read_optional("kill_grace_seconds", command.kill_grace_seconds)?;
    checked.inputs = command.inputs.into_iter().map(input).collect();
    checked.directory = given(command.directory);
    checked.output = given(command.output);
    checked.image = given(command.image);
    checked.time_limit = read_optional("time_limit_seconds", command.time_limit_seconds)?;
    checked.terminal = command.terminal.map(read_terminal_size);
    checked.health_check = command.health_check.map(read_check).transpose().map_err(|it| it.at("health check"))?;
    checked.check()?;
    Ok(checked)
}

pub fn write_command(command: &Command) -> v1::Command {
    let input = |InputFile { path, data, executable }| v1::InputFile { path, data, executable };
    v1::Command {
        argv: command.argv.clone(),
        env: command.env.clone(),
        volumes: command.volumes.clone(),
        user: command.user.clone().unwrap_or_default(),
        kill_grace_seconds: command.kill_grace.map(|grace| grace.as_secs_f64()),
        stdin: command.stdin,
        inputs: command.inputs.iter().cloned().map(input).collect(),
        directory: command.directory.clone().unwrap_or_default(),
        output: command.output.clone().unwrap_or_default(),
        time_limit_seconds: command.time_limit.map(|limit| limit.as_secs_f64()),
        terminal: command.terminal.map(write_terminal_size),
        health_check: command.health_check.as_ref().map(write_check),
        image: command.image.clone().unwrap_or_default(),
    }
}

pub fn read_terminal_size(v1::TerminalSize { rows, columns }: v1::TerminalSize) -> TerminalSize {
    let [rows, columns] = [rows, columns].map(|length| length.try_into().unwrap_or(u16::MAX));
    TerminalSize { rows, columns }
}

pub fn write_terminal_size(TerminalSize { rows, columns }: TerminalSize) -> v1::TerminalSize {
    v1::TerminalSize { rows: rows.into(), columns: columns.into() }
}

fn read_optional(field: &str, seconds: Option<f64>) -> Result<Option<Duration>, Invalid> {
    seconds.map(|seconds| read_seconds(field, seconds)).transpose()
}

fn read_check(check: v1::HealthCheck) -> Result<HealthCheck, Invalid> {
    let port = u16::try_from(check.port).map_err(|_| Invalid::new(format!("{} is not a port", check.port)))?;
    let port = Some(port).filter(|&port| port != 0);
    let usual = HealthCheck::new(match check.probe {
        Some(health_check::Probe::Shell(command)) => Probe::Shell(command),
        Some(health_check::Probe::HttpPath(path)) => Probe::Http { port, path },
        Some(health_check::Probe::Tcp(_)) => Probe::Tcp { port },
        None => return Err(Invalid::new("it has no probe")),
    });
    Ok(HealthCheck {
        interval: read_optional("interval_seconds", check.interval_seconds)?.unwrap_or(usual.interval),
        timeout: read_optional("timeout_seconds", check.timeout_seconds)?.unwrap_or(usual.timeout),
        grace: read_optional("grace_seconds", check.grace_seconds)?.unwrap_or(usual.grace),
        max_failures: check.max_failures.unwrap_or(usual.max_failures),
        probe: usual.probe,
    })
}

fn write_check(check: &HealthCheck) -> v1::HealthCheck {
    let (probe, port) = match check.probe.clone() {
        Probe::Shell(command) => (health_check::Probe::Shell(command), None),
        Probe::Http { port, path } => (health_check::Probe::HttpPath(path), port),
        Probe::Tcp { port } => (health_check::Probe::Tcp(true), port),
    };
    v1::HealthCheck {
        probe: Some(probe),
        port: port.unwrap_or(0).into(),
        interval_seconds: Some(check.interval.as_secs_f64()),
        timeout_seconds: Some(check.timeout.as_secs_f64()),
        grace_seconds: Some(check.grace.as_secs_f64()),
        max_failures: Some(check.max_failures),
    }
}
