//! The supervisor's own `main`. Helper threads only wait; every decision is made on the first.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, SystemTime};
use std::{io, mem, thread};

use rustix::io::Errno;
use rustix::process::{Pid, Resource, WaitStatus, getpid, getpriority_process, getrlimit, set_child_subreaper};
use rustix::thread::sched_getaffinity;

use super::agent_link::AgentLink;
use super::capture::Capture;
use super::confinement;
use super::events::{Event, Events};
use super::meter::Meter;
use super::orphans::Mark;
use super::signals::{self, Signals};
use super::streams::{Streams, open_copy};
use super::tree::ProcessTree;
use super::usage::Ticks;
use super::watch::{Exit, Watch};
use super::{Report, Start, Startup, StateDir, inputs, terminal};
use crate::cgroup::Cgroup;
use crate::fetch::fetch;
use crate::isolation::Ending;
use crate::kill::Cause;
use crate::os::open_files;
use crate::os::processes::{Process, boot_id};
use crate::os::trouble::{failed_to, is_trouble, trouble};
use crate::os::user::act_as;
use crate::spec::{Input, ProcessSpec, Program};

/// `name` shows whose supervisor this is. Returns the agent's socket if the supervisor can take another task.
pub(super) fn run(socket: UnixStream, signals: Signals, name: impl FnOnce(&Path)) -> io::Result<Option<UnixStream>> {
    let (link, mut startup) = AgentLink::new(socket)?;
    name(&startup.spec.sandbox);
    let (mut events, before) = (Events::new(link, signals), heritage());
    let supervised = supervise(&mut startup, &mut events);
    let mut ending = supervised.unwrap_or_else(|error| Ending::of_error(&failed_to("supervise the task")(error)));
    let Events { mut link, guard, signals, .. } = events;
    if let Some(note) = guard.conclude(&startup.spec, &ending) {
        ending.message += &note;
        // The task may have ended before the kill came.
        link.report(&Report::Killing(Cause::Disk));
        ending = Ending { exit_code: ending.exit_code.filter(|&code| code != 0), is_lost: false, ..ending };
    }
    // A terminal stays the session's own.
    let is_as_new = is_alone() && Meter::can_start_afresh() && heritage() == before;
    let is_spare = !signals.has_stopped && startup.spec.terminal.is_none() && is_as_new;
    if !is_spare {
        link.refuse_requests();
    }
    link.report(&Report::Ended(ending));
    startup.confinement.cgroup().inspect(|cgroup| cgroup.destroy());
    Ok(link.close().filter(|_| is_spare))
}

/// What the next task would inherit and this one may have changed, as with `renice -p $PPID`.
fn heritage() -> impl PartialEq {
    use Resource::{As, Core, Cpu, Data, Fsize, Memlock, Nofile, Nproc, Stack};
    let limits = [As, Core, Cpu, Data, Fsize, Memlock, Nproc, Stack].map(getrlimit);
    // The soft limit on open files is set for each task.
    (limits, getrlimit(Nofile).maximum, getpriority_process(None), sched_getaffinity(None))
}

/// Whether every helper thread has ended. The directory has a link for each thread, besides the usual two.
fn is_alone() -> bool {
    fs::metadata("/proc/self/task").is_ok_and(|threads| threads.nlink() == 3)
}

/// Everything that can fail comes before the task starts, so that an error leaves nothing running.
fn supervise(
    Startup { spec, time_limit, recovery, confinement, open_files }: &mut Startup,
    events: &mut Events,
) -> io::Result<Ending> {
    // The inputs may be large, and the task may run for weeks.
    let (inputs, spec) = (mem::take(&mut spec.inputs), &*spec);
    open_files::set_limit(*open_files)?;
    set_child_subreaper(Some(getpid()))?;
    let state_dir = recovery.as_ref().map(|recovery| StateDir::new(&recovery.state_dir));
    let (supervisor, cgroup) = (Some(getpid().as_raw_pid()), confinement.cgroup().cloned());
    let own = Process::find(getpid());
    let (mark, spent) =
        (own.as_ref().and_then(|own| Mark::apply(own.id)), own.as_ref().map(Ticks::of).unwrap_or_default());
    let record = state_dir.as_ref().and_then(StateDir::name).map(String::from);
    let begun = Report::Begun { boot_id: boot_id(), record, user: spec.user.clone(), mark, supervisor, spent, cgroup };
    events.link.open(&begun, recovery.take()).map_err(trouble)?;
    if let Some(state_dir) = state_dir.clone() {
        events.guard.start(spec, state_dir)?;
    }
    if let Some(ending) = fetch_first(spec, events)? {
        return Ok(ending);
    }

    let (mut command, copy) = match prepare(spec, inputs)? {
        Ok(prepared) => prepared,
        Err(cause) => return Ok(Ending::without_status(cause)),
    };
    let Streams { input, terminal } = Streams::connect(&mut command, spec, copy.as_ref(), state_dir.as_ref(), events)?;
    if let Some(dir) = &spec.cgroup {
        confinement::start_in(&Cgroup(dir.clone()), &mut command).map_err(trouble)?;
    }
    let meter = Meter::start();
    // The command goes with this, and with it our ends of the pipes.
    let spawn = || act_as(spec.starting_user(), move || signals::unblocked(|| command.spawn()));
    let leader = match confinement.standing.pass_on(spawn)? {
        Ok(child) => Pid::from_child(&child),
        Err(error) if is_trouble(&error) => return Err(failed_to("start a process")(error)),
        Err(error) => return Ok(not_started(&spec.program.argv[0], &error)),
    };
    terminal.iter().for_each(|terminal| terminal::hand_to(terminal, leader));
    let (process_group, ticks) = (leader.as_raw_pid(), Process::find(leader).map_or(0, |leader| leader.id.ticks));
    events.link.report(&Report::Started(Start { process_group, ticks, time: SystemTime::now(), keeps_time: true }));

    let tree = ProcessTree::new(leader, confinement.cgroup().cloned());
    let (status, exit, measured) =
        Watch { spec, confinement, events, tree, input, time_limit: *time_limit, meter }.run();
    let (mut captures, mut was_killed) = (mem::take(&mut events.captures), exit == Exit::Killed);
    let mut is_killed = || {
        was_killed |= events.any(Duration::ZERO, |event| matches!(event, Event::Kill(_)));
        was_killed
    };
    let stored = captures.iter_mut().map(|capture| capture.finish(&mut is_killed)).fold(Ok(()), Result::and);
    let mut ending = Ending { measured, ..conclude(describe(status), exit, stored) };
    confinement.amend(&mut ending, exit == Exit::Killed);
    // The file is the user's choice, so this is the task's failure and not the machine's.
    if let Some((path, error)) = spec.output_copy.as_ref().zip(captures.iter().find_map(Capture::copy_failure)) {
        ending.message += &format!("; not all of its output reached {path:?}: {error}");
        ending.exit_code.take_if(|code| *code == 0);
    }
    Ok(ending)
}

/// Does with the user's rights what has to come before the start. An inner error is the task's own fault.
fn prepare(spec: &ProcessSpec, inputs: Vec<Input>) -> io::Result<Result<(Command, Option<File>), String>> {
    let Program { argv, arg0, env } = &spec.program;
    let (program, arguments) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let words = inputs::words_for(program, &inputs, &spec.sandbox).unwrap_or_else(|| vec![program.into()]);
    let mut command = Command::new(&words[0]);
    command.arg0(arg0.as_ref().unwrap_or(program)).args(&words[1..]).args(arguments).env_clear().envs(env);
    command.current_dir(spec.directory.as_ref().unwrap_or(&spec.sandbox)).process_group(0);
    if inputs.is_empty() && spec.directory.is_none() && spec.output_copy.is_none() {
        return Ok(Ok((command, None)));
    }
    act_as(spec.user.as_ref(), move || {
        inputs::write(&inputs, &spec.sandbox)?;
        let copy = inputs::check_directory(spec).and_then(|()| spec.output_copy.as_deref().map(open_copy).transpose());
        Ok(copy.map(|copy| (command, copy)))
    })
}

/// Amends the main process's own ending. An exit code of 0 stands only if all of the task's output does.
fn conclude(mut ending: Ending, exit: Exit, stored: io::Result<()>) -> Ending {
    ending.message += match exit {
        Exit::Exited | Exit::Killed => "",
        Exit::LeftBehind => "; the processes that it left behind were stopped",
        Exit::CutShort => "; the processes that it left behind were stopped before they had delivered its output",
        Exit::Starved => return Ending::without_status("it was waiting for input, and its writer has gone"),
    };
    if let Err(error) = &stored {
        ending.message += &format!("; some output was lost: {error}");
    }
    match exit {
        _ if ending.exit_code != Some(0) => ending,
        Exit::CutShort => Ending::without_status(ending.message),
        Exit::Exited | Exit::LeftBehind if stored.is_err() => Ending::lost(ending.message),
        _ => ending,
    }
}

/// Fetches the task's URIs, and returns its ending if that fails or a kill comes first. The thread that
/// fetches then ends with this process.
fn fetch_first(spec: &ProcessSpec, events: &mut Events) -> io::Result<Option<Ending>> {
    if spec.downloads.is_empty() {
        return Ok(None);
    }
    let ProcessSpec { downloads, sandbox, user, .. } = spec.clone();
    let work = move || act_as(user.as_ref(), || fetch(&downloads, &sandbox));
    let notifier = events.notifier();
    thread::Builder::new().spawn(move || notifier.send(Event::Fetched(work())))?;
    let is_decisive = |event: &Event| matches!(event, Event::Fetched(_) | Event::Kill(_));
    let decisive = std::iter::from_fn(|| events.next(Duration::MAX)).find(is_decisive);
    Ok(match decisive {
        Some(Event::Fetched(outcome)) => outcome.err().map(|error| Ending::without_status(error.to_string())),
        other => {
            if let Some(Event::Kill(order)) = other {
                events.link.report(&Report::Killing(order.cause));
            }
            Some(Ending::without_status("it was killed while its URIs were being fetched"))
        }
    })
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
        "; either it is not in the task's directory, or the interpreter on its first line is not on the agent"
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
    fn success_is_withheld_if_output_is_missing() {
        let full = || Err(Errno::NOSPC.into());
        for (code, exit, stored, expected) in [
            (0, Exit::LeftBehind, Ok(()), (Some(0), false)),
            (0, Exit::CutShort, Ok(()), (None, false)),
            (0, Exit::Starved, Ok(()), (None, false)),
            (0, Exit::Exited, full(), (None, true)),
            (0, Exit::Killed, full(), (Some(0), false)),
            (3, Exit::CutShort, full(), (Some(3), false)),
        ] {
            let ending = conclude(Ending { exit_code: Some(code), ..Ending::without_status("") }, exit, stored);
            assert_eq!((ending.exit_code, ending.is_lost), expected, "{}", ending.message);
        }
    }

    #[test]
    fn a_missing_program_gets_the_hint_that_fits() {
        for (program, errno, ending) in [
            ("./script", Errno::NOENT, "or the interpreter on its first line is not on the agent"),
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
