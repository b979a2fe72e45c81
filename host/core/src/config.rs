use std::time::Duration;

use apportion_types::{Quantities, Quantity};

use crate::{JobRules, Mirrored};

/// How a [`Cluster`](crate::Cluster) behaves.
#[derive(Debug, Clone)]
pub struct Config {
    /// Goes into every id, so that the ids of two runs of the master never meet.
    pub instance: String,
    /// An offer to open demand must hold at least one of these. With none, any offer will do.
    pub minimum_offer: Vec<Quantities>,
    /// How long an offer may go unanswered before it is rescinded, if not for ever.
    pub offer_timeout: Option<Duration>,
    /// A framework that keeps declining with no filter is paused on those agents, for a time that
    /// doubles up to this. Zero lets it spin.
    pub max_decline_pause: Duration,
    /// How long an agent may be away before it is unreachable.
    pub agent_timeout: Duration,
    /// How long jobs wait for their tasks on an unreachable agent, before those are lost.
    pub agent_lost_timeout: Duration,
    /// How long the tasks and operations of a framework that is known only from agents wait for it to subscribe.
    pub unclaimed_task_timeout: Duration,
    /// How long a request's first placeholders may take to fill, and how long it gets none after a timeout.
    pub placeholder_timeout: Duration,
    /// How many tasks a reclaimer may mark for preemption in any minute. With 0 it may kill none.
    pub preemptions_per_minute: u32,
    /// How long a job whose tasks have all finished keeps its role, so that a short gap between two jobs
    /// does not make the role a newcomer.
    pub job_completing_time: Duration,
    /// How often a job's task runs again after dying with its machine, since it may be what brings machines down.
    pub max_requeues: u32,
    pub job_rules: JobRules,
    /// How many bytes of memory a policy may have. Work that the default policies could not carry in that is refused.
    pub policy_memory: usize,
    /// How many ended offers are remembered, to say what became of them.
    pub ended_offers_kept: usize,
    /// How many ended tasks are remembered for listing.
    pub ended_tasks_kept: usize,
    /// How many ended jobs are remembered for listing.
    pub ended_jobs_kept: usize,
    /// The system that owns the machines and the work, if the cluster only schedules for it.
    pub mirrored: Option<Mirrored>,
}

impl Default for Config {
    fn default() -> Self {
        let at_least = |name: &str, amount| Quantities::from_iter([(name.to_owned(), amount)]);
        Self {
            instance: "0".to_owned(),
            minimum_offer: vec![at_least("cpus", Quantity::from_thousandths(10)), at_least("mem", Quantity::whole(32))],
            offer_timeout: None,
            max_decline_pause: Duration::from_secs(1),
            agent_timeout: Duration::from_secs(75),
            agent_lost_timeout: Duration::from_secs(24 * 60 * 60),
            unclaimed_task_timeout: Duration::from_secs(600),
            placeholder_timeout: Duration::from_secs(60),
            preemptions_per_minute: 0,
            job_completing_time: Duration::from_secs(5),
            max_requeues: 5,
            job_rules: JobRules::default(),
            policy_memory: usize::MAX,
            ended_offers_kept: 10_000,
            ended_tasks_kept: 10_000,
            ended_jobs_kept: 1000,
            mirrored: None,
        }
    }
}
