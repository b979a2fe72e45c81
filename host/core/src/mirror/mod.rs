//! A cluster that mirrors another system, which owns the machines and the work and leaves only the scheduling to us.
//!
//! That system is the truth. Its front end states agents and running tasks as facts, which are never refused and never
//! saved, and asks for room on behalf of one built-in framework. Nobody else may add or end anything.

mod demand;
mod tasks;

use apportion_abi::AgentId;
use apportion_types::{GPUS, Resources};

pub use self::demand::{MirroredDemand, Screen, Standing};
pub use self::tasks::MirroredTask;
use crate::agents::Duty;
use crate::frameworks::FrameworkId;
use crate::{AgentSpec, Cluster, Error};

/// The other system.
#[derive(Debug, Clone, Copy)]
pub struct Mirrored {
    /// The id of the framework that its tasks belong to.
    pub framework: &'static str,
    /// The answer to whoever tries to add or end something here.
    pub refusal: &'static str,
}

impl Cluster {
    /// Refuses a change to machines or work that are another system's.
    pub fn check_not_mirror(&self) -> Result<(), Error> {
        self.config.mirrored.map_or(Ok(()), |mirrored| Err(Error::Conflict(mirrored.refusal.to_owned())))
    }

    fn mirrored_framework(&self) -> FrameworkId {
        let framework = self.config.mirrored.and_then(|it| self.frameworks.find(it.framework));
        framework.expect("only a mirror is told of another system's work")
    }

    /// Adds an agent, or restates one. Its total must cover its tasks, and may never have fewer GPUs than before.
    /// Offers and placeholders that no longer fit are ended. The id holds until [`Cluster::remove_agent`].
    pub fn mirror_agent(&mut self, spec: AgentSpec, total: Resources) -> Result<AgentId, Error> {
        let known = self.agents_by_id.get(&spec.id).copied();
        let replaced = known.map(|id| self.agents[id].details.total.clone()).unwrap_or_default();
        self.catalog.check_total(&total, &replaced)?;
        let id = match known {
            Some(id) if self.agents[id].spec.attributes == spec.attributes => id,
            Some(id) => {
                self.replace_spec(id, spec);
                id
            }
            None => self.insert_agent(spec, &total, Duty::Active),
        };
        self.agents[id].has_gpus |= total.iter().any(|resource| resource.name == GPUS);
        self.set_total(id, total, &[]);
        if known.is_none() {
            self.review_duty(id);
        }
        Ok(id)
    }
}
