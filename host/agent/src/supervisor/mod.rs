//! The process that stands between the agent and each task.
//!
//! A supervisor is a child subreaper, so whatever the task leaves behind becomes its child, however
//! it detached itself. The agent could not be the subreaper: it could not tell whose an orphan was,
//! and it could not clean up after its own death.
//!
//! The two talk in lines of JSON over a socket, which at first is the supervisor's standard input. The
//! agent sends a [`Spec`], and then a [`KillOrder`](crate::live::KillOrder) whenever it likes. The
//! supervisor sends [`Report`]s, and records them in its [`Trace`]. When the agent goes, it waits for the
//! next one to connect, and repeats them. That one may be of a later version, so orders and reports are
//! a stored format. A spec is not.

mod capture;
mod contact;
mod family;
mod handle;
mod process;
mod trace;

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rustix::process::Pid;
use serde::{Deserialize, Serialize};

pub(crate) use self::handle::Supervisor;
pub(crate) use self::trace::Trace;
use crate::environment::Variables;
use crate::fetch::Download;
use crate::live::Cause;
use crate::user::User;

const HIDDEN_ARGUMENT: &str = "__supervise";

/// Acts as a task's supervisor and exits, if an agent started this process as one. Otherwise it
/// returns at once. Call it first in `main`, before parsing arguments or starting a runtime.
pub fn supervise_if_asked() {
    if std::env::args_os().nth(1).is_some_and(|argument| argument == HIDDEN_ARGUMENT) {
        if let Err(error) = process::main() {
            eprintln!("error: {HIDDEN_ARGUMENT} is only for the agent's use: {error}");
            std::process::exit(1);
        }
        std::process::exit(0);
    }
}

/// What to run.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Spec {
    pub(crate) argv: Vec<String>,
    /// What the program is told that it is called, if not its own name.
    pub(crate) arg0: Option<String>,
    /// The whole environment.
    pub(crate) env: Variables,
    pub(crate) sandbox: PathBuf,
    pub(crate) user: Option<User>,
    /// What to fetch first.
    pub(crate) downloads: Vec<Download>,
    pub(crate) keeps_output: bool,
    pub(crate) kill_grace: Duration,
    pub(crate) stop: Stop,
}

impl Spec {
    pub(crate) fn new(argv: Vec<String>, env: Variables, sandbox: PathBuf, kill_grace: Duration) -> Self {
        let (downloads, stop) = (Vec::new(), Stop::Group);
        Self { argv, arg0: None, env, sandbox, user: None, downloads, keeps_output: true, kill_grace, stop }
    }
}

/// Who gets SIGTERM and the grace period.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Stop {
    /// The task's process group.
    Group,
    /// All of its processes, as in Mesos. With no grace period they get only SIGKILL.
    Tree,
}

/// How a supervisor outlives its agent.
#[derive(Serialize, Deserialize)]
struct Recovery {
    trace: Trace,
    /// How long it waits for the next one before it kills the task.
    timeout: Duration,
}

/// Each comes at most once, in this order.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Report {
    /// From now on the task may have run.
    Begun {
        boot_id: String,
        user: Option<User>,
    },
    Started(Start),
    Killing(Cause),
    /// No process is left, and the output files are complete.
    Ended(Ending),
}

impl Report {
    fn stage(&self) -> u8 {
        match self {
            Self::Begun { .. } => 1,
            Self::Started(_) => 2,
            Self::Killing(_) => 3,
            Self::Ended(_) => 4,
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Start {
    process_group: i32,
    /// When the kernel says that the group's leader started.
    ticks: u64,
    time: SystemTime,
}

impl Start {
    pub(crate) fn age(self) -> Duration {
        self.time.elapsed().unwrap_or_default()
    }

    fn group(self) -> Option<Pid> {
        // Signalling "group 1" would reach every process.
        Some(self.process_group).filter(|&group| group > 1).and_then(Pid::from_raw)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Ending {
    pub(crate) exit_code: Option<i32>,
    /// As `wait` gives it.
    pub(crate) wait_status: Option<i32>,
    pub(crate) message: String,
    /// The agent made this up, because the supervisor did not live to tell how the task ended.
    #[serde(skip)]
    pub(crate) is_lost: bool,
}

impl Ending {
    fn without_status(message: impl Into<String>) -> Self {
        Self { exit_code: None, wait_status: None, message: message.into(), is_lost: false }
    }

    fn lost(message: String) -> Self {
        Self { is_lost: true, ..Self::without_status(message) }
    }
}

fn to_line(message: &impl Serialize) -> std::io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
