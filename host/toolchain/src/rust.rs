//! Building Rust policies, with a compiler that can target WebAssembly.

use std::env;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::Deserialize;

use crate::install::{self, home};
use crate::{Error, about};

const TARGET: &str = "wasm32-unknown-unknown";
/// The version that is installed from conda-forge.
const CONDA_RUST: &str = "1.96.0";

#[derive(Debug)]
pub struct Compiler {
    rustc: PathBuf,
}

/// What cargo says about something that it has built.
#[derive(Deserialize)]
struct Artifact {
    manifest_path: PathBuf,
    filenames: Vec<PathBuf>,
}

impl Compiler {
    /// Uses the usual `rustc` if it has the target. Otherwise installs one that does in the user's cache
    /// with micromamba, or else adds the target with rustup.
    pub fn find_or_install() -> Result<Self, Error> {
        if cargo().arg("--version").output().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            return Err(Error::Command("there is no cargo on the PATH; install Rust from https://rustup.rs".into()));
        }
        let usual = Self { rustc: env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()).into() };
        if usual.has_target() {
            return Ok(usual);
        }
        let (prefix, _claim) = install::claim(&format!("rust-wasm-{CONDA_RUST}"))?;
        let cached = Self { rustc: prefix.join("bin/rustc") };
        if cached.has_target() {
            return Ok(cached);
        }
        let mut micromamba = Command::new("micromamba");
        micromamba.args(["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"]).arg(&prefix);
        micromamba.args([format!("rust={CONDA_RUST}"), format!("rust-std-{TARGET}={CONDA_RUST}")]);
        let Err(first) = install::run(&mut micromamba) else { return Ok(cached) };
        let Err(second) = install::run(Command::new("rustup").args(["target", "add", TARGET])) else {
            return Ok(usual);
        };
        Err(Error::Command(format!(
            "rustc lacks the target {TARGET}, and it could not be installed: {first}, and {second}. Run `rustup target \
             add {TARGET}`, or install your distribution's package for it, or set RUSTC to a compiler that has it"
        )))
    }

    fn has_target(&self) -> bool {
        let output = Command::new(&self.rustc).args(["--print", "target-libdir", "--target", TARGET]).output();
        output.is_ok_and(|output| Path::new(String::from_utf8_lossy(&output.stdout).trim()).is_dir())
    }

    /// Runs `cargo build` in `dir` with these arguments, and returns the components of the packages in `packages`.
    pub(crate) fn build(
        &self,
        dir: &Path,
        arguments: &[OsString],
        packages: &[PathBuf],
    ) -> Result<Vec<Vec<u8>>, Error> {
        let mut cargo = cargo();
        cargo.args(["build", "--target", TARGET, "--message-format", "json-render-diagnostics"]).args(arguments);
        cargo.current_dir(dir).env("RUSTC", &self.rustc).env("CARGO_ENCODED_RUSTFLAGS", rustflags());
        // cargo would take a relative one to start from `dir`, and not from where it was set.
        if let Some(Ok(target_dir)) = env::var_os("CARGO_TARGET_DIR").map(std::path::absolute) {
            cargo.env("CARGO_TARGET_DIR", target_dir);
        }
        let output = cargo.stderr(Stdio::inherit()).output().map_err(about(Path::new("cargo")))?;
        if !output.status.success() {
            return Err(Error::Command(format!("cargo build failed ({})", output.status)));
        }
        let lines = output.stdout.split(|&byte| byte == b'\n');
        let artifacts: Vec<Artifact> = lines.filter_map(|line| serde_json::from_slice(line).ok()).collect();
        let component = |package: &PathBuf| {
            let manifest = package.join("Cargo.toml");
            let mut files = artifacts.iter().filter(|it| it.manifest_path == manifest).flat_map(|it| &it.filenames);
            let module = files.find(|file| file.extension().is_some_and(|extension| extension == "wasm"));
            let cause = "it builds no WebAssembly; a policy is a package with `crate-type = [\"cdylib\"]` under [lib]";
            encode(module.ok_or_else(|| Error::Project { path: manifest, cause: cause.into() })?)
        };
        packages.iter().map(component).collect()
    }
}

fn cargo() -> Command {
    Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
}

/// Turns on SIMD, and inlines more than is usual, since each call in the sandbox checks the stack and the deadline.
/// Also keeps the builder's paths out of panic messages. Those within a workspace are relative anyway.
fn rustflags() -> OsString {
    let cargo_home = env::var_os("CARGO_HOME").map_or_else(|| home().join(".cargo"), PathBuf::from);
    let registries = cargo_home.join("registry/src").read_dir().into_iter().flatten().flatten();
    let mut flags = OsString::from("-Ctarget-feature=+simd128\x1f-Cllvm-args=-inline-threshold=1200");
    for prefix in [home()].into_iter().chain(registries.map(|registry| registry.path())) {
        flags.push("\x1f--remap-path-prefix=");
        flags.push(prefix);
        flags.push("=");
    }
    flags
}

fn encode(module: &Path) -> Result<Vec<u8>, Error> {
    let bytes = std::fs::read(module).map_err(about(module))?;
    let mut encoder = wit_component::ComponentEncoder::default();
    let component = encoder.validate(true).module(&bytes).and_then(wit_component::ComponentEncoder::encode);
    component.map_err(|cause| Error::Encode { module: module.to_owned(), cause: format!("{cause:#}") })
}
