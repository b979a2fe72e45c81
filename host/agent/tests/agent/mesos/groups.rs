use apportion_proto::v1::{Launch, TaskState};
use serde_json::{Value, json};

use super::{launch, status_in, task_info};
use crate::fixture::{Cluster, UNTIL_RELEASED};

trials![a_failure_kills_the_group_and_a_finish_does_not, one_invalid_task_keeps_the_group_from_starting];

async fn launch_group(commands: &[(&str, Value)]) -> Cluster {
    let cluster = Cluster::start().await;
    let executor = json!({"type": "DEFAULT", "executor_id": {"value": "e"}});
    let group: Vec<_> = commands.iter().map(|(id, _)| id).collect();
    let member = |(id, command): &(&str, Value)| -> Launch {
        launch(
            id,
            json!({"task_info": task_info(id, json!({"command": command})), "executor_info": executor, "group": group}),
        )
    };
    cluster.session.launch(launch("executor/e", json!({"executor_info": executor})));
    commands.iter().map(member).for_each(|launch| cluster.session.launch(launch));
    cluster
}

async fn a_failure_kills_the_group_and_a_finish_does_not() {
    let commands = [("a", "echo a"), ("b", &format!("{UNTIL_RELEASED}; exit 1")), ("c", UNTIL_RELEASED)];
    let mut cluster = launch_group(&commands.map(|(id, script)| (id, json!({"value": script})))).await;
    let mut ends = Vec::new();
    // STARTING and RUNNING for each, and the end of the first.
    for _ in 0..7 {
        let status = status_in(&cluster.session.update().await);
        assert!(status["container_status"]["container_id"]["parent"].is_object());
        ends.extend(status["message"].is_string().then(|| status["state"].clone()));
    }
    assert_eq!(ends, ["TASK_FINISHED"]);
    assert_eq!(cluster.file("e", "tasks/a/stdout"), "a\n");
    cluster.touch("e", "tasks/b/released");
    cluster.session.status("b", "FAILED").await;
    cluster.session.status("c", "KILLED").await;
    assert_eq!(cluster.session.expect("executor/e", TaskState::Finished).await.exit_code, Some(0));
}

async fn one_invalid_task_keeps_the_group_from_starting() {
    let mut cluster = launch_group(&[("a", json!({"value": "true"})), ("b", json!({}))]).await;
    for id in ["a", "b"] {
        assert_eq!(cluster.session.status(id, "ERROR").await["reason"], "REASON_TASK_GROUP_INVALID");
    }
    cluster.session.expect("executor/e", TaskState::Finished).await;
}
