//! Measures a task's files, and makes room in the sandbox of one that has filled the disk.

use std::fs::{self, DirEntry, File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{Mode, OFlags};

use crate::os::removal::mounts_in;
use crate::os::space::{MARGIN_RESERVES, free_space};
use crate::spec::{STDERR, STDOUT};

/// The most that is kept of each end of each stream.
const MAX_KEPT_BYTES: u64 = 1 << 20;
/// The kernel stamps files from a clock that lags by a tick.
const CLOCK_LAG: Duration = Duration::from_millis(20);

pub(super) fn on_disk_of(sandbox: &Path, volumes: &[PathBuf]) -> Vec<PathBuf> {
    volumes.iter().filter(|volume| device(volume) == device(sandbox)).cloned().collect()
}

/// The bytes and the inodes that these trees take. A block disk's is a single file.
pub(super) fn measure(roots: &[impl AsRef<Path>]) -> [u64; 2] {
    let mut used = [0; 2];
    let mut add = |found: &Metadata| used = [0, 1].map(|kind| used[kind] + footprint(found)[kind]);
    for root in roots.iter().map(AsRef::as_ref) {
        root.metadata().iter().for_each(&mut add);
        walk(root, |_, found| add(found));
    }
    used
}

/// What may be done to a sandbox to make the margin whole again. Volumes are links in it, which nothing here follows.
pub(super) struct Reclaim {
    pub(super) may_delete: bool,
    /// The bytes and the inodes that the sandbox may keep. There is no floor for what it has not made short.
    pub(super) floors: [Option<u64>; 2],
    /// The file that has filled the disk was written after this.
    pub(super) since: SystemTime,
}

impl Reclaim {
    /// Cuts the middle out of both streams, and deletes files only if that is not enough. Returns a note of those.
    pub(super) fn run(&self, sandbox: &Path) -> io::Result<String> {
        let streams = [STDOUT, STDERR].map(|name| sandbox.join(name));
        if self.floors[0].is_some() {
            let kept_bytes = MAX_KEPT_BYTES.min(free_space(sandbox)?[0].reserve / 32);
            streams.iter().for_each(|stream| _ = remove_middle(stream, kept_bytes));
        }
        let (disk, used) = (free_space(sandbox)?, measure(&[sandbox]));
        let mut excess = [0, 1].map(|kind| {
            let missing = (MARGIN_RESERVES * disk[kind].reserve).saturating_sub(disk[kind].free);
            self.floors[kind]
                .filter(|_| self.may_delete)
                .map_or(0, |floor| missing.min(used[kind].saturating_sub(floor)))
        });

        // One file that explains it all goes first, so that small results from the same time stay. Then the newest go.
        let mut entries = Vec::new();
        walk(sandbox, |entry, found| {
            let (size, modified) = (footprint(found), found.modified().ok());
            let is_enough = size[0] >= excess[0] && size[1] >= excess[1] && modified >= Some(self.since - CLOCK_LAG);
            entries.push((is_enough, modified, entry.path(), size));
        });
        let kept = [&streams[..], &mounts_in(sandbox)?].concat();
        entries.retain(|(_, _, path, _)| !kept.iter().any(|kept| path.starts_with(kept)));
        entries.sort_unstable();
        let mut deleted = Vec::new();
        while let Some((_, _, path, size)) = entries.pop().filter(|_| excess != [0; 2]) {
            let helps = (0..2).any(|kind| excess[kind] > 0 && size[kind] > 0);
            if helps && fs::remove_file(&path).or_else(|_| fs::remove_dir(&path)).is_ok() {
                excess = [0, 1].map(|kind| excess[kind].saturating_sub(size[kind]));
                deleted.push(path);
            }
        }
        Ok(match &deleted[..] {
            [] => String::new(),
            [only] => format!("; {:?} was deleted to make room", only.file_name().unwrap_or_default()),
            many => format!("; the {} files that it wrote last were deleted to make room", many.len()),
        })
    }
}

fn device(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|it| it.dev())
}

/// Calls `visit` with each entry of a tree that is on the tree's own file system. It follows no link.
fn walk(root: &Path, mut visit: impl FnMut(&DirEntry, &Metadata)) {
    let (device, mut unvisited) = (device(root), vec![root.to_owned()]);
    while let Some(dir) = unvisited.pop() {
        for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
            let Some(found) = entry.metadata().ok().filter(|it| Some(it.dev()) == device) else { continue };
            visit(&entry, &found);
            unvisited.extend(found.is_dir().then(|| entry.path()));
        }
    }
}

/// The bytes and the inodes that one entry takes.
fn footprint(entry: &Metadata) -> [u64; 2] {
    let names = if entry.is_dir() { 1 } else { entry.nlink().max(1) };
    [entry.blocks() * 512 / names, u64::from(names == 1)]
}

fn remove_middle(path: &Path, kept_bytes: u64) -> io::Result<()> {
    let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let length = file.metadata()?.len();
    let Some(removed) = length.checked_sub(2 * kept_bytes).filter(|&removed| removed > 0) else { return Ok(()) };
    let mut tail = vec![0; kept_bytes as usize];
    file.read_exact_at(&mut tail, length - kept_bytes)?;
    file.set_len(kept_bytes)?;
    let note = format!("\n[apportion: {removed} bytes were removed here, because the task was filling the disk]\n");
    // The start is worth keeping even if another task has taken the space already.
    let _ = file.write_all_at(&[note.as_bytes(), &tail].concat(), kept_bytes);
    Ok(())
}
