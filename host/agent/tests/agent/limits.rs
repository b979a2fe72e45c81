//! What is enforced without cgroups. Those are tested in a virtual machine, by `tests/vm/run`.

use apportion_agent::{Agent, AgentOptions, IsolationMode};
use apportion_proto::v1::{Launch, TaskState, TaskStatus};

use crate::fixture::{Cluster, UNTIL_RELEASED, WorkDir, listing};
use crate::master::{Master, holding, shell};

trials![
    a_task_that_passes_its_memory_ends_whole_and_says_why,
    a_task_that_names_no_memory_is_held_to_the_agents_and_goes_first,
    bursts_far_over_the_limit_are_not_let_off,
    a_limit_outlasts_a_restart,
    no_isolation_enforces_nothing,
    a_directory_that_is_no_cgroup_is_left_alone,
];

/// Holds 80 MiB until it is released, since the pipe is never read.
fn hog(task_id: &str, held: &str) -> Launch {
    holding(held, shell(task_id, &format!("dd if=/dev/zero bs=80M count=1 | {{ {UNTIL_RELEASED}; }}; exit 0")))
}

async fn end_of(cluster: &mut Cluster, launch: Launch) -> TaskStatus {
    cluster.session.launch(launch);
    cluster.session.ending().await
}

async fn a_task_that_passes_its_memory_ends_whole_and_says_why() {
    let mut cluster = Cluster::with(listing("mem:256")).await;
    cluster.session.start(hog("honest", "mem:128")).await;
    let end = end_of(&mut cluster, hog("greedy", "mem:40")).await;
    assert_eq!((end.task_id.as_str(), end.state(), end.exit_code), ("greedy", TaskState::Failed, Some(137)));
    let peak = end.message.strip_prefix("it used too much memory: ").and_then(|rest| rest.split(' ').next());
    assert!(peak.unwrap().parse::<u32>().unwrap() >= 40 && end.message.contains("a limit of 40 MiB"), "{end:?}");
    cluster.dir.release("honest");
    cluster.session.expect("honest", TaskState::Finished).await;
}

async fn a_task_that_names_no_memory_is_held_to_the_agents_and_goes_first() {
    let mut cluster = Cluster::with(listing("cpus:1;mem:48")).await;
    let own = std::fs::read_to_string("/proc/self/oom_score_adj").unwrap();
    let standing = |task_id| shell(task_id, "cat /proc/self/oom_score_adj");
    assert_eq!(cluster.output(holding("mem:32", standing("named"))).await, own);
    assert_eq!(cluster.output(standing("unnamed")).await, "1000\n");
    assert!(end_of(&mut cluster, hog("greedy", "cpus:1")).await.message.contains("a limit of 48 MiB"));
}

async fn bursts_far_over_the_limit_are_not_let_off() {
    let mut cluster = Cluster::with(listing("mem:256")).await;
    let bursts = "for burst in $(seq 20); do dd if=/dev/zero bs=200M count=1 | sleep 1.8; sleep 1.2; done";
    let end = end_of(&mut cluster, holding("mem:32", shell("t", bursts))).await;
    assert!(end.message.contains("a limit of 32 MiB"), "{end:?}");
}

async fn a_limit_outlasts_a_restart() {
    let mut cluster = Cluster::with(listing("mem:256")).await;
    let script = format!("{UNTIL_RELEASED}; dd if=/dev/zero bs=80M count=1 | sleep 100");
    cluster.session.start(holding("mem:40", shell("t", &script))).await;
    let mut cluster = cluster.detach().await.resume().await;
    cluster.dir.release("t");
    assert!(cluster.session.ending().await.message.contains("a limit of 40 MiB"));
}

async fn no_isolation_enforces_nothing() {
    let mut free = Cluster::with(|options| {
        listing("mem:256")(options);
        options.isolation.mode = IsolationMode::None;
    })
    .await;
    assert_eq!((free.registration.isolation.as_str(), free.registration.enforces.len()), ("none", 0));
    free.session.start(hog("t", "mem:40")).await;
    // Another agent has the time to end two such tasks in turn.
    let mut strict = Cluster::with(listing("mem:256")).await;
    for task_id in ["first", "second"] {
        assert_eq!(end_of(&mut strict, hog(task_id, "mem:40")).await.state(), TaskState::Failed);
    }
    free.dir.release("t");
    free.session.expect("t", TaskState::Finished).await;
}

async fn a_directory_that_is_no_cgroup_is_left_alone() {
    let (dir, not_a_cgroup) = (WorkDir::new(), WorkDir::new());
    let name_it = |options: &mut AgentOptions| options.isolation.cgroup = Some(not_a_cgroup.path().into());
    let mut options = dir.options(&Master::start());
    name_it(&mut options);
    options.isolation.mode = IsolationMode::Cgroup;
    let refusal = Agent::start(options).await.unwrap_err().to_string();
    assert!(refusal.contains("--isolation") && refusal.ends_with("is not a cgroup of version 2"), "{refusal}");

    let registration = Cluster::with(name_it).await.registration;
    assert_eq!((registration.isolation.as_str(), registration.enforces), ("polling", vec!["mem".to_owned()]));
    assert!(not_a_cgroup.path().read_dir().unwrap().next().is_none());
}
