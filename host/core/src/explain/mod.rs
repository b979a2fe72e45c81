//! Why things are as they are, in sentences.
//!
//! Rounds record only the policies' own reasons. The numbers are read from the ledger when somebody asks.

mod agents;
mod cure;
mod dry_run;
mod finding;
mod holding;
mod lookup;
mod order;
mod quota;
mod subjects;
mod verdict;
mod waiting;
mod words;

pub use self::dry_run::{DryRun, JobPreview, Landing};
pub use self::finding::Finding;
use self::lookup::Found;
pub use self::lookup::{Question, SubjectKind};
pub use self::order::ServingOrder;
use crate::{Error, FrameworkInfo, JobInfo, OfferHistory, RoleInfo, TaskInfo, View};

/// How many roles, frameworks or waiters an explanation goes into. Each waiter costs a walk over the agents.
const MAX_LISTED: usize = 3;

#[derive(Debug, Clone)]
pub enum Subject {
    Job(JobInfo),
    Task(TaskInfo),
    Framework(FrameworkInfo),
    Role(RoleInfo),
    Offer(OfferHistory),
}

#[derive(Debug, Clone)]
pub struct Explanation {
    pub subject: Subject,
    /// Never empty. A policy's reason comes before the numbers that bear on it.
    pub findings: Vec<Finding>,
}

impl View<'_> {
    /// Says why a job, task, framework, role or offer is as it is. `order` is that of the allocator in force.
    pub fn explain(&self, question: &Question, order: &ServingOrder) -> Result<Explanation, Error> {
        let (findings, subject) = match self.resolve_subject(question)? {
            Found::Job(job) => (self.explain_job(&job, order), Subject::Job(job)),
            Found::Task(task) => (self.explain_task(&task), Subject::Task(task)),
            Found::Framework(id) => {
                (self.explain_framework(id, order), Subject::Framework(self.framework_info(&self.frameworks[id])))
            }
            Found::Role(id) => (self.explain_role(id, order), Subject::Role(self.role(&self.roles[id].name))),
            Found::Offer(history) => (vec![self.explain_offer(&history)], Subject::Offer(history)),
        };
        Ok(Explanation { subject, findings })
    }
}
