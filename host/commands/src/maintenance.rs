//! Taking agents out of service, and putting them back.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use apportion_proto::v1::{self, AgentState};
use apportion_types::parse_duration;
use apportion_views::{Agent, agent_state};
use clap::Args;
use tonic::Response;

use crate::master::{Master, Options};
use crate::output::{escape, note};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug, Args)]
pub struct Maintenance {
    /// Each an agent's id, or a host name that only one agent has
    #[arg(value_name = "AGENT", required = true)]
    agents: Vec<String>,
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
    /// Kill no task, and wait for each to end by itself
    #[arg(long, conflicts_with = "max_grace")]
    let_finish: bool,
    /// Why, which is shown with each agent until it is reactivated
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Mark each agent gone once it is drained, which cannot be undone
    #[arg(long)]
    mark_gone: bool,
    /// Return only once every agent is drained
    #[arg(long)]
    wait: bool,
}

impl Maintenance {
    pub(crate) async fn deactivate(self) -> Result<()> {
        self.change_each(async |master, agent| master.client().deactivate_agent(agent).await).await
    }

    pub(crate) async fn reactivate(self) -> Result<()> {
        self.change_each(async |master, agent| master.client().reactivate_agent(agent).await).await
    }

    pub(crate) async fn mark_gone(self) -> Result<()> {
        self.change_each(async |master, agent| master.client().mark_agent_gone(agent).await).await
    }

    async fn change_each(
        &self,
        change: impl AsyncFn(Master, v1::AgentRequest) -> tonic::Result<Response<v1::Agent>>,
    ) -> Result<()> {
        let (master, mut changed) = (self.options.connect().await?, Vec::new());
        for agent in &self.agents {
            let outcome = master.answer(change(master.clone(), v1::AgentRequest { agent: agent.clone() })).await;
            // The error would otherwise hide what has been done.
            changed.push(outcome.inspect_err(|_| changed.iter().map(summary).for_each(note))?);
        }
        self.print(changed)
    }

    fn print(&self, agents: Vec<v1::Agent>) -> Result<()> {
        let text = Vec::from_iter(agents.iter().map(summary)).join("\n");
        match &agents.into_iter().map(Agent::read).collect::<Result<Vec<_>, _>>()?[..] {
            [agent] => self.options.print(&HashMap::from([("agent", agent)]), |_| text),
            agents => self.options.print(&HashMap::from([("agents", agents)]), |_| text),
        }
    }
}

impl Drain {
    pub(crate) async fn run(self) -> Result<()> {
        let master = self.target.options.connect().await?;
        let request = v1::DrainAgentsRequest {
            agents: self.target.agents.clone(),
            max_grace_seconds: self.max_grace.map(|grace| grace.as_secs_f64()),
            mark_gone: self.mark_gone,
            let_finish: self.let_finish,
            reason: self.reason.clone().unwrap_or_default(),
        };
        let mut agents = master.answer(master.client().drain_agents(request)).await?.agents;
        if self.wait {
            self.until_drained(&master, &mut agents).await?;
        }
        self.target.print(agents)
    }

    async fn until_drained(&self, master: &Master, agents: &mut [v1::Agent]) -> Result<()> {
        let goal = if self.mark_gone { AgentState::Gone } else { AgentState::Drained };
        agents.iter().filter(|agent| agent.state() == AgentState::Draining).map(summary).for_each(note);
        loop {
            let pending = Vec::from_iter(agents.iter_mut().filter(|agent| agent.state() != goal));
            if pending.is_empty() {
                return Ok(());
            }
            if let Some(agent) =
                pending.iter().find(|it| !matches!(it.state(), AgentState::Draining | AgentState::Drained))
            {
                bail!("the drain did not finish. {}", summary(agent));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
            let listed = master.agents().await.context("lost track of the drain")?;
            let by_id: HashMap<_, _> = listed.iter().map(|agent| (&agent.id, agent)).collect();
            for agent in pending {
                let left = || format!("agent {} left the cluster before it was drained", escape(&agent.id));
                *agent = by_id.get(&agent.id).copied().with_context(left)?.clone();
            }
        }
    }
}

fn summary(agent: &v1::Agent) -> String {
    let meaning = match agent.state() {
        AgentState::Deactivated => ": its tasks carry on, and it gets no new work until `apportion reactivate`",
        AgentState::Draining if agent.gone_when_drained => {
            &format!(" (live tasks: {}), and will then be marked gone", agent.live_tasks)
        }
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
    async fn drain(flags: &str, states: &[AgentState]) -> (v1::DrainAgentsRequest, Result<(), String>) {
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
            call.reply(v1::DrainAgentsResponse { agents: vec![agent(Draining)] });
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
        let request = v1::DrainAgentsRequest {
            agents: vec!["h".into()],
            max_grace_seconds: Some(60.0),
            mark_gone: true,
            ..Default::default()
        };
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
