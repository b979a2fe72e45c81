//! Agents that have the same vacancy, and which such groups are new.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};

use apportion_abi::{AgentId, Amounts, ResourceId, UNIT};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{Agent, Cluster, Slots};

/// What is free on an agent, as it is or as a task would leave it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Vacancy {
    /// See [`Scoring::class`](crate::Scoring::class).
    pub class: u64,
    /// Reservations included, whoever they are for.
    pub free: Amounts,
    /// What is free of each GPU.
    pub devices: SmallVec<[i64; 8]>,
}

impl Vacancy {
    /// The most `gpus` that one task could have: all the untouched devices, or else a share of one.
    #[inline]
    pub fn largest_gpu_task(&self) -> i64 {
        let untouched = self.devices.iter().filter(|&&free| free == UNIT).count() as i64;
        self.devices.iter().copied().fold(untouched * UNIT, i64::max)
    }

    /// A clone that copies the devices in one go.
    #[inline]
    pub(super) fn copy(&self) -> Self {
        Self { class: self.class, free: self.free.clone(), devices: SmallVec::from_slice(&self.devices) }
    }

    fn is_of(&self, agent: &Agent, class: u64) -> bool {
        self.class == class
            && self.free == agent.free().amounts()
            && self.devices.iter().copied().eq(agent.devices().iter().map(|device| device.free))
    }
}

impl Hash for Vacancy {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.class.hash(state);
        self.free.iter().for_each(|(_, amount)| amount.hash(state));
        self.devices.iter().for_each(|free| free.hash(state));
    }
}

/// A group as it was at one time. The group has a new version when it gains an agent that comes before all its
/// others, and has none once it is empty.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version {
    /// Rises with each new version of any group, from 1.
    stamp: u64,
    index: u32,
}

#[derive(Default)]
pub(super) struct Group {
    pub(super) agents: BTreeSet<AgentId>,
    pub(super) vacancy: Vacancy,
    /// What the vacancy is worth, once somebody has needed to know.
    pub(super) value: OnceCell<f64>,
}

#[derive(Default)]
pub(super) struct Groups {
    groups: Vec<Group>,
    /// The stamp of each group's current version, or 0. They are apart so that a look at many touches little memory.
    stamps: Vec<u64>,
    unused: Vec<u32>,
    by_vacancy: FxHashMap<Vacancy, u32>,
    group_of: Slots<AgentId, u32>,
    /// Every current version and some former ones, oldest first, each with the most that one task could have there.
    log: Vec<(Version, Amounts)>,
    last_stamp: u64,
}

impl Groups {
    /// The group, if `version` is its current one.
    #[inline]
    pub(super) fn get(&self, version: Version) -> Option<&Group> {
        (self.stamps[version.index as usize] == version.stamp).then(|| &self.groups[version.index as usize])
    }

    pub(super) fn last_stamp(&self) -> u64 {
        self.last_stamp
    }

    /// The groups whose version is later than `stamp`, and whose vacancy has room for a task of `size`.
    #[inline]
    pub(super) fn since(&self, stamp: u64, size: &Amounts) -> impl Iterator<Item = (Version, &Group)> {
        let later = self.log.iter().rev().take_while(move |(version, _)| version.stamp > stamp);
        later.filter(|(_, room)| room.covers(size)).filter_map(|&(version, _)| Some((version, self.get(version)?)))
    }

    /// Forgets all values and looks at every agent again, for when changes may have been missed.
    pub(super) fn review(&mut self, cluster: &Cluster, class: impl Fn(AgentId) -> u64) {
        self.groups.iter_mut().for_each(|group| group.value = OnceCell::new());
        let gone = self.group_of.iter().map(|(id, _)| id).filter(|&id| cluster.agents().get(id).is_none());
        for id in gone.collect::<Vec<_>>().into_iter().chain(cluster.agents().iter().map(|(id, _)| id)) {
            self.update(cluster, id, &class);
        }
        self.trim_log();
    }

    /// Moves an agent to the group of its vacancy. One that has gone or has nothing free is in no group.
    pub(super) fn update(&mut self, cluster: &Cluster, id: AgentId, class: impl Fn(AgentId) -> u64) {
        let agent = cluster.agents().get(id).filter(|agent| !agent.free().is_empty()).map(|agent| (agent, class(id)));
        if let Some(&index) = self.group_of.get(id) {
            if agent.is_some_and(|(agent, class)| self.groups[index as usize].vacancy.is_of(agent, class)) {
                return;
            }
            self.leave(id, index);
        }
        if let Some((agent, class)) = agent {
            let devices = agent.devices().iter().map(|device| device.free).collect();
            self.join(id, Vacancy { class, free: agent.free().amounts(), devices }, cluster.gpus());
        }
    }

    fn leave(&mut self, id: AgentId, index: u32) {
        self.group_of.remove(id);
        let group = &mut self.groups[index as usize];
        group.agents.remove(&id);
        if group.agents.is_empty() {
            self.by_vacancy.remove(&group.vacancy);
            self.stamps[index as usize] = 0;
            self.unused.push(index);
        }
    }

    fn join(&mut self, id: AgentId, vacancy: Vacancy, gpus: Option<ResourceId>) {
        let index = *self.by_vacancy.entry(vacancy).or_insert_with_key(|vacancy| {
            let index = self.unused.pop().unwrap_or_else(|| {
                self.groups.push(Group::default());
                self.stamps.push(0);
                self.groups.len() as u32 - 1
            });
            let group = &mut self.groups[index as usize];
            (group.vacancy, group.value) = (vacancy.copy(), OnceCell::new());
            index
        });
        *self.group_of.slot(id) = Some(index);
        let group = &mut self.groups[index as usize];
        group.agents.insert(id);
        if group.agents.first() == Some(&id) {
            let mut room = group.vacancy.free.clone();
            if let Some(gpus) = gpus {
                room[gpus] = room[gpus].min(group.vacancy.largest_gpu_task());
            }
            self.last_stamp += 1;
            self.stamps[index as usize] = self.last_stamp;
            self.log.push((Version { stamp: self.last_stamp, index }, room));
            if self.log.len() > 2 * self.by_vacancy.len() {
                self.trim_log();
            }
        }
    }

    fn trim_log(&mut self) {
        self.log.retain(|(version, _)| self.stamps[version.index as usize] == version.stamp);
    }
}
