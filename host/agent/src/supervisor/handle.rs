//! The agent's side of a supervisor.

use std::io;
use std::os::fd::OwnedFd;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};

use super::{HIDDEN_ARGUMENT, Kill, Report, Spec, to_line};
use crate::live::KillOrder;

/// Dropping this has the task killed.
pub(crate) struct Supervisor {
    process: Child,
    socket: Lines<BufReader<UnixStream>>,
    task_group: Option<Pid>,
}

impl Supervisor {
    pub(crate) async fn spawn(spec: Spec) -> io::Result<Self> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let mut socket = UnixStream::from_std(ours)?;
        // This link leads to the running executable even after its file has been replaced.
        let process = Command::new("/proc/self/exe")
            .arg0("apportion")
            .arg(HIDDEN_ARGUMENT)
            // Only so that `ps` shows whose supervisor it is.
            .arg(&spec.sandbox)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        socket.write_all(&to_line(&spec)?).await?;
        Ok(Self { process, socket: BufReader::new(socket).lines(), task_group: None })
    }

    pub(crate) fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.process.id()?.try_into().ok()?)
    }

    pub(crate) async fn kill_task(&mut self, KillOrder { grace, max_grace, .. }: KillOrder) {
        if let Ok(line) = to_line(&Kill { grace, max_grace }) {
            // This fails only if the supervisor has gone, which the next report will show.
            let _ = self.socket.get_mut().write_all(&line).await;
        }
    }

    /// Safe to cancel. Fails if the supervisor dies before it has reported the end.
    pub(crate) async fn next_report(&mut self) -> io::Result<Report> {
        let Ok(Some(line)) = self.socket.next_line().await else {
            // The task's processes now belong to init, and only their group can still be found.
            if let Some(group) = self.task_group.take() {
                let _ = kill_process_group(group, Signal::KILL);
            }
            let status = self.process.wait().await?;
            return Err(io::Error::other(format!("the task's supervisor ended unexpectedly ({status})")));
        };
        let report = serde_json::from_str(&line)?;
        if let Report::Started { process_group } = report {
            self.task_group = Pid::from_raw(process_group);
        }
        Ok(report)
    }
}
