use std::collections::HashMap;
use std::sync::Arc;

use apportion_proto::v1::{self, TaskState};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;

use super::notices::{abnormal_ending, warning};
use super::task_output::is_lost;
use super::{Console, Lines, TaskOutput, forgotten_note, has_ended, may_have_output};
use crate::Master;

/// The output of further tasks stays on their agents until one of these streams ends.
const MAX_STREAMS: usize = 128;

/// Copies the output of any number of live tasks to the console. Dropping it stops the copying.
pub(crate) struct Relay {
    copier: Copier,
    /// By framework and task id.
    tasks: HashMap<(String, String), watch::Sender<v1::Task>>,
    /// Each gives its task's last state, if all of the task's output was copied.
    copies: JoinSet<Option<TaskState>>,
}

/// How much of the output has reached the console.
pub(crate) struct Delivery {
    pub(crate) is_complete: bool,
    /// Whether each finished task's output has. An attempt that died with its machine takes its output along.
    pub(crate) has_all_results: bool,
}

#[derive(Clone)]
struct Copier {
    master: Master,
    console: Console,
    lines: Lines,
    streams: Arc<Semaphore>,
}

impl Relay {
    /// A slow console stalls the connection to `master`, so nothing else should depend on it.
    pub(crate) fn new(master: Master, console: Console, lines: Lines) -> Self {
        let copier = Copier { master, console, lines, streams: Arc::new(Semaphore::new(MAX_STREAMS)) };
        Self { copier, tasks: HashMap::new(), copies: JoinSet::new() }
    }

    /// Takes the news of a task. This never waits, however far behind the copying is.
    pub(crate) fn observe(&mut self, task: v1::Task) {
        self.observe_from(task, None);
    }

    /// The same, but of a task that is new to the relay only the last `tail` lines so far are wanted.
    pub(crate) fn observe_from(&mut self, task: v1::Task, tail: Option<u64>) {
        let key = (task.framework_id.clone(), task.id.clone());
        if let Some(news) = self.tasks.get(&key) {
            news.send_replace(task);
        } else if task.state() != TaskState::Staging {
            let (news, task) = watch::channel(task);
            self.copies.spawn(self.copier.clone().follow(self.tasks.len(), task, tail));
            self.tasks.insert(key, news);
        }
    }

    /// Waits for the rest of the output once the tasks, and their `job` if it is known, have ended.
    pub(crate) async fn finish(self, job: Option<&v1::Job>) -> Delivery {
        let forgotten = job.map_or(0, |job| job.launched_tasks).saturating_sub(self.tasks.len() as u32);
        drop(self.tasks);
        let copied = self.copies.join_all().await;
        if forgotten > 0 {
            self.copier.console.note(forgotten_note(forgotten)).await;
        }
        let results = copied.iter().filter(|&&state| state == Some(TaskState::Finished)).count();
        Delivery {
            is_complete: forgotten == 0 && copied.iter().all(Option::is_some),
            has_all_results: job.is_none_or(|job| results >= job.finished_tasks as usize),
        }
    }
}

impl Copier {
    /// Copies a task's output and says how it ended. Returns its last state if the output is complete.
    async fn follow(self, number: usize, task: watch::Receiver<v1::Task>, tail: Option<u64>) -> Option<TaskState> {
        let has_output = may_have_output(&task.borrow());
        let copy = async { if has_output { self.copy(number, task.clone(), tail).await } else { Ok(()) } };
        let (copied, ()) = tokio::join!(copy, self.warn_until_ended(task.clone()));
        let task = task.borrow().clone();
        // That a lost task's output is gone too needs no line of its own.
        if let Some(error) = copied.as_ref().err().filter(|_| !is_lost(&task)) {
            self.console.note(format!("{error:#}")).await;
        }
        if let Some(ending) = abnormal_ending(&task) {
            self.console.note(ending).await;
        }
        copied.is_ok().then(|| task.state())
    }

    async fn warn_until_ended(&self, mut news: watch::Receiver<v1::Task>) {
        let mut last = None;
        loop {
            let task = news.borrow_and_update().clone();
            let warning = warning(&task);
            if let Some(warning) = warning.as_ref().filter(|_| warning != last) {
                self.console.note(warning).await;
            }
            last = warning;
            if has_ended(&task) || news.changed().await.is_err() {
                return;
            }
        }
    }

    async fn copy(&self, number: usize, task: watch::Receiver<v1::Task>, tail: Option<u64>) -> anyhow::Result<()> {
        let _slot = self.streams.acquire().await?;
        TaskOutput::following(self.master.clone(), task, tail).copy_to(&self.console, number, self.lines).await
    }
}
