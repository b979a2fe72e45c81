//! Rescinds the offers that take a role's subtree past its limit, and no offer that could be spared.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use apportion_plugin::{Cause, Cluster, NoSettings, Offer, Reclaimer, Reclaiming, ResourceId, RoleId};

pub struct Limits;

/// By how much each broken limit is exceeded. It goes negative once more than enough is rescinded.
type Excess = BTreeMap<(RoleId, ResourceId), i64>;

impl Reclaimer for Limits {
    type Settings = NoSettings;

    fn new(_: NoSettings, _seed: u64) -> Result<Self, String> {
        Ok(Self)
    }

    fn reclaim(&mut self, round: &mut Reclaiming<'_>) {
        let cluster = round.cluster;
        let mut excess = Excess::new();
        for (id, role) in round.changes.roles.iter().filter_map(|&id| Some((id, cluster.roles().get(id)?))) {
            let over = role.limit.iter().map(|&(resource, limit)| ((id, resource), role.consumed[resource] - limit));
            excess.extend(over.filter(|&(_, over)| over > 0));
        }
        if excess.is_empty() {
            return;
        }

        // Start from rescinding every offer that bears on a broken limit.
        let mut suspects: Vec<_> =
            cluster.offers().iter().map(|(id, offer)| (id, offer.made_at, relief(cluster, offer, &excess))).collect();
        suspects.retain(|(.., relief)| !relief.is_empty());
        let adjust = |excess: &mut Excess, relief: &Relief, sign: i64| {
            relief.iter().for_each(|(limit, amount)| *excess.entry(*limit).or_default() += sign * amount);
        };
        suspects.iter().for_each(|(.., relief)| adjust(&mut excess, relief, -1));

        // Then spare each one that the limits can bear. Small ones go first, so that few are rescinded,
        // and among equals the newest, whose framework has had the least time to use it.
        suspects.sort_by_cached_key(|(id, made_at, relief)| {
            let sizes = relief.iter().map(|&((_, resource), amount)| amount as f64 / cluster.total()[resource] as f64);
            (sizes.fold(0.0, f64::max).to_bits(), Reverse(*made_at), *id)
        });
        for (id, _, relief) in suspects {
            match relief.iter().find(|(limit, amount)| excess[limit] + amount > 0) {
                Some(&((role, resource), _)) => round.rescind(id, Cause::Limit(role, resource)),
                None => adjust(&mut excess, &relief, 1),
            }
        }
    }
}

/// How much rescinding an offer would take off each broken limit.
type Relief = Vec<((RoleId, ResourceId), i64)>;

fn relief(cluster: &Cluster, offer: &Offer, excess: &Excess) -> Relief {
    // A reservation counts as consumed whether or not it is offered, so rescinding it gains nothing.
    let path = cluster.path(cluster[offer.account].role);
    let unreserved = &offer.lots.unreserved();
    let limits = path.flat_map(|(role, _)| unreserved.iter().map(move |(resource, amount)| ((role, resource), amount)));
    limits.filter(|(limit, _)| excess.contains_key(limit)).collect()
}

apportion_plugin::reclaimer!(Limits);
