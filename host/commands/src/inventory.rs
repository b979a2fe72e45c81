//! What agents have, for the commands that name resources more briefly than the master needs.

use anyhow::{Result, bail, ensure};
use apportion_proto::v1::{self, AgentState};
use apportion_types::{Quantity, Resource, Resources, Terms};
use apportion_typo::nearest;
use apportion_views::{agent_state, read_resources};

use crate::Master;
use crate::output::escape;

/// One agent's resources.
pub(crate) struct Inventory {
    pub(crate) id: String,
    pub(crate) hostname: String,
    pub(crate) total: Resources,
    /// By tasks, and by operations that are under way.
    in_use: Vec<Resource>,
    /// What an operator's operation can have: what is free, and what a rescind would free.
    available: Vec<Resource>,
}

impl Inventory {
    /// The inventory of the agent with this id or host name.
    pub(crate) async fn of(master: &Master, agent: &str) -> Result<Self> {
        let agents = master.agents().await?;
        let agent = find(&agents, agent)?;
        let (id, state) = (escape(&agent.id), agent_state(agent.state));
        ensure!(!is_out(agent), "agent {id} is {state}, so it has no resources. `apportion agents` lists the others");
        Self::read(agent)
    }

    /// The inventory of one agent, or of each agent if none is named.
    pub(crate) async fn list(master: &Master, agent: Option<&str>) -> Result<Vec<Self>> {
        match agent {
            Some(agent) => Ok(vec![Self::of(master, agent).await?]),
            None => master.agents().await?.iter().map(Self::read).collect(),
        }
    }

    fn read(agent: &v1::Agent) -> Result<Self> {
        // Each is read alone, since a shared volume can be in both.
        let both = |first, second| -> Result<Vec<_>> {
            Ok(read_resources(first)?.iter().chain(&read_resources(second)?).cloned().collect())
        };
        Ok(Self {
            id: agent.id.clone(),
            hostname: agent.hostname.clone(),
            total: read_resources(&agent.total)?,
            in_use: both(&agent.used, &agent.held)?,
            available: both(&agent.free, &agent.offered)?,
        })
    }

    pub(crate) fn available(&self, name: &str, terms: &Terms) -> Quantity {
        let parts = self.available.iter().filter(|part| part.name == name && part.terms == *terms);
        parts.fold(Quantity::ZERO, |sum, part| sum.checked_add(part.value.quantity()).unwrap_or(Quantity::MAX))
    }

    pub(crate) fn is_in_use(&self, entry: &Resource) -> bool {
        self.in_use.iter().any(|part| part.name == entry.name && part.terms == entry.terms)
    }
}

fn is_out(agent: &v1::Agent) -> bool {
    matches!(agent.state(), AgentState::Unreachable | AgentState::Gone)
}

fn find<'a>(agents: &'a [v1::Agent], name: &str) -> Result<&'a v1::Agent> {
    if let Some(agent) = agents.iter().find(|agent| agent.id == name) {
        return Ok(agent);
    }
    // A machine that has come back under a new id is meant, not its former self.
    let (out, present): (Vec<_>, Vec<_>) = agents.iter().filter(|it| it.hostname == name).partition(|it| is_out(it));
    match (present.as_slice(), out.first()) {
        ([agent], _) | ([], Some(agent)) => Ok(agent),
        ([], None) => match nearest(name, agents.iter().map(|agent| agent.hostname.as_str())) {
            Some(near) => bail!("no agent has the id or host name {name:?}; did you mean {near:?}?"),
            None => bail!("no agent has the id or host name {name:?}. `apportion agents` lists them"),
        },
        (several, _) => {
            let ids = Vec::from_iter(several.iter().map(|agent| escape(&agent.id))).join(", ");
            bail!("several agents have the host name {name:?}. Give one of their ids: {ids}")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_is_named_by_its_id_or_by_a_host_name_of_its_own() {
        use AgentState::{Active, Gone};
        let agents =
            [("a", "twin", Active), ("b", "twin", Active), ("c", "a", Active), ("d", "h", Gone), ("e", "h", Active)]
                .map(|(id, host, state)| v1::Agent {
                    id: id.into(),
                    hostname: host.into(),
                    state: state.into(),
                    ..Default::default()
                });
        let found = |name| find(&agents, name).map_or_else(|error| error.to_string(), |agent| agent.id.clone());
        assert_eq!([found("a"), found("h")], ["a", "e"]);
        assert!(found("twin").ends_with("their ids: a, b"));
        assert!(found("nobody").ends_with("`apportion agents` lists them"));
        assert!(found("tiwn").ends_with(r#"did you mean "twin"?"#));
    }
}
