//! Under every mix of the shipped policies, all work that fits is served in the end. Preemption does not loop, leaves
//! no part of a gang, and kills nothing without gain.

use std::time::Duration;

use apportion_core::Demand;
use apportion_core_kit::{Rig, demand, policies, seeds};
use fastrand::Rng;

use crate::timeline::{Timeline, lasting};

const ALLOCATORS: [&str; 7] = [
    "drf",
    r#"drf {"lend": true}"#,
    "fifo",
    "backfill",
    r#"backfill {"order": "shortest"}"#,
    "fairshare",
    r#"fairshare {"lend": true}"#,
];
const PLACERS: [&str; 6] = ["pack", "spread", "lookahead", "fgd", "best-fit", "random"];
const RECLAIMERS: [&str; 3] = ["limits", "preempt", r#"preempt {"priority": true, "share": true, "overrun": true}"#];
const ROLES: [&str; 4] = ["a", "b/x", "b/y", "c"];
const STREAM_RUN: u64 = 600;
const GRACE: Duration = Duration::from_secs(30);
const END: u64 = 200_000;

/// CPUs, and thousandths of GPUs.
#[derive(Clone, Copy)]
struct Size(u32, u32);

impl Size {
    fn text(self) -> String {
        format!("cpus:{};gpus:{}", self.0, f64::from(self.1) / 1000.0)
    }

    fn seats(self, task: Self) -> u32 {
        let on_gpus = match task.1 {
            0 => u32::MAX,
            share @ ..1000 => self.1 / 1000 * (1000 / share),
            whole => self.1 / whole,
        };
        on_gpus.min(self.0 / task.0)
    }
}

struct World {
    rig: Rig,
    timeline: Timeline,
    /// The jobs that must finish, and the gangs with their sizes.
    fitting: Vec<String>,
    gangs: Vec<(String, usize)>,
    tasks: usize,
}

fn world(rng: &mut Rng, [allocator, placer, reclaimer]: [&str; 3]) -> World {
    let mut rig = Rig::under(policies(allocator, placer, reclaimer));
    let agents = Vec::from_iter((0..rng.u32(1..5)).map(|_| Size(rng.u32(4..9), 1000 * rng.u32(0..4))));
    agents.iter().enumerate().for_each(|(index, size)| _ = rig.agent(&format!("n{index}"), &size.text()));
    let total = agents.iter().fold(Size(0, 0), |sum, it| Size(sum.0 + it.0, sum.1 + it.1));
    // The first two roles may have a guarantee, and the last a limit.
    let guarantees = [(); 2].map(|()| Size(rng.u32(0..=total.0 / 3), 1000 * rng.u32(0..=total.1 / 2000)));
    ROLES.iter().zip(guarantees).for_each(|(role, it)| _ = rig.quota(role, &it.text(), ""));
    let limit = rng.u32(2..20);
    rig.quota("c", "", &format!("cpus:{limit}"));
    let keeps = matches!(allocator, "drf" | "fairshare");

    let mut world = World { rig, timeline: Timeline::default(), fitting: Vec::new(), gangs: Vec::new(), tasks: 0 };
    for name in (0..14).map(|index| format!("j{index}")) {
        let (role, size) =
            (rng.usize(..ROLES.len()), Size(rng.u32(1..7), [0, 0, 0, 250, 600, 1000, 2000][rng.usize(..7)]));
        let (count, gang, runs) = (rng.u32(1..4), rng.u32(..3) == 0, rng.u64(20..500));
        let asked = Demand { gang, priority: rng.i32(0..3), ..demand(ROLES[role], &size.text(), count) };
        let asked = [asked.clone(), lasting(runs, asked.clone()), lasting(runs / 4, asked)][rng.usize(..3)].clone();
        world.timeline.job_of(&format!("user{}", rng.u32(..2)), &name, rng.u64(..600), runs, asked);

        let at_once = if gang { count } else { 1 };
        let others = guarantees.iter().enumerate().filter(|&(index, _)| keeps && index != role);
        let left = others.fold(total, |left, (_, kept)| Size(left.0 - kept.0, left.1 - kept.1));
        let fits = agents.iter().map(|agent| agent.seats(size)).sum::<u32>() >= at_once
            && left.0 >= at_once * size.0
            && left.1 >= at_once * size.1.next_multiple_of(1000)
            && (ROLES[role] != "c" || at_once * size.0 <= limit);
        world.fitting.extend(fits.then(|| name.clone()));
        world.gangs.extend(gang.then_some((name, count as usize)));
        world.tasks += count as usize;
    }
    if rng.bool() {
        let stream = demand("stream", "cpus:1", 1_000_000);
        world.timeline.job("stream", 600, STREAM_RUN, if rng.bool() { lasting(STREAM_RUN, stream) } else { stream });
    }
    world
}

#[test]
fn all_work_that_fits_is_served_and_preemption_is_sound() {
    let (mut served, mut victims) = (0, 0);
    for seed in seeds(84) {
        let mut rng = Rng::with_seed(seed);
        let mix = [
            ALLOCATORS[seed as usize % 7],
            PLACERS[seed as usize / 7 % 6],
            RECLAIMERS[(seed + seed / 42) as usize % 3],
        ];
        let World { mut rig, mut timeline, mut fitting, gangs, tasks } = world(&mut rng, mix);
        let (case, mut checked, mut unused) = (format!("seed {seed}, {mix:?}"), 0, Vec::new());
        served += fitting.len();
        while !fitting.is_empty() && timeline.step(&mut rig, END) {
            let now = rig.cluster.now();
            for (gang, count) in &gangs {
                assert!([0, *count].contains(&rig.placed(gang).len()), "{case}: a part of {gang} runs at {now:?}");
            }
            // A gang is one victim, and it is enough that the room of one member is used.
            let new = &rig.killed[std::mem::replace(&mut checked, rig.killed.len())..];
            for victim in new {
                let is_gang = gangs.iter().any(|gang| *gang.0 == *victim.name);
                let together = new.iter().filter(|it| it.id == victim.id || is_gang && it.name == victim.name);
                unused.push((now + GRACE, Vec::from_iter(together.map(|it| it.agent.id.clone()))));
            }
            let started = rig.cluster.live_tasks(|it| it.at == now);
            unused.retain(|(_, agents)| !started.iter().any(|it| agents.contains(&it.agent.id)));
            for (until, agents) in &unused {
                // Under a limit, a placeholder may have to wait for another victim's grace period.
                let is_held =
                    rig.cluster.view().agents().iter().any(|it| agents.contains(&it.spec.id) && !it.held.is_empty());
                assert!(is_held && now <= *until, "{case}: a task on {agents:?} has died in vain by {now:?}");
            }
            assert!(checked <= 6 * tasks, "{case}: preemption loops");
            fitting.retain(|name| rig.cluster.job(name).is_none_or(|job| job.finished < job.job.demand.count));
        }
        let reasons = Vec::from_iter(fitting.iter().map(|name| (name, rig.reason(name))));
        assert_eq!(reasons, [], "{case}: at {:?}", rig.cluster.now());
        victims += checked;
    }
    assert!(served > 400 && victims > 50, "only {served} jobs and {victims} victims were put to the test");
}
