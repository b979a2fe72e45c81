//! Jobs that wait for others to end. A job can name only older ones, so there is never a cycle.

use std::fmt;

use apportion_types::JobState;

use super::{Job, JobSpec};
use crate::{Cluster, Error};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dependency {
    /// An id. Until the job is submitted, it may be a name.
    pub job: String,
    pub expected: Expected,
}

/// How a job has to end for a dependency on it to be met.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Expected {
    Completed,
    Any,
    /// Failed or killed.
    Failed,
}

impl Expected {
    fn is_met_by(self, ending: JobState) -> bool {
        let has_completed = matches!(ending, JobState::Completing | JobState::Completed);
        self == Self::Any || has_completed == (self == Self::Completed)
    }

    fn why_never_met(self, job: &Job) -> String {
        let ending = match job.state {
            JobState::Failed => "has failed",
            JobState::Killed => "was killed",
            _ => "has completed",
        };
        format!("its dependency can never be met: {} had to {self}, and {ending}", job.id())
    }
}

impl fmt::Display for Expected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Completed => "complete",
            Self::Any => "end",
            Self::Failed => "fail",
        })
    }
}

impl Cluster {
    /// A job's dependencies by id, each once.
    pub(super) fn resolve_dependencies(&self, spec: &JobSpec) -> Result<Vec<Dependency>, Error> {
        let resolve = |Dependency { job, expected }: &Dependency| match self.resolve_job(&spec.owner, job) {
            Ok(found) if found.id() != job && found.spec.owner != spec.owner => {
                Err(Error::NotFound(format!("bad dependency: you have no job {job:?}; another user's needs its id")))
            }
            Ok(found) => Ok(Dependency { job: found.id().to_owned(), expected: *expected }),
            Err(Error::NotFound(_)) if **job == *spec.name => {
                Err(Error::Invalid(format!("the job {job:?} would depend on itself, which is a cycle")))
            }
            Err(Error::NotFound(cause)) => Err(Error::NotFound(format!("bad dependency: {cause}"))),
            Err(error) => Err(error),
        };
        let mut after = spec.after.iter().map(resolve).collect::<Result<Vec<_>, _>>()?;
        after.sort_unstable();
        after.dedup();
        Ok(after)
    }

    /// `None` while its job is live. A job that had failed it would have ended its dependent before it was forgotten.
    pub(super) fn is_met(&self, dependency: &Dependency) -> Option<bool> {
        let Some(job) = self.job_with_id(&dependency.job) else { return Some(true) };
        job.state.has_ended().then(|| dependency.expected.is_met_by(job.state))
    }

    /// Has a job wait for those that it depends on, or gives it up if one has ended in the wrong way.
    pub(super) fn await_dependencies(&mut self, serial: u64) {
        let (spec, mut awaiting, mut hopeless) = (self.jobs[serial].spec.clone(), 0, None);
        for dependency in &spec.after {
            let Some(target) = self.job_with_id(&dependency.job) else { continue };
            match self.is_met(dependency) {
                None => awaiting += 1,
                Some(false) => hopeless = hopeless.or_else(|| Some(dependency.expected.why_never_met(target))),
                Some(true) => {}
            }
            let target = target.spec.serial;
            self.jobs[target].dependents.insert((serial, dependency.expected));
        }
        // One that is given up stays awaiting, so that a retry looks at its dependencies again.
        self.jobs[serial].awaiting = awaiting + u32::from(hopeless.is_some());
        hopeless.into_iter().for_each(|why| self.give_up_job(serial, why));
    }

    /// Checks that each dependency of a job is met, or still can be.
    pub(crate) fn check_dependencies(&self, job: &JobSpec) -> Result<(), Error> {
        job.after.iter().try_for_each(|dependency| match self.job_with_id(&dependency.job) {
            None => Err(Error::Conflict(format!("it depends on {}, which the master has forgotten", dependency.job))),
            Some(target) if self.is_met(dependency) == Some(false) => {
                Err(Error::Conflict(dependency.expected.why_never_met(target)))
            }
            Some(_) => Ok(()),
        })
    }

    /// The jobs that are still waiting for this one or for another, each with how this one has to end.
    fn awaiting_dependents(&self, serial: u64) -> Vec<(u64, Expected)> {
        let is_awaiting = |job: &Job| job.awaiting > 0 && !job.killed;
        self.jobs[serial].dependents.iter().copied().filter(|&(job, _)| is_awaiting(&self.jobs[job])).collect()
    }

    /// Passes the end of a job on. Returns the jobs that are to be reviewed for it.
    pub(super) fn release_dependents(&mut self, serial: u64) -> Vec<u64> {
        let dependents = self.awaiting_dependents(serial);
        for &(dependent, expected) in &dependents {
            if expected.is_met_by(self.jobs[serial].state) {
                self.jobs[dependent].awaiting -= 1;
            } else {
                self.give_up_job(dependent, expected.why_never_met(&self.jobs[serial]));
            }
        }
        dependents.into_iter().map(|(dependent, _)| dependent).collect()
    }

    /// A job that had ended is live again, so its dependents that have not started yet wait for it again.
    pub(super) fn block_dependents(&mut self, serial: u64) {
        for (dependent, _) in self.jobs[serial].dependents.clone() {
            let job = &mut self.jobs[dependent];
            if !job.killed && (job.awaiting > 0 || job.launched == 0) {
                job.awaiting += 1;
                self.withdraw_requests(dependent);
            }
        }
    }

    /// For a job that is about to be forgotten.
    pub(super) fn unlink_dependencies(&mut self, serial: u64) {
        let spec = self.jobs[serial].spec.clone();
        for Dependency { job, expected } in &spec.after {
            if let Some(target) = self.job_with_id(job).map(|target| target.spec.serial) {
                self.jobs[target].dependents.remove(&(serial, *expected));
            }
        }
    }
}
