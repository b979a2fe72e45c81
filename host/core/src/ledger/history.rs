//! What each role's tasks have used in the past, since policies cannot be trusted to remember.
//!
//! The host does not know which half-life a policy wants, so it keeps an average for each of a few. A
//! record changes only when its role's usage does, and whoever reads it works out the decay since then.

use apportion_abi::{Amounts, Id, ResourceId, RoleId, wire};
use apportion_types::Role;
use rustc_hash::FxHashMap;

use super::{RoleNode, Tally};
use crate::Time;

const HALF_LIVES: [i64; 9] = {
    let (minute, hour, day) = (60_000, 3_600_000, 86_400_000);
    [minute, 5 * minute, 15 * minute, hour, 4 * hour, day, 3 * day, 7 * day, 30 * day]
};

/// With more emptied roles than this, the half that left first are forgotten.
const MAX_DEPARTED: usize = 20_000;

#[derive(Debug, Default)]
pub(crate) struct History {
    /// By role id. A role that never ran a task has none.
    present: Vec<Option<Box<Record>>>,
    departed: FxHashMap<Role, Box<Record>>,
}

#[derive(Debug)]
struct Record {
    role: Role,
    as_of: Time,
    in_use: Amounts,
    averages: Vec<(ResourceId, [f64; HALF_LIVES.len()])>,
}

impl Record {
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
    /// Puts the record of a removed role aside, for when its name is used again.
    pub(crate) fn retire(&mut self, id: RoleId, now: Time) {
        let Some(mut record) = self.present.get_mut(id.index()).and_then(Option::take) else { return };
        record.change_to(Amounts::default(), now);
        self.departed.insert(record.role.clone(), record);
        if self.departed.len() > MAX_DEPARTED {
            let mut records: Vec<_> = self.departed.drain().collect();
            records.select_nth_unstable_by_key(MAX_DEPARTED / 2, |(_, record)| record.as_of);
            self.departed.extend(records.drain(MAX_DEPARTED / 2..));
        }
    }

    /// Gives a role that may be new the record of its name. Returns whether there was one.
    pub(crate) fn revive(&mut self, id: RoleId, role: &RoleNode) -> bool {
        self.departed.remove(&role.name).map(|record| *self.slot(id) = Some(record)).is_some()
    }

    /// Takes note of what the role uses from now on. Returns whether that is any different.
    #[inline]
    pub(crate) fn observe(&mut self, id: RoleId, role: &RoleNode, now: Time) -> bool {
        let (in_use, slot) = (role.books.column(Tally::used).collect::<Amounts>(), self.slot(id));
        let differs = slot.as_ref().map_or(!in_use.is_zero(), |record| record.in_use != in_use);
        if differs {
            let blank = || Record { role: role.name.clone(), as_of: now, in_use: Amounts::default(), averages: vec![] };
            slot.get_or_insert_with(|| blank().into()).change_to(in_use, now);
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

    fn slot(&mut self, id: RoleId) -> &mut Option<Box<Record>> {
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
            roles[id].books.tally_mut(ResourceId(0)).held[Held::Used as usize] = 1000;
            assert!(history.observe(id, &roles[id], now) && !history.observe(id, &roles[id], now));
            history.retire(id, now);
            ids.push(id);
        }
        assert!(history.departed.len() <= MAX_DEPARTED);
        assert_eq!([ids[0], ids[MAX_DEPARTED]].map(|id| history.revive(id, &roles[id])), [false, true]);
    }
}
