//! A master's recording, as a trace.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem::take;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use apportion_core::{Demand, Time};
use apportion_recording::{self as recorded, AgentState, Event, Record, Recording, RoleRules};
use apportion_types::{Quantity, Role};

use super::{Times, seconds};
use crate::compare::machine::{NodeChange, NodeGroup};
use crate::compare::trace::Trace;
use crate::compare::workload::{Job, SkipCause};
use crate::play;
use crate::text::counted;

#[derive(Default)]
struct Reader {
    trace: Trace,
    now: Time,
    jobs: Vec<Job>,
    /// Indexes into `jobs`.
    jobs_by_id: HashMap<String, usize>,
    /// When each task that has not ended started, by job and index.
    running: HashMap<(usize, u32), Time>,
    nodes: BTreeMap<String, (NodeGroup, AgentState)>,
    /// When the present master started, and the nodes of the one before that have not come back since.
    absent: (Time, BTreeSet<String>),
    roles: BTreeSet<Role>,
    /// Whether the last job has arrived. Nodes stay from then on, or else a cluster that was shut down when
    /// its work was done would leave a slower policy with none.
    is_winding_down: bool,
    lost_events: u64,
}

pub(super) fn parse(text: &str, times: Times, notes: &mut Vec<String>) -> Result<Trace> {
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
    if reader.lost_events > 0 {
        notes.push(format!("The master could not record {}.", counted(reader.lost_events as usize, "event")));
    }
    Ok(reader.finish(times))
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
            Event::Job(job) => self.submit(line, *job)?,
            Event::TaskStarted { job, index, .. } => {
                self.running.extend(self.jobs_by_id.get(&job).map(|&job| ((job, index), self.now)));
            }
            Event::TaskEnded { job, index, .. } => {
                if let Some(ended) = self.jobs_by_id.get(&job).and_then(|&job| self.running.remove_entry(&(job, index)))
                {
                    self.end_task(ended);
                }
            }
            Event::Policies(_) => {}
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
        let node = NodeGroup { name: hostname, resources, attributes: attributes.parse()?, count: 1 };
        self.absent.1.remove(&id);
        let known = self.nodes.get(&id).map(|(known, _)| known);
        if self.is_winding_down && known.is_some() && state != AgentState::Active {
            return Ok(());
        }
        if let Some(known) = known.filter(|known| (&known.name, &known.resources) == (&node.name, &node.resources)) {
            // Its tasks carry on, as they did in the recording.
            let change = || (self.now, NodeChange::Attributes(id.clone(), node.attributes.clone()));
            self.trace.machine.history.extend((known.attributes != node.attributes).then(change));
        } else {
            self.remove_node(id.clone(), self.now);
            let agent = play::registration(&id, &node.name, node.resources.clone(), node.attributes.clone());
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
        let size = job.size.iter().filter(|&(_, amount)| amount > Quantity::ZERO);
        let demand = Demand {
            role: job.role,
            size: size.map(|(resource, amount)| (resource.to_owned(), amount)).collect(),
            count: job.count,
            priority: job.priority,
            constraints: job.constraints.iter().map(|text| text.parse()).collect::<Result<_, _>>()?,
            estimate: job.estimate_ms.map(Duration::from_millis),
            gang: job.gang,
            revocable: job.revocable.into_iter().collect(),
        };
        let after = job.after.iter().filter_map(|id| Some(self.jobs[*self.jobs_by_id.get(id)?].line)).collect();
        let array =
            job.max_running.map(|max| format!("0-{}%{max}", job.count.saturating_sub(1)).parse()).transpose()?;
        self.jobs_by_id.insert(job.id, self.jobs.len());
        self.jobs.push(Job {
            line,
            name: job.name,
            owner: job.owner.unwrap_or_default().into(),
            submitted: self.now,
            demand,
            array,
            after,
            ..Job::default()
        });
        Ok(())
    }

    /// Of a task's attempts, the longest is the nearest to what it needed.
    fn end_task(&mut self, ((job, index), started): ((usize, u32), Time)) {
        let (job, ran) = (&mut self.jobs[job], self.now.since(started));
        job.run_time = job.run_time.max(ran);
        let longest = job.task_run_times.entry(index).or_default();
        *longest = ran.max(*longest);
    }

    fn finish(mut self, times: Times) -> Trace {
        self.end_master();
        let Self { mut trace, jobs, nodes, .. } = self;
        for job in jobs {
            let obstacle = if job.demand.size.is_empty() || job.demand.count == 0 {
                Some(SkipCause::NoSize)
            } else if !job.demand.revocable.is_empty() {
                Some(SkipCause::Revocable)
            } else {
                (job.task_run_times.is_empty() && times == Times::Needed).then_some(SkipCause::NeverStarted)
            };
            trace.workload.add(job.line, obstacle.map_or(Ok(job), Err));
        }
        let active = nodes.into_values().filter(|(_, state)| *state == AgentState::Active);
        trace.machine.groups = active.map(|(node, _)| node).collect();
        trace.machine.history.sort_by_key(|&(at, _)| at);
        trace
    }
}
