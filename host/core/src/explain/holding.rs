//! What is neither free nor in use: unanswered offers, and room that placeholders gather.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use apportion_abi::{Amounts, OfferId, RequestId};

use super::words::counted;
use super::{Finding, MAX_LISTED};
use crate::ledger::Bundle;
use crate::{Time, View};

impl View<'_> {
    /// The frameworks that have the most of these offers.
    pub(super) fn sitter_findings(&self, offers: &[OfferId]) -> Vec<Finding> {
        let mut by_framework = BTreeMap::<_, Vec<_>>::new();
        for &id in offers {
            by_framework.entry(self.accounts[self.offers[id].account].framework).or_default().push(id);
        }
        let mut sitters = Vec::from_iter(by_framework);
        sitters.sort_by_key(|(_, offers)| Reverse(offers.len()));
        let findings = sitters.iter().take(MAX_LISTED).map(|(id, offers)| {
            let framework = &self.frameworks[*id];
            let name = if framework.name.is_empty() { String::new() } else { format!(" ({})", *framework.name) };
            let text = format!("The framework {}{name} is sitting on {}.", framework.id, self.describe_offers(offers));
            let remedy = "Have it answer them, or set the master's offers.timeout.";
            Finding::new("offered_to_others", text).remedy(remedy)
        });
        let more = sitters.get(MAX_LISTED..).filter(|rest| !rest.is_empty()).map(|rest| {
            Finding::new("more", format!("Offers are also out to {}.", counted(rest.len(), "more framework")))
        });
        findings.chain(more).collect()
    }

    /// Such as `2 offers of cpus:4 in all, the oldest made 5 s ago`.
    pub(super) fn describe_offers(&self, ids: &[OfferId]) -> String {
        let offers = ids.iter().map(|&id| &self.offers[id]);
        let age = self.time_since(offers.clone().map(|it| it.made_at).min().unwrap_or(self.now));
        let amounts = self.describe_sum(offers.map(|it| &it.bundle));
        match ids.len() {
            1 => format!("1 offer of {amounts}, made {age} ago"),
            count => format!("{count} offers of {amounts} in all, the oldest made {age} ago"),
        }
    }

    fn describe_sum<'a>(&self, bundles: impl Iterator<Item = &'a Bundle>) -> String {
        let sum: Amounts = bundles.flat_map(Bundle::iter).map(|lot| (lot.resource, lot.amount)).collect();
        let sum = self.catalog.quantities_of(sum.iter().filter(|it| it.1 > 0));
        if sum.is_empty() { "nothing".to_owned() } else { sum.to_string() }
    }

    /// A request's placeholders, and the tasks that are being preempted for them.
    pub(super) fn holding_findings(&self, id: RequestId) -> Vec<Finding> {
        let Some(holding) = &self.requests[id].holding else { return Vec::new() };
        let placeholders = holding.unfilled.iter().chain(&holding.full).map(|&it| &self.placeholders[it]);
        let mut findings = Vec::new();
        if let Some(until) = holding.until.filter(|_| placeholders.clone().next().is_some()) {
            let text = format!(
                "Room is being gathered for {} and is complete for {}. It holds {} so far, and gives up in {}.",
                counted(placeholders.clone().count(), "task"),
                holding.full.len(),
                self.describe_sum(placeholders.clone().map(|it| &*it.bundle)),
                self.time_until(until)
            );
            findings.push(Finding::new("gathering", text));
        } else if *self.requests[id].may_hold_from > self.now && *self.requests[id].may_hold_from != Time::NEVER {
            let pause = self.time_until(*self.requests[id].may_hold_from);
            let text = format!("It did not gather its room in time, and may try again in {pause}.");
            findings.push(Finding::new("gathering_paused", text).remedy("Raise the master's placeholders.timeout."));
        }

        let agents: BTreeSet<_> = placeholders.filter(|it| it.preempts && !*it.is_full).map(|it| it.agent).collect();
        let tasks = agents.iter().flat_map(|&agent| self.agents[agent].tasks.values());
        let deadlines: Vec<Time> = tasks.filter_map(|&it| Some(self.tasks[it].preemption.as_ref()?.kill_at)).collect();
        findings.extend(deadlines.iter().max().map(|&last| {
            let (victims, left) = (counted(deadlines.len(), "task"), self.time_until(last));
            let text = format!("To make room, the reclaimer is preempting {victims}, with up to {left} of grace left.");
            Finding::new("preempting", text)
        }));
        findings
    }
}
