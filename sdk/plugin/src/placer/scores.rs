//! Finding the cheapest agent for a task, while scoring each distinct state of an agent only once.

use std::collections::BTreeSet;

use apportion_abi::{AgentId, Amounts, ResourceId, UNIT};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{Cluster, Pick, Placing, Slots};

/// With more costs than this, which take 16 MiB, all are forgotten.
const MAX_CELLS: usize = 1 << 20;
/// What a size costs to remember, in cells, besides its costs.
const CELLS_PER_SIZE: usize = 16;

/// What is free on an agent, as it is or as a task would leave it.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Vacancy {
    /// See [`Scoring::class`].
    pub class: u64,
    /// Reservations included, whoever they are for.
    pub free: Amounts,
    /// What is free of each GPU.
    pub devices: SmallVec<[i64; 8]>,
}

/// How [`Scores`] compares agents. The same question must get the same answer until it is reset.
pub trait Scoring {
    /// Whether [`Scoring::value`] depends on which GPU a share takes. If not, it takes the fullest.
    const PICKS_DEVICES: bool = true;

    /// Tells apart agents that are worth different things even with the same resources free.
    fn class(&self, _cluster: &Cluster, _agent: AgentId) -> u64 {
        0
    }

    /// Any measure of a vacancy.
    fn value(&self, vacancy: &Vacancy) -> f64;

    /// What it costs to turn a vacancy of one value into one of another.
    fn cost(&self, before: f64, after: f64) -> f64 {
        after - before
    }
}

/// The agents, grouped by vacancy, with what each size of task costs in each group.
#[derive(Default)]
pub struct Scores {
    is_filled: bool,
    groups: Vec<Group>,
    unused: Vec<usize>,
    by_vacancy: FxHashMap<VacancyKey, usize>,
    group_of: Slots<AgentId, usize>,
    last_stamp: u32,
    /// By size, and then by group.
    costs: FxHashMap<AmountsKey, Vec<Cell>>,
    cells: usize,
}

type AmountsKey = SmallVec<[(ResourceId, i64); 4]>;
type VacancyKey = (u64, AmountsKey, SmallVec<[i64; 8]>);

#[derive(Default)]
struct Group {
    /// Tells its cells from those of earlier groups in the same place.
    stamp: u32,
    agents: BTreeSet<AgentId>,
    value: f64,
    vacancy: Box<Vacancy>,
}

#[derive(Clone, Copy, Default)]
struct Cell {
    stamp: u32,
    /// The GPU that a share should take.
    device: Option<u8>,
    /// Infinite if the task does not fit.
    cost: f64,
}

impl Scores {
    /// Forgets every score, for when the scoring has changed.
    pub fn reset(&mut self) {
        *self = Self::default();
    }

    /// The cheapest agent that the task fits, and among equals the one with the lowest id. It must be
    /// called for every task, or else be reset.
    pub fn cheapest(&mut self, task: &Placing<'_>, scoring: &impl Scoring) -> Pick {
        self.catch_up(task, scoring);
        let size = &task.shape().size;
        let cells = self.costs.entry(size.iter().collect()).or_insert_with(|| {
            self.cells += CELLS_PER_SIZE;
            Vec::new()
        });
        self.cells += self.groups.len() - cells.len();
        cells.resize(self.groups.len(), Cell::default());

        let mut best: Option<(Cell, AgentId)> = None;
        for (group, cell) in self.groups.iter().zip(cells).filter(|(group, _)| !group.agents.is_empty()) {
            if cell.stamp != group.stamp {
                *cell = group.price(size, task.cluster.gpus(), scoring);
            }
            if cell.cost <= best.map_or(f64::MAX, |(best, _)| best.cost) {
                let rival = best.filter(|(best, _)| best.cost == cell.cost).map(|(_, agent)| agent);
                let mut agents = group.agents.iter().take_while(|&&agent| rival.is_none_or(|rival| agent < rival));
                best = agents.find(|&&agent| task.fits(agent)).map(|&agent| (*cell, agent)).or(best);
            }
        }
        match best {
            Some((Cell { device: Some(device), .. }, agent)) if task.fits_on(agent, 1 << device) => {
                Pick::Devices(agent, 1 << device)
            }
            best => best.map(|(_, agent)| agent).into(),
        }
    }

    fn catch_up(&mut self, task: &Placing<'_>, scoring: &impl Scoring) {
        if self.cells > MAX_CELLS {
            (self.costs, self.cells) = Default::default();
        }
        if self.last_stamp > u32::MAX / 2 {
            self.reset();
        }
        if std::mem::replace(&mut self.is_filled, true) {
            task.changes.agents.iter().for_each(|&id| self.regroup(task.cluster, id, scoring));
        } else {
            task.cluster.agents().iter().for_each(|(id, _)| self.regroup(task.cluster, id, scoring));
        }
    }

    fn regroup(&mut self, cluster: &Cluster, id: AgentId, scoring: &impl Scoring) {
        let former = self.group_of.remove(id);
        if let Some(agent) = cluster.agents().get(id).filter(|agent| !agent.free().is_empty()) {
            let devices = agent.devices().iter().map(|device| device.free).collect();
            let vacancy = Vacancy { class: scoring.class(cluster, id), free: agent.free().amounts(), devices };
            let index = self.find_or_add(vacancy, scoring);
            self.groups[index].agents.insert(id);
            *self.group_of.slot(id) = Some(index);
        }
        if let Some(index) = former.filter(|former| self.group_of.get(id) != Some(former)) {
            let group = &mut self.groups[index];
            group.agents.remove(&id);
            if group.agents.is_empty() {
                self.by_vacancy.remove(&group.vacancy.key());
                self.unused.push(index);
            }
        }
    }

    fn find_or_add(&mut self, vacancy: Vacancy, scoring: &impl Scoring) -> usize {
        *self.by_vacancy.entry(vacancy.key()).or_insert_with(|| {
            let index = self.unused.pop().unwrap_or_else(|| {
                self.groups.push(Group::default());
                self.groups.len() - 1
            });
            self.last_stamp += 1;
            let group = &mut self.groups[index];
            (group.stamp, group.value) = (self.last_stamp, scoring.value(&vacancy));
            *group.vacancy = vacancy;
            index
        })
    }
}

impl Group {
    fn price<S: Scoring>(&self, size: &Amounts, gpus: Option<ResourceId>, scoring: &S) -> Cell {
        let mut cell = Cell { stamp: self.stamp, device: None, cost: f64::INFINITY };
        let gpus = gpus.map_or(0, |gpus| size[gpus]);
        if !self.vacancy.free.covers(size) || gpus > self.vacancy.largest_gpu_task() {
            return cell;
        }
        let mut after = Vacancy::clone(&self.vacancy);
        after.free -= size;
        if gpus % UNIT == 0 || !S::PICKS_DEVICES {
            let untouched = after.devices.iter_mut().filter(|free| **free == UNIT);
            untouched.take((gpus / UNIT) as usize).for_each(|free| *free = 0);
            return Cell { cost: scoring.cost(self.value, scoring.value(&after)), ..cell };
        }
        let devices = &self.vacancy.devices;
        for (index, &free) in devices.iter().enumerate() {
            if free >= gpus && !devices[..index].contains(&free) {
                after.devices[index] = free - gpus;
                let cost = scoring.cost(self.value, scoring.value(&after));
                after.devices[index] = free;
                if cost < cell.cost {
                    (cell.cost, cell.device) = (cost, Some(index as u8));
                }
            }
        }
        cell
    }
}

impl Vacancy {
    /// The most `gpus` that one task could have: all the untouched devices, or else a share of one.
    pub fn largest_gpu_task(&self) -> i64 {
        let untouched = self.devices.iter().filter(|&&free| free == UNIT).count() as i64;
        self.devices.iter().copied().fold(untouched * UNIT, i64::max)
    }

    fn key(&self) -> VacancyKey {
        (self.class, self.free.iter().collect(), self.devices.clone())
    }
}
