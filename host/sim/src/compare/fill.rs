//! The packing experiment: tasks arrive one at a time, none leaves, and one that does not fit is dropped.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use apportion_core::{Cluster, Config, Demand, Effect, JobSpec, Policy, Time};
use apportion_types::{Command, GPUS};
use fastrand::Rng;
use serde_json::{Value, json};

use super::machine::Machine;
use super::metrics::Metrics;
use super::workload::{Job, Workload};
use crate::round;

pub(super) fn run(
    machine: &Machine,
    workload: &Workload,
    percent: f64,
    seed: u64,
    policy: &mut dyn Policy,
) -> Result<Metrics> {
    let mut rng = Rng::with_seed(seed);
    let capacity = machine.total(GPUS);
    ensure!(capacity > 0.0 && workload.jobs.iter().any(|job| gpus(job) > 0.0), "there are no GPUs to fill");
    let arrivals = arrivals(workload, capacity * percent / 100.0, &mut rng);
    let config = Config { ended_tasks_kept: 0, ended_jobs_kept: 0, ..Config::default() };
    let mut cluster = Cluster::new(config, Time::default())?;
    let mut agents: Vec<_> = machine.registrations().collect();
    rng.shuffle(&mut agents);
    agents.into_iter().try_for_each(|agent| cluster.register_agent(agent))?;

    let (command, began) = (Arc::new(Command::new(["true"])), Instant::now());
    let (mut metrics, mut arrived, mut held, mut at_target) = (Metrics::default(), 0.0, 0.0, Vec::new());
    for job in arrivals {
        let demand =
            Demand { size: job.size.clone(), constraints: job.constraints.clone(), count: 1, ..Demand::default() };
        let queued = cluster.submit_job(JobSpec { name: String::new(), demand, command: command.clone() })?;
        round::run_faultless(&mut cluster, policy)?;
        metrics.rounds += 1;
        arrived += gpus(job);
        if cluster.take_effects().iter().any(|effect| matches!(effect, Effect::Launch(_))) {
            held += gpus(job);
            metrics.jobs_completed += 1;
        } else {
            cluster.kill_job(&queued.job.id)?;
        }
        if (100.0 * arrived / capacity).round() == percent.round() {
            at_target.push(held);
        }
    }
    let held = if at_target.is_empty() { held } else { at_target.iter().sum::<f64>() / at_target.len() as f64 };
    metrics.gpu_allocation_pct = 100.0 * held / capacity;
    metrics.mean_decision_us = began.elapsed().as_secs_f64() * 1e6 / metrics.rounds.max(1) as f64;
    round::check_books(&cluster)?;
    Ok(metrics)
}

fn gpus(job: &Job) -> f64 {
    job.size.get(GPUS).unwrap_or_default().to_f64()
}

fn arrivals<'a>(workload: &'a Workload, target: f64, rng: &mut Rng) -> Vec<&'a Job> {
    let mut arrivals: Vec<_> = workload.jobs.iter().collect();
    rng.shuffle(&mut arrivals);
    let mut total: f64 = workload.jobs.iter().map(gpus).sum();
    if total > target {
        while total > target
            && let Some(job) = arrivals.pop()
        {
            total -= gpus(job);
        }
        return arrivals;
    }
    while let Some(job) = rng.choice(&workload.jobs).filter(|job| total + gpus(job).min(1.0) <= target) {
        total += gpus(job);
        arrivals.push(job);
    }
    arrivals
}

/// Each distinct size and set of constraints, with how many tasks have it.
pub(super) fn mix(workload: &Workload) -> Value {
    let mut counts = BTreeMap::<_, u64>::new();
    for job in &workload.jobs {
        let size: Vec<_> = job.size.iter().filter(|(_, amount)| amount.thousandths() > 0).collect();
        *counts.entry((size, &job.constraints)).or_default() += 1;
    }
    let entries = counts.into_iter().map(|((size, constraints), weight)| {
        let size: BTreeMap<_, _> = size.into_iter().map(|(name, amount)| (name, amount.to_f64())).collect();
        let constraints: Vec<_> = constraints.iter().map(ToString::to_string).collect();
        json!({"size": size, "constraints": constraints, "weight": weight})
    });
    entries.collect()
}
