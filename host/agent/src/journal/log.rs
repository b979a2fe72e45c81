//! The one file in which the agent records all of its launches, so that one sync serves all that wait for it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use apportion_execution::os::durable;
use apportion_execution::os::log::{Format, Log, Unreadable};
use parking_lot::Mutex;
use prost::Message;
use tokio::task::spawn_blocking;

use super::history::History;

pub(super) const FILE: &str = "log";
const FORMAT: Format = Format { magic: "apportion-launches", version: 1 };
/// The log is rewritten when it has grown by this much more than its own size.
const SLACK_BYTES: u64 = 1 << 20;
/// Set aside for each launch, so that its end can be recorded after the disk has filled up.
const RESERVED_BYTES: u64 = 4 << 10;

/// One frame of the log.
#[derive(Message)]
struct Entry {
    #[prost(string, tag = "1")]
    id: String,
    /// An encoded [`History`] with only what is new. Without one, the launch is forgotten.
    #[prost(bytes = "vec", optional, tag = "2")]
    change: Option<Vec<u8>>,
}

/// By the launch's id. A history that has been damaged has no launch.
pub(super) type Histories = BTreeMap<String, History>;

/// Changes are written at once, so they outlast the agent. [`LaunchLog::commit`] has them outlast the machine.
#[derive(Debug)]
pub(crate) struct LaunchLog {
    path: PathBuf,
    writer: Mutex<Writer>,
    /// Whoever holds this syncs for everybody.
    syncer: Arc<tokio::sync::Mutex<Syncer>>,
}

#[derive(Debug)]
struct Writer {
    log: Log,
    /// How many changes there have been.
    changes: u64,
    launches: u64,
}

#[derive(Debug)]
struct Syncer {
    /// How many changes are on the disk.
    changes: u64,
    rewrite_at: u64,
    is_name_synced: bool,
}

impl LaunchLog {
    /// It changes nothing. Damage is an error only if it cannot be told whose it is.
    pub(super) fn read(path: &Path) -> Result<(Histories, Log), Unreadable> {
        let (frames, log) = FORMAT.salvage(path)?;
        let (mut changes, mut damaged) = (BTreeMap::<String, Vec<Vec<u8>>>::new(), Vec::new());
        let mut forgotten = BTreeSet::new();
        for frame in frames {
            let (Ok(payload) | Err(payload)) = &frame;
            match Entry::decode(payload.as_slice()).map_err(|error| Unreadable::damaged(path, error))? {
                Entry { id, .. } if frame.is_err() => damaged.push(id),
                Entry { id, change: Some(change) } => changes.entry(id).or_default().push(change),
                Entry { id, change: None } => {
                    changes.remove(&id);
                    forgotten.insert(id);
                }
            }
        }
        for id in damaged.iter().filter(|id| !forgotten.contains(*id)) {
            changes.get_mut(id).ok_or_else(|| Unreadable::damaged(path, "a frame's checksum is wrong"))?.clear();
        }
        Ok((changes.into_iter().map(|(id, changes)| (id, History::of(&changes).unwrap_or_default())).collect(), log))
    }

    /// Makes a log on the disk, in place of any other.
    pub(super) fn create(path: &Path, histories: &Histories) -> io::Result<Log> {
        let log = draft(path, histories)?.replace(path)?;
        durable::sync_parent(path).map(|()| log)
    }

    /// Goes on with a log that has this many launches.
    pub(super) fn new(path: &Path, log: Log, launches: usize) -> Arc<Self> {
        // The last agent may have died before it had synced all that it wrote.
        let writer = Mutex::new(Writer { log, changes: 1, launches: launches as u64 });
        let syncer = Syncer { changes: 0, rewrite_at: SLACK_BYTES, is_name_synced: false };
        Arc::new(Self { path: path.into(), writer, syncer: Arc::new(syncer.into()) })
    }

    /// Records a new launch, unless that would take room which others need for their ends.
    pub(super) fn begin(&self, id: &str, first: &History) -> io::Result<()> {
        let (frame, mut writer) = (frame(id, Some(first)), self.writer.lock());
        writer.log.reserve(frame.len() as u64 + (writer.launches + 1) * RESERVED_BYTES)?;
        writer.launches += 1;
        let written = writer.append(&frame);
        drop(writer);
        written.inspect_err(|_| self.forget(id))
    }

    /// A change that cannot be written now is kept for the next try.
    pub(super) fn append(&self, id: &str, change: &History) -> io::Result<()> {
        let frame = frame(id, Some(change));
        self.writer.lock().append(&frame)
    }

    pub(super) fn forget(&self, id: &str) {
        let mut writer = self.writer.lock();
        writer.launches = writer.launches.saturating_sub(1);
        let _ = writer.append(&frame(id, None));
    }

    /// Whether something has yet to be written, as when the disk is full.
    pub(super) fn is_behind(&self) -> bool {
        self.writer.lock().log.is_behind()
    }

    /// Returns once every change so far is on the disk. Safe to cancel.
    pub(super) async fn commit(self: Arc<Self>) -> io::Result<()> {
        let changes = self.writer.lock().changes;
        let mut syncer = self.syncer.clone().lock_owned().await;
        if syncer.changes >= changes {
            return Ok(());
        }
        match spawn_blocking(move || self.sync(&mut syncer)).await? {
            // If somebody has deleted the log, no wait will bring it back, and no later agent can contradict it.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            synced => synced,
        }
    }

    /// Launches can go on writing meanwhile.
    fn sync(&self, syncer: &mut Syncer) -> io::Result<()> {
        let (changes, size) = {
            let mut writer = self.writer.lock();
            writer.log.flush()?;
            (writer.changes, writer.log.size())
        };
        if size > syncer.rewrite_at {
            match self.rewrite() {
                Ok(()) => syncer.is_name_synced = false,
                Err(error) if syncer.rewrite_at == 0 => return Err(error),
                // It was only to save space.
                Err(_) => {}
            }
            syncer.rewrite_at = 2 * self.writer.lock().log.size() + SLACK_BYTES;
        }
        let file = File::open(&self.path)?;
        // The kernel gives up on pages that it has failed to write, so a second sync would prove nothing.
        file.sync_data().inspect_err(|_| syncer.rewrite_at = 0)?;
        if !syncer.is_name_synced {
            durable::sync_parent(&self.path)?;
        }
        (syncer.changes, syncer.is_name_synced) = (changes, true);
        Ok(())
    }

    fn rewrite(&self) -> io::Result<()> {
        let (histories, read) = Self::read(&self.path).map_err(io::Error::other)?;
        let mut shorter = draft(&self.path, &histories)?;
        let mut writer = self.writer.lock();
        shorter.catch_up_with(&mut writer.log, read.size())?;
        shorter.reserve((writer.launches + 1) * RESERVED_BYTES)?;
        writer.log = shorter.replace(&self.path)?;
        Ok(())
    }
}

impl Writer {
    fn append(&mut self, frame: &[u8]) -> io::Result<()> {
        self.changes += 1;
        self.log.append(frame)
    }
}

fn frame(id: &str, change: Option<&History>) -> Vec<u8> {
    Entry { id: id.into(), change: change.map(Message::encode_to_vec) }.encode_to_vec()
}

fn draft(path: &Path, histories: &Histories) -> io::Result<Log> {
    let frames: Vec<_> = histories.iter().map(|(id, history)| frame(id, Some(history))).collect();
    FORMAT.draft(path, &frames.iter().map(Vec::as_slice).collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use apportion_proto::v1::{Launch, TaskStatus};

    use super::*;

    fn open(dir: &Path) -> (PathBuf, Arc<LaunchLog>) {
        let path = dir.join(FILE);
        let log = LaunchLog::new(&path, LaunchLog::create(&path, &Histories::new()).unwrap(), 0);
        for id in ["one", "two", "gone"] {
            let launch = Some(Launch { name: format!("launch {id}"), ..Launch::default() });
            log.begin(id, &History { launch, ..History::default() }).unwrap();
            log.append(id, &History { has_begun: true, ..History::default() }).unwrap();
        }
        log.forget("gone");
        (path, log)
    }

    #[tokio::test]
    async fn a_long_life_leaves_a_short_log_that_misses_nothing_written_during_a_rewrite() {
        let dir = tempfile::tempdir().unwrap();
        let (path, log) = open(dir.path());
        let writer = std::thread::spawn({
            let log = log.clone();
            move || {
                for sequence in 1..=2000 {
                    let updates = vec![TaskStatus { sequence, message: "x".repeat(4000), ..TaskStatus::default() }];
                    log.append("one", &History { updates, acknowledged: sequence - 1, ..History::default() }).unwrap();
                    let updates = vec![TaskStatus { sequence, ..TaskStatus::default() }];
                    log.append("two", &History { updates, ..History::default() }).unwrap();
                }
            }
        });
        while !writer.is_finished() {
            log.clone().commit().await.unwrap();
        }
        // This makes another rewrite due, whenever the last one was.
        let filler = "x".repeat((path.metadata().unwrap().len() + SLACK_BYTES) as usize);
        log.append("one", &History { sandbox: Some(filler), ..History::default() }).unwrap();
        log.append("one", &History { sandbox: Some("short".into()), ..History::default() }).unwrap();
        log.commit().await.unwrap();

        assert!(path.metadata().unwrap().len() < 100_000);
        let histories = LaunchLog::read(&path).unwrap().0;
        assert_eq!(Vec::from_iter(histories.keys()), ["one", "two"]);
        assert_eq!(Vec::from_iter(histories["one"].unacknowledged().map(|it| it.sequence)), [2000]);
        assert!(histories["two"].unacknowledged().map(|it| it.sequence).eq(1..=2000));
    }

    #[test]
    fn damage_to_one_launch_costs_no_other() {
        let dir = tempfile::tempdir().unwrap();
        let (path, _) = open(dir.path());
        let sound = fs::read(&path).unwrap();
        for (damaged, kept) in [("launch one", &["two"][..]), ("launch gone", &["one", "two"])] {
            let mut bytes = sound.clone();
            bytes[memchr::memmem::find(&sound, damaged.as_bytes()).unwrap()] ^= 1;
            fs::write(&path, [bytes, vec![0; 100]].concat()).unwrap();
            let histories = LaunchLog::read(&path).unwrap().0;
            assert_eq!(Vec::from_iter(histories.iter().filter(|it| it.1.launch.is_some()).map(|it| it.0)), kept);
        }
    }
}
