//! The process that stands between the agent and each task.
//!
//! A supervisor is a child subreaper, so whatever the task leaves behind becomes its child, however
//! it detached itself. The agent could not be the subreaper: it could not tell whose an orphan was,
//! and it could not clean up after its own death.
//!
//! The two talk in lines of JSON over a socket, which is the supervisor's standard input. The agent
//! sends a [`Spec`], and then a [`Kill`] whenever it likes. The end of the stream is a kill too, so a
//! task does not outlive its agent. The supervisor sends [`Report`]s. Both are the same executable, so
//! the messages need no version.

mod capture;
mod family;
mod handle;
mod process;

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::handle::Supervisor;
use crate::environment::Variables;
use crate::fetch::Download;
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

/// Starts the task's grace period unless it has started, and cuts its whole length to `max_grace`.
#[derive(Serialize, Deserialize)]
struct Kill {
    /// In place of the task's own. Only the first kill's counts.
    grace: Option<Duration>,
    max_grace: Duration,
}

/// Each comes at most once, in this order.
#[derive(Serialize, Deserialize)]
pub(crate) enum Report {
    Started {
        process_group: i32,
    },
    Killing,
    /// No process is left, and the output files are complete.
    Ended(Ending),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Ending {
    pub(crate) exit_code: Option<i32>,
    /// As `wait` gives it.
    pub(crate) wait_status: Option<i32>,
    pub(crate) message: String,
}

impl Ending {
    fn without_status(message: impl Into<String>) -> Self {
        Self { exit_code: None, wait_status: None, message: message.into() }
    }
}

fn to_line(message: &impl Serialize) -> std::io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
