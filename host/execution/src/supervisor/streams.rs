//! Connects a task's standard input, output and error.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::fs::{OFlags, fcntl_setfl, fstat};

use super::capture::Capture;
use super::events::{Event, Events};
use super::{StateDir, stdin, terminal};
use crate::os::user::act_as;
use crate::spec::{ProcessSpec, STDERR, STDOUT};

/// The supervisor's ends, but for the captures of output, which go to its [`Events`].
#[derive(Default)]
pub(super) struct Streams {
    /// The inode of the task's standard input, if that is a pipe.
    pub(super) input: Option<u64>,
    pub(super) terminal: Option<File>,
}

impl Streams {
    /// `copy` is the open [`ProcessSpec::output_copy`]. `events` is told if nobody is going to send input.
    pub(super) fn connect(
        command: &mut Command,
        spec: &ProcessSpec,
        copy: Option<&File>,
        state_dir: Option<&StateDir>,
        events: &mut Events,
    ) -> io::Result<Self> {
        let (user, mut streams) = (spec.user.as_ref(), Self::default());
        let listener = state_dir.filter(|_| spec.takes_input).map(StateDir::listen_for_input).transpose()?;
        let input = listener.map(|listener| {
            let notifier = events.notifier();
            (listener, move || notifier.send(Event::Starved))
        });
        let mut capture = |source: OwnedFd, name: &str| {
            let copy = copy.map(File::try_clone).transpose()?;
            events.captures.push(Capture::open(
                source.into(),
                &spec.sandbox.join(name),
                copy,
                user,
                events.guard.clone(),
            )?);
            io::Result::Ok(())
        };
        // The user can open /dev/stdin and the like only if the pipe is their own.
        let pipe = || act_as(user, io::pipe);
        // Our own standard output holds the lock that shows us to be alive.
        command.stdin(Stdio::null()).stdout(Stdio::null());

        if let Some(size) = spec.terminal {
            let (ours, theirs) = terminal::open(size, user)?;
            command.stdin(theirs.try_clone()?).stdout(theirs.try_clone()?).stderr(theirs);
            capture(ours.try_clone()?.into(), STDOUT)?;
            if let Some((listener, on_starved)) = input {
                stdin::start(listener, stdin::Sink::Terminal(ours.try_clone()?), on_starved)?;
            }
            streams.terminal = Some(ours);
            return Ok(streams);
        }
        if copy.is_some() {
            // Only one pipe keeps the order in which the task wrote.
            let (both, end) = pipe()?;
            command.stdout(end.try_clone()?).stderr(end);
            capture(both.into(), STDOUT)?;
        } else if !spec.discards_output {
            let ((stdout, stdout_end), (stderr, stderr_end)) = (pipe()?, pipe()?);
            command.stdout(stdout_end).stderr(stderr_end);
            capture(stdout.into(), STDOUT)?;
            capture(stderr.into(), STDERR)?;
        }
        if let Some((listener, on_starved)) = input {
            let (reader, writer) = pipe()?;
            let inode = fstat(&reader)?.st_ino;
            stdin::start(listener, stdin::Sink::Pipe(OwnedFd::from(writer).into(), inode), on_starved)?;
            command.stdin(reader);
            streams.input = Some(inode);
        }
        Ok(streams)
    }
}

/// Opens a file for a copy of the output, with the caller's rights. Missing directories are made.
pub(super) fn open_copy(path: &Path) -> Result<File, String> {
    let open = || {
        path.parent().map(fs::create_dir_all).transpose()?;
        // A FIFO that nobody reads would keep the supervisor waiting.
        let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits().cast_signed();
        let file = File::options().append(true).create(true).custom_flags(flags).open(path)?;
        let (opened, own) = (fstat(&file)?, fstat(io::stdout())?);
        // A path such as /dev/stdout leads to the supervisor's own, which is its journal.
        if (opened.st_dev, opened.st_ino) == (own.st_dev, own.st_ino) && file.metadata()?.is_file() {
            return Err(io::Error::other("that is no file of its own; leave --output out to get the output"));
        }
        fcntl_setfl(&file, OFlags::APPEND)?;
        io::Result::Ok(file)
    };
    open().map_err(|error| format!("cannot write its output to {path:?}: {error}"))
}
