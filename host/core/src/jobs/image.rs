//! Jobs that run a container image.
//!
//! A tag may move while a job runs, and the master talks to no registry. So the first agent to pull the image reports
//! its digest, and every task runs that one. Until then a job launches one task only, unless it is a gang, so that
//! an image which is not to be had costs one launch.
//!
//! A pull that the registry refuses ends as failed. One that meets an outage ends as dropped, and is tried again for as
//! long as it takes.

use apportion_types::{TaskReason, check_image};

use super::Job;
use super::ending::Ending;
use crate::{Cluster, Error, TaskStatus, Time};

impl Job {
    fn lacks_image(&self) -> bool {
        self.spec.command.image.is_some() && self.spec.image_digest.is_none()
    }

    /// How many more tasks may start, as far as the image goes.
    pub(super) fn room_for_image(&self, now: Time) -> u32 {
        if self.lacks_image() && self.gang.is_none() {
            u32::from(self.live.is_empty() && self.next_retry(now).is_none())
        } else {
            u32::MAX
        }
    }

    /// Whether it has been given up because its image is not to be had.
    pub(super) fn has_failed_for_image(&self) -> bool {
        self.lacks_image() && self.end_reason.is_some() && self.results.failed > self.results.killed
    }
}

impl Cluster {
    /// Takes the digest that an agent has pulled for a launch, and returns the one that the launch is to run.
    pub fn pin_image(&mut self, agent: &str, launch_id: u64, digest: String) -> Result<String, Error> {
        check_image(&digest)?;
        let task = self.agents[self.find_agent(agent)?].tasks.get(&launch_id);
        let job = task.and_then(|&task| self.tasks[task].launch.job());
        let Some(serial) = job.map(|(job, _)| job.serial) else { return Ok(digest) };
        if self.jobs[serial].lacks_image() {
            self.jobs.edit_spec(serial).image_digest = Some(digest.clone());
            self.jobs[serial].pull_trouble = None;
            self.review_job(serial);
        }
        Ok(self.jobs[serial].spec.image_digest.clone().unwrap_or(digest))
    }

    /// Takes note of what a task's end says about the image. A refusal ends the job, unless another agent has had it.
    pub(super) fn review_image(&mut self, serial: u64, ending: Ending, status: &TaskStatus) {
        let job = &mut self.jobs[serial];
        let is_fatal = status.reason == Some(TaskReason::ImageUnavailable) && job.lacks_image() && !job.killed;
        match ending {
            Ending::Unpulled => job.pull_trouble = Some(status.message.as_str().into()),
            Ending::Failed if is_fatal => self.give_up_job(serial, status.message.clone()),
            Ending::Failed | Ending::Crashed => job.pull_trouble = None,
            _ => {}
        }
    }
}
