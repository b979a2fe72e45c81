use std::collections::BTreeSet;
use std::iter::once;

use anyhow::Result;
use apportion_proto::v1;
use apportion_views::{Policy, Status};

use super::agents::problem_line;
use super::cells::{elapsed, optional};
use super::policies::{warnings, with_remarks};
use crate::master::Options;
use crate::output::{Table, escape};

pub(crate) async fn show(options: &Options) -> Result<()> {
    let master = options.connect().await?;
    let status = master.answer(master.client().get_status(v1::GetStatusRequest {})).await?;
    options.print(&Status::from(status), text)
}

fn text(status: &Status) -> String {
    let Status { agents, frameworks, offers, live_jobs, live_tasks, waiting_tasks, total, used, offered, held, .. } =
        status;
    let (version, uptime) = (escape(&status.version), elapsed(status.started_at, None));
    let (leader, epoch, store) = (escape(&status.leader), status.epoch, escape(&status.store));
    let cluster = escape(&status.cluster_id);
    let failing = |cause: &String| format!("\n            FAILING, so changes are refused: {}", escape(cause));
    let warning = |text: &String| format!("\n            WARNING: {}", escape(text));
    let (warnings_of_master, filling) =
        (String::from_iter(status.warnings.iter().map(warning)), status.store_warnings.iter().map(warning));
    let failing: String = status.store_failure.iter().map(failing).chain(filling).collect();
    let disconnected = unless_zero(status.disconnected_agents, |count| format!(" ({count} disconnected)"));
    let unreachable = unless_zero(status.unreachable_agents, |count| format!(", and {count} unreachable"));
    let unhealthy = unless_zero(status.unhealthy_agents, |count| {
        let lines = status.agent_problems.iter().map(|it| problem_line(&it.hostname, &it.problem));
        let lines: String = lines.map(|line| format!("\n              {line}")).collect();
        format!("\n            {count} UNHEALTHY, and given no work:{lines}")
    });
    let refused = unless_zero(status.refused_agents, |count| {
        format!("\n            {count} REFUSED, since this may be the wrong store: see the master's log")
    });
    let unknown = unless_zero(status.unknown_offers, |count| format!(" (unknown offers named so far: {count})"));
    let row = |name: &String| once(name.clone()).chain([total, used, offered, held].map(|it| it.get(name).to_string()));
    // Revocable resources can be in use after the estimate of them has fallen to nothing.
    let names: BTreeSet<_> = total.0.keys().chain(used.0.keys()).collect();
    let resources = Table::new(["RESOURCE", "TOTAL", "USED", "OFFERED", "HELD"])
        .align_right(1..5)
        .with_rows(names.into_iter().map(row));
    let advice = if status.warnings.is_empty() { " Add some with `apportion agent`." } else { "" };
    let resources = resources.or_if_empty(&format!("No resources yet.{advice}"));
    let policies = Table::new(["POLICY", "NAME", "VERSION", "FAULTS", "LAST FAULT"])
        .align_right([3])
        .with_rows(status.policies.iter().map(policy_row));
    let policies = with_remarks(policies.to_string(), status.policies.iter().flat_map(warnings));
    format!(
        "Master      {version}, up {uptime}{warnings_of_master}\n\
         Cluster     {cluster}\n\
         Leader      {leader}, epoch {epoch}\n\
         Store       {store}{failing}\n\
         Agents      {agents}{disconnected}{unreachable}{unhealthy}{refused}\n\
         Frameworks  {frameworks}\n\
         Offers      {offers}{unknown}\n\
         Jobs        {live_jobs} live\n\
         Tasks       {live_tasks} live, {waiting_tasks} waiting\n\
         \n{resources}\n\n{policies}"
    )
}

fn unless_zero(count: u64, remark: impl FnOnce(u64) -> String) -> String {
    if count == 0 { String::new() } else { remark(count) }
}

fn policy_row(policy: &Policy) -> [String; 5] {
    let last_fault = optional(policy.last_fault.as_ref());
    [policy.kind.clone(), policy.name.clone(), policy.version.clone(), policy.faults.to_string(), last_fault]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trouble_and_revocable_resources_are_shown() {
        let used = [("cpus[revocable]".into(), 2.0)].into();
        let status =
            v1::ClusterStatus { agents: 3, unreachable_agents: 1, unknown_offers: 7, used, ..Default::default() };
        let text = text(&status.into());
        for part in ["3, and 1 unreachable\n", "so far: 7)\n", "cpus[revocable]      0     2        0     0\n"] {
            assert!(text.contains(part), "{text}");
        }
    }
}
