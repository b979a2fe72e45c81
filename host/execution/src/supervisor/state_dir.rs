//! How an agent finds a supervisor that it did not start. No process id is involved.
//!
//! The file of reports is locked before the supervisor is spawned, and the supervisor inherits the lock,
//! which the kernel releases when it ends. Its first report is written before the task starts. So if
//! the file is unlocked and empty, the task has never run and nothing is about to run it.
//!
//! That holds only until the machine restarts, since no report is synced while there is an agent. The agent's own
//! journal says what may have run before, and [`StateDir::recall`] puts that back.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::orphans::Orphans;
use super::usage::Ticks;
use super::{Report, to_line};
use crate::kill::{Cause, KillOrder};
use crate::os::log::{Format, Log, Unreadable};
use crate::os::removal::children;
use crate::os::{boot_id, durable};

const REPORTS: &str = "reports";
const GROWTH: &str = "growth";
const SOCKET: &str = "socket";
const INPUT_SOCKET: &str = "input";
/// The version covers what is said on the socket too.
const FORMAT: Format = Format { magic: "apportion-reports", version: 1 };

const POLL_INTERVAL: Duration = Duration::from_millis(10);
const EVICTION_TIMEOUT: Duration = Duration::from_secs(10);

/// A supervisor's files in its launch's record.
#[derive(Clone)]
pub struct StateDir(PathBuf);

impl StateDir {
    pub fn new(dir: &Path) -> Self {
        Self(dir.into())
    }

    /// Makes the directory, which only its owner can enter.
    pub fn prepare(&self) -> io::Result<()> {
        DirBuilder::new().mode(0o700).create(&self.0)?;
        // The reports fit in the file's first block, so they have room even after the task has filled the disk.
        FORMAT.create(&self.path(), &[]).map(drop)
    }

    /// Like [`prepare`](Self::prepare), but takes over the directory of a launch that is done with.
    pub fn prepare_from(&self, spare: &Self) -> io::Result<()> {
        if spare.is_alive()? {
            return Err(io::ErrorKind::ResourceBusy.into());
        }
        for name in [SOCKET, INPUT_SOCKET, GROWTH] {
            match fs::remove_file(spare.0.join(name)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        FORMAT.clear(&spare.path()).and_then(|()| fs::rename(&spare.0, &self.0))
    }

    /// Notes that the task may have run in an earlier boot, unless the reports of it have outlasted that.
    pub fn recall(&self, boot_id: &str) -> io::Result<()> {
        if !matches!(self.exists(), Ok(false) | Err(Unreadable::Damaged { .. })) {
            return Ok(());
        }
        let begun = Report::Begun {
            boot_id: boot_id.into(),
            record: None,
            user: None,
            mark: None,
            supervisor: None,
            spent: Ticks::default(),
            cgroup: None,
        };
        DirBuilder::new().mode(0o700).recursive(true).create(&self.0)?;
        FORMAT.create(&self.path(), &[&serde_json::to_vec(&begun)?]).map(drop)
    }

    /// Whether processes of the task may be running now.
    pub fn is_in_use(&self) -> bool {
        let is_unfinished = |reports: Vec<Report>| match reports.as_slice() {
            [.., Report::Ended(_)] => false,
            reports => matches!(reports, [Report::Begun { boot_id: then, .. }, ..] if *then == boot_id()),
        };
        self.reports().map_or_else(|_| self.is_alive().unwrap_or(false), is_unfinished)
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        self.log()?.sync().and_then(|()| durable::sync_parent(&self.0))
    }

    /// Whether there is a supervisor, or has been one that may have started the task.
    pub fn exists(&self) -> Result<bool, Unreadable> {
        // In this order, one that ends in between is not missed.
        let is_alive = self.is_alive();
        let has_reported = !self.reports()?.is_empty();
        Ok(is_alive.map_err(|cause| Unreadable::Io { path: self.path(), cause })? || has_reported)
    }

    pub fn is_alive(&self) -> io::Result<bool> {
        let file = File::open(self.path())?;
        match file.try_lock_shared() {
            // Closing is not enough: a process that is being spawned shares the lock until it execs.
            Ok(()) => file.unlock().map(|()| false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Has any supervisor kill its task at once, and waits for that.
    pub async fn evict(&self) {
        let eviction = async {
            if let Some(mut socket) = self.connect().await? {
                socket.write_all(&to_line(&KillOrder::at_once(Cause::Abandoned))?).await?;
                while self.is_alive()? {
                    sleep(POLL_INTERVAL).await;
                }
            }
            let mut orphans = Orphans::default();
            self.reports().iter().flatten().for_each(|report| orphans.learn(report));
            // A copy of a record is unlocked, although the original's supervisor may be at work.
            if orphans.has_supervisor_died() {
                orphans.kill_all().await;
            }
            io::Result::Ok(())
        };
        // After any other failure, the supervisor acts when it finds its record gone.
        if timeout(EVICTION_TIMEOUT, eviction).await.is_err() {
            warn!(record = ?self.0, "a task that has been given up is still running");
        }
    }

    /// Returns nothing if there is no supervisor. One that is just starting or ending is waited for.
    pub(super) async fn connect(&self) -> io::Result<Option<UnixStream>> {
        let dir = File::open(&self.0)?;
        loop {
            match UnixStream::connect(socket_in(&dir, SOCKET)).await {
                Ok(socket) => return Ok(Some(socket)),
                Err(_) if !self.is_alive()? => return Ok(None),
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(error),
                Err(_) => sleep(POLL_INTERVAL).await,
            }
        }
    }

    /// The lock to hand to a new supervisor.
    pub(super) fn lock(&self) -> io::Result<File> {
        let file = File::open(self.path())?;
        file.try_lock().map_err(io::Error::other).map(|()| file)
    }

    pub(super) fn reports(&self) -> Result<Vec<Report>, Unreadable> {
        let path = self.path();
        let read = |frame: &Vec<u8>| serde_json::from_slice(frame).map_err(|error| Unreadable::damaged(&path, error));
        let reports: Vec<_> = FORMAT.read(&path)?.0.iter().map(read).collect::<Result<_, _>>()?;
        // A power cut can bring back the reports of the launch whose directory this one has taken over.
        let is_stale =
            matches!(reports.first(), Some(Report::Begun { record: Some(name), .. }) if Some(&**name) != self.name());
        Ok(if is_stale { Vec::new() } else { reports })
    }

    pub(super) fn name(&self) -> Option<&str> {
        self.0.file_name()?.to_str()
    }

    pub(super) fn log(&self) -> io::Result<Log> {
        Ok(FORMAT.read(&self.path()).map_err(io::Error::other)?.1)
    }

    pub(super) fn listen(&self) -> io::Result<UnixListener> {
        UnixListener::bind(socket_in(&File::open(&self.0)?, SOCKET))
    }

    pub(super) fn listen_for_input(&self) -> io::Result<UnixListener> {
        UnixListener::bind(socket_in(&File::open(&self.0)?, INPUT_SOCKET))
    }

    /// Connects to the [input](super::stdin) of a task that has started.
    pub async fn connect_input(&self) -> io::Result<UnixStream> {
        let dir = File::open(&self.0)?;
        UnixStream::connect(socket_in(&dir, INPUT_SOCKET)).await
    }

    /// Whether no agent could ever connect, as when the work directory has been deleted.
    pub(super) fn is_out_of_reach(&self, is_listening: bool) -> bool {
        matches!(self.0.join(if is_listening { SOCKET } else { REPORTS }).try_exists(), Ok(false))
    }

    /// Tells the other supervisors how much of the disk this one's task has taken. The file keeps its length, so that
    /// it can be written again on a full disk.
    pub(super) fn publish_growth(&self, growth: &impl Serialize) {
        let file = File::options().write(true).create(true).truncate(false).open(self.0.join(GROWTH));
        let _ =
            file.and_then(|file| file.write_all_at(format!("{:256}", serde_json::to_string(growth)?).as_bytes(), 0));
    }

    pub(super) fn withdraw_growth(&self) {
        let _ = fs::remove_file(self.0.join(GROWTH));
    }

    /// What the supervisors of the agent's other launches have published within `max_age`.
    pub(super) fn growth_of_others<T: DeserializeOwned>(&self, max_age: Duration) -> impl Iterator<Item = T> {
        let others = self.0.parent().into_iter().flat_map(children).filter(|record| *record != self.0);
        others.map(|record| record.join(GROWTH)).filter_map(move |path| {
            let age = path.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default();
            serde_json::from_slice(&fs::read(path).ok().filter(|_| age <= max_age)?).ok()
        })
    }

    fn path(&self) -> PathBuf {
        self.0.join(REPORTS)
    }
}

/// A socket's path can have only 107 bytes, and the work directory's alone may have more.
fn socket_in(dir: &File, name: &str) -> String {
    format!("/proc/self/fd/{}/{name}", dir.as_raw_fd())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_that_is_taken_over_has_nothing_of_its_last_launch() {
        let dir = tempfile::tempdir().unwrap();
        let [old, new] = ["old", "new"].map(|name| StateDir::new(&dir.path().join(name)));
        old.prepare().unwrap();
        let (lock, _listener) = (old.lock().unwrap(), old.listen().unwrap());
        old.log().unwrap().append(br#"{"begun": {"boot_id": "b", "record": "old"}}"#).unwrap();
        assert!(new.prepare_from(&old).is_err(), "its supervisor is alive");
        lock.unlock().unwrap();
        assert!(old.exists().unwrap());

        let written = fs::read(old.path()).unwrap();
        new.prepare_from(&old).unwrap();
        assert!(FORMAT.read(&new.path()).unwrap().0.is_empty() && new.listen().is_ok());
        // As after a power cut that the new name has outlasted, and the clearing has not.
        fs::write(new.path(), written).unwrap();
        assert!(!new.exists().unwrap());
    }
}
