//! Puts each task in the domain that has the fewest tasks of the same job or request, and there on the
//! agent that has the fewest. Ties go to the least loaded agent.
//!
//! A domain is one value of an attribute, such as a rack. Without the setting, each agent is its own.

mod crowd;

use std::cell::Cell;

use apportion_plugin::{
    Agent, AgentId, Cluster, LaneMap, Pick, Placer, Placing, RequestId, Setting, Shelf, ShelfKey, Slots, Topics,
};
use rustc_hash::FxHashMap;
use serde::Deserialize;

use crate::crowd::{Crowd, Domains};

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    #[serde(default)]
    attribute: Option<String>,
}

#[derive(Default)]
pub struct Spread {
    attribute: Option<String>,
    lanes: LaneMap,
    by_load: Shelf,
    keys: Slots<AgentId, ShelfKey>,
    domains: Domains,
    /// Good until anything happens besides this placer's own placements.
    crowds: FxHashMap<RequestId, Crowd>,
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
        let crowding = |agent| crowd.crowding(&self.domains, agent);
        let pick = task.among(|agent| best.is_some_and(|best| crowding(agent) == crowding(best)), break_tie);
        self.count(task, pick)
    }

    fn count(&mut self, task: &Placing<'_>, pick: Pick) -> Pick {
        if let (Pick::Agent(agent) | Pick::Devices(agent, _), Some(crowd)) = (&pick, self.crowds.get_mut(&task.request))
        {
            crowd.add(&self.domains, *agent, 1);
        }
        pick
    }

    fn least_crowded(&mut self, task: &Placing<'_>) -> Option<AgentId> {
        self.catch_up(task);
        let (domains, needs) = (&self.domains, self.lanes.needs(task.shape()));
        let crowd = self.crowds.entry(task.request).or_insert_with(|| {
            let mut crowd = Crowd::default();
            task.cluster.siblings(task.request).for_each(|(agent, tasks)| crowd.add(domains, agent, tasks));
            crowd
        });

        let ((floor, from), best) = (crowd.floor(), Cell::new(None));
        let ends_search = |agent| {
            let (crowding, key) = (crowd.crowding(domains, agent), self.keys[agent]);
            let is_better = best.get().is_none_or(|best| (crowding, key) < best) && task.fits(agent);
            if is_better {
                best.set(Some((crowding, key)));
            }
            is_better && crowding <= floor
        };
        if self.by_load.first(&(from..ShelfKey::MAX), needs, &ends_search).is_none() {
            self.by_load.first(&(ShelfKey::MIN..from), needs, &ends_search);
        }
        let (crowding, key) = best.get()?;
        crowd.raise_floor(crowding, key);
        Some(key.agent())
    }

    fn catch_up(&mut self, task: &Placing<'_>) {
        let cluster = task.cluster;
        if task.changes.restated {
            self.crowds.clear();
        }
        if task.changes.fleet {
            self.domains = Domains::of(cluster, self.attribute.as_deref());
        }
        match task.changes.fleet.then(|| LaneMap::of(cluster)).filter(|lanes| *lanes != self.lanes) {
            Some(lanes) => {
                (self.lanes, self.by_load, self.keys) = (lanes, Shelf::default(), Slots::default());
                cluster.agents().iter().for_each(|(id, _)| self.reshelve(cluster, id));
            }
            None => task.changes.agents.iter().for_each(|&id| self.reshelve(cluster, id)),
        }
    }

    fn reshelve(&mut self, cluster: &Cluster, id: AgentId) {
        if let Some(key) = self.keys.remove(id) {
            self.by_load.remove(key);
        }
        if let Some(agent) = cluster.agents().get(id).filter(|agent| !agent.free().is_empty()) {
            let key = *self.keys.slot(id).insert(ShelfKey::new(load(agent), id));
            self.by_load.insert(key, self.lanes.room(agent));
        }
    }
}

/// The largest fraction of any resource that is taken, in millionths.
fn load(agent: &Agent) -> u32 {
    let (free, total) = (agent.free().amounts(), agent.total().amounts());
    let taken = total.iter().map(|(resource, total)| 1.0 - free[resource] as f64 / total as f64);
    (taken.fold(0.0, f64::max) * 1e6) as u32
}

#[cfg(feature = "component")]
apportion_plugin::placer!(Spread);

#[cfg(test)]
mod tests {
    use apportion_plugin::Rng;
    use apportion_plugin::testing::TestCluster;

    use super::*;

    /// The rule, with no index.
    struct Plain(Option<String>);

    impl Placer for Plain {
        type Settings = Settings;

        const EXTRA_TOPICS: Topics = Spread::EXTRA_TOPICS;

        fn new(Settings { attribute }: Settings, _seed: u64) -> Result<Self, String> {
            Ok(Self(attribute))
        }

        fn place(&mut self, task: &Placing<'_>) -> Pick {
            let domain = |agent: AgentId| self.0.as_ref().map(|name| task.cluster[agent].attribute(name));
            let tasks_on = |counts: &dyn Fn(AgentId) -> bool| -> u32 {
                task.cluster.siblings(task.request).filter(|&(agent, _)| counts(agent)).map(|(_, tasks)| tasks).sum()
            };
            let order = |&agent: &AgentId| {
                let in_domain = tasks_on(&|other| domain(other) == domain(agent));
                (in_domain, tasks_on(&|other| other == agent), load(&task.cluster[agent]))
            };
            task.candidates().min_by_key(order).into()
        }
    }

    #[test]
    fn it_picks_what_a_look_at_every_agent_would() {
        for seed in 0..40 {
            let (mut cluster, mut rng) = (TestCluster::default(), Rng::with_seed(seed));
            for agent in 0..rng.u32(1..50) {
                let resources = format!("cpus:{};mem:{};gpus:{}", rng.u32(1..40), rng.u32(1..40), rng.u32(..3));
                cluster.agent(&format!("a{agent}"), &resources).attributes(&format!("rack:r{}", rng.u32(..4)));
            }
            let requests: Vec<_> = (0..12).map(|request| format!("r{request}")).collect();
            for name in &requests {
                let gpus = [0.0, 0.0, 0.25, 1.0][rng.usize(..4)];
                let size = format!("cpus:{};mem:{};gpus:{gpus}", rng.u32(1..4), rng.u32(1..4));
                let request = cluster.request(name, "web", &size).count(rng.u32(1..80));
                match rng.u32(..5) {
                    0 => _ = request.gang(),
                    1 => _ = request.constraint("rack=r1"),
                    _ => {}
                }
            }
            for settings in ["{}", r#"{"attribute": "rack"}"#] {
                let (fast, plain) = (cluster.run_placer::<Spread>(settings), cluster.run_placer::<Plain>(settings));
                let (fast, plain) = (fast.unwrap(), plain.unwrap());
                for name in &requests {
                    assert_eq!(fast.placed(name), plain.placed(name), "seed {seed}, {settings}, {name}");
                }
            }
        }
    }
}
