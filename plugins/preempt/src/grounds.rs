//! The grounds that an operator can turn on, besides guarantees.

use apportion_plugin::{AgentId, Amounts, Cluster, Holding, Request, RequestId, Role, RoleId, Shares, Task};
use rustc_hash::FxHashMap;

use crate::claim::{Claim, Ground};
use crate::scene::Scene;

/// One weighted share is far above another if it is more than this many times as large.
const FAR: f64 = 1.5;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Enabled {
    pub(crate) priority: bool,
    pub(crate) share: bool,
    pub(crate) overrun: bool,
}

/// What one sweep needs to know to rule most requests out quickly.
#[derive(Default)]
pub(crate) struct Survey {
    enabled: Enabled,
    pub(crate) now: i64,
    lowest_priorities: FxHashMap<RoleId, i32>,
    /// The highest serial of a task that has outrun its estimate.
    last_overrunner: Option<u64>,
    /// When the next task will.
    pub(crate) next_overrun: Option<i64>,
    shares: Shares,
    /// By their parent, the roles that hold anything.
    families: FxHashMap<Option<RoleId>, Family>,
    /// What roles are short of their guarantees, in sum.
    owed: Amounts,
}

#[derive(Default, Clone, Copy)]
struct Family {
    shares: f64,
    weights: f64,
    /// The highest weighted share.
    richest: f64,
    /// The highest weighted share among those that have work waiting, and that role's oldest waiting request.
    rival: Option<(f64, RequestId)>,
}

impl Enabled {
    pub(crate) fn any(self) -> bool {
        self.priority || self.share || self.overrun
    }

    pub(crate) fn survey(self, cluster: &Cluster, now: i64) -> Survey {
        let mut survey = Survey { enabled: self, now, ..Survey::default() };
        for (_, task) in cluster.tasks().iter().take_while(|_| self.priority || self.overrun) {
            let lowest = survey.lowest_priorities.entry(cluster[task.account].role).or_insert(task.priority);
            *lowest = task.priority.min(*lowest);
            match task.expected_end().filter(|_| self.overrun) {
                Some(end) if end < now => survey.last_overrunner = survey.last_overrunner.max(Some(task.serial)),
                end => survey.next_overrun = survey.next_overrun.into_iter().chain(end.map(|end| end + 1)).min(),
            }
        }
        if self.share {
            survey.note_families(cluster);
            for (_, role) in cluster.roles().iter() {
                role.guarantee.iter().for_each(|&(id, least)| survey.owed[id] += (least - role.consumed[id]).max(0));
            }
        }
        survey
    }
}

impl Survey {
    fn note_families(&mut self, cluster: &Cluster) {
        self.shares = Shares::new(cluster);
        let mut oldest = FxHashMap::<RoleId, (u64, RequestId)>::default();
        for (id, request) in cluster.requests().iter().filter(|(_, request)| request.waiting > 0) {
            for (role, _) in cluster.path(cluster[request.account].role).filter(|(_, role)| !role.held.is_zero()) {
                let entry = oldest.entry(role).or_insert((request.serial, id));
                *entry = (request.serial, id).min(*entry);
            }
        }
        for (id, role) in cluster.roles().iter().filter(|(_, role)| !role.held.is_zero()) {
            let share = self.share(cluster, id);
            let family = self.families.entry(role.parent).or_default();
            family.shares += share * role.weight;
            family.weights += role.weight;
            family.richest = family.richest.max(share);
            if let Some(&(_, request)) = oldest.get(&id).filter(|_| family.rival.is_none_or(|rival| rival.0 < share)) {
                family.rival = Some((share, request));
            }
        }
    }

    /// The weighted share of a role's subtree.
    fn share(&self, cluster: &Cluster, role: RoleId) -> f64 {
        self.shares.of(cluster, &cluster[role].held, cluster[role].weight)
    }
}

/// The siblings at which the paths to two roles part, unless one role is within the other.
fn branches(cluster: &Cluster, one: RoleId, other: RoleId) -> Option<(RoleId, RoleId)> {
    let top =
        |own, foreign| cluster.path(own).map(|(id, _)| id).take_while(|&id| !cluster.is_within(foreign, id)).last();
    top(one, other).zip(top(other, one))
}

impl Scene<'_> {
    /// The grounds on which a request may find victims, the mildest first.
    pub(crate) fn other_grounds(&self, id: RequestId) -> impl Iterator<Item = Ground> + use<> {
        let (cluster, survey) = (self.cluster, &self.survey);
        let (request, role) = (&cluster[id], cluster[cluster[id].account].role);
        let is_far_below = |(id, role): (RoleId, &Role)| {
            survey.families.get(&role.parent).is_some_and(|it| FAR * survey.share(cluster, id) < it.richest)
        };
        let is_outranked = survey.lowest_priorities.get(&role).is_some_and(|&lowest| lowest < request.priority);
        [
            (survey.last_overrunner > Some(request.serial)).then_some(Ground::Overrun),
            (survey.enabled.priority && is_outranked).then_some(Ground::Priority),
            cluster.path(role).any(is_far_below).then_some(Ground::Share),
        ]
        .into_iter()
        .flatten()
    }

    /// Whether the claim's ground allows `victim` to go, if `lost` does and the claim then has `seats` in all.
    pub(crate) fn allows(&self, claim: &Claim<'_>, victim: Holding, lost: &[Holding], seats: u32) -> bool {
        let (cluster, request, role) = (self.cluster, &self.cluster[claim.request], victim.role(self.cluster));
        // Two requests must not take each other's offers in turns.
        let is_open_offer = matches!(victim, Holding::Offer(id) if cluster[id].serial == 0);
        let shares = || self.shares_after(claim, role, lost, seats);
        match (claim.ground, victim) {
            (Ground::Guarantee(guaranteed, _), _) => is_open_offer || !cluster.is_within(role, guaranteed),
            (Ground::Priority, Holding::Task(id)) => role == claim.role && cluster[id].priority < request.priority,
            (Ground::Overrun, Holding::Task(id)) => {
                // It must have no ground of its own to come back on.
                let Enabled { priority, share, .. } = self.survey.enabled;
                has_overtaken(&cluster[id], request, self.survey.now)
                    && !(priority && role == claim.role && cluster[id].priority > request.priority)
                    && !(share && shares().is_some_and(|(taker, giver)| FAR * giver.1 < taker.1))
            }
            (Ground::Share, _) => shares().is_some_and(|((taker, taker_after), (giver, giver_after))| {
                let before = |role| self.survey.share(cluster, role);
                let Family { shares, weights, .. } =
                    self.survey.families.get(&cluster[giver].parent).copied().unwrap_or_default();
                let fair = shares / (weights + if cluster[taker].held.is_zero() { cluster[taker].weight } else { 0.0 });
                FAR * before(taker) < before(giver) && giver_after >= taker_after.max(fair) - f64::EPSILON
            }),
            _ => false,
        }
    }

    /// The branches of the claim's role and of `giver`, each with the weighted share that it would end up with.
    fn shares_after(
        &self,
        claim: &Claim<'_>,
        giver: RoleId,
        lost: &[Holding],
        seats: u32,
    ) -> Option<((RoleId, f64), (RoleId, f64))> {
        let cluster = self.cluster;
        let (taker, giver) = branches(cluster, claim.role, giver)?;
        let mut given = Amounts::default();
        let own = lost.iter().filter(|it| cluster.is_within(it.role(cluster), giver));
        own.for_each(|it| given -= &it.lots(cluster).amounts());
        Some(((taker, self.share_with(claim, taker, seats)), (giver, self.share_after(giver, given))))
    }

    /// The weighted share of the claim's role or an ancestor, once the claim has `seats`.
    fn share_with(&self, claim: &Claim<'_>, role: RoleId, seats: u32) -> f64 {
        let seats = if self.cluster[claim.request].gang { claim.tasks } else { seats };
        let mut gained = Amounts::from_iter(claim.size.iter().map(|(id, each)| (id, each * i64::from(seats))));
        gained -= &claim.gives_up;
        self.share_after(role, gained)
    }

    /// A role's weighted share after the preemptions that are under way, and one more `change` to what it holds.
    fn share_after(&self, role: RoleId, change: Amounts) -> f64 {
        let (cluster, mut held) = (self.cluster, change);
        held += &cluster[role].held;
        for (id, _) in cluster.total().iter() {
            held[id] += self.promised.of(role, id) - self.floors.lost_by_tasks(role, id);
        }
        self.survey.shares.of(cluster, &held, cluster[role].weight)
    }

    /// Whether free room on `agent`, which brings the claim to `seats`, could go to older work of a role that is far
    /// richer. An allocator that serves by arrival would start that work, only for it to be killed for this claim.
    /// Room that guarantees lack is for the allocator to keep or to lend.
    pub(crate) fn is_contested(&self, claim: &Claim<'_>, agent: AgentId, seats: u32) -> bool {
        let cluster = self.cluster;
        let could_start = |id: RequestId| {
            let (size, budget) = (&cluster[cluster[id].shape].size, cluster.budget(cluster[cluster[id].account].role));
            cluster.may_go(id, agent)
                && self.forecast.may_fit(agent, size)
                && size.iter().all(|(resource, amount)| amount <= budget.of(resource))
        };
        let has_rival = |(id, role): (RoleId, &Role)| {
            self.survey.families.get(&role.parent).and_then(|family| family.rival).is_some_and(|(share, rival)| {
                cluster[rival].serial < cluster[claim.request].serial
                    && FAR * self.survey.share(cluster, id) < share
                    && self.share_with(claim, id, seats) <= share + f64::EPSILON
                    && could_start(rival)
            })
        };
        let is_spare = |(resource, each): (_, i64)| {
            let owed = self.survey.owed[resource];
            owed == 0 || each * i64::from(seats) <= cluster.unreserved_free()[resource] - owed
        };
        claim.ground == Ground::Share && claim.size.iter().all(is_spare) && cluster.path(claim.role).any(has_rival)
    }
}

/// Whether a task came later than the request, started while that waited, and has outrun its estimate.
fn has_overtaken(task: &Task, request: &Request, now: i64) -> bool {
    task.serial > request.serial
        && task.launched_at >= request.arrived_at
        && task.expected_end().is_some_and(|end| end < now)
}
