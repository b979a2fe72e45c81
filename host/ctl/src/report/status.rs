use anyhow::Result;
use apportion_proto::v1;
use serde::Serialize;

use super::cells::{elapsed, optional};
use super::non_empty;
use crate::amounts::Amounts;
use crate::master::Options;
use crate::output::{Table, escape};

#[derive(Serialize)]
struct Status {
    version: String,
    started_at: f64,
    agents: u64,
    disconnected_agents: u64,
    frameworks: u64,
    offers: u64,
    live_jobs: u64,
    live_tasks: u64,
    waiting_tasks: u64,
    rounds: u64,
    total: Amounts,
    used: Amounts,
    offered: Amounts,
    policies: Vec<Policy>,
}

#[derive(Serialize)]
struct Policy {
    kind: String,
    name: String,
    version: String,
    digest: String,
    settings: serde_json::Map<String, serde_json::Value>,
    faults: u64,
    last_fault: Option<String>,
}

pub(crate) async fn show(options: &Options) -> Result<()> {
    let master = options.connect().await?;
    let status = master.answer(master.client().get_status(v1::GetStatusRequest {})).await?;
    options.print(&Status::from(status), text)
}

fn text(status: &Status) -> String {
    let Status { agents, frameworks, offers, live_jobs, live_tasks, waiting_tasks, total, used, offered, .. } = status;
    let (version, uptime) = (escape(&status.version), elapsed(status.started_at, None));
    let agents = match status.disconnected_agents {
        0 => agents.to_string(),
        away => format!("{agents} ({away} disconnected)"),
    };
    let resources = Table::new(["RESOURCE", "TOTAL", "USED", "OFFERED"]).align_right(1..4).with_rows(
        total.0.iter().map(|(name, total)| {
            [name.clone(), total.to_string(), used.get(name).to_string(), offered.get(name).to_string()]
        }),
    );
    let resources = resources.or_if_empty("No resources yet. Add some with `apportion agent`.");
    let policies = Table::new(["POLICY", "NAME", "VERSION", "FAULTS", "LAST FAULT"])
        .align_right([3])
        .with_rows(status.policies.iter().map(Policy::row));
    format!(
        "Master      {version}, up {uptime}\n\
         Agents      {agents}\n\
         Frameworks  {frameworks}\n\
         Offers      {offers}\n\
         Jobs        {live_jobs} live\n\
         Tasks       {live_tasks} live, {waiting_tasks} waiting\n\
         \n{resources}\n\n{policies}"
    )
}

impl From<v1::ClusterStatus> for Status {
    fn from(status: v1::ClusterStatus) -> Self {
        Self {
            version: status.version,
            started_at: status.started_at,
            agents: status.agents,
            disconnected_agents: status.disconnected_agents,
            frameworks: status.frameworks,
            offers: status.offers,
            live_jobs: status.live_jobs,
            live_tasks: status.live_tasks,
            waiting_tasks: status.waiting_tasks,
            rounds: status.rounds,
            total: Amounts(status.total),
            used: Amounts(status.used),
            offered: Amounts(status.offered),
            policies: status.policies.into_iter().map(Policy::from).collect(),
        }
    }
}

impl From<v1::Policy> for Policy {
    fn from(policy: v1::Policy) -> Self {
        Self {
            kind: policy.kind,
            name: policy.name,
            version: policy.version,
            digest: policy.digest,
            settings: serde_json::from_str(&policy.settings).unwrap_or_default(),
            faults: policy.faults,
            last_fault: non_empty(policy.last_fault),
        }
    }
}

impl Policy {
    fn row(&self) -> [String; 5] {
        let last_fault = optional(self.last_fault.as_ref());
        [self.kind.clone(), self.name.clone(), self.version.clone(), self.faults.to_string(), last_fault]
    }
}
