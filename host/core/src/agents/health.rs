//! Agents that cannot start tasks. They are given none, so that one bad machine does not swallow the queue.

use std::time::Duration;

use apportion_abi::AgentId;

use crate::cluster::Timer;
use crate::{Cluster, Effect, Time};

const MAX_CAUSE_BYTES: usize = 512;

/// How long an agent gets no work after it has dropped a launch without reporting a problem.
const PAUSE_AFTER_DROP: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(crate) struct Problem {
    pub(crate) cause: String,
    is_stopping: bool,
    /// When it is taken to be over, if the master has inferred it. One that the agent reports lasts until withdrawn.
    pub(super) until: Option<Time>,
}

impl Cluster {
    /// Takes what an agent says of its own health.
    pub(super) fn report_problem(&mut self, id: AgentId, cause: Option<String>, is_stopping: bool) {
        let is_inferred = self.agents[id].details.problem.as_ref().is_some_and(|problem| problem.until.is_some());
        if cause.is_some() || !is_inferred {
            self.set_problem(id, cause.map(|cause| Problem { cause, is_stopping, until: None }));
        }
    }

    /// A dropped task waits again, and without a pause it would be sent straight back.
    pub(crate) fn pause_after_drop(&mut self, id: AgentId, why: &str) {
        if self.agents[id].details.problem.is_none() {
            let (cause, until) = (format!("it could not start a task: {why}"), Some(self.now + PAUSE_AFTER_DROP));
            self.set_problem(id, Some(Problem { cause, is_stopping: false, until }));
        }
    }

    pub(crate) fn set_problem(&mut self, id: AgentId, mut problem: Option<Problem>) {
        problem.iter_mut().for_each(|it| it.cause.truncate(it.cause.floor_char_boundary(MAX_CAUSE_BYTES)));
        let (cause, until) = problem.as_ref().map(|it| (it.cause.clone(), it.until)).unzip();
        let is_stopping = problem.as_ref().is_some_and(|it| it.is_stopping);
        let former = std::mem::replace(&mut self.agents[id].details.problem, problem);
        self.cancel(former.as_ref().and_then(|it| it.until), Timer::Health(id));
        self.timers.extend(until.flatten().map(|until| (until, Timer::Health(id))));
        if former.map(|it| it.cause) != cause {
            let agent = self.agents[id].spec.id.clone();
            self.effects.push(Effect::AgentHealthChanged { agent, problem: cause, is_stopping });
            self.review_activity(id);
        }
    }
}
