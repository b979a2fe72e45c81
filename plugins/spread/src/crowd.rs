//! Where the tasks of one request are, and how few of them the next can hope to join.

use apportion_plugin::{AgentId, Cluster, ShelfKey, Slots};
use rustc_hash::FxHashMap;

/// How many tasks of a request are in an agent's domain, and then on the agent. The first is 0 without domains.
type Crowding = (u32, u32);

#[derive(Default)]
pub(crate) struct Domains {
    /// Each domain goes by its first agent. `None` if each agent is its own.
    of_agent: Option<Slots<AgentId, AgentId>>,
    count: usize,
    agents: usize,
}

impl Domains {
    pub(crate) fn of(cluster: &Cluster, attribute: Option<&str>) -> Self {
        let mut firsts = FxHashMap::default();
        let of_agent = attribute.map(|attribute| {
            let mut domains = Slots::default();
            for (id, agent) in cluster.agents().iter() {
                *domains.slot(id) = Some(*firsts.entry(agent.attribute(attribute)).or_insert(id));
            }
            domains
        });
        Self { of_agent, count: firsts.len(), agents: cluster.agents().iter().count() }
    }
}

/// Where one request's tasks are. Its floor holds only while counts and loads rise and room shrinks.
pub(crate) struct Crowd {
    /// Empty if each agent is its own domain.
    in_domain: Counts,
    on_agent: Counts,
    /// The crowding of the last agent that was found best, and its key at the time. No agent that fits is less
    /// crowded, and none before that key is as little crowded.
    last: (Crowding, ShelfKey),
}

impl Default for Crowd {
    fn default() -> Self {
        Self { in_domain: Counts::default(), on_agent: Counts::default(), last: ((0, 0), ShelfKey::MIN) }
    }
}

impl Crowd {
    pub(crate) fn add(&mut self, domains: &Domains, agent: AgentId, tasks: u32) {
        if let Some(domain_of) = &domains.of_agent {
            self.in_domain.add(domain_of[agent], tasks, domains.count);
        }
        self.on_agent.add(agent, tasks, domains.agents);
    }

    #[inline]
    pub(crate) fn crowding(&self, domains: &Domains, agent: AgentId) -> Crowding {
        let in_domain = domains.of_agent.as_ref().map_or(0, |domain_of| self.in_domain.get(domain_of[agent]));
        (in_domain, self.on_agent.get(agent))
    }

    /// The least crowding that an agent which fits may have, and the lowest key that such an agent may have.
    pub(crate) fn floor(&self) -> (Crowding, ShelfKey) {
        self.last.max(((self.in_domain.fewest, self.on_agent.fewest), ShelfKey::MIN))
    }

    /// Notes the least loaded of the least crowded agents that fit.
    pub(crate) fn raise_floor(&mut self, crowding: Crowding, key: ShelfKey) {
        self.last = (crowding, key);
    }
}

/// How many tasks each agent or domain has.
#[derive(Default)]
struct Counts {
    by_place: FxHashMap<AgentId, u32>,
    fewest: u32,
    /// How many places have more than the fewest.
    above: usize,
}

impl Counts {
    #[inline]
    fn get(&self, place: AgentId) -> u32 {
        self.by_place.get(&place).copied().unwrap_or(0)
    }

    /// `places` is how many there are, with those that have no task.
    fn add(&mut self, place: AgentId, tasks: u32, places: usize) {
        let count = self.by_place.entry(place).or_default();
        self.above += usize::from(*count == self.fewest);
        *count += tasks;
        if self.above == places {
            self.fewest = self.by_place.values().copied().min().unwrap_or(0);
            self.above = self.by_place.values().filter(|&&count| count > self.fewest).count();
        }
    }
}
