//! Learning what tasks are like from those that come.

use std::collections::BTreeMap;

use apportion_abi::{AgentId, Amounts, ResourceId};

use crate::cluster::Bits;
use crate::{Pick, Placing};

/// With more kinds than this, the lighter half is forgotten.
const MAX_KINDS: usize = 1024;
/// The count is published whenever it has doubled, and after this many tasks at the latest.
const LONGEST_PERIOD: u64 = 2048;
/// What is left of each weight after such a period, so that the mix follows the workload.
const FADE: f64 = 0.8;

/// A count of the tasks that a placer is asked about, by size and constraints.
///
/// A new one starts from the tasks that are running, if the placer has the topic for them.
#[derive(Debug, Default)]
pub struct Census {
    tallies: BTreeMap<Key, Tally>,
    counted: u64,
    published: Option<u64>,
    newest_serial: u64,
}

type Key = (Vec<(ResourceId, i64)>, Option<Bits>);

#[derive(Debug, Clone, Copy, Default)]
struct Tally {
    weight: f64,
    last_counted: u64,
}

/// Tasks of one size and the same constraints.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Kind {
    /// What each needs.
    pub size: Amounts,
    /// How many there have been. Old ones count for less.
    pub weight: f64,
    /// The agents that passed the constraints at the time, unless there were none.
    pub agents: Option<AgentSet>,
}

/// Some agents.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AgentSet(Bits);

impl AgentSet {
    /// Whether `agent` is one of them.
    pub fn contains(&self, agent: AgentId) -> bool {
        self.0.contains(agent)
    }
}

impl Census {
    /// Counts a task once it has been decided on. A request that is refused counts only the first time.
    pub fn count(&mut self, task: &Placing<'_>, pick: &Pick) {
        let serial = task.cluster[task.request].serial;
        if matches!(pick, Pick::Agent(_) | Pick::Devices(..)) || serial > self.newest_serial {
            self.add(&task.shape().size, task.cluster.selection(task.shape()).cloned());
        }
        self.newest_serial = self.newest_serial.max(serial);
    }

    /// The kinds, heaviest first, if enough has been learnt since they were last given or `insist` is set.
    pub fn news(&mut self, task: &Placing<'_>, insist: bool) -> Option<Vec<Kind>> {
        match self.published {
            None => task.cluster.tasks().iter().for_each(|(_, running)| self.add(&running.lots.amounts(), None)),
            Some(then) if !insist && self.counted - then < then.clamp(1, LONGEST_PERIOD) => return None,
            Some(_) => {}
        }
        self.published = Some(self.counted);
        let mut tallies: Vec<_> = self.tallies.iter().collect();
        tallies.sort_by(|a, b| b.1.order(a.1));
        let kinds = tallies.into_iter().map(|((size, agents), tally)| Kind {
            size: size.iter().copied().collect(),
            weight: tally.weight,
            agents: agents.clone().map(AgentSet),
        });
        Some(kinds.collect())
    }

    fn add(&mut self, size: &Amounts, agents: Option<Bits>) {
        self.counted += 1;
        let tally = self.tallies.entry((size.iter().collect(), agents)).or_default();
        *tally = Tally { weight: tally.weight + 1.0, last_counted: self.counted };
        if self.counted.is_multiple_of(LONGEST_PERIOD) {
            self.tallies.values_mut().for_each(|tally| tally.weight *= FADE);
        }
        if self.tallies.len() > MAX_KINDS {
            let mut tallies: Vec<_> = self.tallies.values().copied().collect();
            let median = *tallies.select_nth_unstable_by(MAX_KINDS / 2, Tally::order).1;
            self.tallies.retain(|_, tally| tally.order(&median).is_gt());
        }
    }
}

impl Tally {
    fn order(&self, other: &Self) -> std::cmp::Ordering {
        self.weight.total_cmp(&other.weight).then(self.last_counted.cmp(&other.last_counted))
    }
}
