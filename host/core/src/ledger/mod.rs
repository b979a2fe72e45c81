//! The books.
//!
//! Every resource sits in exactly one [`Bundle`]: an agent's free one, or that of an offer, a task, a
//! placeholder or an operation. Only shared volumes, which nobody holds, are listed apart.
//! Bundles are moved rather than copied, and the counters of accounts and roles follow through
//! [`Cluster::book`] and [`Cluster::unbook`] alone.

mod books;
mod bundle;
mod catalog;
mod devices;
mod draw;
mod history;
mod past_usage;
mod roles;
mod set_items;
mod totals;
mod user_history;

use apportion_abi::{AccountId, AgentId, IdSet, ResourceId, RoleId};
use apportion_types::{Quantities, Resources};

pub(crate) use self::books::{Books, Held, Tally};
pub(crate) use self::bundle::{Bundle, Lot};
pub(crate) use self::catalog::{Catalog, Form, REFINED, REVOCABLE, revocable_name};
pub use self::devices::{GpuShare, MAX_GPUS};
pub(crate) use self::devices::{check_gpu_amount, device_amounts};
pub use self::draw::DrawOrder;
pub(crate) use self::draw::{Draw, Pick};
pub(crate) use self::history::History;
pub(crate) use self::past_usage::PastUsage;
pub(crate) use self::roles::{RoleNode, Roles};
pub(crate) use self::user_history::UserHistory;
use crate::{Cluster, Error};

impl Cluster {
    /// Charges `bundle` to an account, its role and that role's ancestors.
    #[inline]
    pub(crate) fn book(&mut self, account: AccountId, bundle: &Bundle, state: Held) {
        self.adjust(account, bundle, state, 1);
    }

    /// Undoes [`Cluster::book`].
    #[inline]
    pub(crate) fn unbook(&mut self, account: AccountId, bundle: &Bundle, state: Held) {
        self.adjust(account, bundle, state, -1);
    }

    fn adjust(&mut self, id: AccountId, bundle: &Bundle, state: Held, sign: i64) {
        let adjust = |books: &mut Books| books.adjust(&self.catalog, bundle, state, sign);
        adjust(self.accounts.edit(id, |account| &mut account.books));
        self.roles.change_books(self.accounts[id].role, adjust);
    }

    /// Counts a task's bundle as being preempted with a `sign` of 1, or no longer with -1.
    pub(crate) fn count_preempting(&mut self, id: AccountId, bundle: &Bundle, sign: i64) {
        let count = |books: &mut Books| {
            bundle.iter().for_each(|lot| books.tally_mut(lot.resource).preempting += sign * lot.amount);
        };
        count(self.accounts.edit(id, |account| &mut account.books));
        self.roles.change_books(self.accounts[id].role, count);
    }

    /// Makes a bundle that is charged to nobody free again.
    pub(crate) fn free(&mut self, id: AgentId, bundle: Bundle) {
        self.agents.free_mut(id).merge(bundle);
        if self.agents[id].is_watched {
            self.unsettled.insert(id);
        }
    }

    /// Amounts by id, for resources that no agent need have yet.
    pub(crate) fn intern_amounts(&mut self, amounts: &Quantities) -> Result<Vec<(ResourceId, i64)>, Error> {
        self.catalog.intern_amounts(amounts).or_else(|_| {
            self.forget_idle_names(amounts);
            self.catalog.intern_amounts(amounts)
        })
    }

    /// Checks that the catalog can take an agent's resources in place of `replaced`, and makes room for their names.
    pub(crate) fn admit_total(&mut self, total: &Resources, replaced: &Bundle) -> Result<(), Error> {
        if self.catalog.lacks_room_for_names(total) {
            self.forget_idle_names(&total.quantities());
        }
        self.catalog.check_total(total, replaced)
    }

    /// Frees the names that no agent has and nobody asks for, but for those in `kept`.
    fn forget_idle_names(&mut self, kept: &Quantities) {
        let quota = self.roles.nodes.values().flat_map(|role| [&role.settings.guarantee, &role.settings.limit]);
        let sizes = self.shapes.all.values().map(|shape| &shape.size).chain(&self.minimum_offer);
        let sizes = sizes.chain(self.accounts.values().flat_map(|account| account.minimum_offer.iter().flatten()));
        let mut in_use = IdSet::default();
        in_use.extend(quota.chain(sizes).flatten().map(|&(resource, _)| resource));
        in_use.extend(kept.iter().filter_map(|(name, _)| self.catalog.find_resource(name)));
        let nameless = self.catalog.forget_names_except(&in_use);
        // Otherwise it would count as usage of whichever resource gets the id next.
        for usage in self.history.all_mut().chain(self.user_history.all_mut()) {
            usage.averages.retain(|&(resource, _)| !nameless.contains(resource));
        }
    }

    /// How much more of `resource` the limits of `role` and its ancestors allow.
    pub(crate) fn room_under_limits(&self, role: RoleId, resource: ResourceId) -> i64 {
        let rooms = self.roles.path(role).filter_map(|(_, role)| {
            let &(_, limit) = role.settings.limit.iter().find(|entry| entry.0 == resource)?;
            Some((limit - role.books.tally(resource).consumed()).max(0))
        });
        rooms.min().unwrap_or(i64::MAX)
    }

    /// The first limit of `role` or an ancestor that `bundle` would break, on top of `consumed`.
    #[inline]
    pub(crate) fn broken_limit(
        &self,
        role: RoleId,
        bundle: &Bundle,
        consumed: impl Fn(Tally) -> i64,
    ) -> Option<(RoleId, ResourceId)> {
        self.roles.path(role).find_map(|(id, role)| {
            let &(resource, _) = role.settings.limit.iter().find(|&&(resource, limit)| {
                let lots = bundle.iter().filter(|lot| lot.resource == resource && !self.catalog.is_reserved(lot.pool));
                let more: i64 = lots.map(|lot| lot.amount).sum();
                more > 0 && consumed(role.books.tally(resource)) + more > limit
            })?;
            Some((id, resource))
        })
    }
}
