//! A command that `explain` advises for a waiting job starts it.

use apportion_core::{Demand, Question, Quota, ServingOrder};
use apportion_core_kit::{Rig, demand, seeds};
use fastrand::Rng;

use crate::explain::DRF;

const ROLES: [&str; 5] = ["a", "a/x", "a/y", "b", "c"];
const JOBS: usize = 4;

fn cluster(seed: u64) -> (Rig, ServingOrder) {
    let mut rng = Rng::with_seed(seed);
    let (allocator, order) = [
        ("drf", DRF),
        (r#"drf {"lend": true}"#, DRF),
        ("fifo", ServingOrder::Arrival),
        ("backfill", ServingOrder::Unknown),
        ("fairshare", ServingOrder::Unknown),
    ][seed as usize % 5]
        .clone();
    let mut rig = Rig::new(allocator, "pack");
    for agent in (0..rng.u32(1..4)).map(|index| format!("n{index}")) {
        rig.agent(&agent, &format!("cpus:{};gpus:{}", rng.u32(4..13), rng.u32(0..4)));
        if rng.u32(..4) == 0 {
            rig.cluster.deactivate_agent(&agent).unwrap();
        }
    }
    for role in ROLES {
        let mut amounts = |most| {
            [String::new(), format!("cpus:{}", rng.u32(1..most)), format!("gpus:{}", rng.u32(1..3))][rng.usize(..3)]
                .parse()
                .unwrap()
        };
        // One that contradicts another is refused, which is as good.
        _ = rig.cluster.set_quota(&role.parse().unwrap(), &Quota { guarantee: amounts(6), limit: amounts(10) }, false);
    }
    for job in 0..JOBS {
        let size = format!("cpus:{};gpus:{}", rng.u32(1..5), [0.0, 0.0, 0.6, 1.0][rng.usize(..4)]);
        let asked = Demand { gang: rng.u32(..4) == 0, ..demand(ROLES[rng.usize(..ROLES.len())], &size, rng.u32(1..3)) };
        rig.submit(&format!("j{job}"), asked).wait(1);
    }
    (rig, order)
}

/// Returns the kind of the last change that it makes, if it makes any.
fn run(rig: &mut Rig, command: &str) -> Option<usize> {
    let mut kind = None;
    for command in command.replace('\'', "").split(" && ") {
        match Vec::from_iter(command.split(' '))[1..] {
            ["quota", "set", role, flag, amounts] => {
                let role = role.parse().unwrap();
                let mut quota = rig.cluster.view().role(&role).quota;
                *(if flag == "--limit" { &mut quota.limit } else { &mut quota.guarantee }) = amounts.parse().unwrap();
                rig.cluster.set_quota(&role, &quota, false).unwrap_or_else(|error| panic!("{command}: {error}"));
                kind = Some(usize::from(flag == "--limit"));
            }
            ["reactivate", agent] => kind = rig.cluster.reactivate_agent(agent).map(|()| Some(2)).unwrap(),
            ["explain", _] => {}
            _ => panic!("{command} is not tried here"),
        }
        rig.settle();
    }
    kind
}

#[test]
fn every_command_that_changes_something_starts_the_job() {
    let mut tried = [0; 3];
    for seed in seeds(200) {
        let (rig, order) = cluster(seed);
        for job in (0..JOBS).map(|job| format!("j{job}")) {
            let question = Question { name: job.clone(), ..Question::default() };
            let findings = rig.cluster.view().explain(&question, &order).unwrap().findings;
            let mut commands = Vec::from_iter(findings.into_iter().filter_map(|it| it.command));
            commands.dedup();
            for command in commands {
                let (mut twin, _) = cluster(seed);
                if let Some(kind) = run(&mut twin, &command) {
                    let has_started = twin.wait(2).placed(&job).len() > rig.placed(&job).len();
                    assert!(has_started, "seed {seed}: after `{command}`, {job} waits: {}", twin.reason(&job));
                    tried[kind] += 1;
                }
            }
        }
    }
    assert!(tried.iter().all(|&count| count >= 5), "guarantees, limits and agents were tried {tried:?} times");
}
