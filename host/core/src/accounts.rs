//! An account is one framework in one role. It lasts while it is subscribed or has anything at all.

use apportion_abi::{AccountId, FilterId, OfferId, RoleId, SelectorId, ShapeId};
use apportion_types::{Quantities, Role};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Cluster;
use crate::frameworks::FrameworkId;
use crate::ledger::Books;
use crate::requests::Size;
use crate::round::Reason;
use crate::tracking::{AMOUNTS, INFO, Tracked};

#[derive(Debug)]
pub(crate) struct Account {
    pub(crate) framework: FrameworkId,
    pub(crate) role: RoleId,
    pub(crate) subscribed: bool,
    /// Whether it has open demand right now.
    pub(crate) open: Tracked<bool, INFO>,
    /// The agents that open demand may be offered.
    pub(crate) selector: Tracked<Option<SelectorId>, INFO>,
    /// The bits that pools may need for open demand to be offered them.
    pub(crate) capabilities: Tracked<u32, INFO>,
    /// It is in place of the master's, and an offer must meet one of its sizes.
    pub(crate) minimum_offer: Tracked<Option<Vec<Size>>, INFO>,
    pub(crate) shared_aware: bool,
    pub(crate) books: Tracked<Books, AMOUNTS>,
    pub(crate) grants: Tracked<u64, AMOUNTS>,
    pub(crate) offers: Vec<OfferId>,
    pub(crate) filters: FxHashSet<FilterId>,
    pub(crate) tasks: u32,
    pub(crate) requests: u32,
    /// The jobs, and the operations with an input, that need it to stay.
    pub(crate) pins: u32,
    /// Declines with no filter since it last launched anything.
    pub(crate) idle_declines: u32,
    pub(crate) reason: Option<Reason>,
    /// For its requests of each shape. One may outlast them, but never holds for a later arrival.
    pub(crate) line_reasons: FxHashMap<ShapeId, Reason>,
}

impl Cluster {
    pub(crate) fn find_account(&self, framework: FrameworkId, role: &Role) -> Option<AccountId> {
        self.frameworks[framework].accounts.get(&self.roles.find(role)?).copied()
    }

    /// Finds or makes an account. The caller gives it a reason to exist.
    pub(crate) fn ensure_account(&mut self, framework: FrameworkId, role: &Role) -> AccountId {
        self.find_account(framework, role).unwrap_or_else(|| {
            let role = self.roles.ensure(role);
            self.roles.join(role);
            let id = self.accounts.insert(Account {
                framework,
                role,
                subscribed: false,
                open: false.into(),
                selector: None.into(),
                capabilities: 0.into(),
                minimum_offer: None.into(),
                shared_aware: false,
                books: Books::default().into(),
                grants: 0.into(),
                offers: Vec::new(),
                filters: FxHashSet::default(),
                tasks: 0,
                requests: 0,
                pins: 0,
                idle_declines: 0,
                reason: None,
                line_reasons: FxHashMap::default(),
            });
            self.frameworks[framework].accounts.insert(role, id);
            id
        })
    }

    /// Removes the account if nothing is left in it, and likewise its role and its framework.
    pub(crate) fn prune_account(&mut self, id: AccountId) {
        let account = &self.accounts[id];
        if account.subscribed
            || account.tasks > 0
            || account.requests > 0
            || account.pins > 0
            || !account.offers.is_empty()
        {
            return;
        }
        self.clear_filters(id);
        let account = self.accounts.remove(id);
        self.selectors.release(*account.selector);
        self.roles.leave(account.role);
        self.frameworks[account.framework].accounts.remove(&account.role);
        self.frameworks.prune(account.framework);
    }

    pub(crate) fn unpin_account(&mut self, id: AccountId) {
        self.accounts[id].pins -= 1;
        self.prune_account(id);
    }

    pub(crate) fn set_open(&mut self, id: AccountId, open: bool) {
        *self.accounts.edit(id, |account| &mut account.open) = open;
    }

    pub(crate) fn set_minimum_offer(&mut self, id: AccountId, sizes: Option<&Vec<Quantities>>) {
        let mut sizes = match sizes {
            // A name that there is no room for is one that no agent has, so nothing is lost with its size.
            Some(sizes) => sizes.iter().filter_map(|size| self.intern_amounts(size).ok()).collect(),
            // Policies cannot be told that an account no longer has its own.
            None if self.accounts[id].minimum_offer.is_some() => self.minimum_offer.clone(),
            None => return,
        };
        sizes.extend(sizes.is_empty().then(Size::new));
        *self.accounts.edit(id, |account| &mut account.minimum_offer) = Some(sizes);
    }

    /// Has the usage of an account and its roles described again, although it has not changed.
    pub(crate) fn restate_usage(&mut self, id: AccountId) {
        self.accounts.mark(id, AMOUNTS);
        self.roles.for_path(self.accounts[id].role, |nodes, role| nodes.mark(role, AMOUNTS));
    }

    /// Counts a grant, for allocators that break ties by it. It goes with a [`Cluster::book`].
    #[inline]
    pub(crate) fn count_grant(&mut self, id: AccountId) {
        *self.accounts.edit(id, |account| &mut account.grants) += 1;
        let account = &mut self.accounts[id];
        account.reason = None;
        self.roles.count_grant(account.role);
    }
}
