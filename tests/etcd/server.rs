//! A real etcd on loopback, as `tests/etcd/install` leaves it.

#![allow(dead_code, reason = "two test programs share this, and each uses a part")]

use std::fs::{self, File};
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub(crate) struct EtcdServer {
    members: Vec<Member>,
    scheme: &'static str,
    dir: TempDir,
}

struct Member {
    client: SocketAddr,
    peer: SocketAddr,
    process: Option<Child>,
}

impl EtcdServer {
    pub(crate) fn start(members: usize) -> Self {
        Self::new(members, "http").started()
    }

    /// One member that demands a certificate. [`file`](Self::file) has `ca.pem`, `cert.pem` and `key.pem`.
    pub(crate) fn with_tls() -> Self {
        let server = Self::new(1, "https");
        let mut authority = rcgen::CertificateParams::default();
        authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        authority.distinguished_name.push(rcgen::DnType::CommonName, "authority");
        let authority = rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate().unwrap()).unwrap();
        let (key, name) = (rcgen::KeyPair::generate().unwrap(), server.address().ip().to_string());
        let certificate = rcgen::CertificateParams::new([name]).unwrap().signed_by(&key, &authority).unwrap();
        for (name, pem) in
            [("ca.pem", authority.pem()), ("cert.pem", certificate.pem()), ("key.pem", key.serialize_pem())]
        {
            fs::write(server.file(name), pem).unwrap();
        }
        server.started()
    }

    fn new(members: usize, scheme: &'static str) -> Self {
        let member = |_| Member { client: free_address(), peer: free_address(), process: None };
        Self { members: (0..members).map(member).collect(), scheme, dir: TempDir::new().unwrap() }
    }

    fn started(mut self) -> Self {
        self.resume();
        self
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.members[0].client
    }

    pub(crate) fn urls(&self) -> Vec<String> {
        self.members.iter().map(|member| format!("{}://{}", self.scheme, member.client)).collect()
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(crate) fn kill(&mut self, member: usize) {
        if let Some(mut process) = self.members[member].process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    pub(crate) fn freeze(&self, member: usize) {
        kill_process(Pid::from_child(self.members[member].process.as_ref().unwrap()), Signal::STOP).unwrap();
    }

    /// Starts the members that are not running, and waits until all serve.
    pub(crate) fn resume(&mut self) {
        for index in 0..self.members.len() {
            if self.members[index].process.is_none() {
                self.members[index].process = Some(self.spawn(index));
            }
        }
        let deadline = Instant::now() + Duration::from_secs(120);
        while !self.try_ctl("endpoint health").status.success() {
            assert!(Instant::now() < deadline, "etcd did not start: {:?}", fs::read_to_string(self.file("0.log")));
            sleep(Duration::from_millis(50));
        }
    }

    fn spawn(&self, index: usize) -> Child {
        let peers: Vec<_> =
            self.members.iter().zip(0..).map(|(it, name)| format!("{name}=http://{}", it.peer)).collect();
        let (client, peer) = (&self.urls()[index], format!("http://{}", self.members[index].peer));
        let mut line = format!(
            "--name {index} --initial-cluster {} --listen-client-urls {client} --advertise-client-urls {client} \
             --listen-peer-urls {peer} --initial-advertise-peer-urls {peer}",
            peers.join(",")
        );
        if self.scheme == "https" {
            line += " --client-cert-auth --trusted-ca-file ca.pem --cert-file cert.pem --key-file key.pem";
        }
        let log = File::create(self.file(&format!("{index}.log"))).unwrap();
        self.program("etcd", &line).stderr(log).spawn().expect("run tests/etcd/install")
    }

    /// What `etcdctl` prints.
    #[track_caller]
    pub(crate) fn ctl(&self, line: &str) -> String {
        let output = self.try_ctl(line);
        assert!(output.status.success(), "etcdctl {line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into()
    }

    pub(crate) fn try_ctl(&self, line: &str) -> Output {
        self.etcdctl(line).output().expect("run tests/etcd/install")
    }

    /// For a value that cannot be a word of a command line.
    pub(crate) fn put(&self, key: &str, value: &[u8]) {
        let mut put = self.etcdctl(&format!("put {key}")).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        put.stdin.take().unwrap().write_all(value).unwrap();
        assert!(put.wait().unwrap().success());
    }

    fn etcdctl(&self, line: &str) -> Command {
        let tls = if self.scheme == "https" { "--cacert ca.pem --cert cert.pem --key key.pem" } else { "" };
        self.program("etcdctl", &format!("--endpoints {} --command-timeout 30s {tls} {line}", self.urls().join(",")))
    }

    fn program(&self, name: &str, line: &str) -> Command {
        let mut command = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/etcd/bin").join(name));
        command.args(line.split_whitespace()).current_dir(&self.dir).env_clear();
        command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        command
    }
}

impl Drop for EtcdServer {
    fn drop(&mut self) {
        (0..self.members.len()).for_each(|member| self.kill(member));
    }
}

/// A loopback address of its own, so that no other test takes the port while its server is down.
fn free_address() -> SocketAddr {
    let host = Ipv4Addr::new(127, fastrand::u8(1..255), fastrand::u8(..), fastrand::u8(1..255));
    TcpListener::bind((host, 0)).unwrap().local_addr().unwrap()
}
