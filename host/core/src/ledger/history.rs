//! What each role's tasks have used in the past, since policies cannot be trusted to remember.

use std::collections::BTreeSet;

use apportion_abi::{Amounts, Id, IdSet, RoleId, wire};
use apportion_types::Role;
use rustc_hash::FxHashMap;

use super::{PastUsage, RoleNode, Tally};
use crate::Time;

/// With more emptied roles than this, the half that left first are forgotten.
const MAX_DEPARTED: usize = 20_000;

#[derive(Debug, Default)]
pub(crate) struct History {
    /// By role id. A role that never ran a task has none.
    present: Vec<Option<Box<Record>>>,
    departed: FxHashMap<Role, Box<Record>>,
    /// `None` in a cluster that is not saved.
    unsaved: Option<Box<Unsaved>>,
}

#[derive(Debug, Default)]
struct Unsaved {
    present: IdSet<RoleId>,
    departed: BTreeSet<Role>,
}

#[derive(Debug)]
struct Record {
    role: Role,
    usage: PastUsage,
}

impl History {
    pub(crate) fn start_saving(&mut self) {
        self.unsaved = Some(Box::default());
    }

    #[inline]
    fn note(&mut self, note: impl FnOnce(&mut Unsaved)) {
        if let Some(unsaved) = &mut self.unsaved {
            note(unsaved);
        }
    }

    pub(crate) fn has_unsaved(&self) -> bool {
        self.unsaved.as_ref().is_some_and(|it| !it.present.is_empty() || !it.departed.is_empty())
    }

    /// The records that have changed, with `None` for those that are forgotten. Of two for one role, the later counts.
    pub(crate) fn take_unsaved(&mut self) -> Vec<(Role, Option<&PastUsage>)> {
        let Unsaved { present, departed } = self.unsaved.as_deref_mut().map(std::mem::take).unwrap_or_default();
        let departed = departed.into_iter().map(|role| (role.clone(), self.departed.get(&role).map(|it| &it.usage)));
        let present = present.iter().filter_map(|id| self.present.get(id.index())?.as_deref());
        departed.chain(present.map(|record| (record.role.clone(), Some(&record.usage)))).collect()
    }

    /// Its tasks count as having run until now. The next round revives it, if its role is still there.
    pub(crate) fn restore(&mut self, role: Role, usage: PastUsage, now: Time) {
        let mut record = Record { role, usage };
        if !record.usage.in_use.is_zero() {
            record.usage.change_to(Amounts::default(), now);
            self.note(|unsaved| _ = unsaved.departed.insert(record.role.clone()));
        }
        self.departed.insert(record.role.clone(), Box::new(record));
    }

    pub(super) fn all_mut(&mut self) -> impl Iterator<Item = &mut PastUsage> {
        self.present.iter_mut().flatten().chain(self.departed.values_mut()).map(|record| &mut record.usage)
    }

    /// Whether a role that is no longer there has run tasks.
    pub(crate) fn has_departed(&self, role: &Role) -> bool {
        self.departed.contains_key(role)
    }

    /// Puts the record of a removed role aside, for when its name is used again.
    pub(crate) fn retire(&mut self, id: RoleId, now: Time) {
        let Some(mut record) = self.present.get_mut(id.index()).and_then(Option::take) else { return };
        record.usage.change_to(Amounts::default(), now);
        self.note(|unsaved| _ = unsaved.departed.insert(record.role.clone()));
        self.departed.insert(record.role.clone(), record);
        if self.departed.len() > MAX_DEPARTED {
            let mut records: Vec<_> = self.departed.drain().collect();
            records.select_nth_unstable_by_key(MAX_DEPARTED / 2, |(_, record)| record.usage.as_of);
            self.departed.extend(records.drain(MAX_DEPARTED / 2..));
            self.note(|unsaved| unsaved.departed.extend(records.into_iter().map(|(role, _)| role)));
        }
    }

    /// Gives a role that may be new the record of its name. Returns whether there was one.
    pub(crate) fn revive(&mut self, id: RoleId, role: &RoleNode) -> bool {
        let Some(record) = self.departed.remove(&role.name) else { return false };
        *self.slot(id) = Some(record);
        self.note(|unsaved| unsaved.present.insert(id));
        true
    }

    /// Takes note of what the role uses from now on. Returns whether that is any different.
    #[inline]
    pub(crate) fn observe(&mut self, id: RoleId, role: &RoleNode, now: Time) -> bool {
        let (in_use, slot) = (role.books.column(Tally::used).collect::<Amounts>(), self.slot(id));
        let differs = slot.as_ref().map_or(!in_use.is_zero(), |record| record.usage.in_use != in_use);
        if differs {
            let fresh = || Record { role: role.name.clone(), usage: PastUsage::new(now) }.into();
            slot.get_or_insert_with(fresh).usage.change_to(in_use, now);
            self.note(|unsaved| unsaved.present.insert(id));
        }
        differs
    }

    pub(crate) fn describe(&self, id: RoleId) -> Option<wire::PastUsage> {
        let usage = &self.present.get(id.index())?.as_ref()?.usage;
        Some(wire::PastUsage { role: id.0, as_of: usage.as_of.as_millis(), averages: usage.describe() })
    }

    fn slot(&mut self, id: RoleId) -> &mut Option<Box<Record>> {
        if id.index() >= self.present.len() {
            self.present.resize_with(id.index() + 1, || None);
        }
        &mut self.present[id.index()]
    }
}

#[cfg(test)]
mod tests {
    use apportion_abi::ResourceId;

    use super::*;
    use crate::ledger::{Held, Roles};

    #[test]
    fn the_roles_that_left_first_are_forgotten_first() {
        let (mut history, mut roles) = (History::default(), Roles::default());
        let mut ids = Vec::new();
        for index in 0..=MAX_DEPARTED {
            let (id, now) = (roles.ensure(&format!("r{index}").parse().unwrap()), Time::from_millis(index as i64));
            roles.change_books(id, |books| books.tally_mut(ResourceId(0)).held[Held::Used as usize] = 1000);
            assert!(history.observe(id, &roles[id], now) && !history.observe(id, &roles[id], now));
            history.retire(id, now);
            ids.push(id);
        }
        assert!(history.departed.len() <= MAX_DEPARTED);
        assert_eq!([ids[0], ids[MAX_DEPARTED]].map(|id| history.revive(id, &roles[id])), [false, true]);
    }
}
