//! Running the binary, and waiting for things to happen.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};
use std::{env, fs};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

/// Only a test that has already failed waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Polls until `probe` finds something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        sleep(POLL_INTERVAL);
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// The binary with the words of `line`. What follows ` -- sh -c ` is one word.
pub fn apportion(line: &str) -> Command {
    let mut command = Command::new(env::var_os("CARGO_BIN_EXE_apportion").expect("cargo sets this for host/cli"));
    match line.split_once(" -- sh -c ") {
        Some((words, script)) => command.args(words.split_whitespace()).args(["--", "sh", "-c", script]),
        None => command.args(line.split_whitespace()),
    };
    for inherited in ["APPORTION_MASTER", "APPORTION_LOG", "CUDA_VISIBLE_DEVICES"] {
        command.env_remove(inherited);
    }
    // Tests must not use the developer's registry credentials.
    command.env("DOCKER_CONFIG", "/nonexistent");
    command
}

/// The command, with a mount that only it sees, made with these arguments of `mount`. If this process may not mount,
/// it says why the test is skipped.
pub fn with_mount(mount: &str, command: &Command) -> Option<Command> {
    let unshare = || {
        let mut unshare = Command::new("unshare");
        unshare.args(["--mount", "sh", "-c", &format!("mount {mount} && exec \"$@\""), "sh"]);
        unshare
    };
    if !unshare().arg("true").output().is_ok_and(|trial| trial.status.success()) {
        eprintln!("skipped: this test needs the right to mount");
        return None;
    }
    let mut wrapped = unshare();
    wrapped.arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => wrapped.env(name, value),
            None => wrapped.env_remove(name),
        };
    }
    Some(wrapped)
}

/// Runs the binary to its end.
#[track_caller]
pub fn run(line: &str) -> Exit {
    run_in(".", line)
}

#[track_caller]
pub fn run_in(dir: impl AsRef<Path>, line: &str) -> Exit {
    Process::spawn(apportion(line).current_dir(dir)).wait()
}

/// A child that is killed when this is dropped, and whose output is shown if the test fails.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

#[derive(Debug)]
pub struct Exit {
    /// `None` if it died of a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_reading(command, Stdio::null())
    }

    pub fn spawn_reading(command: &mut Command, stdin: impl Into<Stdio>) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdin(stdin).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        Self { child: command.spawn().unwrap(), stdout, stderr }
    }

    /// With pipes for stdout and stderr whose reader has gone.
    pub fn spawn_unread(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| std::io::pipe().unwrap().1);
        let child = command.stdin(Stdio::null()).stdout(stdout).stderr(stderr).spawn().unwrap();
        Self { child, stdout: NamedTempFile::new().unwrap(), stderr: NamedTempFile::new().unwrap() }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// The most memory that it has had resident.
    pub fn peak_mib(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() >> 10
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into()
    }

    /// Like [`wait_for`], but fails at once if the process ends first.
    #[track_caller]
    pub fn wait_for<T>(&mut self, what: &str, probe: impl Fn(&Self) -> Option<T>) -> T {
        wait_for(what, || {
            let ended = self.child.try_wait().unwrap();
            let found = probe(self);
            assert!(found.is_some() || ended.is_none(), "the process ended before {what}");
            found
        })
    }

    #[track_caller]
    pub fn wait_to_print(&mut self, text: &str) {
        self.wait_for(text, |process| process.stdout().contains(text).then_some(()));
    }

    #[track_caller]
    pub fn wait(&mut self) -> Exit {
        let status = wait_for("the process to end", || self.child.try_wait().unwrap());
        Exit { code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }

    #[track_caller]
    pub fn stop(&mut self, signal: Signal) -> Exit {
        self.signal(signal);
        self.wait()
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once it has been waited for, its id may be somebody else's.
        if self.child.try_wait().unwrap().is_none() {
            kill_process(self.pid(), signal).unwrap();
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- process {}\n{}{}", self.child.id(), self.stdout(), self.stderr());
        }
    }
}

impl Exit {
    /// The stdout of a command that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.stdout
    }

    #[track_caller]
    pub fn assert_error(&self, cause: &str) {
        let is_reported = self.stderr.lines().any(|line| line.starts_with("error: ") && line.contains(cause));
        assert!(self.code == Some(1) && is_reported, "expected an error with {cause:?}, got {self:?}");
    }
}

/// Whether the process with this id, as a task printed it, exists.
pub fn is_alive(pid: &str) -> bool {
    rustix::process::test_kill_process(Pid::from_raw(pid.trim().parse().unwrap()).unwrap()).is_ok()
}
