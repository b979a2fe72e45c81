//! The files that a task brings along, and the directory in which it starts.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;

use crate::os::confined::Dir;
use crate::os::trouble::failed_to;
use crate::spec::{Input, ProcessSpec};

/// Writes them into the sandbox, with the caller's rights. The supervisor does this and not the agent, whose other
/// children could hold a program open for writing just as it is started.
pub(super) fn write(inputs: &[Input], sandbox: &Path) -> io::Result<()> {
    inputs.iter().try_for_each(|Input { path, data, is_executable }| {
        let file = Dir::open(sandbox)?.create_file(path, if *is_executable { 0o755 } else { 0o644 });
        file.and_then(|mut file| file.write_all(data)).map_err(failed_to("write an input file"))
    })
}

/// The words that start a program which is among the inputs, wherever the task starts.
pub(crate) fn words_for(program: &str, inputs: &[Input], sandbox: &Path) -> Option<Vec<OsString>> {
    let is_it = |input: &&Input| program.contains('/') && input.path == Path::new(program.trim_start_matches("./"));
    let input = inputs.iter().find(is_it)?;
    // A shell would run a script that names no interpreter, but the kernel would not.
    let needs_shell = ![&b"#!"[..], b"\x7fELF"].iter().any(|magic| input.data.starts_with(magic));
    Some(needs_shell.then(|| "/bin/sh".into()).into_iter().chain([sandbox.join(&input.path).into()]).collect())
}

/// Checks that the caller may enter the task's directory. A failure to start would not say whether that is the cause.
pub(super) fn check_directory(spec: &ProcessSpec) -> Result<(), String> {
    spec.directory.iter().try_for_each(|directory| {
        directory.join(".").metadata().map(drop).map_err(|error| format!("cannot start in {directory:?}: {error}"))
    })
}
