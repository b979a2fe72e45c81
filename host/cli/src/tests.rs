//! What must hold of every command and of the manual, whatever is added later.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use clap::{CommandFactory, Parser};
use prost::Message;

use crate::Command;

/// Each command and subcommand, with the words that call it.
fn commands() -> Vec<(String, clap::Command)> {
    let (mut pending, mut all) = (vec![("apportion".to_owned(), Command::command())], Vec::new());
    while let Some((path, command)) = pending.pop() {
        pending.extend(command.get_subcommands().map(|sub| (format!("{path} {}", sub.get_name()), sub.clone())));
        all.push((path, command));
    }
    all
}

/// The lines of `text` that call `apportion`.
fn calls(text: &str) -> Vec<String> {
    let joined = text.replace("\\\n", " ");
    joined.lines().map(str::trim).filter(|line| line.starts_with("apportion ")).map(str::to_owned).collect()
}

fn examples(command: &clap::Command) -> Vec<String> {
    let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    help.split_once("Examples:\n").map(|(_, examples)| calls(examples)).unwrap_or_default()
}

/// Why a shell's line, up to any pipe or redirection, is no valid call.
fn fault(line: &str) -> Option<String> {
    let Some(words) = shlex::split(line) else { return Some(format!("{line}: a quote is not closed")) };
    let words = words.into_iter().take_while(|word| !["|", ">", "&", "&&"].contains(&word.as_str()));
    Command::try_parse_from(words).err().filter(clap::Error::use_stderr).map(|error| format!("{line}: {error}"))
}

#[track_caller]
fn assert_none(faults: impl IntoIterator<Item = String>) {
    let faults = Vec::from_iter(faults);
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn the_definitions_are_consistent() {
    Command::command().debug_assert();
}

#[test]
fn every_command_has_an_example_of_itself() {
    let leaves = commands().into_iter().filter(|(_, command)| !command.has_subcommands());
    assert_none(leaves.filter(|(path, it)| !examples(it).iter().any(|line| line.starts_with(path))).map(|it| it.0));
}

#[test]
fn every_example_parses() {
    assert_none(commands().iter().flat_map(|(_, command)| examples(command)).filter_map(|line| fault(&line)));
}

#[test]
fn every_call_in_the_manual_parses() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let pages = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut lines = Vec::new();
    for page in pages.filter(|path| path.extension().is_some_and(|it| it == "md")).chain([root.join("README.md")]) {
        let text = fs::read_to_string(page).unwrap();
        lines.extend(text.split("```sh\n").skip(1).flat_map(|rest| calls(rest.split("```").next().unwrap())));
    }
    assert!(!lines.is_empty());
    assert_none(lines.iter().filter_map(|line| fault(line)));
}

#[test]
fn the_manual_lists_every_grpc_method_and_no_other() {
    let files = prost_types::FileDescriptorSet::decode(apportion_proto::FILE_DESCRIPTOR_SET).unwrap().file;
    let services = files.iter().flat_map(|file| &file.service);
    let served = services.flat_map(|it| it.method.iter().map(|method| format!("{}/{}", it.name(), method.name())));
    let rows =
        include_str!("../../../docs/api.md").lines().filter_map(|line| line.strip_prefix("| `")?.split_once('`'));
    let listed = rows.map(|(name, _)| name.to_owned()).filter(|name| name.contains("Service/"));
    assert_eq!(BTreeSet::from_iter(listed), BTreeSet::from_iter(served));
}

#[test]
fn every_command_and_argument_has_help() {
    assert_none(commands().into_iter().flat_map(|(path, command)| {
        let arguments = command.get_arguments().filter(|it| it.get_help().is_none());
        let arguments = Vec::from_iter(arguments.map(|it| format!("{path}: {}", it.get_id())));
        arguments.into_iter().chain(command.get_about().is_none().then_some(path))
    }));
}

#[test]
fn every_size_and_duration_is_read_alike() {
    let mut faults = Vec::new();
    for (path, command) in commands() {
        for argument in command.get_arguments() {
            let name = argument.get_value_names().map_or(argument.get_id().as_str(), |names| names[0].as_str());
            let samples = match name.to_uppercase().as_str() {
                "SIZE" | "MB" | "MIB" => ["512", "4GiB"],
                "DURATION" | "SECONDS" => ["90", "1h30m"],
                _ => continue,
            };
            let value = clap::Arg::new("value").value_parser(argument.get_value_parser().clone());
            let alone = clap::Command::new("alone").no_binary_name(true).arg(value);
            let refused = samples.into_iter().filter(|sample| alone.clone().try_get_matches_from([sample]).is_err());
            faults.extend(refused.map(|sample| format!("{path}: {} refuses {sample}", argument.get_id())));
        }
    }
    assert_none(faults);
}

#[test]
fn a_slip_in_any_command_or_flag_gets_a_suggestion() {
    let mut faults = Vec::new();
    for (path, command) in commands() {
        let flags = command.get_arguments().filter_map(|it| Some(format!("--{}", it.get_long()?)));
        for word in flags.chain(command.get_subcommands().map(|sub| sub.get_name().to_owned())) {
            let error = fault(&format!("{path} {word}x")).unwrap_or_default();
            if !error.lines().any(|line| line.contains("similar") && line.contains(&format!("'{word}'"))) {
                faults.push(format!("{path} {word}x gives {error}"));
            }
        }
    }
    assert_none(faults);
}
