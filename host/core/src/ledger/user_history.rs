//! What each user's tasks have used in the past, in whichever roles.

use std::sync::Arc;

use apportion_abi::Amounts;
use apportion_abi::facts::UserUsage;
use rustc_hash::FxHashMap;

use super::{Bundle, PastUsage};
use crate::Time;
use crate::tracking::Unsaved;

/// Each time that this many more users have come, all but this many of the idle ones are forgotten.
const IDLE_USERS_KEPT: usize = 10_000;

#[derive(Debug, Default)]
pub(crate) struct UserHistory {
    users: FxHashMap<Arc<str>, User>,
    /// The users that policies have yet to hear of, including any that have been forgotten.
    changed: Vec<Arc<str>>,
    /// How many users were left when idle ones were last forgotten.
    survivors: usize,
    unsaved: Unsaved<Arc<str>>,
}

#[derive(Debug, Default)]
struct User {
    /// Ahead of `past` until the next round, which keeps the averaging off the path of each task.
    in_use: Amounts,
    past: PastUsage,
    is_changed: bool,
}

impl UserHistory {
    /// Counts a task's resources in with a `sign` of 1, or out with -1.
    #[inline]
    pub(crate) fn count(&mut self, user: &Arc<str>, bundle: &Bundle, sign: i64) {
        if !user.is_empty() {
            let in_use = &mut self.edit(user).in_use;
            bundle.iter().for_each(|lot| in_use[lot.resource] += sign * lot.amount);
        }
    }

    fn edit(&mut self, name: &Arc<str>) -> &mut User {
        let user = self.users.entry(name.clone()).or_default();
        self.changed.extend((!std::mem::replace(&mut user.is_changed, true)).then(|| name.clone()));
        user
    }

    pub(super) fn all_mut(&mut self) -> impl Iterator<Item = &mut PastUsage> {
        self.users.values_mut().map(|user| &mut user.past)
    }

    /// Brings the averages up to date, at the start of a round.
    #[inline]
    pub(crate) fn observe(&mut self, now: Time) {
        for name in &self.changed {
            let Some(user) = self.users.get_mut(name) else { continue };
            user.is_changed = false;
            user.past.change_to(user.in_use.clone(), now);
            self.unsaved.note(name);
        }
        if self.users.len() > self.survivors + IDLE_USERS_KEPT {
            self.forget_longest_idle();
        }
    }

    fn forget_longest_idle(&mut self) {
        let idle = self.users.iter().filter(|(_, user)| user.in_use.is_zero());
        let mut idle = Vec::from_iter(idle.map(|(name, user)| (user.past.as_of, name.clone())));
        idle.sort_unstable();
        idle.truncate(idle.len().saturating_sub(IDLE_USERS_KEPT));
        for (_, name) in idle {
            self.users.remove(&name);
            self.unsaved.note(&name);
            self.changed.push(name);
        }
        self.survivors = self.users.len();
    }

    #[inline]
    pub(crate) fn forget_changes(&mut self) {
        self.changed.clear();
    }

    /// Everybody, or else the users that have changed.
    pub(crate) fn describe(&self, everybody: bool) -> Vec<UserUsage> {
        let mut names = if everybody { Vec::from_iter(self.users.keys()) } else { Vec::from_iter(&self.changed) };
        names.sort_unstable();
        let describe = |name: &Arc<str>| {
            let past = self.users.get(name).map(|user| &user.past);
            let (as_of, averages) = past.map(|past| (past.as_of.as_millis(), past.describe())).unwrap_or_default();
            UserUsage { user: name.to_string(), as_of, averages }
        };
        names.into_iter().map(describe).collect()
    }

    pub(crate) fn start_saving(&mut self) {
        self.unsaved.start();
    }

    pub(crate) fn has_unsaved(&self) -> bool {
        !self.unsaved.is_empty()
    }

    /// The records that have changed, with `None` for users that are forgotten.
    pub(crate) fn take_unsaved(&mut self) -> Vec<(Arc<str>, Option<&PastUsage>)> {
        let names = self.unsaved.take().into_keys();
        names.map(|name| (name.clone(), self.users.get(&name).map(|user| &user.past))).collect()
    }

    /// The user's tasks count as having run until the next round, which finds out which still do.
    pub(crate) fn restore(&mut self, user: &Arc<str>, past: PastUsage) {
        self.edit(user).past = past;
    }
}
