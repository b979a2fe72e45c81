//! The packing experiment of Weng et al., "Beware of Fragmentation", USENIX ATC 2023: tasks arrive one at
//! a time, none leaves, and one that does not fit is dropped.

use std::collections::BTreeMap;
use std::iter;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use apportion_core::{Cluster, Config, Demand, Effect, Launch, Policy, Time};
use apportion_types::GPUS;
use fastrand::Rng;
use serde_json::{Value, json};

use super::measure::{Curve, Measured, Metric, Occupancy, Rounds, mean};
use super::trace::Trace;
use super::workload::{Job, Shape, Workload};
use crate::{play, round};

/// Each one stays in memory to the end.
const MAX_TASKS: usize = 2_000_000;
/// A task that has not started after this many rounds is dropped, even if the policies ask for more.
const MAX_ROUNDS_PER_TASK: usize = 10;

struct Fill<'a> {
    cluster: Cluster,
    policy: &'a mut dyn Policy,
    rounds: Rounds,
}

/// Runs until `percent` of the main resource has been asked for. `progress` hears how far it has come.
pub(super) fn run(
    trace: &Trace,
    percent: f64,
    seed: u64,
    policy: &mut dyn Policy,
    progress: &mut dyn FnMut(f64),
) -> Result<Measured> {
    let (mut rng, resource) = (Rng::with_seed(seed), trace.main_resource());
    let capacity = trace.machine.total(resource);
    let arrivals = arrivals(&trace.workload, resource, capacity * percent / 100.0, &mut rng)?;

    let config = Config { ended_tasks_kept: 0, ended_jobs_kept: 0, ..play::config() };
    let (mut cluster, mut occupancy) = (Cluster::new(config, Time::default())?, Occupancy::new(trace));
    // Placers break ties by the order of registration.
    let mut agents: Vec<_> = trace.machine.registrations().collect();
    rng.shuffle(&mut agents);
    for agent in agents {
        occupancy.add_node(&agent);
        cluster.register_agent(agent)?;
    }

    let mut fill = Fill { cluster, policy, rounds: Rounds::default() };
    let (mut measured, mut at_target, mut placed) = (Measured::default(), Vec::new(), 0);
    let (mut arrived, mut next_point) = (0.0, 0.0);
    for (done, job) in arrivals.iter().enumerate() {
        if let Some(launch) = fill.place(job).with_context(|| format!("at the job on line {}", job.line))? {
            occupancy.count(Some(&launch), &occupancy.amounts(&job.shape.size), 1.0);
            placed += 1;
        }
        arrived += job.shape.amount(resource);
        let load = 100.0 * arrived / capacity;
        if load.round() == percent.round() {
            at_target.push(occupancy.utilisation());
        }
        if load >= next_point || done + 1 == arrivals.len() {
            measured.curves.entry(Curve::Utilisation).or_default().push((load, occupancy.utilisation()));
            measured.curves.entry(Curve::Fragmentation).or_default().push((load, occupancy.fragmentation()));
            next_point = load.floor() + 1.0;
        }
        progress(done as f64 / arrivals.len() as f64);
    }
    round::check_books(&fill.cluster)?;

    measured.metrics.extend(occupancy.metrics().into_iter().chain(fill.rounds.into_metrics()).chain([
        (Metric::JobsCompleted, placed as f64),
        (Metric::JobsDropped, (arrivals.len() - placed) as f64),
        (Metric::MeanWait, 0.0),
        (Metric::Fragmentation, occupancy.fragmentation()),
    ]));
    if !at_target.is_empty() {
        measured.metrics.insert(Metric::Utilisation(resource.to_owned()), mean(at_target));
    }
    Ok(measured)
}

impl Fill<'_> {
    fn place(&mut self, job: &Job) -> Result<Option<Arc<Launch>>> {
        let Shape { size, constraints, .. } = &*job.shape;
        let demand = Demand { size: size.clone(), constraints: constraints.clone(), count: 1, ..Demand::default() };
        let queued = self.cluster.submit_job(play::job(String::new(), demand))?;
        for _ in 0..MAX_ROUNDS_PER_TASK {
            self.rounds.run(&mut self.cluster, self.policy)?;
            for effect in self.cluster.take_effects() {
                if let Effect::Launch(launch) = effect {
                    return Ok(Some(launch));
                }
            }
            if !self.cluster.wants_round() {
                break;
            }
        }
        self.cluster.kill_job(&queued.job.id)?;
        Ok(None)
    }
}

/// Fails if no seed could fill the nodes.
pub(super) fn check(trace: &Trace) -> Result<()> {
    let (resource, jobs) = (trace.main_resource(), &trace.workload.jobs);
    ensure!(
        trace.machine.total(resource) > 0.0 && jobs.iter().any(|job| job.shape.amount(resource) > 0.0),
        "there is nothing to fill: no job asks for GPUs or CPUs that the nodes have"
    );
    let tasks: u64 = jobs.iter().map(|job| u64::from(job.shape.count)).sum();
    ensure!(tasks <= MAX_TASKS as u64, "a fill takes at most {MAX_TASKS} tasks, and the jobs have {tasks}");
    Ok(())
}

/// The tasks in random order, cut short or followed by random copies so that they ask for `target`.
fn arrivals<'a>(workload: &'a Workload, resource: &str, target: f64, rng: &mut Rng) -> Result<Vec<&'a Job>> {
    let mut tasks: Vec<_> =
        workload.jobs.iter().flat_map(|job| iter::repeat_n(job, job.shape.count as usize)).collect();
    tasks.sort_by_key(|job| &job.name);
    let mut arrivals = tasks.clone();
    rng.shuffle(&mut arrivals);

    let mut total: f64 = tasks.iter().map(|job| job.shape.amount(resource)).sum();
    if total > target {
        while let Some(job) = arrivals.pop_if(|_| total > target) {
            total -= job.shape.amount(resource);
        }
        return Ok(arrivals);
    }
    // The published experiment counts only a task's first GPU here.
    let most_counted = if resource == GPUS { 1000.0 } else { f64::INFINITY };
    while let Some(&job) =
        rng.choice(&tasks).filter(|job| total + job.shape.amount(resource).min(most_counted) <= target)
    {
        ensure!(arrivals.len() < MAX_TASKS, "it would take more than {MAX_TASKS} tasks to fill the nodes");
        total += job.shape.amount(resource);
        arrivals.push(job);
    }
    Ok(arrivals)
}

/// Each distinct size and set of constraints, with how many tasks have it.
pub(super) fn mix(workload: &Workload) -> Value {
    let mut counts = BTreeMap::<_, u64>::new();
    for (shape, jobs) in workload.shapes() {
        *counts.entry((Vec::from_iter(shape.size.iter()), &shape.constraints)).or_default() +=
            jobs * u64::from(shape.count);
    }
    let entries = counts.into_iter().map(|((size, constraints), weight)| {
        let size: BTreeMap<_, _> = size.into_iter().map(|(name, amount)| (name, amount.to_f64())).collect();
        let constraints: Vec<_> = constraints.iter().map(ToString::to_string).collect();
        json!({"size": size, "constraints": constraints, "weight": weight})
    });
    entries.collect()
}
