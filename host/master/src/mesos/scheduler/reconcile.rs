//! Answering a scheduler that asks about its tasks.

use std::time::Duration;

use apportion_core::{AgentState, Effect, Error, TaskStatus};
use apportion_mesos::v1::scheduler::call::reconcile::Task;
use apportion_mesos::v1::{self, TaskState};

use crate::driver::Driver;

/// How long after the master's start the agents of an earlier master may still be on their way back.
const RETURN_TIME: Duration = Duration::from_secs(15);

impl Driver {
    /// With no tasks, it answers for all that are live.
    pub(super) fn reconcile_mesos_tasks(&mut self, framework: &str, asked: &[Task]) -> Result<(), Error> {
        let ids: Vec<_> = asked.iter().map(|task| task.task_id.value.clone()).collect();
        self.cluster.reconcile(framework, &ids)?;
        // There is one for each task, in order.
        for (index, effect) in self.cluster.take_effects().into_iter().enumerate() {
            let Effect::Status(update) = effect else {
                self.carry_out(effect);
                continue;
            };
            let answer = match update.agent {
                Some(_) => Some(self.known_task(update)),
                None => self.unknown_task(&update, asked.get(index).and_then(|task| task.agent_id.clone())),
            };
            if let Some((session, answer)) = self.mesos.sessions.get(framework).zip(answer) {
                session.send_update(answer);
            }
        }
        Ok(())
    }

    fn known_task(&self, mut update: TaskStatus) -> v1::TaskStatus {
        // An answer must not overtake the updates that are queued.
        if let Some(session) = self.mesos.sessions.get(&update.framework)
            && session.updates.contains_key(&update.task)
            && let Some(sent) = session.visible(self.cluster.unacknowledged_of(&update.framework, &update.task)).next()
        {
            update.state = sent.state;
        }
        let mut answer = self.describe_own(&update);
        if let Some(last) = self.mesos.histories.get(update.launch_id).and_then(|history| history.statuses.last()) {
            let v1::TaskStatus { healthy, check_status, labels, container_status, unreachable_time, .. } = last.clone();
            answer = v1::TaskStatus { healthy, check_status, labels, container_status, unreachable_time, ..answer };
        }
        answer
    }

    /// `None` if it is too early to say.
    fn unknown_task(&self, update: &TaskStatus, agent_id: Option<v1::AgentId>) -> Option<v1::TaskStatus> {
        let state = match agent_id.as_ref().map(|id| id.value.as_str()) {
            Some(agent) if self.cluster.agent_spec(agent).is_some() => TaskState::TaskGone,
            agent => match agent.and_then(|agent| self.cluster.agent(agent)).map(|agent| agent.state) {
                Some(AgentState::Unreachable) => TaskState::TaskUnreachable,
                Some(AgentState::Gone) => TaskState::TaskGoneByOperator,
                None if self.may_have_tasks_to_come(&update.framework) => return None,
                _ => TaskState::TaskUnknown,
            },
        };
        Some(v1::TaskStatus { state: state.into(), agent_id, ..self.describe_own(update) })
    }

    /// A master that has lost its store has no list of agents, so only time tells that all are back.
    fn may_have_tasks_to_come(&self, framework: &str) -> bool {
        self.cluster.now() < self.started_at() + RETURN_TIME
            && self.mesos.frameworks.get(framework).is_some_and(|known| known.is_inherited)
    }
}
