//! Preemption takes no work that a guarantee covers, starts the waiting work, has no spare victim, and settles.

use std::sync::Arc;

use apportion_core::{Cluster, Demand, Launch};
use apportion_core_kit::{Rig, demand, seeds};
use apportion_types::Resources;
use fastrand::Rng;

use crate::amounts::{amount, is_within};

const OWNER: &str = "a/owner";
const OTHERS: [&str; 5] = ["a/x", "b", "b/x", "b/y", "c"];
const RESOURCES: [&str; 2] = ["cpus", "mem"];

type Size = [i64; 2];
type Task = Arc<Launch>;

fn usable(resources: &Resources) -> Size {
    let usable = resources.filtered(|it| it.reserved_for().is_none_or(|owner| is_within(OWNER, &owner.to_string())));
    RESOURCES.map(|name| amount(&usable.quantities(), name))
}

/// The cluster just before the owner's work arrived.
struct Before {
    free: Vec<(Arc<str>, Size)>,
    tasks: Vec<Task>,
    /// A role other than the owner's ancestor, a resource, and how far above its guarantee it is.
    surpluses: Vec<(&'static str, &'static str, i64)>,
}

fn unreserved(task: &Task, name: &str) -> i64 {
    amount(&task.resources.filtered(|it| it.reserved_for().is_none()).quantities(), name)
}

impl Before {
    fn of(cluster: &Cluster) -> Self {
        let tasks = cluster.view().tasks(|_| true).into_iter().filter(|task| !task.state.is_terminal());
        let tasks: Vec<_> = tasks.map(|task| task.launch).collect();
        let mut surpluses = Vec::new();
        for (role, name) in OTHERS.into_iter().flat_map(|role| RESOURCES.map(|name| (role, name))) {
            let info = cluster.view().role(&role.parse().unwrap());
            let own = tasks.iter().filter(|task| is_within(&task.role.to_string(), role));
            let consumed = amount(&info.reserved, name) + own.map(|task| unreserved(task, name)).sum::<i64>();
            if info.quota.guarantee.get(name).is_some() {
                surpluses.push((role, name, consumed - amount(&info.quota.guarantee, name)));
            }
        }
        Self {
            free: cluster.view().agents().iter().map(|it| (it.spec.id.clone(), usable(&it.free))).collect(),
            tasks,
            surpluses,
        }
    }

    /// Whether a role falls below its guarantee only by less than each of its victims, which all started
    /// beyond the guarantee. So none of them has a claim to come back with.
    fn takes_only_what_was_borrowed(&self, victims: &[Task]) -> bool {
        self.surpluses.iter().all(|&(role, name, surplus)| {
            let is_own = |task: &&Task| is_within(&task.role.to_string(), role);
            let short = victims.iter().filter(is_own).map(|task| unreserved(task, name)).sum::<i64>() - surplus;
            let has_borrowed = |victim: &Task| {
                let later = self.tasks.iter().filter(is_own).filter(|task| task.id > victim.id);
                later.map(|task| unreserved(task, name)).sum::<i64>() < surplus
            };
            short <= 0 || victims.iter().filter(is_own).all(|it| has_borrowed(it) && short < unreserved(it, name))
        })
    }

    fn seats(&self, victims: &[Task], size: Size) -> usize {
        let seats_on = |(agent, free): &(Arc<str>, Size)| {
            let freed = |index: usize| {
                victims.iter().filter(|it| it.agent.id == *agent).map(move |it| usable(&it.resources)[index])
            };
            (0..2).map(|index| (free[index] + freed(index).sum::<i64>()) / size[index]).min().unwrap() as usize
        };
        self.free.iter().map(seats_on).sum()
    }

    /// Tries every set of tasks on every agent.
    fn could_seat_one(&self, size: Size) -> bool {
        self.free.iter().any(|(agent, _)| {
            let there: Vec<_> = self.tasks.iter().filter(|task| task.agent.id == *agent).collect();
            (0..1u32 << there.len()).any(|bits| {
                let victims: Vec<_> =
                    (0..there.len()).filter(|it| bits >> it & 1 == 1).map(|it| there[it].clone()).collect();
                self.takes_only_what_was_borrowed(&victims) && self.seats(&victims, size) > 0
            })
        })
    }
}

fn crowded_cluster(rng: &mut Rng) -> Rig {
    let mut rig = Rig::reclaiming(r#"drf {"lend": true}"#, "preempt");
    for agent in 0..rng.u32(1..5) {
        let reserved = ["", "", ";cpus(a):2", ";cpus(b):2"][rng.usize(..4)];
        rig.agent(&format!("n{agent}"), &format!("cpus:{};mem:{}{reserved}", rng.u32(3..7), rng.u32(4..10)));
    }
    for job in (0..20).map(|job| format!("job{job}")) {
        let size = format!("cpus:{};mem:{}", rng.u32(1..4), rng.u32(1..4));
        let demand = Demand { priority: rng.i32(0..3), ..demand(OTHERS[rng.usize(..OTHERS.len())], &size, 1) };
        if rig.submit(&job, demand).wait(1).placed(&job).is_empty() {
            rig.cluster.kill_job(&job).unwrap();
        }
    }
    for role in ["a/x", "b", "c"] {
        let guarantee = [String::new(), format!("cpus:{}", rng.u32(1..7)), format!("mem:{}", rng.u32(1..7))];
        rig.quota(role, &guarantee[rng.usize(..3)], "");
    }
    rig
}

#[test]
fn preemption_is_safe_useful_sparing_and_settles() {
    let (mut victims_checked, mut possible, mut missed) = (0, 0, 0);
    for seed in seeds(150) {
        let mut rng = Rng::with_seed(seed);
        let mut rig = crowded_cluster(&mut rng);
        let before = Before::of(&rig.quota(OWNER, "cpus:12;mem:12", "").wait(1).cluster);
        let (cpus, mem, count, gang) = (rng.i64(1..5), rng.i64(1..5), rng.u32(1..4), rng.bool());
        let size = [cpus * 1000, mem * 1000];
        rig.submit("work", Demand { gang, ..demand(OWNER, &format!("cpus:{cpus};mem:{mem}"), count) }).wait(31);

        let (victims, started) = (rig.killed.clone(), rig.placed("work").len());
        assert!(before.takes_only_what_was_borrowed(&victims), "seed {seed}: a guarantee covered a victim");
        assert!(!gang || started == 0 || started == count as usize, "seed {seed}: part of a gang started");
        for index in 0..victims.len() {
            let others = [&victims[..index], &victims[index + 1..]].concat();
            assert!(before.seats(&others, size) < started, "seed {seed}: {} died in vain", victims[index].name);
        }
        assert_eq!(rig.wait(3600).killed.len(), victims.len(), "seed {seed}: it does not settle");

        victims_checked += victims.len();
        if (!gang || count == 1) && before.could_seat_one(size) {
            possible += 1;
            missed += usize::from(started == 0);
        }
    }
    assert!(victims_checked > 100, "only {victims_checked} victims were checked");
    assert!(missed * 50 <= possible, "it found no victims in {missed} of the {possible} cases that have some");
}
