//! The lines that an allocator keeps in one order, by what stopped each.

use std::collections::BTreeMap;
use std::ops::Bound;

use apportion_abi::{ResourceId, RoleId};

use super::classes::ClassId;
use super::shelf::{Need, Shelf};
use super::{LineId, Turn, Want};

/// Which shelf a line is on. Those for room sort first, and those for quota by role.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Label {
    Room(ClassId),
    /// The line's own role, what it is short of, and the role whose limit is to blame if one is.
    Quota(RoleId, ResourceId, Option<RoleId>),
    Placer,
}

impl Label {
    pub(super) fn want(self) -> Want {
        match self {
            Self::Room(_) => Want::Room,
            Self::Quota(.., Some(role)) => Want::Limit(role),
            Self::Quota(.., None) => Want::Surplus,
            Self::Placer => Want::Consent,
        }
    }
}

/// Why nothing is to be kept for a line for now. It is still tried whenever it might start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pause {
    /// It may have the first turn, but has been considered for a further one.
    Deferred,
    /// Keeping anything for it has been found to be of no use.
    Resting,
}

impl Pause {
    pub(super) fn allows(self, turn: Turn) -> bool {
        (self, turn) == (Self::Deferred, Turn::First)
    }
}

pub(super) type Place = (Label, Option<Pause>);

/// How far a queue has got, and in which pass.
pub(super) type Cursor<R> = (u64, Bound<R>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum State {
    Asleep,
    /// Freed room may suit it.
    Awake,
    /// It has something to try even where no room was freed.
    Eager,
}

pub(super) struct Queue<R> {
    pub(super) state: State,
    pub(super) lines: usize,
    pub(super) untried: BTreeMap<R, LineId>,
    /// Sorted by place. None is empty.
    pub(super) shelves: Vec<(Place, Shelf<R>)>,
    /// The roles whose lines may be within their quota again.
    pub(super) loosened: Vec<RoleId>,
    pub(super) cursor: Cursor<R>,
}

impl<R> Default for Queue<R> {
    fn default() -> Self {
        let (untried, shelves, loosened) = Default::default();
        Self { state: State::Asleep, lines: 0, untried, shelves, loosened, cursor: (0, Bound::Unbounded) }
    }
}

impl<R: Copy + Ord> Queue<R> {
    pub(super) fn shelve(&mut self, place: Place, rank: R, line: LineId, need: Need) {
        let index = self.shelves.binary_search_by_key(&place, |it| it.0).unwrap_or_else(|index| {
            self.shelves.insert(index, (place, Shelf::new(need.clone())));
            index
        });
        self.shelves[index].1.insert(rank, line, need);
    }

    pub(super) fn unshelve(&mut self, place: Place, rank: R) -> Need {
        let index = self.shelves.partition_point(|it| it.0 < place);
        let need = self.shelves[index].1.remove(rank);
        if self.shelves[index].1.first().is_none() {
            self.shelves.remove(index);
        }
        need
    }

    /// The least need of each shelf for room.
    pub(super) fn room_needs(&self) -> impl Iterator<Item = (ClassId, &Need)> {
        self.shelves.iter().map_while(|((label, _), shelf)| match *label {
            Label::Room(class) => Some((class, &shelf.least)),
            _ => None,
        })
    }

    /// The shelves of the lines in `role` that are over their budget, each with the resource and the limit to blame.
    pub(super) fn over_budget(
        &mut self,
        role: RoleId,
    ) -> impl Iterator<Item = (ResourceId, Option<RoleId>, &mut Shelf<R>)> {
        let first = self.shelves.partition_point(|it| it.0.0 < Label::Quota(role, ResourceId(0), None));
        self.shelves[first..].iter_mut().map_while(move |((label, _), shelf)| match *label {
            Label::Quota(own, resource, limit) if own == role => Some((resource, limit, shelf)),
            _ => None,
        })
    }
}
