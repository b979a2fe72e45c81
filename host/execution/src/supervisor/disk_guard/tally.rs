//! Who has taken the last of a disk, in bytes or in inodes. No I/O.
//!
//! Two parts of the disk are tallied. The *stretch* at its end shows who has filled it, and the *margin* at the very
//! end shows who is filling it now. A task is blamed only if both point to it.

use serde::{Deserialize, Serialize};

use crate::os::space::MARGIN_RESERVES;

const STRETCH_RESERVES: u64 = 8;
/// The disk is all but full when less than this part of its reserve is left.
const LAST_PART: u64 = 8;

/// What the disk has free, and what a task's files take.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub(super) free: u64,
    pub(super) sandbox: u64,
    pub(super) volumes: u64,
}

impl Sample {
    fn used(self) -> u64 {
        self.sandbox + self.volumes
    }

    /// The moment at which `free` was left, if everything has moved evenly between this sample and a later one.
    fn towards(self, later: Self, free: u64) -> Self {
        let part = (self.free - free) as f64 / (self.free - later.free) as f64;
        let between = |from: u64, to: u64| (from as f64 + (to as f64 - from as f64) * part) as u64;
        Self { free, sandbox: between(self.sandbox, later.sandbox), volumes: between(self.volumes, later.volumes) }
    }
}

/// How much a task has taken of each part. Supervisors of different versions read this from each other.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Growth {
    pub(super) margin: u64,
    pub(super) stretch: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Blame {
    /// The disk was nearly full when the task started, and the task has used up the rest.
    TookTheRest,
    /// The task has taken half of the stretch, alone or with other tasks.
    Filled,
}

pub(super) struct Tally {
    reserve: u64,
    latest: Sample,
    /// Where things stood when the disk entered the margin and the stretch, or when the task started inside them.
    entries: [Sample; 2],
}

impl Tally {
    pub(super) fn new(reserve: u64, first: Sample) -> Self {
        Self { reserve, latest: first, entries: [first; 2] }
    }

    /// What the volumes held before the task is not its growth.
    pub(super) fn begin_volumes(&mut self, used: u64) {
        self.entries.iter_mut().chain([&mut self.latest]).for_each(|sample| sample.volumes = used);
    }

    pub(super) fn free(&self) -> u64 {
        self.latest.free
    }

    pub(super) fn is_in_stretch(&self) -> bool {
        self.free() < STRETCH_RESERVES * self.reserve
    }

    /// What is free above the stretch, unless the disk does not count this.
    pub(super) fn above_stretch(&self) -> Option<u64> {
        (self.reserve > 0).then(|| self.free().saturating_sub(STRETCH_RESERVES * self.reserve))
    }

    /// What is free above the margin.
    pub(super) fn headroom(&self) -> u64 {
        self.free().saturating_sub(MARGIN_RESERVES * self.reserve)
    }

    /// The change in free space that calls for a measurement. A disk fills in a few hundred steps, whatever its size.
    pub(super) fn step(&self) -> u64 {
        (self.headroom() / 16).max((self.reserve / 16).min(self.free() / 2)).max(1)
    }

    /// Returns whether the task has grown.
    pub(super) fn update(&mut self, measured: Sample) -> bool {
        // A walk can count too much in a directory that is growing. In an entry, that would hide later growth for good.
        let (before, lost) = (self.latest, self.free().saturating_sub(measured.free));
        let (sandbox, volumes) =
            (measured.sandbox.min(before.sandbox + lost), measured.volumes.min(before.volumes + lost));
        let now = Sample { sandbox, volumes, ..measured };
        for (entry, reserves) in self.entries.iter_mut().zip([MARGIN_RESERVES, STRETCH_RESERVES]) {
            let size = reserves * self.reserve;
            if now.free >= size.min(entry.free) {
                *entry = now;
            } else if entry.free > size {
                *entry = entry.towards(now, size);
            }
        }
        self.latest = measured;
        before.used() < measured.used()
    }

    pub(super) fn growth(&self) -> Growth {
        let [margin, stretch] = self.entries.map(|entry| self.latest.used().saturating_sub(entry.used()));
        Growth { margin, stretch }
    }

    /// Judges a task that is writing. `others` gives the growth of the agent's other tasks that are: many can fill a
    /// disk together, of which the largest are blamed first.
    pub(super) fn blame(&self, others: impl FnOnce() -> Vec<Growth>) -> Option<Blame> {
        let (own, half_stretch) = (self.growth(), STRETCH_RESERVES * self.reserve / 2);
        // A lone writer is stopped while the reserve is whole. Any other may yet fit, and gets all the room there is.
        let is_urgent = own.stretch >= half_stretch || self.free() < self.reserve / LAST_PART;
        if !is_urgent || own.margin < self.free() / 2 {
            return None;
        }
        let writers = [others(), vec![own]].concat();
        let total = |part: fn(&Growth) -> u64| writers.iter().map(part).fold(0, u64::saturating_add);
        let (margin, stretch) = (total(|it| it.margin), total(|it| it.stretch));
        let [lost_margin, lost_stretch] = self.entries.map(|entry| entry.free - self.free());
        let is_among_largest = writers.iter().all(|other| own.margin >= other.margin / 2);
        (is_among_largest && margin >= lost_margin / 2 && stretch >= lost_stretch / 2)
            .then_some(if stretch >= half_stretch { Blame::Filled } else { Blame::TookTheRest })
    }

    /// What the sandbox held before the margin, if the task's growth since is mostly there and not in volumes.
    pub(super) fn sandbox_floor(&self) -> Option<u64> {
        let floor = self.entries[0].sandbox;
        (self.latest.sandbox.saturating_sub(floor) > self.growth().margin / 2).then_some(floor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RESERVE: u64 = 256 << 20;
    const EMPTY: u64 = 16 << 40;

    /// Fills a disk on which `free` is left. A task that has 100 GiB already writes one part in `parts(free)`, and so
    /// does each of its `peers`. Returns the first blame, and what is free by then.
    fn fill(free: u64, peers: usize, parts: impl Fn(u64) -> u64) -> Option<(Blame, u64)> {
        let mut tally = Tally::new(RESERVE, Sample { free, sandbox: 100 << 30, volumes: 0 });
        while tally.free() > 0 {
            let (Sample { free, sandbox, volumes }, step) = (tally.latest, tally.step());
            tally.update(Sample { free: free - step, sandbox: sandbox + step / parts(free), volumes });
            if let Some(blame) = tally.blame(|| vec![tally.growth(); peers]) {
                return Some((blame, tally.free()));
            }
        }
        None
    }

    #[test]
    fn a_lone_writer_is_blamed_within_the_margin_and_before_the_reserve() {
        let (blame, free) = fill(EMPTY, 0, |_| 1).unwrap();
        assert!(blame == Blame::Filled && (RESERVE..2 * RESERVE).contains(&free));
    }

    #[test]
    fn each_of_many_writers_is_blamed_before_the_end() {
        let (blame, free) = fill(EMPTY, 199, |_| 200).unwrap();
        assert!(blame == Blame::Filled && free > 1 << 20);
    }

    #[test]
    fn a_task_that_starts_on_a_nearly_full_disk_may_use_nearly_all_of_the_rest() {
        let (blame, free) = fill(3 * RESERVE, 0, |_| 1).unwrap();
        assert!(blame == Blame::TookTheRest && (RESERVE / 16..RESERVE / 8).contains(&free));
    }

    #[test]
    fn a_measurement_that_is_too_high_hides_no_later_growth() {
        let mut tally = Tally::new(125, Sample { free: 2000, sandbox: 0, volumes: 0 });
        for (free, sandbox) in [(900, 1100), (260, 1900), (0, 2000)] {
            tally.update(Sample { free, sandbox, volumes: 0 });
        }
        assert_eq!(tally.blame(Vec::new), Some(Blame::Filled));
    }

    #[test]
    fn no_task_is_blamed_for_what_something_else_writes() {
        assert_eq!(fill(EMPTY, 0, |_| 3), None, "beside the task");
        assert_eq!(fill(EMPTY, 300, |_| 1000), None, "beside many tasks");
        assert_eq!(fill(EMPTY, 0, |free| if free > 3 * RESERVE { 1000 } else { 1 }), None, "before the task");
        assert_eq!(fill(EMPTY, 0, |free| if free > 2 * RESERVE { 1 } else { 1000 }), None, "after the task");
    }
}
