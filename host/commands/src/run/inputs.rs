//! The files that travel with a job: its script, and what `--input` names.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use apportion_types::{Command, InputFile};
use walkdir::WalkDir;

/// Programs whose first argument that is a file is the script to run. A version may follow the name.
const INTERPRETERS: [&str; 12] =
    ["Rscript", "bash", "dash", "julia", "lua", "node", "perl", "python", "ruby", "sh", "torchrun", "zsh"];
const WAY_OUT: &str = "put large files on a shared file system and use --chdir";

/// By path in the sandbox, each with where it was read.
#[derive(Default)]
struct Inputs {
    files: BTreeMap<String, (PathBuf, InputFile)>,
    bytes: usize,
}

/// Reads the files at `paths` and the command's script into the command.
pub(super) fn attach(command: &mut Command, paths: &[PathBuf]) -> Result<()> {
    let mut inputs = Inputs::default();
    for path in paths {
        inputs.add_tree(path).with_context(|| format!("cannot send --input {}", path.display()))?;
    }
    if let Some(position) = script_position(command)? {
        let script = PathBuf::from(&command.argv[position]);
        let context = || format!("cannot send the script {}", script.display());
        let file = place_of(&script).and_then(|place| inputs.add_file(&script, &place)).with_context(context)?;
        if position == 0 || interpreter(&command.argv[0]).is_some_and(|name| name.ends_with("sh")) {
            check_line_ends(&file.data).with_context(context)?;
        }
        if position > 0 {
            command.argv[position].clone_from(&file.path);
        } else {
            file.executable = true;
            command.argv[0] = format!("./{}", file.path);
        }
    }
    command.inputs = inputs.files.into_values().map(|(_, file)| file).collect();
    Ok(())
}

/// Which of the command's words names a script that is to travel, if one does.
fn script_position(command: &Command) -> Result<Option<usize>> {
    let Some(program) = command.argv.first() else { return Ok(None) };
    let is_elsewhere = |word: &str| {
        let path = Path::new(word.trim_start_matches("./"));
        // A compiled program may be large, and a shared directory has it anyway.
        let is_shared = command.directory.as_ref().is_some_and(|directory| is_binary(&Path::new(directory).join(word)));
        path.is_absolute() || is_shared || command.volumes.values().any(|volume| path.starts_with(volume))
    };
    let travels = |word: &str| !is_elsewhere(word) && Path::new(word).is_file();

    let is_path = program.contains('/');
    if travels(program) && (is_path || !is_on_path(program)) {
        return Ok(Some(0));
    }
    // A directory that this machine does not see may have it.
    if is_path && !is_elsewhere(program) && command.directory.is_none() {
        bail!("there is no file {program} to send; a program that is on the agents needs its absolute path");
    }
    if interpreter(program).is_none() || command.directory.is_some() {
        return Ok(None);
    }
    // After one of these, the words are the code's own.
    let mut words = command.argv[1..].iter().take_while(|word| !["-c", "-m", "-"].contains(&word.as_str()));
    let script = words.position(|word| word.starts_with('/') || Path::new(word).is_file());
    Ok(script.map(|position| position + 1).filter(|&position| travels(&command.argv[position])))
}

fn interpreter(program: &str) -> Option<&str> {
    let name = program.rsplit('/').next()?.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    INTERPRETERS.contains(&name).then_some(name)
}

fn is_binary(path: &Path) -> bool {
    let mut magic = [0; 4];
    path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && magic == *b"\x7fELF"
}

fn is_on_path(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|directory| directory.is_absolute() && directory.join(program).is_file())
}

/// A shell would take a carriage return for part of a word, and the kernel for part of the interpreter's name.
fn check_line_ends(script: &[u8]) -> Result<()> {
    let first_line = script.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let has_mark = [&b"\xef\xbb\xbf"[..], b"\xff\xfe", b"\xfe\xff"].iter().any(|mark| script.starts_with(mark));
    ensure!(!has_mark, "it starts with a byte order mark; save it as UTF-8 without one");
    let is_text = !first_line.contains(&0);
    ensure!(!is_text || !first_line.contains(&b'\r'), "it has Windows line ends (CRLF); convert it with dos2unix");
    Ok(())
}

/// What is in or below this directory keeps its path in the sandbox. Anything else keeps its name.
fn place_of(path: &Path) -> Result<PathBuf> {
    let place = PathBuf::from_iter(path.components().filter(|part| *part != Component::CurDir));
    if place.components().all(|part| matches!(part, Component::Normal(_))) {
        return Ok(place);
    }
    let name = path.file_name().map(PathBuf::from).or(path.canonicalize()?.file_name().map(PathBuf::from));
    name.context("it has no name")
}

impl Inputs {
    fn add_tree(&mut self, root: &Path) -> Result<()> {
        let place = place_of(root)?;
        for (count, entry) in WalkDir::new(root).follow_links(true).into_iter().enumerate() {
            ensure!(count <= 2 * Command::MAX_INPUTS, "it has too many files and directories; {WAY_OUT}");
            let entry = entry.map_err(|error| match error.io_error().filter(|_| error.depth() == 0) {
                Some(cause) => anyhow::anyhow!("{cause}"),
                None => anyhow::anyhow!("{error}"),
            })?;
            if !entry.file_type().is_dir() {
                ensure!(entry.file_type().is_file(), "{} is not a regular file", entry.path().display());
                let below = entry.path().strip_prefix(root)?;
                self.add_file(entry.path(), &PathBuf::from_iter(place.components().chain(below.components())))?;
            }
        }
        Ok(())
    }

    /// A file may be named twice, as a script is that lies in an input directory.
    fn add_file(&mut self, source: &Path, place: &Path) -> Result<&mut InputFile> {
        let path = place.to_str().with_context(|| format!("the name {} is not UTF-8", place.display()))?.to_owned();
        let real = source.canonicalize()?;
        if !self.files.contains_key(&path) {
            ensure!(
                self.files.len() < Command::MAX_INPUTS,
                "there are more than {} files; {WAY_OUT}",
                Command::MAX_INPUTS
            );
            let (file, mut data) = (File::open(source).with_context(|| source.display().to_string())?, Vec::new());
            let executable = file.metadata()?.permissions().mode() & 0o100 != 0;
            self.bytes += file.take((Command::MAX_INPUT_BYTES - self.bytes + 1) as u64).read_to_end(&mut data)?;
            let limit = Command::MAX_INPUT_BYTES >> 20;
            ensure!(self.bytes <= Command::MAX_INPUT_BYTES, "the files pass the limit of {limit} MiB; {WAY_OUT}");
            self.files.insert(path.clone(), (real.clone(), InputFile { path: path.clone(), data, executable }));
        }
        match self.files.get_mut(&path) {
            Some((earlier, file)) if *earlier == real => Ok(file),
            _ => bail!("another file would be {path} in the sandbox too"),
        }
    }
}
