//! Telling agents to kill tasks.

use std::sync::Arc;
use std::time::Duration;

use apportion_abi::TaskId;
use apportion_types::TaskReason;

use super::Task;
use crate::arena::sorted;
use crate::ledger::Held;
use crate::{Cluster, Effect, Error};

/// An order to kill a task.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Kill {
    /// Replaces the task's own grace period.
    pub(crate) grace: Option<Duration>,
    /// Why, if it was the master's idea. A job may run such a task again.
    pub(crate) evicted_for: Option<TaskReason>,
}

impl Kill {
    pub(crate) fn eviction(reason: TaskReason) -> Self {
        Self { grace: None, evicted_for: Some(reason) }
    }

    /// The first reason for an eviction stands, unless somebody asks for the task's end.
    pub(super) fn followed_by(self, later: Self) -> Self {
        Self { grace: later.grace.or(self.grace), evicted_for: later.evicted_for.and(self.evicted_for) }
    }
}

impl Cluster {
    /// Starts to stop a task. Its resources come back when its agent says that it has ended. One that is
    /// unreachable is killed if it comes back.
    pub fn kill_task(&mut self, framework: &str, task: &str) -> Result<(), Error> {
        self.kill_task_with_grace(framework, task, None)
    }

    /// As [`Cluster::kill_task`], with a grace period in place of the task's own.
    pub fn kill_task_with_grace(&mut self, framework: &str, task: &str, grace: Option<Duration>) -> Result<(), Error> {
        self.check_not_mirror()?;
        let missing = || Error::NotFound(format!("the framework {framework:?} has no live task {task:?}"));
        let framework = &self.frameworks[self.frameworks.find(framework).ok_or_else(missing)?];
        let kill = Kill { grace, evicted_for: None };
        match framework.tasks.get(task) {
            Some(&id) => self.order_kill(id, kill),
            None => {
                let launch = self.tasks.find_unreachable(&framework.id, task).ok_or_else(missing)?.launch.clone();
                self.kill_unreachable(&launch, kill);
            }
        }
        Ok(())
    }

    /// Kills a task that nobody wants any more.
    pub(crate) fn kill(&mut self, id: TaskId) {
        self.order_kill(id, Kill::default());
    }

    /// Kills a task that is in the way. The rest of its gang, if it has one, is stopped with it.
    pub(crate) fn evict(&mut self, id: TaskId, reason: TaskReason) {
        let is_first_order = self.tasks[id].kill.is_none();
        self.order_kill(id, Kill::eviction(reason));
        let Task { launch, account, origin, .. } = &self.tasks[id];
        if let Some((job, _)) = launch.job().filter(|_| is_first_order) {
            self.interrupt_gang(job.serial);
        } else if is_first_order && origin.gang && reason == TaskReason::Preempted {
            // A framework looks after its own gangs, but a reclaimer has counted on the room of every member.
            let tasks = self.frameworks[self.accounts[*account].framework].tasks.values();
            let members =
                tasks.filter(|&&it| self.tasks[it].origin.serial == origin.serial && self.tasks[it].kill.is_none());
            sorted(members).into_iter().for_each(|member| self.order_kill(member, Kill::eviction(reason)));
        }
    }

    /// Evicts a job's task whose resources its agent turns out not to have. It stays in the books, holding
    /// nothing, because its job may run it again only once it is known to be dead.
    pub(crate) fn evict_misfit(&mut self, id: TaskId) {
        self.unmark_victim(id);
        let launch = Arc::make_mut(self.tasks.live.edit(id, |task| &mut task.launch));
        (launch.resources, launch.gpus) = Default::default();
        let bundle = std::mem::take(self.tasks.live.edit(id, |task| &mut task.bundle));
        let Task { account, agent, .. } = self.tasks[id];
        self.effects.push(Effect::TaskChanged(self.tasks[id].info()));
        self.user_history.count(&self.tasks[id].launch.owner, &bundle, -1);
        self.unbook(account, &bundle, Held::Used);
        self.free(agent, bundle);
        self.evict(id, TaskReason::AgentRemoved);
    }

    pub(crate) fn order_kill(&mut self, id: TaskId, kill: Kill) {
        let order = self.tasks.live.edit(id, |task| &mut task.kill);
        *order = Some(order.map_or(kill, |earlier| earlier.followed_by(kill)));
        self.resend_kill(id);
    }

    /// Sends the order to kill a task, if there is one.
    pub(crate) fn resend_kill(&mut self, id: TaskId) {
        let task = &self.tasks[id];
        let Some(Kill { grace, evicted_for }) = *task.kill else { return };
        let of_drain = self.agents[task.agent].details.duty.drain().and_then(|drain| drain.max_grace);
        // A victim must be gone before the placeholder that waits for it times out.
        let of_victim = (evicted_for == Some(TaskReason::Preempted)).then(|| self.config.placeholder_timeout / 2);
        let max_grace = of_drain.into_iter().chain(of_victim).min();
        self.effects.push(Effect::Kill { launch: task.launch.clone(), grace, max_grace });
    }
}
