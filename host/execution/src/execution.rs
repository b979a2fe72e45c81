//! The loop that sees a workload from its start to its end.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::checks::{Check, Finding, HealthCheck, Target};
use crate::container;
use crate::isolation::{Ending, Instance, Isolation, Transition};
use crate::kill::{Cause, KillOrder, KillOrders, KillSwitch};
use crate::limits::{Limits, TimeLimit};
use crate::os::user::User;
use crate::spec::ProcessSpec;

/// A process, and the limits and checks that it is held to.
#[derive(Default)]
pub struct Workload {
    pub process: ProcessSpec,
    pub limits: Limits,
    pub health_check: Option<HealthCheck>,
    /// A check that only reports.
    pub check: Option<Check>,
}

pub enum Event {
    Started,
    /// No finding comes once the workload is to be killed.
    Found(Finding),
    Killing(Cause),
    /// The last event.
    Ended(Outcome),
}

#[derive(Default)]
pub struct Outcome {
    pub ending: Ending,
    pub has_started: bool,
    /// Set if a kill came in time. A workload that ends by itself first keeps its own result.
    pub killed_for: Option<Cause>,
}

/// The outcome of a workload that an error has kept from starting.
impl From<io::Error> for Outcome {
    fn from(error: io::Error) -> Self {
        Self { ending: Ending::of_error(&error), ..Self::default() }
    }
}

/// A workload that is under way. No order or check is acted on unless [`Execution::next`] is being awaited.
pub struct Execution {
    workload: Workload,
    isolation: Arc<dyn Isolation>,
    instance: Box<dyn Instance>,
    switch: KillSwitch,
    orders: KillOrders,
    checks: JoinSet<()>,
    findings: Option<mpsc::Receiver<Finding>>,
    /// All of the outcome but its ending.
    so_far: Outcome,
}

impl Execution {
    /// Takes charge of an instance that `isolation` has started or found. A health check pulls `switch` too.
    pub fn new(
        mut workload: Workload,
        isolation: Arc<dyn Isolation>,
        instance: Box<dyn Instance>,
        switch: KillSwitch,
    ) -> Self {
        workload.process.inputs = Vec::new();
        let (orders, checks, so_far) = (switch.orders(), JoinSet::new(), Outcome::default());
        Self { workload, isolation, instance, switch, orders, checks, findings: None, so_far }
    }

    pub fn has_started(&self) -> bool {
        self.so_far.has_started
    }

    pub fn user(&self) -> Option<&User> {
        self.workload.process.user.as_ref()
    }

    pub fn set_time_limit(&mut self, limit: TimeLimit) {
        self.instance.set_time_limit(limit);
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Event {
        loop {
            tokio::select! {
                // Transitions come first, so that a workload which ended while there was no agent is not checked.
                biased;
                transition = self.instance.next() => return self.on_transition(transition),
                order = self.orders.next() => {
                    self.findings = None;
                    self.instance.kill(order);
                }
                Some(finding) = async { self.findings.as_mut()?.recv().await } => {
                    if let Finding::Unhealthy { is_fatal: true, .. } = finding {
                        self.switch.pull(KillOrder::new(Cause::Unhealthy));
                    }
                    return Event::Found(finding);
                }
            }
        }
    }

    fn on_transition(&mut self, transition: Transition) -> Event {
        match transition {
            Transition::Started(age) => {
                self.so_far.has_started = true;
                if !self.switch.is_pulled() {
                    self.start_checks(age);
                }
                Event::Started
            }
            Transition::Killing(cause) => {
                (self.so_far.killed_for, self.findings) = (Some(cause), None);
                self.checks.abort_all();
                Event::Killing(cause)
            }
            Transition::Ended(ending) => {
                Event::Ended(Outcome { ending: container::explain(&self.workload.process, ending), ..self.so_far })
            }
        }
    }

    fn start_checks(&mut self, age: Duration) {
        let (sender, findings) = mpsc::channel(1);
        self.workload.process.cgroup = self.instance.cgroup();
        let target = || Target { process: self.workload.process.clone(), isolation: self.isolation.clone() };
        if let Some(check) = self.workload.health_check.take() {
            self.checks.spawn(check.run(target(), age, sender.clone()));
        }
        if let Some(check) = self.workload.check.take() {
            self.checks.spawn(check.run(target(), age, sender));
        }
        self.findings = Some(findings);
    }
}
