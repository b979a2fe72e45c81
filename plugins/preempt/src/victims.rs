//! Choosing what has to go on one agent.

use std::cmp::Reverse;

use apportion_plugin::{AgentId, Amounts, Budget, Cluster, Holding, ResourceId, Seats, UNIT};

use crate::claim::{Claim, Ground};
use crate::scene::Scene;

/// How much it hurts to lose something. Nothing is taken while what is lower would do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Worth {
    Offer,
    /// With its priority.
    RevocableTask(i32),
    Task(i32),
}

/// How much it hurts to lose a set of holdings.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Cost {
    dearest: Option<Worth>,
    tasks: usize,
    /// Those of the tasks that would not be run again.
    ended_for_good: usize,
    /// The sum of each task's time so far, times the billionths of the cluster that it holds.
    lost_work: i128,
    offers: usize,
}

impl Cost {
    pub(crate) fn of(scene: &Scene<'_>, lost: &[Holding]) -> Self {
        let (cluster, mut cost) = (scene.cluster, Self::default());
        for &holding in lost {
            cost.dearest = cost.dearest.max(Some(worth(cluster, holding)));
            match holding {
                Holding::Task(id) => {
                    let task = &cluster[id];
                    let part = |(resource, amount)| {
                        i128::from(amount) * 1_000_000_000 / i128::from(i64::max(cluster.total()[resource], 1))
                    };
                    let share = task.lots.amounts().iter().map(part).max().unwrap_or(0);
                    cost.tasks += 1;
                    cost.ended_for_good += usize::from(!task.job().may_requeue);
                    cost.lost_work += share * i128::from(scene.survey.now - task.launched_at);
                }
                _ => cost.offers += 1,
            }
        }
        cost
    }

    /// For comparing what makes room for different numbers of tasks.
    pub(crate) fn per_seat(self, seats: u32) -> Self {
        const PARTS: usize = 1024;
        let part = |count: usize| count * PARTS / seats as usize;
        Self {
            tasks: part(self.tasks),
            ended_for_good: part(self.ended_for_good),
            lost_work: self.lost_work / i128::from(seats),
            offers: part(self.offers),
            ..self
        }
    }
}

fn worth(cluster: &Cluster, holding: Holding) -> Worth {
    let Holding::Task(id) = holding else { return Worth::Offer };
    let is_revocable = cluster[id].lots.amounts().iter().any(|(resource, _)| cluster[resource].revocable_of.is_some());
    if is_revocable { Worth::RevocableTask(cluster[id].priority) } else { Worth::Task(cluster[id].priority) }
}

/// What is lost together: an offer, a task, or all the members of a gang, wherever they are.
pub(crate) type Victim = Vec<Holding>;

/// One agent, as a place for one claim's tasks.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub(crate) claim: &'a Claim<'a>,
    pub(crate) agent: AgentId,
    /// What the plan has freed here so far.
    pub(crate) freed: &'a [Holding],
}

/// A search for what else must go on a site, so that it has `seats` and the plan has `seats_in_all`.
struct Search<'a, 'b> {
    site: Site<'a>,
    scene: &'a Scene<'b>,
    seats: u32,
    seats_in_all: u32,
    /// The resources of which there is too little here.
    lacking: Vec<ResourceId>,
}

impl Site<'_> {
    /// How many of the claim's tasks fit once `lost` has gone too.
    pub(crate) fn seats(&self, scene: &Scene<'_>, lost: &[Holding]) -> Seats {
        let mut seats = self.seats_for(scene, lost, self.claim.size);
        seats.count = seats.count.min(self.claim.tasks);
        seats
    }

    fn seats_for(&self, scene: &Scene<'_>, lost: &[Holding], size: &Amounts) -> Seats {
        let gone = self.gone(scene, lost);
        scene.steps.set(scene.steps.get() + 1 + gone.len());
        scene.forecast.seats(self.agent, &gone, self.claim.role, size, &self.budget(scene, &gone))
    }

    fn gone(&self, scene: &Scene<'_>, lost: &[Holding]) -> Vec<Holding> {
        self.freed.iter().chain(lost).copied().filter(|it| it.agent(scene.cluster) == self.agent).collect()
    }

    /// At a limit, a task takes the place of victims on its own agent, since the host kills only for placeholders there.
    fn budget(&self, scene: &Scene<'_>, gone: &[Holding]) -> Budget {
        let (cluster, mut budget) = (scene.cluster, Budget::default());
        for (id, role) in cluster.path(self.claim.role).filter(|_| self.claim.is_at_limit) {
            for &(resource, limit) in &role.limit {
                let left =
                    limit - role.consumed[resource] - scene.promised.of(id, resource) + scene.doomed.of(id, resource);
                let inside = gone.iter().filter(|it| cluster.is_within(it.role(cluster), id));
                let relief: i64 = inside.map(|it| it.lots(cluster).unreserved()[resource]).sum();
                budget.restrict(resource, relief + left.min(left / i64::from(self.claim.tasks)));
            }
        }
        budget
    }

    /// The cheapest victims that it finds to make `seats` here. None of them could be spared.
    pub(crate) fn victims(self, scene: &Scene<'_>, seats: u32, seats_in_all: u32) -> Option<Vec<Victim>> {
        let (cluster, size) = (scene.cluster, self.claim.size);
        scene.steps.set(scene.steps.get() + 1 + cluster.holdings_on(self.agent).len());
        let is_lacking =
            |&need: &(ResourceId, i64)| self.seats_for(scene, &[], &Amounts::from_iter([need])).count < seats;
        let lacking = size.iter().filter(is_lacking).map(|(resource, _)| resource).collect();
        let search = Search { site: self, scene, seats, seats_in_all, lacking };
        // GPUs that are owed must not stay idle for want of something cheaper.
        let is_owed_gpus = cluster.gpus().is_some_and(|gpus| self.claim.covers(cluster, gpus));
        if !is_owed_gpus && self.claim.exceeded.iter().any(|resource| search.lacking.contains(resource)) {
            return None;
        }

        let present = cluster
            .holdings_on(self.agent)
            .iter()
            .filter(|&&it| !self.freed.contains(&it) && !scene.forecast.is_vacated(it));
        let mut candidates =
            Vec::from_iter(present.filter(|&&it| search.is_in_the_way(it)).map(|&it| scene.with_gang(it)));
        candidates.sort_unstable();
        candidates.dedup();
        candidates.retain(|victim| search.may_lose(victim));
        if candidates.is_empty() || self.seats(scene, &candidates.concat()).count < seats {
            return None;
        }

        // The best set is a knapsack problem, so this tries a few orders. Large ones first makes for
        // few victims, and helps where a guarantee can bear one large loss but not a small one too.
        let bulk = |victim: &Victim| {
            let here: Amounts = self
                .gone(scene, victim)
                .iter()
                .flat_map(|it| Vec::from_iter(it.lots(cluster).amounts().iter()))
                .collect();
            let tasks_worth: f64 = size.iter().map(|(resource, each)| here[resource] as f64 / each as f64).sum();
            Reverse((tasks_worth / victim.len() as f64).to_bits())
        };
        candidates.sort_by_cached_key(|victim| (Cost::of(scene, victim), Reverse(victim[0])));
        let cheapest_first = search.take_in_order(&candidates);
        candidates.sort_by_cached_key(|victim| (Cost::of(scene, victim).dearest, bulk(victim)));
        let largest_first = search.take_in_order(&candidates);
        let best = cheapest_first.into_iter().chain(largest_first).min_by_key(|it| Cost::of(scene, &it.concat()));
        best.or_else(|| {
            candidates.sort_by_cached_key(|victim| (Cost::of(scene, victim).tasks > 0, bulk(victim)));
            search.take_in_order(&candidates)
        })
    }
}

impl Search<'_, '_> {
    /// A guarantee of CPUs is no claim on memory where CPUs are to be had. But a task is in the way if it keeps idle a
    /// GPU, or a guaranteed resource that it has no use for.
    fn is_in_the_way(&self, holding: Holding) -> bool {
        let (cluster, claim) = (self.scene.cluster, self.site.claim);
        let (Ground::Guarantee(..), Holding::Task(id)) = (claim.ground, holding) else { return true };
        let mut covered = claim.size.iter().map(|(resource, _)| resource).filter(|&it| claim.covers(cluster, it));
        covered
            .any(|it| self.lacking.contains(&it) || Some(it) == cluster.gpus() || cluster[id].lots.amount_of(it) == 0)
    }

    fn may_lose(&self, lost: &[Holding]) -> bool {
        let (scene, claim) = (self.scene, self.site.claim);
        let is_wanted = |resource| claim.covers(scene.cluster, resource) && self.lacking.contains(&resource);
        // The members of a gang are alike, so the first speaks for all.
        let mut distinct = lost.chunk_by(|&a, &b| scene.are_one_gang(a, b)).map(|members| members[0]);
        distinct.all(|it| {
            let has_borrowed =
                |role, resource| if claim.takes_straddlers { scene.borrowed_by(it, role, resource) } else { 0 };
            scene.allows(claim, it, lost, self.seats_in_all)
                && scene.floors.hold(scene.cluster, (it, lost), claim.role, is_wanted, has_borrowed)
        })
    }

    fn take_in_order(&self, candidates: &[Victim]) -> Option<Vec<Victim>> {
        let (cluster, role) = (self.scene.cluster, self.site.claim.role);
        let (mut victims, mut rest) = (Vec::<Victim>::new(), candidates.to_vec());
        while let Seats { count, scarcest: Some(lacking), .. } = self.site.seats(self.scene, &victims.concat())
            && count < self.seats
        {
            let has_some = |victim: &Victim| {
                self.site.gone(self.scene, victim)[self.site.freed.len()..]
                    .iter()
                    .any(|it| cluster.usable_by(role, it.lots(cluster))[lacking] > 0)
            };
            let first = rest.iter().position(has_some)?;
            let is_for_device = Some(lacking) == cluster.gpus() && matches!(rest[first][0], Holding::Task(_));
            let chosen =
                is_for_device.then(|| self.cheapest_device(&victims, &rest)).flatten().unwrap_or_else(|| vec![first]);
            let before = victims.len();
            victims.extend(chosen.into_iter().rev().map(|index| rest.remove(index)));
            if !self.may_lose(&victims.concat()) {
                victims.truncate(before);
            }
        }
        victims.sort_by_cached_key(|victim| Cost::of(self.scene, victim));
        for index in (0..victims.len()).rev() {
            let victim = victims.remove(index);
            if self.site.seats(self.scene, &victims.concat()).count < self.seats {
                victims.insert(index, victim);
            }
        }
        Some(victims)
    }

    /// Shares add up only on one GPU. These are the places in `rest` of what makes room for one more share, or for
    /// a whole device, where that is cheapest.
    fn cheapest_device(&self, victims: &[Victim], rest: &[Victim]) -> Option<Vec<usize>> {
        let (Self { scene, site, .. }, lost) = (self, victims.concat());
        let (cluster, gpus) = (scene.cluster, scene.cluster.gpus()?);
        let each = site.claim.size[gpus].min(UNIT);
        let on_device = |device: usize, holding: &Holding| match *holding {
            Holding::Task(id) if cluster[id].agent == site.agent && cluster[id].devices >> device & 1 == 1 => {
                cluster[id].lots.amount_of(gpus).min(UNIT)
            }
            _ => 0,
        };
        let devices = scene.forecast.devices(site.agent, &site.gone(scene, &lost)).into_iter().enumerate();
        let sets = devices.filter_map(|(device, it)| {
            let (mut lacking, mut chosen) = (each - it.free % each, Vec::new());
            for (index, victim) in rest.iter().enumerate() {
                let there: i64 = victim.iter().map(|holding| on_device(device, holding)).sum();
                if there > 0 && lacking > 0 {
                    lacking -= there;
                    chosen.push(index);
                }
            }
            let more = Vec::from_iter(chosen.iter().flat_map(|&index| &rest[index]).copied());
            (lacking <= 0 && self.may_lose(&[lost.as_slice(), &more].concat()))
                .then(|| (Cost::of(scene, &more), chosen))
        });
        sets.min().map(|(_, chosen)| chosen)
    }
}
