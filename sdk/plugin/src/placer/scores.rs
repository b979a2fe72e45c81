//! Finding the cheapest agent for a task, while scoring each distinct state of an agent only once.
//!
//! Each size of task has a heap of the groups of agents that it fits. A task adds the groups that are new since the
//! last of its size, and takes the top. Groups that have gone stay in a heap until they are in the way.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::hash::{Hash, Hasher};

use apportion_abi::{AgentId, Amounts, UNIT};
use rustc_hash::FxHashMap;

use super::groups::{Group, Groups, Vacancy, Version};
use super::rankings::rank_of;
use crate::{Cluster, Pick, Placing};

/// With room for more quotes than this, which take 16 MiB, all are forgotten.
const MAX_QUOTES: usize = (16 << 20) / size_of::<Quote>();
/// What a size costs to remember, in quotes, besides its own.
const QUOTES_PER_SIZE: usize = 8;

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
    is_current: bool,
    groups: Groups,
    by_size: FxHashMap<Size, Quotes>,
    /// The capacity of all the heaps.
    capacity: usize,
}

#[derive(PartialEq, Eq)]
struct Size(Amounts);

impl Hash for Size {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.iter().for_each(|entry| entry.hash(state));
    }
}

/// What one size of task costs wherever it fits.
#[derive(Default)]
struct Quotes {
    heap: BinaryHeap<Quote>,
    /// The stamp of the last group that it has taken in.
    seen: u64,
    /// How many were left when those of former groups were last swept out.
    swept: usize,
}

/// What a task costs in one group. The greatest is the best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Quote {
    cheapness: u64,
    /// No agent of the group comes before this one, which may have left it.
    first: Reverse<AgentId>,
    /// The GPU that a share should take.
    device: Option<u8>,
    group: Version,
}

impl Scores {
    /// Forgets every score, for when the scoring has changed.
    pub fn reset(&mut self) {
        self.is_current = false;
    }

    /// The cheapest agent that the task fits, and among equals the one with the lowest id. It must be
    /// called for every task, or else be reset.
    pub fn cheapest(&mut self, task: &Placing<'_>, scoring: &impl Scoring) -> Pick {
        self.catch_up(task, scoring);
        let quotes = self.by_size.entry(Size(task.shape().size.clone())).or_insert_with(|| {
            self.capacity += QUOTES_PER_SIZE;
            Quotes::default()
        });
        self.capacity -= quotes.heap.capacity();
        quotes.catch_up(&self.groups, task, scoring);
        self.capacity += quotes.heap.capacity();

        let top = quotes.top(&self.groups);
        match top.filter(|top| task.fits(top.first.0)).or_else(|| quotes.best_allowed(&self.groups, task)) {
            Some(Quote { first: Reverse(agent), device: Some(device), .. }) if task.fits_on(agent, 1 << device) => {
                Pick::Devices(agent, 1 << device)
            }
            best => best.map(|quote| quote.first.0).into(),
        }
    }

    fn catch_up(&mut self, task: &Placing<'_>, scoring: &impl Scoring) {
        let class = |agent| scoring.class(task.cluster, agent);
        if !self.is_current || self.capacity > MAX_QUOTES {
            self.by_size.clear();
            self.capacity = 0;
        }
        if std::mem::replace(&mut self.is_current, true) {
            task.changes.agents.iter().for_each(|&id| self.groups.update(task.cluster, id, class));
        } else {
            self.groups.review(task.cluster, class);
        }
    }
}

impl Quotes {
    fn catch_up(&mut self, groups: &Groups, task: &Placing<'_>, scoring: &impl Scoring) {
        let size = &task.shape().size;
        let gpus = task.cluster.gpus().map_or(0, |gpus| size[gpus]);
        self.heap.extend(groups.since(self.seen, size).filter_map(|(version, group)| {
            let (cost, device) = price(group, size, gpus, scoring);
            let first = Reverse(*group.agents.first()?);
            (cost < f64::INFINITY).then(|| Quote { cheapness: rank_of(-cost), first, device, group: version })
        }));
        self.seen = groups.last_stamp();
        if self.heap.len() > 2 * self.swept {
            self.heap.retain(|quote| groups.get(quote.group).is_some());
            self.swept = self.heap.len();
        }
    }

    /// The best quote, with the first agent that its group has now.
    fn top(&mut self, groups: &Groups) -> Option<Quote> {
        loop {
            let mut top = self.heap.peek_mut()?;
            match groups.get(top.group).and_then(|group| group.agents.first()) {
                Some(&first) if first == top.first.0 => return Some(*top),
                Some(&first) => top.first = Reverse(first),
                None => _ = PeekMut::pop(top),
            }
        }
    }

    /// The best quote for a task that constraints, reservations or quota keep off some agents, with the first agent
    /// of the group that it may go on.
    fn best_allowed(&self, groups: &Groups, task: &Placing<'_>) -> Option<Quote> {
        let mut best: Option<Quote> = None;
        for &quote in &self.heap {
            let would_win = |quote: &Quote| best.is_none_or(|best| *quote > best);
            if would_win(&quote)
                && let Some(group) = groups.get(quote.group)
            {
                let quotes = group.agents.iter().map(|&agent| Quote { first: Reverse(agent), ..quote });
                best = quotes.take_while(would_win).find(|quote| task.fits(quote.first.0)).or(best);
            }
        }
        best
    }
}

/// What a task of `size`, which has `gpus` in it, costs in a group that has room for it, and on which GPU.
fn price<S: Scoring>(group: &Group, size: &Amounts, gpus: i64, scoring: &S) -> (f64, Option<u8>) {
    let before = *group.value.get_or_init(|| scoring.value(&group.vacancy));
    let mut after = group.vacancy.copy();
    after.free -= size;
    if gpus % UNIT == 0 || !S::PICKS_DEVICES {
        let untouched = after.devices.iter_mut().filter(|free| **free == UNIT);
        untouched.take((gpus / UNIT) as usize).for_each(|free| *free = 0);
        return (scoring.cost(before, scoring.value(&after)), None);
    }
    let (devices, mut best) = (&group.vacancy.devices, (f64::INFINITY, None));
    for (index, &free) in devices.iter().enumerate() {
        if free >= gpus && !devices[..index].contains(&free) {
            after.devices[index] = free - gpus;
            let cost = scoring.cost(before, scoring.value(&after));
            after.devices[index] = free;
            if cost < best.0 {
                best = (cost, Some(index as u8));
            }
        }
    }
    best
}
