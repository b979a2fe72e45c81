//! Puts each task on the agent that it leaves with the least CPU and GPU, each as a fraction of the
//! largest agent's. This is the BestFit baseline of Weng et al., "Beware of Fragmentation" (ATC 2023).

use apportion_plugin::{Cluster, NoSettings, Pick, Placer, Placing, ResourceId, Scores, Scoring, Vacancy};

#[derive(Default)]
pub struct BestFit {
    largest: Largest,
    scores: Scores,
}

/// The most of CPU and of GPU that any agent has, if any has some.
#[derive(Default, PartialEq)]
struct Largest(Vec<(ResourceId, i64)>);

impl Largest {
    fn of(cluster: &Cluster) -> Self {
        let largest = |resource| {
            let totals = cluster.agents().iter().map(|(_, agent)| agent.total().amount_of(resource));
            totals.max().filter(|&most| most > 0).map(|most| (resource, most))
        };
        Self([cluster.resource_named("cpus"), cluster.gpus()].into_iter().flatten().filter_map(largest).collect())
    }
}

impl Scoring for Largest {
    const PICKS_DEVICES: bool = false;

    fn value(&self, vacancy: &Vacancy) -> f64 {
        let fractions = self.0.iter().map(|&(resource, most)| vacancy.free[resource] as f64 / most as f64);
        fractions.sum::<f64>() / self.0.len().max(1) as f64
    }

    /// Whole percentages, as published. The ties that this makes send tasks to the same few agents.
    fn cost(&self, _before: f64, left: f64) -> f64 {
        -(100.0 * (1.0 - left)).floor()
    }
}

impl Placer for BestFit {
    type Settings = NoSettings;

    fn new(_: NoSettings, _seed: u64) -> Result<Self, String> {
        Ok(Self::default())
    }

    fn place(&mut self, task: &Placing<'_>) -> Pick {
        if let Some(largest) = task.changes.fleet.then(|| Largest::of(task.cluster)).filter(|it| *it != self.largest) {
            self.largest = largest;
            self.scores.reset();
        }
        self.scores.cheapest(task, &self.largest)
    }
}

#[cfg(feature = "component")]
apportion_plugin::placer!(BestFit);
