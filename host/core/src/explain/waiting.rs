//! All that bears on one request or one open demand.

use apportion_abi::{AccountId, RequestId};

use super::agents::Waiter;
use super::quota::Needs;
use super::{Finding, ServingOrder};
use crate::{Cause, View};

impl View<'_> {
    pub(crate) fn explain_request(&self, id: RequestId, order: &ServingOrder) -> Vec<Finding> {
        let verdict = self.verdict_on(id);
        let opening = verdict.map(|it| self.without_vain_advice(self.verdict_finding(it), id));
        let opening = opening.or_else(|| self.why_impossible(id).is_none().then(undecided));
        opening.into_iter().chain(self.facts_of_request(id, verdict.map(|it| &it.cause), order)).collect()
    }

    /// Getting ahead of another job is no remedy for one that could not start even as the first.
    pub(super) fn without_vain_advice(&self, reason: Finding, id: RequestId) -> Finding {
        let role = self.accounts[self.requests[id].account].role;
        let is_vain = self.why_impossible(id).is_some() || self.is_beyond_limit(role, self.quota_needs_of(id));
        if is_vain { reason.without_advice() } else { reason }
    }

    fn quota_needs_of(&self, id: RequestId) -> Needs<'_> {
        let request = &self.requests[id];
        Needs { size: &self.shapes.all[request.shape].size, tasks: *request.waiting, is_gang: request.origin.gang }
    }

    /// What the ledger has to add to a policy's `cause`.
    pub(super) fn facts_of_request(&self, id: RequestId, cause: Option<&Cause>, order: &ServingOrder) -> Vec<Finding> {
        let (role, needs) = (self.accounts[self.requests[id].account].role, self.quota_needs_of(id));
        let impossible = self.why_impossible(id);

        let mut findings = Vec::from_iter(impossible.as_ref().map(|cause| self.impossibility_finding(cause)));
        findings.extend(self.limit_findings(role, Some(needs), cause));
        findings.extend(self.headroom_findings(role, Some(needs), cause));
        findings.extend(self.holding_findings(id));
        let is_preempting = self.why_waiting(id) == Some(Cause::Preempting);
        let declined = self.why_not_preempting(id).filter(|_| !is_preempting && impossible.is_none());
        findings.extend(declined.map(|it| Finding { code: "not_preempting", ..self.verdict_finding(it) }));
        findings.extend(relevant(self.agent_findings(Waiter::Request(id)), cause));
        if impossible.is_none() && !self.is_beyond_limit(role, needs) {
            findings.extend(self.order_findings(role, Some(id), order));
        }
        if impossible.is_none() {
            self.add_cure(&mut findings, id, cause, order);
        }
        findings
    }

    pub(super) fn explain_open_demand(&self, id: AccountId, order: &ServingOrder) -> Vec<Finding> {
        let account = &self.accounts[id];
        let verdict = account.reason.as_ref().or(self.general_reason.as_ref()).map(|it| &*it.verdict);
        let cause = verdict.map(|it| &it.cause);

        let mut findings = Vec::from_iter(verdict.map(|it| self.verdict_finding(it)));
        if self.agents.len() == 0 {
            findings.push(self.impossibility_finding(&Cause::NoAgents));
        }
        findings.extend(self.limit_findings(account.role, None, cause));
        findings.extend(self.headroom_findings(account.role, None, cause));
        findings.extend(relevant(self.agent_findings(Waiter::Open(id)), cause));
        findings.extend(self.order_findings(account.role, None, order));
        findings
    }
}

/// More room is no remedy for what has some already, and is held back by a limit or by its place in line.
fn relevant(agents: Vec<Finding>, cause: Option<&Cause>) -> Vec<Finding> {
    let is_held_back = matches!(cause, Some(Cause::Limit { .. } | Cause::Behind(_)));
    if is_held_back && agents.iter().any(|it| it.code == "agents_with_room") {
        return agents.into_iter().map(Finding::without_advice).collect();
    }
    agents
}

fn undecided() -> Finding {
    Finding::new("no_reason", "The policies have given no reason for its wait.")
}
