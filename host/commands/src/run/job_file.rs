//! `run --file`: the same options as the flags, in TOML.
//!
//! The file is turned into flags and parsed as those are, so an option is declared once and the two cannot drift apart.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use toml::{Table, Value};

use super::Flags;

const MAX_BYTES: u64 = 2 << 20;
const FILE: &str = "file";

/// The flags of `run` as they were typed, so that they can be laid over a file's.
#[derive(Debug)]
pub(super) struct Typed(ArgMatches);

impl FromArgMatches for Typed {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.clone_from(matches);
        Ok(())
    }
}

impl Args for Typed {
    fn augment_args(command: Command) -> Command {
        Flags::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Flags::augment_args_for_update(command)
    }
}

impl Typed {
    pub(super) fn read(&self) -> Result<Flags> {
        match self.0.get_one::<PathBuf>(FILE) {
            Some(path) => self.over_file(path).with_context(|| path.display().to_string()),
            None => Ok(Flags::from_arg_matches(&self.0)?),
        }
    }

    /// A flag replaces the file's key, but adds to one that may be repeated.
    fn over_file(&self, path: &Path) -> Result<Flags> {
        let parser = Flags::augment_args(Command::new("run").no_binary_name(true).disable_help_flag(true));
        let (mut words, mut command) = (Vec::new(), Vec::new());
        for (key, value) in read_table(path)? {
            let option = option_named(&parser, &key)?;
            if option.is_positional() {
                ensure!(value.is_array(), "{key} must be a list, such as [\"sh\", \"-c\", \"echo hello\"]");
                command.extend(texts(value).with_context(|| key.clone())?.into_iter().map(OsString::from));
            } else if !self.has(option) || matches!(option.get_action(), ArgAction::Append) {
                words.extend(flags_from_file(option, value).with_context(|| key.clone())?);
            }
        }
        for option in parser.get_arguments().filter(|option| self.has(option)) {
            let values = self.0.get_raw(option.get_id().as_str()).into_iter().flatten().map(OsString::from);
            match option.is_positional() {
                true => command = values.collect(),
                false => words.extend(values.map(|value| flag(option, value))),
            }
        }
        ensure!(!command.is_empty(), "it has no command, and none follows -- on the command line");
        let matches = parser.try_get_matches_from(words.into_iter().chain(["--".into()]).chain(command));
        // Clap's first paragraph is the cause. The rest is about a command line that nobody has typed.
        let cause =
            |error: clap::Error| error.to_string().split("\n\n").next().unwrap_or_default().replacen("error: ", "", 1);
        Ok(Flags::from_arg_matches(&matches.map_err(|error| anyhow!(cause(error)))?)?)
    }

    fn has(&self, option: &Arg) -> bool {
        self.0.value_source(option.get_id().as_str()) == Some(ValueSource::CommandLine)
    }
}

/// Does all that `run --file` does short of calling a master. It is public only for `tests/fuzz`.
pub fn check_job_file(path: &Path) -> Result<()> {
    let words = [OsString::from("run"), "--file".into(), path.into()];
    Typed(Flags::augment_args(Command::new("run")).try_get_matches_from(words)?).read()?.spec.into_request().map(drop)
}

fn read_table(path: &Path) -> Result<Table> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than {} MiB", MAX_BYTES >> 20);
    let text = String::from_utf8(bytes).map_err(|_| anyhow!("it is not UTF-8, which TOML has to be"))?;
    text.parse().map_err(|error: toml::de::Error| {
        let line = 1 + text.bytes().take(error.span().map_or(0, |span| span.start)).filter(|&it| it == b'\n').count();
        anyhow!("line {line}: {}", error.message())
    })
}

/// A key is a flag's name, with `-` or `_`, or its plural where the flag may be repeated.
fn option_named<'a>(parser: &'a Command, key: &str) -> Result<&'a Arg> {
    let options = || parser.get_arguments().filter(|option| option.get_id() != FILE);
    let is_it = |it: &&Arg| it.get_long() == Some(&key.replace('_', "-")) || it.get_id() == key;
    options().find(is_it).with_context(|| {
        let names = options().map(|option| option.get_long().unwrap_or(option.get_id().as_str()));
        format!("{key:?} is no option of a job{}", apportion_typo::suggestion(key, names))
    })
}

fn flags_from_file(option: &Arg, value: Value) -> Result<Vec<OsString>> {
    match value {
        Value::Boolean(is_set) if !option.get_action().takes_values() => {
            Ok(Vec::from_iter(is_set.then(|| flag(option, OsString::new()))))
        }
        _ if !option.get_action().takes_values() => bail!("it must be true or false"),
        value => Ok(texts(value)?.into_iter().map(|text| flag(option, text.into())).collect()),
    }
}

/// With `=`, so that a value is never taken for a flag.
fn flag(option: &Arg, value: OsString) -> OsString {
    let mut word = OsString::from(format!("--{}", option.get_long().unwrap_or_default()));
    if option.get_action().takes_values() {
        word.extend([OsString::from("="), value]);
    }
    word
}

/// A list gives a text for each item, and a table one of the form `KEY=VALUE` for each entry.
fn texts(value: Value) -> Result<Vec<String>> {
    let text = |value: Value| match value {
        Value::String(text) => Ok(text),
        Value::Array(_) | Value::Table(_) => bail!("it is nested too deeply; a key with a dot needs quotes"),
        Value::Datetime(time) => Ok(time.to_string()),
        number => Ok(number.to_string()),
    };
    match value {
        Value::Array(items) => items.into_iter().map(text).collect(),
        Value::Table(entries) => {
            entries.into_iter().map(|(key, value)| Ok(format!("{key}={}", text(value)?))).collect()
        }
        value => Ok(vec![text(value)?]),
    }
}
