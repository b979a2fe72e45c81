//! The command line of crun or runc, from within a container's directory.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use apportion_types::printable;
use nix::sys::signal::SigSet;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{FAILED, Failure, NOT_EXECUTABLE, NOT_FOUND};
use crate::os::trouble::trouble;

const LOG: &str = "runtime.log";
const MAX_CAUSE_CHARS: usize = 1000;
/// How runc and crun begin to say that the fault is with the program.
const PROGRAM_FAULTS: [&str; 3] = ["exec: \"", "executable file", "open executable"];

/// The absolute path of an OCI runtime.
#[derive(Clone, Serialize, Deserialize)]
pub struct Runtime(pub PathBuf);

impl Runtime {
    pub fn name(&self) -> String {
        self.0.file_name().unwrap_or_default().to_string_lossy().into()
    }

    /// `words` come before the container's id, which is the name of its directory.
    pub(super) fn command(&self, words: &[&str], dir: &Path) -> Command {
        // With the latter, runc goes on when it finds that it cannot make cgroups.
        let without_cgroups =
            if self.name().contains("crun") { "--cgroup-manager=disabled" } else { "--rootless=true" };
        let mut command = Command::new(&self.0);
        command.env_clear().arg(without_cgroups).arg("--root").arg(dir.join("state"));
        command.args(words).args(dir.file_name());
        #[allow(unsafe_code, reason = "setting the signal mask is safe between fork and exec")]
        unsafe {
            command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?));
        }
        command
    }

    /// Runs a step of a container's start. The program inherits the standard streams.
    pub(super) fn run(&self, words: &[&str], dir: &Path) -> Result<(), Failure> {
        let log = dir.join(LOG).display().to_string();
        let status = self.command(&[&["--log", &log, "--log-format", "json"], words].concat(), dir).status();
        let status = status.map_err(|error| trouble(format!("cannot run {:?}: {error}", self.0)))?;
        if status.success() {
            return Ok(());
        }
        let logged = last_error(&fs::read_to_string(log).unwrap_or_default());
        Err(failure(&logged.unwrap_or_else(|| format!("{} ended with {status}", self.name()))))
    }
}

fn last_error(log: &str) -> Option<String> {
    let mut lines = log.lines().rev().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    Some(printable(lines.find(|line| line["level"] == "error")?["msg"].as_str()?, MAX_CAUSE_CHARS))
}

/// A runtime has one exit code for all that can go wrong, so its words have to tell.
fn failure(message: &str) -> Failure {
    let Some(start) = PROGRAM_FAULTS.iter().filter_map(|words| message.find(words)).min() else {
        return Failure {
            exit_code: FAILED,
            cause: format!("cannot start the container: {message}"),
            is_trouble: false,
        };
    };
    let cause = &message[start..];
    let is_missing = ["not found", "no such file"].iter().any(|words| cause.to_lowercase().contains(words));
    let exit_code = if is_missing { NOT_FOUND } else { NOT_EXECUTABLE };
    Failure { exit_code, cause: format!("cannot start the program in its image: {cause}"), is_trouble: false }
}
