//! `apportion agent`.

use std::process::ExitCode;

use anyhow::Result;
use apportion_agent::{Agent, AgentOptions};
use tokio::signal::unix::SignalKind;
use tokio_util::sync::CancellationToken;
use tracing::warn;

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
    let shutdown = CancellationToken::new();
    signals::cancel_on(SignalKind::interrupt(), shutdown.clone())?;
    let on_hangup = signals::catch_hangup()?;
    on_hangup(|| warn!("SIGHUP ignored; to take up new flags or certificates, restart the agent, which stops no task"));
    let agent = Agent::start(options.agent).await?;
    // Service managers send this for a restart or an upgrade, which should cost no task its life.
    signals::cancel_on(SignalKind::terminate(), agent.detach_token())?;
    agent.run(shutdown).await?;
    Ok(ExitCode::SUCCESS)
}
