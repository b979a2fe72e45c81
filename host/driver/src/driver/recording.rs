//! Recording jobs, agents and quota, if the operator has asked for that.

use std::io;
use std::path::Path;
use std::time::Duration;

use apportion_core::{AgentInfo, AgentState, Effect, Quota, RoleInfo, SubmittedJob, TaskInfo};
use apportion_recording::{self as recorded, Event, RoleRules, Writer};
use apportion_types::{Array, Role, TaskState};

use super::Driver;

impl Driver {
    /// Must come before any agent or job does.
    pub fn record_to(&mut self, path: &Path) -> io::Result<()> {
        self.recording = Some(Writer::open(path, self.cluster.now().as_millis())?);
        self.cluster.view().roles().into_iter().for_each(|role| self.record(|| Some(role_event(role))));
        Ok(())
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
        self.record(|| match effect {
            Effect::AgentLost { agent, .. } => Some(Event::AgentLeft { id: agent.to_string() }),
            Effect::TaskChanged(task) => task_event(task),
            _ => None,
        });
    }

    fn record(&self, event: impl FnOnce() -> Option<Event>) {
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

fn agent_event(AgentInfo { spec, state, total, .. }: AgentInfo) -> Option<Event> {
    Some(Event::Agent(recorded::Agent {
        state: match state {
            AgentState::Active => recorded::AgentState::Active,
            AgentState::Deactivated | AgentState::Unhealthy => recorded::AgentState::Deactivated,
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
    let (demand, millis) = (&job.demand, |time: Duration| time.as_millis().try_into().unwrap_or(u64::MAX));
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
    }))
}

fn task_event(TaskInfo { launch, state, reason, .. }: &TaskInfo) -> Option<Event> {
    let (job, index) = launch.job().map(|(job, index)| (job.id.clone(), index))?;
    match state {
        TaskState::Staging if reason.is_none() => Some(Event::TaskStarted { job, index }),
        _ if state.is_terminal() => Some(Event::TaskEnded { job, index, state: state.to_string() }),
        _ => None,
    }
}
