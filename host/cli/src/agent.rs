//! `apportion agent`.

use std::process::ExitCode;

use anyhow::Result;
use apportion_agent::{Agent, AgentOptions};

use crate::{logging, signals};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    agent: AgentOptions,

    #[command(flatten)]
    logging: logging::Options,
}

pub(crate) async fn run(options: Options) -> Result<ExitCode> {
    options.logging.install();
    let shutdown = signals::shutdown_token()?;
    Agent::start(options.agent).await?.run(shutdown).await?;
    Ok(ExitCode::SUCCESS)
}
