//! What a task runs, and what it is held to.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use crate::name::quoted;
use crate::{Invalid, check_id, check_label};

/// What Linux allows.
const MAX_PATH_BYTES: usize = 4095;
/// Room for a registry's host, a name, a tag and a digest.
const MAX_IMAGE_BYTES: usize = 1024;

/// What a task runs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Command {
    /// The program and its arguments. No shell is involved. A program that is one of `inputs` is found in the
    /// sandbox, whatever the `directory`.
    pub argv: Vec<String>,
    /// Variables to set.
    pub env: BTreeMap<String, String>,
    /// The time between SIGTERM and SIGKILL when the task is killed, if not the agent's default.
    pub kill_grace: Option<Duration>,
    /// By volume id, where each appears in the task's sandbox. A volume among the task's resources that
    /// is not listed appears under its id.
    pub volumes: BTreeMap<String, String>,
    /// The Unix user to run as. With none, it is the first that the principal may use, or else the agent's own.
    pub user: Option<String>,
    /// Whether standard input is a pipe that a client fills through the master, and not `/dev/null`.
    pub stdin: bool,
    /// Files that are put in the sandbox first.
    pub inputs: Vec<InputFile>,
    /// The absolute path of the directory to start in, if not the sandbox.
    pub directory: Option<String>,
    /// The absolute path of a file to which stdout and stderr are appended too.
    pub output: Option<String>,
    /// How long it may run before it is killed.
    pub time_limit: Option<Duration>,
    /// If set, its three standard streams are a terminal, which starts with this size. It needs `stdin`.
    pub terminal: Option<TerminalSize>,
    /// A task that keeps failing this is killed.
    pub health_check: Option<HealthCheck>,
    /// The container image to run in, named as for `docker pull`. Its entrypoint is not used.
    pub image: Option<String>,
}

/// A file that travels with a [`Command`].
#[derive(Clone, PartialEq, Eq)]
pub struct InputFile {
    /// Relative to the sandbox.
    pub path: String,
    /// Its content.
    pub data: Vec<u8>,
    /// Whether it may be run.
    pub executable: bool,
}

/// In characters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct TerminalSize {
    pub rows: u16,
    pub columns: u16,
}

/// A test of a running task, which its agent repeats.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HealthCheck {
    /// What is tried.
    pub probe: Probe,
    /// The pause between two probes.
    pub interval: Duration,
    /// A probe that takes longer has failed.
    pub timeout: Duration,
    /// How long after the task's start failures are ignored, unless it has passed.
    pub grace: Duration,
    /// The task is killed after this many failures in a row.
    pub max_failures: u32,
}

/// One try of a [`HealthCheck`]. A port is on 127.0.0.1, and with none it is the first that the task holds.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Probe {
    /// Passes if this shell command, run as the task is, exits with 0.
    Shell(String),
    /// Passes if a GET has a status from 200 to 399.
    Http { port: Option<u16>, path: String },
    /// Passes if a connection is accepted.
    Tcp { port: Option<u16> },
}

impl Command {
    /// The most that arguments and variables may take up together.
    pub const MAX_BYTES: usize = 1 << 20;
    /// The most that the inputs may hold together.
    pub const MAX_INPUT_BYTES: usize = 4 << 20;
    /// The most files that may be inputs.
    pub const MAX_INPUTS: usize = 1000;

    const MAX_VOLUMES: usize = 256;

    /// A program and its arguments.
    pub fn new(argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { argv: argv.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// How many bytes its arguments, variables and inputs take up.
    pub fn size(&self) -> usize {
        self.text_bytes() + self.inputs.iter().map(|file| file.path.len() + file.data.len()).sum::<usize>()
    }

    fn texts(&self) -> impl Iterator<Item = &String> {
        let probe = self.health_check.iter().filter_map(|check| match &check.probe {
            Probe::Shell(text) | Probe::Http { path: text, .. } => Some(text),
            Probe::Tcp { .. } => None,
        });
        let paths = self.directory.iter().chain(&self.output);
        self.argv.iter().chain(self.env.keys()).chain(self.env.values()).chain(paths).chain(probe)
    }

    fn text_bytes(&self) -> usize {
        self.texts().map(|text| text.len() + 1).sum()
    }

    /// Checks that an operating system could start this command.
    pub fn check(&self) -> Result<(), Invalid> {
        if self.argv.first().is_none_or(String::is_empty) {
            return Err(Invalid::new("the command names no program"));
        }
        if let Some(name) = self.env.keys().find(|name| name.is_empty() || name.contains('=')) {
            return Err(Invalid::new(format!("{} cannot name an environment variable", quoted(name))));
        }
        if let Some(text) = self.texts().find(|text| text.contains('\0')) {
            return Err(Invalid::new(format!("{} contains a NUL byte", quoted(text))));
        }
        if self.text_bytes() > Self::MAX_BYTES {
            return Err(Invalid::new("the command and its environment are larger than 1 MiB"));
        }
        self.user.iter().try_for_each(|user| check_id(user)).map_err(|error| error.at("user"))?;
        self.image.iter().try_for_each(|image| check_image(image)).map_err(|error| error.at("image"))?;
        if self.volumes.len() > Self::MAX_VOLUMES {
            return Err(Invalid::new(format!("there are more than {} volumes", Self::MAX_VOLUMES)));
        }
        self.volumes.iter().try_for_each(|(id, path)| {
            check_id(id).map_err(|error| error.at("volume id"))?;
            check_inside(path)
        })?;
        self.directory.iter().try_for_each(|path| check_absolute(path)).map_err(|error| error.at("directory"))?;
        self.output.iter().try_for_each(|path| check_absolute(path)).map_err(|error| error.at("output"))?;
        if self.time_limit.is_some_and(|limit| limit.as_millis() == 0) {
            return Err(Invalid::new("a time limit must be at least 1ms"));
        }
        if self.terminal.is_some() && !self.stdin {
            return Err(Invalid::new("a command with a terminal must take input"));
        }
        self.health_check.iter().try_for_each(HealthCheck::check).map_err(|error| error.at("health check"))?;
        self.check_inputs()
    }

    fn check_inputs(&self) -> Result<(), Invalid> {
        if self.inputs.is_empty() {
            return Ok(());
        }
        if self.inputs.len() > Self::MAX_INPUTS {
            return Err(Invalid::new(format!("there are more than {} input files", Self::MAX_INPUTS)));
        }
        if self.inputs.iter().map(|file| file.data.len()).sum::<usize>() > Self::MAX_INPUT_BYTES {
            return Err(Invalid::new("the input files are larger than 4 MiB together"));
        }
        let refuse = |path, cause| Err(Invalid::new(format!("the input {} {cause}", quoted(path))));
        let mut taken: BTreeSet<&str> = self.volumes.values().map(String::as_str).chain(["stdout", "stderr"]).collect();
        for InputFile { path, .. } in &self.inputs {
            check_inside(path).map_err(|error| error.at("input"))?;
            if !taken.insert(path) {
                return refuse(path, "has the path of another input, a volume or an output file");
            }
        }
        for path in &taken {
            if let Some(parent) = path.match_indices('/').map(|(end, _)| &path[..end]).find(|it| taken.contains(it))
                && self.inputs.iter().any(|file| file.path == *path || file.path == parent)
            {
                return refuse(path, "lies under another input, a volume or an output file");
            }
        }
        Ok(())
    }
}

impl HealthCheck {
    /// One with the usual times: every 10 s, for up to 10 s, with a minute's grace and three failures.
    pub fn new(probe: Probe) -> Self {
        let [interval, timeout, grace] = [10, 10, 60].map(Duration::from_secs);
        Self { probe, interval, timeout, grace, max_failures: 3 }
    }

    /// Whether it goes to a port that the task has to hold.
    pub fn needs_port(&self) -> bool {
        matches!(self.probe, Probe::Http { port: None, .. } | Probe::Tcp { port: None })
    }

    fn check(&self) -> Result<(), Invalid> {
        let is_odd = |c: char| !c.is_ascii_graphic();
        match &self.probe {
            _ if self.interval.is_zero() || self.timeout.is_zero() || self.max_failures == 0 => {
                Err(Invalid::new("its interval, timeout and number of failures must be more than 0"))
            }
            Probe::Shell(command) if command.trim().is_empty() => Err(Invalid::new("its command is empty")),
            Probe::Http { path, .. } if !path.starts_with('/') || path.contains(is_odd) => {
                Err(Invalid::new(format!("{} is not a path such as /healthz", quoted(path))))
            }
            _ => Ok(()),
        }
    }
}

/// Leaves out the content, which may be large or secret.
impl fmt::Debug for InputFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} ({} bytes)", self.path, self.data.len())
    }
}

/// Checks that the name of a container image can be stored and shown. Whoever pulls the image checks its grammar.
pub fn check_image(name: &str) -> Result<(), Invalid> {
    if name.is_empty() || name.len() > MAX_IMAGE_BYTES || name.contains(|c: char| !c.is_ascii_graphic()) {
        return Err(Invalid::new(format!("{} is not the name of an image, such as python:3.13", quoted(name))));
    }
    Ok(())
}

fn check_inside(path: &str) -> Result<(), Invalid> {
    let inside = check_label(path).and_then(|()| path.split('/').try_for_each(check_id));
    inside.map_err(|_| Invalid::new(format!("{} is not a plain path inside the sandbox", quoted(path))))
}

fn check_absolute(path: &str) -> Result<(), Invalid> {
    if !path.starts_with('/') || path.len() > MAX_PATH_BYTES {
        return Err(Invalid::new(format!(
            "{} is not an absolute path of at most {MAX_PATH_BYTES} bytes",
            quoted(path)
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_inputs(paths: &[&str]) -> Result<(), Invalid> {
        let inputs = paths.iter().map(|&path| InputFile { path: path.into(), data: Vec::new(), executable: false });
        let volumes = [("v".to_owned(), "in/v".to_owned())].into();
        Command { inputs: inputs.collect(), volumes, ..Command::new(["true"]) }.check()
    }

    #[test]
    fn inputs_stay_in_the_sandbox_and_out_of_each_others_way() {
        assert_eq!(with_inputs(&["a", "b/a", "in/w", "stdout.txt"]), Ok(()));
        for paths in [&["/a"][..], &["../a"], &["a//b"], &["a", "a"], &["a/b", "a"], &["stdout"], &["in/v/x"], &["in"]]
        {
            assert!(with_inputs(paths).is_err(), "{paths:?} was accepted");
        }
    }
}
