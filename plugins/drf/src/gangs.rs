//! The gangs that have found no room, and which of them have earned the right to gather it.
//!
//! A gang earns it by being passed: by its own account or one that is no poorer, whose grant shows that
//! the gang's turn had come. So calling work a gang does not move it up the fair order.

use std::collections::BTreeMap;

use apportion_plugin::{AccountId, Cause, Changes, Cluster, RequestId, Round, Slots, Waiter};
use rustc_hash::FxHashMap;

use crate::order::{FairOrder, Lane};
use crate::seating::Stalls;

/// The `earned_at` of a gang that has been passed.
const PASSED: i64 = 0;

pub(crate) struct Gang {
    pub(crate) id: RequestId,
    account: AccountId,
    /// When it may gather, as far as fairness goes.
    pub(crate) earned_at: i64,
    /// It is not considered before this time.
    pub(crate) rests_until: i64,
    /// How many of its tasks the agents could hold, if that was found to be too few.
    pub(crate) room_for_only: Option<u32>,
    pub(crate) stalls: Stalls,
    /// How often it has saved up in vain.
    pub(crate) failed_savings: u32,
    /// The reason that it was last given here, unless a refusal has replaced that.
    told: Option<Cause>,
}

impl Gang {
    pub(crate) fn explain(&mut self, round: &mut Round<'_>, cause: Cause) {
        if self.told.as_ref() != Some(&cause) {
            round.explain(Waiter::Request(self.id), cause.clone());
            self.told = Some(cause);
        }
    }
}

#[derive(Default)]
pub(crate) struct Gangs {
    patience: i64,
    /// By serial, so oldest first.
    pub(crate) waiting: BTreeMap<u64, Gang>,
    /// Those that waited under earlier settings, by serial. Each goes on from there once it is refused again.
    inherited: BTreeMap<u64, Gang>,
    serials: Slots<RequestId, u64>,
    /// The gangs that have yet to be passed. These accounts are in [`Lane::Unpassed`].
    unpassed: FxHashMap<AccountId, Vec<u64>>,
    /// Whether anything has happened that may let a gang gather.
    pub(crate) has_news: bool,
}

impl Gangs {
    pub(crate) fn new(patience: i64) -> Self {
        Self { patience, ..Self::default() }
    }

    pub(crate) fn inherit(&mut self, former: Self) {
        self.inherited = former.waiting;
    }

    /// Call it before `order` catches up, which forgets the accounts that have gone.
    pub(crate) fn catch_up(&mut self, cluster: &Cluster, changes: &Changes, order: &mut FairOrder) {
        if self.waiting.is_empty() {
            return;
        }
        for &id in changes.requests.iter() {
            let Some(&serial) = self.serials.get(id) else { continue };
            self.has_news = true;
            if cluster.requests().get(id).is_none_or(|request| request.serial != serial || request.waiting == 0) {
                self.forget(id, order);
            } else if let Some(gang) = self.waiting.get_mut(&serial) {
                gang.room_for_only = None;
            }
        }
        self.has_news |= changes.quota || changes.fleet || !changes.loosened.is_empty();
        if !changes.grown.is_empty() {
            self.has_news = true;
            self.waiting.values_mut().for_each(|gang| gang.room_for_only = None);
        }
    }

    /// Notes that a gang was refused for want of quota, or of room that the placer will use.
    pub(crate) fn note_refused(&mut self, cluster: &Cluster, id: RequestId, order: &mut FairOrder) {
        let request = &cluster[id];
        self.has_news = true;
        if let Some(gang) = self.waiting.get_mut(&request.serial) {
            gang.told = None;
            return;
        }
        let mut gang = Gang {
            id,
            account: request.account,
            earned_at: request.arrived_at + self.patience,
            rests_until: 0,
            room_for_only: None,
            stalls: Stalls::default(),
            failed_savings: 0,
            told: None,
        };
        if let Some(former) = self.inherited.remove(&request.serial) {
            let earned_at = if former.earned_at == PASSED { PASSED } else { gang.earned_at };
            gang = Gang { id, earned_at, room_for_only: None, told: None, ..former };
        }
        self.waiting.insert(request.serial, gang);
        *self.serials.slot(id) = Some(request.serial);
        self.unpassed.entry(request.account).or_default().push(request.serial);
        order.set(request.account, Lane::Unpassed, true);
    }

    pub(crate) fn forget(&mut self, id: RequestId, order: &mut FairOrder) {
        let Some((serial, gang)) = self.serials.remove(id).and_then(|it| self.waiting.remove_entry(&it)) else {
            return;
        };
        self.has_news = true;
        let Some(unpassed) = self.unpassed.get_mut(&gang.account) else { return };
        unpassed.retain(|&other| other != serial);
        if unpassed.is_empty() {
            self.unpassed.remove(&gang.account);
            order.set(gang.account, Lane::Unpassed, false);
        }
    }

    /// Call it before the grant moves `account` in the order.
    #[inline]
    pub(crate) fn note_grant(&mut self, account: AccountId, order: &mut FairOrder) {
        if !self.unpassed.is_empty() {
            self.note_passed(account, order);
        }
    }

    #[cold]
    fn note_passed(&mut self, by: AccountId, order: &mut FairOrder) {
        while let Some(account) = order.first(Lane::Unpassed).filter(|&poorest| !order.precedes(by, poorest)) {
            order.set(account, Lane::Unpassed, false);
            for serial in self.unpassed.remove(&account).unwrap_or_default() {
                self.waiting.entry(serial).and_modify(|gang| gang.earned_at = PASSED);
            }
            self.has_news = true;
        }
    }
}
