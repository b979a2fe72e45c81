//! `apportion principal`.

use std::process::ExitCode;

use anyhow::Result;
use apportion_access::Enrolment;
use apportion_ctl::output::print;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Add a principal to a file, and make its token. Running daemons take it up by themselves
    #[command(after_help = "Examples:
  apportion principal add admin --principals principals.toml --kind operator
  apportion principal add nodes --principals principals.toml --kind agent
  apportion principal add ann --principals principals.toml --kind user --role eng --user ann")]
    Add(Enrolment),
}

pub(crate) fn run(Command::Add(enrolment): Command) -> Result<ExitCode> {
    enrolment.carry_out()?;
    let (token_file, Enrolment { name, principals, kind, .. }) = (enrolment.token_file(), enrolment);
    print(format!(
        "Added {name} ({kind}) to {principals:?}.\nIts token is in {token_file:?}, for --token-file or APPORTION_TOKEN_FILE."
    ))?;
    Ok(ExitCode::SUCCESS)
}
