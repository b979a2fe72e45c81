//! Installing tools in the user's cache, where they disturb nothing else.

use std::env;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::{Error, about};

/// Where rustup cannot reach its server it waits for ever.
const TIMEOUT: Duration = Duration::from_secs(300);

pub(crate) fn home() -> PathBuf {
    env::home_dir().unwrap_or_default()
}

/// Where the tool of this name goes. Nobody else installs it until the file is dropped.
pub(crate) fn claim(tool: &str) -> Result<(PathBuf, File), Error> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    let cache = cache.unwrap_or_else(|| home().join(".cache")).join("apportion");
    let lock = cache.join(format!("{tool}.lock"));
    let file = fs::create_dir_all(&cache).and_then(|()| File::create(&lock)).map_err(about(&lock))?;
    file.lock().map_err(about(&lock))?;
    Ok((cache.join(tool), file))
}

/// The last word that a program prints for `--version`, if it can be run.
pub(crate) fn version_of(program: &Path) -> Option<String> {
    let output = Command::new(program).arg("--version").output().ok()?;
    String::from_utf8_lossy(&output.stdout).split_whitespace().last().map(str::to_owned)
}

/// Runs an installer. The error says what went wrong, in a phrase.
pub(crate) fn run(installer: &mut Command) -> Result<(), String> {
    let program = Path::new(installer.get_program()).display().to_string();
    let mut child = match installer.stdin(Stdio::null()).stdout(io::stderr()).spawn() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Err(format!("there is no {program}")),
        spawned => spawned.map_err(|error| format!("{program} cannot be run: {error}"))?,
    };
    let arguments: Vec<_> = installer.get_args().map(|argument| argument.to_string_lossy()).collect();
    let _ = writeln!(io::stderr(), "Installing a toolchain, once: {program} {}", arguments.join(" "));
    let deadline = Instant::now() + TIMEOUT;
    loop {
        match child.try_wait().map_err(|error| error.to_string())? {
            Some(status) if status.success() => return Ok(()),
            Some(status) => return Err(format!("{program} failed ({status})")),
            None if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(100)),
            None => {
                let _ = child.kill().and_then(|()| child.wait());
                return Err(format!("{program} had not finished after {TIMEOUT:?}"));
            }
        }
    }
}
