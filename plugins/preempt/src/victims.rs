//! Choosing what has to go on one agent.

use std::cmp::Reverse;

use apportion_plugin::{AgentId, Budget, Cluster, Holding, Seats};

use crate::claim::Claim;
use crate::scene::Scene;

/// How much it hurts to lose something. Nothing is taken while what is lower would do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Worth {
    Offer,
    /// With its priority.
    RevocableTask(i32),
    Task(i32),
}

/// A holding's worth, and then its age.
pub(crate) fn worth(cluster: &Cluster, holding: Holding) -> (Worth, Reverse<i64>) {
    let Holding::Task(id) = holding else { return (Worth::Offer, Reverse(0)) };
    let task = &cluster[id];
    let is_revocable = task.lots.amounts().iter().any(|(resource, _)| cluster[resource].revocable_of.is_some());
    let worth = if is_revocable { Worth::RevocableTask(task.priority) } else { Worth::Task(task.priority) };
    (worth, Reverse(task.launched_at))
}

/// How much it hurts to lose a set of victims.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Cost {
    dearest: Option<Worth>,
    tasks: usize,
    oldest_launch: Option<Reverse<i64>>,
    offers: usize,
}

impl Cost {
    /// Of going from the victims `before` to `victims`.
    pub(crate) fn of(cluster: &Cluster, victims: &[Holding], before: &[Holding]) -> Self {
        let tasks = |victims: &[Holding]| victims.iter().filter(|it| matches!(it, Holding::Task(_))).count();
        let added = || victims.iter().filter(|it| !before.contains(it)).map(|&it| worth(cluster, it));
        Self {
            dearest: added().map(|it| it.0).max(),
            tasks: tasks(victims).saturating_sub(tasks(before)),
            oldest_launch: added().filter(|it| it.0 != Worth::Offer).map(|it| it.1).max(),
            offers: added().filter(|it| it.0 == Worth::Offer).count(),
        }
    }
}

/// One agent, as a place for one claim's tasks.
pub(crate) struct Site<'a> {
    claim: &'a Claim<'a>,
    pub(crate) agent: AgentId,
    /// The gang's own placeholders here, whose room it keeps.
    pub(crate) own: Vec<Holding>,
}

impl<'a> Site<'a> {
    pub(crate) fn new(claim: &'a Claim<'a>, agent: AgentId, own: Vec<Holding>) -> Self {
        Self { claim, agent, own }
    }

    /// How many of the claim's tasks fit once `victims` have gone.
    pub(crate) fn seats(&self, scene: &mut Scene<'_>, victims: &[Holding]) -> Seats {
        let Claim { role, size, tasks, .. } = *self.claim;
        scene.steps += 1 + victims.len();
        let mut seats =
            scene.forecast.seats(self.agent, &[&self.own, victims].concat(), role, size, &Budget::default());
        seats.count = seats.count.min(tasks);
        seats
    }

    /// The cheapest set that it finds to make `seats`, with the least worth first. None of it could be spared.
    pub(crate) fn victims(&self, scene: &mut Scene<'_>, seats: u32) -> Option<Vec<Holding>> {
        let cluster = scene.cluster;
        scene.steps += 1 + cluster.holdings_on(self.agent).len();
        let mut candidates = cluster.holdings_on(self.agent).to_vec();
        let may_kill = self.lacks_what_is_guaranteed(scene, seats);
        candidates
            .retain(|&holding| (may_kill || matches!(holding, Holding::Offer(_))) && self.may_take(scene, holding));
        if candidates.is_empty() || self.seats(scene, &candidates).count < seats {
            return None;
        }

        // The best set is a knapsack problem, so this tries a few orders. Large ones first makes for
        // few victims, and helps where a guarantee can bear one large loss but not a small one too.
        let bulk = |holding: Holding| {
            let amounts = holding.lots(cluster).amounts();
            Reverse(self.claim.size.iter().map(|(it, each)| amounts[it] as f64 / each as f64).sum::<f64>().to_bits())
        };
        candidates.sort_by_cached_key(|&it| (worth(cluster, it), Reverse(it)));
        let newest_first = self.take_in_order(scene, &candidates, seats);
        candidates.sort_by_cached_key(|&it| (worth(cluster, it).0, bulk(it)));
        let largest_first = self.take_in_order(scene, &candidates, seats);
        let best = newest_first.into_iter().chain(largest_first).min_by_key(|it| Cost::of(cluster, it, &[]));
        best.or_else(|| {
            candidates.sort_by_cached_key(|&it| (worth(cluster, it).0 != Worth::Offer, bulk(it)));
            self.take_in_order(scene, &candidates, seats)
        })
    }

    /// A guarantee of CPUs is no claim on GPUs where CPUs are to be had.
    fn lacks_what_is_guaranteed(&self, scene: &Scene<'_>, seats: u32) -> bool {
        let Claim { role, size, guaranteed, .. } = *self.claim;
        let covered = scene.cluster[guaranteed].guarantee.iter().map(|&(resource, _)| (resource, size[resource]));
        scene.forecast.seats(self.agent, &self.own, role, &covered.collect(), &Budget::default()).count < seats
    }

    fn may_take(&self, scene: &Scene<'_>, holding: Holding) -> bool {
        let cluster = scene.cluster;
        // Two requests under one guarantee must not take each other's offers in turns.
        let is_open_offer = matches!(holding, Holding::Offer(id) if cluster[id].serial == 0);
        (is_open_offer || !cluster.is_within(holding.role(cluster), self.claim.guaranteed))
            && scene.floors.hold(cluster, holding, &[holding], self.claim.role)
            && !scene.forecast.is_vacated(holding)
    }

    fn take_in_order(&self, scene: &mut Scene<'_>, candidates: &[Holding], seats: u32) -> Option<Vec<Holding>> {
        let (cluster, role) = (scene.cluster, self.claim.role);
        let (mut victims, mut rest) = (Vec::new(), candidates.to_vec());
        while let Seats { count, scarcest: Some(lacking), .. } = self.seats(scene, &victims)
            && count < seats
        {
            let index = rest.iter().position(|it| cluster.usable_by(role, it.lots(cluster))[lacking] > 0)?;
            let next = rest.remove(index);
            victims.push(next);
            if !victims.iter().all(|&victim| scene.floors.hold(cluster, victim, &victims, role)) {
                victims.pop();
            }
        }
        victims.sort_by_key(|&it| worth(cluster, it));
        for index in (0..victims.len()).rev() {
            let victim = victims.remove(index);
            if self.seats(scene, &victims).count < seats {
                victims.insert(index, victim);
            }
        }
        Some(victims)
    }
}
