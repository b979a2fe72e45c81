//! Runs a program in an unpacked image, with an OCI runtime.
//!
//! A container is not an [`Isolation`] of its own. [`Container::wrap`] replaces a workload's program with the current
//! executable, which makes the container and stays for as long as the program runs. The runtime makes no cgroups, so
//! limits, kills, output, usage and recovery are those of any other process.
//!
//! ```text
//! supervisor
//!   keeper       mounts the root file system (`mounts`), and ends as the program does
//!     init       process 1 of the container; has the runtime start the program, after which the runtime is gone
//!       program
//! ```

pub mod cdi;
mod config;
mod enter;
mod init;
mod layer;
mod mounts;
mod root;
mod runtime;
mod script;
mod terminal;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs, io, process};

use serde::{Deserialize, Serialize};

pub use self::layer::apply_layer;
pub use self::mounts::{IfMissing, Mount};
pub use self::runtime::Runtime;
use crate::isolation::{Ending, Isolation};
use crate::os::trouble::is_trouble;
use crate::os::user::User;
use crate::spec::{ProcessSpec, Program};
use crate::supervisor::inputs::words_for;

const RUN_ARGUMENT: &str = "__container";
const ENTER_ARGUMENT: &str = "__enter";
/// Holds the program of [`ENTER_ARGUMENT`], whose variables may be secret and must not affect the runtime.
const PROGRAM_VARIABLE: &str = "APPORTION_PROGRAM";

/// In a container's directory, the caller puts the image's root file system here, or a link to it.
pub const IMAGE: &str = "image";
/// What the container has written outside its mounts.
const CHANGES: &str = "changes";
const PLAN: &str = "plan.json";
/// Why the program was not started.
const FAILURE: &str = "failure";
/// The same, where the machine is to blame.
const TROUBLE: &str = "trouble";
/// A link whose target is the id of the init process on the host, once the program has been started.
const INIT_PID: &str = "init.pid";

/// The exit codes of a container that could not start its program are Docker's.
const FAILED: i32 = 125;
const NOT_EXECUTABLE: i32 = 126;
const NOT_FOUND: i32 = 127;

#[derive(Serialize, Deserialize)]
pub struct Container {
    pub runtime: Runtime,
    /// A directory that only the caller's user can enter, and that is the container's until it has ended.
    pub dir: PathBuf,
    /// Besides the sandbox, which has the same path as on the host.
    pub mounts: Vec<Mount>,
    pub devices: cdi::Edits,
    /// Where a process that names no directory starts, if not in its sandbox. It is made if the image lacks it.
    pub working_dir: Option<PathBuf>,
    /// The memory that it holds, if it names any.
    pub memory_mib: Option<f64>,
}

/// All that the keeper is told. A later release reads this too, to run checks in the container.
#[derive(Serialize, Deserialize)]
struct Plan {
    container: Container,
    program: Program,
    sandbox: PathBuf,
    directory: PathBuf,
    user: Option<User>,
    has_terminal: bool,
}

/// Why a container has not started its program.
struct Failure {
    exit_code: i32,
    cause: String,
    is_trouble: bool,
}

impl Container {
    /// Has `spec` run its program in this container. It may block.
    pub fn wrap(self, spec: &mut ProcessSpec) -> io::Result<()> {
        let dir = self.dir.clone();
        let mut program = std::mem::replace(&mut spec.program, own_program(RUN_ARGUMENT, &dir));
        let name = program.argv.first().ok_or(io::ErrorKind::InvalidInput)?;
        if let Some(words) = words_for(name, &spec.inputs, &spec.sandbox) {
            program.argv.splice(..1, words.iter().map(|word| word.to_string_lossy().into()));
        }
        let sandbox = spec.sandbox.clone();
        let directory = spec.directory.take().or_else(|| self.working_dir.clone()).unwrap_or_else(|| sandbox.clone());
        let (user, has_terminal) = (spec.user.clone(), spec.terminal.is_some());
        let plan = Plan { container: self, program, sandbox, directory, user, has_terminal };
        fs::write(dir.join(PLAN), serde_json::to_vec(&plan)?)?;
        fs::create_dir(dir.join(CHANGES))?;
        spec.volumes.push(dir.join(CHANGES));
        spec.container = Some(dir);
        Ok(())
    }

    /// Finds out whether a runtime works on this machine, in the empty directory `dir`. It does if it gets as far as
    /// looking for the program in an empty image.
    pub async fn rehearse(runtime: &Runtime, dir: &Path, isolation: &dyn Isolation) -> io::Result<()> {
        let sandbox = dir.join("sandbox");
        [&sandbox, &dir.join(IMAGE)].into_iter().try_for_each(fs::create_dir)?;
        let program = Program { argv: vec!["/missing".into()], ..Program::default() };
        let mut spec = ProcessSpec { program, sandbox, ..ProcessSpec::default() };
        let (mounts, devices, working_dir, memory_mib) = Default::default();
        Self { runtime: runtime.clone(), dir: dir.into(), mounts, devices, working_dir, memory_mib }.wrap(&mut spec)?;
        let ending = explain(&spec, isolation.run_aside(spec.clone()).await?);
        let has_looked = ending.exit_code == Some(NOT_FOUND) && dir.join(FAILURE).exists();
        if has_looked { Ok(()) } else { Err(io::Error::other(ending.message)) }
    }
}

/// The program that runs `program` beside the one of the container in `dir`.
pub(crate) fn entering(dir: &Path, program: &Program) -> io::Result<Program> {
    let env = [(PROGRAM_VARIABLE.into(), serde_json::to_string(program)?)].into();
    Ok(Program { env, ..own_program(ENTER_ARGUMENT, dir) })
}

/// Puts in an ending why the container has not started its program, if it has not.
pub(crate) fn explain(spec: &ProcessSpec, ending: Ending) -> Ending {
    let dir = spec.container.as_ref().filter(|_| matches!(ending.exit_code, Some(FAILED..=NOT_FOUND)));
    match [FAILURE, TROUBLE].map(|name| dir.and_then(|dir| fs::read_to_string(dir.join(name)).ok())) {
        [Some(message), _] => Ending { message, wait_status: None, ..ending },
        // Tasks without an image may still do well here, so this counts as an outage and not against the agent.
        [_, Some(message)] => Ending { is_trouble: true, lacks_image: true, ..Ending::without_status(message) },
        _ => ending,
    }
}

/// Makes or enters a container and exits, if a supervisor started this process for that.
pub(crate) fn run_if_asked() {
    let Ok([argument, dir]) = <[OsString; 2]>::try_from(Vec::from_iter(env::args_os().skip(1).take(3))) else { return };
    if argument != RUN_ARGUMENT && argument != ENTER_ARGUMENT {
        return;
    }
    let plan = Plan::open(Path::new(&dir)).unwrap_or_else(|error| {
        eprintln!("error: {} is only for the agent's use: {error}", argument.display());
        process::exit(FAILED)
    });
    if argument == ENTER_ARGUMENT {
        process::exit(enter::run(&plan).unwrap_or(FAILED));
    }
    let Err(Failure { exit_code, cause, is_trouble }) = init::run(&plan);
    if fs::write(if is_trouble { TROUBLE } else { FAILURE }, &cause).is_err() {
        eprintln!("error: {cause}");
    }
    process::exit(exit_code)
}

impl Plan {
    /// Also makes the container's directory the current one. Its own path may not fit a mount option or a socket.
    fn open(dir: &Path) -> io::Result<Self> {
        env::set_current_dir(dir)?;
        Ok(serde_json::from_slice(&fs::read(PLAN)?)?)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self {
            exit_code: FAILED,
            cause: format!("cannot start the container: {error}"),
            is_trouble: is_trouble(&error),
        }
    }
}

fn own_program(argument: &str, dir: &Path) -> Program {
    let argv = vec!["/proc/self/exe".into(), argument.into(), dir.display().to_string()];
    Program { argv, arg0: Some("apportion".into()), ..Program::default() }
}
