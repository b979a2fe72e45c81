//! Agents' measured load. It is not saved, and policies hear of it with whatever round comes next.

use apportion_abi::wire::{Change, Property, Rows, Subject};
use apportion_abi::{AgentId, LOAD_PROPERTIES, headers};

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

    /// Describes to policies the loads that have changed since the last round, or all that are known.
    pub(crate) fn describe_loads(&self, all: bool, out: &mut Vec<Change>) {
        let loads: Vec<_> = if all {
            self.agents.iter().map(|(id, agent)| (id, agent.details.load)).filter(|(_, load)| load.is_some()).collect()
        } else {
            self.agents.select(&self.feed.loads).map(|(id, agent)| (id, agent.details.load)).collect()
        };
        let figures: [fn(Load) -> u32; 2] = [|load| load.cpu, |load| load.memory];
        for (name, figure) in LOAD_PROPERTIES.into_iter().zip(figures).filter(|_| !loads.is_empty()) {
            let mut values = Rows::of::<headers::Property>();
            for &(id, load) in &loads {
                values.add(
                    headers::Property { id: id.0, value: load.map_or(-1, |load| figure(load).into()) },
                    [(0, 0); 0],
                );
            }
            out.push(Change::Properties(Property { subject: Subject::Agent, name: name.to_owned(), values }));
        }
    }

    pub(super) fn set_load(&mut self, id: AgentId, load: Option<Load>) {
        if std::mem::replace(&mut self.agents[id].details.load, load) != load {
            self.feed.loads.insert(id);
        }
    }
}
