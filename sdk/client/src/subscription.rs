use std::collections::BTreeMap;
use std::time::Duration;

use apportion_proto::v1::framework_call::Subscribe;
use apportion_types::{Constraint, Role};

/// Who a framework is, and what it wants to be offered.
#[derive(Debug, Clone)]
#[must_use]
pub struct Subscription {
    name: String,
    id: String,
    roles: BTreeMap<Role, OpenDemand>,
    failover_timeout: Duration,
    gpu_aware: bool,
    revocable_aware: bool,
    shared_aware: bool,
    constraints: Vec<Constraint>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum OpenDemand {
    Active,
    Suppressed,
}

impl Subscription {
    /// A new framework. Unless it is given roles, it has open demand in `*`.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            id: String::new(),
            roles: BTreeMap::new(),
            failover_timeout: Duration::ZERO,
            gpu_aware: false,
            revocable_aware: false,
            shared_aware: false,
            constraints: Vec::new(),
        }
    }

    /// Takes over the framework with this id, and its tasks.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: id.into(), ..self }
    }

    /// Adds a role with open demand: the framework is offered whatever the role may have.
    pub fn role(mut self, role: Role) -> Self {
        self.roles.insert(role, OpenDemand::Active);
        self
    }

    /// Adds a role with no open demand: the framework is offered only what it requests.
    pub fn suppressed_role(mut self, role: Role) -> Self {
        self.roles.insert(role, OpenDemand::Suppressed);
        self
    }

    /// How long the framework's tasks outlive its connection. The default is not at all.
    pub fn failover_timeout(self, failover_timeout: Duration) -> Self {
        Self { failover_timeout, ..self }
    }

    /// Whether open demand may be offered agents that have GPUs. The default is no.
    pub fn gpu_aware(self, gpu_aware: bool) -> Self {
        Self { gpu_aware, ..self }
    }

    /// Whether open demand may be offered revocable resources. The default is no.
    pub fn revocable_aware(self, revocable_aware: bool) -> Self {
        Self { revocable_aware, ..self }
    }

    /// Whether offers list shared volumes, and the framework may create them. The default is no.
    pub fn shared_aware(self, shared_aware: bool) -> Self {
        Self { shared_aware, ..self }
    }

    /// Adds a condition on the agents that are offered to open demand.
    pub fn constraint(mut self, constraint: Constraint) -> Self {
        self.constraints.push(constraint);
        self
    }

    /// Mirrors a suppress or revive call, so that the next session starts where this one left off.
    pub(crate) fn set_open_demand(&mut self, roles: &[Role], demand: OpenDemand) {
        if self.roles.is_empty() {
            self.roles.insert(Role::default(), OpenDemand::Active);
        }
        // The master refuses the whole call if it names a role that the framework does not have.
        if roles.iter().all(|role| self.roles.contains_key(role)) {
            let named = self.roles.iter_mut().filter(|(role, _)| roles.is_empty() || roles.contains(role));
            named.for_each(|(_, state)| *state = demand);
        }
    }

    pub(crate) fn to_wire(&self) -> Subscribe {
        let suppressed = self.roles.iter().filter(|&(_, &demand)| demand == OpenDemand::Suppressed);
        Subscribe {
            framework_id: self.id.clone(),
            name: self.name.clone(),
            roles: self.roles.keys().map(Role::to_string).collect(),
            suppressed_roles: suppressed.map(|(role, _)| role.to_string()).collect(),
            failover_seconds: self.failover_timeout.as_secs_f64(),
            gpu_aware: self.gpu_aware,
            revocable_aware: self.revocable_aware,
            shared_aware: self.shared_aware,
            constraints: self.constraints.iter().map(Constraint::to_string).collect(),
        }
    }
}
