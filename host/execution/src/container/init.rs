//! The two processes that stay with a container: its keeper outside, and its init within.
//!
//! The init is this program and not one of the image's, so it is started before the runtime and not by it. Process 1
//! cannot die of a signal of its own, so it is the keeper that ends as the program did.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::fs::{self, File};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{self, ExitStatus};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{ForkResult, fork};
use procfs::process::Process;
use rustix::process::{
    DumpableBehavior, Pid, Signal, WaitOptions, geteuid, kill_process_group, set_dumpable_behavior, wait,
};

use super::terminal::{self, Relay};
use super::{FAILED, Failure, INIT_PID, Plan, config, mounts, script};
use crate::os::user::User;

const PROGRAM_PID: &str = "program.pid";

/// Returns only if the program cannot be started, which may be in either process.
pub(super) fn run(plan: &Plan) -> Result<Infallible, Failure> {
    // A kill must not end these two before the program has had its grace period.
    SigSet::all().thread_block().map_err(io::Error::from)?;
    if plan.has_terminal {
        terminal::make_raw()?;
    }
    let is_rootless = !geteuid().is_root();
    mounts::detach_from_host()?;
    let directory = mounts::assemble(plan, is_rootless)?;
    script::check_interpreter(plan)?;
    fs::write("config.json", config::container(plan).to_string())?;

    let (ending, report) = io::pipe()?;
    unshare(CloneFlags::CLONE_NEWPID).map_err(io::Error::from)?;
    #[allow(unsafe_code, reason = "this process has one thread")]
    match unsafe { fork() }.map_err(io::Error::from)? {
        ForkResult::Parent { .. } => {
            drop((report, directory));
            keep(ending)
        }
        ForkResult::Child => {
            let (program, relay) = start(plan, directory)?;
            serve(program, relay, report)?;
            process::exit(0)
        }
    }
}

/// Ends as the program has, or as the init has if that does not live to tell.
fn keep(mut ending: PipeReader) -> ! {
    let _ = fs::write("/proc/self/comm", "container");
    let mut raw = [0; 4];
    let of_init = |_| wait(WaitOptions::empty()).ok().flatten().map_or(FAILED << 8, |(_, status)| status.as_raw());
    let status = ExitStatus::from_raw(ending.read_exact(&mut raw).map_or_else(of_init, |()| i32::from_ne_bytes(raw)));
    if let Some(signal) = status.signal() {
        // The program's core dump is the one that is wanted.
        let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
    process::exit(exit_code(status))
}

pub(super) fn exit_code(status: ExitStatus) -> i32 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(FAILED)
}

/// Has the runtime start the program, which then becomes a child of this process.
fn start(plan: &Plan, directory: File) -> Result<(Pid, Option<Relay>), Failure> {
    let (runtime, dir) = (&plan.container.runtime, &plan.container.dir);
    let pid_on_host = fs::read_link("/proc/self")?;
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    mount(Some("proc"), "/proc", Some("proc"), flags, None::<&str>).map_err(io::Error::from)?;
    fs::write("/proc/self/comm", "init")?;

    let console = plan.has_terminal.then(terminal::listen).transpose()?;
    let mut words = vec!["create", "--no-new-keyring", "--pid-file", PROGRAM_PID];
    words.extend(console.iter().flat_map(|_| ["--console-socket", terminal::SOCKET]));
    runtime.run(&words, dir)?;
    let program = fs::read_to_string(PROGRAM_PID)?.trim().parse().ok().and_then(Pid::from_raw);
    let program = program.ok_or_else(|| io::Error::other("the runtime has left no process id"))?;

    // The runtime enters the directory as root, and the user could have put a link in its place meanwhile.
    if !is_same_file(&directory, format!("/proc/{}/cwd", program.as_raw_pid()))? {
        return Err(io::Error::other(format!("{:?} was replaced during the start", plan.directory)).into());
    }
    plan.user.iter().try_for_each(|user| check_groups(program, user))?;
    // A kill that began before the program's process existed does not reach it.
    let kills = SigSet::from(nix::sys::signal::SIGTERM);
    let pending = SignalFd::with_flags(&kills, SfdFlags::SFD_NONBLOCK).and_then(|kills| kills.read_signal());
    if pending.map_err(io::Error::from)?.is_some() {
        return Err(io::Error::other("it was killed first").into());
    }
    let relay = console.map(Relay::start).transpose()?;
    runtime.run(&["start"], dir)?;
    symlink(pid_on_host, INIT_PID)?;
    Ok((program, relay))
}

/// runc looks each group's id up as a name in the container's `/etc/group`, which can thus trade it for any other.
fn check_groups(program: Pid, user: &User) -> io::Result<()> {
    let status = Process::new(program.as_raw_pid()).and_then(|it| it.status()).map_err(io::Error::other)?;
    if BTreeSet::from_iter(&status.groups) != BTreeSet::from_iter(user.groups()) {
        return Err(io::Error::other(format!("its /etc/group would change the groups of {:?}", user.name())));
    }
    Ok(())
}

/// Passes signals on and reaps orphans, until no other process is left. As without a container, what the program
/// leaves behind is for the supervisor to stop.
fn serve(program: Pid, relay: Option<Relay>, mut report: PipeWriter) -> io::Result<()> {
    let signals = SignalFd::new(&SigSet::all())?;
    let mut is_running = true;
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) if pid == program && is_running => {
                is_running = false;
                // This fails only if the keeper has been killed.
                let _ = report.write_all(&status.as_raw().to_ne_bytes());
                continue;
            }
            Ok(Some(_)) => continue,
            Ok(None) => {}
            Err(_) => break,
        }
        let Some(received) = signals.read_signal()? else { continue };
        match Signal::from_named_raw(received.ssi_signo.cast_signed()) {
            Some(Signal::WINCH) if let Some(relay) = &relay => relay.resize(),
            // The supervisor sends these to every process itself, and many programs take a second one for impatience.
            Some(Signal::TERM | Signal::CONT) if received.ssi_pid == 0 => {}
            Some(signal) if is_running && signal != Signal::CHILD => _ = kill_process_group(program, signal),
            _ => {}
        }
    }
    relay.into_iter().for_each(Relay::finish);
    Ok(())
}

pub(super) fn is_same_file(open: &File, path: impl AsRef<Path>) -> io::Result<bool> {
    let (one, other) = (open.metadata()?, fs::metadata(path)?);
    Ok((one.dev(), one.ino()) == (other.dev(), other.ino()))
}
