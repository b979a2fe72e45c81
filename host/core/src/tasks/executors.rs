//! Executors: processes of a framework's own that run its tasks on one agent.
//!
//! In the books an executor is a task, which starts with the first task that names it and ends when its
//! agent says so. Its framework gets no updates for it, and no policy is told of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use apportion_abi::AgentId;
use apportion_types::{EXECUTOR_PREFIX, Invalid, Resources, check_id};

use super::Payload;
use crate::frameworks::FrameworkId;
use crate::{Cluster, Error, GpuView, Launch, TaskKind};

#[derive(Debug, Clone, Default)]
pub struct ExecutorSpec {
    pub id: String,
    /// Charged once, on top of its tasks'. It may be empty.
    pub resources: Resources,
    /// As in [`Command::volumes`](apportion_types::Command::volumes).
    pub volumes: BTreeMap<String, String>,
    /// Whether its tasks run in its own process or as its children, and so see the GPUs that it started with.
    pub hosts_tasks: bool,
    pub payload: Payload,
}

impl Launch {
    /// Its id as an executor, if it is one.
    pub fn executor_id(&self) -> Option<&str> {
        executor_id(&self.task).filter(|_| matches!(self.kind, TaskKind::Executor(_)))
    }

    pub(crate) fn gpu_view(&self) -> GpuView {
        if let TaskKind::Executor(view) = self.kind { view } else { GpuView::default() }
    }
}

impl TaskKind {
    /// The kind of a task of which only the id is known.
    pub(crate) fn of_id(id: &str, gpus: GpuView) -> Self {
        executor_id(id).map_or(Self::Framework, |_| Self::Executor(gpus))
    }
}

/// The executor's own id, if this is an executor's task id.
pub fn executor_id(task_id: &str) -> Option<&str> {
    task_id.strip_prefix(EXECUTOR_PREFIX)
}

/// Checks the id of a task or an executor, as an agent gives it.
pub fn check_task_id(id: &str) -> Result<(), Invalid> {
    check_id(executor_id(id).unwrap_or(id)).map_err(|error| error.at("task id"))
}

pub(crate) fn task_id_of(executor: &str) -> Arc<str> {
    format!("{EXECUTOR_PREFIX}{executor}").into()
}

impl Cluster {
    pub(crate) fn running_executor(&self, framework: FrameworkId, agent: AgentId, id: &str) -> Option<&Launch> {
        self.frameworks[framework].executors.get(&(agent, task_id_of(id))).map(|&id| &**self.tasks[id].launch)
    }

    /// A framework's executors on one agent, by id.
    pub fn executors(&self, framework: &str, agent: &str) -> Vec<Arc<Launch>> {
        let Some((framework, &agent)) = self.frameworks.find(framework).zip(self.agents_by_id.get(agent)) else {
            return Vec::new();
        };
        let from = self.frameworks[framework].executors.range((agent, "".into())..);
        from.take_while(|((other, _), _)| *other == agent).map(|(_, &id)| self.tasks[id].launch.clone()).collect()
    }

    /// Starts to stop an executor, and with it its tasks.
    pub fn shut_down_executor(&mut self, framework: &str, agent: &str, id: &str) -> Result<(), Error> {
        let executors = &self.frameworks[self.frameworks.caller(framework)?].executors;
        let found = executors.get(&(self.find_agent(agent)?, task_id_of(id))).copied();
        self.kill(found.ok_or_else(|| Error::NotFound(format!("there is no executor {id:?} on {agent:?}")))?);
        Ok(())
    }
}
