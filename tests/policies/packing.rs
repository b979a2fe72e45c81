//! The placers that `compare --fill` weighs against each other.

use std::collections::BTreeSet;

use apportion_core::{Demand, PolicyKind};
use apportion_core_kit::{RUNTIME, Rig, choice, demand, policies, seeds};
use fastrand::Rng;

const PLACERS: [&str; 4] = ["random", "best-fit", "fgd", "lookahead"];

pub(crate) fn devices(rig: &Rig, job: &str) -> Vec<u32> {
    rig.launches(job).iter().map(|launch| launch.gpus[0].device).collect()
}

fn constrained(constraint: &str, demand: Demand) -> Demand {
    Demand { constraints: vec![constraint.parse().unwrap()], ..demand }
}

/// Lets the placer see some tasks, which then end.
pub(crate) fn teach(rig: &mut Rig, demand: Demand) {
    let name = format!("lesson{}", rig.wait(1).cluster.now().as_millis());
    rig.submit(&name, Demand { count: 8, ..demand });
    (0..8).for_each(|_| _ = rig.settle().finish(&name, 1));
}

#[test]
fn random_reaches_every_agent_and_device_and_repeats_with_its_seed() {
    let play = || {
        let mut rig = Rig::new("fifo", "random");
        rig.agent("a", "gpus:2").agent("b", "gpus:2").agent("c", "cpus:1").job("j", "r", "gpus:0.01", 60).settle();
        rig.placed("j").into_iter().zip(devices(&rig, "j")).collect::<Vec<_>>()
    };
    assert_eq!(play().into_iter().collect::<BTreeSet<_>>().len(), 4);
    assert_eq!(play(), play());
}

#[test]
fn best_fit_leaves_the_least_cpu_and_gpu_whatever_the_memory() {
    let mut rig = Rig::new("fifo", "best-fit");
    rig.agent("cpus", "cpus:8;mem:2").agent("gpus", "cpus:2;mem:2;gpus:4").agent("snug", "cpus:2;mem:99;gpus:1");
    assert_eq!(rig.job("j", "r", "cpus:2;mem:1", 3).settle().placed("j"), ["snug", "cpus", "cpus"]);
}

#[test]
fn fgd_keeps_the_gaps_that_its_mix_can_use() {
    // With 0.5 free on one device and 1 on the other, a share of 0.3 spoils one of them.
    for (typical, device) in [(0.5, 1), (1.0, 0)] {
        let mut rig = Rig::new("fifo", &format!(r#"fgd {{"mix": [{{"size": {{"gpus": {typical}}}, "weight": 1}}]}}"#));
        rig.agent("n", "gpus:2").job("half", "r", "gpus:0.5", 1).job("j", "r", "gpus:0.3", 1).settle();
        assert_eq!(devices(&rig, "j"), [device], "{typical}");
    }
}

#[test]
fn fgd_says_what_is_wrong_with_a_mix() {
    for (entry, cause) in [
        (r#""size": {"gpus": 1.5}, "weight": 1"#, "mix[0]: gpus must be a share"),
        (r#""size": {"cpus": -1}, "weight": 1"#, "mix[0]: cpus"),
        (r#""size": {}, "weight": 0"#, "mix[0]: the weight"),
        (r#""size": {}, "constraints": ["a==b"], "weight": 1"#, "mix[0]: in the constraint"),
    ] {
        let loaded = RUNTIME.load(PolicyKind::Placer, &choice("fgd", &format!(r#"{{"mix": [{{{entry}}}]}}"#)));
        let error = loaded.err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_model_that_tasks_insist_on_is_kept_for_them() {
    let given = r#"fgd {"mix": [{"size": {"gpus": 1}, "constraints": ["model=new"], "weight": 1}]}"#;
    for placer in [given, "fgd", "lookahead"] {
        let mut rig = Rig::new("fifo", placer);
        rig.agent_with("new", "gpus:1", "model:new").agent_with("old", "gpus:1", "model:old");
        teach(&mut rig, constrained("model=new", demand("r", "gpus:1", 1)));
        assert_eq!(rig.job("j", "r", "gpus:1", 2).settle().placed("j"), ["old", "new"], "{placer}");
    }
}

#[test]
fn lookahead_leaves_gaps_that_the_tasks_it_has_seen_would_fill() {
    for (seen, device) in [("gpus:0.5", 1), ("gpus:0.2", 0)] {
        let mut rig = Rig::new("fifo", "lookahead");
        teach(rig.agent("n", "gpus:2"), demand("r", seen, 1));
        rig.job("half", "r", "gpus:0.5", 1).job("j", "r", "gpus:0.3", 1).settle();
        assert_eq!(devices(&rig, "j"), [device], "{seen}");
    }
}

#[test]
fn lookahead_keeps_whatever_the_saved_resource_needs_beside_it() {
    for (placer, saved) in [("lookahead", "gpus"), ("lookahead", "fpgas"), (r#"lookahead {"resource": "x"}"#, "x")] {
        let mut rig = Rig::new("fifo", placer);
        rig.agent("tight", &format!("{saved}:1;licences:4")).agent("ample", &format!("{saved}:1;licences:20"));
        teach(&mut rig, demand("r", &format!("{saved}:1;licences:4"), 1));
        assert_eq!(rig.job("j", "r", "licences:2", 1).settle().placed("j"), ["ample"], "{saved}");
    }
}

#[test]
fn a_restarted_lookahead_learns_from_the_tasks_that_are_running() {
    let mut rig = Rig::new("fifo", "pack");
    rig.agent("n", "gpus:3").job("halves", "r", "gpus:0.5", 3).settle();
    rig.policies = policies("fifo", "lookahead", "limits");
    assert_eq!(devices(rig.job("j", "r", "gpus:0.3", 1).settle(), "j"), [2]);
}

#[test]
fn a_share_stays_off_a_gpu_that_is_reserved_for_others() {
    for placer in PLACERS {
        let mut rig = Rig::new("drf", "pack");
        rig.agent("n", "gpus(other):1;gpus:1").job("theirs", "other", "gpus:0.5", 1).settle();
        rig.policies = policies("drf", placer, "limits");
        rig.job("j", "r", "gpus:0.5", 3).settle();
        assert_eq!((rig.placed("j").len(), rig.reason("j").is_empty()), (2, false), "{placer}");
    }
}

/// The judge is `pack`, which is given each cluster as the placer has left it.
#[test]
fn none_refuses_a_task_that_fits_as_agents_and_tasks_come_and_go() {
    let agents = ["cpus:8;mem:8", "cpus:8;mem:8;gpus:2", "cpus:2;cpus(a):4;mem:8;gpus(a):1;gpus:1", "cpus(b):8;mem:4"];
    for (placer, seed) in PLACERS.into_iter().flat_map(|placer| seeds(4).map(move |seed| (placer, seed))) {
        let (mut rng, mut rig) = (Rng::with_seed(seed), Rig::new("drf", placer));
        rig.quota("a", "", "cpus:9");
        for step in 0..80 {
            if step % 10 == 0 {
                rig.agent_with(&format!("n{step}"), agents[step / 10 % 4], &format!("rack:{}", step / 10 % 3));
            }
            let gpus = ["", "", ";gpus:0.25", ";gpus:0.6", ";gpus:1"][rng.usize(..5)];
            let size = format!("cpus:{}.{};mem:1{gpus}", rng.u32(..4), rng.u32(1..10));
            let demand = demand(["a", "b", "c"][rng.usize(..3)], &size, 1);
            rig.submit(&format!("j{step}"), if rng.bool() { constrained("rack!=1", demand) } else { demand });
            let earlier = format!("j{}", rng.usize(..=step));
            let tasks = rig.placed(&earlier).len();
            rig.finish(&earlier, tasks).settle();
        }
        let running = |rig: &Rig| (0..80).filter(|step| !rig.placed(&format!("j{step}")).is_empty()).count();
        let before = running(&rig);
        assert!(before > 10 && (0..80).any(|step| rig.cluster.job(&format!("j{step}")).unwrap().waiting_for.is_some()));
        rig.policies = policies("drf", "pack", "limits");
        assert_eq!(running(rig.settle()), before, "{placer}, seed {seed}");
    }
}

#[test]
fn more_shapes_than_can_be_remembered_are_all_placed() {
    for placer in ["fgd", "lookahead"] {
        let mut rig = Rig::new("fifo", placer);
        (0..12).for_each(|agent| _ = rig.agent(&format!("n{agent}"), "cpus:999;mem:999;gpus:2"));
        (1..=1200).for_each(|size| {
            _ = rig.job(
                &format!("j{size}"),
                "r",
                &format!("cpus:1.{:03};mem:{};gpus:0.02", size % 1000, 1 + size / 1000),
                1,
            )
        });
        assert_eq!(rig.settle().cluster.view().tasks(|_| true).len(), 1200, "{placer}");
    }
}
