//! The supervisor's own `main`. Helper threads only wait; every decision is made on the first.

use std::io::{self, BufRead};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, thread};

use rustix::io::Errno;
use rustix::process::{Pid, WaitStatus, getpid, set_child_subreaper, setsid};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use super::capture::Capture;
use super::contact::Contact;
use super::family::Family;
use super::{Ending, Recovery, Report, Spec, Start, Stop};
use crate::fetch::fetch;
use crate::live::{Cause, KillOrder};
use crate::processes::{boot_id, start_ticks};
use crate::sandbox::{STDERR, STDOUT};
use crate::user::act_as;

/// Adopting an orphan raises no signal, so the last processes are also searched for on a timer.
const SWEEP_INTERVAL: Duration = Duration::from_millis(20);

enum Event {
    ChildChanged,
    Fetched(io::Result<()>),
    Kill(KillOrder),
}

pub(super) fn main() -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.local_addr()?;
    let mut line = String::new();
    io::stdin().lock().read_line(&mut line)?;
    let (spec, recovery) = serde_json::from_str(&line)?;

    let mut contact = Contact::new(socket);
    let failed = |error| Ending::without_status(format!("cannot supervise the task: {error}"));
    let ending = supervise(&spec, recovery, &mut contact).unwrap_or_else(failed);
    contact.report(&Report::Ended(ending));
    Ok(())
}

/// Everything that can fail comes before the task starts, so that an error leaves nothing running.
fn supervise(spec: &Spec, recovery: Option<Recovery>, contact: &mut Contact) -> io::Result<Ending> {
    // Away from the terminal, Ctrl-C reaches only the agent, and no task can stall on a prompt.
    setsid()?;
    set_child_subreaper(Some(getpid()))?;
    // Otherwise `top` would call it "exe".
    let _ = fs::write("/proc/self/comm", "supervisor");
    let (sender, events) = mpsc::channel();
    listen_for_signals(sender.clone())?;
    let (begun, orders) = (Report::Begun { boot_id: boot_id(), user: spec.user.clone() }, sender.clone());
    contact.open(&begun, recovery, move |order| drop(orders.send(Event::Kill(order))))?;
    if let Some(ending) = fetch_first(spec, sender, &events, contact)? {
        return Ok(ending);
    }

    let (program, arguments) = spec.argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    command.arg0(spec.arg0.as_ref().unwrap_or(program)).args(arguments).env_clear().envs(&spec.env);
    // Our own standard output holds the lock that shows us to be alive.
    command.current_dir(&spec.sandbox).process_group(0).stdin(Stdio::null()).stdout(Stdio::null());
    let mut captures = Vec::new();
    if spec.keeps_output {
        let (stdout, stdout_pipe) = Capture::start(&spec.sandbox.join(STDOUT), spec.user.as_ref())?;
        let (stderr, stderr_pipe) = Capture::start(&spec.sandbox.join(STDERR), spec.user.as_ref())?;
        command.stdout(stdout_pipe).stderr(stderr_pipe);
        captures = vec![stdout, stderr];
    }
    // The command goes with this, and with it our ends of the pipes.
    let spawned = act_as(spec.user.as_ref(), move || Ok(command.spawn()))?;
    let leader = match spawned {
        Ok(child) => Pid::from_child(&child),
        Err(error) => return Ok(not_started(program, &error)),
    };
    let ticks = start_ticks(leader).unwrap_or_default();
    contact.report(&Report::Started(Start { process_group: leader.as_raw_pid(), ticks, time: SystemTime::now() }));

    let mut family = Family::new(leader);
    if let Some(KillOrder { cause, grace, max_grace }) = wait_for_exit_or_kill(&mut family, &events) {
        let grace = grace.unwrap_or(spec.kill_grace).min(max_grace);
        match spec.stop {
            Stop::Group => family.terminate(),
            Stop::Tree if grace.is_zero() => {}
            Stop::Tree => family.terminate_tree(),
        }
        contact.report(&Report::Killing(cause));
        wait_out_grace(&mut family, &events, grace, spec.stop);
    }
    while family.reap() {
        family.kill_children();
        let _ = events.recv_timeout(SWEEP_INTERVAL);
        events.try_iter().for_each(drop);
    }

    let mut ending = describe(family.leader_status());
    if let Err(error) = captures.into_iter().map(Capture::finish).fold(Ok(()), Result::and) {
        ending.message += &format!("; some output was lost: {error}");
    }
    Ok(ending)
}

/// Fetches the task's URIs, and returns its ending if that fails or a kill comes first. The thread that
/// fetches then ends with this process.
fn fetch_first(
    spec: &Spec,
    sender: Sender<Event>,
    events: &Receiver<Event>,
    contact: &mut Contact,
) -> io::Result<Option<Ending>> {
    if spec.downloads.is_empty() {
        return Ok(None);
    }
    let Spec { downloads, sandbox, user, .. } = spec.clone();
    let work = move || act_as(user.as_ref(), || fetch(&downloads, &sandbox));
    thread::Builder::new().spawn(move || sender.send(Event::Fetched(work())))?;
    Ok(match events.iter().find(|event| !matches!(event, Event::ChildChanged)) {
        Some(Event::Fetched(outcome)) => outcome.err().map(|error| Ending::without_status(error.to_string())),
        other => {
            if let Some(Event::Kill(order)) = other {
                contact.report(&Report::Killing(order.cause));
            }
            Some(Ending::without_status("it was killed while its URIs were being fetched"))
        }
    })
}

fn listen_for_signals(sender: Sender<Event>) -> io::Result<()> {
    // Dying of a signal would abandon the task. Handling them also undoes, for the task, any
    // "ignore" that the agent inherited from a shell or from nohup.
    let mut signals = Signals::new([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    let event =
        |signal| if signal == SIGCHLD { Event::ChildChanged } else { Event::Kill(KillOrder::new(Cause::Signal)) };
    thread::Builder::new().spawn(move || signals.forever().try_for_each(|signal| sender.send(event(signal))))?;
    Ok(())
}

/// Returns the kill, if one comes while the main process is still running.
fn wait_for_exit_or_kill(family: &mut Family, events: &Receiver<Event>) -> Option<KillOrder> {
    for event in events {
        family.reap();
        match event {
            _ if family.leader_status().is_some() => break,
            Event::Kill(kill) => return Some(kill),
            Event::ChildChanged | Event::Fetched(_) => {}
        }
    }
    None
}

/// Waits for the whole group: a wrapper script often dies at once, while its child is still tidying up.
fn wait_out_grace(family: &mut Family, events: &Receiver<Event>, mut grace: Duration, stop: Stop) {
    let since = Instant::now();
    while family.reap()
        && (stop == Stop::Tree || !family.has_group_ended())
        && let Some(left) = grace.checked_sub(since.elapsed())
        && let Ok(event) = events.recv_timeout(left)
    {
        if let Event::Kill(KillOrder { max_grace, .. }) = event {
            grace = grace.min(max_grace);
        }
    }
}

/// Uses a shell's exit codes.
fn not_started(program: &str, error: &io::Error) -> Ending {
    let is_not_executable = matches!(Errno::from_io_error(error), Some(Errno::ACCESS | Errno::NOEXEC));
    let hint = if error.kind() == io::ErrorKind::NotFound { why_not_found(program) } else { "" };
    let program: String = program.chars().take(255).collect();
    Ending {
        exit_code: Some(if is_not_executable { 126 } else { 127 }),
        ..Ending::without_status(format!("cannot start {program:?}: {error}{hint}"))
    }
}

fn why_not_found(program: &str) -> &'static str {
    if program.contains(char::is_whitespace) {
        "; no shell is involved, so give each argument separately or use sh -c"
    } else if program.contains('/') && !program.starts_with('/') {
        "; a task starts in an empty sandbox, so give an absolute path that exists on the agent"
    } else {
        ""
    }
}

fn describe(status: Option<WaitStatus>) -> Ending {
    let wait_status = status.map(WaitStatus::as_raw);
    if let Some(code) = status.and_then(WaitStatus::exit_status) {
        Ending { exit_code: Some(code), wait_status, ..Ending::without_status(format!("exited with code {code}")) }
    } else if let Some(signal) = status.and_then(WaitStatus::terminating_signal) {
        let name = signal_hook::low_level::signal_name(signal).map_or_else(|| format!("signal {signal}"), String::from);
        Ending { exit_code: Some(128 + signal), wait_status, ..Ending::without_status(format!("died of {name}")) }
    } else {
        Ending::without_status("ended with no status")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_program_gets_the_hint_that_fits() {
        for (program, errno, ending) in [
            ("./script", Errno::NOENT, "empty sandbox, so give an absolute path that exists on the agent"),
            ("ls /tmp", Errno::NOENT, "no shell is involved, so give each argument separately or use sh -c"),
            ("/bin/missing", Errno::NOENT, "(os error 2)"),
            ("missing", Errno::NOENT, "(os error 2)"),
            ("./stdout", Errno::ACCESS, "(os error 13)"),
        ] {
            let message = not_started(program, &errno.into()).message;
            assert!(message.ends_with(ending), "{message}");
        }
    }
}
