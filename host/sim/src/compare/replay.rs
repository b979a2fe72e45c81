//! Runs a workload through the core, jumping from each event to the next.

use std::collections::{BTreeMap, VecDeque};
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use apportion_core::{Cluster, Config, Dependency, Drain, Effect, Expected, JobSpec, Launch, Policy, Time};
use apportion_recording::{AgentState, RoleRules};
use apportion_types::{JobState, TaskState};

use super::machine::NodeChange;
use super::measure::{Measured, Meter, Rounds};
use super::roles;
use super::trace::Trace;
use super::workload::Job;
use crate::{play, round};

/// How many rounds in a row may pass with no job arriving and no task finishing. A policy that asks to
/// be woken again and again, or kills whatever starts, fails here, or else a replay might never end.
const MAX_IDLE_ROUNDS: u32 = 100_000;
/// A round that comes this long after the last is a poll, such as that of a placer which is waiting for something.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(500);
/// Polls count only while no task is to finish and no job to arrive, and ten count as one round.
const POLLS_PER_ROUND: u32 = 10;

struct Replay<'a> {
    cluster: Cluster,
    policy: &'a mut dyn Policy,
    /// These three are in order of time.
    arrivals: VecDeque<&'a Job>,
    node_changes: VecDeque<(Time, NodeChange)>,
    role_changes: &'a [(Time, RoleRules)],
    /// By the serial that the core gave each.
    /// By line, the jobs that others depend on, each with its id while it is live.
    awaited: BTreeMap<usize, Option<String>>,
    live: BTreeMap<u64, LiveJob<'a>>,
    /// By the time at which they end, and then by launch id.
    running: BTreeMap<(Time, u64), Task<'a>>,
    /// Counted in polls.
    idle_rounds: u32,
    rounds: Rounds,
    meter: Meter,
}

struct LiveJob<'a> {
    job: &'a Job,
    finished: u32,
    /// For how long the finished tasks ran in all. A gang that is interrupted does that work again.
    work_done: Duration,
}

struct Task<'a> {
    serial: u64,
    job: &'a Job,
    launch: Arc<Launch>,
}

/// Fails unless the policy runs every job. `progress` hears what share of them have ended.
pub(super) fn run(trace: &Trace, policy: &mut dyn Policy, progress: &mut dyn FnMut(f64)) -> Result<Measured> {
    // A job that is not kept skips its time as completing, which would cost a round more for each job.
    let config = Config { preemptions_per_minute: u32::MAX, ended_tasks_kept: 0, ended_jobs_kept: 0, ..play::config() };
    let mut jobs: Vec<_> = trace.workload.jobs.iter().collect();
    jobs.sort_by_key(|job| job.submitted);
    let mut replay = Replay {
        cluster: Cluster::new(config, Time::default())?,
        policy,
        awaited: jobs.iter().flat_map(|job| &job.after).map(|&line| (line, None)).collect(),
        arrivals: jobs.into(),
        node_changes: trace.machine.changes().into(),
        role_changes: &trace.roles.history,
        live: BTreeMap::new(),
        running: BTreeMap::new(),
        idle_rounds: 0,
        rounds: Rounds::default(),
        meter: Meter::new(trace),
    };
    while let Some(now) = replay.next_instant() {
        replay.live_through(now).with_context(|| format!("at {} s", now.as_secs_f64()))?;
        progress(1.0 - (replay.arrivals.len() + replay.live.len()) as f64 / trace.workload.jobs.len() as f64);
    }
    replay.check_all_ran()?;
    round::check_books(&replay.cluster)?;
    let mut measured = replay.meter.summarise();
    measured.metrics.extend(replay.rounds.into_metrics());
    Ok(measured)
}

impl<'a> Replay<'a> {
    fn next_instant(&self) -> Option<Time> {
        let arrival = self.arrivals.front().map(|job| job.submitted);
        if self.live.is_empty() && arrival.is_none() {
            return None;
        }
        let end = self.running.first_key_value().map(|(&(end, _), _)| end);
        // Nothing depends on when those before the first job come, so no rounds are spent on them.
        let change = [self.node_changes.front().map(|it| it.0), self.role_changes.first().map(|it| it.0)];
        let change = change.into_iter().flatten().min().filter(|_| self.rounds.have_begun());
        [arrival, end, change, self.cluster.next_deadline()].into_iter().flatten().min()
    }

    /// A task with no run time ends in a second pass through the same instant.
    fn live_through(&mut self, now: Time) -> Result<()> {
        let mut is_poll = now.since(self.cluster.now()) >= MIN_POLL_INTERVAL;
        self.meter.advance(now);
        self.cluster.advance(now);
        self.finish_tasks(now)?;
        self.carry_out_effects(true)?;
        while let Some((_, change)) = self.node_changes.pop_front_if(|(at, _)| *at <= now) {
            self.change_node(change)?;
        }
        self.change_roles(now)?;
        self.submit_jobs(now)?;
        while self.cluster.wants_round() {
            let awaits_nothing = self.running.is_empty() && self.arrivals.is_empty();
            self.idle_rounds += if take(&mut is_poll) { awaits_nothing.into() } else { POLLS_PER_ROUND };
            ensure!(
                self.idle_rounds <= MAX_IDLE_ROUNDS * POLLS_PER_ROUND,
                "the policies asked for {MAX_IDLE_ROUNDS} rounds in a row while no job arrived and no task finished"
            );
            self.rounds.run(&mut self.cluster, self.policy)?;
            self.carry_out_effects(true)?;
        }
        Ok(())
    }

    fn finish_tasks(&mut self, now: Time) -> Result<()> {
        while let Some(ending) = self.running.first_entry().filter(|entry| entry.key().0 <= now) {
            let Task { serial, job, launch } = ending.remove();
            play::end_task(&mut self.cluster, &launch, TaskState::Finished)?;
            self.meter.task_finished(job, &launch);
            self.idle_rounds = 0;
            if let Some(live) = self.live.get_mut(&serial) {
                (live.finished, live.work_done) = (live.finished + 1, live.work_done + now.since(launch.at));
                if live.finished == job.demand.count {
                    self.live.remove(&serial);
                    self.awaited.remove(&job.line);
                    self.meter.job_completed(job);
                }
            }
        }
        Ok(())
    }

    fn submit_jobs(&mut self, now: Time) -> Result<()> {
        while let Some(job) = self.arrivals.pop_front_if(|job| job.submitted <= now) {
            let live = job.after.iter().filter_map(|line| self.awaited.get(line)?.as_ref());
            let after = live.map(|id| Dependency { job: id.clone(), expected: Expected::Any }).collect();
            let spec = JobSpec {
                after,
                owner: job.owner.clone(),
                array: job.array.clone(),
                ..play::job(String::new(), job.demand.clone())
            };
            let queued = self.cluster.submit_job(spec).with_context(|| format!("the job on line {}", job.line))?;
            self.awaited.entry(job.line).and_modify(|id| *id = Some(queued.job.id.clone()));
            self.live.insert(queued.job.serial, LiveJob { job, finished: 0, work_done: Duration::ZERO });
            self.meter.job_submitted(job);
            self.idle_rounds = 0;
        }
        Ok(())
    }

    fn change_roles(&mut self, now: Time) -> Result<()> {
        let (due, later) = self.role_changes.split_at(self.role_changes.partition_point(|&(at, _)| at <= now));
        self.role_changes = later;
        due.iter().for_each(|(_, rules)| self.meter.rules_set(rules));
        roles::apply(&mut self.cluster, due)
    }

    fn change_node(&mut self, change: NodeChange) -> Result<()> {
        match change {
            NodeChange::Joins(agent) => {
                let agent = *agent;
                let hostname = agent.spec.hostname.clone();
                self.meter.occupancy.add_node(&agent);
                self.cluster.register_agent(agent).with_context(|| format!("the node {hostname}"))?;
            }
            NodeChange::Attributes(id, attributes) => self.cluster.replace_attributes(&id, attributes)?,
            NodeChange::Becomes(id, AgentState::Active) => self.cluster.reactivate_agent(&id)?,
            NodeChange::Becomes(id, AgentState::Deactivated) => self.cluster.deactivate_agent(&id)?,
            NodeChange::Becomes(id, AgentState::Draining) => self.drain(&id)?,
            // Its tasks are not those that it had in the recording, so they run again rather than fail.
            NodeChange::Leaves(id) => {
                self.drain(&id)?;
                // Or else it would still be out of service if it came back.
                self.cluster.reactivate_agent(&id)?;
                self.cluster.remove_agent(&id)?;
                self.meter.occupancy.remove_node(&id);
            }
        }
        Ok(())
    }

    fn drain(&mut self, node: &str) -> Result<()> {
        self.cluster.drain_agent(node, Drain::default())?;
        self.carry_out_effects(false)
    }

    /// Plays the agents, which start and kill tasks in no time.
    fn carry_out_effects(&mut self, are_kills_preemptions: bool) -> Result<()> {
        let mut effects = VecDeque::from(self.cluster.take_effects());
        while let Some(effect) = effects.pop_front() {
            match effect {
                Effect::Launch(launch) => {
                    if let Some((key, task)) = self.task_of(launch) {
                        self.meter.task_started(task.job, &task.launch);
                        self.running.insert(key, task);
                    }
                }
                // A task that has finished at this very moment is no longer there to kill.
                Effect::Kill { launch, .. } => {
                    if let Some(task) = self.task_of(launch).and_then(|(key, _)| self.running.remove(&key)) {
                        play::end_task(&mut self.cluster, &task.launch, TaskState::Killed)?;
                        self.meter.task_killed(task.job, &task.launch, are_kills_preemptions);
                        effects.extend(self.cluster.take_effects());
                    }
                }
                // A gang waits again only as a whole, with the members that had finished.
                Effect::JobChanged(info) if info.state == JobState::Waiting && info.job.demand.gang => {
                    if let Some(live) = self.live.get_mut(&info.job.serial) {
                        self.meter.tasks_undone(live.job, take(&mut live.finished), take(&mut live.work_done));
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// With its key in `running`.
    fn task_of(&self, launch: Arc<Launch>) -> Option<((Time, u64), Task<'a>)> {
        let (serial, index) = launch.job().map(|(job, index)| (job.serial, index))?;
        let job = self.live.get(&serial)?.job;
        Some(((launch.at + job.run_time_of(index), launch.id), Task { serial, job, launch }))
    }

    fn check_all_ran(&self) -> Result<()> {
        let Some(LiveJob { job: first, .. }) = self.live.values().next() else { return Ok(()) };
        let reason =
            self.cluster.view().jobs().into_iter().find(|job| !job.state.has_ended()).and_then(|job| job.waiting_for);
        let reason = reason.map_or_else(|| "the policies gave no reason".to_owned(), |cause| cause.to_string());
        let (count, line) = (self.live.len(), first.line);
        bail!("the cluster fell idle with {count} of the jobs waiting, first the one on line {line}: {reason}")
    }
}
