//! Taking an agent out of service, and putting it back.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use apportion_proto::v1::{self, AgentState};
use apportion_types::parse_duration;
use apportion_views::{Agent, agent_state};
use clap::Args;
use serde::Serialize;

use crate::master::{Master, Options};
use crate::output::{escape, note};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug, Args)]
pub struct Maintenance {
    /// An agent's id, or a host name that only one agent has
    agent: String,
    #[command(flatten)]
    options: Options,
}

#[derive(Debug, Args)]
pub struct Drain {
    #[command(flatten)]
    target: Maintenance,
    /// The longest time between SIGTERM and SIGKILL, such as 30s [default: each task's own]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, allow_hyphen_values = true)]
    max_grace: Option<Duration>,
    /// Mark the agent gone once it is drained, which cannot be undone
    #[arg(long)]
    mark_gone: bool,
    /// Return only once the agent is drained
    #[arg(long)]
    wait: bool,
}

#[derive(Serialize)]
struct Outcome {
    agent: Agent,
}

impl Maintenance {
    pub(crate) async fn deactivate(self) -> Result<()> {
        let master = self.options.connect().await?;
        self.print(master.answer(master.client().deactivate_agent(self.request())).await?)
    }

    pub(crate) async fn reactivate(self) -> Result<()> {
        let master = self.options.connect().await?;
        self.print(master.answer(master.client().reactivate_agent(self.request())).await?)
    }

    pub(crate) async fn mark_gone(self) -> Result<()> {
        let master = self.options.connect().await?;
        self.print(master.answer(master.client().mark_agent_gone(self.request())).await?)
    }

    fn request(&self) -> v1::AgentRequest {
        v1::AgentRequest { agent: self.agent.clone() }
    }

    fn print(&self, agent: v1::Agent) -> Result<()> {
        let summary = summary(&agent);
        self.options.print(&Outcome { agent: Agent::read(agent)? }, |_| summary)
    }
}

impl Drain {
    pub(crate) async fn run(self) -> Result<()> {
        let master = self.target.options.connect().await?;
        let request = v1::DrainAgentRequest {
            agent: self.target.agent.clone(),
            max_grace_seconds: self.max_grace.map(|grace| grace.as_secs_f64()),
            mark_gone: self.mark_gone,
        };
        let agent = master.answer(master.client().drain_agent(request)).await?;
        self.target.print(if self.wait { self.until_drained(&master, agent).await? } else { agent })
    }

    async fn until_drained(&self, master: &Master, mut agent: v1::Agent) -> Result<v1::Agent> {
        let goal = if self.mark_gone { AgentState::Gone } else { AgentState::Drained };
        let id = escape(&agent.id).into_owned();
        if agent.state() == AgentState::Draining {
            note(summary(&agent));
        }
        while agent.state() != goal {
            if !matches!(agent.state(), AgentState::Draining | AgentState::Drained) {
                bail!("the drain did not finish. {}", summary(&agent));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
            let agents = master.agents().await.with_context(|| format!("lost track of the drain of agent {id}"))?;
            let found = agents.into_iter().find(|other| other.id == agent.id);
            agent = found.with_context(|| format!("agent {id} left the cluster before it was drained"))?;
        }
        Ok(agent)
    }
}

fn summary(agent: &v1::Agent) -> String {
    let meaning = match agent.state() {
        AgentState::Deactivated => ": its tasks carry on, and it gets no new work until `apportion reactivate`",
        AgentState::Draining => &format!(" (live tasks: {})", agent.live_tasks),
        AgentState::Drained => ": it has no tasks, and gets none until `apportion reactivate`",
        AgentState::Unreachable => ": if it will not come back, use `apportion mark-gone`",
        AgentState::Gone => ": its id is refused from now on",
        AgentState::Unhealthy => ": it gets work once it can start tasks",
        AgentState::Active | AgentState::Unspecified => "",
    };
    escape(&format!("Agent {} on {} is {}{meaning}.", agent.id, agent.hostname, agent_state(agent.state))).into_owned()
}

#[cfg(test)]
mod tests {
    use AgentState::{Active, Drained, Draining, Gone};

    use super::*;
    use crate::mock::Mock;

    /// Runs a drain that sees exactly these states after the first.
    async fn drain(flags: &str, states: &[AgentState]) -> (v1::DrainAgentRequest, Result<(), String>) {
        let agent = |state: AgentState| v1::Agent {
            id: "a1".into(),
            hostname: "h".into(),
            state: state.into(),
            ..Default::default()
        };
        let (mut mock, _) = Mock::start().await;
        let command = mock.command(&format!("drain h {flags}"));
        let script = async {
            let call = mock.drains.next().await;
            call.reply(agent(Draining));
            for &state in states {
                mock.agents
                    .next()
                    .await
                    .reply(v1::ListAgentsResponse { agents: vec![agent(state)], ..Default::default() });
            }
            call.request
        };
        let (outcome, request) = tokio::join!(command, script);
        (request, outcome.map(drop).map_err(|error| error.to_string()))
    }

    #[tokio::test]
    async fn without_wait_a_drain_is_only_started() {
        let request = v1::DrainAgentRequest { agent: "h".into(), max_grace_seconds: Some(60.0), mark_gone: true };
        assert_eq!(drain("--max-grace 1m --mark-gone", &[]).await, (request, Ok(())));
    }

    #[tokio::test]
    async fn waiting_ends_with_the_state_that_was_asked_for() {
        assert_eq!(drain("--wait", &[Draining, Drained]).await.1, Ok(()));
        assert_eq!(drain("--wait --mark-gone", &[Drained, Gone]).await.1, Ok(()));
    }

    #[tokio::test]
    async fn waiting_fails_if_the_drain_is_called_off() {
        assert_eq!(
            drain("--wait", &[Active]).await.1,
            Err("the drain did not finish. Agent a1 on h is active.".into())
        );
    }
}
