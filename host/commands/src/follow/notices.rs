//! What is worth saying about a task whose output is being followed.

use apportion_proto::convert;
use apportion_proto::v1::{self, TaskReason, TaskState};
use apportion_views::state_name;

use super::has_ended;

/// A line about a live task that is in danger, or is out of it again.
pub(super) fn warning(task: &v1::Task) -> Option<String> {
    let news = match (task.state(), task.reason()) {
        (TaskState::Unreachable, _) => "is unreachable",
        (TaskState::Running, TaskReason::Preempted) => "is about to be preempted",
        (TaskState::Running, TaskReason::Spared) => "is no longer to be preempted",
        (TaskState::Running, TaskReason::AgentReturned) => "is reachable again",
        _ => return None,
    };
    Some(line(task, news))
}

/// A line about any ending other than the process's own exit, which speaks for itself unless the task runs again.
pub(super) fn abnormal_ending(task: &v1::Task) -> Option<String> {
    let says_no_more = |code| task.message.is_empty() || task.message == format!("exited with code {code}");
    let just_exited = task.state() == TaskState::Failed && task.exit_code.is_some_and(says_no_more);
    if !has_ended(task) || ((task.state() == TaskState::Finished || just_exited) && !task.requeued) {
        return None;
    }
    let ending = match (task.state(), task.reason()) {
        (TaskState::Killed, TaskReason::Preempted) => "was preempted",
        (TaskState::Killed, TaskReason::AgentDraining) => "was drained",
        (TaskState::TimedOut, _) => "timed out",
        (TaskState::Dropped, _) if task.requeued => "could not start",
        _ => &state_name(convert::read_task_state(task.state)),
    };
    Some(line(task, &format!("{ending}{}", if task.requeued { ", and will run again" } else { "" })))
}

fn line(task: &v1::Task, news: &str) -> String {
    let separator = if task.message.is_empty() { "" } else { ": " };
    format!("task {} {news}{separator}{}", task.id, task.message)
}
