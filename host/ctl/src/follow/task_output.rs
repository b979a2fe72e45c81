use std::time::Duration;

use anyhow::{Result, anyhow};
use apportion_proto::convert;
use apportion_proto::v1::output::Channel;
use apportion_proto::v1::{self, TaskState};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tonic::{Code, Status, Streaming};

use super::Stream;
use crate::Master;

/// How long an agent may be silent when all of the output is there to be sent.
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
    /// Whether the open stream is the last that will be tried.
    last_attempt: bool,
}

impl TaskOutput {
    /// What the task has written so far.
    pub(crate) fn so_far(master: Master, task: v1::Task) -> Self {
        Self::new(master, watch::channel(task).1, false)
    }

    /// All that the task writes until it ends.
    pub(super) fn following(master: Master, task: watch::Receiver<v1::Task>) -> Self {
        Self::new(master, task, true)
    }

    fn new(master: Master, task: watch::Receiver<v1::Task>, follow: bool) -> Self {
        let v1::Task { id, framework_id, agent_id, .. } = task.borrow().clone();
        let request = v1::ReadOutputRequest { framework_id, task_id: id, follow, agent_id };
        Self {
            source: Source { master, request, stream: None, progress: Default::default() },
            task,
            last_attempt: false,
        }
    }

    /// The next chunk, or `None` at the end. A broken stream is retried for as long as the task
    /// lives, and once more after that.
    pub(crate) async fn next(&mut self) -> Result<Option<(Stream, Vec<u8>)>> {
        let master = self.source.master.clone();
        loop {
            if self.source.stream.is_none() {
                self.last_attempt = self.task.has_changed().is_err() || has_ended(&self.task.borrow());
            }
            let status = tokio::select! {
                biased;
                chunk = self.source.read() => match chunk {
                    Ok(chunk) => return Ok(chunk),
                    Err(status) => status,
                },
                () = master.moved() => continue,
                () = lose_patience(&mut self.task) => return Err(self.failure(anyhow!("its agent does not answer"))),
            };
            if !self.last_attempt {
                let _ = timeout(RETRY_INTERVAL, self.task.wait_for(has_ended)).await;
            } else if status.code() == Code::NotFound && self.ended_without_running() {
                return Ok(None);
            } else {
                return Err(self.failure(master.error(&status)));
            }
        }
    }

    fn ended_without_running(&self) -> bool {
        let task = self.task.borrow();
        matches!(task.state(), TaskState::Failed | TaskState::Killed) && task.exit_code.is_none()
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
    request: v1::ReadOutputRequest,
    stream: Option<Streaming<v1::Output>>,
    /// Indexed by [`Stream`].
    progress: [Progress; 2],
}

/// Every stream starts from the first byte, so a new one repeats what has been passed on.
#[derive(Default)]
struct Progress {
    passed_on: usize,
    to_skip: usize,
}

impl Source {
    /// After an error or a cancellation, the next call opens a new stream.
    async fn read(&mut self) -> Result<Option<(Stream, Vec<u8>)>, Status> {
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => {
                self.progress.iter_mut().for_each(|progress| progress.to_skip = progress.passed_on);
                self.master.client().read_task_output(self.request.clone()).await?.into_inner()
            }
        };
        let Some(output) = stream.message().await? else { return Ok(None) };
        self.stream = Some(stream);
        let origin = if output.channel() == Channel::Stderr { Stream::Stderr } else { Stream::Stdout };
        let (progress, mut data) = (&mut self.progress[origin as usize], output.data);
        let repeated = progress.to_skip.min(data.len());
        data.drain(..repeated);
        progress.to_skip -= repeated;
        progress.passed_on += data.len();
        Ok(Some((origin, data)))
    }
}
