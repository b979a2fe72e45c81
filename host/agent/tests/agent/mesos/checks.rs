use apportion_proto::v1::Launch;
use serde_json::{Value, json};

use super::{merged, status_in, task, web};
use crate::fixture::{Cluster, UNTIL_RELEASED};

trials![
    health_is_reported_until_it_fails_for_good,
    health_is_probed_over_the_network,
    a_check_reports_changes,
    findings_wait_for_acknowledgements,
    a_check_has_its_tasks_user_and_no_uris
];

fn checked(id: &str, field: &str, check: Value) -> Launch {
    let eager =
        json!({"delay_seconds": 0, "interval_seconds": 0.01, "consecutive_failures": 1, "grace_period_seconds": 0});
    task(id, json!({"command": {"value": UNTIL_RELEASED}, field: merged(eager, check)}))
}

async fn health_is_reported_until_it_fails_for_good() {
    let mut cluster = Cluster::start().await;
    let command = json!({"value": "test -e well || { touch tried; exit 1; }"});
    let check = json!({"type": "COMMAND", "command": command, "consecutive_failures": 2, "grace_period_seconds": 60});
    cluster.session.begin(checked("t", "health_check", check)).await;
    cluster.until_exists("t", "tried").await;
    cluster.touch("t", "well");
    let first = cluster.session.status("t", "RUNNING").await;
    assert_eq!(
        (&first["healthy"], &first["reason"]),
        (&json!(true), &json!("REASON_TASK_HEALTH_CHECK_STATUS_UPDATED"))
    );
    std::fs::remove_file(cluster.latest("t").join("well")).unwrap();
    for state in ["RUNNING", "RUNNING", "KILLED"] {
        assert_eq!(cluster.session.status("t", state).await["healthy"], false);
    }
}

async fn health_is_probed_over_the_network() {
    let mut cluster = Cluster::start().await;
    let (port, secure_port) = (web::serve(false).await.port(), web::serve(true).await.port());
    let http = |path| json!({"type": "HTTP", "http": {"port": port, "path": path}});
    for (index, (check, is_healthy)) in [
        (json!({"type": "TCP", "tcp": {"port": port}}), true),
        (http("/moved"), true),
        (json!({"type": "HTTP", "http": {"scheme": "https", "port": secure_port, "path": "/file"}}), true),
        (http("/missing"), false),
        (merged(http("/stuck"), json!({"timeout_seconds": 0.05})), false),
    ]
    .into_iter()
    .enumerate()
    {
        let id = index.to_string();
        cluster.session.begin(checked(&id, "health_check", check)).await;
        let status = cluster.session.status(&id, "RUNNING").await;
        assert_eq!(status["healthy"], is_healthy, "{status}");
        cluster.session.kill(&id);
        cluster.session.status(&id, "KILLED").await;
    }
}

async fn a_check_reports_changes() {
    let mut cluster = Cluster::start().await;
    let check = json!({"type": "COMMAND", "command": {"command": {"value": "test -e well"}}});
    let running = cluster.session.begin(checked("t", "check", check)).await;
    assert_eq!(running["check_status"], json!({"type": "COMMAND", "command": {}}));
    for exit_code in [1, 0] {
        let status = cluster.session.status("t", "RUNNING").await;
        assert_eq!(status["reason"], "REASON_TASK_CHECK_STATUS_UPDATED");
        assert_eq!(status["check_status"]["command"]["exit_code"], exit_code);
        cluster.touch("t", "well");
    }
    let port = web::serve(false).await.port();
    cluster.session.begin(checked("u", "check", json!({"type": "HTTP", "http": {"port": port}}))).await;
    assert_eq!(cluster.session.status("u", "RUNNING").await["check_status"]["http"]["status_code"], 404);
}

async fn findings_wait_for_acknowledgements() {
    let mut cluster = Cluster::start().await;
    let probe = "echo >> tries; test $(wc -l < tries) -gt 22 && touch passed; test $(wc -l < tries) -gt 20";
    let check = json!({"command": {"value": probe}, "interval_seconds": 0, "consecutive_failures": 1000});
    cluster.session.begin(checked("t", "health_check", check)).await;
    cluster.until_exists("t", "passed").await;
    let mut last = None;
    for _ in 0..16 {
        let update = last.insert(cluster.session.update().await);
        assert_eq!(status_in(update)["healthy"], false);
    }
    // The other four failures were overtaken by the recovery.
    cluster.session.acknowledge(&last.unwrap());
    assert_eq!(cluster.session.status("t", "RUNNING").await["healthy"], true);
}

async fn a_check_has_its_tasks_user_and_no_uris() {
    let mut cluster = Cluster::start().await;
    for (flaw, field) in
        [(json!({"user": "other"}), "command.user"), (json!({"uris": [{"value": "/x"}]}), "command.uris")]
    {
        let command = merged(json!({"value": "true"}), flaw);
        for (kind, command) in [("check", json!({"command": command})), ("health_check", command)] {
            let launch = checked("t", kind, json!({"type": "COMMAND", "command": command}));
            let message = cluster.session.refused(launch, "ERROR", "TASK_INVALID").await;
            assert!(message.starts_with(&format!("{kind}: {field}")), "{message}");
        }
    }
    cluster.session.begin(checked("t", "health_check", json!({"command": {"value": "true", "user": ""}}))).await;
    assert_eq!(cluster.session.status("t", "RUNNING").await["healthy"], true);
}
