//! Boiling resources down to one number for ordering, and four for a quick test of fit.

use apportion_plugin::{Agent, Amounts, Cluster, Id, ResourceId, ResourceKind, Shape};

/// The lanes for scalars. The last lane is for GPUs.
pub(crate) const PLAIN_LANES: usize = 3;

/// What the largest agent's capacity of one resource counts for.
const FULL: f64 = (1 << 20) as f64;

/// The amounts of a few resources. Rounding keeps their order, so room that is enough never looks short.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Lanes([f32; PLAIN_LANES + 1]);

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
    /// By resource: what one thousandth counts for, and its lane if it has one. Ranges and sets count
    /// for nothing.
    resources: Vec<(f64, Option<usize>)>,
    /// By lane: what one thousandth counts for, if the lane is in use.
    plain_lanes: [Option<f32>; PLAIN_LANES],
}

impl Measure {
    pub(crate) fn of(cluster: &Cluster) -> Self {
        let mut largest = Amounts::default();
        for total in cluster.agents().iter().map(|(_, agent)| agent.total()) {
            total
                .iter()
                .for_each(|lot| largest[lot.resource] = largest[lot.resource].max(total.amount_of(lot.resource)));
        }
        let mut measure = Self::default();
        let mut unused_lanes = 0..PLAIN_LANES;
        for (id, resource) in cluster.resources().iter() {
            let weight =
                if largest[id] == 0 || resource.kind == ResourceKind::Items { 0.0 } else { FULL / largest[id] as f64 };
            let lane = match resource.kind {
                ResourceKind::Devices => Some(PLAIN_LANES),
                _ if weight > 0.0 => {
                    unused_lanes.next().inspect(|&lane| measure.plain_lanes[lane] = Some(weight as f32))
                }
                _ => None,
            };
            measure.resources.push((weight, lane));
        }
        measure
    }

    #[inline]
    fn of_amounts(&self, amounts: impl Iterator<Item = (ResourceId, i64)>) -> (u32, Lanes) {
        let (mut size, mut lanes) = (0u32, Lanes::default());
        for (resource, amount) in amounts {
            let (weight, lane) = self.resources.get(resource.index()).copied().unwrap_or_default();
            size = size.saturating_add((amount as f64 * weight) as u32);
            if let Some(lane) = lane {
                lanes.0[lane] = amount as f32;
            }
        }
        (size, lanes)
    }

    #[inline]
    pub(crate) fn of_shape(&self, shape: &Shape) -> (u32, Lanes) {
        self.of_amounts(shape.size.iter().copied())
    }

    #[inline]
    pub(crate) fn of_agent(&self, agent: &Agent) -> (u32, Lanes) {
        let free = agent.free();
        let (size, mut lanes) = if free.iter().all(|lot| lot.reserved_for().is_none()) {
            self.of_amounts(free.iter().map(|lot| (lot.resource, lot.amount)))
        } else {
            self.of_amounts(free.iter().map(|lot| (lot.resource, lot.amount)).collect::<Amounts>().iter())
        };
        lanes.0[PLAIN_LANES] = agent.largest_gpu_task() as f32;
        (size, lanes)
    }

    /// The plain lane in which there is the least room.
    #[inline]
    pub(crate) fn scarcest(&self, room: Lanes) -> usize {
        let fraction = |lane: usize| self.plain_lanes[lane].map_or(f32::MAX, |weight| room.0[lane] * weight);
        (1..PLAIN_LANES).fold(0, |least, lane| if fraction(lane) < fraction(least) { lane } else { least })
    }
}
