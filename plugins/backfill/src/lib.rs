//! EASY backfilling: serves shaped demand in order of arrival, and lets later requests pass the first that
//! has to wait wherever they cannot delay it. Open demand gets what is left on the other agents, in turns.

use apportion_plugin::{Allocator, Backfilling, Changes, NoSettings, Queue, Refusal, Round, Topics, Turns};

#[derive(Default)]
pub struct Backfill {
    by_arrival: Queue<u64>,
    backfilling: Backfilling,
    turns: Turns,
}

impl Allocator for Backfill {
    type Settings = NoSettings;

    const EXTRA_TOPICS: Topics = Backfilling::TOPICS;

    fn new(_: NoSettings, _seed: u64) -> Result<Self, String> {
        Ok(Self::default())
    }

    fn allocate(&mut self, round: &mut Round<'_>, changes: &Changes) {
        let Self { by_arrival, backfilling, turns } = self;
        by_arrival.note(round, changes, |request| request.serial);
        turns.note(round, changes);
        backfilling.begin(round, &mut turns.agenda);

        for (_, request) in by_arrival.iter() {
            loop {
                match backfilling.serve(round, request) {
                    Ok(()) => turns.requeue(round, round[request].account),
                    Err(Refusal::RoundOver) => return,
                    Err(_) => break,
                }
            }
        }

        backfilling.finish(round, &mut turns.agenda);
        turns.offer(round, |agent| backfilling.keeps(agent), |cluster, role| backfilling.budget(cluster, role));
    }
}

#[cfg(feature = "component")]
apportion_plugin::allocator!(Backfill);
