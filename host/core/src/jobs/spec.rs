//! What a job asks for, and whether that makes sense.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use apportion_types::{Array, Command, Invalid, PORTS, Quantity, check_label, printable};

use super::rendezvous::Rendezvous;
use super::variables::check_output;
use super::{Affinity, Dependency};
use crate::{Demand, Time};

const MAX_LABELS: usize = 64;
const MAX_RETRIES: u32 = 1000;
const MAX_DEPENDENCIES: usize = 10_000;
/// Each change to a service looks at all of its tasks.
const MAX_SERVICE_COUNT: u32 = 10_000;

#[derive(Debug, Clone, Default)]
pub struct JobSpec {
    pub name: Arc<str>,
    /// Who submitted it. It is empty for a job of format 1.
    pub owner: Arc<str>,
    pub labels: BTreeMap<String, String>,
    pub demand: Demand,
    pub affinity: Affinity,
    pub command: Arc<Command>,
    /// The indices of its tasks, if they do not count from 0. There are `demand.count` of them.
    pub array: Option<Array>,
    pub after: Vec<Dependency>,
    /// How often a task that fails runs again.
    pub retries: u32,
    /// Whether each task runs at most once, even if the cluster ends it.
    pub no_requeue: bool,
    /// Whether it keeps `demand.count` tasks running until it is killed.
    pub service: bool,
    /// Whether it is to start no task for now.
    pub on_hold: bool,
}

/// A job as its tasks see it. A change makes a new one, and tasks that have been launched keep the old.
#[derive(Debug, Clone)]
pub struct SubmittedJob {
    pub id: String,
    /// Counts jobs from 1, in order of submission.
    pub serial: u64,
    pub at: Time,
    pub(crate) asked: JobSpec,
    /// Set once a gang has started.
    pub(crate) rendezvous: Option<Box<Rendezvous>>,
    /// What all of its tasks run, once an agent has pulled its image.
    pub image_digest: Option<String>,
}

impl Deref for SubmittedJob {
    type Target = JobSpec;

    fn deref(&self) -> &JobSpec {
        &self.asked
    }
}

impl JobSpec {
    /// The index that a task knows itself by. The core knows it by its position among the job's tasks.
    pub fn index_at(&self, position: u32) -> u32 {
        self.array.as_ref().map_or(position, |array| array.index_at(position))
    }

    /// How long policies are told that each task takes. A service's has no end that would free its room.
    pub fn estimate(&self) -> Option<Duration> {
        self.demand.estimate.or(self.command.time_limit.filter(|_| !self.service))
    }

    pub(crate) fn max_running(&self) -> u32 {
        self.array.as_ref().and_then(Array::max_running).unwrap_or(u32::MAX)
    }

    /// Checks all that does not depend on the cluster.
    pub(super) fn check(&self) -> Result<(), Invalid> {
        check_label(&self.name).map_err(|error| error.at("name"))?;
        self.check_labels().map_err(|error| error.at("labels"))?;
        self.command.check()?;
        self.command.output.iter().try_for_each(|pattern| check_output(pattern)).map_err(|error| error.at("output"))?;
        self.check_service_count()?;

        let Self { demand: Demand { gang, count, size, .. }, array, service, no_requeue, command, .. } = self;
        let has_port = size.get(PORTS).is_some_and(|ports| ports > Quantity::ZERO);
        let faults = [
            (array.as_ref().is_some_and(|it| it.count() != *count), "the count differs from the array's"),
            (array.is_some() && *gang, "an array cannot be a gang, whose members are numbered from 0"),
            (*service && (*gang || array.is_some()), "a service cannot be a gang or an array"),
            (*service && (*no_requeue || self.retries > 0), "a service's tasks always run again"),
            (*no_requeue && self.retries > 0, "a job that runs each task at most once cannot have retries"),
            (self.retries > MAX_RETRIES, "a job can have at most 1,000 retries"),
            (self.after.len() > MAX_DEPENDENCIES, "a job can have at most 10,000 dependencies"),
            (command.terminal.is_some() && (*count > 1 || *service), "only a job of one task can have a terminal"),
            (
                !has_port && command.health_check.as_ref().is_some_and(|check| check.needs_port()),
                "the health check names no port, and the tasks ask for none",
            ),
        ];
        faults.into_iter().find(|fault| fault.0).map_or(Ok(()), |(_, cause)| Err(Invalid::new(cause)))
    }

    pub(super) fn check_service_count(&self) -> Result<(), Invalid> {
        if self.service && self.demand.count > MAX_SERVICE_COUNT {
            return Err(Invalid::new("a service can have at most 10,000 tasks"));
        }
        Ok(())
    }

    fn check_labels(&self) -> Result<(), Invalid> {
        if self.labels.len() > MAX_LABELS {
            return Err(Invalid::new(format!("there are more than {MAX_LABELS}")));
        }
        self.labels.iter().try_for_each(|(key, value)| {
            if key.is_empty() || key.contains('=') {
                return Err(Invalid::new(format!("\"{}\" cannot be a key", printable(key, 60))));
            }
            check_label(key).and_then(|()| check_label(value))
        })
    }
}
