//! What a line holds.

use std::collections::BTreeMap;

use apportion_types::{Quantities, Resources, Role};
use serde::{Deserialize, Serialize};

/// The version that this release writes, and the newest that it reads.
pub const VERSION: u64 = 1;

/// One line.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(expecting = "an object with `at` and `type`")]
pub struct Record {
    /// Milliseconds from the Unix epoch.
    pub at: i64,
    /// What happened.
    #[serde(flatten)]
    pub event: Event,
}

/// Something that happened to a master.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[allow(missing_docs, reason = "the fields' names say it")]
pub enum Event {
    /// A master has started. What it knows of agents and roles follows.
    Recording { version: u64 },
    /// An agent has registered, or an operator has changed its state.
    Agent(Agent),
    /// An agent is unreachable, gone or removed.
    AgentLeft { id: String },
    /// A role has a new weight or quota.
    Role(RoleRules),
    /// The master starts with these policies, or one of them has changed.
    Policies(Box<Policies>),
    /// A job has been submitted, or a framework has launched a task.
    Job(Box<Job>),
    /// A job's task has been launched. The index counts the job's tasks from 0, also in an array, and is the
    /// same for each attempt.
    TaskStarted {
        job: String,
        index: u32,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        agent: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        hostname: Option<String>,
    },
    /// A job's task has given back its resources.
    TaskEnded { job: String, index: u32, state: String },
    /// Events are missing, because the disk did not keep up.
    Gap { lost: u64 },
    /// An event of a later release.
    #[serde(other)]
    Unknown,
}

/// An agent as it now is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Agent {
    /// It outlasts the agent's restarts.
    pub id: String,
    /// What constraints on `hostname` see.
    pub hostname: String,
    /// Its total, without what is revocable.
    pub resources: Resources,
    /// As in `rack:r1;zone:east`.
    #[serde(default)]
    pub attributes: String,
    /// Whether it takes work.
    #[serde(default)]
    pub state: AgentState,
}

/// What the operator wants of an agent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AgentState {
    /// It takes work.
    #[default]
    Active,
    /// It takes no new work.
    Deactivated,
    /// It takes no new work, and its tasks must run elsewhere.
    Draining,
}

/// All that is set for a role.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RoleRules {
    /// The quota covers its subtree too.
    pub role: Role,
    /// Its share relative to its siblings.
    pub weight: f64,
    /// What it should be able to get.
    #[serde(default)]
    pub guarantee: Quantities,
    /// The most that it may use.
    #[serde(default)]
    pub limit: Quantities,
}

/// The policies in force.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the fields' names say it")]
pub struct Policies {
    pub allocator: Policy,
    pub placer: Policy,
    pub reclaimer: Policy,
    /// The master's own setting, which decides for how long a policy can hold room for a gang.
    pub placeholder_timeout_ms: u64,
}

/// One policy, without its code.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    /// A shipped policy's name, or the file or reference that the component came from.
    pub source: String,
    /// The component's SHA-256 in hexadecimal, unless it is shipped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// The settings that the operator has given it.
    #[serde(default)]
    pub settings: serde_json::Map<String, serde_json::Value>,
}

/// What a job asks for. Its command and environment may hold secrets, so they are left out.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Job {
    /// Unique across runs of the master.
    pub id: String,
    /// What its owner calls it.
    #[serde(default)]
    pub name: String,
    /// Whom it is charged to.
    pub role: Role,
    /// What each task needs.
    pub size: Quantities,
    /// How many tasks it has.
    pub count: u32,
    /// Its place among the jobs of its role, highest first.
    #[serde(default)]
    pub priority: i32,
    /// Whether all of its tasks must start at once.
    #[serde(default)]
    pub gang: bool,
    /// As in `rack=a,b`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub constraints: Vec<String>,
    /// How long its owner expects each task to run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub estimate_ms: Option<u64>,
    /// The names in `size` that are to come from revocable resources.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub revocable: Vec<String>,
    /// Who submitted it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// What its owner has labelled it with.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// How long each task may run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_limit_ms: Option<u64>,
    /// How many of its tasks may run at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_running: Option<u32>,
    /// The ids of the jobs that have to end before it starts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<String>,
    /// How often a task that fails runs again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retries: Option<u32>,
    /// Whether it keeps its tasks running until it is killed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub service: bool,
    /// The attribute whose value all of its tasks must share.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub together: Option<String>,
    /// The attribute in which all of its tasks must differ.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub apart: Option<String>,
    /// The id of the framework, if this is no job but one of a framework's tasks or executors.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub framework: Option<String>,
}

impl RoleRules {
    /// The settings of a role for which nothing is set.
    pub fn defaults(role: Role) -> Self {
        Self { role, weight: 1.0, guarantee: Quantities::default(), limit: Quantities::default() }
    }
}
