//! Agents that leave service, and come back.

use apportion_client::{Event, Subscription};
use apportion_types::{TaskReason, TaskState};
use rustix::process::Signal;
use serde_json::json;

use crate::fixture::{Cluster, LINGER, launch, next_ending, next_event, next_offers, next_rescind, next_update, task};
use crate::link::Link;
use crate::process::{is_alive, wait_until};

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_agent_is_deactivated_drained_reactivated_and_marked_gone() {
    let mut cluster = Cluster::start(&["cpus:2"]);
    // Only `--max-grace` can end this in time.
    let stubborn = format!("trap '' TERM; {LINGER}");
    let job = cluster.run(&format!("run --detach --kill-grace 1h -- sh -c {stubborn}")).success().trim().to_owned();
    let pid = cluster.first_line(&job);
    let mut framework = cluster.subscribe(Subscription::new("f").constraint("!spare".parse().unwrap())).await;
    let offer = next_offers(&mut framework).await.remove(0);

    assert_eq!(cluster.json("deactivate agent-0")["agent"]["state"], "deactivated");
    assert_eq!(next_rescind(&mut framework).await, (offer.id, "its agent was deactivated".into()));
    assert!(is_alive(&pid) && cluster.list("offers").is_empty());

    cluster.agents.push(cluster.start_agent(1, "cpus:1 --attributes spare:yes"));
    assert_eq!(cluster.json("drain agent-0 --max-grace 10ms --wait")["agent"]["state"], "drained");
    let second_pid = cluster.first_line(&format!("{job}.0-2"));
    assert!(!is_alive(&pid) && is_alive(&second_pid));
    let mut tasks = cluster.list("tasks");
    tasks.sort_by_key(|task| task["id"].to_string());
    assert_eq!(
        [&tasks[0]["state"], &tasks[0]["reason"], &tasks[1]["hostname"]],
        ["killed", "agent_draining", "agent-1"]
    );
    let job = &cluster.list("jobs")[0];
    assert_eq!([&job["requeued_tasks"], &job["failed_tasks"]], [1, 0]);
    assert_eq!(cluster.logged("agent drained").len(), 1);

    assert_eq!(cluster.json("reactivate agent-0")["agent"]["state"], "active");
    launch(&mut framework, task("t", LINGER)).await;
    let pid = cluster.first_line("t");
    assert_eq!(cluster.json("mark-gone agent-0")["agent"]["state"], "gone");
    assert_eq!(next_ending(&mut framework).await.state, TaskState::Gone);
    cluster.agents[0].wait().assert_error("marked gone");
    assert!(!is_alive(&pid));
    cluster.start_agent(0, "cpus:2").wait().assert_error("marked gone");
    cluster.run("reactivate agent-0").assert_error("marked gone");

    cluster.run("drain agent-1 --max-grace 10ms --mark-gone --wait").success();
    cluster.agents[1].wait().assert_error("marked gone");
    assert_eq!((cluster.logged("agent gone").len(), &cluster.json("status")["total"]), (2, &json!({})));
    cluster.audit();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_unreachable_agent_leaves_the_books_and_brings_its_task_back() {
    let cluster = Cluster::with_config("agents.timeout = '100ms'", &[]);
    let link = Link::to(&cluster.address).await;
    let mut agent = cluster.start_agent_via(&link.address, 0, "cpus:1");
    let mut framework = cluster.subscribe(Subscription::new("f").role("r".parse().unwrap())).await;
    launch(&mut framework, task("t", LINGER)).await;
    let pid = cluster.first_line("t");

    link.cut();
    let update = next_update(&mut framework).await;
    assert_eq!((update.state, update.reason), (TaskState::Unreachable, Some(TaskReason::AgentRemoved)));
    let lost = |event| if let Event::AgentLost { agent_id, .. } = event { Some(agent_id) } else { None };
    assert_eq!(Some(next_event(&mut framework, lost).await), update.agent_id);
    assert_eq!(cluster.list("agents")[0]["state"], "unreachable");
    assert_eq!((&cluster.json("status")["unreachable_agents"], &cluster.role("r")["used"]), (&json!(1), &json!({})));
    cluster.audit();

    link.mend();
    let update = next_update(&mut framework).await;
    assert_eq!((update.state, update.reason), (TaskState::Running, Some(TaskReason::AgentReturned)));
    assert!(is_alive(&pid) && cluster.role("r")["used"]["cpus"] == 1.0);
    assert_eq!(cluster.logged("agent registered")[1]["was_unreachable"], true);
    cluster.audit();

    agent.stop(Signal::KILL);
    wait_until("the agent to be given up again", || cluster.logged("agent unreachable").len() == 2);
    cluster.run("mark-gone agent-0").success();
    assert_eq!(next_ending(&mut framework).await.state, TaskState::Gone);
    cluster.audit();
}

#[test]
fn several_agents_are_drained_for_a_reason_while_their_work_finishes() {
    let cluster = Cluster::start(&["cpus:1", "cpus:1"]);
    let busy = cluster.home().join("busy");
    cluster.write("busy", "");
    let script = format!("while [ -e {} ]; do sleep 0.05; done", busy.display());
    cluster.run(&format!("run --detach --name work --count 2 -- sh -c {script}")).success();
    cluster.wait_for_tasks(2, "running");
    let states = || Vec::from_iter(cluster.list("agents").iter().map(|it| json!([it["state"], it["drain_reason"]])));

    cluster.run("drain agent-0 agent-7").assert_error("no agent has the id or host name \"agent-7\"");
    cluster.run(&format!("drain agent-0 agent-1 --reason {}", "x".repeat(256))).assert_error("reason: ");
    assert_eq!(states(), vec![json!(["active", null]); 2]);

    cluster.run("drain agent-0 --let-finish --mark-gone").success();
    assert!(cluster.run("agents").success().contains("\nagent-0 is draining, and will then be marked gone"));

    let mut drain = cluster.spawn("drain agent-0 agent-1 --let-finish --reason kernel --wait");
    wait_until("the drain to begin", || states() == vec![json!(["draining", "kernel"]); 2]);
    assert!(cluster.run("agents").success().contains("\nagent-1 is draining: kernel"));
    std::fs::remove_file(busy).unwrap();
    assert_eq!(drain.wait().success().matches("is drained").count(), 2);
    cluster.wait_for_tasks(2, "finished");

    assert_eq!(cluster.json("reactivate agent-0 agent-1")["agents"].as_array().unwrap().len(), 2);
    assert_eq!(states(), vec![json!(["active", null]); 2]);
}
