use apportion_abi::{Id, ResourceId};

use super::{Bundle, Catalog};

/// The states that a resource can be in when it is not free.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Held {
    Offered,
    Used,
    /// By a placeholder, or as the input of an operation.
    Aside,
}

/// The counters for one resource.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    /// By [`Held`] state.
    pub(crate) held: [i64; 3],
    /// The part of `held` that is unreserved.
    pub(crate) unreserved: [i64; 3],
    /// Reservations, whether or not anybody holds them.
    pub(crate) reserved: i64,
    /// The part of what is used whose tasks are being preempted.
    pub(crate) preempting: i64,
}

impl Tally {
    pub(crate) fn offered(self) -> i64 {
        self.held[Held::Offered as usize]
    }

    pub(crate) fn used(self) -> i64 {
        self.held[Held::Used as usize]
    }

    pub(crate) fn aside(self) -> i64 {
        self.held[Held::Aside as usize]
    }

    pub(crate) fn total_held(self) -> i64 {
        self.held.iter().sum()
    }

    /// What counts against quota.
    pub(crate) fn consumed(self) -> i64 {
        self.reserved + self.unreserved.iter().sum::<i64>()
    }

    /// The part of [`Tally::consumed`] that no rescind could take back.
    pub(crate) fn committed(self) -> i64 {
        self.consumed() - self.unreserved[Held::Offered as usize]
    }
}

/// The counters of an account, or of a role's subtree.
#[derive(Debug, Clone, Default)]
pub(crate) struct Books(Vec<Tally>);

impl Books {
    #[inline]
    pub(crate) fn tally(&self, resource: ResourceId) -> Tally {
        self.0.get(resource.index()).copied().unwrap_or_default()
    }

    #[inline]
    pub(super) fn tally_mut(&mut self, resource: ResourceId) -> &mut Tally {
        if resource.index() >= self.0.len() {
            self.0.resize(resource.index() + 1, Tally::default());
        }
        &mut self.0[resource.index()]
    }

    #[inline]
    pub(super) fn adjust(&mut self, catalog: &Catalog, bundle: &Bundle, state: Held, sign: i64) {
        for lot in bundle.iter() {
            let tally = self.tally_mut(lot.resource);
            tally.held[state as usize] += sign * lot.amount;
            if !catalog.is_reserved(lot.pool) {
                tally.unreserved[state as usize] += sign * lot.amount;
            }
        }
    }

    /// One counter for each resource, where it is not zero.
    #[inline]
    pub(crate) fn column(&self, counter: impl Fn(Tally) -> i64) -> impl Iterator<Item = (ResourceId, i64)> {
        (0..).map(ResourceId).zip(self.0.iter().copied().map(counter)).filter(|&(_, amount)| amount != 0)
    }
}
