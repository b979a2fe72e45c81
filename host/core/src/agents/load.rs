//! Agents' measured load. It is not saved, and policies hear of it with whatever round comes next.

use apportion_abi::AgentId;

use crate::{Cluster, Error};

/// How busy an agent's machine is, in thousandths.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Load {
    /// The load average for each CPU.
    pub cpu: u32,
    /// The fraction of memory that is in use.
    pub memory: u32,
}

impl Cluster {
    /// Takes what an agent has measured. This calls for no round.
    pub fn report_load(&mut self, agent: &str, load: Load) -> Result<(), Error> {
        self.set_load(self.find_agent(agent)?, Some(load));
        Ok(())
    }

    pub(super) fn set_load(&mut self, id: AgentId, load: Option<Load>) {
        if std::mem::replace(&mut self.agents[id].details.load, load) != load {
            self.feed.loads.insert(id);
        }
    }
}
