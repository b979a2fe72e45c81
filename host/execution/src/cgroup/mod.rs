//! Limits that the kernel enforces, with cgroup v2.
//!
//! ```text
//! DELEGATED/main                 whatever was running in the delegated cgroup
//!           apportion-AGENT/     all of one agent's workloads
//!               ID               an allowance and its processes
//!               ID/MEMBER        the processes of one workload, if several share the allowance
//! ```
//!
//! Supervisors stay outside, so that they live to tell of a workload which the kernel has killed.

mod delegation;
mod devices;
mod tasks;

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::delegation::Delegated;
pub(crate) use self::tasks::{AllowanceCgroup, Placement};
pub use self::tasks::{Cgroups, Rules};
use crate::os::removal::children;

const PROCESSES: &str = "cgroup.procs";
const SUBTREE_CONTROL: &str = "cgroup.subtree_control";

/// Killed processes take a moment to leave their cgroup.
const REMOVAL_TRIES: u32 = 200;
const REMOVAL_INTERVAL: Duration = Duration::from_millis(10);

/// A cgroup's directory.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Cgroup(pub(crate) PathBuf);

impl Cgroup {
    fn child(&self, name: &str) -> Self {
        Self(self.0.join(name))
    }

    /// The cgroup may be there already.
    fn create(&self) -> io::Result<()> {
        match fs::create_dir(&self.0) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(failure("make", &self.0, &error)),
            _ => Ok(()),
        }
    }

    fn set(&self, file: &str, value: impl Display) -> io::Result<()> {
        let path = self.0.join(file);
        let written =
            File::options().write(true).open(&path).and_then(|mut it| it.write_all(value.to_string().as_bytes()));
        written.map_err(|error| failure("write", &path, &error))
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.join(file)).unwrap_or_default()
    }

    /// Returns nothing for `max`, or if this kernel has no such file.
    pub(crate) fn number(&self, file: &str) -> Option<u64> {
        self.read(file).trim().parse().ok()
    }

    /// One line's value in a file such as `memory.events`.
    pub(crate) fn counter(&self, file: &str, name: &str) -> u64 {
        let text = self.read(file);
        text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok()).unwrap_or(0)
    }

    /// A process that writes `0` to this file joins the cgroup, with the rights of whoever has opened it.
    pub(crate) fn entrance(&self) -> io::Result<File> {
        let path = self.0.join(PROCESSES);
        File::options().write(true).open(&path).map_err(|error| failure("open", &path, &error))
    }

    /// Sends SIGKILL to every process, even one that is being forked.
    pub(crate) fn kill(&self) {
        let _ = self.set("cgroup.kill", 1);
    }

    /// Kills what is left, and removes the cgroup. If a process is stuck, that is left to the next agent's start.
    pub(crate) fn destroy(&self) {
        for _ in 0..REMOVAL_TRIES {
            if fs::remove_dir(&self.0).is_ok() || !self.0.exists() {
                return;
            }
            self.kill();
            sleep(REMOVAL_INTERVAL);
            self.prune();
        }
    }

    /// Removes the cgroup and those below it, as far as they have no processes.
    fn prune(&self) {
        self.children().for_each(|child| child.prune());
        let _ = fs::remove_dir(&self.0);
    }

    fn children(&self) -> impl Iterator<Item = Self> + use<> {
        children(&self.0).filter(|path| path.is_dir()).map(Self)
    }
}

fn failure(action: &str, path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {action} {path:?}: {error}"))
}
