//! A real etcd on loopback, as `tests/etcd/install` leaves it or from the directory `APPORTION_ETCD_BIN`.

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::{env, fs};

use rustix::process::{Signal, kill_process};
use tempfile::TempDir;

use crate::process::{Process, wait_until};

pub struct EtcdServer {
    members: Vec<Member>,
    scheme: &'static str,
    flags: String,
    dir: TempDir,
}

struct Member {
    client: SocketAddr,
    peer: SocketAddr,
    process: Option<Process>,
}

impl EtcdServer {
    pub fn start(members: usize) -> Self {
        Self::new(members, "http").started()
    }

    /// One member, with these flags too.
    pub fn with_flags(flags: &str) -> Self {
        Self { flags: flags.into(), ..Self::new(1, "http") }.started()
    }

    /// One member that demands a certificate. [`file`](Self::file) has `ca.pem`, `cert.pem` and `key.pem`.
    pub fn with_tls() -> Self {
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
        Self { members: (0..members).map(member).collect(), scheme, flags: String::new(), dir: TempDir::new().unwrap() }
    }

    fn started(mut self) -> Self {
        self.resume();
        self
    }

    pub fn address(&self) -> SocketAddr {
        self.members[0].client
    }

    pub fn urls(&self) -> Vec<String> {
        self.members.iter().map(|member| format!("{}://{}", self.scheme, member.client)).collect()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn kill(&mut self, member: usize) {
        self.members[member].process = None;
    }

    /// Restarts a lone member with other flags. It is unhealthy for as long as it has an alarm.
    pub fn restart_with(&mut self, flags: &str) {
        self.kill(0);
        self.flags = flags.into();
        self.members[0].process = Some(self.spawn(0));
        wait_until("etcd to start", || self.try_ctl("get any").status.success());
    }

    /// Turns authentication on, with the users `root:root` and `master:se:cret`, who has only `/apportion/`.
    pub fn enable_auth(&self) {
        for line in [
            "user add root:root",
            "user grant-role root root",
            "user add master:se:cret",
            "role add master",
            "role grant-permission --prefix master readwrite /apportion/",
            "user grant-role master master",
            "auth enable",
        ] {
            self.ctl(line);
        }
    }

    pub fn freeze(&self, member: usize) {
        kill_process(self.members[member].process.as_ref().unwrap().pid(), Signal::STOP).unwrap();
    }

    /// Starts the members that are not running, and waits until all serve.
    pub fn resume(&mut self) {
        for index in 0..self.members.len() {
            if self.members[index].process.is_none() {
                self.members[index].process = Some(self.spawn(index));
            }
        }
        wait_until("etcd to start", || self.try_ctl("endpoint health").status.success());
    }

    fn spawn(&self, index: usize) -> Process {
        let peers: Vec<_> =
            self.members.iter().zip(0..).map(|(it, name)| format!("{name}=http://{}", it.peer)).collect();
        let (client, peer) = (&self.urls()[index], format!("http://{}", self.members[index].peer));
        let mut line = format!(
            "--name {index} --initial-cluster {} --listen-client-urls {client} --advertise-client-urls {client} \
             --listen-peer-urls {peer} --initial-advertise-peer-urls {peer} {}",
            peers.join(","),
            self.flags
        );
        if self.scheme == "https" {
            line += " --client-cert-auth --trusted-ca-file ca.pem --cert-file cert.pem --key-file key.pem";
        }
        Process::spawn(&mut self.program("etcd", &line))
    }

    /// What `etcdctl` prints.
    #[track_caller]
    pub fn ctl(&self, line: &str) -> String {
        let output = self.try_ctl(line);
        assert!(output.status.success(), "etcdctl {line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into()
    }

    pub fn try_ctl(&self, line: &str) -> Output {
        self.etcdctl(line).output().unwrap()
    }

    /// For a value that cannot be a word of a command line.
    pub fn put(&self, key: &str, value: &[u8]) {
        let mut put = self.etcdctl(&format!("put {key}")).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        put.stdin.take().unwrap().write_all(value).unwrap();
        assert!(put.wait().unwrap().success());
    }

    fn etcdctl(&self, line: &str) -> Command {
        let tls = if self.scheme == "https" { "--cacert ca.pem --cert cert.pem --key key.pem" } else { "" };
        self.program("etcdctl", &format!("--endpoints {} --command-timeout 30s {tls} {line}", self.urls().join(",")))
    }

    fn program(&self, name: &str, line: &str) -> Command {
        let installed = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/etcd/bin");
        let program = env::var_os("APPORTION_ETCD_BIN").map_or_else(installed, PathBuf::from).join(name);
        assert!(program.exists(), "run tests/etcd/install");
        let mut command = Command::new(program);
        command.args(line.split_whitespace()).current_dir(&self.dir).env_clear();
        command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        command
    }
}

/// A loopback address of its own, so that no other test takes the port while its server is down.
pub(crate) fn free_address() -> SocketAddr {
    let host = Ipv4Addr::new(127, fastrand::u8(1..255), fastrand::u8(..), fastrand::u8(1..255));
    TcpListener::bind((host, 0)).unwrap().local_addr().unwrap()
}
