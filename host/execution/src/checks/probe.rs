//! One look at a workload, by command, HTTP or TCP.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use ureq::http::Uri;

use crate::container;
use crate::isolation::Isolation;
use crate::os::{on_own_thread, web};
use crate::spec::{ProcessSpec, Program};

#[derive(Clone)]
pub enum Probe {
    /// The program runs beside the workload, with its directory, its user, and its variables under the program's own.
    Command(Program),
    Http(Uri),
    Tcp(SocketAddr),
}

#[derive(Clone, Copy)]
pub enum Answer {
    ExitCode(i32),
    HttpStatus(u16),
    Connected(bool),
}

/// The workload that is looked at.
pub(crate) struct Target {
    pub(crate) process: ProcessSpec,
    pub(crate) isolation: Arc<dyn Isolation>,
}

impl Probe {
    pub(super) async fn ask(&self, target: &Target, timeout: Option<Duration>) -> io::Result<Answer> {
        let answer = async {
            match self {
                Self::Command(program) => run(program, target).await,
                Self::Http(uri) => get(uri.clone(), timeout).await,
                Self::Tcp(address) => Ok(Answer::Connected(TcpStream::connect(address).await.is_ok())),
            }
        };
        let limit = timeout.unwrap_or(Duration::MAX);
        tokio::time::timeout(limit, answer).await.map_err(|_| io::Error::other(format!("timed out after {limit:?}")))?
    }
}

/// If this is dropped, the command is killed with all that it has started.
async fn run(program: &Program, Target { process, isolation }: &Target) -> io::Result<Answer> {
    let (program, directory) = match &process.container {
        Some(dir) => (container::entering(dir, program)?, None),
        None => {
            let env = process.program.env.clone().into_iter().chain(program.env.clone()).collect();
            (Program { env, ..program.clone() }, process.directory.clone())
        }
    };
    let (sandbox, user, container) = (process.sandbox.clone(), process.user.clone(), process.container.clone());
    let cgroup = process.cgroup.clone();
    let spec = ProcessSpec { program, sandbox, directory, user, container, cgroup, ..ProcessSpec::default() };
    let ending = isolation.run_aside(spec).await?;
    ending.exit_code.map(Answer::ExitCode).ok_or_else(|| io::Error::other(ending.message))
}

async fn get(uri: Uri, timeout: Option<Duration>) -> io::Result<Answer> {
    let get = move |_: &dyn Fn() -> bool| web::for_checks(timeout).get(uri).call().map(|it| it.status().as_u16());
    on_own_thread(get).await?.map(Answer::HttpStatus).map_err(io::Error::other)
}
