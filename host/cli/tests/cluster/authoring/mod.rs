//! `apportion plugin`, used as a newcomer would. Tests that need a WebAssembly toolchain are left to `tests/run`.

mod examples;
mod findings;
mod powerless;
mod shipped;
mod templates;
mod updating;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};

use serde_json::Value;
use tempfile::TempDir;

use crate::process::{Exit, apportion};

/// Shared, so that the SDK's dependencies are built once.
static TARGET_DIR: LazyLock<PathBuf> = LazyLock::new(|| Path::new(env!("CARGO_TARGET_TMPDIR")).join("authoring"));

/// A new project outside the checkout.
struct Project {
    dir: PathBuf,
    _parent: TempDir,
}

impl Project {
    fn new(name: &str, kind: &str, lang: &str) -> Self {
        Self::within(TempDir::new().unwrap(), name, kind, lang)
    }

    fn within(parent: TempDir, name: &str, kind: &str, lang: &str) -> Self {
        finish(apportion(&format!("plugin new {name} --kind {kind} --lang {lang}")).current_dir(&parent)).success();
        Self { dir: parent.path().join(name), _parent: parent }
    }

    fn write(&self, path: &str, text: &str) {
        fs::write(self.dir.join(path), text).unwrap();
    }

    fn run(&self, mut command: Command) -> Exit {
        finish(command.current_dir(&self.dir).env("CARGO_TARGET_DIR", &*TARGET_DIR))
    }

    /// Runs its unit tests as its README says, of which there must be one.
    fn test(&self) {
        let (program, arguments, report) = if self.dir.join("Cargo.toml").exists() {
            (std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()), ["test", "--quiet"], "1 passed")
        } else if self.dir.join("package.json").exists() {
            ("npm".into(), ["test", "--silent"], "pass 1")
        } else {
            ("python3".into(), ["-m", "unittest"], "Ran 1 test")
        };
        let mut command = Command::new(program);
        command.args(arguments);
        let exit = self.run(command);
        assert!(exit.stdout.contains(report) || exit.stderr.contains(report), "{exit:?}");
        exit.success();
    }

    /// Returns the path of the component.
    fn build(&self) -> String {
        let exit = self.run(apportion("plugin build . -o built.wasm"));
        assert!(!exit.stderr.contains("(lib) generated"), "{exit:?}");
        exit.success();
        self.dir.join("built.wasm").to_str().unwrap().to_owned()
    }
}

/// Builds a policy from its source, and returns the path of the component. All share one project, since each project
/// has its own copy of the SDK, which takes most of a minute to build.
fn build_rust(name: &str, source: &str) -> String {
    static SHARED: LazyLock<Mutex<Project>> = LazyLock::new(|| {
        // A static is never dropped, so its directory goes where `cargo clean` finds it.
        let project =
            Project::within(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap(), "shared", "placer", "rust");
        let manifest = fs::read_to_string(project.dir.join("Cargo.toml")).unwrap();
        let shipped = "[dependencies]\npack.path = 'sdk/policies/pack'\nspread.path = 'sdk/policies/spread'";
        project.write("Cargo.toml", &manifest.replace("[dependencies]", shipped));
        project.into()
    });
    let project = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
    project.write("src/lib.rs", source);
    let component = project.dir.join(name).with_extension("wasm");
    fs::rename(project.build(), &component).unwrap();
    component.to_str().unwrap().to_owned()
}

/// Waits without a limit, because the first build on a machine installs toolchains.
fn finish(command: &mut Command) -> Exit {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Exit { code: output.status.code(), stdout, stderr }
}

/// The report of a short check, whose exit code must agree with it.
fn check(arguments: &str) -> Value {
    let exit = finish(&mut apportion(&format!("plugin check {arguments} --seeds 2 --agents 50 --json")));
    let report: Value = serde_json::from_str(&exit.stdout).unwrap_or_else(|_| panic!("{exit:?}"));
    assert_eq!(exit.code, Some(i32::from(report["passed"] != true)), "{exit:?}");
    report
}

#[track_caller]
fn assert_passes(arguments: &str) {
    let report = check(arguments);
    assert!(report["passed"] == true && report["grants"].as_u64() > Some(100), "{report:#}");
}

/// Fails unless the check does, with a finding of this kind that says all these things.
#[track_caller]
fn assert_found(arguments: &str, kind: &str, words: &[&str]) {
    let report = check(arguments);
    let is_it = |it: &Value| it["kind"] == kind && words.iter().all(|words| it.to_string().contains(words));
    assert!(report["passed"] == false && report["findings"].as_array().unwrap().iter().any(is_it), "{report:#}");
}
