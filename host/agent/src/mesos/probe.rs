//! One look at a task, by command, HTTP or TCP.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;
use std::{io, thread};

use apportion_mesos::v1::CommandInfo;
use apportion_mesos::v1::network_info::Protocol;
use apportion_types::Invalid;
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use ureq::http::Uri;

use super::program::Program;
use crate::supervisor::{Report, Spec, Supervisor};
use crate::web;

pub(super) enum Probe {
    Command(Program),
    Http(Uri),
    Tcp(SocketAddr),
}

#[derive(Clone, Copy)]
pub(super) enum Answer {
    ExitCode(i32),
    HttpStatus(u16),
    Connected(bool),
}

impl Probe {
    pub(super) fn command(command: &CommandInfo, task_user: &str) -> Result<Self, Invalid> {
        // Another user could not enter the task's sandbox.
        if command.user.as_ref().is_some_and(|user| user != task_user) {
            return Err(Invalid::new("a check runs as its task's user").at("command.user"));
        }
        if !command.uris.is_empty() {
            return Err(Invalid::new("a check fetches nothing; give them to its task").at("command.uris"));
        }
        Program::read(Some(command), task_user).map(Self::Command)
    }

    pub(super) fn http(scheme: &str, protocol: Protocol, port: u32, path: &str) -> Result<Self, Invalid> {
        if !["http", "https"].contains(&scheme) {
            return Err(Invalid::new("it must be http or https").at("http.scheme"));
        }
        // Anything else would run into the address.
        if !path.is_empty() && !path.starts_with('/') {
            return Err(Invalid::new("it must start with /").at("http.path"));
        }
        let address = loopback(protocol, port).map_err(|error| error.at("http.port"))?;
        let uri = format!("{scheme}://{address}{path}").parse::<Uri>();
        uri.map(Self::Http).map_err(|error| Invalid::new(error.to_string()).at("http.path"))
    }

    pub(super) fn tcp(protocol: Protocol, port: u32) -> Result<Self, Invalid> {
        loopback(protocol, port).map(Self::Tcp).map_err(|error| error.at("tcp.port"))
    }

    pub(super) async fn ask(&self, task: &Spec, timeout: Option<Duration>) -> io::Result<Answer> {
        let answer = async {
            match self {
                Self::Command(program) => run(program.beside(task)).await,
                Self::Http(uri) => get(uri.clone(), timeout).await,
                Self::Tcp(address) => Ok(Answer::Connected(TcpStream::connect(address).await.is_ok())),
            }
        };
        let limit = timeout.unwrap_or(Duration::MAX);
        tokio::time::timeout(limit, answer).await.map_err(|_| io::Error::other(format!("timed out after {limit:?}")))?
    }
}

fn loopback(protocol: Protocol, port: u32) -> Result<SocketAddr, Invalid> {
    let ip: IpAddr = if protocol == Protocol::IPv6 { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() };
    Ok(SocketAddr::new(ip, port.try_into().map_err(|_| Invalid::new(format!("{port} is not a port")))?))
}

/// If this is dropped, the supervisor kills the command and all that it has started.
async fn run(spec: Spec) -> io::Result<Answer> {
    let mut supervisor = Supervisor::spawn_tied(&spec).await?;
    loop {
        if let Report::Ended(ending) = supervisor.next_report().await? {
            return ending.exit_code.map(Answer::ExitCode).ok_or_else(|| io::Error::other(ending.message));
        }
    }
}

async fn get(uri: Uri, timeout: Option<Duration>) -> io::Result<Answer> {
    let (done, answer) = oneshot::channel();
    // On one of the runtime's threads, a check with no timeout could keep the agent from exiting.
    thread::Builder::new().spawn(move || {
        let response = web::for_checks(timeout).get(uri).call();
        drop(done.send(response.map(|response| Answer::HttpStatus(response.status().as_u16()))));
    })?;
    answer.await.map_err(io::Error::other)?.map_err(io::Error::other)
}
