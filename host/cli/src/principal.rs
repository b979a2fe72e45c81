//! `apportion principal`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use apportion_access::{Enrolment, Entry, list_principals, remove_principal};
use apportion_terminal::output::{Table, escape, print, print_json};
use serde_json::json;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Add a principal to a file, and make its token. Running daemons take it up by themselves
    #[command(after_help = "Examples:
  apportion principal add admin --principals principals.toml --kind operator
  apportion principal add nodes --principals principals.toml --kind agent
  apportion principal add ann --principals principals.toml --kind user --role eng --user ann")]
    Add {
        #[command(flatten)]
        enrolment: Enrolment,

        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List the principals in a file, and what each may do
    #[command(after_help = "Examples:\n  apportion principal list --principals principals.toml")]
    List(File),
    /// Take a principal out of a file. Running daemons close its connections, and its jobs carry on
    #[command(after_help = "Examples:\n  apportion principal remove ann --principals principals.toml")]
    Remove {
        /// The principal's name
        name: String,

        #[command(flatten)]
        file: File,
    },
}

#[derive(Debug, clap::Args)]
pub(crate) struct File {
    /// The file that lists the principals
    #[arg(long, value_name = "FILE")]
    principals: PathBuf,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Add { enrolment, json } => add(enrolment, json)?,
        Command::List(File { principals, json }) => list(&principals, json)?,
        Command::Remove { name, file: File { principals, json } } => remove(&principals, &name, json)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn add(enrolment: Enrolment, json: bool) -> Result<()> {
    enrolment.carry_out()?;
    let (token_file, Enrolment { name, principals, kind, .. }) = (enrolment.token_file(), enrolment);
    if json {
        let [file, token_file] = [&principals, &token_file].map(|path| path.to_string_lossy());
        print_json(&json!({"name": name, "kind": kind.to_string(), "file": file, "token_file": token_file}))?;
    } else {
        print(format_args!("Added {} ({kind}) to {principals:?}.", escape(&name)))?;
        print(format_args!("Its token is in {token_file:?}, for --token-file or APPORTION_TOKEN_FILE."))?;
    }
    Ok(())
}

fn list(file: &Path, json: bool) -> Result<()> {
    let principals = list_principals(file)?;
    let roles = |entry: &Entry| Vec::from_iter(entry.roles.iter().map(ToString::to_string));
    if json {
        let object = |(name, it): (&String, &Entry)| {
            json!({
                "name": name, "kind": it.kind.to_string(), "roles": roles(it), "any_role": it.any_role,
                "users": it.users, "any_user": it.any_user, "tokens": it.token_sha256.len(),
            })
        };
        return print_json(&json!({"principals": Vec::from_iter(principals.iter().map(object))}));
    }
    let scope = |listed: &[String], any| if any { "(any)".to_owned() } else { listed.join(",") };
    let row = |(name, it): (&String, &Entry)| {
        let tokens = it.token_sha256.len().to_string();
        [name.clone(), it.kind.to_string(), scope(&roles(it), it.any_role), scope(&it.users, it.any_user), tokens]
    };
    let table = Table::new(["NAME", "KIND", "ROLES", "USERS", "TOKENS"]).align_right([4]);
    print(
        table
            .with_rows(principals.iter().map(row))
            .or_if_empty("No principals. Add one with `apportion principal add`."),
    )
}

fn remove(file: &Path, name: &str, json: bool) -> Result<()> {
    remove_principal(file, name)?;
    if json {
        print_json(&json!({"name": name, "file": file.to_string_lossy()}))
    } else {
        print(format_args!("Removed {} from {file:?}.", escape(name)))
    }
}
