use std::collections::BTreeMap;

use anyhow::Result;
use apportion_proto::v1;
use serde::Serialize;

use super::attribute_map;
use super::cells::connection;
use crate::amounts::Amounts;
use crate::master::Options;
use crate::output::Table;

#[derive(Serialize)]
struct Agents {
    agents: Vec<Agent>,
}

#[derive(Serialize)]
struct Agent {
    id: String,
    hostname: String,
    address: String,
    connected: bool,
    attributes: BTreeMap<String, String>,
    live_tasks: u64,
    total: Amounts,
    used: Amounts,
    offered: Amounts,
    free: Amounts,
    total_text: String,
    used_text: String,
    offered_text: String,
    free_text: String,
}

pub(crate) async fn show(options: &Options) -> Result<()> {
    let master = options.connect().await?;
    let agents = master.answer(master.client().list_agents(v1::ListAgentsRequest {})).await?.agents;
    let agents = agents.into_iter().map(Agent::read).collect::<Result<_>>()?;
    options.print(&Agents { agents }, |report| {
        Table::new(["ID", "HOST", "STATE", "TASKS", "TOTAL", "USED", "OFFERED", "ATTRIBUTES"])
            .align_right([3])
            .with_rows(report.agents.iter().map(Agent::row))
            .or_if_empty("No agents. Start one with `apportion agent`.")
    })
}

impl Agent {
    fn read(agent: v1::Agent) -> Result<Self> {
        let (total, total_text) = Amounts::with_text(&agent.total)?;
        let (used, used_text) = Amounts::with_text(&agent.used)?;
        let (offered, offered_text) = Amounts::with_text(&agent.offered)?;
        let (free, free_text) = Amounts::with_text(&agent.free)?;
        Ok(Self {
            id: agent.id,
            hostname: agent.hostname,
            address: agent.address,
            connected: agent.connected,
            attributes: attribute_map(agent.attributes),
            live_tasks: agent.live_tasks,
            total,
            used,
            offered,
            free,
            total_text,
            used_text,
            offered_text,
            free_text,
        })
    }

    fn row(&self) -> [String; 8] {
        let attributes: Vec<_> = self.attributes.iter().map(|(name, value)| format!("{name}:{value}")).collect();
        [
            self.id.clone(),
            self.hostname.clone(),
            connection(self.connected),
            self.live_tasks.to_string(),
            self.total_text.clone(),
            self.used.to_string(),
            self.offered.to_string(),
            attributes.join(";"),
        ]
    }
}

#[cfg(test)]
mod tests {
    use apportion_proto::convert::{write_attributes, write_resources};
    use serde_json::json;

    use super::*;

    #[test]
    fn json_sums_amounts_and_keeps_the_detail_as_text() {
        let text = "cpus:0.5;cpus(web):2;ports:[80-81]";
        let total = write_resources(&text.parse().unwrap());
        let attributes = write_attributes(&"rack:a;rack:b".parse().unwrap());
        let agent = json!(Agent::read(v1::Agent { total, attributes, ..Default::default() }).unwrap());
        assert_eq!(agent["total"], json!({"cpus": 2.5, "ports": 2}));
        assert_eq!(agent["total_text"], text);
        assert_eq!(agent["attributes"], json!({"rack": "a"}));
    }
}
