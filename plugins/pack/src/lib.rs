//! Puts each task on the agent that it leaves with the least free.
//!
//! "The least" is the sum over resources of what is free, each as a fraction of the largest agent's
//! capacity. A task takes the same off that sum wherever it goes, so one order of agents serves every
//! task, and the answer is the first agent in it that fits.
//!
//! Agents with no GPUs come first, and then those whose GPUs are all taken, so that other work takes the
//! CPU and memory next to a free GPU only as a last resort.

mod measure;

use apportion_plugin::{AgentId, Cluster, Lanes, NoSettings, Pick, Placer, Placing, Shelf, ShelfKey, Slots};

use crate::measure::Measure;

const WITHOUT_GPUS: usize = 0;
const GPUS_TAKEN: usize = 1;
const GPUS_FREE: usize = 2;

#[derive(Default)]
pub struct Pack {
    measure: Measure,
    /// By tier, and then by the resource that the agent is shortest of. Nearly full agents lack
    /// different things, and kept apart like this they can be passed over in whole runs.
    shelves: [[Shelf; Lanes::COUNT]; 3],
    shelved: Slots<AgentId, (u8, u8, ShelfKey)>,
}

impl Placer for Pack {
    type Settings = NoSettings;

    fn new(_: NoSettings, _seed: u64) -> Result<Self, String> {
        Ok(Self::default())
    }

    fn place(&mut self, task: &Placing<'_>) -> Pick {
        self.catch_up(task);
        let (size, needs) = (self.measure.size(&task.shape().size), self.measure.lanes.needs(task.shape()));
        let needs_gpus = task.cluster.gpus().is_some_and(|gpus| task.shape().size[gpus] > 0);
        let tiers = &mut self.shelves[if needs_gpus { GPUS_FREE } else { WITHOUT_GPUS }..];
        let tightest = |shelves: &mut [Shelf; Lanes::COUNT]| {
            let search = |best: Option<ShelfKey>, shelf: &mut Shelf| {
                let range = ShelfKey::new(size, AgentId(0))..best.unwrap_or(ShelfKey::MAX);
                shelf.first(&range, needs, &|agent| task.fits(agent)).or(best)
            };
            shelves.iter_mut().fold(None, search)
        };
        tiers.iter_mut().find_map(tightest).map(ShelfKey::agent).into()
    }
}

impl Pack {
    fn catch_up(&mut self, task: &Placing<'_>) {
        let cluster = task.cluster;
        match task.changes.fleet.then(|| Measure::of(cluster)).filter(|measure| *measure != self.measure) {
            Some(measure) => {
                *self = Self { measure, ..Self::default() };
                cluster.agents().iter().for_each(|(id, _)| self.reshelve(cluster, id));
            }
            None => task.changes.agents.iter().for_each(|&id| self.reshelve(cluster, id)),
        }
    }

    #[inline]
    fn reshelve(&mut self, cluster: &Cluster, id: AgentId) {
        if let Some((tier, lane, key)) = self.shelved.remove(id) {
            self.shelves[usize::from(tier)][usize::from(lane)].remove(key);
        }
        let Some(agent) = cluster.agents().get(id).filter(|agent| !agent.free().is_empty()) else { return };
        let tier = match agent.devices() {
            [] => WITHOUT_GPUS,
            devices if devices.iter().all(|device| device.free == 0) => GPUS_TAKEN,
            _ => GPUS_FREE,
        };
        let (size, room) = (self.measure.size(&agent.free().amounts()), self.measure.lanes.room(agent));
        let (key, lane) = (ShelfKey::new(size, id), self.measure.scarcest(room));
        self.shelves[tier][lane].insert(key, room);
        *self.shelved.slot(id) = Some((tier as u8, lane as u8, key));
    }
}

#[cfg(feature = "component")]
apportion_plugin::placer!(Pack);
