//! Agents in order, in short runs that each know the most room that any of their agents has.

use std::ops::Range;

use apportion_plugin::AgentId;

use crate::measure::Lanes;

/// A search skips runs and scans entries, so this balances the two.
const LONGEST_RUN: usize = 128;

/// How much an agent has free, and then its id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key(u64);

impl Key {
    pub(crate) const MAX: Self = Self(u64::MAX);

    #[inline]
    pub(crate) fn new(size: u32, agent: AgentId) -> Self {
        Self(u64::from(size) << 32 | u64::from(agent.0))
    }

    #[inline]
    pub(crate) fn agent(self) -> AgentId {
        AgentId(self.0 as u32)
    }
}

struct Run {
    /// No key in this run is above it, and every key in later runs is.
    last: Key,
    /// At least the room of each entry. Removals leave it too high until a search finds that out.
    most: Lanes,
    entries: Vec<(Key, Lanes)>,
}

impl Run {
    fn new(last: Key, entries: Vec<(Key, Lanes)>) -> Self {
        let mut run = Self { last, most: Lanes::default(), entries };
        run.tighten();
        run
    }

    fn tighten(&mut self) {
        self.most = self.entries.iter().fold(Lanes::default(), |most, entry| most.max(entry.1));
    }
}

/// It always has a run, and the last one reaches to [`Key::MAX`].
pub(crate) struct Shelf(Vec<Run>);

impl Default for Shelf {
    fn default() -> Self {
        Self(vec![Run::new(Key::MAX, Vec::new())])
    }
}

impl Shelf {
    #[inline]
    fn run_of(&self, key: Key) -> usize {
        self.0.partition_point(|run| run.last < key)
    }

    #[inline]
    pub(crate) fn insert(&mut self, key: Key, room: Lanes) {
        let index = self.run_of(key);
        let run = &mut self.0[index];
        run.entries.insert(run.entries.partition_point(|entry| entry.0 < key), (key, room));
        run.most = run.most.max(room);
        if run.entries.len() > LONGEST_RUN {
            let upper = Run::new(run.last, run.entries.split_off(LONGEST_RUN / 2));
            run.last = run.entries[LONGEST_RUN / 2 - 1].0;
            run.tighten();
            self.0.insert(index + 1, upper);
        }
    }

    #[inline]
    pub(crate) fn remove(&mut self, key: Key) {
        let index = self.run_of(key);
        let entries = &mut self.0[index].entries;
        entries.remove(entries.partition_point(|entry| entry.0 < key));
        let left = entries.len();
        if self.0.get(index + 1).is_some_and(|next| left == 0 || left + next.entries.len() <= LONGEST_RUN / 4) {
            let run = self.0.remove(index);
            let next = &mut self.0[index];
            next.entries.splice(..0, run.entries);
            next.tighten();
        }
    }

    /// The lowest key in `range` whose agent has the room and is accepted by `fits`.
    #[inline]
    pub(crate) fn first(&mut self, range: Range<Key>, needs: Lanes, fits: impl Fn(AgentId) -> bool) -> Option<Key> {
        let start = self.run_of(range.start);
        for run in &mut self.0[start..] {
            if run.most.covers(needs) {
                let entries = run.entries.iter().take_while(|entry| entry.0 < range.end);
                if let Some(entry) = entries.into_iter().find(|entry| entry.1.covers(needs) && fits(entry.0.agent())) {
                    return Some(entry.0);
                }
                if run.last < range.end || range.end == Key::MAX {
                    run.tighten();
                }
            }
            if run.last >= range.end {
                break;
            }
        }
        None
    }
}
