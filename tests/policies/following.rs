//! Policies that follow rounds which are not theirs, to be swapped in or as a shadow, see the cluster as it is.

use apportion_abi::Topics;
use apportion_core::PolicyKind::{self, Allocator, Placer, Reclaimer};
use apportion_core::{Cluster, Policy, Proposal, RoundInput, Wanted};
use apportion_core_kit::{Audited, Rig, eager_config, policies, seeds, shipped};
use apportion_runtime::{Plugin, Policies, Shadow, ShadowReport, shipped_names};

use crate::history::History;
use apportion_core::Config;

/// Gathering is left out, because it depends on what has happened before.
/// Who gathers, and where a guarantee is kept in one piece, both depend on earlier rounds.
const DRF: &str = r#"drf {"gather": false, "lend": true}"#;

fn with(kind: PolicyKind, candidate: &str) -> [Plugin; 3] {
    let mut names = [DRF, "pack", "limits"];
    names[kind as usize] = candidate;
    PolicyKind::ALL.map(|kind| shipped(kind, names[kind as usize]))
}

/// Runs a round, and returns all that a follower could be told about it.
fn round(cluster: &mut Cluster, live: &mut Policies) -> (RoundInput, Proposal) {
    let input = cluster.begin_round(Wanted { changes: Some(Topics::all()), snapshot: Some(Topics::all()) });
    let proposal = live.propose(input.clone());
    cluster.commit(proposal.clone());
    (input, proposal)
}

/// The rounds of a random history under `fifo` and `spread`. Each has both its changes and a snapshot.
fn random_rounds(seed: u64, count: usize) -> Vec<(RoundInput, Proposal)> {
    let mut cluster = Audited::new(Config { preemptions_per_minute: 10_000, ..eager_config() });
    let (mut history, mut live) = (History::begin(&mut cluster, seed, 4, 6), policies("fifo", "spread", "limits"));
    let next = |_| {
        history.go_on(&mut cluster);
        round(&mut cluster, &mut live)
    };
    (0..count).map(next).collect()
}

/// The first round's snapshot, or a later round's changes.
fn heard(input: &RoundInput, is_first: bool) -> RoundInput {
    match is_first {
        true => RoundInput { changes: Vec::new(), ..input.clone() },
        false => RoundInput { snapshot: None, ..input.clone() },
    }
}

fn from_scratch(plugins: [Plugin; 3], input: &RoundInput) -> Proposal {
    Policies::around(Allocator, plugins, 0).preview(input.snapshot.clone().unwrap(), input.now).unwrap()
}

#[test]
fn a_shadow_that_is_never_heeded_decides_as_a_new_instance_would() {
    let mut grants = 0;
    for seed in seeds(6) {
        let (mut shadow, mut report) = (Shadow::new(Allocator, with(Allocator, DRF), 0), ShadowReport::default());
        for (index, (input, _)) in random_rounds(seed, 60).iter().enumerate() {
            let expected = from_scratch(with(Allocator, DRF), input);
            report.add(&shadow.compare(heard(input, index == 0), &expected).unwrap());
            assert!(report.differences.is_empty(), "seed {seed}, round {index}: {:?}", report.differences);
            grants += expected.grants().len();
        }
    }
    assert!(grants > 300, "{grants}");
}

#[test]
fn a_warmed_policy_decides_as_a_new_instance_would() {
    let mut grants = 0;
    for seed in seeds(3) {
        let rounds = random_rounds(seed, 60);
        for (allocator, placer) in [(DRF, "pack"), ("fifo", "spread"), ("backfill", "best-fit"), ("fairshare", "pack")]
        {
            let plugins = [shipped(Allocator, allocator), shipped(Placer, placer), shipped(Reclaimer, "limits")];
            for (last, missed) in rounds.chunks(12).filter_map(<[_]>::split_last) {
                let mut warmed = Policies::around(Allocator, plugins.clone(), 0);
                missed.iter().enumerate().for_each(|(index, round)| warmed.warm(heard(&round.0, index == 0)));
                let (proposal, expected) =
                    (warmed.propose(heard(&last.0, false)), from_scratch(plugins.clone(), &last.0));
                let text = |proposal: &Proposal| format!("{:?} {:?}", proposal.faults(), proposal.grants());
                assert_eq!(text(&proposal), text(&expected), "seed {seed}, {allocator} and {placer}");
                grants += expected.grants().len();
            }
        }
    }
    assert!(grants > 50, "{grants}");
}

#[test]
fn every_shipped_policy_can_be_a_shadow() {
    for seed in seeds(2) {
        let rounds = random_rounds(seed, 80);
        for (kind, name) in PolicyKind::ALL.into_iter().flat_map(|kind| shipped_names(kind).map(move |it| (kind, it))) {
            let mut shadow = Shadow::new(kind, with(kind, name), 0);
            for (index, (input, live)) in rounds.iter().enumerate() {
                assert_eq!(shadow.compare(heard(input, index == 0), live).err(), None, "seed {seed}, round {index}");
            }
        }
    }
}

/// What a candidate finds in this many rounds of the rig.
fn report(rig: &mut Rig, kind: PolicyKind, candidate: &str, rounds: usize) -> ShadowReport {
    let (mut shadow, mut report) = (Shadow::new(kind, with(kind, candidate), 0), ShadowReport::default());
    for index in 0..rounds {
        let (input, live) = round(&mut rig.cluster, &mut rig.policies);
        report.add(&shadow.compare(heard(&input, index == 0), &live).unwrap());
    }
    report
}

fn effects(report: &ShadowReport) -> Vec<String> {
    report.roles.iter().map(|(role, effect)| format!("{role} {:?} {}", effect.gain, effect.tasks_moved)).collect()
}

#[test]
fn the_report_says_which_roles_would_gain_and_lose() {
    let mut rig = Rig::new("fifo", "pack");
    rig.agent("n", "cpus:4").job("first", "a", "cpus:1", 4).job("second", "b", "cpus:1", 4);
    let report = report(&mut rig, Allocator, DRF, 3);
    assert_eq!((report.rounds, report.differing_rounds), (3, 1));
    assert_eq!(effects(&report), [r#"a {"cpus": -2000} 0"#, r#"b {"cpus": 2000} 0"#]);
    assert_eq!(report.differences[0].only_live, ["start a task of cpus:1 for a on n, 2 times"]);
    assert_eq!(report.differences[0].only_candidate, ["start a task of cpus:1 for b on n, 2 times"]);
}

#[test]
fn another_place_is_a_move_and_no_gain() {
    let mut rig = Rig::new("drf", "pack");
    rig.agent("m", "cpus:4").agent("n", "cpus:4").job("j", "a", "cpus:1", 4);
    assert_eq!(effects(&report(&mut rig, Placer, "spread", 2)), ["a {} 2"]);
}

#[test]
fn what_a_candidate_keeps_asking_for_counts_once() {
    let mut rig = Rig::new("fifo", "pack");
    rig.agent("n", "cpus:4").job("running", "a", "cpus:3", 1).settle();
    rig.job("blocked", "a", "cpus:4", 1).job("small", "b", "cpus:1", 1);
    let report = report(&mut rig, Allocator, DRF, 5);
    assert_eq!((effects(&report), report.differing_rounds), (vec![r#"b {"cpus": 1000} 0"#.to_owned()], 1));
}

#[test]
fn a_reclaimers_victims_are_a_loss_to_their_role() {
    let mut rig = Rig::new("drf", "pack");
    rig.agent("n", "cpus:4").job("borrower", "a", "cpus:2", 2).settle();
    rig.quota("b", "cpus:2", "").job("owner", "b", "cpus:2", 1);
    let report = report(&mut rig, Reclaimer, "preempt", 2);
    assert_eq!(effects(&report), [r#"a {"cpus": -2000} 0"#, "b {} 0"]);
    assert_eq!(rig.placed("borrower").len(), 2);
}
