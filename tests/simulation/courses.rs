//! No task of a job starts before its dependencies are met, on hold, past its array's cap, or after it has finished.

use std::collections::{BTreeMap, BTreeSet};

use apportion_core::{Effect, Expected, JobInfo, Launch, TaskInfo};
use apportion_types::{JobState, TaskState};

use crate::counts::{Counts, Seen};

/// What the master's effects have told of jobs, over all masters.
#[derive(Default)]
pub(crate) struct Courses {
    /// By id, whether each time that the job ended it had completed.
    endings: BTreeMap<String, BTreeSet<bool>>,
    /// By launch id.
    known: BTreeSet<u64>,
    /// By job and position.
    finished: BTreeSet<(String, u32)>,
}

/// The job of a task of which the master no longer knows whether it runs.
pub(crate) fn doubtful_job(effect: &Effect) -> Option<String> {
    let Effect::TaskChanged(TaskInfo { launch, state, .. }) = effect else { return None };
    let is_doubtful = matches!(state, TaskState::Unreachable | TaskState::Lost | TaskState::Gone);
    launch.job().filter(|_| is_doubtful).map(|(job, _)| job.id.clone())
}

impl Courses {
    /// The next master may not know what the last one heard last.
    pub(crate) fn lose_master(&mut self) {
        self.finished.clear();
    }

    pub(crate) fn note_job(&mut self, info: &JobInfo, counts: &mut Counts) {
        if info.state.has_ended() {
            let has_completed = matches!(info.state, JobState::Completing | JobState::Completed);
            self.endings.entry(info.job.id.clone()).or_default().insert(has_completed);
        }
        counts.note_if(info.end_reason.is_some(), Seen::GivenUpJobs);
        assert!(!info.job.service || matches!(info.state, JobState::Waiting | JobState::Running | JobState::Killed));
    }

    /// `live` are the other tasks in the books.
    pub(crate) fn note_task<'a>(
        &mut self,
        task: &TaskInfo,
        live: impl Iterator<Item = &'a Launch>,
        counts: &mut Counts,
    ) {
        let (launch, Some((job, position))) = (&task.launch, task.launch.job()) else { return };
        counts.note_if(task.state == TaskState::TimedOut, Seen::TimedOutTasks);
        counts.note_if(task.requeued && task.state == TaskState::Failed && job.retries > 0, Seen::RetriedTasks);
        counts.note_if(task.requeued && task.state == TaskState::Finished, Seen::ServiceRestarts);
        if task.state == TaskState::Finished && !job.service && !job.demand.gang {
            self.finished.insert((job.id.clone(), position));
        }
        if !self.known.insert(launch.id) {
            return;
        }
        assert!(!job.on_hold, "{} has started on hold", launch.task);
        assert!(!self.finished.contains(&(job.id.clone(), position)), "{} had finished", launch.task);
        for dependency in &job.after {
            let meets = |&completed: &bool| {
                dependency.expected == Expected::Any || completed == (dependency.expected == Expected::Completed)
            };
            assert!(
                self.endings.get(&dependency.job).is_some_and(|it| it.iter().any(meets)),
                "{} is early",
                launch.task
            );
            counts.note(Seen::DependentLaunches);
        }
        if let Some(max) = job.array.as_ref().and_then(|array| array.max_running()) {
            let others = live.filter(|other| other.job().is_some_and(|(other, _)| other.id == job.id)).count();
            assert!(others < max as usize, "{} is one more than its array allows", launch.task);
            counts.note(Seen::CappedLaunches);
        }
    }
}
