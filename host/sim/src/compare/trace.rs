//! All that a run needs to know but the policies.

use std::collections::HashMap;

use apportion_core::Time;
use apportion_types::GPUS;

use super::machine::Machine;
use super::roles::Roles;
use super::workload::{CPUS, Job, SkipCause, Workload};

#[derive(Debug, Default)]
pub(crate) struct Trace {
    pub(crate) machine: Machine,
    pub(crate) workload: Workload,
    pub(crate) roles: Roles,
}

impl Trace {
    /// The resource that a fill fills, and whose fragmentation is measured.
    pub(crate) fn main_resource(&self) -> &'static str {
        let wants_gpus = self.workload.jobs.iter().any(|job| job.amount(GPUS) > 0.0);
        if wants_gpus && self.machine.total(GPUS) > 0.0 { GPUS } else { CPUS }
    }

    /// Brings everything closer together in time. Run times stay as they are.
    pub(crate) fn scale_load(&mut self, factor: f64) {
        let submissions = self.workload.jobs.iter_mut().map(|job| &mut job.submitted);
        let nodes = self.machine.history.iter_mut().map(|(at, _)| at);
        let roles = self.roles.history.iter_mut().map(|(at, _)| at);
        for at in submissions.chain(nodes).chain(roles) {
            *at = Time::from_millis((at.as_millis() as f64 / factor).round() as i64);
        }
    }

    /// Skips the jobs that could not start even on an idle cluster, and so would block a strict queue for ever.
    pub(crate) fn skip_impossible_jobs(&mut self) {
        let obstacles = self.obstacles();
        for (job, obstacle) in std::mem::take(&mut self.workload.jobs).into_iter().zip(obstacles) {
            self.workload.add(job.line, obstacle.map_or(Ok(job), Err));
        }
    }

    /// What rules out each job, if anything does.
    pub(crate) fn obstacles(&self) -> Vec<Option<SkipCause>> {
        let (limits, mut known) = (self.roles.final_limits(), HashMap::new());
        let obstacle = |Job { demand, .. }: &Job| {
            let at_once = if demand.gang { demand.count } else { 1 };
            if !self.machine.has_room(demand, 1) {
                Some(SkipCause::FitsNoNode)
            } else if !self.machine.has_room(demand, at_once) {
                Some(SkipCause::GangTooLarge)
            } else {
                (!limits.allow(demand, at_once)).then_some(SkipCause::OverLimit)
            }
        };
        let obstacles = self.workload.jobs.iter().map(|job @ Job { demand, .. }| {
            let key = (&demand.role, &demand.size, &demand.constraints, demand.gang.then_some(demand.count));
            *known.entry(key).or_insert_with(|| obstacle(job))
        });
        obstacles.collect()
    }
}
