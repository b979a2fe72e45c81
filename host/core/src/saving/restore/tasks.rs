use std::sync::Arc;
use std::time::Duration;

use apportion_abi::AgentId;
use apportion_types::{Command, Invalid, TaskReason, TaskState};

use crate::jobs::{Attempts, Rerun, Stage};
use crate::requests::Origin;
use crate::saving::convert::{read_amount, read_case, read_command};
use crate::saving::records::{self, TASK_REASONS, TASK_STATES};
use crate::tasks::{Kill, NewTask, UnreachableTask};
use crate::{
    AgentSpec, Cluster, GpuShare, GpuView, JOBS_FRAMEWORK, KnownTask, Launch, SubmittedJob, TaskInfo, TaskKind,
    TaskStatus, TaskUsage, Time,
};

pub(super) struct SavedTask {
    pub(super) known: KnownTask,
    at: Time,
    place: Option<records::PlaceInJob>,
    command: Arc<Command>,
    origin: Origin,
    kill: Option<Kill>,
    was_staging: bool,
    healthy: Option<bool>,
    gpu_view: GpuView,
    end: Option<records::End>,
}

fn read_reason(reason: Option<u32>) -> Result<Option<TaskReason>, Invalid> {
    reason.map(|reason| read_case(TASK_REASONS, reason)).transpose()
}

fn read_kill(records::Kill { grace, evicted_for }: records::Kill) -> Result<Kill, Invalid> {
    Ok(Kill { grace: grace.map(Duration::from_millis), evicted_for: read_reason(evicted_for)? })
}

fn read_usage(records::TaskUsage { run_time, cpu_time, peak_mem }: records::TaskUsage) -> Result<TaskUsage, Invalid> {
    let [run_time, cpu_time] = [run_time, cpu_time].map(Duration::from_millis);
    Ok(TaskUsage { run_time, cpu_time, peak_mem: read_amount(peak_mem)? })
}

impl SavedTask {
    pub(super) fn read(launch_id: u64, record: records::Task) -> Result<Self, Invalid> {
        let share = |records::GpuShare { device, thousandths }| GpuShare { device, thousandths };
        let records::Origin { request: serial, priority, estimate, gang } = record.origin.unwrap_or_default();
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
            origin: Origin { serial, priority, estimate: Duration::from_millis(estimate), gang },
            kill: record.kill.map(read_kill).transpose()?,
            was_staging: record.was_staging,
            healthy: record.healthy,
            gpu_view: GpuView(record.gpu_view),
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

    /// A job's task has its job's command.
    fn kind_and_command(&self, job: Option<(Arc<SubmittedJob>, u32)>) -> (TaskKind, Arc<Command>) {
        match job {
            Some((job, position)) => (TaskKind::Job(job.clone(), position), job.command.clone()),
            None => (TaskKind::of_id(&self.known.id, self.gpu_view), self.command.clone()),
        }
    }

    fn into_launch(
        self,
        cluster: &Cluster,
        agent: &Arc<AgentSpec>,
        job: Option<(Arc<SubmittedJob>, u32)>,
    ) -> Arc<Launch> {
        let (kind, command) = self.kind_and_command(job);
        let owner = cluster.owner_of_task(&kind, &self.known.framework);
        let KnownTask { launch_id: id, framework, id: task, name, role, resources, gpus, payload, .. } = self.known;
        let (framework, task, name, agent) = (framework.into(), task.into(), name.into(), agent.clone());
        Arc::new(Launch {
            id,
            framework,
            task,
            name,
            kind,
            owner,
            role,
            agent,
            resources,
            gpus,
            command,
            payload,
            at: self.at,
        })
    }
}

impl Cluster {
    fn job_of(&self, task: &SavedTask) -> Option<(Arc<SubmittedJob>, u32)> {
        let place = task.place.as_ref()?;
        Some((self.jobs.get(&place.job)?.spec.clone(), place.position))
    }

    /// The job of a task that has not ended. In format 1, only the task knew how often it had run.
    fn rejoin_job(&mut self, saved: &SavedTask) -> Result<Option<(Arc<SubmittedJob>, u32)>, Invalid> {
        let Some(records::PlaceInJob { job, position, requeues }) = saved.place else { return Ok(None) };
        let found = self.jobs.get(&job).filter(|job| !job.state.has_ended() && position < job.next_position);
        let found = found.ok_or_else(|| saved.fault("belongs to no live job"))?;
        let spec = found.spec.clone();
        if requeues > 0 && found.gang.as_ref().is_none_or(|gang| gang.attempts.ended == 0) {
            let attempts = Attempts { ended: requeues, ..Attempts::default() };
            self.jobs.set_rerun(job, position, Some(Rerun { stage: Stage::Launched, attempts }));
        }
        Ok(Some((spec, position)))
    }

    pub(super) fn restore_live(&mut self, agent: AgentId, saved: SavedTask) -> Result<(), Invalid> {
        let job = self.rejoin_job(&saved)?;
        let (new, fits) = self.charge_known(agent, &saved.known, saved.origin);
        if !fits || self.has_namesake(agent, &saved.known) {
            return Err(saved.fault("does not fit with the others"));
        }
        let (kind, command) = saved.kind_and_command(job);
        let shared = saved.known.resources.filtered(|entry| entry.terms.is_shared());
        let new = NewTask { command, kind, shared, ..new };
        let id = self.insert_task(new, saved.known.launch_id, saved.known.state, false, saved.at);
        *self.tasks.live.edit(id, |task| &mut task.kill) = saved.kill;
        *self.tasks.live.edit(id, |task| &mut task.healthy) = saved.healthy;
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
        let (job, origin, kill, was_started) = (self.rejoin_job(&saved)?, saved.origin, saved.kill, !saved.was_staging);
        let launch = saved.into_launch(self, agent, job);
        self.framework_for_adoption(&launch.framework);
        self.insert_unreachable(UnreachableTask { launch: launch.clone(), origin, since: self.now, was_started, kill });
        Ok(launch)
    }

    pub(super) fn restore_ended(&mut self, agent: &Arc<AgentSpec>, mut saved: SavedTask) -> Result<(), Invalid> {
        let Some(end) = saved.end.take().filter(|_| !self.frameworks.is_retired(&saved.known.framework)) else {
            return Err(saved.fault("is kept, though its agent or its framework has left"));
        };
        let (state, job) = (saved.known.state, self.job_of(&saved));
        let launch = saved.into_launch(self, agent, job);
        let status = TaskStatus {
            sequence: end.sequence,
            reason: read_reason(end.reason)?,
            exit_code: end.exit_code,
            payload: end.payload.map(Into::into),
            usage: end.usage.map(read_usage).transpose()?.map(Arc::new),
            ..TaskStatus::of(&launch, state, end.message)
        };
        let ended_at = Some(Time::from_millis(end.at));
        self.tasks.push_ended(TaskInfo { ended_at, requeued: end.requeued, ..TaskInfo::new(launch, &status) }, None);
        if *status.framework != *JOBS_FRAMEWORK {
            let framework = self.framework_for_adoption(&status.framework);
            self.frameworks[framework].unacknowledged.entry(status.task.clone()).or_default().push(status);
        }
        Ok(())
    }
}
