//! Random things that happen to a cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use apportion_core::{Accept, Cluster, Demand, Quota, Subscription, TaskSpec};
use apportion_core_kit::{accept, finished, named_job, registration, task};
use apportion_types::Role;
use fastrand::Rng;

const ROLES: [&str; 7] = ["a", "a/x", "a/y", "a/y/deep", "b", "b/x", "*"];
/// With one more on an agent, frameworks would take it in turns. That goes by lapsed filters, which no snapshot shows.
const MOST_FILTERS: u32 = 7;

fn pick<T: Clone>(rng: &mut Rng, items: &[T]) -> Option<T> {
    rng.choice(items).cloned()
}

fn role(rng: &mut Rng) -> Role {
    ROLES[rng.usize(..ROLES.len())].parse().unwrap()
}

/// Some of `entries`, each with its own chance in a hundred.
fn some_of(rng: &mut Rng, entries: &[(u32, String)]) -> String {
    entries.iter().filter(|entry| rng.u32(..100) < entry.0).map(|entry| entry.1.as_str()).collect::<Vec<_>>().join(";")
}

fn add_agent(cluster: &mut Cluster, rng: &mut Rng) {
    let owner = ROLES[rng.usize(..5)];
    let entries = [
        (95, format!("cpus:{}", rng.u32(1..17))),
        (95, format!("mem:{}", rng.u32(1..9) * 512)),
        (30, format!("disk:{}", rng.u32(1..5) * 100)),
        (15, format!("fpga:{}", rng.u32(1..3))),
        (30, format!("gpus:{}", rng.u32(1..5))),
        (40, format!("ports:[1-{}]", rng.u32(1..6))),
        (8, format!("cpus({owner}):{};mem({owner}):1024", rng.u32(1..5))),
        (4, format!("gpus({owner}):1")),
        (15, format!("cpus[revocable]:{}", rng.u32(1..5))),
        (10, "disk[mount=d1]:150".to_owned()),
    ];
    let resources = some_of(rng, &entries);
    cluster
        .register_agent(registration(&format!("n{}", rng.u64(..)), &resources, &format!("rack:{}", rng.u32(..3))))
        .unwrap();
}

fn demand(rng: &mut Rng, role: Role, most: u32) -> Demand {
    let entries = [
        (100, format!("cpus:{}", [0.5, 1.0, 2.0, 3.0, 7.0][rng.usize(..5)])),
        (60, format!("mem:{}", [128, 512, 2048][rng.usize(..3)])),
        (20, format!("gpus:{}", [0.3, 0.5, 1.0, 2.0][rng.usize(..4)])),
        (10, "ports:2".to_owned()),
        (5, "fpga:1;disk:50".to_owned()),
    ];
    Demand {
        role,
        size: some_of(rng, &entries).parse().unwrap(),
        count: rng.u32(1..=most),
        priority: rng.i32(0..3),
        constraints: Vec::from_iter((rng.u32(..6) == 0).then(|| "rack!=0".parse().unwrap())),
        gang: rng.u32(..8) == 0,
        revocable: (rng.u32(..12) == 0).then(|| "cpus".to_owned()).into_iter().collect(),
        estimate: None,
    }
}

fn quota(rng: &mut Rng) -> Quota {
    let mut amounts = |chance, scale: u32| {
        let entries = [
            (chance, format!("cpus:{}", rng.u32(..6 * scale))),
            (chance / 2, format!("mem:{}", rng.u32(..6 * scale) * 256)),
            (chance / 4, format!("disk:{}", rng.u32(..4 * scale) * 50)),
            (chance / 4, format!("gpus:{}", rng.u32(..2 * scale))),
        ];
        some_of(rng, &entries).parse().unwrap()
    };
    Quota { guarantee: amounts(50, 2), limit: amounts(50, 4) }
}

pub(crate) struct History {
    rng: Rng,
    /// With 0 there is only open demand.
    most_tasks: u32,
    /// How many filters each agent has had.
    filters: BTreeMap<String, u32>,
}

impl History {
    pub(crate) fn begin(cluster: &mut Cluster, seed: u64, agents: u32, most_tasks: u32) -> Self {
        let mut rng = Rng::with_seed(seed);
        (0..agents).for_each(|_| add_agent(cluster, &mut rng));
        Self { rng, most_tasks, filters: BTreeMap::new() }
    }

    /// What happens between two rounds.
    pub(crate) fn go_on(&mut self, cluster: &mut Cluster) {
        (0..self.rng.u32(1..5)).for_each(|_| _ = act(cluster, self));
    }
}

/// Does one random thing. Refused calls are as good as any other, since both clusters refuse them.
fn act(cluster: &mut Cluster, History { rng, most_tasks, filters }: &mut History) -> Option<()> {
    let most_tasks = *most_tasks;
    let mut refusal = |agent: &str, seconds| {
        let filters = filters.entry(agent.to_owned()).or_default();
        *filters += u32::from(seconds > 0);
        Some(Duration::from_secs(if *filters <= MOST_FILTERS { seconds } else { 0 }))
    };
    let framework = format!("f{}", rng.u32(..5));
    match rng.u32(..100) {
        0..6 => add_agent(cluster, rng),
        6..8 => cluster.remove_agent(&pick(rng, &cluster.view().agents())?.spec.id).ok()?,
        8..9 => cluster.disconnect_agent(&pick(rng, &cluster.view().agents())?.spec.id).ok()?,
        9..15 => {
            let mut roles = vec![role(rng), role(rng)];
            roles.dedup();
            let suppressed = roles.iter().filter(|_| rng.u32(..3) == 0).cloned().collect();
            let (failover, gpu_aware) = (Duration::from_secs(3600), rng.bool());
            let constraints = Vec::from_iter((rng.u32(..5) == 0).then(|| "rack=1".parse().unwrap()));
            let subscription = Subscription {
                id: Some(framework),
                roles,
                suppressed,
                failover,
                gpu_aware,
                constraints,
                revocable_aware: rng.bool(),
                ..Subscription::default()
            };
            cluster.subscribe(subscription).ok()?;
        }
        15..17 => cluster.disconnect_framework(&framework).ok()?,
        17..20 => cluster.suppress(&framework, &[]).ok()?,
        20..22 => cluster.revive(&framework, &[]).ok()?,
        22..29 => cluster.set_quota(&role(rng), &quota(rng), true).ok()?,
        29..31 => cluster.set_weight(&role(rng), [0.5, 1.0, 3.0][rng.usize(..3)]).ok()?,
        31..48 if most_tasks == 0 => {}
        31..43 => {
            let role = role(rng);
            cluster.submit_job(named_job("", demand(rng, role, most_tasks))).ok()?;
        }
        43..48 => {
            let framework = pick(rng, &cluster.view().frameworks())?;
            let role = pick(rng, &framework.roles)?;
            cluster.request(&framework.id, &rng.u64(..).to_string(), &demand(rng, role, most_tasks)).ok()?;
        }
        48..50 => cluster.kill_job(&pick(rng, &cluster.view().jobs())?.job.id).ok()?,
        50..70 => {
            let offer = pick(rng, &cluster.view().offers())?;
            let refuse_for = refusal(&offer.agent.id, [0, 2, 500][rng.usize(..3)]);
            cluster.decline(&offer.framework, &[offer.id], refuse_for).ok()?;
        }
        70..77 => {
            let offer = pick(rng, &cluster.view().offers())?;
            let resources = if rng.bool() { offer.resources } else { "cpus:0.5;ports:1".parse().unwrap() };
            let task = TaskSpec { resources, ..task(&rng.u64(..).to_string(), "") };
            cluster
                .accept(
                    &offer.framework,
                    Accept { refuse_for: refusal(&offer.agent.id, 5), ..accept(&offer.id, [task]) },
                )
                .ok()?;
        }
        77..96 => {
            let mut live = cluster.view().tasks(|_| true);
            live.retain(|task| !task.state.is_terminal() && cluster.agent_spec(&task.launch.agent.id).is_some());
            rng.shuffle(&mut live);
            live.iter()
                .take(rng.u32(1..=most_tasks.div_ceil(3).max(1)) as usize)
                .for_each(|task| cluster.update_task(finished(&task.launch)).unwrap());
        }
        _ => cluster.advance(cluster.now() + Duration::from_secs(rng.u64(1..30))),
    }
    Some(())
}
