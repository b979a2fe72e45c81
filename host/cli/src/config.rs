//! `apportion config`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use apportion_access::ServerOptions;
use apportion_master::{Config, Error};
use apportion_runtime::PluginInfo;
use apportion_terminal::output::{self, Table};
use serde::Serialize;
use serde_json::Value;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Load a config file and its policies as a master would, and exit with 0 only if that works
    #[command(after_help = "Examples:
  apportion config check apportion.toml
  apportion config check apportion.toml --principals principals.toml --tls-cert master.pem --tls-key master.key")]
    Check(Check),
}

#[derive(Debug, clap::Args)]
pub(crate) struct Check {
    /// The file, as for `master --config`
    file: PathBuf,

    /// Also check this file of principals
    #[arg(long, value_name = "FILE")]
    principals: Option<PathBuf>,

    /// Also check this certificate
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    file: String,
    valid: bool,
    error: Option<String>,
    /// The line of `file`, if the error is in it.
    line: Option<usize>,
    policies: Vec<Policy>,
}

#[derive(Serialize)]
struct Policy {
    kind: &'static str,
    name: String,
    version: String,
    digest: String,
    settings: Value,
}

pub(crate) fn run(Command::Check(check): Command) -> Result<ExitCode> {
    let Check { file, principals, tls_cert, tls_key, json } = check;
    let access = ServerOptions { principals, tls_cert, tls_key, ..ServerOptions::default() };
    let checked = Config::load(&file).and_then(|config| config.with_access(access).check());
    let report = Report {
        file: file.display().to_string(),
        valid: checked.is_ok(),
        error: checked.as_ref().err().map(Error::to_string),
        line: if let Err(Error::ConfigLine { line, .. }) = checked { Some(line) } else { None },
        policies: checked.iter().flatten().map(Policy::from).collect(),
    };
    if json {
        output::print_json(&report)?;
    } else if report.valid {
        let table =
            Table::new(["KIND", "NAME", "VERSION", "DIGEST"]).with_rows(report.policies.iter().map(Policy::row));
        output::print(format_args!("{file:?} is valid.\n\n{table}"))?;
    }
    checked?;
    Ok(ExitCode::SUCCESS)
}

impl From<&PluginInfo> for Policy {
    fn from(info: &PluginInfo) -> Self {
        let PluginInfo { kind, name, version, digest, settings, .. } = info.clone();
        Self { kind: kind.as_str(), name, version, digest, settings: settings.parse().unwrap_or_default() }
    }
}

impl Policy {
    fn row(&self) -> [&str; 4] {
        [self.kind, &self.name, &self.version, &self.digest]
    }
}
