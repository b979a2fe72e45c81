//! A workload's health check, which can have it killed, and its plain check, which only reports.

mod probe;

use std::io;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

pub(crate) use self::probe::Target;
pub use self::probe::{Answer, Probe};

const MIN_INTERVAL: Duration = Duration::from_millis(10);

pub enum Finding {
    /// The health check has passed for the first time, or after a failure.
    Healthy,
    /// The health check has failed. After a fatal failure, the workload is killed.
    Unhealthy { cause: String, is_fatal: bool },
    /// The plain check's answer, if it got one.
    Checked(Option<Answer>),
}

pub struct Check {
    pub probe: Probe,
    /// From the program's start to the first probe.
    pub delay: Duration,
    pub interval: Duration,
    pub timeout: Option<Duration>,
}

impl Check {
    /// `age` is how long the program has run.
    pub(crate) async fn run(mut self, target: Target, age: Duration, findings: mpsc::Sender<Finding>) {
        self.delay = self.delay.saturating_sub(age);
        while findings.send(Finding::Checked(self.next(&target).await.ok())).await.is_ok() {}
    }

    async fn next(&mut self, target: &Target) -> io::Result<Answer> {
        sleep(std::mem::replace(&mut self.delay, self.interval.max(MIN_INTERVAL))).await;
        self.probe.ask(target, self.timeout).await
    }
}

pub struct HealthCheck {
    pub check: Check,
    /// How long after the program's start failures are ignored, unless it has passed.
    pub grace: Duration,
    /// This many failures in a row are fatal.
    pub max_failures: u32,
    /// Whether the workload was healthy when an earlier agent last checked.
    pub was_healthy: Option<bool>,
}

impl HealthCheck {
    /// `age` is how long the program has run.
    pub(crate) async fn run(mut self, target: Target, age: Duration, findings: mpsc::Sender<Finding>) {
        let (since, grace) = (Instant::now(), self.grace.saturating_sub(age));
        self.check.delay = self.check.delay.saturating_sub(age);
        let (mut has_passed, mut failures) = (self.was_healthy.is_some(), u32::from(self.was_healthy == Some(false)));
        loop {
            let finding = match why_unhealthy(self.check.next(&target).await) {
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
