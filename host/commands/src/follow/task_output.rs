use std::time::Duration;

use anyhow::{Result, anyhow};
use apportion_proto::convert;
use apportion_proto::v1::output::Channel;
use apportion_proto::v1::{self, TaskState};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Status, Streaming};

use super::lines::LineBuffer;
use super::{Console, Lines, Stream, may_pass};
use crate::Master;

/// How long an agent may be silent, or out of reach, when all of the output is there to be sent.
const PATIENCE: Duration = Duration::from_secs(10);
/// The same for a lost task, whose agent is probably dead.
const PATIENCE_IF_LOST: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) fn has_ended(task: &v1::Task) -> bool {
    convert::read_task_state(task.state).is_ok_and(|state| state.is_terminal())
}

/// Whether the task's agent is probably dead, and its output with it.
pub(super) fn is_lost(task: &v1::Task) -> bool {
    matches!(task.state(), TaskState::Lost | TaskState::Unreachable | TaskState::Gone)
}

/// Whether an agent has got as far as trying to start the task.
pub(crate) fn may_have_output(task: &v1::Task) -> bool {
    !task.agent_id.is_empty() && !matches!(task.state(), TaskState::Staging | TaskState::Error | TaskState::Dropped)
}

pub(crate) fn forgotten_note(count: u32) -> String {
    format!("the master has forgotten {count} of the job's tasks (see history.tasks), so their output is missing")
}

/// Reads one task's output, each byte once, however often the stream has to be opened again.
pub(crate) struct TaskOutput {
    source: Source,
    /// The task's newest state. When the sender is gone, nothing more is worth waiting for.
    task: watch::Receiver<v1::Task>,
    /// Whether there was nothing more to wait for when the stream was opened.
    was_over: bool,
}

impl TaskOutput {
    /// What the task has written so far, or the last `tail` lines of each stream.
    pub(crate) fn so_far(master: Master, task: v1::Task, tail: Option<u64>) -> Self {
        Self::new(master, watch::channel(task).1, tail, false)
    }

    /// The same, and all that the task writes until it ends.
    pub(super) fn following(master: Master, task: watch::Receiver<v1::Task>, tail: Option<u64>) -> Self {
        Self::new(master, task, tail, true)
    }

    fn new(master: Master, task: watch::Receiver<v1::Task>, tail_lines: Option<u64>, follow: bool) -> Self {
        let v1::Task { id: task_id, framework_id, agent_id, .. } = task.borrow().clone();
        let request =
            v1::ReadOutputRequest { framework_id, task_id, follow, agent_id, tail_lines, ..Default::default() };
        Self { source: Source { master, request, stream: None }, task, was_over: false }
    }

    /// Writes all of it as the output of the task with this number.
    pub(crate) async fn copy_to(mut self, console: &Console, number: usize, lines: Lines) -> Result<()> {
        let task = self.task.borrow().clone();
        let label = task.index.map_or(task.id, |index| index.to_string());
        let mut buffers = [(); 2].map(|()| LineBuffer::new(lines, &label));
        let outcome = loop {
            match self.next().await {
                Ok(Some((stream, data))) => console.write(number, stream, buffers[stream as usize].push(data)).await,
                end => break end.map(drop),
            }
        };
        for (stream, buffer) in [Stream::Stdout, Stream::Stderr].into_iter().zip(buffers) {
            console.write(number, stream, buffer.into_rest()).await;
        }
        outcome
    }

    /// The next chunk, or `None` at the end. A follower's broken stream is opened again for as long as the task
    /// lives, and for a while after that.
    pub(crate) async fn next(&mut self) -> Result<Option<(Stream, Vec<u8>)>> {
        let master = self.source.master.clone();
        let mut failing_since = None;
        loop {
            if self.source.stream.is_none() {
                self.was_over = self.task.has_changed().is_err() || has_ended(&self.task.borrow());
            }
            let status = tokio::select! {
                biased;
                chunk = self.source.read() => match chunk {
                    Ok(chunk) => return Ok(chunk),
                    Err(status) => status,
                },
                () = master.moved() => continue,
                () = lose_patience(&mut self.task) => {
                    // A stream from before the end may have died in a partition that has healed since.
                    if self.was_over || is_lost(&self.task.borrow()) {
                        return Err(self.failure(anyhow!("its agent does not answer")));
                    }
                    continue;
                }
            };
            if !self.was_over {
                let _ = timeout(RETRY_INTERVAL, self.task.wait_for(has_ended)).await;
            } else if status.code() == Code::NotFound && self.ended_without_running() {
                return Ok(None);
            } else if self.is_worth_retrying(&status)
                && failing_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE
            {
                sleep(RETRY_INTERVAL).await;
            } else {
                return Err(self.failure(master.error(&status)));
            }
        }
    }

    /// Whether the agent or the master may only be restarting.
    fn is_worth_retrying(&self, status: &Status) -> bool {
        self.source.request.follow && may_pass(status) && !is_lost(&self.task.borrow())
    }

    fn ended_without_running(&self) -> bool {
        let task = self.task.borrow();
        let may_be_unstarted =
            matches!(task.state(), TaskState::Failed | TaskState::Killed) && task.exit_code.is_none();
        may_be_unstarted || !may_have_output(&task)
    }

    fn failure(&self, cause: anyhow::Error) -> anyhow::Error {
        cause.context(format!("cannot read the output of task {}", self.source.request.task_id))
    }
}

async fn lose_patience(task: &mut watch::Receiver<v1::Task>) {
    let _ = task.wait_for(has_ended).await;
    let is_lost = is_lost(&task.borrow());
    sleep(if is_lost { PATIENCE_IF_LOST } else { PATIENCE }).await;
}

/// The stream of output, opened on demand.
struct Source {
    master: Master,
    /// It asks for what has not been passed on yet.
    request: v1::ReadOutputRequest,
    stream: Option<Streaming<v1::Output>>,
}

impl Source {
    /// After an error or a cancellation, the next call opens a new stream. A chunk may be empty.
    async fn read(&mut self) -> Result<Option<(Stream, Vec<u8>)>, Status> {
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => self.master.client().read_task_output(self.request.clone()).await?.into_inner(),
        };
        let Some(output) = stream.message().await? else { return Ok(None) };
        self.stream = Some(stream);
        let end = output.offset + output.data.len() as u64;
        Ok(Some(match output.channel() {
            Channel::Unspecified => (Stream::Stdout, Vec::new()),
            Channel::Stdout => {
                self.request.stdout_offset = end;
                (Stream::Stdout, output.data)
            }
            Channel::Stderr => {
                // The start of stderr's tail is the second to be told, so the offsets now say it all.
                (self.request.stderr_offset, self.request.tail_lines) = (end, None);
                (Stream::Stderr, output.data)
            }
        }))
    }
}
