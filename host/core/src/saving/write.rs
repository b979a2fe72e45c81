//! Describing what has changed as records.

use apportion_types::{Role, TaskState};
use prost::Message;

use super::Write;
use super::convert::{write_case, write_command, write_duration};
use super::jobs::{job_record, progress_record, reruns_record};
use super::key::Key;
use super::records::{self, DEPARTURES, FORMAT, TASK_REASONS, TASK_STATES};
use crate::agents::{Departure, Duty};
use crate::frameworks::Presence;
use crate::ledger::{Catalog, PastUsage};
use crate::requests::Origin;
use crate::tasks::{Kill, Task, TaskNote};
use crate::tracking::{Aspects, SAVED};
use crate::{AgentSpec, Cluster, GpuShare, Launch, TaskInfo, Usage};

fn write(key: Key<'_>, record: Option<impl Message>) -> Write {
    (key.to_string(), record.map(|record| record.encode_to_vec()))
}

impl Cluster {
    pub(super) fn write_unsaved(&mut self, writes: &mut Vec<Write>) {
        let (launch, job, request) = (self.serials.launch, self.serials.job, self.serials.request);
        writes.push(write(Key::Header, Some(records::Header { format: FORMAT, launch, job, request })));
        writes.extend(self.roles.unsaved.take().keys().map(|it| write(Key::Role(it.as_str()), self.role_record(it))));

        let absent = self.absentees.unsaved.take();
        let present = self.agents.select(self.agents.changed(SAVED)).map(|(_, agent)| &agent.spec.id);
        writes.extend(absent.keys().chain(present).map(|id| write(Key::Agent(id), self.agent_record(id))));
        let (retired, all) = (self.frameworks.unsaved.take(), &self.frameworks.all);
        let present = all.select(all.changed(SAVED)).map(|(_, framework)| &framework.id);
        writes.extend(retired.keys().chain(present).map(|id| write(Key::Framework(id), self.framework_record(id))));

        let (jobs, progress) = (self.jobs.unsaved.take(), self.jobs.unsaved_progress.take());
        writes.extend(jobs.keys().map(|it| write(Key::Job(*it), self.jobs.get(it).map(job_record))));
        writes.extend(progress.keys().map(|it| write(Key::Progress(*it), self.jobs.get(it).map(progress_record))));
        writes.extend(self.jobs.unsaved_reruns.take().into_keys().map(|(job, first)| {
            write(Key::Reruns { job, first }, self.jobs.get(&job).and_then(|job| reruns_record(job, first)))
        }));
        writes.extend(self.usage.unsaved.take().into_keys().map(|(day, payer)| {
            let total = self.usage.days.get(&day).and_then(|rows| rows.get(&payer)).cloned();
            let record = total.map(|Usage { seconds, ended_tasks, cpu_seconds }| records::Total {
                seconds,
                ended_tasks,
                cpu_seconds,
            });
            write(Key::Total { day, role: payer.1.as_ref().map_or("", Role::as_str), owner: &payer.0 }, record)
        }));
        writes.extend(self.tasks.unsaved.take().iter().map(|(&(launch, ref agent), note)| {
            write(Key::Task { launch, agent }, self.departed_record(launch, agent, note))
        }));
        self.write_live_tasks(SAVED, writes);
    }

    pub(super) fn write_live_tasks(&self, aspect: Aspects, writes: &mut Vec<Write>) {
        for (_, task) in self.tasks.select(self.tasks.changed(aspect)).filter(|(_, task)| !task.stray) {
            let key = Key::Task { launch: task.launch.id, agent: &task.launch.agent.id };
            writes.push(write(key, Some(live_record(task))));
        }
    }

    pub(super) fn write_usage(&mut self, writes: &mut Vec<Write>) {
        let catalog = &self.catalog;
        for (role, usage) in self.history.take_unsaved() {
            writes.push(write(Key::Usage(role.as_str()), usage.map(|usage| usage_record(usage, catalog))));
        }
        for (user, usage) in self.user_history.take_unsaved() {
            writes.push(write(Key::UserUsage(&user), usage.map(|usage| usage_record(usage, catalog))));
        }
    }

    fn agent_record(&self, id: &str) -> Option<records::Agent> {
        if let Some(agent) = self.agents_by_id.get(id).map(|&id| &self.agents[id]) {
            let total = self.catalog.resources_of(&agent.details.total).to_string();
            return Some(records::Agent { total, ..agent_record(&agent.spec, &agent.details.duty) });
        }
        let (order, absentee) = self.absentees.entry(id)?;
        let departure = match absentee.departure {
            Departure::Stopped | Departure::Removed(_) => Departure::REMOVED,
            other => other,
        };
        let absence = Some(records::Absence {
            order,
            departure: write_case(DEPARTURES, departure),
            job_launches: absentee.job_launches.clone(),
        });
        Some(records::Agent { absence, ..agent_record(&absentee.spec, &absentee.duty) })
    }

    fn framework_record(&self, id: &str) -> Option<records::Framework> {
        let owner = self.owner_of(id).map(str::to_owned);
        if let Some(order) = self.frameworks.order_of_removal(id) {
            return Some(records::Framework { removal: Some(order), owner, ..Default::default() });
        }
        let framework = self.frameworks.find(id).map(|id| &self.frameworks[id]);
        let framework = framework.filter(|it| it.presence != Presence::Removed)?;
        let subscribed = framework.accounts.values().map(|&id| &self.accounts[id]).filter(|it| it.subscribed);
        let mut roles: Vec<_> = subscribed.map(|account| self.roles[account.role].name.to_string()).collect();
        roles.sort_unstable();
        let (name, failover) = (framework.name.clone(), write_duration(*framework.failover));
        Some(records::Framework { name, roles, failover, removal: None, owner })
    }

    /// The record of a task that has left the books, or the history. It may be back since.
    fn departed_record(&self, launch: u64, agent: &str, note: &TaskNote) -> Option<records::Task> {
        let live = self.agents_by_id.get(agent).and_then(|&id| self.agents[id].tasks.get(&launch));
        if let Some(task) = live.map(|&id| &self.tasks[id]).filter(|task| !task.stray) {
            return Some(live_record(task));
        }
        match note {
            TaskNote::Ended(task, sequence) => Some(ended_record(task, *sequence)),
            TaskNote::Moved { framework, task } => {
                let task = self.tasks.find_unreachable(framework, task);
                let task = task.filter(|it| it.launch.id == launch && *it.launch.agent.id == *agent)?;
                let record = runnable_record(&task.launch, TaskState::Unreachable, task.origin, task.kill);
                Some(records::Task { was_staging: !task.was_started, ..record })
            }
        }
    }
}

fn live_record(task: &Task) -> records::Task {
    records::Task { healthy: *task.healthy, ..runnable_record(&task.launch, *task.state, *task.origin, *task.kill) }
}

fn usage_record(usage: &PastUsage, catalog: &Catalog) -> records::Usage {
    let resources = usage.averages.iter().map(|&(resource, averages)| records::ResourceUsage {
        name: catalog.resource(resource).name.to_string(),
        in_use: usage.in_use[resource],
        averages: averages.into(),
    });
    records::Usage { as_of: usage.as_of.as_millis(), resources: resources.collect() }
}

/// With all that it takes to send the launch again.
fn runnable_record(launch: &Launch, state: TaskState, origin: Origin, kill: Option<Kill>) -> records::Task {
    let Origin { serial: request, priority, estimate, gang } = origin;
    records::Task {
        command: launch.job().is_none().then(|| write_command(&launch.command)),
        payload: launch.payload.as_deref().map(Vec::from),
        origin: Some(records::Origin { request, priority, estimate: write_duration(estimate), gang }),
        kill: kill.map(|kill| records::Kill {
            grace: kill.grace.map(write_duration),
            evicted_for: kill.evicted_for.map(|reason| write_case(TASK_REASONS, reason)),
        }),
        ..launch_record(launch, state)
    }
}

fn agent_record(spec: &AgentSpec, duty: &Duty) -> records::Agent {
    let attribute = |(name, value): (&str, &str)| records::Attribute { name: name.into(), value: value.into() };
    let changed =
        |(name, value): (&str, Option<&str>)| records::Override { name: name.into(), value: value.map(Into::into) };
    let drain = duty.drain();
    records::Agent {
        incarnation: spec.incarnation.clone(),
        journal: spec.journal.clone(),
        boot: spec.boot.clone(),
        container_runtime: spec.container_runtime.clone(),
        hostname: spec.hostname.clone(),
        address: spec.address.clone(),
        attributes: spec.original_attributes().iter().map(attribute).collect(),
        overrides: spec.overrides.iter().map(changed).collect(),
        is_deactivated: *duty != Duty::Active,
        drain: drain.map(|it| records::Drain {
            max_grace: it.max_grace.map(write_duration),
            mark_gone: it.mark_gone,
            lets_finish: it.lets_finish,
            reason: it.reason.clone(),
        }),
        ..Default::default()
    }
}

fn launch_record(launch: &Launch, state: TaskState) -> records::Task {
    let share = |&GpuShare { device, thousandths }| records::GpuShare { device, thousandths };
    records::Task {
        framework: launch.framework.to_string(),
        id: launch.task.to_string(),
        name: launch.name.to_string(),
        role: launch.role.to_string(),
        resources: launch.resources.to_string(),
        gpus: launch.gpus.iter().map(share).collect(),
        gpu_view: launch.gpu_view().0,
        launched_at: launch.at.as_millis(),
        state: write_case(TASK_STATES, state),
        place: launch.job().map(|(job, position)| records::PlaceInJob { job: job.serial, position, requeues: 0 }),
        ..Default::default()
    }
}

fn ended_record(task: &TaskInfo, sequence: u64) -> records::Task {
    let end = records::End {
        at: task.ended_at.unwrap_or_default().as_millis(),
        sequence,
        reason: task.reason.map(|reason| write_case(TASK_REASONS, reason)),
        message: task.message.clone(),
        exit_code: task.exit_code,
        payload: task.payload.as_deref().map(Vec::from),
        hostname: task.launch.agent.hostname.clone(),
        requeued: task.requeued,
        usage: task.usage.as_ref().map(|usage| records::TaskUsage {
            run_time: write_duration(usage.run_time),
            cpu_time: write_duration(usage.cpu_time),
            peak_mem: usage.peak_mem.thousandths(),
        }),
    };
    // Who may read its output depends on the user.
    let command =
        task.launch.command.user.clone().map(|user| records::Command { user: Some(user), ..Default::default() });
    records::Task { end: Some(end), command, ..launch_record(&task.launch, task.state) }
}
