//! Runs a workload through the core, jumping from each event to the next.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use apportion_core::{Cluster, Config, Demand, Effect, JobSpec, Launch, Policy, Time};
use apportion_types::{Command, TaskState};

use super::machine::Machine;
use super::metrics::{Metrics, Recorder};
use super::workload::{Job, Workload};
use crate::{agents, round};

/// How many rounds in a row may pass with no job arriving, starting or ending. A policy that asks
/// to be woken again and again fails here, or else a replay might never end.
const MAX_IDLE_ROUNDS: u32 = 100_000;

struct Replay<'a> {
    cluster: Cluster,
    policy: &'a mut dyn Policy,
    command: Arc<Command>,
    /// In order of submission.
    to_come: VecDeque<&'a Job>,
    /// By the serial that the core gave them.
    waiting: BTreeMap<u64, &'a Job>,
    /// By the time at which they end, and then by serial.
    running: BTreeMap<(Time, u64), (&'a Job, Arc<Launch>)>,
    idle_rounds: u32,
    recorder: Recorder,
}

/// Fails unless the policy runs every job.
pub(super) fn run(machine: &Machine, workload: &Workload, policy: &mut dyn Policy) -> Result<Metrics> {
    let config = Config { ended_tasks_kept: 0, ended_jobs_kept: 0, ..Config::default() };
    let mut cluster = Cluster::new(config, Time::default())?;
    machine.registrations().try_for_each(|agent| cluster.register_agent(agent))?;
    let mut jobs: Vec<_> = workload.jobs.iter().collect();
    jobs.sort_by_key(|job| job.submitted);

    let mut replay = Replay {
        cluster,
        policy,
        command: Arc::new(Command::new(["true"])),
        to_come: jobs.into(),
        waiting: BTreeMap::new(),
        running: BTreeMap::new(),
        idle_rounds: 0,
        recorder: Recorder::default(),
    };
    while let Some(now) = replay.next_instant() {
        replay.live_through(now).with_context(|| format!("at {} s", now.as_secs_f64()))?;
    }
    replay.check_all_ran()?;
    round::check_books(&replay.cluster)?;
    Ok(replay.recorder.summarise(machine))
}

impl Replay<'_> {
    fn next_instant(&self) -> Option<Time> {
        let arrival = self.to_come.front().map(|job| job.submitted);
        let end = self.running.first_key_value().map(|(&(end, _), _)| end);
        let has_work = arrival.is_some() || end.is_some() || !self.waiting.is_empty();
        [arrival, end, self.cluster.next_deadline().filter(|_| has_work)].into_iter().flatten().min()
    }

    /// Ends come before arrivals, and both before rounds. A job with no run time ends in a second
    /// pass through the same instant.
    fn live_through(&mut self, now: Time) -> Result<()> {
        self.cluster.advance(now);
        self.end_jobs(now)?;
        self.submit_jobs(now)?;
        while self.cluster.wants_round() {
            self.run_round()?;
        }
        Ok(())
    }

    fn end_jobs(&mut self, now: Time) -> Result<()> {
        while let Some(ending) = self.running.first_entry().filter(|entry| entry.key().0 <= now) {
            let (job, launch) = ending.remove();
            agents::end_task(&mut self.cluster, &launch, TaskState::Finished)?;
            self.recorder.record_job(job, launch.at);
            self.idle_rounds = 0;
        }
        Ok(())
    }

    fn submit_jobs(&mut self, now: Time) -> Result<()> {
        while let Some(job) = self.to_come.pop_front_if(|job| job.submitted <= now) {
            let (role, size) = (job.role.clone(), job.size.clone());
            let demand = Demand { role, size, count: 1, estimate: job.estimate, ..Demand::default() };
            let spec = JobSpec { name: String::new(), demand, command: self.command.clone() };
            let queued = self.cluster.submit_job(spec).with_context(|| format!("the job on line {}", job.line))?;
            self.waiting.insert(queued.job.serial, job);
            self.idle_rounds = 0;
        }
        Ok(())
    }

    fn run_round(&mut self) -> Result<()> {
        let began = Instant::now();
        let outcome = round::run_faultless(&mut self.cluster, self.policy)?;
        self.recorder.record_round(began.elapsed());

        for effect in self.cluster.take_effects() {
            if let Effect::Launch(launch) = effect
                && let Some((serial, job)) =
                    launch.job.as_ref().and_then(|(job, _)| self.waiting.remove_entry(&job.serial))
            {
                self.running.insert((launch.at + job.run_time, serial), (job, launch));
            }
        }
        self.idle_rounds = if outcome.granted > 0 { 0 } else { self.idle_rounds + 1 };
        ensure!(
            self.idle_rounds < MAX_IDLE_ROUNDS,
            "the policies asked for {MAX_IDLE_ROUNDS} rounds in a row and started no job in any"
        );
        Ok(())
    }

    fn check_all_ran(&self) -> Result<()> {
        let Some(first) = self.waiting.values().next() else { return Ok(()) };
        let reason = self.cluster.jobs().into_iter().next().and_then(|job| job.waiting_for);
        let reason = reason.map_or_else(|| "the policies gave no reason".to_owned(), |cause| cause.to_string());
        let (count, line) = (self.waiting.len(), first.line);
        bail!("the cluster fell idle with {count} of the jobs waiting, first the one on line {line}: {reason}")
    }
}
