//! Boiling resources down to one number for ordering.

use apportion_plugin::{Amounts, Cluster, LaneMap, Lanes, ResourceId, ResourceKind};

/// What the largest agent's capacity of one resource counts for.
const FULL: f64 = (1 << 20) as f64;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Measure {
    pub(crate) lanes: LaneMap,
    /// Each resource that counts, which ranges, sets and ever-changing revocable ones do not, with what one
    /// thousandth counts for.
    weights: Vec<(ResourceId, f64)>,
    /// The same by lane, if the lane is in use.
    lane_weights: [Option<f32>; Lanes::COUNT],
}

impl Measure {
    pub(crate) fn of(cluster: &Cluster) -> Self {
        let mut largest = Amounts::default();
        cluster.agents().iter().for_each(|(_, agent)| largest.merge(&agent.total().amounts(), i64::max));
        let counts = |id: ResourceId| cluster[id].kind != ResourceKind::Items && cluster[id].revocable_of.is_none();
        let counted = largest.iter().filter(|&(id, _)| counts(id));
        let weights: Vec<_> = counted.map(|(id, largest)| (id, FULL / largest as f64)).collect();
        let lanes = LaneMap::of(cluster);
        let lane_weights = lanes.0.map(|id| weights.iter().find(|it| Some(it.0) == id).map(|it| it.1 as f32));
        Self { lanes, weights, lane_weights }
    }

    #[inline]
    pub(crate) fn size(&self, amounts: &Amounts) -> u32 {
        let parts = self.weights.iter().map(|&(resource, weight)| (amounts[resource] as f64 * weight) as u32);
        parts.fold(0, u32::saturating_add)
    }

    /// The lane in which there is the least room. Having no GPUs free is a matter for the tier.
    #[inline]
    pub(crate) fn scarcest(&self, room: Lanes) -> usize {
        let counts = |lane: usize| lane != Lanes::GPUS || room.0[lane] > 0.0;
        let fraction = |lane: usize| {
            self.lane_weights[lane].filter(|_| counts(lane)).map_or(f32::MAX, |weight| room.0[lane] * weight)
        };
        (1..Lanes::COUNT).fold(0, |least, lane| if fraction(lane) < fraction(least) { lane } else { least })
    }
}
