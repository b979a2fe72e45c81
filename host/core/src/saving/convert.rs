//! The parts that several kinds of record have, to and from their stored form.

use std::collections::BTreeMap;
use std::time::Duration;

use apportion_types::{Command, HealthCheck, InputFile, Invalid, Probe, Quantities, Quantity, TerminalSize};

use super::records;

pub(super) fn write_duration(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

pub(super) fn write_case<T: PartialEq>(cases: &[T], case: T) -> u32 {
    cases.iter().position(|listed| *listed == case).expect("every case has a place in the stored format") as u32
}

pub(super) fn read_case<T: Copy>(cases: &[T], position: u32) -> Result<T, Invalid> {
    cases.get(position as usize).copied().ok_or_else(|| Invalid::new(format!("{position} is no known state or reason")))
}

pub(super) fn write_amounts(amounts: &Quantities) -> BTreeMap<String, i64> {
    amounts.iter().map(|(name, amount)| (name.to_owned(), amount.thousandths())).collect()
}

pub(super) fn read_amount(thousandths: i64) -> Result<Quantity, Invalid> {
    let is_in_range = (0..=Quantity::MAX.thousandths()).contains(&thousandths);
    is_in_range
        .then(|| Quantity::from_thousandths(thousandths))
        .ok_or_else(|| Invalid::new("an amount is out of range"))
}

pub(super) fn read_amounts(amounts: BTreeMap<String, i64>) -> Result<Quantities, Invalid> {
    amounts.into_iter().map(|(name, amount)| Ok((name, read_amount(amount)?))).collect()
}

pub(super) fn write_command(command: &Command) -> records::Command {
    let input = |InputFile { path, data, executable }| records::InputFile { path, data, executable };
    records::Command {
        argv: command.argv.clone(),
        env: command.env.clone(),
        kill_grace: command.kill_grace.map(write_duration),
        volumes: command.volumes.clone(),
        user: command.user.clone(),
        stdin: command.stdin,
        inputs: command.inputs.iter().cloned().map(input).collect(),
        directory: command.directory.clone(),
        output: command.output.clone(),
        time_limit: command.time_limit.map(write_duration),
        terminal: command.terminal.iter().flat_map(|size| [size.rows.into(), size.columns.into()]).collect(),
        health_check: command.health_check.as_ref().map(write_check),
        image: command.image.clone(),
    }
}

pub(super) fn read_command(record: Option<records::Command>) -> Command {
    let record = record.unwrap_or_default();
    let mut command = Command::new(record.argv);
    (command.env, command.volumes, command.user) = (record.env, record.volumes, record.user);
    command.stdin = record.stdin;
    command.image = record.image;
    command.kill_grace = record.kill_grace.map(Duration::from_millis);
    let input = |records::InputFile { path, data, executable }| InputFile { path, data, executable };
    command.inputs = record.inputs.into_iter().map(input).collect();
    (command.directory, command.output) = (record.directory, record.output);
    command.time_limit = record.time_limit.map(Duration::from_millis);
    if let [rows, columns] = record.terminal[..] {
        command.terminal = Some(TerminalSize { rows: rows as u16, columns: columns as u16 });
    }
    command.health_check = record.health_check.map(read_check);
    command
}

fn write_check(check: &HealthCheck) -> records::HealthCheck {
    let (shell, http_path, port) = match check.probe.clone() {
        Probe::Shell(command) => (Some(command), None, None),
        Probe::Http { port, path } => (None, Some(path), port),
        Probe::Tcp { port } => (None, None, port),
    };
    let [interval, timeout, grace] = [check.interval, check.timeout, check.grace].map(write_duration);
    let (port, max_failures) = (port.map(u32::from), check.max_failures);
    records::HealthCheck { shell, http_path, port, interval, timeout, grace, max_failures }
}

fn read_check(record: records::HealthCheck) -> HealthCheck {
    let port = record.port.map(|port| port as u16);
    let probe = match (record.shell, record.http_path) {
        (Some(command), _) => Probe::Shell(command),
        (None, Some(path)) => Probe::Http { port, path },
        (None, None) => Probe::Tcp { port },
    };
    let [interval, timeout, grace] = [record.interval, record.timeout, record.grace].map(Duration::from_millis);
    HealthCheck { probe, interval, timeout, grace, max_failures: record.max_failures }
}
