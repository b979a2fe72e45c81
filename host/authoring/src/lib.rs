//! `apportion plugin`: the commands for those who write policies.

mod build;
mod check;
mod inspect;
mod outline;
mod picture;
mod provenance;
mod push;
mod replay;
mod scaffold;
mod sdk;
mod update;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;

/// Write, build, check and share policies
#[derive(Debug, Subcommand)]
pub enum PluginCommand {
    /// List the shipped policies
    #[command(after_help = "Examples:\n  apportion plugin list")]
    List(inspect::List),
    /// Start a project for a new policy
    #[command(after_help = "Examples:\n  apportion plugin new roomiest --kind placer --lang python")]
    New(scaffold::Options),
    /// Bring a project's copy of the SDK up to this release
    #[command(after_help = "Examples:\n  apportion plugin update roomiest")]
    Update(update::Options),
    /// Build a project into a component, installing the toolchain if need be
    #[command(after_help = "Examples:\n  apportion plugin build roomiest -o roomiest.wasm")]
    Build(build::Options),
    /// Run a policy on generated clusters, and exit with 0 only if it passes
    #[command(after_help = "Examples:\n  apportion plugin check roomiest.wasm --set resource=mem")]
    Check(check::Options),
    /// Show a policy's metadata, settings and imports
    #[command(after_help = "Examples:\n  apportion plugin inspect spread\n  apportion plugin inspect roomiest.wasm")]
    Inspect(inspect::Options),
    /// Run a policy for one round on a captured cluster, and show its decisions, reasons and log
    #[command(after_help = "Examples:\n  apportion plugin replay roomiest.wasm busy.capture --profile profile.json")]
    Replay(replay::Options),
    /// Publish a policy in an OCI registry
    #[command(after_help = "Examples:\n  apportion plugin push roomiest.wasm oci://registry.example/team/roomiest:1.0")]
    Push(push::Options),
}

impl PluginCommand {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::List(options) => options.run()?,
            Self::New(options) => options.run()?,
            Self::Update(options) => options.run()?,
            Self::Build(options) => options.run()?,
            Self::Check(options) => return options.run(),
            Self::Inspect(options) => options.run()?,
            Self::Replay(options) => return options.run(),
            Self::Push(options) => options.run()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
