//! Runs a command, such as a check's, in a container that is running.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;
use std::{env, thread};

use nix::sched::{CloneFlags, setns};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::geteuid;

use super::init::{exit_code, is_same_file};
use super::root::path_of;
use super::{INIT_PID, PROGRAM_VARIABLE, Plan, config};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Returns the command's exit code.
pub(super) fn run(plan: &Plan) -> io::Result<i32> {
    let program = serde_json::from_str(&env::var(PROGRAM_VARIABLE).map_err(io::Error::other)?)?;
    let mut process = File::from(memfd_create("process", MemfdFlags::CLOEXEC)?);
    process.write_all(config::command(plan, &program).to_string().as_bytes())?;
    join_init()?;
    let mut command = plan.container.runtime.command(&["exec", "--process", "/proc/self/fd/0"], &plan.container.dir);
    command.stdin(process).status().map(exit_code)
}

/// Enters the namespaces in which the runtime made the container. The caller is killed if that never starts.
fn join_init() -> io::Result<()> {
    let pid = loop {
        match fs::read_link(INIT_PID) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => thread::sleep(POLL_INTERVAL),
            found => break found?,
        }
    };
    let init = File::open(Path::new("/proc").join(pid))?;
    // The id may be a stranger's by now.
    if !is_same_file(&File::open(".")?, path_of(&init).join("cwd"))? {
        return Err(io::Error::other("the container has ended"));
    }
    let kinds = (!geteuid().is_root()).then_some("user").into_iter().chain(["pid", "mnt"]);
    let namespaces = kinds.map(|kind| File::open(path_of(&init).join("ns").join(kind)));
    let namespaces: Vec<_> = namespaces.collect::<io::Result<_>>()?;
    Ok(namespaces.iter().try_for_each(|namespace| setns(namespace, CloneFlags::empty()))?)
}
