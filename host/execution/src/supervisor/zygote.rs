//! The process from which an agent's supervisors are forked.
//!
//! Starting the executable anew for each task would cost milliseconds and megabytes, and the agent itself is too large
//! to fork, and has threads. The zygote has one thread and next to no memory, which its children share. It ends with
//! its agent, and supervisors do not need it.
//!
//! Even a fork costs more than a short task does. So a supervisor that its task has left as good as new stays for a
//! moment as a spare, and takes the same requests as the zygote, on the socket that it has.

use std::collections::VecDeque;
use std::fs;
use std::io::{self, IoSlice, IoSliceMut, Write};
use std::net::Shutdown;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream as BlockingStream;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use nix::unistd::{ForkResult, close, dup2_stdin, dup2_stdout, fork};
use rustix::process::{WaitOptions, setsid, wait};
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::process::Command;
use tokio::sync::Mutex;

use super::signals::Signals;
use super::{Report, StateDir, startup, to_line};
use crate::isolation::Ending;
use crate::os::processes::boot_id;
use crate::os::trouble::trouble;

pub(super) const HIDDEN_ARGUMENT: &str = "__zygote";
/// The room in the zygote's arguments for each supervisor to name its sandbox.
const TITLE_BYTES: usize = 1024;
/// How long a spare waits for another task.
const SPARE_TIME: Duration = Duration::from_millis(250);
const MAX_SPARES: usize = 64;

/// The sockets of the supervisors whose tasks have ended last. A request fails on one that takes no more.
#[derive(Clone, Default)]
pub(super) struct Spares(Arc<parking_lot::Mutex<VecDeque<UnixStream>>>);

impl Spares {
    pub(super) fn add(&self, socket: UnixStream) {
        let mut spares = self.0.lock();
        spares.truncate(MAX_SPARES - 1);
        spares.push_front(socket);
    }

    fn take(&self) -> Option<UnixStream> {
        self.0.lock().pop_front()
    }
}

/// The agent's connection to its zygote, which is started when it is first needed, and again if it has died.
#[derive(Default)]
pub(super) struct Zygote {
    socket: Mutex<Option<UnixStream>>,
    pub(super) spares: Spares,
}

impl Zygote {
    /// Returns the socket of a supervisor for a new task, which holds the lock of `state_dir` from this moment.
    pub(super) async fn fork(&self, state_dir: Option<&StateDir>) -> io::Result<UnixStream> {
        // This comes first, so that a burst of launches does not wait with its descriptors open.
        let mut zygote = self.socket.lock().await;
        let lock = state_dir.map(StateDir::lock).transpose()?;
        let (ours, theirs) = socket_pair()?;
        let files: Vec<_> = [theirs.as_raw_fd()].into_iter().chain(lock.as_ref().map(AsRawFd::as_raw_fd)).collect();
        while let Some(spare) = self.spares.take() {
            if send(&spare, &files).await.is_ok() {
                return Ok(ours);
            }
        }
        if let Some(running) = &*zygote
            && send(running, &files).await.is_ok()
        {
            return Ok(ours);
        }
        send(zygote.insert(spawn()?), &files).await.map(|()| ours)
    }
}

fn socket_pair() -> io::Result<(UnixStream, OwnedFd)> {
    let (ours, theirs) = BlockingStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((UnixStream::from_std(ours)?, theirs.into()))
}

fn spawn() -> io::Result<UnixStream> {
    let (ours, theirs) = socket_pair()?;
    // This link leads to the running executable even after its file has been replaced.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("apportion").arg(HIDDEN_ARGUMENT).arg(" ".repeat(TITLE_BYTES));
    command.stdin(theirs).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn()?;
    Ok(ours)
}

/// A request is one byte, which carries the supervisor's socket and its lock, if it has one.
async fn send(zygote: &UnixStream, files: &[RawFd]) -> io::Result<()> {
    let (byte, rights) = ([IoSlice::new(&[0])], [ControlMessage::ScmRights(files)]);
    let send = || Ok(sendmsg::<()>(zygote.as_raw_fd(), &byte, &rights, MsgFlags::MSG_NOSIGNAL, None)?);
    zygote.async_io(Interest::WRITABLE, send).await.map(drop)
}

/// The zygote's `main`. It returns when the agent has gone, and in each supervisor when its last task has ended.
pub(super) fn run() -> io::Result<()> {
    close_inherited_files()?;
    let agent = io::stdin();
    BlockingStream::from(agent.as_fd().try_clone_to_owned()?).local_addr()?;
    // What is done here need not be done by every supervisor.
    let (signals, title) = (Signals::take_over()?, Title::find()?);
    boot_id();
    title.set(&[HIDDEN_ARGUMENT.as_bytes()]);
    // Otherwise `top` would call it "exe".
    rustix::thread::set_name(c"zygote")?;
    loop {
        let is_asked = signals.poll_or_child(&mut [PollFd::new(agent.as_fd(), PollFlags::POLLIN)])?;
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
        if !is_asked {
            continue;
        }
        let Some(request) = receive(&agent)? else { return Ok(()) };
        #[allow(unsafe_code, reason = "there is no safe fork")]
        // SAFETY: The zygote has no other thread, so the child inherits no lock that is held.
        match unsafe { fork() } {
            Ok(ForkResult::Parent { .. }) => {}
            Ok(ForkResult::Child) => {
                // Away from the terminal, Ctrl-C reaches only the agent, and no task can stall on a prompt.
                setsid()?;
                // The agent would not notice the zygote's death if a supervisor kept its socket open.
                dup2_stdin(io::stderr())?;
                rustix::thread::set_name(c"supervisor")?;
                return supervise(request, signals, &title);
            }
            Err(errno) => {
                let error = trouble(format!("cannot start a task's supervisor: {}", io::Error::from(errno)));
                let _ = (&request.socket).write_all(&to_line(&Report::Ended(Ending::of_error(&error)))?);
            }
        }
    }
}

/// Whoever started the agent may have left files open for it, which are not for tasks.
fn close_inherited_files() -> io::Result<()> {
    let names = fs::read_dir("/proc/self/fd")?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let files = Vec::from_iter(names.filter_map(|name| name.parse::<RawFd>().ok()));
    // One of them was the directory's own, and is closed already.
    files.into_iter().filter(|&file| file > 2).for_each(|file| _ = close(file));
    Ok(())
}

/// Sees to one task after another.
fn supervise(mut request: Request, signals: Signals, title: &Title) -> io::Result<()> {
    loop {
        request.lock.map(dup2_stdout).transpose()?;
        let name = |sandbox: &Path| title.set(&[b"__supervise", sandbox.as_os_str().as_bytes()]);
        let Some(agent) = startup::run(request.socket, signals.clone(), name)? else { return Ok(()) };
        dup2_stdout(io::stderr())?;
        title.set(&[b"__spare"]);
        let Some(next) = await_request(&agent, &signals)? else { return Ok(()) };
        request = next;
    }
}

fn await_request(agent: &BlockingStream, signals: &Signals) -> io::Result<Option<Request>> {
    signals.poll(&mut [PollFd::new(agent.as_fd(), PollFlags::POLLIN)], SPARE_TIME)?;
    // A request has either come by now, or will fail and go to another.
    agent.shutdown(Shutdown::Read)?;
    receive(agent)
}

struct Request {
    socket: BlockingStream,
    lock: Option<OwnedFd>,
}

/// Returns nothing at the socket's end. It passes over what has no file, such as an order that came too late.
fn receive(agent: &impl AsRawFd) -> io::Result<Option<Request>> {
    loop {
        let (mut byte, mut space) = ([0], nix::cmsg_space!([RawFd; 2]));
        let mut buffers = [IoSliceMut::new(&mut byte)];
        let message = recvmsg::<()>(agent.as_raw_fd(), &mut buffers, Some(&mut space), MsgFlags::MSG_CMSG_CLOEXEC)?;
        if let Some(ControlMessageOwned::ScmRights(files)) = message.cmsgs()?.next() {
            #[allow(unsafe_code, reason = "descriptors come as plain numbers")]
            // SAFETY: The kernel has just opened each of these, and nothing else knows of them.
            let mut files = files.into_iter().map(|file| unsafe { OwnedFd::from_raw_fd(file) });
            return Ok(files.next().map(|socket| Request { socket: socket.into(), lock: files.next() }));
        }
        if message.bytes == 0 {
            return Ok(None);
        }
    }
}

/// The memory that holds the process's arguments, which is what `ps` shows.
struct Title(Range<usize>);

impl Title {
    fn find() -> io::Result<Self> {
        let stat = procfs::process::Process::myself().and_then(|own| own.stat()).map_err(io::Error::other)?;
        let range = stat.arg_start.zip(stat.arg_end).map(|(start, end)| Self(start as usize..end as usize));
        range.ok_or_else(|| io::Error::other("the kernel does not say where the arguments are"))
    }

    /// Whatever does not fit is left out.
    fn set(&self, arguments: &[&[u8]]) {
        let mut bytes = [&[&b"apportion"[..]], arguments].concat().join(&0);
        bytes.resize(self.0.len().saturating_sub(1), 0);
        #[allow(unsafe_code, reason = "a process can change its arguments only in place")]
        // SAFETY: The kernel has put the arguments in this range of the stack, and nothing holds a reference to them.
        unsafe {
            std::ptr::with_exposed_provenance_mut::<u8>(self.0.start).copy_from(bytes.as_ptr(), bytes.len());
        }
    }
}
