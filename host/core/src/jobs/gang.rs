//! A gang lives and dies together. When one member cannot go on, the others are stopped, and once all have
//! ended, the job either fails or starts again as a whole: at once if the cluster is to blame, and else as a retry.
//!
//! That choice waits for the last member because ranks fail when a peer dies. The first sign of a machine that
//! has gone down is often another member's exit code.

use apportion_types::TaskReason;

use super::ending::{Ending, Results};
use super::{Attempts, Job};
use crate::arena::sorted;
use crate::cluster::Timer;
use crate::tasks::Kill;
use crate::{Cluster, Config, SubmittedJob, TaskStatus, Time};

/// Why a gang is being stopped. A later case overrules an earlier one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Disruption {
    MemberFailed,
    /// A member was evicted.
    Interrupted,
    /// A member could not get its image because of an outage.
    Unpulled,
    /// A member died with its machine, or could not be started while the others were. Either may happen every time.
    Crashed,
    /// A member was killed on request, or may still be running. The gang cannot start again.
    Final,
}

#[derive(Debug, Default)]
pub(crate) struct Gang {
    pub(crate) disruption: Option<Disruption>,
    /// Members that have ended, and wait for the others so that all start again together.
    pub(crate) parked: u32,
    pub(crate) attempts: Attempts,
    /// When its last back-off ends.
    pub(crate) retry_at: Time,
}

impl Disruption {
    fn by(ending: Ending) -> Option<Self> {
        match ending {
            Ending::Finished | Ending::StoppedWithGang => None,
            Ending::Failed => Some(Self::MemberFailed),
            Ending::Evicted => Some(Self::Interrupted),
            Ending::Unpulled => Some(Self::Unpulled),
            Ending::Unstarted | Ending::Crashed => Some(Self::Crashed),
            Ending::Killed | Ending::Abandoned => Some(Self::Final),
        }
    }
}

impl Gang {
    /// Whether the cluster is to blame, and queues the gang again for that.
    fn is_to_requeue(&self, job: &SubmittedJob, config: &Config) -> bool {
        match self.disruption {
            // No member starts before the digest is settled.
            Some(Disruption::Unpulled) if job.image_digest.is_none() => true,
            _ if job.no_requeue => false,
            Some(Disruption::Interrupted | Disruption::Unpulled) => true,
            Some(Disruption::Crashed) => self.attempts.crashes < config.max_requeues,
            _ => false,
        }
    }

    fn is_to_restart(&self, job: &SubmittedJob, config: &Config) -> bool {
        let has_failed = matches!(self.disruption, Some(Disruption::MemberFailed | Disruption::Crashed));
        self.is_to_requeue(job, config) || (has_failed && self.attempts.failures < job.retries)
    }
}

impl Job {
    /// Has all of a gang's members wait again.
    fn restart_gang(&mut self, attempts: Attempts, retry_at: Time) {
        let attempts = Attempts { ended: attempts.ended.saturating_add(1), ..attempts };
        self.gang = Some(Box::new(Gang { attempts, retry_at, ..Gang::default() }));
        (self.results, self.next_position) = (Results::default(), 0);
    }

    /// For a job that somebody retries. It does nothing unless that is a gang which has run.
    pub(super) fn retry_gang(&mut self) {
        if let Some(gang) = self.gang.as_ref().filter(|_| self.next_position > 0) {
            self.restart_gang(gang.attempts.forgiven(), Time::default());
            self.retried = self.retried.saturating_add(self.spec.demand.count);
        }
    }
}

impl Cluster {
    /// Stops the rest of a gang at once, before they can mistake their peer's absence for a failure.
    pub(crate) fn interrupt_gang(&mut self, serial: u64) {
        self.disrupt_gang(serial, Some(Disruption::Interrupted));
    }

    fn disrupt_gang(&mut self, serial: u64, disruption: Option<Disruption>) {
        let Some(gang) = self.jobs[serial].gang.as_mut().filter(|gang| disruption > gang.disruption) else { return };
        let is_first = std::mem::replace(&mut gang.disruption, disruption).is_none();
        if is_first {
            self.stop_members(serial);
        }
    }

    pub(crate) fn stop_members(&mut self, serial: u64) {
        let kill = Kill::eviction(TaskReason::GangStopped);
        for task in sorted(self.jobs[serial].live.iter().filter(|&&task| self.tasks[task].kill.is_none())) {
            self.order_kill(task, kill);
        }
        self.unreachable_launches(serial).iter().for_each(|launch| self.kill_unreachable(launch, kill));
    }

    /// Returns whether the member is to run again, as things stand.
    pub(super) fn count_member(&mut self, serial: u64, ending: Ending, status: &TaskStatus) -> bool {
        if let Some(gang) = self.jobs[serial].gang.as_mut().filter(|gang| gang.disruption.is_none()) {
            gang.attempts.failed_on =
                status.agent.clone().filter(|_| matches!(ending, Ending::Failed | Ending::Unpulled));
        }
        self.disrupt_gang(serial, Disruption::by(ending));
        let job = &mut self.jobs[serial];
        let may_restart = |gang: &&mut Box<Gang>| !job.killed && gang.is_to_restart(&job.spec, &self.config);
        match job.gang.as_mut().filter(may_restart).filter(|_| ending != Ending::Finished) {
            Some(gang) => gang.parked += 1,
            None => {
                job.results.count(ending, status);
                return false;
            }
        }
        true
    }

    /// A gang that cannot start again has no reason to wait for its unreachable members.
    pub(crate) fn give_up_members(&mut self, serial: u64) {
        if self.jobs.contains_key(&serial) {
            self.unreachable_launches(serial).iter().for_each(|launch| self.kill_unreachable(launch, Kill::default()));
        }
    }

    /// Once the last member of a disrupted gang has ended, queues all of them again or lets the job end.
    pub(super) fn settle_gang(&mut self, serial: u64) {
        let job = &mut self.jobs[serial];
        if !job.unreachable.is_empty() && job.gang.as_ref().is_some_and(|it| it.disruption == Some(Disruption::Final)) {
            // On a timer, since this is called while another member's end is being counted.
            self.timers.insert((self.now, Timer::Gang(serial)));
        }
        let (has_members, count) = (job.running() > 0, job.spec.demand.count);
        let Some(gang) = job.gang.as_mut().filter(|gang| gang.disruption.is_some() && !has_members) else { return };
        let (parked, mut attempts) =
            (std::mem::take(&mut gang.parked), Attempts { outages: 0, ..gang.attempts.clone() });
        if job.killed || job.results.finished == count || !gang.is_to_restart(&job.spec, &self.config) {
            job.results.failed += parked;
            job.results.killed += parked;
        } else if gang.disruption == Some(Disruption::Unpulled) {
            attempts.outages = gang.attempts.outages.saturating_add(1);
            let retry_at = self.now + attempts.backoff();
            job.restart_gang(attempts, retry_at);
            job.retried = job.retried.saturating_add(count);
        } else if gang.is_to_requeue(&job.spec, &self.config) {
            attempts.crashes += u32::from(gang.disruption == Some(Disruption::Crashed));
            job.restart_gang(Attempts { failed_on: None, ..attempts }, Time::default());
            job.requeued = job.requeued.saturating_add(count);
        } else {
            attempts.failures += 1;
            let retry_at = self.now + attempts.backoff();
            job.restart_gang(attempts, retry_at);
            job.retried = job.retried.saturating_add(count);
        }
    }
}
