//! Ends a task that is filling the disk, and spares every task when something else is.
//!
//! Each supervisor tallies what its own task has taken of the last of the disk, so the guard needs no agent. Output is
//! checked before each write. What a task writes by itself is noticed on a timer, which needs a thread only once
//! the disk is nearly full or is filling up.

mod files;
mod tally;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant, SystemTime};
use std::{io, thread};

use parking_lot::Mutex;

use self::files::{Reclaim, measure};
use self::tally::{Blame, Growth, Sample, Tally};
use super::{StateDir, signals};
use crate::isolation::Ending;
use crate::os::space::free_space;
use crate::os::user::act_as;
use crate::spec::ProcessSpec;

/// The timer starts at the shortest interval, returns to it when much has changed, and doubles in between.
const MIN_INTERVAL: Duration = Duration::from_millis(1);
/// How far the interval doubles next to the margin, and far from it.
const IDLE_INTERVALS: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(2)];
/// The fastest that a task is expected to take bytes, and inodes, in a second.
const MAX_RATES: [f64; 2] = [4e9, 1e5];
/// While no task could reach the stretch within the first of these, the guard only glances at the free space, at
/// least as often as the second.
const GLANCE_INTERVALS: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(10)];

/// A task's files are measured again after this long, so that growth from long ago is not taken for recent.
const MEASUREMENT_INTERVAL: Duration = Duration::from_millis(500);
/// A large tree waits this many times as long as measuring it took, or the second if its task is writing in the margin.
const COST_FACTORS: [u32; 2] = [1000, 10];
/// How long a task's start may wait for the first measurement of its volumes.
const VOLUME_PATIENCE: Duration = Duration::from_millis(50);
/// A task counts as writing for this long after it last did.
const WRITING_SPAN: Duration = Duration::from_secs(3);

/// No task is ended for fewer bytes, or fewer inodes, than this.
const MIN_BLAMED: [u64; 2] = [16 << 10, 8];

#[derive(Clone, Default)]
pub(super) struct DiskGuard {
    monitor: Arc<Mutex<Option<Monitor>>>,
    /// The task has been blamed, and the first thread has yet to hear of it.
    has_news: Arc<AtomicBool>,
    /// When to glance again, until the guard has a thread. Only the first thread's copy counts.
    glance_at: Option<Instant>,
}

impl DiskGuard {
    /// Until this call the guard finds nothing.
    pub(super) fn start(&mut self, spec: &ProcessSpec, state_dir: StateDir) -> io::Result<()> {
        let monitor = Monitor::new(spec.sandbox.clone(), state_dir)?;
        let volumes = files::on_disk_of(&spec.sandbox, &spec.volumes);
        self.glance_at = monitor.next_glance().filter(|_| volumes.is_empty());
        *self.monitor.lock() = Some(monitor);
        if self.glance_at.is_none() { self.watch(volumes) } else { Ok(()) }
    }

    /// Glances at the disk if that is due, and returns how soon to be called again.
    pub(super) fn tick(&mut self) -> Duration {
        if self.glance_at.is_some_and(|at| at <= Instant::now()) {
            // A monitor that is in use may be walking the sandbox, which this thread must not wait for.
            let next = self.monitor.try_lock().and_then(|monitor| monitor.as_ref()?.glance());
            self.glance_at =
                next.or_else(|| self.watch(Vec::new()).err().map(|_| Instant::now() + GLANCE_INTERVALS[0]));
        }
        self.glance_at.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()))
    }

    /// Says once that the task has been found to be filling the disk, and must be killed.
    pub(super) fn take_blame(&self) -> bool {
        self.has_news.swap(false, Ordering::SeqCst)
    }

    /// Starts the thread that measures the task's files.
    fn watch(&self, volumes: Vec<PathBuf>) -> io::Result<()> {
        let (this, has_volumes, (measured, is_measured)) = (self.clone(), !volumes.is_empty(), mpsc::channel::<()>());
        thread::Builder::new().spawn(move || {
            let used = measure(&volumes);
            if let Some(monitor) = &mut *this.monitor.lock() {
                monitor.volumes = volumes;
                monitor.tallies.iter_mut().zip(used).for_each(|(tally, used)| tally.begin_volumes(used));
            }
            drop(measured);
            let mut interval = MIN_INTERVAL;
            while let Some(next) = this.poll(interval) {
                interval = next;
                thread::sleep(interval);
            }
            this.has_news.store(true, Ordering::SeqCst);
            signals::wake();
        })?;
        if has_volumes {
            let _ = is_measured.recv_timeout(VOLUME_PATIENCE);
        }
        Ok(())
    }

    /// Whether the task is filling the disk, given that it wants to write more. A yes is final.
    pub(super) fn forbids_writing(&self) -> bool {
        self.monitor.lock().as_mut().is_some_and(|monitor| {
            monitor.look(true);
            monitor.blame.is_some()
        })
    }

    /// Call this once the task's processes are gone. If it was filling the disk, this makes room and returns what
    /// to add to the ending's message.
    pub(super) fn conclude(&self, spec: &ProcessSpec, ending: &Ending) -> Option<String> {
        let mut monitor = self.monitor.lock();
        let monitor = monitor.as_mut()?;
        // A fast writer can meet the end of a small disk, and give up, before the timer has fired.
        if ending.exit_code.is_none_or(|code| (1..128).contains(&code)) {
            monitor.measure_at = Instant::now();
            monitor.look(true);
        }
        let reclaim = Reclaim {
            may_delete: monitor.blame? == Blame::Filled,
            floors: monitor.tallies.each_ref().map(Tally::sandbox_floor),
            since: monitor.last_roomy,
        };
        monitor.state_dir.withdraw_growth();
        Some(act_as(spec.user.as_ref(), || reclaim.run(&spec.sandbox)).unwrap_or_default())
    }

    /// Returns how long to wait for the next poll, or nothing if the task must be killed.
    fn poll(&self, last_interval: Duration) -> Option<Duration> {
        let mut monitor = self.monitor.lock();
        let monitor = monitor.as_mut()?;
        let has_moved = monitor.look(false);
        let [near, far] = IDLE_INTERVALS;
        let idle = Duration::from_secs_f64(monitor.tallies[0].headroom() as f64 / MAX_RATES[0]).clamp(near, far);
        monitor.blame.is_none().then(|| if has_moved { MIN_INTERVAL } else { idle.min(last_interval * 2) })
    }
}

struct Monitor {
    sandbox: PathBuf,
    volumes: Vec<PathBuf>,
    state_dir: StateDir,
    /// The tally of bytes, and the tally of inodes.
    tallies: [Tally; 2],
    measure_at: Instant,
    writing_until: Instant,
    /// When the margin of bytes was last found whole.
    last_roomy: SystemTime,
    blame: Option<Blame>,
}

impl Monitor {
    fn new(sandbox: PathBuf, state_dir: StateDir) -> io::Result<Self> {
        let (disk, used, now) = (free_space(&sandbox)?, measure(&[&sandbox]), Instant::now());
        let first = |kind: usize| Sample { free: disk[kind].free, sandbox: used[kind], volumes: 0 };
        Ok(Self {
            sandbox,
            volumes: Vec::new(),
            state_dir,
            tallies: [0, 1].map(|kind| Tally::new(disk[kind].reserve, first(kind))),
            measure_at: now + MEASUREMENT_INTERVAL,
            writing_until: now,
            last_roomy: SystemTime::now(),
            blame: None,
        })
    }

    /// When to look at the free space again, unless the stretch is too near for glances.
    fn next_glance(&self) -> Option<Instant> {
        let seconds =
            self.tallies.iter().zip(MAX_RATES).filter_map(|(it, rate)| Some(it.above_stretch()? as f64 / rate));
        let [min, max] = GLANCE_INTERVALS.map(|interval| interval.as_secs_f64());
        let seconds = seconds.fold(max, f64::min);
        (seconds >= min).then(|| Instant::now() + Duration::from_secs_f64(seconds))
    }

    /// Like [`next_glance`](Self::next_glance), but a change that calls for a measurement ends the glances too.
    fn glance(&self) -> Option<Instant> {
        let disk = free_space(&self.sandbox).ok()?;
        let has_moved =
            self.tallies.iter().zip(disk).any(|(tally, now)| now.free.abs_diff(tally.free()) >= tally.step());
        self.next_glance().filter(|_| !has_moved)
    }

    /// Brings the blame up to date, and returns whether the free space has changed by much.
    fn look(&mut self, wants_to_write: bool) -> bool {
        let Some(disk) = free_space(&self.sandbox).ok().filter(|_| self.blame.is_none()) else { return false };
        let started = Instant::now();
        let changes = || self.tallies.iter().zip(disk).map(|(tally, now)| (tally, now.free.abs_diff(tally.free())));
        let has_moved = changes().any(|(tally, change)| change >= tally.step());
        // On a full disk nothing changes, but what the other supervisors say may.
        let is_unsettled = changes().any(|(tally, change)| change > 0 || tally.headroom() == 0);
        if !has_moved && (started < self.measure_at || !is_unsettled) {
            return false;
        }
        let (sandbox, volumes, mut is_writing) = (measure(&[&self.sandbox]), measure(&self.volumes), wants_to_write);
        // With the earlier reading, what the task has just written would count as written before the disk lost it.
        let (earlier, disk) = (disk, free_space(&self.sandbox).unwrap_or(disk));
        for (kind, tally) in self.tallies.iter_mut().enumerate() {
            is_writing |=
                tally.update(Sample { free: disk[kind].free, sandbox: sandbox[kind], volumes: volumes[kind] });
        }
        if self.tallies[0].headroom() > 0 {
            self.last_roomy = SystemTime::now();
        }
        if is_writing {
            self.writing_until = started + WRITING_SPAN;
            if self.tallies.iter().any(Tally::is_in_stretch) {
                self.state_dir.publish_growth(&self.tallies.each_ref().map(Tally::growth));
            }
        }
        // A measurement during which the disk has moved may have missed the last that the task could write.
        let is_suspect = |kind: usize| {
            self.tallies[kind].headroom() == 0
                && (started < self.writing_until || earlier[kind].free != disk[kind].free)
        };
        let factor = COST_FACTORS[usize::from((0..2).any(is_suspect))];
        self.measure_at = started + MEASUREMENT_INTERVAL.max(started.elapsed() * factor);
        if started < self.writing_until {
            self.blame = (0..2).filter_map(|kind| self.judge(kind)).max();
        }
        has_moved
    }

    fn judge(&self, kind: usize) -> Option<Blame> {
        let tally = Some(&self.tallies[kind]).filter(|tally| tally.growth().margin >= MIN_BLAMED[kind])?;
        tally.blame(|| self.state_dir.growth_of_others::<[Growth; 2]>(WRITING_SPAN).map(|it| it[kind]).collect())
    }
}
