//! The master's state machine: the ledger, roles, offers, tasks and jobs.
//!
//! It does no I/O and reads no clock. A driver calls the methods of [`Cluster`] as things happen,
//! tells it the time with [`Cluster::advance`], and carries out the [`Effect`]s after each call.
//!
//! It also holds no policy. A round starts with [`Cluster::begin_round`], which yields what has
//! changed. A [`Policy`] turns that into a [`Proposal`], perhaps on another thread while the cluster
//! moves on, and [`Cluster::commit`] applies the parts that are still valid.
//!
//! Listing and explaining go through a read-only [`View`].
//!
//! One that is to outlast its process is made by [`Cluster::restore`], and says what to save through
//! [`Cluster::take_writes`].

mod accounts;
mod agents;
mod arena;
mod audit;
mod cluster;
mod config;
mod effect;
mod error;
mod explain;
mod filters;
mod footprint;
mod frameworks;
mod jobs;
mod ledger;
mod mirror;
mod offers;
mod operations;
mod placeholders;
mod quota;
mod recent;
mod requests;
mod round;
mod saving;
mod selectors;
mod tasks;
mod time;
mod tracking;
mod usage;
mod view;
mod volumes;

pub use agents::{AgentSpec, AgentState, AttributeChange, Drain, KnownTask, Load, Overrides, Registration, Report};
pub use audit::Audit;
pub use cluster::Cluster;
pub use config::Config;
pub use effect::Effect;
pub use error::Error;
pub use explain::{DryRun, Explanation, Finding, JobPreview, Landing, Question, ServingOrder, Subject, SubjectKind};
pub use frameworks::{JOBS_FRAMEWORK, Subscription};
pub use jobs::{
    Affinity, Blocker, Dependency, Expected, Failure, JobCaps, JobChange, JobInfo, JobRules, JobSpec, RoleJobRules,
    SubmittedJob,
};
pub use ledger::{DrawOrder, GpuShare, MAX_GPUS};
pub use mirror::{Mirrored, MirroredDemand, MirroredTask, Screen, Standing};
pub use offers::{
    Accept, GpuView, OfferEvent, OfferHistory, OfferInfo, OfferKey, Refusal, RescindCause, Step, TaskSpec,
};
pub use operations::{Apply, KnownOperation, OperationInfo, OperationSpec, OperationStatus};
pub use placeholders::PlaceholderInfo;
pub use quota::{Quota, QuotaPreview};
pub use requests::Demand;
pub use round::{
    Breach, Cause, Cost, Decider, Fault, Grant, Outcome, Policy, PolicyKind, Proposal, Ready, Rejection, RoundInput,
    Start, Veto, Wanted,
};
pub use saving::{RECORD_PREFIX, RestoreError, RoleSettings, Write};
pub use selectors::AgentTest;
pub use tasks::{ExecutorSpec, Launch, Payload, TaskInfo, TaskKind, TaskStatus, check_task_id, executor_id};
pub use time::Time;
pub use usage::{TaskUsage, Usage, UsageRow};
pub use view::{
    AgentInfo, AgentLoad, AgentProblem, Census, Cursor, Excerpt, FrameworkInfo, Page, Paging, RoleCensus, RoleInfo,
    Selection, Summary, View,
};

/// How many names of each kind are searched for the one that a user has mistyped.
const MAX_COMPARED_NAMES: usize = 1000;
