//! Boiling resources down to one number for ordering, and four for a quick test of fit.

use apportion_plugin::{Agent, Amounts, Cluster, ResourceId, ResourceKind, Shape};

pub(crate) const LANES: usize = 4;
/// The last lane. The others are for the first scalars.
const GPU_LANE: usize = LANES - 1;

/// What the largest agent's capacity of one resource counts for.
const FULL: f64 = (1 << 20) as f64;

/// The amounts of a few resources. Rounding keeps their order, so room that is enough never looks short.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Lanes([f32; LANES]);

impl Lanes {
    #[inline]
    pub(crate) fn covers(self, needs: Self) -> bool {
        self.0.iter().zip(needs.0).fold(true, |enough, (&room, need)| enough & (room >= need))
    }

    #[inline]
    pub(crate) fn max(self, other: Self) -> Self {
        Self(std::array::from_fn(|lane| if self.0[lane] < other.0[lane] { other.0[lane] } else { self.0[lane] }))
    }
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Measure {
    /// Each resource that counts, which ranges, sets and ever-changing revocable ones do not: what one
    /// thousandth counts for, and its lane if it has one.
    resources: Vec<(ResourceId, f64, Option<usize>)>,
    /// By lane: what one thousandth counts for, if the lane is in use.
    lane_weights: [Option<f32>; LANES],
}

impl Measure {
    pub(crate) fn of(cluster: &Cluster) -> Self {
        let mut largest = Amounts::default();
        cluster.agents().iter().for_each(|(_, agent)| largest.merge(&agent.total().amounts(), i64::max));
        let mut measure = Self::default();
        let mut unused_lanes = 0..GPU_LANE;
        let counts = |id: ResourceId| cluster[id].kind != ResourceKind::Items && cluster[id].revocable_of.is_none();
        for (id, largest) in largest.iter().filter(|&(id, _)| counts(id)) {
            let weight = FULL / largest as f64;
            let lane = if cluster[id].kind == ResourceKind::Devices { Some(GPU_LANE) } else { unused_lanes.next() };
            lane.into_iter().for_each(|lane| measure.lane_weights[lane] = Some(weight as f32));
            measure.resources.push((id, weight, lane));
        }
        measure
    }

    #[inline]
    fn of_amounts(&self, amounts: &Amounts) -> (u32, Lanes) {
        let (mut size, mut lanes) = (0u32, Lanes::default());
        for &(resource, weight, lane) in &self.resources {
            let amount = amounts[resource];
            size = size.saturating_add((amount as f64 * weight) as u32);
            if let Some(lane) = lane {
                lanes.0[lane] = amount as f32;
            }
        }
        (size, lanes)
    }

    #[inline]
    pub(crate) fn of_shape(&self, shape: &Shape) -> (u32, Lanes) {
        self.of_amounts(&shape.size)
    }

    #[inline]
    pub(crate) fn of_agent(&self, agent: &Agent) -> (u32, Lanes) {
        let (size, mut lanes) = self.of_amounts(&agent.free().amounts());
        lanes.0[GPU_LANE] = agent.largest_gpu_task() as f32;
        (size, lanes)
    }

    /// The lane in which there is the least room. Having no GPUs free is a matter for the tier.
    #[inline]
    pub(crate) fn scarcest(&self, room: Lanes) -> usize {
        let counts = |lane: usize| lane != GPU_LANE || room.0[lane] > 0.0;
        let fraction = |lane: usize| {
            self.lane_weights[lane].filter(|_| counts(lane)).map_or(f32::MAX, |weight| room.0[lane] * weight)
        };
        (1..LANES).fold(0, |least, lane| if fraction(lane) < fraction(least) { lane } else { least })
    }
}
