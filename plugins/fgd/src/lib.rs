//! Fragmentation gradient descent, from Weng et al., "Beware of Fragmentation" (ATC 2023): each task goes
//! where it adds least to the free GPU that a typical task could not use.

mod fragmentation;
mod mix;

use apportion_plugin::{Census, Pick, Placer, Placing, ResourceId, Scores, Setting, Topics};
use serde::Deserialize;

use crate::fragmentation::Fragmentation;
use crate::mix::{Entry, Shape};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    #[serde(default)]
    mix: Vec<Entry>,
}

#[derive(Default)]
pub struct Fgd {
    /// The operator's mix. Without one, the census stands in.
    given: Vec<Shape>,
    census: Census,
    /// The ids of CPU and GPU that the measure was made for.
    resources: Option<[Option<ResourceId>; 2]>,
    measure: Fragmentation,
    scores: Scores,
}

impl Placer for Fgd {
    type Settings = Settings;

    const SETTINGS: &'static [Setting] = &[Setting {
        name: "mix",
        default: "[]",
        description: "The tasks to expect, each with a size, constraints and a weight. If empty, they are learnt.",
    }];

    const EXTRA_TOPICS: Topics = Topics::TASKS;

    fn new(Settings { mix }: Settings, _seed: u64) -> Result<Self, String> {
        let shape = |(index, entry): (usize, Entry)| entry.try_into().map_err(|cause| format!("mix[{index}]: {cause}"));
        Ok(Self { given: mix.into_iter().enumerate().map(shape).collect::<Result<_, _>>()?, ..Self::default() })
    }

    fn inherit(&mut self, former: Self) {
        self.census = former.census;
    }

    fn place(&mut self, task: &Placing<'_>) -> Pick {
        let resources @ [cpus, gpus] = [task.cluster.resource_named("cpus"), task.cluster.gpus()];
        let is_stale = self.resources.replace(resources) != Some(resources);
        let mix = if self.given.is_empty() {
            let kinds = self.census.news(task, is_stale);
            kinds.map(|kinds| kinds.into_iter().map(|kind| Shape::learnt(kind, cpus, gpus)).collect())
        } else {
            is_stale.then(|| self.given.clone())
        };
        if let Some(mix) = mix {
            self.measure = Fragmentation::new(mix::typical(mix), cpus);
            self.scores.reset();
        }
        let pick = self.scores.cheapest(task, &self.measure);
        if self.given.is_empty() {
            self.census.count(task, &pick);
        }
        pick
    }
}

#[cfg(feature = "component")]
apportion_plugin::placer!(Fgd);
