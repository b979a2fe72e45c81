//! The workloads in which one task ends while a long queue of jobs waits.

use std::time::Duration;

use anyhow::{Result, ensure};
use apportion_core::{Demand, JobSpec};

use super::workloads::{Bench, CPUS, Workload, amounts};
use crate::play;

const USUAL_LENGTH: u32 = 20_000;
/// A task of the usual size takes this part of an agent's CPUs.
const SLOTS: u32 = 4;
const USERS_PER_ROLE: u32 = 3;

impl Bench<'_> {
    fn length(&self) -> u64 {
        if self.size.waiting == 0 { USUAL_LENGTH } else { self.size.waiting }.into()
    }

    pub(super) fn fill_queue(&mut self) -> Result<()> {
        let slot = u64::from(CPUS / SLOTS) * 1000;
        for _ in 0..self.size.agents.saturating_mul(SLOTS) {
            self.submit(Demand { size: amounts([("cpus", slot), ("mem", 1_024_000)]), ..Demand::default() })?;
        }
        self.rig.cycle()?;
        self.rig.running.make_contiguous().sort_by_cached_key(|launch| scramble(launch.id));
        self.top_up_queue()
    }

    /// Lets a second pass, in which the queue fills up again, and then ends a task.
    pub(super) fn advance_queue(&mut self) -> Result<()> {
        self.rig.cluster.advance(self.rig.cluster.now() + Duration::from_secs(1));
        self.top_up_queue()?;
        self.rig.cycle()?;
        ensure!(self.rig.end_task()?, "no task is running, because the allocator served no job");
        self.tasks_ended += 1;
        Ok(())
    }

    fn top_up_queue(&mut self) -> Result<()> {
        let started = self.tasks_ended + self.rig.running.len() as u64;
        while u64::from(self.jobs_submitted) < started + self.length() {
            let (job, slot) = (u64::from(self.jobs_submitted), u64::from(CPUS / SLOTS) * 1000);
            let (cpus, mem, constraints) = match self.workload {
                Workload::Sizes => (slot, 1_024_000 + job, Vec::new()),
                Workload::Constraints => (slot, 1_024_000, vec![format!("shelf!={job}").parse()?]),
                // From a quarter of the usual size to a whole agent.
                _ => ((slot / 4) << (scramble(job) % 5), 1_024_000 + job % 1000, Vec::new()),
            };
            self.submit(Demand { size: amounts([("cpus", cpus), ("mem", mem)]), constraints, ..Demand::default() })?;
        }
        Ok(())
    }

    /// Gives a job its role, its user and an estimate of 1 to 24 hours.
    fn submit(&mut self, demand: Demand) -> Result<()> {
        let job = self.jobs_submitted;
        self.jobs_submitted += 1;
        let (role, user) = (job % self.size.frameworks, job / self.size.frameworks % USERS_PER_ROLE);
        let estimate = Some(Duration::from_secs(3600 + scramble(job.into()) / 5 % (23 * 3600)));
        let demand = Demand { role: self.workload.role(role)?, count: 1, estimate, ..demand };
        let owner = format!("user{role}-{user}").into();
        self.rig.cluster.submit_job(JobSpec { owner, ..play::job(String::new(), demand) })?;
        Ok(())
    }
}

/// A number that looks random.
fn scramble(number: u64) -> u64 {
    fastrand::Rng::with_seed(number).u64(..)
}
