//! The tuned `drf` and `pack` decide exactly as their plain versions do.
//!
//! Two clusters live through the same random history. One runs the real components, which keep their
//! indexes from round to round. The other starts the plain versions from a snapshot in every round, so
//! a change that the feed or an index misses shows too. Gathering, reclaiming and where a guarantee is
//! kept in one piece are left out, because they depend on what has happened before. So guarantees are lent wherever there is
//! shaped demand.

use std::ops::Range;

use apportion_core::PolicyKind::{Allocator, Placer};
use apportion_core::{Cluster, Policy};
use apportion_core_kit::Unsandboxed;
use apportion_core_kit::{Audited, eager_config, seeds, shipped};
use apportion_runtime::Policies;

use crate::history::History;
use crate::reference::{NoReclaimer, PlainDrf, PlainPack};
use apportion_core::Config;

/// Runs a round, and describes what it has handed out.
fn decide(cluster: &mut Cluster, policy: &mut dyn Policy, when: &str) -> Vec<String> {
    cluster.take_effects();
    let outcome = cluster.run_round(policy);
    // Policies see ports as a number, so they cannot know that a task has just taken the undeclined ones.
    let rejection = outcome.first_rejection.filter(|it| it.what != apportion_core::Breach::Declined);
    assert_eq!((outcome.faults, rejection), (Vec::new(), None), "{when}");
    let mut decisions = Vec::from_iter((outcome.rejected > 0).then(|| format!("{} rejected", outcome.rejected)));
    for effect in cluster.take_effects() {
        match effect {
            apportion_core::Effect::Launch(it) => {
                decisions.push(format!("{} {} {} {:?}", it.task, it.agent.id, it.resources, it.gpus))
            }
            apportion_core::Effect::Offered(keys) => decisions.extend(keys.into_iter().map(|key| {
                let it = cluster.offer(key).unwrap();
                format!("{} {} {} {} {:?}", it.framework, it.role, it.agent.id, it.resources, it.request)
            })),
            _ => {}
        }
    }
    decisions
}

/// Returns the number of decisions that were compared.
fn compare<const LENDS: bool>(seeds: Range<u64>, agents: u32, most_tasks: u32, rounds: u32) -> usize {
    let mut compared = 0;
    for seed in seeds {
        let (drf, pack) =
            (shipped(Allocator, &format!(r#"drf {{"gather": false, "lend": {LENDS}}}"#)), shipped(Placer, "pack"));
        let mut tuned = Policies::without_reclaimer(drf, pack, 0);
        let mut worlds = [(); 2].map(|()| {
            let mut cluster = Audited::new(Config { preemptions_per_minute: 10_000, ..eager_config() });
            let history = History::begin(&mut cluster, seed, agents, most_tasks);
            (cluster, history)
        });
        for round in 0..rounds {
            worlds.iter_mut().for_each(|(cluster, history)| history.go_on(cluster));
            let when = format!("seed {seed}, round {round}");
            let mut plain = Unsandboxed::<PlainDrf<LENDS>, PlainPack, NoReclaimer>::new().unwrap();
            let expected = decide(&mut worlds[1].0, &mut plain, &when);
            assert_eq!(decide(&mut worlds[0].0, &mut tuned, &when), expected, "{when}");
            compared += expected.len();
        }
        assert_eq!(worlds[0].0.audit().discrepancies, [""; 0], "seed {seed}");
    }
    compared
}

#[test]
fn on_small_crowded_clusters() {
    assert!(compare::<true>(seeds(20), 4, 6, 80) > 1000);
}

#[test]
fn with_guarantees_kept_from_open_demand() {
    assert!(compare::<false>(seeds(10), 4, 0, 80) > 300);
}

#[test]
fn on_clusters_large_enough_for_the_indexes_to_split_and_merge() {
    assert!(compare::<true>(seeds(1), 700, 400, 25) > 1000);
}
