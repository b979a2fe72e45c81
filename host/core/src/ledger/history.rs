//! What each role's tasks have used in the past, since policies cannot be trusted to remember.
//!
//! The host does not know which half-life a policy wants, so it keeps an average for each of a few. A
//! record changes only when its role's usage does, and whoever reads it works out the decay since then.

use std::collections::BTreeSet;

use apportion_abi::{Amounts, Id, IdSet, ResourceId, RoleId, wire};
use apportion_types::Role;
use rustc_hash::FxHashMap;

use super::{RoleNode, Tally};
use crate::Time;

/// These are part of the stored format.
const HALF_LIVES: [i64; 9] = {
    let (minute, hour, day) = (60_000, 3_600_000, 86_400_000);
    [minute, 5 * minute, 15 * minute, hour, 4 * hour, day, 3 * day, 7 * day, 30 * day]
};

/// With more emptied roles than this, the half that left first are forgotten.
const MAX_DEPARTED: usize = 20_000;

#[derive(Debug, Default)]
pub(crate) struct History {
    /// By role id. A role that never ran a task has none.
    present: Vec<Option<Box<PastUsage>>>,
    departed: FxHashMap<Role, Box<PastUsage>>,
    /// `None` in a cluster that is not saved.
    unsaved: Option<Box<Unsaved>>,
}

#[derive(Debug, Default)]
struct Unsaved {
    present: IdSet<RoleId>,
    departed: BTreeSet<Role>,
}

#[derive(Debug)]
pub(crate) struct PastUsage {
    role: Role,
    pub(crate) as_of: Time,
    pub(crate) in_use: Amounts,
    pub(crate) averages: Vec<(ResourceId, [f64; HALF_LIVES.len()])>,
}

impl PastUsage {
    pub(crate) fn new(role: Role, as_of: Time) -> Self {
        Self { role, as_of, in_use: Amounts::default(), averages: Vec::new() }
    }

    fn change_to(&mut self, in_use: Amounts, now: Time) {
        let elapsed = now.since(self.as_of).as_millis() as f64;
        let kept = HALF_LIVES.map(|half_life| (-elapsed / half_life as f64).exp2());
        for (resource, averages) in &mut self.averages {
            let level = self.in_use[*resource] as f64;
            averages.iter_mut().zip(kept).for_each(|(average, kept)| *average = level + (*average - level) * kept);
        }
        for (resource, _) in in_use.iter() {
            if self.averages.iter().all(|entry| entry.0 != resource) {
                self.averages.push((resource, Default::default()));
            }
        }
        (self.in_use, self.as_of) = (in_use, now);
    }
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
        let departed = departed.into_iter().map(|role| (role.clone(), self.departed.get(&role).map(|it| &**it)));
        let present = present.iter().filter_map(|id| self.present.get(id.index())?.as_deref());
        departed.chain(present.map(|record| (record.role.clone(), Some(record)))).collect()
    }

    /// Its tasks count as having run until now. The next round revives it, if its role is still there.
    pub(crate) fn restore(&mut self, mut record: PastUsage, now: Time) {
        if !record.in_use.is_zero() {
            record.change_to(Amounts::default(), now);
            self.note(|unsaved| _ = unsaved.departed.insert(record.role.clone()));
        }
        self.departed.insert(record.role.clone(), Box::new(record));
    }

    /// Whether a role that is no longer there has run tasks.
    pub(crate) fn has_departed(&self, role: &Role) -> bool {
        self.departed.contains_key(role)
    }

    /// Puts the record of a removed role aside, for when its name is used again.
    pub(crate) fn retire(&mut self, id: RoleId, now: Time) {
        let Some(mut record) = self.present.get_mut(id.index()).and_then(Option::take) else { return };
        record.change_to(Amounts::default(), now);
        self.note(|unsaved| _ = unsaved.departed.insert(record.role.clone()));
        self.departed.insert(record.role.clone(), record);
        if self.departed.len() > MAX_DEPARTED {
            let mut records: Vec<_> = self.departed.drain().collect();
            records.select_nth_unstable_by_key(MAX_DEPARTED / 2, |(_, record)| record.as_of);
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
        let differs = slot.as_ref().map_or(!in_use.is_zero(), |record| record.in_use != in_use);
        if differs {
            slot.get_or_insert_with(|| PastUsage::new(role.name.clone(), now).into()).change_to(in_use, now);
            self.note(|unsaved| unsaved.present.insert(id));
        }
        differs
    }

    pub(crate) fn describe(&self, id: RoleId) -> Option<wire::PastUsage> {
        let record = self.present.get(id.index())?.as_ref()?;
        let averages = record.averages.iter().flat_map(|&(resource, amounts)| {
            let (resource, in_use) = (resource.0, record.in_use[resource]);
            let average = move |(half_life, amount)| wire::Average { resource, half_life, amount, in_use };
            HALF_LIVES.into_iter().zip(amounts).map(average)
        });
        Some(wire::PastUsage { role: id.0, as_of: record.as_of.as_millis(), averages: averages.collect() })
    }

    fn slot(&mut self, id: RoleId) -> &mut Option<Box<PastUsage>> {
        if id.index() >= self.present.len() {
            self.present.resize_with(id.index() + 1, || None);
        }
        &mut self.present[id.index()]
    }
}

#[cfg(test)]
mod tests {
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
