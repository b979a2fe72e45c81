//! Descriptions that stay cheap in a large cluster, because only what is shown is described.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use apportion_types::{JobState, Quantity, Role, TaskState};

use super::selection::AnyTask;
use crate::ledger::Bundle;
use crate::{AgentSpec, AgentState, JobInfo, Launch, OfferInfo, SubmittedJob, TaskInfo, View};

/// Some rows of a list.
#[derive(Debug, Clone)]
pub struct Excerpt<T> {
    pub items: Vec<T>,
    /// The length of the whole list.
    pub matching: usize,
}

/// How much of one resource is taken on one agent.
#[derive(Debug, Clone)]
pub struct AgentLoad {
    pub spec: Arc<AgentSpec>,
    pub state: AgentState,
    pub connected: bool,
    pub total: Quantity,
    pub used: Quantity,
    pub offered: Quantity,
}

impl<K: Ord, S> Excerpt<(K, S)> {
    /// These rows of `all`, as sorted by key. It orders none that come after them.
    pub(super) fn keyed(all: impl Iterator<Item = (K, S)>, rows: Range<usize>) -> Self {
        let mut items: Vec<_> = all.collect();
        let matching = items.len();
        if matching > rows.end {
            items.select_nth_unstable_by(rows.end, |a, b| a.0.cmp(&b.0));
            items.truncate(rows.end);
        }
        items.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        items.drain(..rows.start.min(items.len()));
        Self { items, matching }
    }

    pub(super) fn describe<T>(self, describe: impl Fn(S) -> T) -> Excerpt<T> {
        Excerpt { items: self.items.into_iter().map(|(_, source)| describe(source)).collect(), matching: self.matching }
    }
}

impl View<'_> {
    /// Every agent, in no order. Those that are out of the books have nothing.
    pub fn agent_loads(&self, resource: &str) -> Vec<AgentLoad> {
        let resource = self.catalog.find_resource(resource);
        let amount = |bundle: &Bundle| resource.map_or(0, |resource| bundle.amount_of(resource));
        let present = self.agents.iter().map(|(id, agent)| {
            let placeholders = agent.details.placeholders.iter().map(|&it| &*self.placeholders[it].bundle);
            let held: i64 = placeholders.chain(agent.details.operations.values().map(|it| &it.input)).map(amount).sum();
            let offered: i64 = agent.offers.iter().map(|&offer| amount(&self.offers[offer].bundle)).sum();
            let total = amount(&agent.details.total);
            // What is left is what tasks use, which spares a walk over all of them.
            let used = total - amount(&agent.free) - amount(&self.shared_on(id)) - offered - held;
            let [total, used, offered] = [total, used, offered].map(Quantity::from_thousandths);
            let (spec, state, connected) = (agent.spec.clone(), agent.state(), agent.is_connected());
            AgentLoad { spec, state, connected, total, used, offered }
        });
        let absent = self.absentees.iter().map(|(spec, state)| {
            let [total, used, offered] = Default::default();
            AgentLoad { spec: spec.clone(), state, connected: false, total, used, offered }
        });
        present.chain(absent).collect()
    }

    /// Live jobs and then ended ones, the newest of each first.
    pub fn browse_jobs(&self, rows: Range<usize>, keep: impl Fn(&SubmittedJob, JobState) -> bool) -> Excerpt<JobInfo> {
        let jobs = self.jobs.values().filter(|job| keep(&job.spec, job.state));
        let keyed = jobs.map(|job| ((job.state.has_ended(), Reverse(job.spec.serial)), job));
        Excerpt::keyed(keyed, rows).describe(|job| self.job_info(job))
    }

    /// Live tasks and then ended ones, the newest of each first.
    pub fn browse_tasks(&self, rows: Range<usize>, keep: impl Fn(&Launch, TaskState) -> bool) -> Excerpt<TaskInfo> {
        let tasks = self.all_tasks().filter(|task| keep(task.launch(), task.state()));
        let keyed = tasks.map(|task| ((task.state().is_terminal(), Reverse(task.launch().id)), task));
        Excerpt::keyed(keyed, rows).describe(AnyTask::info)
    }

    /// Outstanding offers, oldest first. `keep` is given an offer's framework, role and agent.
    pub fn browse_offers(
        &self,
        rows: Range<usize>,
        keep: impl Fn(&str, &Role, &AgentSpec) -> bool,
    ) -> Excerpt<OfferInfo> {
        let offers = self.offers.iter().filter(|(_, offer)| {
            let account = &self.accounts[offer.account];
            let framework = &self.frameworks[account.framework].id;
            keep(framework, &self.roles[account.role].name, &self.agents[offer.agent].spec)
        });
        Excerpt::keyed(offers.map(|(id, offer)| (offer.serial, id)), rows).describe(|id| self.offer_info(id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_has_its_rows_of_the_sorted_list() {
        for (start, end) in (0..8).flat_map(|end| (0..=end).map(move |start| (start, end))) {
            let all = [4, 0, 5, 2, 1, 3].into_iter().map(|key| (key, key));
            let excerpt = Excerpt::keyed(all, start..end).describe(|key| key);
            assert_eq!((excerpt.items, excerpt.matching), (Vec::from_iter(start..end.min(6)), 6));
        }
    }
}
