//! Runs a workload through the core, jumping from each event to the next.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use apportion_core::{
    Affinity, AgentSpec, Cluster, Config, Demand, Dependency, Drain, Effect, Expected, JobSpec, Launch, Policy, Time,
};
use apportion_recording::{AgentState, RoleRules};
use apportion_types::{JobState, TaskState};
use rustc_hash::FxHashMap;

use super::arrivals::{Arrival, Arrivals};
use super::machine::NodeChange;
use super::measure::{Completion, Measured, Meter, Metered, Metric, Rounds};
use super::roles;
use super::schedule::Schedule;
use super::workload::Job;
use crate::{play, round};

/// How many rounds in a row may pass with no job arriving and no task finishing. A policy that asks to
/// be woken again and again, or kills whatever starts, fails here, or else a replay might never end.
const MAX_IDLE_ROUNDS: u32 = 100_000;
/// A round that comes this long after the last is a poll, such as that of a placer which is waiting for something.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(500);
/// Polls count only while no task is to finish and no job to arrive, and ten count as one round.
const POLLS_PER_ROUND: u32 = 10;

/// What the caller wants to hear of a replay, besides its metrics.
pub(super) struct Watch<'a> {
    /// The attribute whose values gangs are counted to span.
    pub(super) rack: &'a str,
    pub(super) schedule: Option<&'a mut Schedule>,
    /// Hears what share of the jobs have ended.
    pub(super) progress: &'a mut dyn FnMut(f64),
}

struct Replay<'a, 'w> {
    cluster: Cluster,
    policy: &'a mut dyn Policy,
    watch: Watch<'w>,
    /// These three are in order of time.
    arrivals: &'a [Arrival<'a>],
    node_changes: VecDeque<(Time, NodeChange)>,
    role_changes: &'a [(Time, RoleRules)],
    /// By line, the jobs that others depend on, each with its serial once it has arrived.
    awaited: FxHashMap<usize, Option<u64>>,
    /// By the serial that the core gave each.
    live: FxHashMap<u64, LiveJob<'a>>,
    /// The serials of the live jobs that [may expire](Job::may_expire).
    expiring: BTreeSet<u64>,
    dropped: usize,
    /// By the time at which they end, and then by launch id.
    running: BTreeMap<(Time, u64), Arc<Launch>>,
    /// Counted in polls.
    idle_rounds: u32,
    rounds: Rounds,
    meter: Meter,
}

struct LiveJob<'a> {
    id: String,
    metered: Metered<'a>,
    running: u32,
    /// A gang that is interrupted does that work again.
    finished: Finished,
}

/// The tasks of a job that have finished.
#[derive(Default)]
struct Finished {
    /// One for each task.
    agents: Vec<Arc<AgentSpec>>,
    first_start: Option<Time>,
    /// For how long they ran in all.
    work: Duration,
}

/// Fails unless the policy runs every job that can still be run.
pub(super) fn run(arrivals: &Arrivals<'_>, policy: &mut dyn Policy, watch: Watch<'_>) -> Result<Measured> {
    // A job that is not kept skips its time as completing, which would cost a round more for each job.
    let mut config =
        Config { preemptions_per_minute: u32::MAX, ended_tasks_kept: 0, ended_jobs_kept: 0, ..play::config() };
    let trace = arrivals.trace;
    if let Some(recorded) = &trace.policies {
        config.placeholder_timeout = Duration::from_millis(recorded.placeholder_timeout_ms);
    }
    let role_changes = arrivals.in_step(trace.roles.history.clone());
    let mut replay = Replay {
        cluster: Cluster::new(config, Time::default())?,
        policy,
        watch,
        arrivals: &arrivals.jobs,
        node_changes: arrivals.in_step(trace.machine.changes()).into(),
        role_changes: &role_changes,
        awaited: trace.workload.jobs.iter().flat_map(|job| &job.after).map(|&line| (line, None)).collect(),
        live: FxHashMap::default(),
        expiring: BTreeSet::new(),
        dropped: 0,
        running: BTreeMap::new(),
        idle_rounds: 0,
        rounds: Rounds::default(),
        meter: Meter::new(arrivals),
    };
    while let Some(now) = replay.next_instant() {
        replay.live_through(now).with_context(|| format!("at {} s", now.as_secs_f64()))?;
        (replay.watch.progress)(1.0 - (replay.arrivals.len() + replay.live.len()) as f64 / arrivals.jobs.len() as f64);
    }
    replay.check_all_ran()?;
    round::check_books(&replay.cluster)?;
    let mut measured = replay.meter.summarise();
    measured.metrics.extend(replay.rounds.into_metrics());
    if trace.workload.jobs.iter().any(|job| job.may_expire) {
        measured.metrics.insert(Metric::JobsDropped, replay.dropped as f64);
    }
    Ok(measured)
}

fn spec_of(job: &Job) -> Result<JobSpec> {
    let shape = &job.shape;
    let demand = Demand {
        role: job.role.clone(),
        size: shape.size.clone(),
        count: shape.count,
        priority: job.priority,
        constraints: shape.constraints.clone(),
        estimate: job.estimate,
        gang: shape.gang,
        ..Demand::default()
    };
    let mut spec = JobSpec {
        owner: job.owner.clone(),
        labels: BTreeMap::clone(&job.labels),
        affinity: Affinity { together: shape.together.clone(), apart: shape.apart.clone() },
        array: shape.max_running.map(|max| format!("0-{}%{max}", shape.count - 1).parse()).transpose()?,
        ..play::job(job.name.clone(), demand)
    };
    if job.time_limit.is_some() {
        Arc::make_mut(&mut spec.command).time_limit = job.time_limit;
    }
    Ok(spec)
}

impl Replay<'_, '_> {
    fn next_instant(&self) -> Option<Time> {
        let arrival = self.arrivals.first().map(|arrival| arrival.at);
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
            self.change_node(&change)?;
        }
        self.change_roles(now)?;
        self.submit_jobs(now)?;
        while self.cluster.wants_round() || self.drop_expired_job()? {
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
            let launch = ending.remove();
            play::end_task(&mut self.cluster, &launch, TaskState::Finished)?;
            self.idle_rounds = 0;
            let Some((serial, live, _)) = job_of(&mut self.live, &launch) else { continue };
            self.meter.task_finished(&live.metered, &launch);
            live.running -= 1;
            let finished = &mut live.finished;
            finished.agents.push(launch.agent.clone());
            finished.first_start = Some(finished.first_start.map_or(launch.at, |first| first.min(launch.at)));
            finished.work += now.since(launch.at);
            if finished.agents.len() == live.metered.arrival.job.shape.count as usize {
                self.complete_job(serial, now)?;
            }
        }
        Ok(())
    }

    fn complete_job(&mut self, serial: u64, now: Time) -> Result<()> {
        let Some(LiveJob { metered: Metered { arrival, .. }, finished, .. }) = self.live.remove(&serial) else {
            return Ok(());
        };
        let members = finished.agents.iter().filter(|_| arrival.job.shape.tasks_at_once() > 1);
        let racks: Option<BTreeSet<_>> = members.map(|agent| agent.attributes.get(self.watch.rack)).collect();
        let completion = Completion { arrival, start: finished.first_start.unwrap_or(now), end: now };
        self.meter.job_completed(&completion, racks.map_or(0, |racks| racks.len()));
        self.expiring.remove(&serial);
        let hosts = finished.agents.iter().map(|agent| agent.hostname.as_str());
        self.watch.schedule.as_mut().map_or(Ok(()), |schedule| schedule.add(&completion, hosts))
    }

    fn submit_jobs(&mut self, now: Time) -> Result<()> {
        while let Some((&arrival, later)) = self.arrivals.split_first().filter(|(first, _)| first.at <= now) {
            self.arrivals = later;
            let job = arrival.job;
            let awaited = job.after.iter().filter_map(|line| self.live.get(self.awaited.get(line)?.as_ref()?));
            let after = awaited.map(|live| Dependency { job: live.id.clone(), expected: Expected::Any }).collect();
            let queued = spec_of(job).and_then(|spec| Ok(self.cluster.submit_job(JobSpec { after, ..spec })?.job));
            let queued = queued.with_context(|| format!("the job on line {}", job.line))?;
            self.awaited.get_mut(&job.line).into_iter().for_each(|serial| *serial = Some(queued.serial));
            self.expiring.extend(job.may_expire.then_some(queued.serial));
            let (id, metered) = (queued.id.clone(), self.meter.job_submitted(arrival));
            self.live.insert(queued.serial, LiveJob { id, metered, running: 0, finished: Finished::default() });
            self.idle_rounds = 0;
        }
        Ok(())
    }

    /// Once the nodes have changed for the last time, gives up a job that waits for attributes which are gone, since it
    /// would block a strict queue for ever. Says whether there was one.
    fn drop_expired_job(&mut self) -> Result<bool> {
        let mut expiring = self.expiring.iter().take_while(|_| self.node_changes.is_empty());
        let Some(serial) = expiring.find(|serial| self.live[serial].running == 0).copied() else { return Ok(false) };
        self.expiring.remove(&serial);
        if let Some(LiveJob { id, metered, finished, .. }) = self.live.remove(&serial) {
            self.cluster.kill_job(&id)?;
            self.meter.tasks_left(&metered, metered.arrival.job.shape.count - finished.agents.len() as u32);
            self.dropped += 1;
        }
        Ok(true)
    }

    fn change_roles(&mut self, now: Time) -> Result<()> {
        let (due, later) = self.role_changes.split_at(self.role_changes.partition_point(|&(at, _)| at <= now));
        self.role_changes = later;
        due.iter().for_each(|(_, rules)| self.meter.rules_set(rules));
        roles::apply(&mut self.cluster, due)
    }

    fn change_node(&mut self, change: &NodeChange) -> Result<()> {
        match change {
            NodeChange::Joins(agent) => {
                let registered = self.cluster.register_agent(*agent.clone());
                registered.with_context(|| format!("the node {}", agent.spec.hostname))?;
            }
            NodeChange::Attributes(id, attributes) => self.cluster.replace_attributes(id, attributes.clone())?,
            NodeChange::Becomes(id, AgentState::Active) => self.cluster.reactivate_agent(id)?,
            NodeChange::Becomes(id, AgentState::Deactivated) => self.cluster.deactivate_agent(id)?,
            NodeChange::Becomes(id, AgentState::Draining) => self.drain(id)?,
            // Its tasks are not those that it had in the recording, so they run again rather than fail.
            NodeChange::Leaves(id) => {
                self.drain(id)?;
                // Or else it would still be out of service if it came back.
                self.cluster.reactivate_agent(id)?;
                self.cluster.remove_agent(id)?;
            }
        }
        self.meter.occupancy.change_node(change);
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
                    if let Some((_, live, end)) = job_of(&mut self.live, &launch) {
                        self.meter.task_started(&live.metered, &launch);
                        live.running += 1;
                        self.running.insert((end, launch.id), launch);
                    }
                }
                // A task that has finished at this very moment is no longer there to kill.
                Effect::Kill { launch, .. } => {
                    if let Some((_, live, end)) = job_of(&mut self.live, &launch)
                        && let Some(launch) = self.running.remove(&(end, launch.id))
                    {
                        play::end_task(&mut self.cluster, &launch, TaskState::Killed)?;
                        self.meter.task_killed(&live.metered, &launch, are_kills_preemptions);
                        live.running -= 1;
                        effects.extend(self.cluster.take_effects());
                    }
                }
                // A gang waits again only as a whole, with the members that had finished.
                Effect::JobChanged(info) if info.state == JobState::Waiting && info.job.demand.gang => {
                    if let Some(live) = self.live.get_mut(&info.job.serial) {
                        let Finished { agents, work, .. } = take(&mut live.finished);
                        self.meter.tasks_undone(&live.metered, agents.len() as u32, work);
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn check_all_ran(&self) -> Result<()> {
        let Some((_, first)) = self.live.iter().min_by_key(|&(serial, _)| serial) else { return Ok(()) };
        let reason = self.cluster.job(&first.id).and_then(|job| job.waiting_for);
        let reason = reason.map_or_else(|| "the policies gave no reason".to_owned(), |cause| cause.to_string());
        let (count, line) = (self.live.len(), first.metered.arrival.job.line);
        bail!("the cluster fell idle with {count} of the jobs waiting, first the one on line {line}: {reason}")
    }
}

/// The serial of a task's job, that job, and when the task is to end.
fn job_of<'l, 'a>(
    live: &'l mut FxHashMap<u64, LiveJob<'a>>,
    launch: &Launch,
) -> Option<(u64, &'l mut LiveJob<'a>, Time)> {
    let (job, index) = launch.job()?;
    let live = live.get_mut(&job.serial)?;
    let end = launch.at + live.metered.arrival.job.run_time_of(index);
    Some((job.serial, live, end))
}
