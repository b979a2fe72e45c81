use apportion_client::{Event, Subscription};
use apportion_types::TaskState;
use rustix::process::Signal;

use crate::fixture::{Cluster, LINGER, launch, next_event, next_update, task};
use crate::process::{is_alive, wait_until};

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_tasks_of_an_agent_that_stays_away_are_lost() {
    let mut cluster = Cluster::with_config("agents.timeout = '100ms'", &["cpus:1"]);
    let mut framework = cluster.subscribe(Subscription::new("f")).await;
    launch(&mut framework, task("t", LINGER)).await;
    cluster.agents[0].stop(Signal::KILL);

    let update = next_update(&mut framework).await;
    assert_eq!(update.state, TaskState::Lost);
    let lost = |event| if let Event::AgentLost { agent_id, .. } = event { Some(agent_id) } else { None };
    assert_eq!(Some(next_event(&mut framework, lost).await), update.agent_id);
    assert!(cluster.list("agents").is_empty());
    cluster.audit();
}

#[test]
fn an_agent_that_crashed_comes_back_as_itself_with_its_output_but_not_its_tasks() {
    let mut cluster = Cluster::with_config("agents.timeout = '1h'", &["cpus:1"]);
    cluster.run(&format!("run --detach --name victim -- sh -c {LINGER}")).success();
    let pid = cluster.first_line("victim");
    cluster.agents[0].stop(Signal::KILL);
    wait_until("the agent to be missed", || cluster.list("agents")[0]["connected"] == false);

    cluster.agents[0] = cluster.start_agent(0, "cpus:1");
    cluster.wait_for_tasks(1, "lost");
    assert_eq!(cluster.list("agents").len(), 1);
    assert_eq!(cluster.first_line("victim"), pid);
    assert_eq!(cluster.run("run -- echo again").success(), "again\n");
    cluster.audit();
}

#[test]
fn sigterm_makes_an_agent_kill_its_tasks_and_leave() {
    let mut cluster = Cluster::start(&["cpus:1"]);
    cluster.run(&format!("run --detach --name victim -- sh -c {LINGER}")).success();
    let pid = cluster.first_line("victim");
    cluster.agents[0].stop(Signal::TERM).success();
    assert!(!is_alive(&pid));
    wait_until("the agent to be removed", || cluster.list("agents").is_empty());
    assert_eq!(cluster.list("tasks")[0]["state"], "killed");
    cluster.audit();
}
