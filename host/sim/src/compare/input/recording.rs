//! A master's recording, as a trace.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem::take;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use apportion_core::{Demand, Time};
use apportion_recording::{self as recorded, AgentState, Event, Record, Recording, RoleRules};
use apportion_types::Role;

use super::{Reading, Times, seconds};
use crate::compare::machine::{Machine, NodeChange, NodeGroup};
use crate::compare::trace::Trace;
use crate::compare::workload::{Job, Shape, SkipCause, Stint};
use crate::play;
use crate::text::counted;

#[derive(Default)]
struct Reader {
    trace: Trace,
    now: Time,
    /// Indexes into the workload's jobs. Those that are skipped at once have none.
    jobs_by_id: HashMap<String, usize>,
    /// When and where each task that has not ended started, by job and index.
    running: HashMap<(usize, u32), (Time, String)>,
    nodes: BTreeMap<String, (NodeGroup, AgentState)>,
    /// When the present master started, and the nodes of the one before that have not come back since.
    absent: (Time, BTreeSet<String>),
    roles: BTreeSet<Role>,
    /// Whether the last job has arrived. Nodes stay from then on, or else a cluster that was shut down when
    /// its work was done would leave a slower policy with none.
    is_winding_down: bool,
    lost_events: u64,
    framework_tasks: usize,
    /// Each set of policies, with the number of jobs that arrived under it. The one in force is last.
    policies: Vec<(recorded::Policies, usize)>,
}

pub(super) fn parse(text: &str, reading: &mut Reading) -> Result<Trace> {
    let Recording { records, cut_off } = Recording::parse(text)?;
    let last_job = records.iter().rfind(|(_, record)| matches!(record.event, Event::Job(_)));
    let (last_job, origin) = (last_job.context("the recording has no jobs")?.0, records[0].1.at);

    let mut reader = Reader::default();
    cut_off.into_iter().for_each(|line| reader.trace.workload.skip(line, SkipCause::CutOff));
    for (line, Record { at, event }) in records {
        reader.is_winding_down = line > last_job;
        // The clock may have been set back between two masters.
        let elapsed = seconds(at.saturating_sub(origin).max(0) as f64 / 1000.0);
        let read = elapsed.and_then(|elapsed| reader.read(line, Time::default() + elapsed, event));
        read.with_context(|| format!("line {line}"))?;
    }
    reading.notes.extend(reader.notes());
    Ok(reader.finish(reading.times))
}

impl Reader {
    fn read(&mut self, line: usize, at: Time, event: Event) -> Result<()> {
        if matches!(event, Event::Recording { .. }) {
            self.end_master();
        }
        self.now = self.now.max(at);
        match event {
            Event::Recording { .. } | Event::AgentLeft { .. } if self.is_winding_down => {}
            Event::Recording { .. } => self.start_master(),
            Event::Agent(agent) => self.update_node(agent)?,
            Event::AgentLeft { id } => self.remove_node(id, self.now),
            Event::Role(rules) => {
                self.roles.insert(rules.role.clone());
                self.trace.roles.history.push((self.now, rules));
            }
            Event::Policies(policies) => {
                let earlier = self.policies.extract_if(.., |(known, _)| *known == *policies).next();
                self.policies.push(earlier.unwrap_or((*policies, 0)));
            }
            Event::Job(job) => self.submit(line, *job)?,
            Event::TaskStarted { job, index, hostname, .. } => {
                let start = (self.now, hostname.unwrap_or_default());
                self.running.extend(self.jobs_by_id.get(&job).map(|&job| ((job, index), start)));
            }
            Event::TaskEnded { job, index, .. } => {
                if let Some(ended) = self.jobs_by_id.get(&job).and_then(|&job| self.running.remove_entry(&(job, index)))
                {
                    self.end_task(ended);
                }
            }
            Event::Gap { lost } => self.lost_events = self.lost_events.saturating_add(lost),
            Event::Unknown => self.trace.workload.skip(line, SkipCause::UnknownEvent),
        }
        Ok(())
    }

    fn start_master(&mut self) {
        self.absent = (self.now, self.nodes.keys().cloned().collect());
        let resets = take(&mut self.roles).into_iter().map(|role| (self.now, RoleRules::defaults(role)));
        self.trace.roles.history.extend(resets);
    }

    fn end_master(&mut self) {
        take(&mut self.running).into_iter().for_each(|task| self.end_task(task));
        let (since, absent) = take(&mut self.absent);
        absent.into_iter().for_each(|id| self.remove_node(id, since));
    }

    fn update_node(
        &mut self,
        recorded::Agent { id, hostname, resources, attributes, state }: recorded::Agent,
    ) -> Result<()> {
        let node = NodeGroup { hostnames: vec![hostname], resources, attributes: attributes.parse()? };
        self.absent.1.remove(&id);
        let known = self.nodes.get(&id).map(|(known, _)| known);
        if self.is_winding_down && known.is_some() && state != AgentState::Active {
            return Ok(());
        }
        if let Some(known) = known.filter(|it| (&it.hostnames, &it.resources) == (&node.hostnames, &node.resources)) {
            // Its tasks carry on, as they did in the recording.
            if known.attributes != node.attributes {
                self.trace.machine.former.push((self.now, known.clone()));
                self.trace
                    .machine
                    .history
                    .push((self.now, NodeChange::Attributes(id.clone(), node.attributes.clone())));
            }
        } else {
            self.remove_node(id.clone(), self.now);
            let agent = play::registration(&id, &node.hostnames[0], node.resources.clone(), node.attributes.clone());
            self.trace.machine.history.push((self.now, NodeChange::Joins(agent.into())));
        }
        self.trace.machine.history.push((self.now, NodeChange::Becomes(id.clone(), state)));
        self.nodes.insert(id, (node, state));
        Ok(())
    }

    fn remove_node(&mut self, id: String, at: Time) {
        if self.nodes.remove(&id).is_some() {
            self.trace.machine.history.push((at, NodeChange::Leaves(id)));
        }
    }

    fn submit(&mut self, line: usize, job: recorded::Job) -> Result<()> {
        ensure!(job.count <= Demand::MAX_COUNT, "a job has at most {} tasks", Demand::MAX_COUNT);
        ensure!(job.max_running != Some(0), "a job must be able to run at least one task");
        // A master that takes over records again the tasks that it finds starting.
        if job.framework.is_some() && self.jobs_by_id.contains_key(&job.id) {
            return Ok(());
        }
        self.framework_tasks += usize::from(job.framework.is_some());
        self.policies.last_mut().into_iter().for_each(|(_, jobs)| *jobs += 1);
        let shape = Shape {
            count: job.count,
            gang: job.gang,
            constraints: job.constraints.iter().map(|text| text.parse()).collect::<Result<_, _>>()?,
            together: job.together,
            apart: job.apart,
            max_running: job.max_running,
            ..Shape::of(job.size.iter())
        };
        let workload = &mut self.trace.workload;
        if shape.is_empty() || !job.revocable.is_empty() {
            workload.skip(line, if shape.is_empty() { SkipCause::NoSize } else { SkipCause::Revocable });
            return Ok(());
        }
        let read = Job {
            line,
            name: job.name,
            owner: job.owner.unwrap_or_default().into(),
            role: job.role,
            labels: job.labels.into(),
            shape: shape.into(),
            priority: job.priority,
            estimate: job.estimate_ms.map(Duration::from_millis),
            time_limit: job.time_limit_ms.filter(|_| !job.service).map(Duration::from_millis),
            submitted: self.now,
            after: job.after.iter().filter_map(|id| Some(workload.jobs[*self.jobs_by_id.get(id)?].line)).collect(),
            ..Job::default()
        };
        self.jobs_by_id.insert(job.id, workload.jobs.len());
        workload.add(line, Ok(read));
        Ok(())
    }

    /// Of a task's attempts, the longest is the nearest to what it needed.
    fn end_task(&mut self, ((job, index), (start, host)): ((usize, u32), (Time, String))) {
        let (job, length) = (&mut self.trace.workload.jobs[job], self.now.since(start));
        job.run_time = job.run_time.max(length);
        job.stints.push(Stint { start, length, is_whole_job: false, hosts: host.into() });
        if job.shape.count > 1 {
            let longest = job.task_run_times.entry(index).or_default();
            *longest = length.max(*longest);
        }
    }

    fn notes(&self) -> impl Iterator<Item = String> {
        let lost = format!("The master could not record {}.", counted(self.lost_events as usize, "event"));
        let launched = format!(
            "Of the jobs, {} are frameworks' tasks. Each arrives when it was launched, since a framework keeps its \
             queue to itself.",
            self.framework_tasks
        );
        let changed = "The policies changed during the recording. Those that most jobs arrived under stand for it.";
        let has_changed = self.policies.iter().filter(|(_, jobs)| *jobs > 0).count() > 1;
        [(self.lost_events > 0, lost), (self.framework_tasks > 0, launched), (has_changed, changed.to_owned())]
            .into_iter()
            .filter_map(|(applies, note)| applies.then_some(note))
    }

    fn finish(mut self, times: Times) -> Trace {
        self.end_master();
        let Self { mut trace, nodes, policies, .. } = self;
        if times == Times::Needed {
            trace.workload.skip_jobs(|job| job.stints.is_empty().then_some(SkipCause::NeverStarted));
        }
        let active = nodes.into_values().filter(|(_, state)| *state == AgentState::Active);
        trace.machine.groups = Machine::of(active.map(|(node, _)| node)).groups;
        trace.machine.history.sort_by_key(|&(at, _)| at);
        trace.policies = policies.into_iter().max_by_key(|&(_, jobs)| jobs).map(|(policies, _)| policies);
        trace
    }
}
