//! Launching a framework's tasks on what it has been offered.

use std::sync::Arc;

use apportion_abi::{AccountId, AgentId, RequestId};
use apportion_types::{Command, GPUS, Resources, TaskReason, check_id, check_label};

use super::executor_gpus::GpuView;
use crate::frameworks::{Framework, FrameworkId};
use crate::ledger::{Bundle, Draw, Held, Pick, Tally, check_gpu_amount};
use crate::requests::Origin;
use crate::tasks::{NewTask, task_id_of};
use crate::volumes::check_mounts;
use crate::{Cluster, DrawOrder, Error, ExecutorSpec, Launch, Payload, TaskKind};

/// A task that a framework wants to launch.
#[derive(Debug, Clone, Default)]
pub struct TaskSpec {
    pub id: String,
    pub name: String,
    pub resources: Resources,
    /// With a payload, it may name no program.
    pub command: Command,
    /// It is launched first, unless it is running already.
    pub executor: Option<ExecutorSpec>,
    pub payload: Payload,
}

/// The offers of one accept, while its steps are taken.
pub(super) struct Accepted {
    pub(super) account: AccountId,
    pub(super) agent: AgentId,
    /// It is charged to nobody.
    pub(super) left: Bundle,
    /// One for each offer that answered a request and has not been used, the first offer's last.
    pub(super) requests: Vec<RequestId>,
}

/// Why tasks were not launched.
pub(super) enum Unlaunched {
    Invalid(String),
    /// What is left of the offers is not enough.
    Short(String),
    Dropped(TaskReason, String),
}

impl From<Error> for Unlaunched {
    fn from(error: Error) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl TaskSpec {
    fn check(&self) -> Result<(), Error> {
        check_id(&self.id).map_err(|error| error.at("task id"))?;
        check_label(&self.name).map_err(|error| error.at("name"))?;
        if self.payload.is_none() || !self.command.argv.is_empty() {
            self.command.check()?;
        }
        check_mounts(&self.command, &self.resources)?;
        if self.resources.iter().all(|entry| entry.terms.is_shared()) {
            return Err(Error::Invalid("a task must use some of at least one resource".to_owned()));
        }
        self.executor.iter().try_for_each(|it| check_id(&it.id).map_err(|error| error.at("executor id")))?;
        let all = || self.resources.iter().chain(self.executor.iter().flat_map(|executor| &executor.resources));
        let is_also_firm = |name: &str| all().any(|it| it.name == name && !it.terms.revocable);
        match all().find(|entry| entry.terms.revocable && is_also_firm(&entry.name)) {
            Some(entry) => Err(Error::Invalid(format!("a task's {} must be all revocable or not at all", entry.name))),
            None => Ok(()),
        }
    }
}

impl Cluster {
    /// Launches all of `tasks` or none. They share the executor of the first, if it has one.
    pub(super) fn launch_together(
        &mut self,
        from: &mut Accepted,
        tasks: &[TaskSpec],
        order: DrawOrder,
    ) -> Result<(), Unlaunched> {
        let (account, agent) = (from.account, from.agent);
        let framework = self.accounts[account].framework;
        for (index, task) in tasks.iter().enumerate() {
            task.check()?;
            if task.command.image.is_some() && self.agents[agent].spec.container_runtime.is_none() {
                return Err(Unlaunched::Invalid("this agent cannot run container images".into()));
            }
            if self.has_task_id(framework, &task.id) || tasks[..index].iter().any(|it| it.id == task.id) {
                return Err(Unlaunched::Invalid(
                    "this task id is in use, or its last update is not acknowledged".into(),
                ));
            }
        }
        let executor = tasks.first().and_then(|task| task.executor.as_ref());
        let running = executor.and_then(|executor| self.running_executor(framework, agent, &executor.id));
        let hosts_tasks = executor.is_some_and(|executor| executor.hosts_tasks);
        let mut view = running.filter(|_| hosts_tasks).map(Launch::gpu_view);
        let executor = executor.filter(|_| running.is_none());
        let wanted = executor.map(|it| &it.resources).into_iter().chain(tasks.iter().map(|task| &task.resources));
        let (mut bundles, left) = self.draw_together(from, wanted, order, view)?;
        if hosts_tasks && executor.is_some() {
            view = Some(self.settle_gpu_view(&mut bundles)?);
        }
        from.left = left;
        let mut bundles = bundles.into_iter();

        let mut launch = |cluster: &mut Self, id, spec: &TaskSpec, origin, kind| {
            let bundle = bundles.next().expect("one was drawn for each");
            cluster.book(account, &bundle, Held::Used);
            let shared = spec.resources.filtered(|entry| entry.terms.is_shared());
            let (name, command, payload) =
                (spec.name.as_str().into(), Arc::new(spec.command.clone()), spec.payload.clone());
            cluster.launch(NewTask { account, agent, bundle, shared, id, name, command, payload, origin, kind });
        };
        if let Some(ExecutorSpec { id, resources, volumes, payload, .. }) = executor.cloned() {
            let mut spec = TaskSpec { name: id.clone(), resources, payload, ..TaskSpec::default() };
            spec.command.volumes = volumes;
            launch(self, task_id_of(&id), &spec, Origin::default(), TaskKind::Executor(view.unwrap_or_default()));
        }
        for task in tasks {
            let served = from.requests.pop();
            let origin = served.map(|request| self.requests[request].origin).unwrap_or_default();
            launch(self, task.id.as_str().into(), task, origin, TaskKind::Framework);
            served.into_iter().for_each(|request| self.count_launch(request));
        }
        Ok(())
    }

    fn has_task_id(&self, framework: FrameworkId, id: &str) -> bool {
        let Framework { id: framework, tasks, unacknowledged, .. } = &self.frameworks[framework];
        tasks.contains_key(id)
            || unacknowledged.contains_key(id)
            || self.tasks.find_unreachable(framework, id).is_some()
    }

    /// A bundle for each of `wanted`, and what is then left of the offers. GPUs are only those in `view`, if any.
    fn draw_together<'a>(
        &self,
        from: &Accepted,
        wanted: impl Iterator<Item = &'a Resources>,
        order: DrawOrder,
        view: Option<GpuView>,
    ) -> Result<(Vec<Bundle>, Bundle), Unlaunched> {
        let (account, mut left) = (&self.accounts[from.account], from.left.clone());
        let pick = Pick { devices: 0, next_port: self.agents[from.agent].details.next_port };
        let draw = Draw { order, pick, ..self.draw_for(account.role) };
        let mut bundles = Vec::new();
        for resources in wanted {
            let gpus = resources.iter().filter(|entry| entry.name == GPUS).map(|entry| entry.value.quantity());
            gpus.chain(resources.quantities().get(GPUS)).try_for_each(check_gpu_amount)?;
            let is_listed =
                |volume| !self.shared_for(from.agent, &self.roles[account.role].name, |it| it == volume).is_empty();
            if let Some(volume) =
                resources.iter().find(|&it| it.terms.is_shared() && !(account.shared_aware && is_listed(it)))
            {
                return Err(Unlaunched::Invalid(format!("it asked for {volume}, which the offer does not have")));
            }
            view.map_or(Ok(()), |view| view.check_task(resources))?;
            let in_view = Draw { pick: Pick { devices: view.unwrap_or_default().0, ..pick }, ..draw };
            bundles.push(in_view.resources(&mut left, resources).map_err(|short| match view {
                // An exact draw that falls short is tried again, with reservations.
                Some(view) if order != DrawOrder::Exact && draw.resources(&mut left, resources).is_ok() => {
                    Unlaunched::Dropped(TaskReason::InvalidOffer, view.why_unavailable())
                }
                _ => Unlaunched::Short(format!("it {short}")),
            })?);
        }
        // The limit may have fallen since the offer was made, and the reclaimer may not have acted.
        let all = bundles.iter().flat_map(Bundle::iter).cloned().collect();
        if let Some((role, resource)) = self.broken_limit(account.role, &all, Tally::committed) {
            return Err(Unlaunched::Dropped(TaskReason::OverLimit, self.limit_cause(role, resource).to_string()));
        }
        Ok((bundles, left))
    }
}
