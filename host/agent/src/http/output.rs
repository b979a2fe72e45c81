//! Streams a task's output from disk.

use std::io::{self, SeekFrom};
use std::sync::Arc;
use std::time::Duration;

use apportion_execution::os::confined::{Dir, regular};
use apportion_execution::{STDERR, STDOUT};
use apportion_proto::v1::output::Channel;
use apportion_proto::v1::{Output, ReadOutputRequest};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::Endpoints;
use crate::task_key::TaskKey;
use crate::tasks::Task;

const MAX_CHUNK_BYTES: usize = 64 * 1024;
const MAX_QUEUED_CHUNKS: usize = 4;

// A follower looks for more output at intervals that grow while there is none. Unlike inotify, this
// works on every file system and draws on no per-user limit.
const MIN_PAUSE: Duration = Duration::from_millis(1);
const MAX_PAUSE: Duration = Duration::from_millis(50);
/// Somebody who types is waiting for the echo.
const MAX_TERMINAL_PAUSE: Duration = Duration::from_millis(5);

/// A search for the start of a huge line tells the reader this often that the agent is still there.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);

type Reader = mpsc::Sender<Result<Output, Status>>;

pub(super) async fn read(
    endpoints: &Endpoints,
    key: TaskKey,
    request: ReadOutputRequest,
) -> Result<ReceiverStream<Result<Output, Status>>, Status> {
    let task = endpoints.tasks.live(&key);
    // The task may have removed or replaced either file.
    let open = |sandbox: Dir| [STDOUT, STDERR].map(|name| sandbox.open_entry(name).and_then(regular));
    let files = endpoints.in_sandbox(key, open).await?;
    let (reader, chunks) = mpsc::channel(MAX_QUEUED_CHUNKS);
    tokio::spawn(async move {
        tokio::select! {
            () = send_output(files, task, &request, &reader) => {}
            () = reader.closed() => {}
        }
    });
    Ok(ReceiverStream::new(chunks))
}

/// `task` is the one that writes the files, if it is live.
async fn send_output(
    [stdout, stderr]: [io::Result<std::fs::File>; 2],
    task: Option<Arc<Task>>,
    request: &ReadOutputRequest,
    reader: &Reader,
) {
    let mut sources = [
        (Channel::Stdout, STDOUT, Cursor::open(stdout, request.stdout_offset, request).await),
        (Channel::Stderr, STDERR, Cursor::open(stderr, request.stderr_offset, request).await),
    ];
    let send = async |channel: Channel, offset, data| {
        let _ = reader.send(Ok(Output { channel: channel.into(), data, offset })).await;
    };
    let mut buffer = vec![0; MAX_CHUNK_BYTES];
    if let Some(lines) = request.tail_lines {
        for (channel, _, source) in &mut sources {
            if let Ok(cursor) = source
                && let Err(error) = cursor.skip_to_last(lines, &mut buffer, reader).await
            {
                *source = Err(error);
            }
            send(*channel, source.as_ref().map_or(0, |cursor| cursor.position), Vec::new()).await;
        }
    }
    let mut is_complete = !request.follow || task.is_none();
    let mut pause = MIN_PAUSE;
    loop {
        let mut is_idle = true;
        for (channel, _, source) in &mut sources {
            let Ok(cursor) = source else { continue };
            match cursor.read(&mut buffer).await {
                Ok(0) => {}
                Ok(length) => {
                    is_idle = false;
                    send(*channel, cursor.position - length as u64, buffer[..length].to_vec()).await;
                }
                Err(error) => *source = Err(error),
            }
        }
        if !is_idle {
            pause = MIN_PAUSE;
        } else if is_complete {
            break;
        } else if let Some(task) = &task {
            is_complete = timeout(pause, task.wait_until(|progress| !progress.is_watched())).await.is_ok();
            pause = (pause * 2).min(if task.progress.borrow().has_terminal { MAX_TERMINAL_PAUSE } else { MAX_PAUSE });
        }
    }
    // An error ends the stream, so it waits until the other file has been sent.
    let unreadable = sources.iter().find_map(|(_, name, source)| {
        let error = source.as_ref().err()?;
        Some(Status::failed_precondition(format!("cannot read the task's {name} file: {error}")))
    });
    let stopped = || Status::unavailable("the agent has stopped, and the task is still running");
    let is_cut_short = request.follow && task.is_some_and(|task| !task.progress.borrow().has_ended());
    if let Some(failure) = unreadable.or_else(|| is_cut_short.then(stopped)) {
        let _ = reader.send(Err(failure)).await;
    }
}

/// A reader's place in one file.
struct Cursor {
    file: File,
    position: u64,
    /// The file's length when it was opened.
    length: u64,
    /// A plain read stops at `length`, so that it ends even if the task writes faster than the reader reads.
    follows: bool,
    /// How far behind the end the reader wants to be at most.
    window: Option<u64>,
}

impl Cursor {
    async fn open(file: io::Result<std::fs::File>, offset: u64, request: &ReadOutputRequest) -> io::Result<Self> {
        let file = File::from_std(file?);
        let length = file.metadata().await?.len();
        let mut cursor = Self { file, position: 0, length, follows: request.follow, window: request.window_bytes };
        cursor.seek(offset.max(length.saturating_sub(request.window_bytes.unwrap_or(u64::MAX)))).await?;
        Ok(cursor)
    }

    /// Moves on to the start of the last `lines` lines, reading backwards. An unfinished last line counts.
    async fn skip_to_last(&mut self, mut lines: u64, buffer: &mut [u8], reader: &Reader) -> io::Result<()> {
        let floor = self.position;
        if lines == 0 {
            return self.seek(self.length.max(floor)).await;
        }
        // A newline at the very end starts no line.
        let (mut end, mut last_heartbeat) = (self.length.saturating_sub(1), Instant::now());
        while end > floor {
            let start = end.saturating_sub(buffer.len() as u64).max(floor);
            let block = &mut buffer[..(end - start) as usize];
            self.seek(start).await?;
            self.file.read_exact(block).await?;
            for newline in memchr::memrchr_iter(b'\n', block) {
                lines -= 1;
                if lines == 0 {
                    return self.seek(start + newline as u64 + 1).await;
                }
            }
            end = start;
            if last_heartbeat.elapsed() >= HEARTBEAT_INTERVAL {
                last_heartbeat = Instant::now();
                let _ = reader.send(Ok(Output::default())).await;
            }
        }
        self.seek(floor).await
    }

    async fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(window) = self.window.filter(|_| self.follows) {
            let start = self.file.metadata().await?.len().saturating_sub(window);
            if start > self.position {
                self.seek(start).await?;
                // Chasing a flood at full speed would only send what the reader is about to throw away.
                sleep(MAX_PAUSE).await;
            }
        }
        let limit = if self.follows { u64::MAX } else { self.length.saturating_sub(self.position) };
        let length = (&mut self.file).take(limit).read(buffer).await?;
        self.position += length as u64;
        Ok(length)
    }

    async fn seek(&mut self, position: u64) -> io::Result<()> {
        self.position = self.file.seek(SeekFrom::Start(position)).await?;
        Ok(())
    }
}
