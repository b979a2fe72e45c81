//! What an isolation is told to start.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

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
    /// It has the output files, and is the working directory unless there is another.
    pub sandbox: PathBuf,
    pub directory: Option<PathBuf>,
    /// What to put into the sandbox first. A program that is among these is found there.
    pub inputs: Vec<Input>,
    /// A file to which both streams of output are appended too, with the user's rights.
    pub output_copy: Option<PathBuf>,
    /// The directories outside the sandbox that no other task writes to. Their growth counts as this task's.
    pub volumes: Vec<PathBuf>,
    /// The user to run as, if not the caller's.
    pub user: Option<User>,
    /// What to fetch into the sandbox first.
    pub downloads: Vec<Download>,
    /// Whether standard input is a pipe that the agent can write to, and not `/dev/null`.
    pub takes_input: bool,
    /// If set, all three streams are a terminal in place of pipes.
    pub terminal: Option<Terminal>,
    pub discards_output: bool,
    /// The time between SIGTERM and SIGKILL.
    pub kill_grace: Duration,
    /// The cgroup to run in, as a check does in that of its workload. A workload with a share gets its own.
    pub cgroup: Option<PathBuf>,
    /// The directory of the [container](crate::container) that the program makes or enters.
    pub container: Option<PathBuf>,
}

impl ProcessSpec {
    /// The user that the program is started as. A container's needs the caller's rights, and switches by itself.
    pub(crate) fn starting_user(&self) -> Option<&User> {
        self.user.as_ref().filter(|_| self.container.is_none())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Input {
    /// Relative to the sandbox.
    pub path: PathBuf,
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub data: Vec<u8>,
    pub is_executable: bool,
}

/// Its size at first.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Terminal {
    pub rows: u16,
    pub columns: u16,
}

fn to_base64<S: Serializer>(data: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&STANDARD.encode(data))
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)
}
