//! Lines in order, where the first that could start is found without looking at most of those that could not.

use std::ops::Bound;

use apportion_abi::{Amounts, RequestId};

use super::LineId;
use crate::Cluster;

const BLOCK_LEN: usize = 32;

/// What a request needs in order to start, or the least that any of several does.
#[derive(Debug, Clone)]
pub(super) struct Need {
    pub(super) each: Amounts,
    pub(super) tasks: i64,
    /// `i64::MAX` if there is none.
    pub(super) estimate: i64,
}

impl Need {
    pub(super) fn of(cluster: &Cluster, id: RequestId) -> Self {
        let request = &cluster[id];
        let (tasks, estimate) = (request.tasks_at_once().into(), request.estimate.unwrap_or(i64::MAX));
        Self { each: cluster[request.shape].size.clone(), tasks, estimate }
    }

    pub(super) fn lower_to(&mut self, other: &Self) {
        self.each.merge(&other.each, i64::min);
        (self.tasks, self.estimate) = (self.tasks.min(other.tasks), self.estimate.min(other.estimate));
    }

    pub(super) fn lower(least: &mut Option<Self>, other: &Self) {
        match least {
            Some(least) => least.lower_to(other),
            None => *least = Some(other.clone()),
        }
    }

    fn least_of<'a>(needs: impl Iterator<Item = &'a Self>) -> Option<Self> {
        let mut least = None;
        needs.for_each(|need| Self::lower(&mut least, need));
        least
    }
}

/// A sorted list in blocks. Each block and the whole know their least need. A removal leaves that too low, and it is
/// put right by the first search that it misleads.
pub(super) struct Shelf<R> {
    pub(super) least: Need,
    blocks: Vec<Block<R>>,
}

/// It is never empty.
struct Block<R> {
    least: Need,
    is_too_low: bool,
    entries: Vec<(R, LineId, Need)>,
}

impl<R: Copy + Ord> Shelf<R> {
    pub(super) fn new(least: Need) -> Self {
        Self { least, blocks: Vec::new() }
    }

    pub(super) fn first(&self) -> Option<(R, LineId)> {
        self.blocks.first().map(|block| (block.entries[0].0, block.entries[0].1))
    }

    pub(super) fn lines(&self) -> impl Iterator<Item = LineId> {
        self.blocks.iter().flat_map(|block| &block.entries).map(|entry| entry.1)
    }

    /// The block in which `rank` is or would be.
    fn block_of(&self, rank: R) -> usize {
        self.blocks.partition_point(|block| block.entries[0].0 <= rank).saturating_sub(1)
    }

    pub(super) fn insert(&mut self, rank: R, line: LineId, need: Need) {
        self.least.lower_to(&need);
        let index = self.block_of(rank);
        let Some(block) = self.blocks.get_mut(index) else {
            return self.blocks.push(Block {
                least: need.clone(),
                is_too_low: false,
                entries: vec![(rank, line, need)],
            });
        };
        block.least.lower_to(&need);
        block.entries.insert(block.entries.partition_point(|entry| entry.0 < rank), (rank, line, need));
        if block.entries.len() > BLOCK_LEN {
            block.is_too_low = true;
            let (least, entries) = (block.least.clone(), block.entries.split_off(BLOCK_LEN / 2));
            self.blocks.insert(index + 1, Block { least, is_too_low: true, entries });
        }
    }

    pub(super) fn remove(&mut self, rank: R) -> Need {
        let index = self.block_of(rank);
        let block = &mut self.blocks[index];
        let (.., need) = block.entries.remove(block.entries.partition_point(|entry| entry.0 < rank));
        block.is_too_low = true;
        if block.entries.is_empty() {
            self.blocks.remove(index);
        }
        need
    }

    /// The first entry from `from` and before `before` that passes both tests. Whatever `may_start` refuses, it must
    /// refuse any greater need too.
    #[inline]
    pub(super) fn find(
        &mut self,
        (from, before): (Bound<R>, Option<R>),
        may_start: impl Fn(&Need) -> bool,
        is_wanted: impl Fn(R, &Need) -> bool,
    ) -> Option<R> {
        if !may_start(&self.least) {
            return None;
        }
        let (first_block, is_early): (_, &dyn Fn(R) -> bool) = match from {
            Bound::Included(from) => (self.block_of(from), &move |rank| rank < from),
            Bound::Excluded(from) => (self.block_of(from), &move |rank| rank <= from),
            Bound::Unbounded => (0, &|_| false),
        };
        for block in &mut self.blocks[first_block..] {
            if before.is_some_and(|before| block.entries[0].0 >= before) {
                return None;
            }
            if !may_start(&block.least) {
                continue;
            }
            let mut entries = block.entries.iter().skip_while(|entry| is_early(entry.0));
            if let Some(&(rank, ..)) = entries.find(|(rank, _, need)| may_start(need) && is_wanted(*rank, need)) {
                return Some(rank).filter(|&rank| before.is_none_or(|before| rank < before));
            }
            if std::mem::take(&mut block.is_too_low) {
                block.least = Need::least_of(block.entries.iter().map(|entry| &entry.2))?;
            }
        }
        self.least = Need::least_of(self.blocks.iter().map(|block| &block.least))?;
        None
    }
}
