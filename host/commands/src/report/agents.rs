use anyhow::Result;
use apportion_views::Agent;

use super::policies::with_remarks;
use crate::master::Options;
use crate::output::{Table, escape};

const COLUMNS: [&str; 12] =
    ["ID", "HOST", "STATE", "TASKS", "TOTAL", "USED", "OFFERED", "HELD", "LOAD", "ENFORCES", "VERSION", "ATTRIBUTES"];

pub(crate) async fn show(options: &Options) -> Result<()> {
    let master = options.connect().await?;
    let agents = master.agents().await?.into_iter().map(Agent::read).collect::<Result<_, _>>()?;
    options.print_list("agents", agents, |agents| {
        let table = Table::new(COLUMNS)
            .align_right([3])
            .with_rows(agents.iter().map(row))
            .or_if_empty("No agents. Start one with `apportion agent`.");
        let problems = agents.iter().filter_map(|it| Some(problem_line(&it.hostname, it.problem.as_ref()?)));
        with_remarks(table, problems.chain(agents.iter().filter_map(drain_line)))
    })
}

fn drain_line(agent: &Agent) -> Option<String> {
    let fate = if agent.gone_when_drained { ", and will then be marked gone" } else { "" };
    let reason = agent.drain_reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    let line = format!("{} is {}{fate}{reason}", agent.hostname, agent.state);
    (agent.gone_when_drained || !reason.is_empty()).then(|| escape(&line).into_owned())
}

pub(super) fn problem_line(hostname: &str, problem: &str) -> String {
    format!("{} cannot start tasks: {}", escape(hostname), escape(problem))
}

fn row(agent: &Agent) -> [String; COLUMNS.len()] {
    let is_away = !agent.connected && !matches!(agent.state.as_str(), "unreachable" | "gone");
    let attributes: Vec<_> = agent.attributes.iter().map(|(name, value)| format!("{name}:{value}")).collect();
    let enforced = Some(agent.enforces.join(",")).filter(|names| !names.is_empty());
    [
        agent.id.clone(),
        agent.hostname.clone(),
        if is_away { format!("{},disconnected", agent.state) } else { agent.state.clone() },
        agent.live_tasks.to_string(),
        agent.total.text(),
        agent.used.amounts().to_string(),
        agent.offered.amounts().to_string(),
        agent.held.amounts().to_string(),
        agent.load.as_ref().map(|it| format!("cpu:{:.2};mem:{:.0}%", it.cpu, it.memory * 100.0)).unwrap_or_default(),
        agent.isolation.iter().chain(enforced.as_ref()).cloned().collect::<Vec<_>>().join(":"),
        agent.version.clone().unwrap_or_default(),
        attributes.join(";"),
    ]
}

#[cfg(test)]
mod tests {
    use apportion_proto::convert::{write_attributes, write_resources};
    use apportion_proto::v1::{self, AgentState};
    use serde_json::json;

    use super::*;

    #[test]
    fn the_table_says_when_an_agent_in_the_books_is_disconnected() {
        let cell = |state| row(&Agent::read(v1::Agent { state, ..Default::default() }).unwrap())[2].clone();
        let states = [AgentState::Draining.into(), AgentState::Gone.into(), 99];
        assert_eq!(states.map(cell), ["draining,disconnected", "gone", "unknown,disconnected"]);
    }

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
