//! The stored format, as protobuf messages. Times are milliseconds since the Unix epoch, durations are
//! milliseconds, amounts are thousandths, and resources, roles and constraints are in their text form.
//!
//! A tag is never used again. A field may be added if an older master loses nothing that matters by dropping it.
//! Any other change, such as a new kind of record, raises [`FORMAT`], and with it the format of the store.

use std::collections::BTreeMap;

use apportion_types::{JobState, TaskReason, TaskState};
use prost::Message;

use crate::agents::Departure;
use crate::jobs::{Disruption, Expected, Stage};

pub(super) const FORMAT: u32 = 2;

// Each case is stored as its position, so these lists grow only at the end.
pub(super) const TASK_STATES: &[TaskState] = {
    use TaskState::*;
    &[Staging, Starting, Running, Killing, Finished, Failed, Killed, Error, Dropped, Lost, Unreachable, Gone, TimedOut]
};
pub(super) const TASK_REASONS: &[TaskReason] = {
    use TaskReason::*;
    &[
        InvalidOffer,
        OverLimit,
        Preempted,
        Spared,
        AgentDraining,
        AgentRemoved,
        AgentReturned,
        Reconciliation,
        AgentStopped,
        GangStopped,
        ImageUnavailable,
    ]
};
pub(super) const JOB_STATES: &[JobState] = {
    use JobState::*;
    &[Waiting, Running, Completing, Completed, Failed, Killed]
};
pub(super) const DISRUPTIONS: &[Disruption] = {
    use Disruption::*;
    &[MemberFailed, Interrupted, Crashed, Final, Unpulled]
};
pub(super) const EXPECTATIONS: &[Expected] = &[Expected::Completed, Expected::Any, Expected::Failed];
/// A task that is retrying has a time in place of these.
pub(super) const STAGES: &[Stage] = &[Stage::Requeued, Stage::Launched, Stage::Stopped];
pub(super) const DEPARTURES: &[Departure] = &[Departure::REMOVED, Departure::Unreachable, Departure::Gone];

/// The last number given to each kind of thing that outlasts a master.
#[derive(Message)]
pub(super) struct Header {
    #[prost(uint32, tag = "1")]
    pub(super) format: u32,
    #[prost(uint64, tag = "2")]
    pub(super) launch: u64,
    #[prost(uint64, tag = "3")]
    pub(super) job: u64,
    #[prost(uint64, tag = "4")]
    pub(super) request: u64,
}

#[derive(Message)]
pub(super) struct Role {
    #[prost(message, optional, tag = "1")]
    pub(super) in_force: Option<RoleSettings>,
    /// What the config file said when the master last started.
    #[prost(message, optional, tag = "2")]
    pub(super) configured: Option<RoleSettings>,
}

#[derive(Message)]
pub(super) struct RoleSettings {
    #[prost(double, tag = "1")]
    pub(super) weight: f64,
    #[prost(btree_map = "string, int64", tag = "2")]
    pub(super) guarantee: BTreeMap<String, i64>,
    #[prost(btree_map = "string, int64", tag = "3")]
    pub(super) limit: BTreeMap<String, i64>,
}

#[derive(Message)]
pub(super) struct Usage {
    #[prost(int64, tag = "1")]
    pub(super) as_of: i64,
    #[prost(message, repeated, tag = "2")]
    pub(super) resources: Vec<ResourceUsage>,
}

#[derive(Message)]
pub(super) struct ResourceUsage {
    #[prost(string, tag = "1")]
    pub(super) name: String,
    #[prost(int64, tag = "2")]
    pub(super) in_use: i64,
    /// With half-lives of 1, 5 and 15 minutes, 1 and 4 hours, and 1, 3, 7 and 30 days.
    #[prost(double, repeated, tag = "3")]
    pub(super) averages: Vec<f64>,
}

#[derive(Message)]
pub(super) struct Agent {
    #[prost(string, tag = "1")]
    pub(super) incarnation: String,
    #[prost(string, tag = "2")]
    pub(super) journal: String,
    #[prost(string, tag = "3")]
    pub(super) hostname: String,
    #[prost(string, tag = "4")]
    pub(super) address: String,
    /// Those that it was started with.
    #[prost(message, repeated, tag = "5")]
    pub(super) attributes: Vec<Attribute>,
    #[prost(string, tag = "6")]
    pub(super) total: String,
    #[prost(bool, tag = "7")]
    pub(super) is_deactivated: bool,
    #[prost(message, optional, tag = "8")]
    pub(super) drain: Option<Drain>,
    /// Set once it has left the books.
    #[prost(message, optional, tag = "9")]
    pub(super) absence: Option<Absence>,
    #[prost(string, tag = "10")]
    pub(super) boot: String,
    #[prost(message, repeated, tag = "11")]
    pub(super) overrides: Vec<Override>,
    #[prost(string, optional, tag = "12")]
    pub(super) container_runtime: Option<String>,
}

#[derive(Message)]
pub(super) struct Override {
    #[prost(string, tag = "1")]
    pub(super) name: String,
    /// Absent if the attribute has been taken away.
    #[prost(string, optional, tag = "2")]
    pub(super) value: Option<String>,
}

#[derive(Message)]
pub(super) struct Attribute {
    #[prost(string, tag = "1")]
    pub(super) name: String,
    #[prost(string, tag = "2")]
    pub(super) value: String,
}

#[derive(Message)]
pub(super) struct Drain {
    #[prost(uint64, optional, tag = "1")]
    pub(super) max_grace: Option<u64>,
    #[prost(bool, tag = "2")]
    pub(super) mark_gone: bool,
    #[prost(bool, tag = "3")]
    pub(super) lets_finish: bool,
    #[prost(string, tag = "4")]
    pub(super) reason: String,
}

#[derive(Message)]
pub(super) struct Absence {
    /// The place in the order of departure. Agents that left first are forgotten first.
    #[prost(uint64, tag = "1")]
    pub(super) order: u64,
    #[prost(uint32, tag = "2")]
    pub(super) departure: u32,
    #[prost(uint64, repeated, tag = "3")]
    pub(super) job_launches: Vec<u64>,
}

#[derive(Message)]
pub(super) struct Framework {
    #[prost(string, tag = "1")]
    pub(super) name: String,
    #[prost(string, repeated, tag = "2")]
    pub(super) roles: Vec<String>,
    #[prost(uint64, tag = "3")]
    pub(super) failover: u64,
    /// Set once it has been removed, and then only the owner is kept. Those removed first are forgotten first.
    #[prost(uint64, optional, tag = "4")]
    pub(super) removal: Option<u64>,
    #[prost(string, optional, tag = "5")]
    pub(super) owner: Option<String>,
}

/// What a job asks for.
#[derive(Message)]
pub(super) struct Job {
    #[prost(string, tag = "1")]
    pub(super) id: String,
    #[prost(string, tag = "2")]
    pub(super) name: String,
    #[prost(int64, tag = "3")]
    pub(super) submitted_at: i64,
    #[prost(message, optional, tag = "4")]
    pub(super) command: Option<Command>,
    #[prost(string, tag = "5")]
    pub(super) role: String,
    #[prost(btree_map = "string, int64", tag = "6")]
    pub(super) size: BTreeMap<String, i64>,
    #[prost(uint32, tag = "7")]
    pub(super) count: u32,
    #[prost(sint32, tag = "8")]
    pub(super) priority: i32,
    #[prost(string, repeated, tag = "9")]
    pub(super) constraints: Vec<String>,
    #[prost(uint64, optional, tag = "10")]
    pub(super) estimate: Option<u64>,
    #[prost(bool, tag = "11")]
    pub(super) gang: bool,
    #[prost(string, repeated, tag = "12")]
    pub(super) revocable: Vec<String>,
    /// Its place among arrivals.
    #[prost(uint64, tag = "13")]
    pub(super) request: u64,
    #[prost(bool, tag = "14")]
    pub(super) no_requeue: bool,
    #[prost(string, tag = "15")]
    pub(super) owner: String,
    #[prost(btree_map = "string, string", tag = "16")]
    pub(super) labels: BTreeMap<String, String>,
    #[prost(string, optional, tag = "17")]
    pub(super) array: Option<String>,
    #[prost(message, repeated, tag = "18")]
    pub(super) after: Vec<Dependency>,
    #[prost(uint32, tag = "19")]
    pub(super) retries: u32,
    #[prost(bool, tag = "20")]
    pub(super) service: bool,
    #[prost(bool, tag = "21")]
    pub(super) on_hold: bool,
    #[prost(message, optional, tag = "22")]
    pub(super) rendezvous: Option<Rendezvous>,
    #[prost(string, optional, tag = "23")]
    pub(super) together: Option<String>,
    #[prost(string, optional, tag = "24")]
    pub(super) apart: Option<String>,
    #[prost(string, optional, tag = "25")]
    pub(super) image_digest: Option<String>,
}

#[derive(Message)]
pub(super) struct Dependency {
    #[prost(string, tag = "1")]
    pub(super) job: String,
    #[prost(uint32, tag = "2")]
    pub(super) expected: u32,
}

#[derive(Message)]
pub(super) struct Rendezvous {
    #[prost(string, tag = "1")]
    pub(super) host: String,
    #[prost(uint64, tag = "2")]
    pub(super) port: u64,
    #[prost(string, tag = "3")]
    pub(super) hosts: String,
    #[prost(uint32, repeated, tag = "4")]
    pub(super) first_ranks: Vec<u32>,
}

#[derive(Message)]
pub(super) struct Command {
    #[prost(string, repeated, tag = "1")]
    pub(super) argv: Vec<String>,
    #[prost(btree_map = "string, string", tag = "2")]
    pub(super) env: BTreeMap<String, String>,
    #[prost(uint64, optional, tag = "3")]
    pub(super) kill_grace: Option<u64>,
    #[prost(btree_map = "string, string", tag = "4")]
    pub(super) volumes: BTreeMap<String, String>,
    #[prost(string, optional, tag = "5")]
    pub(super) user: Option<String>,
    #[prost(bool, tag = "6")]
    pub(super) stdin: bool,
    #[prost(message, repeated, tag = "7")]
    pub(super) inputs: Vec<InputFile>,
    #[prost(string, optional, tag = "8")]
    pub(super) directory: Option<String>,
    #[prost(string, optional, tag = "9")]
    pub(super) output: Option<String>,
    #[prost(uint64, optional, tag = "10")]
    pub(super) time_limit: Option<u64>,
    /// Its rows and columns.
    #[prost(uint32, repeated, tag = "11")]
    pub(super) terminal: Vec<u32>,
    #[prost(message, optional, tag = "12")]
    pub(super) health_check: Option<HealthCheck>,
    #[prost(string, optional, tag = "13")]
    pub(super) image: Option<String>,
}

#[derive(Message)]
pub(super) struct InputFile {
    #[prost(string, tag = "1")]
    pub(super) path: String,
    #[prost(bytes = "vec", tag = "2")]
    pub(super) data: Vec<u8>,
    #[prost(bool, tag = "3")]
    pub(super) executable: bool,
}

/// With neither a command nor a path, it only connects.
#[derive(Message)]
pub(super) struct HealthCheck {
    #[prost(string, optional, tag = "1")]
    pub(super) shell: Option<String>,
    #[prost(string, optional, tag = "2")]
    pub(super) http_path: Option<String>,
    #[prost(uint32, optional, tag = "3")]
    pub(super) port: Option<u32>,
    #[prost(uint64, tag = "4")]
    pub(super) interval: u64,
    #[prost(uint64, tag = "5")]
    pub(super) timeout: u64,
    #[prost(uint64, tag = "6")]
    pub(super) grace: u64,
    #[prost(uint32, tag = "7")]
    pub(super) max_failures: u32,
}

/// It has the same size for a job of any size.
#[derive(Message)]
pub(super) struct Progress {
    #[prost(uint32, tag = "1")]
    pub(super) state: u32,
    #[prost(uint32, tag = "2")]
    pub(super) next_position: u32,
    #[prost(uint32, tag = "3")]
    pub(super) finished: u32,
    #[prost(uint32, tag = "4")]
    pub(super) failed: u32,
    #[prost(uint32, tag = "5")]
    pub(super) requeued: u32,
    /// This, `failure_task` and `failure_message` describe the first task that did not finish.
    #[prost(sint32, optional, tag = "6")]
    pub(super) failure_code: Option<i32>,
    #[prost(bool, tag = "7")]
    pub(super) is_killed: bool,
    #[prost(int64, optional, tag = "8")]
    pub(super) ended_at: Option<i64>,
    #[prost(uint32, tag = "9")]
    pub(super) killed: u32,
    #[prost(string, tag = "10")]
    pub(super) failure_task: String,
    #[prost(string, tag = "11")]
    pub(super) failure_message: String,
    #[prost(message, optional, tag = "12")]
    pub(super) gang: Option<Gang>,
    #[prost(uint32, tag = "13")]
    pub(super) launched: u32,
    #[prost(uint32, tag = "14")]
    pub(super) retried: u32,
    /// Whether its dependencies still matter.
    #[prost(bool, tag = "15")]
    pub(super) is_awaiting: bool,
    #[prost(string, optional, tag = "16")]
    pub(super) end_reason: Option<String>,
}

#[derive(Message)]
pub(super) struct Gang {
    #[prost(uint32, optional, tag = "1")]
    pub(super) disruption: Option<u32>,
    #[prost(uint32, tag = "2")]
    pub(super) parked: u32,
    #[prost(message, optional, tag = "5")]
    pub(super) attempts: Option<Attempts>,
    #[prost(int64, tag = "6")]
    pub(super) retry_at: i64,
}

#[derive(Message)]
pub(super) struct Attempts {
    #[prost(uint32, tag = "1")]
    pub(super) ended: u32,
    #[prost(uint32, tag = "2")]
    pub(super) crashes: u32,
    #[prost(uint32, tag = "3")]
    pub(super) failures: u32,
    #[prost(string, optional, tag = "4")]
    pub(super) failed_on: Option<String>,
}

/// The reruns of a stretch of a job's tasks, kept in one record so that a change rewrites little.
#[derive(Message)]
pub(super) struct Reruns {
    #[prost(message, repeated, tag = "1")]
    pub(super) tasks: Vec<Rerun>,
}

#[derive(Message)]
pub(super) struct Rerun {
    #[prost(uint32, tag = "1")]
    pub(super) position: u32,
    #[prost(uint32, tag = "2")]
    pub(super) stage: u32,
    #[prost(int64, optional, tag = "3")]
    pub(super) retry_at: Option<i64>,
    #[prost(message, optional, tag = "4")]
    pub(super) attempts: Option<Attempts>,
}

/// In format 1, a job's task that has been requeued and is yet to be launched again.
#[derive(Message)]
pub(super) struct Requeued {
    #[prost(uint32, tag = "1")]
    pub(super) requeues: u32,
}

/// A task that is live or unreachable, a job's that has ended lately, or one whose end its framework has not confirmed.
#[derive(Message)]
pub(super) struct Task {
    #[prost(string, tag = "1")]
    pub(super) framework: String,
    #[prost(string, tag = "2")]
    pub(super) id: String,
    #[prost(string, tag = "3")]
    pub(super) name: String,
    #[prost(string, tag = "4")]
    pub(super) role: String,
    #[prost(string, tag = "5")]
    pub(super) resources: String,
    #[prost(message, repeated, tag = "6")]
    pub(super) gpus: Vec<GpuShare>,
    #[prost(int64, tag = "7")]
    pub(super) launched_at: i64,
    #[prost(uint32, tag = "8")]
    pub(super) state: u32,
    #[prost(message, optional, tag = "9")]
    pub(super) place: Option<PlaceInJob>,
    /// Left out for a job's live task. Once a task has ended, only its user is left.
    #[prost(message, optional, tag = "10")]
    pub(super) command: Option<Command>,
    #[prost(bytes = "vec", optional, tag = "11")]
    pub(super) payload: Option<Vec<u8>>,
    #[prost(message, optional, tag = "12")]
    pub(super) origin: Option<Origin>,
    #[prost(message, optional, tag = "13")]
    pub(super) kill: Option<Kill>,
    #[prost(message, optional, tag = "14")]
    pub(super) end: Option<End>,
    /// Set for an unreachable task of which its agent had said nothing yet.
    #[prost(bool, tag = "15")]
    pub(super) was_staging: bool,
    /// For an executor, the GPUs that its tasks see, as a mask.
    #[prost(uint64, tag = "16")]
    pub(super) gpu_view: u64,
    #[prost(bool, optional, tag = "17")]
    pub(super) healthy: Option<bool>,
}

#[derive(Message)]
pub(super) struct GpuShare {
    #[prost(uint32, tag = "1")]
    pub(super) device: u32,
    #[prost(uint32, tag = "2")]
    pub(super) thousandths: u32,
}

#[derive(Message)]
pub(super) struct PlaceInJob {
    #[prost(uint64, tag = "1")]
    pub(super) job: u64,
    #[prost(uint32, tag = "2")]
    pub(super) position: u32,
    /// Only format 1 has this. It is now in [`Reruns`].
    #[prost(uint32, tag = "3")]
    pub(super) requeues: u32,
}

#[derive(Message)]
pub(super) struct Origin {
    #[prost(uint64, tag = "1")]
    pub(super) request: u64,
    #[prost(sint32, tag = "2")]
    pub(super) priority: i32,
    #[prost(uint64, tag = "3")]
    pub(super) estimate: u64,
    #[prost(bool, tag = "4")]
    pub(super) gang: bool,
}

#[derive(Message)]
pub(super) struct Kill {
    #[prost(uint64, optional, tag = "1")]
    pub(super) grace: Option<u64>,
    #[prost(uint32, optional, tag = "2")]
    pub(super) evicted_for: Option<u32>,
}

#[derive(Message)]
pub(super) struct End {
    #[prost(int64, tag = "1")]
    pub(super) at: i64,
    #[prost(uint64, tag = "2")]
    pub(super) sequence: u64,
    #[prost(uint32, optional, tag = "3")]
    pub(super) reason: Option<u32>,
    #[prost(string, tag = "4")]
    pub(super) message: String,
    #[prost(sint32, optional, tag = "5")]
    pub(super) exit_code: Option<i32>,
    #[prost(bytes = "vec", optional, tag = "6")]
    pub(super) payload: Option<Vec<u8>>,
    /// Its agent may have been forgotten since.
    #[prost(string, tag = "7")]
    pub(super) hostname: String,
    #[prost(bool, tag = "8")]
    pub(super) requeued: bool,
    #[prost(message, optional, tag = "9")]
    pub(super) usage: Option<TaskUsage>,
}

#[derive(Message)]
pub(super) struct TaskUsage {
    #[prost(uint64, tag = "1")]
    pub(super) run_time: u64,
    #[prost(uint64, tag = "2")]
    pub(super) cpu_time: u64,
    #[prost(int64, tag = "3")]
    pub(super) peak_mem: i64,
}

/// What one owner's tasks have used in one role on one day.
#[derive(Message)]
pub(super) struct Total {
    /// By resource, whole units times seconds.
    #[prost(btree_map = "string, double", tag = "1")]
    pub(super) seconds: BTreeMap<String, f64>,
    #[prost(uint64, tag = "2")]
    pub(super) ended_tasks: u64,
    #[prost(double, tag = "3")]
    pub(super) cpu_seconds: f64,
}
