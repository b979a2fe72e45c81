use std::sync::Arc;
use std::time::Duration;

use apportion_abi::AgentId;
use apportion_types::{Command, Invalid, TaskReason, TaskState};

use crate::agents::UnreachableTask;
use crate::requests::Origin;
use crate::saving::convert::{read_case, read_command};
use crate::saving::records::{self, TASK_REASONS, TASK_STATES};
use crate::tasks::NewTask;
use crate::{
    AgentSpec, Cluster, GpuShare, JOBS_FRAMEWORK, KnownTask, Launch, SubmittedJob, TaskInfo, TaskStatus, Time,
};

pub(super) struct SavedTask {
    pub(super) known: KnownTask,
    at: Time,
    place: Option<records::PlaceInJob>,
    command: Arc<Command>,
    origin: Origin,
    kill: Option<records::Kill>,
    end: Option<records::End>,
}

fn read_reason(reason: Option<u32>) -> Result<Option<TaskReason>, Invalid> {
    reason.map(|reason| read_case(TASK_REASONS, reason)).transpose()
}

impl SavedTask {
    pub(super) fn read(launch_id: u64, record: records::Task) -> Result<Self, Invalid> {
        let share = |records::GpuShare { device, thousandths }| GpuShare { device, thousandths };
        let records::Origin { request: serial, priority, estimate } = record.origin.unwrap_or_default();
        Ok(Self {
            known: KnownTask {
                launch_id,
                framework: record.framework,
                id: record.id,
                name: record.name,
                role: record.role.parse()?,
                resources: record.resources.parse()?,
                gpus: record.gpus.into_iter().map(share).collect(),
                state: read_case(TASK_STATES, record.state)?,
                payload: record.payload.map(Into::into),
                user: record.command.as_ref().and_then(|command| command.user.clone()),
            },
            at: Time::from_millis(record.launched_at),
            place: record.place,
            command: Arc::new(read_command(record.command)),
            origin: Origin { serial, priority, estimate: Duration::from_millis(estimate) },
            kill: record.kill,
            end: record.end,
        })
    }

    pub(super) fn has_ended(&self) -> bool {
        self.end.is_some()
    }

    pub(super) fn hostname(&self) -> &str {
        self.end.as_ref().map_or("", |end| &end.hostname)
    }

    fn fault(&self, what: &str) -> Invalid {
        Invalid::new(format!("its task {:?} {what}", self.known.id))
    }

    fn into_launch(self, agent: &Arc<AgentSpec>, job: Option<(Arc<SubmittedJob>, u32)>) -> Arc<Launch> {
        let KnownTask { launch_id: id, framework, id: task, name, role, resources, gpus, payload, .. } = self.known;
        let (framework, task, name, agent) = (framework.into(), task.into(), name.into(), agent.clone());
        let command = job.as_ref().map_or(self.command, |(job, _)| job.command.clone());
        Arc::new(Launch { id, framework, task, name, job, role, agent, resources, gpus, command, payload, at: self.at })
    }
}

impl Cluster {
    fn job_of(&self, task: &SavedTask) -> Option<(Arc<SubmittedJob>, u32)> {
        let place = task.place.as_ref()?;
        Some((self.jobs.by_serial.get(&place.job)?.submitted.clone(), place.index))
    }

    pub(super) fn restore_live(&mut self, agent: AgentId, saved: SavedTask) -> Result<(), Invalid> {
        let job = self.job_of(&saved);
        if saved.place.as_ref().is_some_and(|place| job.is_none() || self.jobs[place.job].state.has_ended()) {
            return Err(saved.fault("belongs to no live job"));
        }
        let (new, fits) = self.charge_known(agent, &saved.known, saved.origin);
        if !fits || self.has_namesake(agent, &saved.known) {
            return Err(saved.fault("does not fit with the others"));
        }
        let command = job.as_ref().map_or(saved.command, |(job, _)| job.command.clone());
        let new = NewTask { command, job, ..new };
        let id = self.insert_task(new, saved.known.launch_id, saved.known.state, false, saved.at);
        if let Some(records::Kill { grace, evicted_for }) = saved.kill {
            let task = &mut self.tasks[id];
            (task.killed, task.grace, task.evicted_for) =
                (true, grace.map(Duration::from_millis), read_reason(evicted_for)?);
        }
        if let Some(records::PlaceInJob { job, index, requeues }) = saved.place {
            self.jobs[job].live.insert(id);
            self.jobs[job].requeues.extend((requeues > 0).then_some((index, requeues)));
        }
        Ok(())
    }

    pub(super) fn restore_unreachable(
        &mut self,
        agent: &Arc<AgentSpec>,
        saved: SavedTask,
    ) -> Result<Arc<Launch>, Invalid> {
        if saved.known.state != TaskState::Unreachable || self.frameworks.is_retired(&saved.known.framework) {
            return Err(saved.fault("is live, though its agent or its framework has left"));
        }
        let framework = self.framework_for_adoption(&saved.known.framework);
        let (origin, killed) = (saved.origin, saved.kill.is_some());
        let launch = saved.into_launch(agent, None);
        let status = TaskStatus::of(&launch, TaskState::Unreachable, "its agent is away".to_owned());
        self.ended_tasks.push_back(TaskInfo { ended_at: Some(self.now), ..TaskInfo::new(launch.clone(), &status) });
        let task = UnreachableTask { launch: launch.clone(), origin, killed };
        self.frameworks[framework].unreachable.insert(launch.task.clone(), task);
        Ok(launch)
    }

    pub(super) fn restore_ended(&mut self, agent: &Arc<AgentSpec>, mut saved: SavedTask) -> Result<(), Invalid> {
        let Some(end) = saved.end.take().filter(|_| !self.frameworks.is_retired(&saved.known.framework)) else {
            return Err(saved.fault("is kept, though its agent or its framework has left"));
        };
        let (state, job) = (saved.known.state, self.job_of(&saved));
        let launch = saved.into_launch(agent, job);
        let status = TaskStatus {
            sequence: end.sequence,
            reason: read_reason(end.reason)?,
            exit_code: end.exit_code,
            payload: end.payload.map(Into::into),
            ..TaskStatus::of(&launch, state, end.message)
        };
        let ended_at = Some(Time::from_millis(end.at));
        self.ended_tasks.push_back(TaskInfo { ended_at, ..TaskInfo::new(launch, &status) });
        if *status.framework != *JOBS_FRAMEWORK {
            let framework = self.framework_for_adoption(&status.framework);
            self.frameworks[framework].unacknowledged.entry(status.task.clone()).or_default().push(status);
        }
        Ok(())
    }
}
