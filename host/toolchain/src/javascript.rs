//! Building JavaScript scorers with jco.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use serde::Deserialize;

use crate::{Error, about, install};

const JCO: &str = "1.42.0";
/// The release that jco itself depends on.
const TYPESCRIPT: &str = "7.0.2";

#[derive(Deserialize)]
struct Manifest {
    /// The module that has the exports.
    main: PathBuf,
    apportion: Policy,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Policy {
    world: String,
}

pub(crate) fn build(dir: &Path) -> Result<Vec<u8>, Error> {
    let (path, wit) = (dir.join("package.json"), dir.join("wit"));
    let refuse = |cause: String| Error::Project { path: path.clone(), cause };
    let Manifest { main, apportion: Policy { world } } =
        serde_json::from_slice(&fs::read(&path).map_err(about(&path))?).map_err(|error| {
            refuse(format!("{error}; a policy needs `main` and `apportion.world`, as `plugin new` writes"))
        })?;
    if !wit.is_dir() {
        return Err(refuse("the interface is not beside it in wit/, where `plugin new` puts it".into()));
    }
    let tools = find_or_install()?;
    let jco = |subcommand| {
        let mut command = Command::new(tools.join("jco"));
        command.current_dir(dir).args([subcommand, "--world-name", &world]);
        command
    };
    if dir.join("tsconfig.json").is_file() {
        run("jco", jco("guest-types").arg(&wit).args(["--quiet", "--out-dir", "types"]))?;
        run("the type check", Command::new(tools.join("tsc")).current_dir(dir).arg("--noEmit"))?;
    }
    let scratch = tempfile::tempdir().map_err(about(&std::env::temp_dir()))?;
    let component = scratch.path().join("policy.wasm");
    run(
        "jco",
        jco("componentize").arg(dir.join(main)).args(["--bundle", "--wit"]).arg(wit).arg("--out").arg(&component),
    )?;
    fs::read(&component).map_err(about(&component))
}

fn run(step: &str, command: &mut Command) -> Result<(), Error> {
    let status = command.stdout(io::stderr()).status().map_err(about(Path::new(command.get_program())))?;
    if status.success() { Ok(()) } else { Err(Error::Command(format!("{step} failed ({status})"))) }
}

/// The directory of jco and tsc. It is empty if the PATH has both, with the right release of jco. Otherwise they
/// are installed in the user's cache.
fn find_or_install() -> Result<PathBuf, Error> {
    let has_both = |dir: &Path| {
        install::version_of(&dir.join("jco")).as_deref() == Some(JCO) && install::version_of(&dir.join("tsc")).is_some()
    };
    if has_both(Path::new("")) {
        return Ok(PathBuf::new());
    }
    let (prefix, _claim) = install::claim(&format!("jco-{JCO}"))?;
    let cached = prefix.join("node_modules/.bin");
    if has_both(&cached) {
        return Ok(cached);
    }
    let releases = [format!("@bytecodealliance/jco@{JCO}"), format!("typescript@{TYPESCRIPT}")];
    let mut npm = Command::new("npm");
    npm.args(["install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix"]).arg(&prefix).args(&releases);
    install::run(&mut npm).map(|()| cached).map_err(|cause| {
        Error::Command(format!(
            "jco {JCO} and tsc are not on the PATH, and they could not be installed: {cause}. Install Node.js 20.19 \
             or later with npm, or run `npm install --global {}`",
            releases.join(" ")
        ))
    })
}
