//! Joins a container's terminal to the supervisor's. The runtime puts the program in a session of its own, and a
//! shell has job control only on a terminal that belongs to its session.

use std::fs::File;
use std::io::{self, IoSliceMut, Read, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd};
use std::os::unix::net::UnixListener;
use std::thread::{self, JoinHandle};

use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use rustix::termios::{OptionalActions, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};

/// Where the runtime hands the container's terminal over.
pub(super) const SOCKET: &str = "console";

/// Leaves echo, line editing and signals to the container's terminal.
pub(super) fn make_raw() -> io::Result<()> {
    let mut modes = tcgetattr(io::stdin())?;
    modes.make_raw();
    Ok(tcsetattr(io::stdin(), OptionalActions::Now, &modes)?)
}

pub(super) fn listen() -> io::Result<UnixListener> {
    UnixListener::bind(SOCKET)
}

pub(super) struct Relay {
    terminal: File,
    output: JoinHandle<()>,
}

impl Relay {
    /// Call this once the runtime has created the container.
    pub(super) fn start(listener: UnixListener) -> io::Result<Self> {
        let terminal = receive(&listener)?;
        // A task's standard input and output are one terminal.
        let outer = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        spawn_copy(outer.try_clone()?, terminal.try_clone()?)?;
        let relay = Self { output: spawn_copy(terminal.try_clone()?, outer)?, terminal };
        relay.resize();
        Ok(relay)
    }

    pub(super) fn resize(&self) {
        let _ = tcgetwinsize(io::stdin()).and_then(|size| tcsetwinsize(&self.terminal, size));
    }

    /// Passes on the last of the output, once the container's processes have all ended.
    pub(super) fn finish(self) {
        let _ = self.output.join();
    }
}

fn receive(listener: &UnixListener) -> io::Result<File> {
    let (socket, _) = listener.accept()?;
    let (mut name, mut control) = ([0; 256], nix::cmsg_space!(i32));
    let mut buffers = [IoSliceMut::new(&mut name)];
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut buffers, Some(&mut control), MsgFlags::MSG_CMSG_CLOEXEC)?;
    match message.cmsgs()?.next() {
        #[allow(unsafe_code, reason = "a descriptor that has just been received has no other owner")]
        Some(ControlMessageOwned::ScmRights(files)) if files.len() == 1 => Ok(unsafe { File::from_raw_fd(files[0]) }),
        _ => Err(io::Error::other("the runtime has handed over no terminal")),
    }
}

/// Copies until either side has closed, which a terminal tells with an error.
fn spawn_copy(mut from: File, mut to: File) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(count @ 1..) = from.read(&mut buffer)
            && to.write_all(&buffer[..count]).is_ok()
        {}
    })
}
