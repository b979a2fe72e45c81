//! Agents to test, in this process or in their own, and ways to wait for them.

use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use apportion_agent::{Agent, AgentOptions, Error};
use apportion_proto::convert::read_resources;
use apportion_proto::v1::agent_call::{Register, Report};
use apportion_proto::v1::{self, Launch, OperationState, TaskState};
use apportion_types::{Operation, Resource, Resources};
use clap::Parser;
use rustix::process::Pid;
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::master::{FRAMEWORK, Master, Session};

pub(crate) const BE_AGENT: &str = "APPORTION_TEST_BE_AGENT";

/// How long anything may take before it counts as never.
const PATIENCE: Duration = Duration::from_secs(30);

/// Longer than [`PATIENCE`], so a test that passes did not wait for it.
const LONG_GRACE: Duration = Duration::from_secs(60);

pub(crate) async fn soon<T>(what: &str, work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

pub(crate) async fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let mut ticks = tokio::time::interval(Duration::from_millis(5));
    let search = async {
        loop {
            ticks.tick().await;
            if let Some(found) = probe() {
                return found;
            }
        }
    };
    soon(what, search).await
}

/// Whether the process exists, even as a zombie.
pub(crate) fn exists(pid: Pid) -> bool {
    rustix::process::test_kill_process(pid).is_ok()
}

/// For a process whose parent has gone, which leaves reaping it to whatever is init here.
pub(crate) async fn wait_until_dead(pid: Pid) {
    let is_alive = || fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "));
    // Its first thread can be a zombie while others still hold its locks and sockets.
    let has_threads = || fs::read_dir(format!("/proc/{pid}/task")).is_ok_and(|threads| threads.count() > 1);
    eventually("a process to die", || (!is_alive() && !has_threads()).then_some(())).await;
}

pub(crate) async fn wait_until_empty(dir: &Path) {
    eventually("a directory to empty", || fs::read_dir(dir).unwrap().next().is_none().then_some(())).await;
}

pub(crate) fn resources(text: &str) -> Resources {
    text.parse().unwrap()
}

pub(crate) fn one(text: &str) -> Resource {
    resources(text).iter().next().unwrap().clone()
}

pub(crate) fn text(resources: &[v1::Resource]) -> String {
    read_resources(resources).unwrap().to_string()
}

/// Sets `--resources`.
pub(crate) fn listing(text: &str) -> impl FnOnce(&mut AgentOptions) {
    move |options| options.resources = Some(resources(text))
}

/// Says that a test is skipped, if it is.
pub(crate) fn is_root() -> bool {
    let is_root = rustix::process::geteuid().is_root();
    if !is_root {
        eprintln!("skipped: this test needs root");
    }
    is_root
}

pub(crate) fn succeeds(program: &str, arguments: &[&str], path: &Path) -> bool {
    std::process::Command::new(program).args(arguments).arg(path).output().is_ok_and(|it| it.status.success())
}

pub(crate) struct WorkDir(TempDir);

impl Drop for WorkDir {
    fn drop(&mut self) {
        let device = |path: &Path| path.metadata().ok().map(|it| it.dev());
        if device(self.path()) != device(&self.path().join("..")) {
            succeeds("umount", &["--lazy"], self.path());
        }
    }
}

impl WorkDir {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    /// One that is a file system of its own, with these options of tmpfs.
    pub(crate) fn small(options: &str) -> Option<Self> {
        let dir = Self::new();
        let is_mounted = succeeds("mount", &["-t", "tmpfs", "-o", options, "none"], dir.path());
        if !is_mounted {
            eprintln!("skipped: this test needs the right to mount a tmpfs");
        }
        is_mounted.then_some(dir)
    }

    /// Takes all the space that is left, as another program might. Returns the file.
    pub(crate) fn fill(&self) -> PathBuf {
        let path = self.path().join("ballast");
        let copied = io::copy(&mut io::repeat(0).take(64 << 20), &mut fs::File::create(&path).unwrap());
        assert_eq!(copied.unwrap_err().kind(), io::ErrorKind::StorageFull);
        path
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn options(&self, master: &Master) -> AgentOptions {
        AgentOptions {
            masters: vec![master.address.clone()],
            listen: "127.0.0.1:0".into(),
            resources: Some("cpus:1".parse().unwrap()),
            kill_grace: LONG_GRACE,
            ..AgentOptions::new(self.path())
        }
    }

    /// The directory of a task's first run.
    pub(crate) fn sandbox(&self, task_id: &str) -> PathBuf {
        self.path().canonicalize().unwrap().join("sandboxes").join(FRAMEWORK).join(task_id).join("1")
    }

    pub(crate) fn read(&self, task_id: &str, file: &str) -> String {
        fs::read_to_string(self.sandbox(task_id).join(file)).unwrap()
    }

    /// Waits for a task to write a process id to a file.
    pub(crate) async fn pid(&self, task_id: &str, file: &str) -> Pid {
        let path = self.sandbox(task_id).join(file);
        eventually(file, || Pid::from_raw(fs::read_to_string(&path).ok()?.strip_suffix('\n')?.parse().ok()?)).await
    }

    /// Lets a script get past [`UNTIL_RELEASED`].
    pub(crate) fn release(&self, task_id: &str) {
        fs::write(self.sandbox(task_id).join("released"), "").unwrap();
    }
}

/// Also gives up if the sandbox goes, so that a failed test leaves nothing spinning.
pub(crate) const UNTIL_RELEASED: &str = "while [ -e stdout ] && [ ! -e released ]; do sleep 0.01; done";

/// An agent that runs in this process.
pub(crate) struct Running {
    pub(crate) shutdown: CancellationToken,
    pub(crate) detach: CancellationToken,
    pub(crate) options: AgentOptions,
    outcome: JoinHandle<Result<(), Error>>,
}

impl Running {
    pub(crate) async fn start(options: AgentOptions) -> Self {
        let shutdown = CancellationToken::new();
        let agent = Agent::start(options.clone()).await.unwrap();
        let detach = agent.detach_token();
        Self { outcome: tokio::spawn(agent.run(shutdown.clone())), shutdown, detach, options }
    }

    pub(crate) async fn outcome(self) -> Result<(), Error> {
        soon("the agent to stop", self.outcome).await.unwrap()
    }
}

/// A master with one registered agent.
pub(crate) struct Cluster<A = Running> {
    pub(crate) agent: A,
    pub(crate) master: Master,
    pub(crate) session: Session,
    pub(crate) registration: Register,
    pub(crate) dir: WorkDir,
}

impl Cluster {
    pub(crate) async fn start() -> Self {
        Self::with(|_| {}).await
    }

    pub(crate) async fn with(configure: impl FnOnce(&mut AgentOptions)) -> Self {
        Self::start_in(WorkDir::new(), configure).await
    }

    pub(crate) async fn start_in(dir: WorkDir, configure: impl FnOnce(&mut AgentOptions)) -> Self {
        let mut master = Master::start();
        let mut options = dir.options(&master);
        configure(&mut options);
        let agent = Running::start(options).await;
        let (session, registration) = master.register().await;
        Self { agent, master, session, registration, dir }
    }

    /// Stops an agent that has no tasks.
    pub(crate) async fn stop(self) -> (WorkDir, AgentOptions) {
        let Self { agent, mut session, dir, .. } = self;
        let options = agent.options.clone();
        agent.shutdown.cancel();
        while session.call().await.is_some() {}
        drop(session);
        agent.outcome().await.unwrap();
        (dir, options)
    }

    pub(crate) async fn restart(self) -> Self {
        let (dir, options) = self.stop().await;
        Away { dir, options }.resume().await
    }

    /// Stops the agent once it has read what was sent, and leaves its tasks running.
    pub(crate) async fn detach(mut self) -> Away {
        self.reconnect().await;
        let options = self.agent.options.clone();
        self.agent.detach.cancel();
        self.agent.outcome().await.unwrap();
        Away { dir: self.dir, options }
    }
}

/// A work directory between two agents.
pub(crate) struct Away {
    pub(crate) dir: WorkDir,
    pub(crate) options: AgentOptions,
}

impl Away {
    pub(crate) async fn resume(self) -> Cluster {
        let Self { dir, options: before } = self;
        Cluster::start_in(dir, |options| *options = AgentOptions { masters: options.masters.clone(), ..before }).await
    }
}

impl Cluster<Child> {
    /// Starts the agent as a process that leads its own group, from `apportion` in its work directory.
    pub(crate) async fn spawn(configure: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        Self::spawn_in(WorkDir::new(), configure).await
    }

    pub(crate) async fn spawn_in(dir: WorkDir, configure: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        Self::spawn_under(&[], dir, configure).await
    }

    /// `wrapper` is a command that execs the rest of its arguments.
    pub(crate) async fn spawn_under(
        wrapper: &[&str],
        dir: WorkDir,
        configure: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Self {
        let (executable, mut master) = (dir.path().join("apportion"), Master::start());
        if !executable.exists() {
            fs::hard_link(std::env::current_exe().unwrap(), &executable).unwrap();
        }
        let mut words = wrapper.iter().map(Path::new).chain([executable.as_path()]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words);
        command.args(["--master", &master.address, "--listen", "127.0.0.1:0", "--work-dir"]).arg(dir.path());
        command.env_clear().env(BE_AGENT, "1").process_group(0).kill_on_drop(true);
        let agent = configure(&mut command).spawn().unwrap();
        let (session, registration) = master.register().await;
        Self { agent, master, session, registration, dir }
    }

    /// Kills the process from which supervisors are forked, which is the agent's only child.
    pub(crate) async fn kill_zygote(&self) {
        let threads = fs::read_dir(format!("/proc/{}/task", self.agent.id().unwrap())).unwrap().flatten();
        let children: String = threads.flat_map(|it| fs::read_to_string(it.path().join("children"))).collect();
        let zygote = Pid::from_raw(children.trim().parse().unwrap()).unwrap();
        rustix::process::kill_process(zygote, rustix::process::Signal::KILL).unwrap();
        wait_until_dead(zygote).await;
    }
}

impl<A> Cluster<A> {
    /// The report that the agent first registered with.
    pub(crate) fn report(&self) -> &Report {
        self.registration.report.as_ref().unwrap()
    }

    /// Applies an operation that must finish, and returns the report of that.
    pub(crate) async fn finish(&mut self, operation: Operation) -> Report {
        self.apply(operation, OperationState::Finished).await
    }

    /// Applies an operation that must fail and change nothing, and returns why.
    pub(crate) async fn fail(&mut self, operation: Operation) -> String {
        let before = self.session.total.clone();
        let mut report = self.apply(operation, OperationState::Failed).await;
        assert_eq!(report.total, before);
        report.operations.remove(0).message
    }

    async fn apply(&mut self, operation: Operation, ending: OperationState) -> Report {
        self.session.apply(self.session.last_operation + 1, &operation);
        let mut report = self.session.report().await;
        if report.operations[0].state() == OperationState::Pending {
            report = self.session.report().await;
        }
        assert_eq!(report.operations[0].state(), ending, "{report:?}");
        report
    }

    /// Runs a task that must finish, and returns its output.
    pub(crate) async fn output(&mut self, launch: Launch) -> String {
        let end = self.session.run(launch).await;
        assert_eq!(end.state(), TaskState::Finished, "{end:?}");
        self.dir.read(&end.task_id, "stdout")
    }

    /// Ends the session once the agent has read what was sent, and returns its next registration.
    pub(crate) async fn reconnect(&mut self) -> Register {
        self.session.end(tonic::Status::unavailable("restarting"));
        let (session, registration) = self.master.register().await;
        self.session = session;
        registration
    }
}

#[derive(Parser)]
pub(crate) struct CommandLine {
    #[command(flatten)]
    pub(crate) options: AgentOptions,
}

pub(crate) async fn be_agent() {
    let mut interrupts = signal(SignalKind::interrupt()).unwrap();
    let agent = Running::start(CommandLine::parse().options).await;
    interrupts.recv().await;
    agent.shutdown.cancel();
    agent.outcome().await.unwrap();
}
