//! Serves the shortest jobs first. Frameworks with open demand are offered what is left, in turns.

use apportion_plugin::{Allocator, Changes, Cluster, NoSettings, Refusal, Round, Turns};

#[derive(Default)]
struct ShortestFirst {
    turns: Turns,
}

impl Allocator for ShortestFirst {
    type Settings = NoSettings;

    fn new(_: NoSettings, _seed: u64) -> Result<Self, String> {
        Ok(Self::default())
    }

    fn allocate(&mut self, round: &mut Round<'_>, changes: &Changes) {
        self.turns.note(round, changes);
        let mut queue: Vec<_> = round.requests().iter().map(|(id, _)| id).collect();
        queue.sort_by_key(|&id| (round[id].estimate.unwrap_or(i64::MAX), round[id].serial));
        for id in queue {
            let role = round[round[id].account].role;
            loop {
                // This places one task or a whole gang, or else records why not.
                match round.serve(id, &round.budget(role)) {
                    Ok(()) => {}
                    Err(Refusal::RoundOver) => return,
                    Err(_) => break,
                }
            }
        }
        self.turns.offer(round, |_| false, Cluster::budget);
    }
}

apportion_plugin::allocator!(ShortestFirst);

#[test]
fn a_short_job_passes_a_long_one() {
    let mut cluster = apportion_plugin::testing::TestCluster::default();
    cluster.agent("node", "cpus:3");
    cluster.request("long", "batch", "cpus:2").estimate(3_600_000);
    cluster.request("short", "batch", "cpus:2").estimate(60_000);
    cluster.framework("spark", "batch");

    let decisions = cluster.run_allocator::<ShortestFirst>("{}").unwrap();
    assert_eq!(decisions.placed("short"), ["node"]);
    assert_eq!(decisions.reason("long").unwrap(), "no room");
    assert_eq!(decisions.offered("spark"), ["node cpus:1"]);
}
