//! A task's health check, which can have it killed, and its plain check, which only reports.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use apportion_mesos::v1::network_info::Protocol;
use apportion_mesos::v1::{self, CheckInfo, CheckStatusInfo, check_info, check_status_info, health_check};
use apportion_proto::convert::read_seconds;
use apportion_types::Invalid;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::probe::{Answer, Probe};
use crate::supervisor::Spec;

const MIN_INTERVAL: Duration = Duration::from_millis(10);

pub(super) enum Finding {
    Healthy,
    Unhealthy { cause: String, is_fatal: bool },
    Checked(CheckStatusInfo),
}

struct Schedule {
    probe: Probe,
    pause: Duration,
    interval: Duration,
    timeout: Option<Duration>,
}

impl Schedule {
    fn new(probe: Probe, delay: f64, interval: f64, timeout: f64) -> Result<Self, Invalid> {
        Ok(Self {
            probe,
            pause: read_seconds("delay_seconds", delay)?,
            interval: read_seconds("interval_seconds", interval)?.max(MIN_INTERVAL),
            timeout: Some(read_seconds("timeout_seconds", timeout)?).filter(|timeout| !timeout.is_zero()),
        })
    }

    fn skip(&mut self, time: Duration) {
        self.pause = self.pause.saturating_sub(time);
    }

    async fn next(&mut self, task: &Spec) -> io::Result<Answer> {
        sleep(std::mem::replace(&mut self.pause, self.interval)).await;
        self.probe.ask(task, self.timeout).await
    }
}

pub(super) struct HealthCheck {
    schedule: Schedule,
    grace: Duration,
    max_failures: u32,
}

impl HealthCheck {
    pub(super) fn read(check: &v1::HealthCheck, task_user: &str) -> Result<Self, Invalid> {
        use health_check::Type;
        // Old frameworks leave the type out.
        let probe = match (check.r#type(), &check.command, &check.http, &check.tcp) {
            (Type::Command | Type::Unknown, Some(command), _, _) => Probe::command(command, task_user),
            (Type::Http | Type::Unknown, _, Some(http), _) => {
                Probe::http(http.scheme.as_deref().unwrap_or("http"), http.protocol(), http.port, http.path())
            }
            (Type::Tcp | Type::Unknown, _, _, Some(tcp)) => Probe::tcp(tcp.protocol(), tcp.port),
            _ => Err(no_member()),
        }?;
        Ok(Self {
            schedule: Schedule::new(probe, check.delay_seconds(), check.interval_seconds(), check.timeout_seconds())?,
            grace: read_seconds("grace_period_seconds", check.grace_period_seconds())?,
            max_failures: check.consecutive_failures(),
        })
    }

    /// For a task that has run for `age`, and was last reported as `healthy`.
    pub(super) async fn run(
        mut self,
        task: Arc<Spec>,
        age: Duration,
        healthy: Option<bool>,
        findings: mpsc::Sender<Finding>,
    ) {
        let (since, grace) = (Instant::now(), self.grace.saturating_sub(age));
        self.schedule.skip(age);
        let (mut has_passed, mut failures) = (healthy.is_some(), u32::from(healthy == Some(false)));
        loop {
            let finding = match why_unhealthy(self.schedule.next(&task).await) {
                None if has_passed && failures == 0 => continue,
                None => {
                    (has_passed, failures) = (true, 0);
                    Finding::Healthy
                }
                Some(_) if !has_passed && since.elapsed() < grace => continue,
                Some(cause) => {
                    failures = failures.saturating_add(1);
                    Finding::Unhealthy { cause, is_fatal: failures >= self.max_failures }
                }
            };
            if findings.send(finding).await.is_err() {
                return;
            }
        }
    }
}

fn why_unhealthy(answer: io::Result<Answer>) -> Option<String> {
    match answer {
        Ok(Answer::ExitCode(0) | Answer::HttpStatus(200..400) | Answer::Connected(true)) => None,
        Ok(Answer::ExitCode(code)) => Some(format!("the command exited with status {code}")),
        Ok(Answer::HttpStatus(status)) => Some(format!("the HTTP status was {status}")),
        Ok(Answer::Connected(false)) => Some("the connection failed".into()),
        Err(error) => Some(error.to_string()),
    }
}

pub(super) struct Check(Schedule);

impl Check {
    pub(super) fn read(check: &CheckInfo, task_user: &str) -> Result<Self, Invalid> {
        use check_info::Type;
        let probe = match (check.r#type(), &check.command, &check.http, &check.tcp) {
            (Type::Command, Some(command), _, _) => Probe::command(&command.command, task_user),
            (Type::Http, _, Some(http), _) => Probe::http("http", Protocol::IPv4, http.port, http.path()),
            (Type::Tcp, _, _, Some(tcp)) => Probe::tcp(Protocol::IPv4, tcp.port),
            _ => Err(no_member()),
        }?;
        Schedule::new(probe, check.delay_seconds(), check.interval_seconds(), check.timeout_seconds()).map(Self)
    }

    /// Without an answer, the member for the check's type is there and empty.
    pub(super) fn status(&self, answer: Option<Answer>) -> CheckStatusInfo {
        let mut status = CheckStatusInfo::default();
        match self.0.probe {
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

    /// For a task that has run for `age`, and was `last` reported with this status.
    pub(super) async fn run(
        mut self,
        task: Arc<Spec>,
        age: Duration,
        mut last: CheckStatusInfo,
        findings: mpsc::Sender<Finding>,
    ) {
        self.0.skip(age);
        loop {
            let answer = self.0.next(&task).await.ok();
            let status = self.status(answer);
            if std::mem::replace(&mut last, status) != status && findings.send(Finding::Checked(status)).await.is_err()
            {
                return;
            }
        }
    }
}

fn no_member() -> Invalid {
    Invalid::new("it must be COMMAND, HTTP or TCP, with the member of that name").at("type")
}
