//! What the host has said of requests and agents, as far as it takes to put questions to the placer.

use std::collections::{BTreeMap, BTreeSet};

use apportion_abi::wire::{Change, Removal, ResourceKind, Rows, Subject};
use apportion_abi::{GangRule, Topics, UNIT, Update, headers};

/// Amounts by pool.
type Lots = Vec<(u32, i64)>;

#[derive(Default)]
pub(crate) struct Roster {
    /// Whether each request is a gang.
    requests: Vec<Option<bool>>,
    rules: BTreeMap<u32, GangRule>,
    entangled: BTreeSet<u32>,
    avoided: BTreeMap<u32, Vec<u32>>,
    /// Each placeholder's request.
    holders: BTreeMap<u32, u32>,
    /// By request and placeholder, the agent and whether it is full.
    placeholders: BTreeMap<(u32, u32), (u32, bool)>,
    /// What each agent has, by pool. One that is not active has `None`.
    totals: Vec<Option<Lots>>,
    /// Each running task's agent and what it holds. It is kept only for a reclaimer that may preempt.
    tasks: Option<Vec<Option<(u32, Lots)>>>,
    resources: u32,
    gpus: BTreeSet<u32>,
    gpu_pools: BTreeSet<u32>,
}

fn slot<T>(list: &mut Vec<Option<T>>, id: u32) -> &mut Option<T> {
    list.resize_with(list.len().max(id as usize + 1), || None);
    &mut list[id as usize]
}

impl Roster {
    pub(crate) const TOPICS: Topics = Topics::REQUESTS.union(Topics::WAITING);

    pub(crate) fn track_tasks(&mut self) {
        self.tasks = Some(Vec::new());
    }

    #[inline]
    pub(crate) fn note(&mut self, update: &Update) {
        match update {
            Update::Change(change) => self.note_change(change),
            Update::Rule(rule) => drop(self.rules.insert(rule.request, GangRule::clone(rule))),
            Update::Entangled(requests) => self.entangled.extend(requests),
            Update::Facts(_) => {}
        }
    }

    fn note_change(&mut self, change: &Change) {
        match change {
            Change::Removed(Removal {
                subject: subject @ (Subject::Request | Subject::Placeholder | Subject::Agent),
                ids,
            }) => {
                ids.iter().for_each(|&id| self.remove(*subject, id));
            }
            Change::Removed(Removal { subject: Subject::Task, ids }) => {
                self.tasks.iter_mut().for_each(|tasks| ids.iter().for_each(|&id| *slot(tasks, id) = None));
            }
            Change::Tasks(rows) => {
                let Some(tasks) = &mut self.tasks else { return };
                for (headers::Task { task, agent, fate, .. }, row) in rows.read() {
                    *slot(tasks, task.0) = (fate == 0).then(|| (agent.0, row.pairs().collect()));
                }
            }
            Change::Requests(all) => all.iter().for_each(|it| *slot(&mut self.requests, it.id) = Some(it.gang)),
            Change::Resources(all) => {
                self.resources = all.iter().fold(self.resources, |count, it| count.max(it.id + 1));
                self.gpus.extend(all.iter().filter(|it| it.kind == ResourceKind::Devices).map(|it| it.id));
            }
            Change::Pools(all) => {
                all.iter().for_each(|pool| _ = self.gpu_pools.remove(&pool.id));
                self.gpu_pools.extend(all.iter().filter(|pool| self.gpus.contains(&pool.resource)).map(|pool| pool.id));
            }
            // An agent's total always follows its description.
            Change::Agents(all) => all.iter().for_each(|it| *slot(&mut self.totals, it.id) = it.active.then(Vec::new)),
            Change::Totals(rows) => {
                for row in rows.iter::<1>() {
                    slot(&mut self.totals, row.id(0)).iter_mut().for_each(|total| *total = row.pairs().collect());
                }
            }
            Change::Avoided(rows) => {
                self.avoided
                    .extend(rows.iter::<1>().map(|row| (row.id(0), row.pairs::<u32>().map(|it| it.0).collect())));
            }
            Change::Placeholders(rows) => {
                for (headers::Placeholder { placeholder, request, agent, is_full, .. }, _) in rows.read() {
                    self.holders.insert(placeholder.0, request.0);
                    self.placeholders.insert((request.0, placeholder.0), (agent.0, is_full));
                }
            }
            _ => {}
        }
    }

    #[inline]
    fn remove(&mut self, subject: Subject, id: u32) {
        match subject {
            Subject::Request => {
                self.entangled.remove(&id);
                drop((slot(&mut self.requests, id).take(), self.rules.remove(&id), self.avoided.remove(&id)))
            }
            Subject::Agent => *slot(&mut self.totals, id) = None,
            _ => drop(self.holders.remove(&id).map(|request| self.placeholders.remove(&(request, id)))),
        }
    }

    /// `None` if there is no such request.
    #[inline]
    pub(crate) fn is_gang(&self, request: u32) -> Option<bool> {
        self.requests.get(request as usize).copied().flatten()
    }

    pub(crate) fn has_resource(&self, resource: u32) -> bool {
        resource < self.resources
    }

    pub(crate) fn rule(&self, request: u32) -> Option<&GangRule> {
        self.rules.get(&request)
    }

    #[inline]
    pub(crate) fn is_entangled(&self, request: u32) -> bool {
        self.entangled.contains(&request)
    }

    pub(crate) fn avoided(&self, request: u32) -> &[u32] {
        self.avoided.get(&request).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn has_placeholders(&self) -> bool {
        !self.holders.is_empty()
    }

    /// The agent of each of a request's placeholders, and whether it is full.
    pub(crate) fn placeholders(&self, request: u32) -> impl Iterator<Item = (u32, bool)> {
        self.placeholders.range((request, 0)..=(request, u32::MAX)).map(|(_, &placeholder)| placeholder)
    }

    pub(crate) fn is_active(&self, agent: u32) -> bool {
        self.totals.get(agent as usize).is_some_and(Option::is_some)
    }

    pub(crate) fn active_agents(&self) -> impl Iterator<Item = u32> {
        (0..self.totals.len() as u32).filter(|&agent| self.is_active(agent))
    }

    /// Describes these agents as if nothing were left on them but the tasks that are neither `victims` nor doomed.
    pub(crate) fn vacated(&self, agents: &[u32], victims: &BTreeSet<u32>) -> Change {
        let total = |agent: u32| Some((agent, self.totals.get(agent as usize)?.clone()?));
        let mut rooms = BTreeMap::from_iter(agents.iter().copied().filter_map(total));
        let tasks = (0..).zip(self.tasks.iter().flatten()).filter(|(id, _)| !victims.contains(id));
        for (agent, lots) in tasks.filter_map(|(_, task)| task.as_ref()) {
            for (pool, free) in rooms.get_mut(agent).into_iter().flatten() {
                *free = (*free - lots.iter().find(|lot| lot.0 == *pool).map_or(0, |lot| lot.1)).max(0);
            }
        }
        let mut free = Rows::new(1);
        rooms.into_iter().for_each(|(agent, room)| free.push([agent.into()], room));
        Change::Free(free)
    }

    /// Describes these agents as if nothing ran on them.
    pub(crate) fn emptied(&self, agents: &[u32]) -> [Change; 2] {
        let (mut free, mut devices) = (Rows::new(1), Rows::new(1));
        for (agent, total) in agents.iter().filter_map(|&id| Some((id, self.totals.get(id as usize)?.as_ref()?))) {
            let gpus = total.iter().filter(|(pool, _)| self.gpu_pools.contains(pool));
            free.push([agent.into()], total.iter().copied());
            devices
                .push([agent.into()], gpus.flat_map(|&(pool, amount)| (0..amount / UNIT).map(move |_| (pool, UNIT))));
        }
        [Change::Free(free), Change::Devices(devices)]
    }
}
