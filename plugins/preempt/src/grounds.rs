//! The grounds that an operator can turn on, besides guarantees.

use apportion_plugin::{Amounts, Cluster, Holding, Request, RequestId, ResourceKind, Role, RoleId, Task};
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
    /// By their parent, the roles that hold anything.
    families: FxHashMap<Option<RoleId>, Family>,
}

#[derive(Default, Clone, Copy)]
struct Family {
    shares: f64,
    weights: f64,
    /// The highest weighted share.
    richest: f64,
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
        for (id, role) in cluster.roles().iter().take_while(|_| self.share).filter(|(_, role)| !role.held.is_zero()) {
            let (family, share) =
                (survey.families.entry(role.parent).or_default(), weighted_share(cluster, id, |_| {}));
            *family = Family {
                shares: family.shares + share * role.weight,
                weights: family.weights + role.weight,
                richest: family.richest.max(share),
            };
        }
        survey
    }
}

/// The dominant share of a role's subtree after a change to what it holds, divided by its weight.
fn weighted_share(cluster: &Cluster, role: RoleId, change: impl FnOnce(&mut Amounts)) -> f64 {
    let mut held = cluster[role].held.clone();
    change(&mut held);
    let (held, total) = (cluster.fold_revocable(&held), cluster.fold_revocable(cluster.total()));
    let counting = total.iter().filter(|&(id, _)| cluster[id].kind != ResourceKind::Items);
    counting.map(|(id, total)| held[id] as f64 / (total as f64 * cluster[role].weight)).fold(0.0, f64::max)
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
            survey.families.get(&role.parent).is_some_and(|it| FAR * weighted_share(cluster, id, |_| {}) < it.richest)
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
                let before = |role| weighted_share(cluster, role, |_| {});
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
        let after = |role: RoleId, held: &mut Amounts| {
            cluster
                .total()
                .iter()
                .for_each(|(id, _)| held[id] += self.promised.of(role, id) - self.floors.lost_by_tasks(role, id));
        };
        let seats = if cluster[claim.request].gang { claim.tasks } else { seats };
        let taker_after = weighted_share(cluster, taker, |held| {
            after(taker, held);
            held.merge(claim.size, |held, each| held + each * i64::from(seats));
            *held -= &claim.gives_up;
        });
        let giver_after = weighted_share(cluster, giver, |held| {
            after(giver, held);
            let own = lost.iter().filter(|it| cluster.is_within(it.role(cluster), giver));
            own.for_each(|it| *held -= &it.lots(cluster).amounts());
        });
        Some(((taker, taker_after), (giver, giver_after)))
    }
}

/// Whether a task came later than the request, started while that waited, and has outrun its estimate.
fn has_overtaken(task: &Task, request: &Request, now: i64) -> bool {
    task.serial > request.serial
        && task.launched_at >= request.arrived_at
        && task.expected_end().is_some_and(|end| end < now)
}
