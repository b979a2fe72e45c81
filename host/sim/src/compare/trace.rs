//! All that a run needs to know but the policies.

use apportion_recording::Policies;
use apportion_types::GPUS;
use rustc_hash::FxHashMap;

use super::machine::Machine;
use super::roles::Roles;
use super::workload::{CPUS, SkipCause, Workload};

#[derive(Debug, Default)]
pub(crate) struct Trace {
    pub(crate) machine: Machine,
    pub(crate) workload: Workload,
    pub(crate) roles: Roles,
    /// The policies that were in force, if the trace tells.
    pub(crate) policies: Option<Policies>,
}

impl Trace {
    /// The resource that a fill fills, and whose fragmentation is measured.
    pub(crate) fn main_resource(&self) -> &'static str {
        let wants_gpus = || self.workload.jobs.iter().any(|job| job.shape.amount(GPUS) > 0.0);
        if self.machine.total(GPUS) > 0.0 && wants_gpus() { GPUS } else { CPUS }
    }

    /// Skips the jobs that could not start even on an idle cluster, and so would block a strict queue for ever.
    pub(crate) fn skip_impossible_jobs(&mut self) {
        let (machine, limits, mut known) = (&self.machine, self.roles.final_limits(), FxHashMap::default());
        self.workload.skip_jobs(|job| {
            let key = (job.shape.clone(), job.role.clone());
            let (obstacle, fits_until) = *known.entry(key).or_insert_with_key(|(shape, role)| {
                let obstacle = machine.obstacle(shape, role);
                (obstacle, obstacle.and_then(|_| machine.fits_until(shape, role)))
            });
            job.may_expire = fits_until.is_some_and(|until| job.submitted < until);
            let over_limit = || (!limits.allow(&job.role, &job.shape)).then_some(SkipCause::OverLimit);
            obstacle.filter(|_| !job.may_expire).or_else(over_limit)
        });
    }
}
