//! Counting the seats of a gang whose members must all share the value of an attribute, or must all differ in it.

use std::collections::BTreeMap;

use apportion_abi::wire::Property;
use apportion_abi::{AFFINITY_PROPERTIES, AgentId, RequestId, headers};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Cluster;

/// Each is the name of an attribute, or `hostname`.
#[derive(Debug, Default)]
pub(crate) struct Affinity {
    together: Option<String>,
    apart: Option<String>,
}

/// Adds up the room for the tasks of a request that start together, as far as its rule lets them use it.
///
/// A *domain* is a set of agents that the tasks may be spread over. With no rule to be together, there is only one.
pub struct Seating<'a> {
    cluster: &'a Cluster,
    affinity: Option<&'a Affinity>,
    /// The seats in each domain.
    domains: FxHashMap<&'a str, u32>,
    /// The domain with the most, and how many those are.
    best: (&'a str, u32),
    /// In each domain, the values that have a seat of the attribute in which tasks must differ.
    taken: FxHashSet<(&'a str, &'a str)>,
}

impl<'a> Seating<'a> {
    /// With no seats yet.
    pub fn new(cluster: &'a Cluster, id: RequestId) -> Self {
        let (domains, best, taken) = Default::default();
        Self { cluster, affinity: cluster[id].affinity.as_deref(), domains, best, taken }
    }

    /// The most tasks that can start together on the seats so far.
    pub fn count(&self) -> u32 {
        self.best.1
    }

    /// Adds room for `seats` more tasks on `agent`, and returns how many of those the rule allows.
    pub fn add(&mut self, agent: AgentId, seats: u32) -> u32 {
        let Some(Affinity { apart, .. }) = self.affinity.filter(|_| seats > 0) else {
            self.best.1 = self.best.1.saturating_add(seats);
            return seats;
        };
        let domain = self.domain_of(agent);
        let seats = if apart.is_some() { self.taken.insert((domain, self.value(agent, apart))).into() } else { seats };
        let sum = self.domains.entry(domain).or_default();
        *sum = sum.saturating_add(seats);
        if *sum > self.best.1 {
            self.best = (domain, *sum);
        }
        seats
    }

    /// Whether `agent` is in the domain that has the most seats.
    pub fn is_in_best_domain(&self, agent: AgentId) -> bool {
        self.domain_of(agent) == self.best.0
    }

    /// The domains of the agents that pass `filter`, unless the request has no rule to be together.
    pub fn domains(&self, filter: impl Fn(AgentId) -> bool) -> Option<Vec<Vec<AgentId>>> {
        self.affinity?.together.as_ref()?;
        let mut domains = BTreeMap::<_, Vec<_>>::new();
        let agents = self.cluster.agents().iter().map(|(agent, _)| agent).filter(|&agent| filter(agent));
        agents.for_each(|agent| domains.entry(self.domain_of(agent)).or_default().push(agent));
        Some(domains.into_values().collect())
    }

    /// What no two of the tasks may have in common, if anything: the value that `agent` has of that attribute.
    pub fn exclusive_value(&self, agent: AgentId) -> Option<&'a str> {
        self.affinity.filter(|it| it.apart.is_some()).map(|it| self.value(agent, &it.apart))
    }

    fn domain_of(&self, agent: AgentId) -> &'a str {
        self.affinity.map_or("", |it| self.value(agent, &it.together))
    }

    /// The request's constraints keep it off the agents that lack the attribute.
    fn value(&self, agent: AgentId, attribute: &Option<String>) -> &'a str {
        let agent = &self.cluster[agent];
        attribute.as_ref().map_or("", |name| agent.attribute(name).unwrap_or(agent.hostname()))
    }
}

impl Cluster {
    /// Returns whether the property is a gang's rule.
    pub(super) fn set_affinity(&mut self, property: &Property) -> bool {
        let [together, apart] = AFFINITY_PROPERTIES.map(|prefix| property.name.strip_prefix(prefix));
        let Some(attribute) = together.or(apart) else { return false };
        for (headers::Property { id, .. }, _) in property.values.read() {
            let affinity = self.requests[RequestId(id)].affinity.get_or_insert_default();
            *if together.is_some() { &mut affinity.together } else { &mut affinity.apart } = Some(attribute.into());
        }
        true
    }
}
