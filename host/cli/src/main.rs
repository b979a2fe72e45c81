//! The `apportion` command.

mod agent;
mod allocator;
mod backup;
mod completions;
mod config;
mod demo;
mod dev;
mod etcd;
mod local_cluster;
mod logging;
mod master;
mod principal;
mod signals;
#[cfg(test)]
mod tests;

use std::process::ExitCode;

use anyhow::{Context, Result};
use apportion_terminal::output;
use clap::{CommandFactory, Parser};
use tokio::runtime::Builder;

#[global_allocator]
static ALLOCATOR: allocator::Allocator = allocator::Allocator;

/// A cluster resource manager whose policies are WebAssembly components
#[derive(Debug, Parser)]
#[command(name = "apportion", version, after_help = "New here? Try `apportion demo`.")]
enum Command {
    /// Watch a small local cluster share its resources, for a few seconds
    #[command(after_help = "Examples:\n  apportion demo")]
    Demo,
    /// Run a master and some agents in one process
    #[command(after_help = "Examples:\n  apportion dev --agents 3 --resources 'cpus:4;mem:4GiB'\n  \
                            apportion dev --storage-size 1GiB --revocable cpus:2 --config apportion.toml")]
    Dev(dev::Options),
    /// Run the master, which keeps the books and runs the policies
    #[command(after_help = "Examples:\n  apportion master --work-dir /var/lib/apportion --config apportion.toml")]
    Master(Box<master::Options>),
    /// Run an agent, which offers this machine to the master and runs tasks on it
    #[command(after_help = "Examples:\n  apportion agent --master 127.0.0.1:5050 --work-dir /var/lib/apportion-agent")]
    Agent(Box<agent::Options>),
    /// Check a master's config file
    #[command(subcommand)]
    Config(config::Command),
    /// Say who may use the cluster
    #[command(subcommand)]
    Principal(principal::Command),
    #[command(flatten)]
    Client(apportion_commands::Command),
    /// Write the cluster's state to a file
    #[command(after_help = "Examples:\n  apportion backup cluster.backup\n  \
                            apportion backup cluster.backup --work-dir /var/lib/apportion")]
    Backup(backup::BackupOptions),
    /// Put a backup into a work directory or etcd
    #[command(after_help = "Examples:\n  apportion restore cluster.backup --work-dir /var/lib/apportion\n  \
                            apportion restore cluster.backup --etcd http://127.0.0.1:2379")]
    Restore(backup::RestoreOptions),
    #[command(subcommand)]
    Plugin(apportion_authoring::PluginCommand),
    Compare(apportion_sim::CompareCommand),
    Scenario(apportion_sim::ScenarioCommand),
    Bench(apportion_sim::bench::BenchCommand),
    /// Print a script with which a shell completes commands and flags
    #[command(after_help = "Examples:
  apportion completions bash > ~/.local/share/bash-completion/completions/apportion
  apportion completions zsh > ~/.zfunc/_apportion
  apportion completions fish > ~/.config/fish/completions/apportion.fish")]
    Completions(completions::Options),
}

impl Command {
    fn run(self) -> Result<ExitCode> {
        match self {
            Self::Demo => block_on(demo::run()),
            Self::Dev(options) => block_on(dev::run(options)),
            Self::Master(options) => block_on(master::run(*options)),
            // An agent's work comes in steps so small that waking another thread for one costs more than the step.
            Self::Agent(options) => block_with(Builder::new_current_thread(), agent::run(*options)),
            Self::Config(command) => config::run(command),
            Self::Principal(command) => principal::run(command),
            // A client spends its time waiting, and more threads would only add to that.
            Self::Client(command) => block_with(Builder::new_current_thread(), command.run()),
            Self::Backup(options) => block_on(backup::backup(options)),
            Self::Restore(options) => block_on(backup::restore(options)),
            Self::Plugin(command) => command.run(),
            Self::Compare(command) => command.run(),
            Self::Scenario(command) => command.run(),
            Self::Bench(command) => command.run(),
            Self::Completions(options) => completions::run(options, Self::command()),
        }
    }
}

fn main() -> ExitCode {
    apportion_agent::supervise_if_asked();
    apportion_runtime::compile_if_asked();
    let command =
        apportion_commands::Command::parse_run(std::env::args_os()).map_or_else(Command::parse, Command::Client);
    command.run().unwrap_or_else(|error| {
        output::note(format_args!("error: {error:#}"));
        ExitCode::FAILURE
    })
}

fn block_on(command: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    block_with(Builder::new_multi_thread(), command)
}

fn block_with(mut runtime: Builder, command: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    let runtime = runtime.enable_all().build().context("cannot start threads")?;
    let outcome = runtime.block_on(command);
    // Blocking work that the command gave up on, such as compiling a policy, must not delay the exit.
    runtime.shutdown_background();
    outcome
}
