//! Building Python policies with componentize-py.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use serde::Deserialize;

use crate::{Error, about, install};

/// The names in the bindings differ between releases, so no other will do.
const VERSION: &str = "0.25.1";
const ENTRY_MODULE: &str = "apportion_entry";

#[derive(Deserialize)]
struct Manifest {
    project: Project,
    tool: Tools,
}

#[derive(Deserialize)]
struct Project {
    name: String,
    version: String,
    #[serde(default)]
    description: String,
}

#[derive(Deserialize)]
struct Tools {
    apportion: Policy,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Policy {
    kind: Kind,
    /// The module that defines the policy's class.
    module: String,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Allocator,
    Placer,
    Reclaimer,
}

pub(crate) fn build(dir: &Path) -> Result<Vec<u8>, Error> {
    let (path, wit) = (dir.join("pyproject.toml"), dir.join("apportion/wit"));
    let refuse = |cause: String| Error::Project { path: path.clone(), cause };
    let Manifest { project, tool: Tools { apportion: policy } } =
        toml::from_str(&fs::read_to_string(&path).map_err(about(&path))?).map_err(|error| {
            refuse(format!(
                "{}; a policy needs [project] and [tool.apportion], as `plugin new` writes",
                error.message()
            ))
        })?;
    if !wit.is_dir() {
        return Err(refuse("the SDK is not beside it in apportion/, where `plugin new` puts it".into()));
    }
    let world = match policy.kind {
        Kind::Allocator => "allocator",
        Kind::Placer => "placer",
        Kind::Reclaimer => "reclaimer",
    };
    // A JSON array of strings is also Python.
    let arguments = serde_json::json!([world, policy.module, project.name, project.version, project.description]);
    let entry = format!("from apportion._component import *\n\ninstall(*{arguments})\n");

    let scratch = tempfile::tempdir().map_err(about(&std::env::temp_dir()))?;
    let (module, component) = (scratch.path().join(format!("{ENTRY_MODULE}.py")), scratch.path().join("policy.wasm"));
    fs::write(&module, entry).map_err(about(&module))?;
    let program = find_or_install()?;
    let mut command = Command::new(&program);
    // The project has its own copy of the SDK, which exports `tuning` just if its WIT has that.
    let world = if wit.join("tuning.wit").exists() { format!("tunable-{world}") } else { world.to_owned() };
    command.arg("--quiet").arg("--wit-path").arg(wit).args(["--world", &world]);
    command.args(["componentize", ENTRY_MODULE, "--output"]).arg(&component);
    command.arg("--python-path").arg(dir).arg("--python-path").arg(scratch.path());
    let status = command.stdout(io::stderr()).status().map_err(about(&program))?;
    if !status.success() {
        return Err(Error::Command(format!("componentize-py failed ({status})")));
    }
    fs::read(&component).map_err(about(&component))
}

/// Uses the one on the PATH if it is the right release. Otherwise installs that in the user's cache.
fn find_or_install() -> Result<PathBuf, Error> {
    let is_right = |program: &Path| install::version_of(program).as_deref() == Some(VERSION);
    let usual = PathBuf::from("componentize-py");
    if is_right(&usual) {
        return Ok(usual);
    }
    let (venv, _claim) = install::claim(&format!("componentize-py-{VERSION}"))?;
    let cached = venv.join("bin/componentize-py");
    if is_right(&cached) {
        return Ok(cached);
    }
    let (mut pip, release) = (Command::new(venv.join("bin/pip")), format!("componentize-py=={VERSION}"));
    pip.args(["install", "--quiet", "--disable-pip-version-check", &release]);
    let installed = install::run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&venv));
    installed.and_then(|()| install::run(&mut pip)).map(|()| cached).map_err(|cause| {
        Error::Command(format!(
            "componentize-py {VERSION} is not on the PATH, and it could not be installed: {cause}. Install Python 3 \
             with its venv module, or run `pipx install {release}`"
        ))
    })
}
