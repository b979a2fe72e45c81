//! Never lets two jobs share an agent if they have the same value of the label `apart`, as a database and its
//! standby might. Otherwise it is `pack`.

use std::collections::BTreeSet;

use apportion_plugin::{NoSettings, Pick, Placer, Placing, Topics};
use pack::Pack;

#[derive(Default)]
struct KeepApart(Pack);

impl Placer for KeepApart {
    type Settings = NoSettings;

    const EXTRA_TOPICS: Topics = Topics::JOBS.union(Topics::TASKS);

    fn new(_: NoSettings, _seed: u64) -> Result<Self, String> {
        Ok(Self::default())
    }

    fn place(&mut self, task: &Placing<'_>) -> Pick {
        let (cluster, own) = (task.cluster, task.job());
        let Some(group) = own.label("apart") else { return self.0.place(task) };

        let running = cluster.tasks().iter().map(|(_, other)| (other.job(), other.agent));
        let just_placed = task.placed_so_far().map(|(request, agent)| (cluster[request].job(), agent));
        let rivals =
            running.chain(just_placed).filter(|(job, _)| job.id != own.id && job.label("apart") == Some(group));
        let taken: BTreeSet<_> = rivals.map(|(_, agent)| agent).collect();
        task.among(|agent| !taken.contains(&agent), |task| self.0.place(task))
    }
}

apportion_plugin::placer!(KeepApart);
