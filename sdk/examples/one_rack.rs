//! Keeps every gang in one rack, whether its owner asked for that or not. Within the rack, `pack` chooses.

use std::collections::BTreeMap;

use apportion_plugin::{AgentId, NoSettings, Pick, Placer, Placing, Topics};
use pack::Pack;

#[derive(Default)]
struct OneRack(Pack);

fn rack<'a>(task: &Placing<'a>, agent: AgentId) -> Option<&'a str> {
    task.cluster[agent].attribute("rack")
}

/// For how many of the gang's members each rack has room.
fn seats_by_rack<'a>(task: &Placing<'a>) -> BTreeMap<Option<&'a str>, i64> {
    let mut seats = BTreeMap::new();
    for agent in task.candidates() {
        let free = task.cluster[agent].free();
        let fitting = task.shape().size.iter().map(|(resource, each)| free.amount_of(resource) / each).min();
        *seats.entry(rack(task, agent)).or_default() += fitting.unwrap_or(0);
    }
    seats
}

impl Placer for OneRack {
    type Settings = NoSettings;

    const EXTRA_TOPICS: Topics = Topics::JOBS;

    fn new(_: NoSettings, _seed: u64) -> Result<Self, String> {
        Ok(Self::default())
    }

    fn place(&mut self, task: &Placing<'_>) -> Pick {
        let Some(members) = task.job().count.filter(|_| task.job().gang) else { return self.0.place(task) };
        let racks: Vec<_> = match task.gang_so_far().next() {
            Some(member) => vec![rack(task, member)],
            None => seats_by_rack(task).into_iter().filter(|it| it.1 >= members.into()).map(|it| it.0).collect(),
        };
        match task.among(|agent| racks.contains(&rack(task, agent)), |task| self.0.place(task)) {
            Pick::Decline(_) => Pick::Decline("no rack has room for the whole gang".to_owned()),
            pick => pick,
        }
    }
}

apportion_plugin::placer!(OneRack);
