//! Agents' measured load.

use apportion_abi::{AgentId, LOAD_PROPERTIES, UNIT};

use super::Cluster;

/// How busy an agent's machine was at its last report, with tasks and with all else that runs on it.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Load {
    /// The load average of the last minute, divided by the number of CPUs. It may be above 1.
    pub cpu: f64,
    /// The fraction of memory that is in use.
    pub memory: f64,
}

impl Cluster {
    /// An agent's load, if it is connected and has reported one. It takes [`Topics::LOAD`](crate::Topics::LOAD).
    ///
    /// It does not count this round's placements. A change of it starts no round, so a policy that waits for one
    /// must ask to be woken.
    pub fn load_of(&self, agent: AgentId) -> Option<Load> {
        let [cpu, memory] = LOAD_PROPERTIES.map(|name| self.agent_property(agent, name).filter(|&value| value >= 0));
        Some(Load { cpu: cpu? as f64 / UNIT as f64, memory: memory? as f64 / UNIT as f64 })
    }
}
