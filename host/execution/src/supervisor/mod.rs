//! The process that stands between the agent and each task.
//!
//! A supervisor is a child subreaper, so whatever the task leaves behind becomes its child, however
//! it detached itself. The agent could not be the subreaper: it could not tell whose an orphan was,
//! and it could not clean up after its own death.
//!
//! Supervisors are forked from a [zygote]. Agent and supervisor talk in lines of JSON over a socket. The
//! agent sends a [`Startup`], and then an [`Order`] whenever it likes. The supervisor sends
//! [`Report`]s, and records them in its [`StateDir`]. When the agent goes, it waits for the next one to connect,
//! and repeats them. That one may be of a later version, so orders and reports are a stored format. A startup is not.

mod agent_link;
mod capture;
mod confinement;
mod disk_guard;
mod events;
mod handle;
pub(crate) mod inputs;
mod leftovers;
mod memory;
mod meter;
mod orphans;
mod signals;
mod starter;
mod startup;
mod state_dir;
pub mod stdin;
mod streams;
mod terminal;
mod tree;
mod usage;
mod watch;
mod zygote;

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use self::confinement::Confinement;
use self::orphans::Mark;
pub use self::starter::Supervisors;
pub use self::state_dir::StateDir;
use self::usage::Ticks;
use self::zygote::HIDDEN_ARGUMENT;
use crate::cgroup::Cgroup;
use crate::isolation::{Ending, Recovery};
use crate::kill::{Cause, KillOrder};
use crate::limits::TimeLimit;
use crate::os::processes::ProcessId;
use crate::os::user::User;
use crate::spec::ProcessSpec;

/// Forks tasks' supervisors and exits, if an agent started this process for that. Otherwise it
/// returns at once. Call it first in `main`, before parsing arguments or starting a runtime.
pub fn supervise_if_asked() {
    crate::container::run_if_asked();
    if std::env::args_os().nth(1).is_some_and(|argument| argument == HIDDEN_ARGUMENT) {
        if let Err(error) = zygote::run() {
            eprintln!("error: {HIDDEN_ARGUMENT} is only for the agent's use: {error}");
            std::process::exit(1);
        }
        std::process::exit(0);
    }
}

#[derive(Serialize, Deserialize)]
struct Startup {
    spec: ProcessSpec,
    time_limit: Option<TimeLimit>,
    recovery: Option<Recovery>,
    confinement: Confinement,
    /// The task's soft limit on open files, if there is one.
    open_files: Option<u64>,
}

/// What an agent tells a supervisor, which passes over any that it does not know.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Order {
    Kill(KillOrder),
    SetTimeLimit(TimeLimit),
}

/// What a supervisor tells its agent. Each report comes at most once, in this order.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Report {
    /// From now on the task may have run.
    Begun {
        boot_id: String,
        /// The name of the [`StateDir`] that it is written to, which supervisors of the first release do not give.
        record: Option<String>,
        user: Option<User>,
        mark: Option<Mark>,
        /// The process id, which supervisors of the first release do not give.
        supervisor: Option<i32>,
        /// The CPU time of the supervisor and its earlier tasks.
        #[serde(default)]
        spent: Ticks,
        cgroup: Option<Cgroup>,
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
struct Start {
    process_group: i32,
    /// When the kernel says that the group's leader started.
    ticks: u64,
    time: SystemTime,
    /// Supervisors of the first release leave the time limit to their agent.
    #[serde(default)]
    keeps_time: bool,
}

impl Start {
    fn leader(self) -> ProcessId {
        ProcessId { ticks: self.ticks, pid: self.process_group }
    }
}

fn to_line(message: &impl Serialize) -> std::io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
