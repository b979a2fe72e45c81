use std::collections::BTreeSet;
use std::time::Duration;

use apportion_proto::{convert, v1};
use apportion_types::{Constraint, Quantities, Role};

/// Shaped demand: a number of tasks of one size.
#[derive(Debug, Clone)]
#[must_use]
pub struct Demand {
    size: Quantities,
    count: u32,
    role: Role,
    priority: i32,
    constraints: Vec<Constraint>,
    estimate: Option<Duration>,
    gang: bool,
    revocable: BTreeSet<String>,
}

impl Demand {
    /// One task of this size, in the role `*`.
    ///
    /// `gpus` is a share of one device or a whole number of devices. For a range or set resource,
    /// such as `ports`, the amount is a number of items.
    pub fn new(size: Quantities) -> Self {
        Self {
            size,
            count: 1,
            role: Role::default(),
            priority: 0,
            constraints: Vec::new(),
            estimate: None,
            gang: false,
            revocable: BTreeSet::new(),
        }
    }

    /// How many tasks.
    pub fn count(self, count: u32) -> Self {
        Self { count, ..self }
    }

    /// Which of the framework's roles is charged.
    pub fn role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    /// Orders the framework's demand in one role, highest first. The default is 0.
    pub fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    /// Adds a condition on the agents that may run the tasks.
    pub fn constraint(mut self, constraint: Constraint) -> Self {
        self.constraints.push(constraint);
        self
    }

    /// How long each task is expected to run. Policies may plan with it; it is not enforced.
    pub fn estimate(self, estimate: Duration) -> Self {
        Self { estimate: Some(estimate), ..self }
    }

    /// Whether the tasks must be placed all at once or not at all.
    pub fn gang(self, gang: bool) -> Self {
        Self { gang, ..self }
    }

    /// Takes this resource of the size, such as `cpus`, from agents' spare capacity. Quota does not
    /// count that, and a task that uses it is the first to be preempted.
    pub fn revocable(mut self, name: impl Into<String>) -> Self {
        self.revocable.insert(name.into());
        self
    }

    pub(crate) fn to_wire(&self) -> v1::Demand {
        v1::Demand {
            role: self.role.to_string(),
            size: convert::write_quantities(&self.size),
            count: self.count,
            priority: self.priority,
            constraints: self.constraints.iter().map(Constraint::to_string).collect(),
            estimate_seconds: self.estimate.map(|estimate| estimate.as_secs_f64()),
            gang: self.gang,
            revocable: self.revocable.iter().cloned().collect(),
        }
    }
}
