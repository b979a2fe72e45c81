//! Finding and killing the jobs and tasks that operators name.

use std::collections::BTreeSet;
use std::sync::Arc;

use apportion_access::Caller;
use apportion_core::{AgentSpec, Error, JOBS_FRAMEWORK, Launch, Page, Paging, Selection, TaskInfo};
use apportion_types::{TaskState, check_id};
use tracing::info;

use super::Driver;
use super::jobs::is_of;

/// How many frameworks an error names when a task's id is ambiguous.
const MAX_OWNERS_NAMED: usize = 5;

#[derive(Debug)]
pub enum Killed {
    Job { id: String, already_ended: bool },
    Task { id: Arc<str>, already_ended: bool },
}

#[derive(Debug)]
pub struct TaskList {
    pub tasks: Page<TaskInfo>,
    /// How many of a job's tasks have left the history.
    pub forgotten: u32,
}

impl Driver {
    /// The tasks of the job with this id or name, else those with this id. With no id, all of them.
    pub fn list_tasks(
        &self,
        asker: &str,
        id: Option<&str>,
        selection: &Selection<TaskState>,
        paging: &Paging,
    ) -> Result<TaskList, Error> {
        let view = self.cluster.view();
        let Some(id) = id else {
            return Ok(TaskList { tasks: view.select_tasks(selection, paging, |_| true), forgotten: 0 });
        };
        if let Some(job) = self.cluster.job_for(asker, id) {
            let forgotten = job.launched.saturating_sub(view.count_tasks(is_of(&job)) as u32);
            return Ok(TaskList { tasks: view.select_tasks(selection, paging, is_of(&job)), forgotten });
        }
        let is_named = |launch: &Launch| *launch.task == *id || belongs_to_job(launch, id);
        let tasks = view.select_tasks(selection, paging, is_named);
        if tasks.items.is_empty() && view.count_tasks(is_named) == 0 {
            return Err(view.no_job_or_task(id));
        }
        Ok(TaskList { tasks, forgotten: 0 })
    }

    /// Starts to stop the job with this id or name, or else the task with this id.
    pub fn kill(&mut self, caller: &Caller, framework: Option<&str>, id: &str) -> Result<Killed, Error> {
        if framework.is_none_or(|framework| framework == JOBS_FRAMEWORK)
            && let Some((id, already_ended)) = self.kill_job(caller, id)?
        {
            if !already_ended {
                info!(job = id, by = caller.name(), "job killed");
            }
            return Ok(Killed::Job { id, already_ended });
        }
        let TaskInfo { launch, state, .. } =
            self.find_task(framework, id)?.ok_or_else(|| self.cluster.view().no_job_or_task(id))?;
        self.check_task(caller, &launch)?;
        if !state.is_terminal() {
            self.cluster.kill_task(&launch.framework, &launch.task)?;
            info!(
                framework = launch.framework.as_ref(),
                task = launch.task.as_ref(),
                by = caller.name(),
                "task killed"
            );
        }
        Ok(Killed::Task { id: launch.task.clone(), already_ended: state.is_terminal() })
    }

    /// The job's id and whether it had already ended, or `None` if there is no trace of such a job.
    fn kill_job(&mut self, caller: &Caller, id_or_name: &str) -> Result<Option<(String, bool)>, Error> {
        if self.cluster.job(id_or_name).is_some() {
            let job = self.job_of(caller, id_or_name)?;
            self.cluster.kill_job(&job.job.id)?;
            return Ok(Some((job.job.id.clone(), job.state.has_ended())));
        }
        let tasks = self.cluster.view().tasks(|launch| belongs_to_job(launch, id_or_name));
        tasks.iter().try_for_each(|task| self.check_task(caller, &task.launch))?;
        let mut already_ended = true;
        for task in tasks.iter().filter(|task| !task.state.is_terminal()) {
            already_ended = false;
            // This fails only for a stray, which is being killed already.
            let _ = self.cluster.kill_task(JOBS_FRAMEWORK, &task.launch.task);
        }
        Ok((!tasks.is_empty()).then(|| (id_or_name.to_owned(), already_ended)))
    }

    /// A task's framework, and its agent as last heard from, since a restart can change the address. A
    /// caller who knows both can reach a task that has left the history.
    pub fn locate_task(
        &self,
        caller: &Caller,
        framework: Option<&str>,
        id: &str,
        agent: &str,
    ) -> Result<(Arc<str>, Arc<AgentSpec>), Error> {
        self.cluster.check_not_mirror()?;
        if let Some((framework, agent)) = framework.zip(self.cluster.agent_spec(agent)) {
            check_id(framework).map_err(|error| error.at("framework id"))?;
            check_id(id).map_err(|error| error.at("task id"))?;
            self.check_task_by_id(caller, framework, id)?;
            return Ok((framework.into(), agent.clone()));
        }
        let task = self.find_task(framework, id)?.ok_or_else(|| Error::NotFound(format!("there is no task {id:?}")))?;
        self.check_task(caller, &task.launch)?;
        let agent = self.cluster.agent_spec(&task.launch.agent.id).unwrap_or(&task.launch.agent).clone();
        Ok((task.launch.framework.clone(), agent))
    }

    /// The newest task with this id. The framework may be left out if only one has such a task.
    fn find_task(&self, framework: Option<&str>, id: &str) -> Result<Option<TaskInfo>, Error> {
        if let Some(framework) = framework {
            return Ok(self.cluster.task(framework, id));
        }
        let mut tasks = self.cluster.view().tasks(|launch| *launch.task == *id);
        let owners: BTreeSet<&str> = tasks.iter().map(|task| &*task.launch.framework).collect();
        if owners.len() > 1 {
            let (count, named) = (owners.len(), Vec::from_iter(owners.into_iter().take(MAX_OWNERS_NAMED)).join(", "));
            return Err(Error::Conflict(format!("{count} frameworks have a task {id:?}; name one, such as {named}")));
        }
        Ok(tasks.pop())
    }
}

/// Goes by the task's id, which is all that is left of its job after a restart.
fn belongs_to_job(launch: &Launch, job: &str) -> bool {
    *launch.framework == *JOBS_FRAMEWORK && launch.task.rsplit_once('.').is_some_and(|(own, _index)| own == job)
}
