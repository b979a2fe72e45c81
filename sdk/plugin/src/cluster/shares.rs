//! Dominant shares.

use apportion_abi::{Amounts, ResourceId};

use crate::{Cluster, Resource, ResourceKind};

/// Works out dominant shares: the largest fraction that somebody has of any one resource, divided by a weight.
///
/// Ranges and sets do not count. Make a new one when [capacity](crate::Changes::capacity) changes.
#[derive(Debug, Clone, Default)]
pub struct Shares {
    totals: Vec<(ResourceId, f64)>,
}

impl Shares {
    /// In which all resources count.
    pub fn new(cluster: &Cluster) -> Self {
        Self::ignoring(cluster, |_| false)
    }

    /// In which some resources do not count.
    pub fn ignoring(cluster: &Cluster, is_ignored: impl Fn(&Resource) -> bool) -> Self {
        let total = cluster.fold_revocable(cluster.total());
        let counting =
            total.iter().filter(|&(id, _)| cluster[id].kind != ResourceKind::Items && !is_ignored(&cluster[id]));
        Self { totals: counting.map(|(id, total)| (id, total as f64)).collect() }
    }

    /// The share that these amounts are. Revocable ones count as part of their resource.
    #[inline]
    pub fn of(&self, cluster: &Cluster, amounts: &Amounts, weight: f64) -> f64 {
        let amounts = cluster.fold_revocable(amounts);
        self.by(|resource| amounts[resource] as f64, weight)
    }

    /// As [`of`](Self::of), for amounts that are fractional and [already folded](Cluster::fold_revocable).
    #[inline]
    pub fn by(&self, amount: impl Fn(ResourceId) -> f64, weight: f64) -> f64 {
        // One division rounds once, so shares that are equal as fractions come out equal.
        let fractions = self.totals.iter().map(|&(resource, total)| amount(resource) / (total * weight));
        fractions.fold(0.0, |most, fraction| if fraction > most { fraction } else { most })
    }
}
