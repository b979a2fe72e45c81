//! Needs of about one size, summed up over all queues, so that a queue is woken only for room that it could use.

use apportion_abi::{IdSet, ResourceId};
use rustc_hash::FxHashMap;

use super::QueueId;
use super::openings::Openings;
use super::shelf::Need;
use crate::Cluster;

pub(super) type ClassId = usize;

/// The least of needs that are heavy in different resources is tiny, and rules nothing out. So a class has one
/// dominant resource, and its amounts and numbers of tasks are within a factor of two.
#[derive(Default)]
pub(super) struct Classes {
    ids: FxHashMap<(Option<(ResourceId, u32)>, u32), ClassId>,
    all: Vec<Class>,
}

#[derive(Default)]
struct Class {
    least_awake: Option<Need>,
    least_asleep: Option<Need>,
    /// Some may have woken, or have nothing of this class any more.
    sleepers: IdSet<QueueId>,
}

impl Classes {
    pub(super) fn of(&mut self, cluster: &Cluster, need: &Need) -> ClassId {
        let share = |&(resource, each): &(ResourceId, i64)| (each as f64 / cluster.total()[resource] as f64).to_bits();
        let dominant = need.each.iter().max_by_key(share).map(|(resource, each)| (resource, each.leading_zeros()));
        *self.ids.entry((dominant, need.tasks.leading_zeros())).or_insert_with(|| {
            self.all.push(Class::default());
            self.all.len() - 1
        })
    }

    pub(super) fn add(&mut self, id: ClassId, need: &Need, sleeper: Option<QueueId>) {
        let class = &mut self.all[id];
        class.sleepers.extend(sleeper);
        Need::lower(if sleeper.is_some() { &mut class.least_asleep } else { &mut class.least_awake }, need);
    }

    /// For when no queue is awake.
    pub(super) fn forget_awake(&mut self) {
        self.all.iter_mut().for_each(|class| class.least_awake = None);
    }

    pub(super) fn may_fit_awake(&self, openings: &Openings) -> bool {
        self.all.iter().filter_map(|class| class.least_awake.as_ref()).any(|least| openings.may_fit(least))
    }

    /// Takes out the sleeping queues that the openings may suit. `needs` gives the least needs of a queue's shelves.
    pub(super) fn take_suited<'a, I: Iterator<Item = &'a Need>>(
        &mut self,
        openings: &Openings,
        needs: impl Fn(QueueId, ClassId) -> I,
    ) -> Vec<QueueId> {
        let mut suited = Vec::new();
        for (id, Class { least_asleep, sleepers, .. }) in self.all.iter_mut().enumerate() {
            if least_asleep.take_if(|least| openings.may_fit(least)).is_some() {
                sleepers.retain(|queue| {
                    if needs(queue, id).any(|need| openings.may_fit(need)) {
                        suited.push(queue);
                        return false;
                    }
                    needs(queue, id).map(|need| Need::lower(least_asleep, need)).count() > 0
                });
            }
        }
        suited
    }
}
