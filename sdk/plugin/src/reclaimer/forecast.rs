//! Supposing things, since a reclaimer's actions are not counted into its picture.

use apportion_abi::{AgentId, Amounts, ResourceId, RoleId};
use rustc_hash::FxHashMap;

use crate::cluster::Room;
use crate::{Budget, Cluster, Device, Holding, Seats};

/// The agents as they would be if some holdings left and some tasks came.
#[derive(Clone)]
pub struct Forecast<'a> {
    cluster: &'a Cluster,
    agents: FxHashMap<AgentId, Movements>,
}

#[derive(Clone, Default)]
struct Movements {
    leaving: Vec<Holding>,
    /// The role, size and number of tasks.
    coming: Vec<(RoleId, Amounts, u32)>,
}

impl<'a> Forecast<'a> {
    /// Starts from what is free.
    pub fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, agents: FxHashMap::default() }
    }

    /// Supposes that `holding` goes.
    pub fn vacate(&mut self, holding: Holding) {
        self.agents.entry(holding.agent(self.cluster)).or_default().leaving.push(holding);
    }

    /// Whether `holding` is supposed to go.
    pub fn is_vacated(&self, holding: Holding) -> bool {
        self.agents.get(&holding.agent(self.cluster)).is_some_and(|agent| agent.leaving.contains(&holding))
    }

    /// Supposes that `count` tasks, for which there are seats, come. Returns what quota would be charged.
    pub fn expect(&mut self, agent: AgentId, role: RoleId, size: &Amounts, count: u32) -> Amounts {
        let charged = self.room(agent, &[]).take(self.cluster, role, size, count);
        self.agents.entry(agent).or_default().coming.push((role, size.clone(), count));
        charged
    }

    /// False if a task of `size` is sure not to fit on `agent` as things stand. It is much quicker
    /// than [`Forecast::seats`].
    pub fn may_fit(&self, agent: AgentId, size: &Amounts) -> bool {
        self.cluster[agent].free().amounts().covers(size) || self.agents.contains_key(&agent)
    }

    /// How many more tasks of `size` in `role` are sure to fit on `agent`, if `without` went too.
    pub fn seats(&self, agent: AgentId, without: &[Holding], role: RoleId, size: &Amounts, budget: &Budget) -> Seats {
        self.room(agent, without).seats(self.cluster, role, size, budget)
    }

    /// What would be free of each GPU of `agent`, if `without` went too.
    pub fn devices(&self, agent: AgentId, without: &[Holding]) -> Vec<Device> {
        self.room(agent, without).devices
    }

    pub(crate) fn room(&self, agent: AgentId, without: &[Holding]) -> Room {
        let (cluster, movements) = (self.cluster, self.agents.get(&agent));
        let leaving = movements.iter().flat_map(|it| &it.leaving).chain(without);
        let mut room = Room::after(cluster, agent, leaving.copied());
        for (role, size, count) in movements.iter().flat_map(|it| &it.coming) {
            room.take(cluster, *role, size, *count);
        }
        room
    }
}

/// Amounts that are summed over each role's subtree.
#[derive(Debug, Clone, Default)]
pub struct RoleSums(FxHashMap<RoleId, Amounts>);

impl RoleSums {
    /// Adds `amounts` to `role` and its ancestors, `times` over. That may be negative.
    pub fn add(&mut self, cluster: &Cluster, role: RoleId, amounts: &Amounts, times: i64) {
        for (id, _) in cluster.path(role) {
            self.0.entry(id).or_default().merge(amounts, |sum, amount| sum + times * amount);
        }
    }

    /// The sum for the subtree of `role`.
    pub fn of(&self, role: RoleId, resource: ResourceId) -> i64 {
        self.0.get(&role).map_or(0, |sums| sums[resource])
    }
}
