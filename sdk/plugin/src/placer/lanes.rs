//! Boiling resources down to four numbers, for a test of fit that is one vector instruction.

use apportion_abi::wire::ResourceKind;
use apportion_abi::{Amounts, ResourceId};

use crate::{Agent, Cluster, Shape};

/// The amounts of a few resources. Rounding keeps their order, so room that is enough never looks short.
#[derive(Debug, Clone, Copy, Default)]
pub struct Lanes(pub [f32; Self::COUNT]);

impl Lanes {
    /// How many resources have a lane.
    pub const COUNT: usize = 4;
    /// The lane for GPUs. The others are for the first scalars.
    pub const GPUS: usize = Self::COUNT - 1;

    #[inline]
    pub(super) fn covers(self, needs: Self) -> bool {
        self.0.iter().zip(needs.0).fold(true, |enough, (&room, need)| enough & (room >= need))
    }

    #[inline]
    pub(super) fn max(self, other: Self) -> Self {
        Self(std::array::from_fn(|lane| if self.0[lane] < other.0[lane] { other.0[lane] } else { self.0[lane] }))
    }
}

/// Which resource is in each of the [`Lanes`]. It can change only with [`Changes::fleet`](crate::Changes::fleet).
#[derive(Debug, Default, PartialEq, Eq)]
pub struct LaneMap(pub [Option<ResourceId>; Lanes::COUNT]);

impl LaneMap {
    /// Gives no lane to ranges, sets or ever-changing revocable resources.
    pub fn of(cluster: &Cluster) -> Self {
        let is_scalar =
            |&id: &ResourceId| cluster[id].kind == ResourceKind::Scalar && cluster[id].revocable_of.is_none();
        let mut scalars = cluster.total().iter().map(|(id, _)| id).filter(is_scalar);
        Self(std::array::from_fn(|lane| if lane == Lanes::GPUS { cluster.gpus() } else { scalars.next() }))
    }

    /// What a task of `shape` needs.
    #[inline]
    pub fn needs(&self, shape: &Shape) -> Lanes {
        self.lanes(&shape.size)
    }

    /// The most that one task could have on `agent`.
    #[inline]
    pub fn room(&self, agent: &Agent) -> Lanes {
        let mut room = self.lanes(&agent.free().amounts());
        room.0[Lanes::GPUS] = agent.largest_gpu_task() as f32;
        room
    }

    #[inline]
    fn lanes(&self, amounts: &Amounts) -> Lanes {
        Lanes(std::array::from_fn(|lane| self.0[lane].map_or(0.0, |resource| amounts[resource] as f32)))
    }
}
