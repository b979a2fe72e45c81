//! Agents arriving and coming back.

use std::sync::Arc;

use apportion_abi::AgentId;
use apportion_types::{GPUS, Resources, Role, TaskState, check_id, check_label};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{Agent, AgentSpec, Departure, Details, Duty, Report};
use crate::arena::sorted;
use crate::cluster::Timer;
use crate::filters::AgentFilters;
use crate::ledger::Bundle;
use crate::tasks::Loss;
use crate::{Cluster, Effect, Error, GpuShare, Payload, RescindCause, check_task_id};

#[derive(Debug, Clone, Default)]
pub struct Registration {
    pub spec: AgentSpec,
    /// With every operation that is not acknowledged.
    pub report: Report,
    pub tasks: Vec<KnownTask>,
}

/// A task that is alive on an agent, or has updates that are not yet acknowledged.
#[derive(Debug, Clone)]
pub struct KnownTask {
    pub launch_id: u64,
    pub framework: String,
    pub id: String,
    pub name: String,
    pub role: Role,
    pub resources: Resources,
    pub gpus: Vec<GpuShare>,
    pub state: TaskState,
    pub payload: Payload,
    /// The Unix user that it was launched as, which decides who may kill it and read its output.
    pub user: Option<String>,
}

impl Registration {
    /// The registration of an agent with no tasks and no operations.
    pub fn new(spec: AgentSpec, total: Resources) -> Self {
        Self { spec, report: Report { total, ..Report::default() }, ..Self::default() }
    }

    fn check(&self) -> Result<(), Error> {
        check_id(&self.spec.id).map_err(|error| error.at("agent id"))?;
        check_label(&self.spec.hostname).map_err(|error| error.at("hostname"))?;
        check_label(&self.spec.address).map_err(|error| error.at("address"))?;
        check_label(&self.spec.incarnation).map_err(|error| error.at("incarnation"))?;
        check_label(&self.spec.journal).map_err(|error| error.at("journal id"))?;
        check_label(&self.spec.boot).map_err(|error| error.at("boot id"))?;
        check_label(&self.spec.version).map_err(|error| error.at("version"))?;
        check_label(&(self.spec.enforces.join(",") + &self.spec.isolation)).map_err(|error| error.at("isolation"))?;
        self.report.check()?;

        let total = self.report.total.quantities();
        let mut launches = FxHashSet::default();
        for task in &self.tasks {
            let refuse = |cause: &str| Error::Invalid(format!("the task {:?} {cause}", task.id));
            check_id(&task.framework).map_err(|error| error.at("a task's framework id"))?;
            check_task_id(&task.id)?;
            check_label(&task.name).map_err(|error| error.at("task name"))?;
            task.user.as_deref().map_or(Ok(()), check_label).map_err(|error| error.at("a task's user"))?;
            if !launches.insert(task.launch_id) {
                return Err(refuse("has the launch id of another"));
            }
            if matches!(task.state, TaskState::Unreachable | TaskState::Gone) {
                return Err(refuse("has a state that only the master can give"));
            }
            if task.resources.iter().filter_map(|entry| entry.reserved_for()).any(|role| !task.role.is_within(role)) {
                return Err(refuse("uses another role's reservation"));
            }
            // After an operation has failed, a faithful agent may run more than fits together, or on these
            // terms. The surplus is killed, where a refusal would shut the agent out for good.
            let firm = task.resources.filtered(|entry| !entry.terms.revocable);
            if !task.state.is_terminal() && !total.covers(&firm.quantities()) {
                return Err(refuse("does not fit the agent's resources"));
            }
        }
        Ok(())
    }
}

impl Cluster {
    /// Adds an agent, or takes one back. Its tasks and operations are squared with those that the master knows.
    pub fn register_agent(&mut self, registration: Registration) -> Result<(), Error> {
        self.check_not_mirror()?;
        registration.check()?;
        let Registration { spec, report, tasks } = registration;
        self.absentees.check_not_gone(&spec.id)?;
        let spec = self.with_overrides(spec)?;
        let known = self.agents_by_id.get(&spec.id).copied();
        let replaced = known.map(|id| self.agents[id].details.total.clone()).unwrap_or_default();
        self.admit_total(&report.total, &replaced)?;

        let same = known.filter(|_| self.catalog.can_succeed(&replaced, &report.total));
        if let Some(id) = known.filter(|_| same.is_none()) {
            // Tasks that have outlived the agent's restart must not be called lost, since they are taken back.
            let has_survivors = tasks.iter().any(|task| self.agents[id].tasks.contains_key(&task.launch_id));
            let removal = Departure::Removed("its agent came back with other GPUs, or a resource of another type");
            self.drop_agent(id, if has_survivors { Departure::Unreachable } else { removal });
        }
        let absentee = self.take_absentee(&spec.id);
        let duty = absentee.as_ref().map(|absentee| absentee.duty.clone()).unwrap_or_default();
        let id = match same {
            Some(id) => self.readmit_agent(id, spec, &tasks),
            None => self.insert_agent(spec, &report.total, duty),
        };

        let is_new = |task: &KnownTask| !self.agents[id].tasks.contains_key(&task.launch_id);
        let (new, known): (Vec<_>, Vec<_>) = tasks.into_iter().partition(is_new);
        let operations = self.square_operations(id, &report);
        self.agents[id].details.version = report.version;
        self.set_total(id, report.total, &new);
        self.resend_to(id, &known);
        known.iter().for_each(|task| self.catch_up_with(id, task));
        self.adopt_all(id, new, absentee, same.is_none());
        self.adopt_operations(id, operations);
        self.report_problem(id, report.problem, report.is_stopping);
        self.review_duty(id);
        Ok(())
    }

    /// It has nothing until its total is set.
    pub(crate) fn insert_agent(&mut self, spec: AgentSpec, total: &Resources, duty: Duty) -> AgentId {
        let id = self.agents.insert(Agent {
            free: Bundle::default().into(),
            offers: SmallVec::new(),
            filters: AgentFilters::default(),
            is_active: false.into(),
            has_gpus: total.iter().any(|resource| resource.name == GPUS),
            is_watched: false,
            tasks: FxHashMap::default(),
            spec: Arc::new(spec).into(),
            details: Box::new(Details { duty: duty.into(), ..Details::default() }),
        });
        self.agents_by_id.insert(self.agents[id].spec.id.clone(), id);
        self.selectors.evaluate_agent(id, &self.agents[id]);
        id
    }

    fn readmit_agent(&mut self, id: AgentId, spec: AgentSpec, reported: &[KnownTask]) -> AgentId {
        self.rescind_offers_on(id, &RescindCause::AgentGone);
        let former = self.agents[id].spec.clone();
        let may_have_forgotten = spec.may_have_forgotten(&former);
        self.replace_spec(id, spec);
        let deadline = self.agents[id].details.away_until.take();
        self.cancel(deadline, Timer::Agent(id));

        let launches: FxHashSet<_> = reported.iter().map(|task| task.launch_id).collect();
        for task in reported {
            self.settle_superseded(id, task);
        }
        for task_id in sorted(self.agents[id].tasks.values()) {
            let task = &self.tasks[task_id];
            let was_started = *task.state != TaskState::Staging;
            // Any other launch never arrived, and is sent again.
            if !launches.contains(&task.launch.id) && (may_have_forgotten || was_started || task.kill.is_some()) {
                let loss = Loss::of_missing(&task.launch, was_started, &former, &self.agents[id].spec);
                self.lose_task(task_id, loss);
            }
        }
        id
    }

    /// Constraints decide only where a task starts, so those that run stay, whatever the agent is now called.
    pub(crate) fn replace_spec(&mut self, id: AgentId, spec: AgentSpec) {
        let agent = &self.agents[id];
        let is_alike = (&agent.spec.hostname, &agent.spec.attributes, &agent.spec.container_runtime)
            == (&spec.hostname, &spec.attributes, &spec.container_runtime);
        *self.agents.edit(id, |agent| &mut agent.spec) = Arc::new(spec);
        if is_alike {
            return;
        }
        self.selectors.evaluate_agent(id, &self.agents[id]);
        self.drop_unmatched_placeholders_on(id);
        // Whoever declined the agent may want it now.
        self.drop_filters_on(id);
    }

    /// Repeats the launches that never arrived, and the kills.
    fn resend_to(&mut self, id: AgentId, arrived: &[KnownTask]) {
        let arrived: FxHashSet<_> = arrived.iter().map(|task| task.launch_id).collect();
        let mut tasks: Vec<_> = self.agents[id].tasks.iter().map(|(&launch, &task)| (launch, task)).collect();
        tasks.sort_unstable();
        for (launch, task) in tasks {
            if !arrived.contains(&launch) {
                self.effects.push(Effect::Launch(self.tasks[task].launch.clone()));
            } else {
                self.resend_kill(task);
            }
            self.send_time_limit(task);
        }
    }

    /// The agent's connection has closed. Its tasks are kept for [`Config::agent_timeout`](crate::Config).
    pub fn disconnect_agent(&mut self, id: &str) -> Result<(), Error> {
        let id = self.find_agent(id)?;
        if self.agents[id].is_connected() {
            let until = self.now + self.config.agent_timeout;
            self.agents[id].details.away_until = Some(until);
            self.timers.insert((until, Timer::Agent(id)));
            self.set_load(id, None);
            self.review_duty(id);
        }
        Ok(())
    }
}
