//! Descriptions that stay cheap in a large cluster, because only what is shown is described.

use std::cmp::Reverse;
use std::sync::Arc;

use apportion_types::{JobState, Quantity, Role, TaskState};

use crate::ledger::Bundle;
use crate::tasks::{Task, UnreachableTask};
use crate::{AgentSpec, AgentState, JobInfo, Launch, OfferInfo, SubmittedJob, TaskInfo, View};

/// The start of a list.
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

impl<T> Excerpt<T> {
    /// Orders no more of `all` than it keeps.
    pub(crate) fn lowest<K: Ord + Copy, S>(
        all: impl Iterator<Item = (K, S)>,
        limit: usize,
        describe: impl Fn(S) -> T,
    ) -> Self {
        let mut all: Vec<_> = all.collect();
        let matching = all.len();
        if matching > limit {
            all.select_nth_unstable_by_key(limit, |(key, _)| *key);
            all.truncate(limit);
        }
        all.sort_unstable_by_key(|(key, _)| *key);
        Self { items: all.into_iter().map(|(_, source)| describe(source)).collect(), matching }
    }
}

enum AnyTask<'a> {
    Live(&'a Task),
    Unreachable(&'a UnreachableTask),
    Ended(&'a TaskInfo),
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
    pub fn browse_jobs(&self, limit: usize, keep: impl Fn(&SubmittedJob, JobState) -> bool) -> Excerpt<JobInfo> {
        let jobs = self.jobs.values().filter(|job| keep(&job.spec, job.state));
        let keyed = jobs.map(|job| ((job.state.has_ended(), Reverse(job.spec.serial)), job));
        Excerpt::lowest(keyed, limit, |job| self.job_info(job))
    }

    /// Live tasks and then ended ones, the newest of each first.
    pub fn browse_tasks(&self, limit: usize, keep: impl Fn(&Launch, TaskState) -> bool) -> Excerpt<TaskInfo> {
        let live = self.tasks.values().filter(|task| keep(&task.launch, *task.state));
        let live = live.map(|task| ((false, Reverse(task.launch.id)), AnyTask::Live(task)));
        let ended = self.tasks.ended().iter().filter(|task| keep(&task.launch, task.state));
        let ended = ended.map(|task| ((true, Reverse(task.launch.id)), AnyTask::Ended(task)));
        let away = self.tasks.unreachable().filter(|task| keep(&task.launch, TaskState::Unreachable));
        let away = away.map(|task| ((false, Reverse(task.launch.id)), AnyTask::Unreachable(task)));
        Excerpt::lowest(live.chain(away).chain(ended), limit, |task| match task {
            AnyTask::Unreachable(task) => task.info(),
            AnyTask::Live(task) => task.info(),
            AnyTask::Ended(info) => info.clone(),
        })
    }

    /// Outstanding offers, oldest first. `keep` is given an offer's framework, role and agent.
    pub fn browse_offers(&self, limit: usize, keep: impl Fn(&str, &Role, &AgentSpec) -> bool) -> Excerpt<OfferInfo> {
        let offers = self.offers.iter().filter(|(_, offer)| {
            let account = &self.accounts[offer.account];
            let framework = &self.frameworks[account.framework].id;
            keep(framework, &self.roles[account.role].name, &self.agents[offer.agent].spec)
        });
        Excerpt::lowest(offers.map(|(id, offer)| (offer.serial, id)), limit, |id| self.offer_info(id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_is_the_start_of_the_sorted_list() {
        for limit in 0..8 {
            let excerpt = Excerpt::lowest([4, 0, 5, 2, 1, 3].into_iter().map(|key| (key, key)), limit, |key| key);
            assert_eq!((excerpt.items, excerpt.matching), (Vec::from_iter(0..limit.min(6)), 6));
        }
    }
}
