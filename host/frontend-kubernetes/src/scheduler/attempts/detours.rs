//! Steering a gang's next attempt, after the placer has put its first members where the rest cannot follow. The placer
//! sees one part at a time, and would otherwise do the same again.

use apportion_kubernetes::{NodeId, Uid};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::scheduler::Scheduler;

pub(super) enum Detour {
    /// The nodes of the zones, or the like, that have proved too small for members that must be near each other.
    Avoiding(FxHashSet<NodeId>),
    /// A node for each member, such that all have room.
    Seated(FxHashMap<Uid, NodeId>),
}

impl Detour {
    pub(super) fn seat_of(&self, member: &Uid) -> Option<NodeId> {
        if let Self::Seated(seats) = self { seats.get(member).copied() } else { None }
    }

    pub(super) fn allows(&self, member: &Uid, node: NodeId) -> bool {
        match self {
            Self::Avoiding(nodes) => !nodes.contains(&node),
            Self::Seated(seats) => seats.get(member) == Some(&node),
        }
    }

    /// Keeps out of `nodes`, besides those that the `former` detour kept out of.
    pub(super) fn avoiding(mut nodes: FxHashSet<NodeId>, former: Option<Self>) -> Self {
        if let Some(Self::Avoiding(known)) = former {
            nodes.extend(known);
        }
        Self::Avoiding(nodes)
    }
}

impl Scheduler {
    /// A packing of members that hold nothing. It is not sought where they bear on each other, which it cannot see.
    pub(super) fn seated(&self, members: &[Uid]) -> Option<Detour> {
        let are_independent = !members.iter().any(|uid| self.pods[uid].pod.is_entangled());
        let seats = are_independent.then(|| self.placement.pack(members))??;
        Some(Detour::Seated(seats.into_iter().collect()))
    }
}
