//! Appending to a recording without ever making the master wait for the disk.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::Duration;

use tracing::{info, warn};

use crate::{Event, Record, Recording, VERSION};

const MAX_QUEUED_RECORDS: usize = 65_536;
const MAX_BATCH: usize = 1024;
const MAX_FIRST_LINE_BYTES: u64 = 4096;
const RETRY: Duration = Duration::from_secs(1);
/// How long a stopping master waits for the last records to be written.
const PARTING_TIMEOUT: Duration = Duration::from_secs(2);

/// Hands records to a thread that writes them. Dropping it writes what is queued, if the disk allows.
#[derive(Debug)]
pub struct Writer {
    // Fields are dropped in this order, which tells the thread to finish before waiting for it.
    queue: SyncSender<Record>,
    _keep_trying: mpsc::Sender<()>,
    lost: Arc<AtomicU64>,
    _thread: AwaitedOnDrop,
}

impl Writer {
    /// Starts a recording, or adds to one. Refuses any other file, and one that another master is writing.
    pub fn open(path: &Path, now: i64) -> io::Result<Self> {
        let mut file = File::options().read(true).append(true).create(true).open(path)?;
        if matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)) {
            return Err(io::Error::other("another master is recording to it"));
        }
        let mut pending = Vec::new();
        if file.metadata()?.len() > 0 {
            check_first_line(&mut file)?;
            pending.extend((!ends_with_newline(&mut file)?).then_some(b'\n'));
        }
        push_line(&mut pending, &Record { at: now, event: Event::Recording { version: VERSION } });
        Self::spawn(file, pending, MAX_QUEUED_RECORDS)
    }

    fn spawn(disk: impl Write + Send + 'static, pending: Vec<u8>, capacity: usize) -> io::Result<Self> {
        let (queue, records) = mpsc::sync_channel(capacity);
        let (keep_trying, given_up) = mpsc::channel();
        let (running, ended) = mpsc::channel();
        let lost = Arc::<AtomicU64>::default();
        let scribe = Scribe { disk, pending, records, given_up, lost: lost.clone(), _running: running };
        thread::Builder::new().name("recording".to_owned()).spawn(|| scribe.run())?;
        Ok(Self { queue, _keep_trying: keep_trying, lost, _thread: AwaitedOnDrop(ended.into()) })
    }

    /// Queues a record. If the queue is full it is lost, and the recording will say so.
    pub fn record(&self, at: i64, event: Event) {
        if self.queue.try_send(Record { at, event }).is_err() {
            self.lost.fetch_add(1, Ordering::Relaxed);
        }
    }
}

/// Joining would have no time limit, and a write can hang. The mutex only makes it `Sync`.
#[derive(Debug)]
struct AwaitedOnDrop(std::sync::Mutex<Receiver<()>>);

impl Drop for AwaitedOnDrop {
    fn drop(&mut self) {
        _ = self.0.get_mut().map(|ended| ended.recv_timeout(PARTING_TIMEOUT));
    }
}

struct Scribe<W> {
    disk: W,
    /// What a failed write leaves here goes first in the next, so a full disk breaks no line.
    pending: Vec<u8>,
    records: Receiver<Record>,
    given_up: Receiver<()>,
    lost: Arc<AtomicU64>,
    _running: mpsc::Sender<()>,
}

impl<W: Write> Scribe<W> {
    fn run(mut self) {
        while self.write_patiently()
            && let Ok(first) = self.records.recv()
        {
            let mut at = first.at;
            for record in [first].into_iter().chain(self.records.try_iter().take(MAX_BATCH)) {
                push_line(&mut self.pending, &record);
                at = record.at;
            }
            if let lost @ 1.. = self.lost.swap(0, Ordering::Relaxed) {
                warn!(lost, "events are missing from the recording, because the disk did not keep up");
                push_line(&mut self.pending, &Record { at, event: Event::Gap { lost } });
            }
        }
    }

    /// Returns false if the master stops before the disk recovers.
    fn write_patiently(&mut self) -> bool {
        let Err(error) = self.write() else { return true };
        warn!(%error, "cannot write the recording; trying again every second");
        loop {
            let is_last_try = self.given_up.recv_timeout(RETRY) != Err(RecvTimeoutError::Timeout);
            if self.write().is_ok() {
                info!("the recording is being written again");
                return true;
            }
            if is_last_try {
                return false;
            }
        }
    }

    fn write(&mut self) -> io::Result<()> {
        while !self.pending.is_empty() {
            match self.disk.write(&self.pending)? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => drop(self.pending.drain(..written)),
            }
        }
        Ok(())
    }
}

fn push_line(pending: &mut Vec<u8>, record: &Record) {
    serde_json::to_writer(&mut *pending, record).expect("records are plain data");
    pending.push(b'\n');
}

fn check_first_line(file: &mut File) -> io::Result<()> {
    let mut start = Vec::new();
    file.take(MAX_FIRST_LINE_BYTES).read_to_end(&mut start)?;
    let start = String::from_utf8_lossy(&start);
    Recording::parse(start.lines().next().unwrap_or_default()).map(drop).map_err(io::Error::other)
}

fn ends_with_newline(file: &mut File) -> io::Result<bool> {
    let mut last = [0];
    file.seek(SeekFrom::End(-1))?;
    file.read_exact(&mut last)?;
    Ok(last == *b"\n")
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    /// Takes bytes only while it has room.
    #[derive(Clone)]
    struct Disk(Arc<Mutex<(Vec<u8>, usize)>>, mpsc::Sender<()>);

    impl Write for Disk {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            let (content, size) = &mut *self.0.lock().unwrap();
            let taken = bytes.len().min(*size - content.len());
            content.extend(&bytes[..taken]);
            if taken == 0 {
                _ = self.1.send(());
                return Err(io::ErrorKind::StorageFull.into());
            }
            Ok(taken)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn a_full_disk_blocks_nobody_and_breaks_no_line_and_the_loss_is_recorded() {
        let (is_full, filled) = mpsc::channel();
        let disk = Disk(Arc::new(Mutex::new((Vec::new(), 10))), is_full);
        let mut first_line = Vec::new();
        push_line(&mut first_line, &Record { at: 0, event: Event::Recording { version: VERSION } });
        let writer = Writer::spawn(disk.clone(), first_line, 2).unwrap();
        filled.recv().unwrap();
        (1..=5).for_each(|at| writer.record(at, Event::AgentLeft { id: "a".into() }));
        disk.0.lock().unwrap().1 = usize::MAX;
        drop((writer, filled));

        let text = String::from_utf8(disk.0.lock().unwrap().0.clone()).unwrap();
        let records = Recording::parse(&text).unwrap().records;
        assert_eq!(records.iter().map(|(_, record)| record.at).collect::<Vec<_>>(), [0, 1, 2, 2]);
        assert_eq!(records[3].1.event, Event::Gap { lost: 3 });
    }
}
