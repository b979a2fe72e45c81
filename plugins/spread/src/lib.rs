//! Puts each task in the domain that has the fewest tasks of the same job or request, and there on the
//! agent that has the fewest. Ties go to the least loaded agent.
//!
//! A domain is one value of an attribute, such as a rack. Without the setting, each agent is its own.

use std::collections::BTreeSet;

use apportion_plugin::{Agent, AgentId, Cluster, Pick, Placer, Placing, RequestId, Setting, Slots, Topics};
use rustc_hash::FxHashMap;
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    #[serde(default)]
    attribute: Option<String>,
}

#[derive(Default)]
pub struct Spread {
    attribute: Option<String>,
    by_load: BTreeSet<(Load, AgentId)>,
    loads: Slots<AgentId, Load>,
    domains: Slots<AgentId, Domain>,
    /// Good until anything happens besides this placer's own placements.
    crowds: FxHashMap<RequestId, Crowd>,
}

/// The largest fraction of any resource that is taken, in millionths.
type Load = u32;

type Domain = u32;

/// Where the tasks of one request are.
#[derive(Default)]
struct Crowd {
    in_domain: FxHashMap<Domain, u32>,
    on_agent: FxHashMap<AgentId, u32>,
    /// The crowding of the last pick. Counts only rise and room only shrinks, so nothing can beat it.
    floor: (u32, u32),
}

impl Crowd {
    fn add(&mut self, agent: AgentId, domain: Domain, tasks: u32) {
        *self.in_domain.entry(domain).or_default() += tasks;
        *self.on_agent.entry(agent).or_default() += tasks;
    }

    fn crowding(&self, agent: AgentId, domain: Domain) -> (u32, u32) {
        (self.in_domain.get(&domain).copied().unwrap_or(0), self.on_agent.get(&agent).copied().unwrap_or(0))
    }
}

impl Placer for Spread {
    type Settings = Settings;

    const SETTINGS: &'static [Setting] = &[Setting {
        name: "attribute",
        default: "null",
        description: "The agent attribute to spread over, such as \"rack\". Agents that lack it form one domain.",
    }];

    const EXTRA_TOPICS: Topics = Topics::TASKS.union(Topics::OFFERS);

    fn new(Settings { attribute }: Settings, _seed: u64) -> Result<Self, String> {
        if attribute.as_deref() == Some("") {
            return Err("attribute: the name is empty".to_owned());
        }
        Ok(Self { attribute, ..Self::default() })
    }

    fn place(&mut self, task: &Placing<'_>) -> Pick {
        let agent = self.least_crowded(task);
        self.count(task, agent.into())
    }
}

impl Spread {
    /// As [`Placer::place`], but `break_tie` chooses among the agents that are least crowded.
    pub fn place_with(&mut self, task: &Placing<'_>, break_tie: impl FnOnce(&Placing<'_>) -> Pick) -> Pick {
        let (best, crowd) = (self.least_crowded(task), &self.crowds[&task.request]);
        let crowding = |agent| crowd.crowding(agent, self.domains[agent]);
        let pick = task.among(|agent| best.is_some_and(|best| crowding(agent) == crowding(best)), break_tie);
        self.count(task, pick)
    }

    fn count(&mut self, task: &Placing<'_>, pick: Pick) -> Pick {
        if let (Pick::Agent(agent) | Pick::Devices(agent, _), Some(crowd)) = (&pick, self.crowds.get_mut(&task.request))
        {
            crowd.floor = crowd.crowding(*agent, self.domains[*agent]);
            crowd.add(*agent, self.domains[*agent], 1);
        }
        pick
    }

    fn least_crowded(&mut self, task: &Placing<'_>) -> Option<AgentId> {
        self.catch_up(task);
        let crowd = self.crowds.entry(task.request).or_insert_with(|| {
            let mut crowd = Crowd::default();
            task.cluster.siblings(task.request).for_each(|(agent, tasks)| crowd.add(agent, self.domains[agent], tasks));
            crowd
        });

        let mut best: Option<((u32, u32), AgentId)> = None;
        for &(_, agent) in &self.by_load {
            let crowding = crowd.crowding(agent, self.domains[agent]);
            if best.is_none_or(|(least, _)| crowding < least) && task.fits(agent) {
                best = Some((crowding, agent));
                if crowding <= crowd.floor {
                    break;
                }
            }
        }
        best.map(|(_, agent)| agent)
    }

    fn catch_up(&mut self, task: &Placing<'_>) {
        if task.changes.fleet {
            self.number_domains(task.cluster);
        }
        if task.changes.restated {
            self.crowds.clear();
        }
        for &id in task.changes.agents.iter() {
            if let Some(load) = self.loads.remove(id) {
                self.by_load.remove(&(load, id));
            }
            if let Some(agent) = task.cluster.agents().get(id).filter(|agent| !agent.free().is_empty()) {
                self.by_load.insert((*self.loads.slot(id).insert(load(agent)), id));
            }
        }
    }

    fn number_domains(&mut self, cluster: &Cluster) {
        let mut numbers = FxHashMap::default();
        for (id, agent) in cluster.agents().iter() {
            let domain = match &self.attribute {
                Some(attribute) => *numbers.entry(agent.attribute(attribute)).or_insert(id.0),
                None => id.0,
            };
            *self.domains.slot(id) = Some(domain);
        }
    }
}

fn load(agent: &Agent) -> Load {
    let (free, total) = (agent.free().amounts(), agent.total().amounts());
    let taken = total.iter().map(|(resource, total)| 1.0 - free[resource] as f64 / total as f64);
    (taken.fold(0.0, f64::max) * 1e6) as Load
}

#[cfg(feature = "component")]
apportion_plugin::placer!(Spread);
