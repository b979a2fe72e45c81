//! Weighing what somebody has used and holds against the whole cluster.

use std::cell::OnceCell;

use apportion_plugin::{AccountId, Amounts, Cluster, ResourceId, ResourceKind, RoleId, Round, Slots};

/// How much of a share is what is held right now. Without it, one role would get all that is free
/// before any of it showed in its history.
const PRESENT: f64 = 1.0 / 16.0;

/// Averages are kept in this many parts to the thousandth, since a short task leaves little trace.
const FINE: f64 = 1024.0;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Node {
    Role(RoleId),
    /// A role's own accounts, which compete with its children as one more.
    Own(RoleId),
    Account(AccountId),
}

/// The bits of the weighted share, which sort as it does, and then the number of grants.
pub(crate) type Rank = (u64, u64);

#[derive(Default)]
pub(crate) struct Shares {
    half_life: i64,
    now: i64,
    /// The resources that count.
    totals: Vec<(ResourceId, i64)>,
    /// The sum of each role's children's past usage.
    of_children: OnceCell<Slots<RoleId, Amounts>>,
}

impl Shares {
    pub(crate) fn new(round: &Round<'_>, half_life: i64) -> Self {
        let total = round.fold_revocable(round.total());
        let totals = total.iter().filter(|&(id, _)| round[id].kind != ResourceKind::Items).collect();
        Self { half_life, now: round.now(), totals, of_children: OnceCell::new() }
    }

    pub(crate) fn rank(&self, cluster: &Cluster, node: Node) -> Rank {
        let (past, held, weight, grants) = match node {
            Node::Role(id) => (self.past(cluster, id), &cluster[id].held, cluster[id].weight, cluster[id].grants),
            Node::Own(id) => (self.own_past(cluster, id), &cluster[id].own_held, 1.0, cluster[id].own_grants),
            // The host keeps history by role, so the accounts of one role differ only in what they hold.
            Node::Account(id) => (Amounts::default(), &cluster[id].held, 1.0, cluster[id].grants),
        };
        let (past, held) = (cluster.fold_revocable(&past), cluster.fold_revocable(held));
        let usage = |id: ResourceId| (1.0 - PRESENT) * past[id] as f64 / FINE + PRESENT * held[id] as f64;
        let share = self.totals.iter().map(|&(id, total)| usage(id) / total as f64).fold(0.0, f64::max);
        ((share / weight).to_bits(), grants)
    }

    fn past(&self, cluster: &Cluster, role: RoleId) -> Amounts {
        let averages = cluster[role].history.averages(self.half_life, self.now);
        averages.map(|(id, amount)| (id, (amount * FINE) as i64)).collect()
    }

    fn own_past(&self, cluster: &Cluster, role: RoleId) -> Amounts {
        let of_children = self.of_children.get_or_init(|| {
            let mut sums = Slots::<_, Amounts>::default();
            let children = cluster.roles().iter().filter_map(|(id, role)| Some((id, role.parent?)));
            children.for_each(|(id, parent)| *sums.slot(parent).get_or_insert_default() += &self.past(cluster, id));
            sums
        });
        let mut own = self.past(cluster, role);
        of_children.get(role).into_iter().for_each(|children| own -= children);
        own
    }
}
