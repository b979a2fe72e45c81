//! A task's standard input, which its supervisor holds so that it outlasts agents, masters and connections.
//!
//! The agent connects to a socket of its own, and a new connection replaces the last. The supervisor sends a count
//! of the bytes that it has passed on, at once and after each frame. The agent sends frames: a length and as many
//! bytes, or a header with a meaning of its own. Numbers are big-endian. Like reports, this is a stored format.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use procfs::process::{FDTarget, Process, Syscall};

use super::terminal;
use super::tree::ProcessTree;
use crate::spec::Terminal;

/// The header that ends the input. Nothing else does, so a task never takes a part of its input for the whole.
pub const END: u32 = 0;
/// The header which says that the writer has left without ending the input.
pub const ABANDONED: u32 = u32::MAX;
/// The header before a terminal's new rows and columns, of two bytes each.
pub const RESIZE: u32 = u32::MAX - 1;
/// Sent in place of a count when the input has ended, or the task has closed it.
pub const CLOSED: u64 = u64::MAX;

/// How long a writer has to come, or to come back. It is longer than `run` waits for a master.
const WRITER_TIMEOUT: Duration = Duration::from_secs(40);
/// A terminal's writer gets this long to come back over a connection that has just broken.
const TERMINAL_TIMEOUT: Duration = Duration::from_mins(10);
/// How often a task with no writer is looked at after that.
const STARVATION_INTERVAL: Duration = Duration::from_secs(5);

/// Where the input goes.
pub(super) enum Sink {
    /// With its inode.
    Pipe(File, u64),
    Terminal(File),
}

/// `on_starved` is called if the task blocks on input that nobody is going to send, or has a terminal that nobody
/// is at any more.
pub(super) fn start(listener: UnixListener, sink: Sink, on_starved: impl Fn() + Send + 'static) -> io::Result<()> {
    let (arrivals, connections) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let mut last = None;
        for connection in listener.incoming().flatten() {
            if let Some(replaced) = std::mem::replace(&mut last, connection.try_clone().ok()) {
                let _ = replaced.shutdown(Shutdown::Both);
            }
            let _ = arrivals.send(connection);
        }
    })?;
    let feeder = Feeder { sink: Some(sink), passed_on: 0 };
    thread::Builder::new().spawn(move || feeder.run(&connections, on_starved))?;
    Ok(())
}

struct Feeder {
    /// Until the input is closed.
    sink: Option<Sink>,
    passed_on: u64,
}

impl Feeder {
    fn run(mut self, connections: &Receiver<UnixStream>, on_starved: impl Fn()) -> ! {
        let mut patience = WRITER_TIMEOUT;
        loop {
            if let Ok(connection) = connections.recv_timeout(patience) {
                // A connection that just breaks is an agent's or the network's trouble, and the writer is still there.
                patience = match (self.serve(&connection), &self.sink) {
                    (Ok(()), Some(_)) => WRITER_TIMEOUT,
                    (Err(_), Some(Sink::Terminal(_))) => TERMINAL_TIMEOUT,
                    _ => Duration::MAX,
                };
                let _ = connection.shutdown(Shutdown::Both);
            } else {
                patience = STARVATION_INTERVAL;
                let is_blocked =
                    |inode| ProcessTree::members().iter().any(|it| is_blocked_on(it.pid.as_raw_pid(), inode));
                match self.sink {
                    Some(Sink::Pipe(_, inode)) if !is_blocked(inode) => {}
                    _ => on_starved(),
                }
            }
        }
    }

    /// Returns when the input is closed or abandoned.
    fn serve(&mut self, mut connection: &UnixStream) -> io::Result<()> {
        let (mut header, mut data) = ([0; 4], Vec::new());
        while let Some(sink @ (Sink::Pipe(file, _) | Sink::Terminal(file))) = &self.sink {
            connection.write_all(&self.passed_on.to_be_bytes())?;
            connection.read_exact(&mut header)?;
            // Any write fails once no process of the task has its input open.
            let is_open = match u32::from_be_bytes(header) {
                END => {
                    let _ = matches!(sink, Sink::Terminal(_)).then(|| terminal::end_input(file));
                    false
                }
                ABANDONED => return Ok(()),
                RESIZE => {
                    connection.read_exact(&mut header)?;
                    let [rows, columns] = [[header[0], header[1]], [header[2], header[3]]].map(u16::from_be_bytes);
                    let _ = terminal::resize(file, Terminal { rows, columns });
                    true
                }
                length => {
                    data.resize(length as usize, 0);
                    connection.read_exact(&mut data)?;
                    self.passed_on += u64::from(length);
                    (&*file).write_all(&data).is_ok()
                }
            };
            self.sink.take_if(|_| !is_open);
        }
        connection.write_all(&CLOSED.to_be_bytes())
    }
}

/// Whether a thread of the process sleeps in a read of this pipe.
fn is_blocked_on(pid: i32, inode: u64) -> bool {
    let Ok(process) = Process::new(pid) else { return false };
    process.tasks().into_iter().flatten().flatten().any(|thread| {
        let wchan = std::fs::read_to_string(format!("/proc/{pid}/task/{}/wchan", thread.tid)).unwrap_or_default();
        let Ok(Syscall::Blocked { argument_registers: [fd, ..], .. }) = thread.syscall() else { return false };
        let file = process.fd_from_fd(fd as i32);
        wchan.contains("pipe") && file.is_ok_and(|file| matches!(file.target, FDTarget::Pipe(it) if it == inode))
    })
}
