//! Puts each task where it strands the least of one resource for the tasks to come, supposing that they
//! will be like those that have come so far.

mod gaps;
mod waste;

use apportion_plugin::{Census, Cluster, Kind, Pick, Placer, Placing, ResourceId, Scores, Setting, Topics};
use serde::Deserialize;

use crate::waste::Waste;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    #[serde(default)]
    resource: Option<String>,
}

#[derive(Default)]
pub struct Lookahead {
    resource: Option<String>,
    /// The resource to save as of the last task, if there has been one. The inner `None` leaves it to demand.
    fixed: Option<Option<ResourceId>>,
    census: Census,
    waste: Waste,
    scores: Scores,
}

impl Placer for Lookahead {
    type Settings = Settings;

    const SETTINGS: &'static [Setting] = &[Setting {
        name: "resource",
        default: "null",
        description: "The resource to strand least of. By default GPUs, or if there are none, the one most in demand.",
    }];

    const EXTRA_TOPICS: Topics = Topics::TASKS;

    fn new(Settings { resource }: Settings, _seed: u64) -> Result<Self, String> {
        if resource.as_deref() == Some("") {
            return Err("resource: the name is empty".to_owned());
        }
        Ok(Self { resource, ..Self::default() })
    }

    fn inherit(&mut self, former: Self) {
        self.census = former.census;
    }

    fn place(&mut self, task: &Placing<'_>) -> Pick {
        let cluster = task.cluster;
        let fixed = self.resource.as_ref().and_then(|name| cluster.resource_named(name)).or(cluster.gpus());
        let fixed = fixed.filter(|&resource| cluster.total()[resource] > 0);
        let is_stale = self.fixed.replace(fixed) != Some(fixed);
        if let Some(kinds) = self.census.news(task, is_stale) {
            let mut resources = by_demand(cluster, &kinds);
            resources.sort_by_key(|&resource| Some(resource) != fixed);
            self.waste = Waste::new(cluster, kinds, &resources);
            self.scores.reset();
        }
        let pick = self.scores.cheapest(task, &self.waste);
        self.census.count(task, &pick);
        pick
    }
}

/// The cluster's resources, in the order that these tasks would use them up.
fn by_demand(cluster: &Cluster, kinds: &[Kind]) -> Vec<ResourceId> {
    let asked = |resource| kinds.iter().map(|kind| kind.weight * kind.size[resource] as f64).sum::<f64>();
    let mut demands: Vec<_> = cluster.total().iter().map(|(id, total)| (id, asked(id) / total as f64)).collect();
    demands.sort_by(|a, b| b.1.total_cmp(&a.1));
    demands.into_iter().map(|(id, _)| id).collect()
}

#[cfg(feature = "component")]
apportion_plugin::placer!(Lookahead);
