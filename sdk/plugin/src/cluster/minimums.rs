//! How small an offer to open demand may be: the master has a minimum, and an account may have its own instead.

use std::collections::BTreeMap;

use apportion_abi::wire::Rows;
use apportion_abi::{AccountId, Amounts, headers};

use super::{Changes, Cluster, Lots};

impl Cluster {
    /// Whether these amounts are enough for an offer to some open demand. Revocable ones count.
    #[inline]
    pub fn meets_minimum(&self, amounts: &Amounts) -> bool {
        self.meets(&self.minimum_offer, amounts) || !self.own_minimums.is_empty() && self.meets_an_own_minimum(amounts)
    }

    #[cold]
    #[inline(never)]
    fn meets_an_own_minimum(&self, amounts: &Amounts) -> bool {
        self.own_minimums.values().any(|sizes| self.meets(sizes, amounts))
    }

    #[inline(always)]
    fn meets(&self, sizes: &[Amounts], amounts: &Amounts) -> bool {
        let covers_one = |amounts: &Amounts| sizes.is_empty() || sizes.iter().any(|least| amounts.covers(least));
        // Folding only adds, so what is enough without it needs none.
        covers_one(amounts) || !self.revocable.is_empty() && covers_one(&self.folded(amounts))
    }

    #[inline(always)]
    pub(crate) fn makes_an_offer(&self, lots: &Lots) -> bool {
        !lots.is_empty() && self.meets_minimum(&lots.amounts())
    }

    #[inline(always)]
    pub(crate) fn is_enough_for(&self, account: AccountId, lots: &Lots) -> bool {
        if self.own_minimums.is_empty() {
            return !lots.is_empty() && self.meets(&self.minimum_offer, &lots.amounts());
        }
        self.meets_minimum_of(account, lots)
    }

    #[cold]
    #[inline(never)]
    fn meets_minimum_of(&self, account: AccountId, lots: &Lots) -> bool {
        !lots.is_empty() && self.meets(self.own_minimums.get(&account).unwrap_or(&self.minimum_offer), &lots.amounts())
    }

    pub(super) fn set_own_minimums(&mut self, rows: &Rows, changes: &mut Changes) {
        let mut told = BTreeMap::<AccountId, Vec<Amounts>>::new();
        for (headers::Property { id, .. }, row) in rows.read() {
            told.entry(id.into()).or_default().push(row.pairs().collect());
        }
        told.retain(|id, sizes| self.own_minimums.get(id) != Some(sizes));
        changes.opened.extend(told.keys().copied());
        if !told.is_empty() {
            self.own_minimums.append(&mut told);
            Vec::from_iter(self.agents.iter().map(|(id, _)| id)).into_iter().for_each(|id| self.review_offerable(id));
        }
    }
}
