//! `apportion attribute`.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use apportion_proto::v1;
use apportion_terminal::pair;
use apportion_views::Agent;
use clap::Subcommand;
use serde::Serialize;

use crate::master::{Group, Master, Options};
use crate::output::Table;

pub(crate) type Attribute = Group<Action>;

#[derive(Debug, Subcommand)]
pub enum Action {
    /// Give an agent attributes, which override those that it was started with and outlast restarts
    #[command(after_help = "Examples:\n  apportion attribute set node1 price=3 rack=r2")]
    Set {
        /// An agent's id, or a host name that only one agent has
        agent: String,
        /// The attributes
        #[arg(value_name = "KEY=VALUE", value_parser = pair, required = true)]
        pairs: Vec<(String, String)>,
    },
    /// Take attributes away from an agent, even those that it was started with
    #[command(after_help = "Examples:\n  apportion attribute unset node1 price")]
    Unset(Names),
    /// Put attributes back to what the agent was started with
    #[command(after_help = "Examples:\n  apportion attribute reset node1 rack")]
    Reset(Names),
    /// List attributes, and say which an operator has changed
    #[command(after_help = "Examples:\n  apportion attribute list\n  apportion attribute list node1 --json")]
    List {
        /// An agent's id or host name [default: every agent]
        agent: Option<String>,
    },
}

#[derive(Debug, clap::Args)]
pub struct Names {
    /// An agent's id, or a host name that only one agent has
    agent: String,
    /// The attributes' names
    #[arg(value_name = "KEY", required = true)]
    names: Vec<String>,
}

#[derive(Serialize)]
struct Outcome {
    agent: Agent,
}

#[derive(Serialize)]
struct Entry {
    agent_id: String,
    hostname: String,
    name: String,
    /// `None` if an operator has taken the attribute away.
    value: Option<String>,
    overridden: bool,
}

impl Attribute {
    pub(crate) async fn run(self) -> Result<()> {
        let (master, nothing) = (self.options.connect().await?, v1::ChangeAttributesRequest::default());
        let request = match self.action {
            Action::List { agent } => return list(&master, agent, &self.options).await,
            Action::Set { agent, pairs } => {
                let set = pairs.into_iter().map(|(name, value)| v1::Attribute { name, value }).collect();
                v1::ChangeAttributesRequest { agent, set, ..nothing }
            }
            Action::Unset(Names { agent, names }) => v1::ChangeAttributesRequest { agent, unset: names, ..nothing },
            Action::Reset(Names { agent, names }) => v1::ChangeAttributesRequest { agent, reset: names, ..nothing },
        };
        let agent = Agent::read(master.answer(master.client().change_attributes(request)).await?)?;
        self.options.print(&Outcome { agent }, |outcome| table(&entries(&outcome.agent)))
    }
}

async fn list(master: &Master, name: Option<String>, options: &Options) -> Result<()> {
    let mut agents = master.agents().await?;
    if let Some(name) = name {
        agents.retain(|agent| agent.id == name || agent.hostname == name);
        ensure!(!agents.is_empty(), "no agent has the id or host name {name:?}");
    }
    let agents: Vec<_> = agents.into_iter().map(Agent::read).collect::<Result<_, _>>()?;
    options.print_list("attributes", agents.iter().flat_map(entries).collect(), table)
}

fn entries(agent: &Agent) -> Vec<Entry> {
    let names: BTreeSet<_> = agent.attributes.keys().chain(agent.attribute_overrides.keys()).collect();
    let entry = |name: &String| Entry {
        agent_id: agent.id.clone(),
        hostname: agent.hostname.clone(),
        name: name.clone(),
        value: agent.attributes.get(name).cloned(),
        overridden: agent.attribute_overrides.contains_key(name),
    };
    names.into_iter().map(entry).collect()
}

fn table(entries: &[Entry]) -> String {
    let row = |entry: &Entry| {
        let source = match (&entry.value, entry.overridden) {
            (None, _) => "unset by an operator",
            (_, true) => "set by an operator",
            (_, false) => "--attributes",
        };
        [entry.hostname.clone(), entry.name.clone(), entry.value.clone().unwrap_or_default(), source.to_owned()]
    };
    Table::new(["HOST", "NAME", "VALUE", "SOURCE"]).with_rows(entries.iter().map(row)).or_if_empty("No attributes.")
}
