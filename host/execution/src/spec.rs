//! What an isolation is told to start.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::fetch::Download;
use crate::os::user::User;

/// The files in a sandbox to which output is copied.
pub const STDOUT: &str = "stdout";
pub const STDERR: &str = "stderr";

pub type Variables = BTreeMap<String, String>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Program {
    pub argv: Vec<String>,
    /// The program's `argv[0]`, if that is not its own name.
    pub arg0: Option<String>,
    pub env: Variables,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ProcessSpec {
    /// The program gets no other variables than its own.
    pub program: Program,
    /// The working directory, which has the output files.
    pub sandbox: PathBuf,
    /// The directories outside the sandbox that no other task writes to. Their growth counts as this task's.
    pub volumes: Vec<PathBuf>,
    /// The user to run as, if not the caller's.
    pub user: Option<User>,
    /// What to fetch into the sandbox first.
    pub downloads: Vec<Download>,
    /// Whether standard input is a pipe that the agent can write to, and not `/dev/null`.
    pub takes_input: bool,
    pub discards_output: bool,
    /// The time between SIGTERM and SIGKILL.
    pub kill_grace: Duration,
}
