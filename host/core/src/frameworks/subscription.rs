//! What a framework says when it subscribes.

use std::collections::BTreeMap;
use std::time::Duration;

use apportion_types::{Constraint, Quantities, Role, check_id, check_label};
use rustc_hash::FxHashSet;

use super::JOBS_FRAMEWORK;
use crate::selectors::Conditions;
use crate::{AgentTest, Error};

pub(super) const MAX_ROLES: usize = 10_000;

#[derive(Debug, Clone, Default)]
pub struct Subscription {
    /// The id of an earlier subscription to take over from, or `None` for a new framework.
    pub id: Option<String>,
    pub name: String,
    /// The principal that the framework belongs to. It is `None` in a cluster without principals.
    pub owner: Option<String>,
    /// Empty means `*`.
    pub roles: Vec<Role>,
    /// The roles that have no open demand.
    pub suppressed: Vec<Role>,
    /// How long tasks outlive the connection.
    pub failover: Duration,
    /// Whether open demand may be offered agents that have GPUs.
    pub gpu_aware: bool,
    /// Whether open demand may be offered revocable resources.
    pub revocable_aware: bool,
    /// Whether offers list shared volumes, and the framework may create and use them.
    pub shared_aware: bool,
    /// Keeps reservations that refine another out of its offers, for a framework that cannot read them.
    pub without_refinement: bool,
    /// Conditions on the agents offered to open demand.
    pub constraints: Vec<Constraint>,
    /// More of them, for some of its roles.
    pub tests: BTreeMap<Role, AgentTest>,
    /// For some of its roles, what replaces the master's minimum offer. An empty list lets any offer pass.
    pub minimums: BTreeMap<Role, Vec<Quantities>>,
}

impl Subscription {
    /// Fills in the default role, checks the rest, and returns the conditions that hold in every role.
    pub(super) fn prepare(&mut self) -> Result<Conditions, Error> {
        if self.roles.is_empty() {
            self.roles.push(Role::default());
        }
        self.check()?;
        Conditions::new(&self.constraints, self.gpu_aware)
    }

    fn check(&self) -> Result<(), Error> {
        check_label(&self.name).map_err(|error| error.at("name"))?;
        if let Some(id) = &self.id {
            check_id(id).map_err(|error| error.at("framework id"))?;
            if id == JOBS_FRAMEWORK {
                return Err(Error::Invalid(format!("the framework id {id:?} belongs to the master")));
            }
        }
        if self.roles.len() > MAX_ROLES {
            return Err(Error::Invalid(format!("a framework cannot have more than {MAX_ROLES} roles")));
        }
        let mut roles = FxHashSet::default();
        if let Some(role) = self.roles.iter().find(|&role| !roles.insert(role)) {
            return Err(Error::Invalid(format!("the role {role} is listed twice")));
        }
        match self.suppressed.iter().find(|role| !roles.contains(role)) {
            Some(role) => {
                Err(Error::Invalid(format!("the suppressed role {role} is not one of the framework's roles")))
            }
            None => Ok(()),
        }
    }
}
