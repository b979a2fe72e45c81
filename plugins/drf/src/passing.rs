//! Which of the requests that have been refused have earned the right to have room kept.
//!
//! A request earns it by being passed: by later work of its own account, or by an account that is no poorer, whose
//! grant shows that its turn had come. So being large, or a gang, does not move work up the fair order.

use std::collections::{BTreeMap, BTreeSet};

use apportion_plugin::{AccountId, RequestId, Round, Turn, Want};

use crate::order::Lane;
use crate::{Drf, Key, queue_of};

#[derive(Default)]
pub(crate) struct Passing {
    /// The gangs that have yet to be passed, with their serials. These accounts are in [`Lane::Unpassed`].
    gangs: BTreeMap<AccountId, BTreeSet<(RequestId, u64)>>,
    /// Accounts that may have a blocked request within a guarantee, which comes before everybody, by [`Turn`].
    owed: [BTreeSet<AccountId>; 2],
}

impl Drf {
    /// Lists an account for what its requests lack, among those that may have such a turn.
    #[inline]
    pub(crate) fn review_blocked(&mut self, id: AccountId, turn: Turn, is_owed: bool) {
        let (wants, (blocked, limited)) = (|| self.shaped.backlog.wants(queue_of(id), turn), Lane::wanting(turn));
        let is_blocked = wants().any(Want::is_common);
        self.order.set(id, blocked, is_blocked);
        self.order.set(id, limited, !wants().all(Want::is_common));
        self.passing.owed[turn as usize].extend((is_blocked && is_owed).then_some(id));
    }

    pub(crate) fn note_refused_gang(&mut self, round: &mut Round<'_>, id: RequestId) {
        let (account, serial, earned_at) = (round[id].account, round[id].serial, round[id].arrived_at + self.patience);
        if self.shaped.gathering.note_refused(round, id, earned_at) {
            self.passing.gangs.entry(account).or_default().insert((id, serial));
            self.order.set(account, Lane::Unpassed, true);
        }
    }

    /// Call it before the grant moves the account `by` in the order. `key` is that of the request, if it was one.
    #[inline]
    pub(crate) fn note_grant(&mut self, round: &mut Round<'_>, by: AccountId, key: Option<Key>) {
        if !self.order.is_empty(Lane::Unpassed) {
            self.pass_gangs(round, by);
        }
        let is_any_blocked = !self.order.is_empty(Lane::Blocked) || !self.order.is_empty(Lane::Limited);
        if !is_any_blocked || !self.gathers {
            return;
        }
        if self.shaped.gathering.is_vacant(round.now())
            && let Some(id) = self.first_passed(round, by, key, Turn::First)
        {
            self.shaped.gathering.note_passed(round, id);
        }
        while self.shaped.has_further_turn(round)
            && let Some(id) = self.first_passed(round, by, key, Turn::Further)
        {
            self.shaped.note_passed(round, id);
            self.review_blocked(round[id].account, Turn::Further, false);
        }
    }

    #[cold]
    fn pass_gangs(&mut self, round: &Round<'_>, by: AccountId) {
        while let Some(account) = self.order.first(Lane::Unpassed).filter(|&poorest| !self.order.precedes(by, poorest))
        {
            self.order.set(account, Lane::Unpassed, false);
            for (id, serial) in self.passing.gangs.remove(&account).unwrap_or_default() {
                if round.requests().get(id).is_some_and(|gang| gang.serial == serial && gang.waiting > 0) {
                    self.shaped.gathering.note_passed(round, id);
                }
            }
        }
    }

    /// Forgets the gangs of an account that has nothing waiting.
    pub(crate) fn forget_gangs(&mut self, account: AccountId) {
        if self.passing.gangs.remove(&account).is_some() {
            self.order.set(account, Lane::Unpassed, false);
        }
    }

    /// The first in the fair order of the requests that a grant has passed, among those that may have such a turn.
    fn first_passed(&mut self, round: &Round<'_>, by: AccountId, key: Option<Key>, turn: Turn) -> Option<RequestId> {
        let (backlog, order, owed) = (&self.shaped.backlog, &self.order, &mut self.passing.owed[turn as usize]);
        let (common, limited) = Lane::wanting(turn);
        let blocked = |account, counts: &dyn Fn(Want) -> bool| {
            let (id, _) = backlog.first_blocked(queue_of(account), turn, counts)?;
            let is_passed = account != by || key.is_none() || backlog.key_of(id) < key;
            (is_passed && !round.is_too_slow(id)).then_some(id)
        };
        while let Some(&account) = owed.first() {
            let first = backlog.first_blocked(queue_of(account), turn, Want::is_common);
            if first.is_none_or(|(id, _)| !self.shaped.guarantees.is_claimed_by(round, id)) {
                owed.pop_first();
            } else if account == by || !self.shaped.guarantees.is_owed(round[by].role) {
                return blocked(account, &Want::is_common);
            } else {
                break;
            }
        }
        let is_no_richer = |&account: &AccountId| !order.precedes(by, account);
        let common = order.first(common).filter(is_no_richer).and_then(|account| blocked(account, &Want::is_common));
        common.or_else(|| {
            round.path(round[by].role).filter(|(_, role)| !role.limit.is_empty()).find_map(|(role, _)| {
                let account = order.first_within(role, limited).filter(is_no_richer)?;
                blocked(account, &|want| want == Want::Limit(role))
            })
        })
    }
}
