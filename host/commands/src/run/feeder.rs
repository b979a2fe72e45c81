//! Passes input on to the one task of a job: each byte once, and from the start for each attempt.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use apportion_proto::convert::write_terminal_size;
use apportion_proto::v1::input::{End, Part, Target};
use apportion_proto::v1::{self, TaskState};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status};

use super::terminal;
use crate::Master;
use crate::follow::{has_ended, may_pass};

/// How much input is kept for a task that runs again. Beyond it, only what is on its way is.
const MAX_REPLAY_BYTES: usize = 64 << 20;
const MAX_MESSAGE_BYTES: usize = 64 * 1024;
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// Chunks of input, of which an empty one is the last.
pub(super) type Chunks = mpsc::Receiver<io::Result<Vec<u8>>>;

#[derive(Clone, Copy)]
pub(super) struct Source {
    /// Starts to read the input. It is not called until a task is there to take it.
    pub(super) open: fn() -> Chunks,
    /// Whether the task has a terminal, which is to get each key as it is pressed and to have the size of ours.
    pub(super) is_terminal: bool,
}

/// The attempt that is running, if one is.
#[derive(Default)]
pub(super) struct Recipient(watch::Sender<Option<Target>>);

impl Recipient {
    pub(super) fn observe(&self, task: &v1::Task) {
        let v1::Task { framework_id, id, agent_id, .. } = task.clone();
        let target = Some(Target { framework_id, task_id: id, agent_id });
        self.0.send_if_modified(|current| {
            let next = match task.state() {
                TaskState::Running | TaskState::Killing => target,
                _ if has_ended(task) && *current == target => None,
                _ => return false,
            };
            std::mem::replace(current, next) != *current
        });
    }
}

pub(super) struct Feeder {
    master: Master,
    source: Source,
    chunks: Option<Chunks>,
    /// What has been read, from the offset `kept_from` on.
    kept: VecDeque<u8>,
    kept_from: u64,
    is_all_read: bool,
}

impl Feeder {
    /// A task that does not read stalls the connection to `master`, so nothing else should depend on it.
    pub(super) fn new(master: Master, source: Source) -> Self {
        Self { master, source, chunks: None, kept: VecDeque::new(), kept_from: 0, is_all_read: false }
    }

    /// Returns only if a task cannot have all of the input. That task has not been told that its input has ended.
    pub(super) async fn run(mut self, recipient: &Recipient) -> Result<Infallible> {
        let mut recipients = recipient.0.subscribe();
        loop {
            let Some(target) = recipients.borrow_and_update().clone() else {
                recipients.changed().await?;
                continue;
            };
            tokio::select! {
                Err(error) = self.feed(&target) => {
                    return Err(error.context(format!("cannot pass the input on to task {}", target.task_id)));
                }
                changed = recipients.changed() => changed?,
            }
        }
    }

    /// Connects as often as it takes.
    async fn feed(&mut self, target: &Target) -> Result<Infallible> {
        let master = self.master.clone();
        loop {
            let outcome = tokio::select! {
                outcome = self.stream(target) => outcome?,
                () = master.moved() => continue,
            };
            match outcome {
                Ok(()) => return pending().await,
                // The task is not found between its end and the news of that.
                Err(status) if may_pass(&status) || status.code() == Code::NotFound => sleep(RETRY_INTERVAL).await,
                // The task reads `/dev/null`, which is wrong only if there turns out to be input.
                Err(status) if status.code() == Code::Unimplemented => {
                    if self.kept_until() == 0 && !self.is_all_read {
                        self.read_more().await?;
                    }
                    ensure!(self.kept_until() == 0, "its agent or the master is too old to take input; upgrade it");
                    return pending().await;
                }
                Err(status) => return Err(master.error(&status)),
            }
        }
    }

    /// Makes one call, and returns how that ended. An outer error is the input's own.
    async fn stream(&mut self, target: &Target) -> Result<Result<(), Status>> {
        let (parts, outgoing) = mpsc::channel(1);
        parts.try_send(v1::Input { part: Some(Part::Target(target.clone())) })?;
        let mut receipts = match self.master.client().write_task_input(ReceiverStream::new(outgoing)).await {
            Ok(response) => response.into_inner(),
            Err(status) => return Ok(Err(status)),
        };
        // Where to go on, from the first receipt until the end has been sent.
        let (mut next, mut is_greeted) = (None, false);
        let (mut resizes, mut is_resized) = (signal(SignalKind::window_change())?, self.source.is_terminal);
        if self.source.is_terminal {
            terminal::make_raw();
        }
        loop {
            let is_caught_up = next == Some(self.kept_until()) && !self.is_all_read;
            tokio::select! {
                receipt = receipts.message() => match receipt {
                    Ok(Some(v1::InputReceipt { received_bytes })) => {
                        self.acknowledge(received_bytes)?;
                        if !std::mem::replace(&mut is_greeted, true) {
                            next = Some(received_bytes);
                        }
                    }
                    end => return Ok(end.map(drop)),
                },
                read = self.read_more(), if is_caught_up => read?,
                Some(()) = resizes.recv(), if self.source.is_terminal => is_resized = true,
                Ok(slot) = parts.reserve(), if is_resized => {
                    is_resized = false;
                    slot.send(v1::Input { part: Some(Part::Resize(write_terminal_size(terminal::size()))) });
                }
                Ok(slot) = parts.reserve(), if next.is_some() && !is_caught_up && !is_resized => {
                    let data = next.map(|offset| self.copy_from(offset)).unwrap_or_default();
                    next = next.filter(|_| !data.is_empty()).map(|offset| offset + data.len() as u64);
                    slot.send(v1::Input { part: Some(if data.is_empty() { Part::End(End {}) } else { Part::Data(data) }) });
                }
            }
        }
    }

    /// Safe to cancel.
    async fn read_more(&mut self) -> Result<()> {
        let chunk =
            self.chunks.get_or_insert_with(self.source.open).recv().await.context("stdin's reader has stopped")?;
        let chunk = chunk.context("cannot read stdin")?;
        self.is_all_read = chunk.is_empty();
        self.kept.extend(&chunk);
        Ok(())
    }

    fn acknowledge(&mut self, received: u64) -> Result<()> {
        let limit = MAX_REPLAY_BYTES >> 20;
        ensure!(received >= self.kept_from, "it needs the input from the start, and no more than {limit} MiB is kept");
        ensure!(received <= self.kept_until(), "it has had input from somebody else");
        if self.kept_from > 0 || self.kept.len() > MAX_REPLAY_BYTES {
            self.kept.drain(..(received - self.kept_from) as usize);
            self.kept_from = received;
            self.kept.shrink_to(MAX_REPLAY_BYTES / 4);
        }
        Ok(())
    }

    fn kept_until(&self) -> u64 {
        self.kept_from + self.kept.len() as u64
    }

    /// The next message's worth, which is empty only if nothing more has been read.
    fn copy_from(&self, offset: u64) -> Vec<u8> {
        let ((front, back), start) = (self.kept.as_slices(), (offset - self.kept_from) as usize);
        let rest = if start < front.len() { &front[start..] } else { &back[start - front.len()..] };
        rest[..rest.len().min(MAX_MESSAGE_BYTES)].to_vec()
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;
    use crate::mock::{Mock, soon, task};

    fn only(bytes: &[u8]) -> Chunks {
        let (sender, chunks) = mpsc::channel(1);
        sender.try_send(Ok(bytes.to_vec())).unwrap();
        chunks
    }

    #[tokio::test]
    async fn a_cluster_that_takes_no_input_is_a_fault_only_if_there_is_some() {
        let ((_mock, master), recipient) = (Mock::start().await, Recipient::default());
        recipient.observe(&task("j1.0", TaskState::Running));
        let Err(error) =
            soon(Feeder::new(master.clone(), Source { open: || only(b"x"), is_terminal: false }).run(&recipient)).await;
        assert!(format!("{error:#}").ends_with("too old to take input; upgrade it"), "{error:#}");
        let idle = Feeder::new(master, Source { open: || only(b""), is_terminal: false }).run(&recipient);
        assert!(timeout(RETRY_INTERVAL, idle).await.is_err());
    }
}
