//! Which of the requests that have been refused have earned the right to gather room.
//!
//! A request earns it by being passed: by later work of its own account, or by an account that is no poorer, whose
//! grant shows that its turn had come. So being large, or a gang, does not move work up the fair order.

use std::collections::{BTreeMap, BTreeSet};

use apportion_plugin::{AccountId, RequestId, Round, Want};

use crate::order::Lane;
use crate::{Drf, Key, queue_of};

#[derive(Default)]
pub(crate) struct Passing {
    /// The gangs that have yet to be passed, with their serials. These accounts are in [`Lane::Unpassed`].
    gangs: BTreeMap<AccountId, BTreeSet<(RequestId, u64)>>,
    /// Accounts that may have a blocked request within a guarantee, which comes before everybody.
    pub(crate) owed: BTreeSet<AccountId>,
}

/// What any grant can take from a request. Room under a limit is taken only by those under it.
pub(crate) fn is_common(want: Want) -> bool {
    !matches!(want, Want::Limit(_))
}

impl Drf {
    pub(crate) fn note_refused_gang(&mut self, round: &mut Round<'_>, id: RequestId) {
        let (account, serial, earned_at) = (round[id].account, round[id].serial, round[id].arrived_at + self.patience);
        if self.shaped.gathering.note_refused(round, id, earned_at) {
            self.passing.gangs.entry(account).or_default().insert((id, serial));
            self.order.set(account, Lane::Unpassed, true);
        }
    }

    /// Call it before the grant moves the account `by` in the order. `key` is that of the request, if it was one.
    #[inline]
    pub(crate) fn note_grant(&mut self, round: &Round<'_>, by: AccountId, key: Option<Key>) {
        if !self.order.is_empty(Lane::Unpassed) {
            self.pass_gangs(round, by);
        }
        let is_any_blocked = !self.order.is_empty(Lane::Blocked) || !self.order.is_empty(Lane::Limited);
        if is_any_blocked && self.gathers && self.shaped.gathering.is_vacant(round.now()) {
            self.first_passed(round, by, key).into_iter().for_each(|id| self.shaped.gathering.note_passed(round, id));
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

    /// The first in the fair order of the requests that a grant has passed.
    fn first_passed(&mut self, round: &Round<'_>, by: AccountId, key: Option<Key>) -> Option<RequestId> {
        let (backlog, order) = (&self.shaped.backlog, &self.order);
        let blocked = |account, counts: &dyn Fn(Want) -> bool| {
            let (id, _) = backlog.first_blocked(queue_of(account), counts)?;
            let is_passed = account != by || key.is_none() || backlog.key_of(id) < key;
            (is_passed && !round.is_too_slow(id)).then_some(id)
        };
        while let Some(&account) = self.passing.owed.first() {
            let first = backlog.first_blocked(queue_of(account), is_common);
            if first.is_none_or(|(id, _)| !self.shaped.guarantees.is_claimed_by(round, id)) {
                self.passing.owed.pop_first();
            } else if account == by || !self.shaped.guarantees.is_owed(round[by].role) {
                return blocked(account, &is_common);
            } else {
                break;
            }
        }
        let is_no_richer = |&account: &AccountId| !order.precedes(by, account);
        let common = order.first(Lane::Blocked).filter(is_no_richer).and_then(|account| blocked(account, &is_common));
        common.or_else(|| {
            round.path(round[by].role).filter(|(_, role)| !role.limit.is_empty()).find_map(|(role, _)| {
                let account = order.first_within(role, Lane::Limited).filter(is_no_richer)?;
                blocked(account, &|want| want == Want::Limit(role))
            })
        })
    }
}
