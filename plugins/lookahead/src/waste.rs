//! How much of the saved resource an agent can be expected to waste. The measure has three parts:
//!
//! - *gaps*: what no tasks will fill on each GPU;
//! - *unfed*: what the agent's other resources cannot keep busy, at the ratio in which tasks ask for them;
//! - *unusable*: what would be left if the agent were filled with one kind of task, on average.

use apportion_plugin::{AgentId, AgentSet, Cluster, Kind, ResourceId, Scoring, UNIT, Vacancy, Zones};

use crate::gaps::Gaps;

/// What the other parts count for, next to the gaps.
const UNFED: f64 = 0.7;
const UNUSABLE: f64 = 0.3;
/// Among agents that waste nothing, this keeps tasks away from what feeds the saved resource.
const CAUTION: f64 = 0.01;
/// Among equals, this prefers the fuller agent and the fuller GPU.
const SNUGNESS: f64 = 0.001;

/// Only the commonest kinds of task are tried on each agent.
const MAX_TASKS: usize = 96;

/// The amounts of the few other resources that are most in demand.
type Others = [f32; 4];

#[derive(Default)]
pub(crate) struct Waste {
    /// `None` if the cluster has nothing.
    saved: Option<ResourceId>,
    /// Each with how much of it is asked for with a thousandth of the saved resource.
    others: Vec<(ResourceId, f64)>,
    /// Only GPUs have them.
    gaps: Option<Gaps>,
    /// In order of size.
    tasks: Vec<Task>,
    zones: Zones<AgentSet>,
}

/// A kind of task that asks for the saved resource.
struct Task {
    size: i64,
    others: Others,
    zone: u64,
    chance: f64,
}

impl Waste {
    /// `kinds` has the commonest first, and `resources` the one to save.
    pub(crate) fn new(cluster: &Cluster, mut kinds: Vec<Kind>, resources: &[ResourceId]) -> Self {
        let Some((&saved, others)) = resources.split_first() else { return Self::default() };
        kinds.retain(|kind| kind.size[saved] > 0);
        // Until a task has asked for the resource, the best guess is that the cluster was built to suit.
        let asked = |resource| match kinds.as_slice() {
            [] => cluster.total()[resource] as f64,
            kinds => kinds.iter().map(|kind| kind.weight * kind.size[resource] as f64).sum(),
        };
        let ratios = others.iter().map(|&other| (other, asked(other) / asked(saved))).filter(|&(_, ratio)| ratio > 0.0);
        let mut waste = Self { saved: Some(saved), others: ratios.collect(), ..Self::default() };
        waste.gaps = (cluster.gpus() == Some(saved) && !kinds.is_empty())
            .then(|| Gaps::new(with_chances(&kinds).map(|(kind, chance)| (kind.size[saved], chance))));

        for (kind, chance) in with_chances(&kinds[..kinds.len().min(MAX_TASKS)]) {
            let zone = kind.agents.clone().map_or(0, |agents| waste.zones.bit(agents));
            waste.tasks.push(Task { size: kind.size[saved], others: waste.lanes(|id| kind.size[id]), zone, chance });
        }
        waste.tasks.sort_by_key(|task| task.size);
        waste
    }

    fn lanes(&self, amount: impl Fn(ResourceId) -> i64) -> Others {
        std::array::from_fn(|lane| self.others.get(lane).map_or(0.0, |&(id, _)| amount(id) as f32))
    }

    fn unusable(&self, vacancy: &Vacancy, free: i64) -> f64 {
        let largest = if self.gaps.is_some() { vacancy.largest_gpu_task() } else { free };
        // The extra keeps rounding from ruling out an exact fit.
        let per_free = self.lanes(|id| vacancy.free[id]).map(|free| 1.0 / (free * 1.00001 + 0.001));
        let mut unusable = free as f64;
        for alike in self.tasks.chunk_by(|a, b| a.size == b.size).take_while(|alike| alike[0].size <= largest) {
            let size = alike[0].size;
            let within_reach = match self.gaps {
                Some(_) => vacancy.devices.iter().filter(|&&free| free >= size.min(UNIT)).sum(),
                None => free,
            };
            for task in alike.iter().filter(|task| task.zone & !vacancy.class == 0) {
                let [a, b, c, d] = std::array::from_fn(|lane| task.others[lane] * per_free[lane]);
                let copies = (1.0 / greater(greater(a, b), greater(c, d))).floor();
                let filled = f64::from(copies) * size as f64;
                unusable -= task.chance * if filled < within_reach as f64 { filled } else { within_reach as f64 };
            }
        }
        unusable
    }
}

impl Scoring for Waste {
    fn class(&self, _: &Cluster, agent: AgentId) -> u64 {
        self.zones.class(|agents| agents.contains(agent))
    }

    fn value(&self, vacancy: &Vacancy) -> f64 {
        let Some(saved) = self.saved else { return 0.0 };
        let feeds = self.others.iter().map(|&(id, ratio)| vacancy.free[id] as f64 / ratio);
        let (free, fed) = (vacancy.free[saved] as f64, feeds.clone().fold(f64::INFINITY, f64::min));
        let slack = feeds.chain([free]).chain(vacancy.devices.iter().map(|&free| free as f64)).map(f64::sqrt);
        let looseness = SNUGNESS * slack.sum::<f64>();
        if free == 0.0 {
            return looseness;
        }
        let gaps = self.gaps.iter().flat_map(|gaps| vacancy.devices.iter().map(|&free| gaps.waste(free)));
        gaps.sum::<f64>()
            + UNFED * (free - fed).max(0.0)
            + UNUSABLE * self.unusable(vacancy, vacancy.free[saved])
            + CAUTION * free * free / (free + fed)
            + looseness
    }
}

fn with_chances(kinds: &[Kind]) -> impl Iterator<Item = (&Kind, f64)> {
    let total: f64 = kinds.iter().map(|kind| kind.weight).sum();
    kinds.iter().map(move |kind| (kind, kind.weight / total))
}

/// `f32::max` is a library call in WebAssembly, because of how it treats NaN.
fn greater(a: f32, b: f32) -> f32 {
    if a < b { b } else { a }
}
