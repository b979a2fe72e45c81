//! Rescinding offers for limits and guarantees: enough of them, and none that could be spared.
//!
//! A role *needs* what it is short of its guarantee, or what its children need together if that is
//! more. Rescinding an offer never makes a [`Rule`] worse: it frees as much as it can add to any need.
//! So rescinding everything shows the best that can be had, and one pass that spares whatever that
//! result can bear leaves nothing more to spare.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use apportion_abi::{Amounts, OfferId, ResourceId, RoleId};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::{Cause, Cluster, Reclaiming, Role};

/// What should hold for each resource.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rule {
    /// The role consumes no more than its limit.
    Limit(RoleId),
    /// What its children need fits under its limit as well.
    RoomUnderLimit(RoleId),
    /// What is free covers the needs of the top-level roles.
    Headroom,
}

/// The rules that are broken, each with the excess that no rescind can cure.
type Targets = BTreeMap<(Rule, ResourceId), i64>;

impl Reclaiming<'_> {
    /// Rescinds the offers that take a role past its limit and, if some quota has just changed, those
    /// that leave too little for guarantees. No offer that it rescinds could have been spared.
    ///
    /// Guarantees are not watched all the time, because an allocator that lends or ignores them would
    /// hand the same resources out again for ever.
    pub fn rescind_for_quota(&mut self) {
        let cluster = self.cluster;
        let mut outlook = Outlook::new(cluster, self.changes.quota);
        let mut targets = if self.changes.quota {
            outlook.broken_rules(cluster.roles().iter().map(|(id, _)| id))
        } else {
            outlook.broken_rules(self.changes.roles.iter().copied())
        };
        if targets.is_empty() {
            return;
        }

        let suspects = suspects(cluster, &targets);
        suspects.iter().for_each(|suspect| outlook.release(suspect, 1));
        for (&(rule, resource), target) in &mut targets {
            *target = outlook.excess(rule, resource).max(0);
        }
        let mut causes = BTreeMap::new();
        for suspect in &suspects {
            outlook.release(suspect, -1);
            let is_missed =
                |key: &(Rule, ResourceId)| targets.get(key).is_some_and(|&it| outlook.excess(key.0, key.1) > it);
            let missed = rules_on(cluster, suspect.role, &suspect.amounts).filter(is_missed).min();
            if let Some((rule, resource)) = missed {
                outlook.release(suspect, 1);
                let cause = causes.entry((rule, resource)).or_insert_with(|| cause(cluster, rule, resource));
                suspect.offers.iter().for_each(|&offer| self.rescind(offer, cause.clone()));
            }
        }
    }
}

/// An offer that bears on a broken rule, or all of a gang's, since the host rescinds those together.
struct Suspect {
    offers: SmallVec<[OfferId; 1]>,
    role: RoleId,
    amounts: Amounts,
}

/// In the order in which to try sparing them. Small ones go first, so that few are rescinded, and among
/// equals the newest, whose framework has had the least time to use it.
fn suspects(cluster: &Cluster, targets: &Targets) -> Vec<Suspect> {
    let gangs = cluster.requests().iter().filter(|(_, request)| request.gang);
    let mut gangs: FxHashMap<u64, Option<usize>> = gangs.map(|(_, request)| (request.serial, None)).collect();
    let mut suspects: Vec<Suspect> = Vec::new();
    for (id, offer) in cluster.offers().iter() {
        // A reservation counts as consumed whether or not it is offered, so rescinding it gains nothing.
        let (role, amounts) = (cluster[offer.account].role, offer.lots.unreserved());
        if !rules_on(cluster, role, &amounts).any(|key| targets.contains_key(&key)) {
            continue;
        }
        let index = gangs.get_mut(&offer.serial).map_or(suspects.len(), |index| *index.get_or_insert(suspects.len()));
        if let Some(gang) = suspects.get_mut(index) {
            gang.offers.push(id);
            gang.amounts += &amounts;
        } else {
            suspects.push(Suspect { offers: smallvec![id], role, amounts });
        }
    }
    suspects.sort_by_cached_key(|Suspect { offers, role, amounts }| {
        let broken = rules_on(cluster, *role, amounts).filter(|key| targets.contains_key(key));
        let size = broken.map(|(_, it)| (amounts[it] as f64 / cluster.total()[it] as f64).to_bits()).max();
        (size, Reverse(cluster[offers[0]].made_at), offers[0])
    });
    suspects
}

/// The rules on which it has a bearing that `role` holds `amounts`.
fn rules_on(cluster: &Cluster, role: RoleId, amounts: &Amounts) -> impl Iterator<Item = (Rule, ResourceId)> {
    let limited = cluster.path(role).filter(|(_, role)| !role.limit.is_empty());
    let rules = limited.flat_map(|(id, _)| [Rule::Limit(id), Rule::RoomUnderLimit(id)]).chain([Rule::Headroom]);
    rules.flat_map(|rule| amounts.iter().map(move |(resource, _)| (rule, resource)))
}

fn cause(cluster: &Cluster, rule: Rule, resource: ResourceId) -> Cause {
    let is_over = |role: &Role| role.limit_on(resource).is_some_and(|limit| role.consumed[resource] > limit);
    let scope = match rule {
        Rule::Limit(role) => return Cause::Limit(role, resource),
        Rule::RoomUnderLimit(role) if is_over(&cluster[role]) => return Cause::Limit(role, resource),
        Rule::RoomUnderLimit(role) => Some(role),
        Rule::Headroom => None,
    };
    let is_below = |role: &Role| scope.is_none_or(|scope| role.parent.is_some_and(|it| cluster.is_within(it, scope)));
    let below = cluster.roles().iter().filter(|(_, role)| is_below(role));
    let shortest = below.max_by_key(|&(id, role)| (role.guarantee_of(resource) - role.consumed[resource], Reverse(id)));
    shortest.map_or(Cause::Headroom(resource), |(id, _)| Cause::Guarantee(id, resource))
}

/// The quota figures, supposing that some offers were rescinded.
struct Outlook<'a> {
    cluster: &'a Cluster,
    counts_guarantees: bool,
    figures: FxHashMap<(RoleId, ResourceId), Figures>,
    /// The needs of the top-level roles, less what is free.
    deficit: Amounts,
}

#[derive(Clone, Copy, Default)]
struct Figures {
    released: i64,
    children_need: i64,
}

impl<'a> Outlook<'a> {
    fn new(cluster: &'a Cluster, counts_guarantees: bool) -> Self {
        let mut outlook =
            Self { cluster, counts_guarantees, figures: FxHashMap::default(), deficit: Amounts::default() };
        if !counts_guarantees {
            return outlook;
        }
        outlook.deficit -= cluster.unreserved_free();
        // Parents go first, so that each child's need is passed up through needs that are complete.
        let mut guaranteed: Vec<_> = cluster.roles().iter().filter(|(_, role)| !role.guarantee.is_empty()).collect();
        guaranteed.sort_by_cached_key(|&(id, _)| cluster.path(id).count());
        for (id, role) in guaranteed {
            for &(resource, _) in &role.guarantee {
                outlook.pass_up(role.parent, resource, 0, outlook.need(id, resource));
            }
        }
        outlook
    }

    fn figures(&self, role: RoleId, resource: ResourceId) -> Figures {
        self.figures.get(&(role, resource)).copied().unwrap_or_default()
    }

    fn need(&self, id: RoleId, resource: ResourceId) -> i64 {
        let (role, figures) = (&self.cluster[id], self.figures(id, resource));
        let short = role.guarantee_of(resource) - (role.consumed[resource] - figures.released);
        if self.counts_guarantees { short.max(figures.children_need) } else { 0 }
    }

    /// Tells `first` and its ancestors that `released` more is given back and a child needs `needed` more.
    fn pass_up(&mut self, first: Option<RoleId>, resource: ResourceId, released: i64, mut needed: i64) {
        let cluster = self.cluster;
        for (id, _) in first.into_iter().flat_map(|first| cluster.path(first)) {
            let before = self.need(id, resource);
            let figures = self.figures.entry((id, resource)).or_default();
            figures.released += released;
            figures.children_need += needed;
            needed = self.need(id, resource) - before;
        }
        self.deficit[resource] += needed - released;
    }

    /// Supposes that an offer is rescinded with a `sign` of 1, or no longer with -1.
    fn release(&mut self, suspect: &Suspect, sign: i64) {
        for (resource, amount) in suspect.amounts.iter() {
            self.pass_up(Some(suspect.role), resource, sign * amount, 0);
        }
    }

    /// By how much a rule is broken, if that is positive.
    fn excess(&self, rule: Rule, resource: ResourceId) -> i64 {
        let (Rule::Limit(id) | Rule::RoomUnderLimit(id)) = rule else { return self.deficit[resource] };
        let (role, figures) = (&self.cluster[id], self.figures(id, resource));
        let kept = if rule == Rule::Limit(id) { 0 } else { figures.children_need };
        role.limit_on(resource).map_or(0, |limit| role.consumed[resource] - figures.released + kept - limit)
    }

    /// Looks at headroom, and at the limits of `roles`, some of which may have gone.
    fn broken_rules(&self, roles: impl Iterator<Item = RoleId>) -> Targets {
        let roles = roles.filter_map(|id| Some((id, self.cluster.roles().get(id)?)));
        let limits = roles.flat_map(|(id, role)| role.limit.iter().map(move |&(resource, _)| (id, resource)));
        let rules =
            limits.flat_map(|(id, resource)| [(Rule::Limit(id), resource), (Rule::RoomUnderLimit(id), resource)]);
        let headroom = self.deficit.iter().map(|(resource, _)| (Rule::Headroom, resource));
        rules.chain(headroom).filter(|&(rule, resource)| self.excess(rule, resource) > 0).map(|key| (key, 0)).collect()
    }
}
