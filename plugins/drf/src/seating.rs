//! Choosing the agents on which a gang gathers.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use apportion_plugin::{AgentId, Cluster, RequestId};
use rustc_hash::FxHashMap;

/// The host takes no more placeholders than this on one agent.
const MOST_PER_AGENT: u32 = 1024;

/// How often a gang's placeholders on each agent were still unfilled when its time ran out.
pub(crate) type Stalls = FxHashMap<AgentId, u32>;

/// An agent for each of `count` more placeholders, or fewer if the active agents could never hold them.
///
/// The agents that are closest to having room come first, but after any that have stalled less often,
/// since what is in the way may be a service that never ends.
pub(crate) fn choose(cluster: &Cluster, id: RequestId, count: u32, stalls: &Stalls) -> Vec<AgentId> {
    let (role, size) = (cluster[cluster[id].account].role, &cluster[cluster[id].shape].size);
    let mut held: FxHashMap<AgentId, u32> = FxHashMap::default();
    cluster.placeholders_of(id).for_each(|(_, placeholder)| *held.entry(placeholder.agent).or_default() += 1);

    // The `nth` new placeholder on an agent, ranked by how many tasks' worth has yet to come free for it.
    let seat = |agent: AgentId, nth: u32, most: u32| {
        let free = cluster.usable_by(role, cluster[agent].free());
        let lacking =
            size.iter().map(|(resource, each)| (f64::from(nth) - free[resource] as f64 / each as f64).max(0.0));
        let lacking = lacking.fold(0.0, f64::max);
        let stalls = if lacking > 0.0 { stalls.get(&agent).copied().unwrap_or(0) } else { 0 };
        (nth <= most).then_some(Reverse((stalls, lacking.to_bits(), agent, nth, most)))
    };
    let agents = cluster.agents().iter().map(|(agent, _)| agent).filter(|&agent| cluster.may_go(id, agent));
    let most = |agent| {
        cluster
            .seats_when_empty(agent, role, size)
            .min(MOST_PER_AGENT)
            .saturating_sub(held.get(&agent).copied().unwrap_or(0))
    };
    let mut seats: BinaryHeap<_> = agents.filter_map(|agent| seat(agent, 1, most(agent))).collect();

    let mut chosen = Vec::new();
    while chosen.len() < count as usize
        && let Some(Reverse((.., agent, nth, most))) = seats.pop()
    {
        chosen.push(agent);
        seats.extend(seat(agent, nth + 1, most));
    }
    chosen
}
