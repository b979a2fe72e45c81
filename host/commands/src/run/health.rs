//! From flags to a health check.

use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use apportion_types::{HealthCheck, Probe, parse_duration};
use clap::Args;

const HEADING: &str = "Health check";

#[derive(Debug, Args)]
pub(super) struct Health {
    /// Kill a task when this shell command keeps failing
    #[arg(long, value_name = "COMMAND", group = "probe", help_heading = HEADING)]
    health_cmd: Option<String>,
    /// Kill a task when a GET of this path keeps failing
    #[arg(long, value_name = "PATH", group = "probe", help_heading = HEADING)]
    health_http: Option<String>,
    /// Kill a task when its port keeps refusing connections
    #[arg(long, group = "probe", help_heading = HEADING)]
    health_tcp: bool,
    /// The port to try [default: the task's first]
    #[arg(long, value_name = "PORT", requires = "probe", conflicts_with = "health_cmd", help_heading = HEADING)]
    health_port: Option<NonZeroU16>,
    /// The pause between two tries [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, requires = "probe", help_heading = HEADING)]
    health_interval: Option<Duration>,
    /// How long one try may take [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, requires = "probe", help_heading = HEADING)]
    health_timeout: Option<Duration>,
    /// How long a new task has to pass for the first time [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, requires = "probe", help_heading = HEADING)]
    health_grace: Option<Duration>,
    /// How many failures in a row kill a task [default: 3]
    #[arg(long, value_name = "N", requires = "probe", help_heading = HEADING)]
    health_failures: Option<NonZeroU32>,
}

impl Health {
    pub(super) fn check(&self) -> Option<HealthCheck> {
        let port = self.health_port.map(NonZeroU16::get);
        let usual = HealthCheck::new(match (self.health_cmd.clone(), self.health_http.clone()) {
            (Some(command), _) => Probe::Shell(command),
            (_, Some(path)) => Probe::Http { port, path },
            _ => self.health_tcp.then_some(Probe::Tcp { port })?,
        });
        Some(HealthCheck {
            interval: self.health_interval.unwrap_or(usual.interval),
            timeout: self.health_timeout.unwrap_or(usual.timeout),
            grace: self.health_grace.unwrap_or(usual.grace),
            max_failures: self.health_failures.map_or(usual.max_failures, NonZeroU32::get),
            probe: usual.probe,
        })
    }
}
