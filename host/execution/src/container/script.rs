//! Finds out beforehand that an image lacks a script's interpreter. The runtime would learn that only when it has
//! become the program, and its error would pass for the script's own exit code 1.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::mounts::ROOT;
use super::root::{Root, path_of};
use super::{Failure, NOT_FOUND, Plan};
use crate::os::user::act_as;

/// The kernel reads no more of a script's first line.
const MAX_LINE_BYTES: u64 = 256;

/// Call it once the root file system is whole. Any other fault of the program is left for the runtime to report.
pub(super) fn check_interpreter(plan: &Plan) -> Result<(), Failure> {
    let Some(program) = plan.program.argv.first().filter(|name| name.contains('/')) else { return Ok(()) };
    let root = Root::open(Path::new(ROOT))?;
    let find = |path: &Path| root.find(&plan.directory.join(path));
    let interpreter = act_as(plan.user.as_ref(), || interpreter_of(&find(Path::new(program))?.into()));
    match interpreter.ok().flatten() {
        Some(it) if find(&it).is_err_and(|error| error.kind() == io::ErrorKind::NotFound) => Err(Failure {
            exit_code: NOT_FOUND,
            cause: format!("cannot start {program:?}: the interpreter on its first line, {it:?}, is not in the image"),
            is_trouble: false,
        }),
        _ => Ok(()),
    }
}

fn interpreter_of(program: &File) -> io::Result<Option<PathBuf>> {
    let mut start = Vec::new();
    if program.metadata()?.is_file() {
        File::open(path_of(program))?.take(MAX_LINE_BYTES).read_to_end(&mut start)?;
    }
    let line = start.strip_prefix(b"#!").and_then(|rest| rest.split(|&byte| byte == b'\n').next());
    let name = line.and_then(|line| line.split(|byte| b" \t".contains(byte)).find(|word| !word.is_empty()));
    Ok(name.map(|name| OsStr::from_bytes(name).into()))
}
