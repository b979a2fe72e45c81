//! Recording jobs, agents, quota and policies, if the operator has asked for that.

use std::io;
use std::path::Path;
use std::time::Duration;

use apportion_core::{AgentInfo, AgentState, Effect, Launch, PolicyKind, Quota, RoleInfo, SubmittedJob, TaskInfo};
use apportion_recording::{self as recorded, Event, RoleRules, Writer};
use apportion_types::{Array, Role, TaskState};

use super::Driver;

impl Driver {
    /// Must come before any agent or job does.
    pub fn record_to(&mut self, path: &Path) -> io::Result<()> {
        self.recording = Some(Writer::open(path, self.cluster.now().as_millis())?);
        self.record_policies();
        self.cluster.view().roles().into_iter().for_each(|role| self.record(|| Some(role_event(role))));
        Ok(())
    }

    pub(super) fn record_policies(&self) {
        self.record(|| {
            let [allocator, placer, reclaimer] = PolicyKind::ALL.map(|kind| {
                let plugin = self.policy_manager().in_force(kind);
                let (code, settings) = (plugin.code(), plugin.settings().clone());
                let digest = (!code.is_shipped()).then(|| code.digest().to_owned());
                recorded::Policy { source: code.origin().to_owned(), digest, settings }
            });
            let placeholder_timeout_ms = millis(self.cluster.config().placeholder_timeout);
            Some(Event::Policies(Box::new(recorded::Policies { allocator, placer, reclaimer, placeholder_timeout_ms })))
        });
    }

    pub(crate) fn record_role(&self, role: &Role) {
        self.record(|| Some(role_event(self.cluster.view().role(role))));
    }

    pub(super) fn record_agent(&self, id: &str) {
        self.record(|| agent_event(self.cluster.view().agent(id)?));
    }

    pub(super) fn record_job(&self, job: &SubmittedJob) {
        self.record(|| Some(job_event(job)));
    }

    pub(super) fn record_effect(&self, effect: &Effect) {
        match effect {
            // Its front end knows when work really arrived, and records that.
            _ if self.cluster.config().mirrored.is_some() => {}
            Effect::AgentLost { agent, .. } => self.record(|| Some(Event::AgentLeft { id: agent.to_string() })),
            // An executor may hold nothing, and then makes no difference to a policy.
            Effect::TaskChanged(task) if !task.launch.resources.is_empty() => self.record_task(task),
            _ => {}
        }
    }

    fn record_task(&self, TaskInfo { launch, state, reason, .. }: &TaskInfo) {
        if *state == TaskState::Staging && reason.is_none() {
            self.record(|| launch.job().is_none().then(|| framework_job_event(launch)));
            self.record(|| {
                let (job, index) = job_and_index(launch);
                let (agent, hostname) = (Some(launch.agent.id.to_string()), Some(launch.agent.hostname.clone()));
                Some(Event::TaskStarted { job, index, agent, hostname })
            });
        } else if state.is_terminal() {
            self.record(|| {
                let (job, index) = job_and_index(launch);
                Some(Event::TaskEnded { job, index, state: state.to_string() })
            });
        }
    }

    pub fn is_recording(&self) -> bool {
        self.recording.is_some()
    }

    /// Adds to the recording. `event` is called only if there is one.
    pub fn record(&self, event: impl FnOnce() -> Option<Event>) {
        if let Some(writer) = &self.recording
            && let Some(event) = event()
        {
            writer.record(self.cluster.now().as_millis(), event);
        }
    }
}

fn role_event(RoleInfo { name, weight, quota: Quota { guarantee, limit }, .. }: RoleInfo) -> Event {
    Event::Role(RoleRules { role: name, weight, guarantee, limit })
}

fn agent_event(AgentInfo { spec, state, drain, total, .. }: AgentInfo) -> Option<Event> {
    Some(Event::Agent(recorded::Agent {
        state: match state {
            AgentState::Active => recorded::AgentState::Active,
            AgentState::Deactivated | AgentState::Unhealthy => recorded::AgentState::Deactivated,
            // A replay kills the tasks of an agent that is draining.
            AgentState::Draining if drain.is_some_and(|drain| drain.lets_finish) => recorded::AgentState::Deactivated,
            AgentState::Draining | AgentState::Drained => recorded::AgentState::Draining,
            AgentState::Unreachable | AgentState::Gone => return None,
        },
        id: spec.id.to_string(),
        hostname: spec.hostname.clone(),
        resources: total.filtered(|entry| !entry.terms.revocable),
        attributes: spec.attributes.to_string(),
    }))
}

fn job_event(job: &SubmittedJob) -> Event {
    let demand = &job.demand;
    Event::Job(Box::new(recorded::Job {
        id: job.id.clone(),
        name: job.name.to_string(),
        role: demand.role.clone(),
        size: demand.size.clone(),
        count: demand.count,
        priority: demand.priority,
        gang: demand.gang,
        constraints: demand.constraints.iter().map(ToString::to_string).collect(),
        estimate_ms: job.estimate().map(millis),
        revocable: demand.revocable.iter().cloned().collect(),
        owner: Some(job.owner.to_string()).filter(|owner| !owner.is_empty()),
        labels: job.labels.clone(),
        time_limit_ms: job.command.time_limit.map(millis),
        max_running: job.array.as_ref().and_then(Array::max_running),
        after: job.after.iter().map(|dependency| dependency.job.clone()).collect(),
        retries: (job.retries > 0).then_some(job.retries),
        service: job.service,
        together: job.affinity.together.clone(),
        apart: job.affinity.apart.clone(),
        framework: None,
    }))
}

/// A framework keeps its queue to itself, so its task is a job that arrives as it is launched.
fn framework_job_event(launch: &Launch) -> Event {
    let revocable = launch.resources.iter().filter(|entry| entry.terms.revocable);
    Event::Job(Box::new(recorded::Job {
        id: job_and_index(launch).0,
        name: launch.task.to_string(),
        role: launch.role.clone(),
        size: launch.resources.quantities(),
        count: 1,
        revocable: revocable.map(|entry| entry.name.clone()).collect(),
        owner: Some(launch.owner.to_string()).filter(|owner| !owner.is_empty()),
        time_limit_ms: launch.command.time_limit.map(millis),
        framework: Some(launch.framework.to_string()),
        ..recorded::Job::default()
    }))
}

/// A framework may use a task's id again, so the launch's number is part of the job's id.
fn job_and_index(launch: &Launch) -> (String, u32) {
    let of_framework = || (format!("{}/{}/{}", launch.framework, launch.task, launch.id), 0);
    launch.job().map_or_else(of_framework, |(job, index)| (job.id.clone(), index))
}

fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}
