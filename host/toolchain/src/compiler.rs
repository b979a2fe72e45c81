//! Finding or installing a Rust compiler that can target WebAssembly.

use std::env;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use crate::{Error, about};

const TARGET: &str = "wasm32-unknown-unknown";
/// The version that is installed from conda-forge.
const CONDA_RUST: &str = "1.96.0";
/// Where rustup cannot reach its server it waits for ever.
const INSTALL_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub struct Compiler {
    rustc: PathBuf,
}

impl Compiler {
    /// Uses the usual `rustc` if it has the target. Otherwise installs one that does in the user's cache
    /// with micromamba, or else adds the target with rustup.
    pub fn find_or_install() -> Result<Self, Error> {
        let usual = Self { rustc: env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()).into() };
        let prefix = cache_dir().join(format!("rust-wasm-{CONDA_RUST}"));
        let cached = Self { rustc: prefix.join("bin/rustc") };
        if usual.has_target() {
            return Ok(usual);
        }
        let mut micromamba = Command::new("micromamba");
        micromamba.args(["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"]).arg(&prefix);
        micromamba.args([format!("rust={CONDA_RUST}"), format!("rust-std-{TARGET}={CONDA_RUST}")]);
        if cached.has_target() || install(&mut micromamba)? {
            return Ok(cached);
        }
        if install(Command::new("rustup").args(["target", "add", TARGET]))? {
            return Ok(usual);
        }
        Err(Error::Command(format!("rustc lacks the target {TARGET}; install it, or micromamba or rustup to fetch it")))
    }

    fn has_target(&self) -> bool {
        let output = Command::new(&self.rustc).args(["--print", "target-libdir", "--target", TARGET]).output();
        output.is_ok_and(|output| Path::new(String::from_utf8_lossy(&output.stdout).trim()).is_dir())
    }

    /// Builds packages of the workspace at `root` with its `plugin` profile, and returns their components.
    pub fn build(&self, root: &Path, packages: &[String]) -> Result<Vec<Vec<u8>>, Error> {
        let target_dir = root.join("target/components");
        let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
        cargo.args(["build", "--profile", "plugin", "--target", TARGET, "--target-dir"]).arg(&target_dir);
        cargo.args(packages.iter().flat_map(|package| ["--package", package]));
        cargo.current_dir(root).env("RUSTC", &self.rustc).env("CARGO_ENCODED_RUSTFLAGS", rustflags(root));
        let status = cargo.status().map_err(about(Path::new("cargo")))?;
        if !status.success() {
            return Err(Error::Command(format!("cargo build failed ({status})")));
        }
        let module =
            |package: &String| target_dir.join(TARGET).join(format!("plugin/{}.wasm", package.replace('-', "_")));
        packages.iter().map(|package| encode(&module(package))).collect()
    }
}

fn home() -> PathBuf {
    env::home_dir().unwrap_or_else(env::temp_dir)
}

fn cache_dir() -> PathBuf {
    env::var_os("XDG_CACHE_HOME").map_or_else(|| home().join(".cache"), PathBuf::from).join("apportion")
}

/// Turns on SIMD, and keeps the builder's paths out of panic messages.
fn rustflags(root: &Path) -> OsString {
    let cargo_home = env::var_os("CARGO_HOME").map_or_else(|| home().join(".cargo"), PathBuf::from);
    let registries = cargo_home.join("registry/src").read_dir().into_iter().flatten().flatten();
    let prefixes = [home(), root.to_owned()].into_iter().chain(registries.map(|registry| registry.path()));
    let mut flags = OsString::from("-Ctarget-feature=+simd128");
    for prefix in prefixes {
        flags.push("\x1f--remap-path-prefix=");
        flags.push(prefix);
        flags.push("=");
    }
    flags
}

/// Runs an installer. Returns false if this machine does not have it.
fn install(installer: &mut Command) -> Result<bool, Error> {
    let program = PathBuf::from(installer.get_program());
    let mut child = match installer.spawn() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        spawned => spawned.map_err(about(&program))?,
    };
    let deadline = Instant::now() + INSTALL_TIMEOUT;
    let failure = loop {
        match child.try_wait().map_err(about(&program))? {
            Some(status) if status.success() => return Ok(true),
            Some(status) => break status.to_string(),
            None if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(100)),
            None => {
                child.kill().and_then(|()| child.wait()).map_err(about(&program))?;
                break format!("no answer in {INSTALL_TIMEOUT:?}");
            }
        }
    };
    Err(Error::Command(format!("{} could not install the target {TARGET} ({failure})", program.display())))
}

fn encode(module: &Path) -> Result<Vec<u8>, Error> {
    let bytes = std::fs::read(module).map_err(about(module))?;
    let mut encoder = wit_component::ComponentEncoder::default();
    let component = encoder.validate(true).module(&bytes).and_then(wit_component::ComponentEncoder::encode);
    component.map_err(|cause| Error::Encode { module: module.to_owned(), cause: format!("{cause:#}") })
}
