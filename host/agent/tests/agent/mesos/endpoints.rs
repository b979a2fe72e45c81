use apportion_proto::v1::Launch;
use serde_json::json;

use super::script;
use crate::fixture::{Cluster, UNTIL_RELEASED};
use crate::master::{holding, shell};

trials![the_state_shows_both_kinds_of_task, files_are_listed_read_and_downloaded, files_stay_inside_sandboxes];

const LATEST: &str = "/frameworks/framework/executors/t/runs/latest";

async fn the_state_shows_both_kinds_of_task() {
    let mut cluster = Cluster::start().await;
    cluster.session.run(shell("native", "echo native")).await;
    cluster.session.begin(holding("cpus:0.5", script("t", UNTIL_RELEASED))).await;
    assert_eq!(cluster.get("/slave(1)/health/").await.status(), 200);
    assert_eq!(cluster.get("/nothing").await.status(), 404);
    assert_eq!(cluster.get_json("/version").await["version"], "1.11.0");
    assert_eq!(cluster.get_json("/flags").await["flags"]["resources"], "cpus:1");

    let state = cluster.get_json("/slave%281%29/state/").await;
    assert_eq!(state["pid"], format!("slave(1)@{}", cluster.registration.address));
    let framework = &state["frameworks"][0];
    let (running, ended) = (&framework["executors"][0], &framework["completed_executors"][0]);
    assert_eq!(running["directory"], json!(cluster.latest("t").canonicalize().unwrap()));
    assert_eq!([&framework["name"], &running["tasks"][0]["state"]], ["tester", "TASK_RUNNING"]);
    assert_eq!(ended["completed_tasks"][0]["id"], "native");
    let output = format!("/files/read?offset=0&path={}/stdout", ended["directory"].as_str().unwrap());
    assert_eq!(cluster.get_json(&output).await["data"], "native\n");

    let metrics = cluster.get_json("/metrics/snapshot").await;
    let figures = ["tasks_running", "tasks_finished", "cpus_percent"].map(|name| &metrics[format!("slave/{name}")]);
    assert_eq!(figures, [1.0, 1.0, 0.5]);
    let statistics = &cluster.get_json("/monitor/statistics").await[0]["statistics"];
    assert!(statistics["mem_rss_bytes"].as_u64().unwrap() > 0 && statistics["cpus_limit"] == 0.5, "{statistics}");

    // A launch that is refused is in no listing, and counts all the same.
    cluster.session.run(Launch { mesos: Some(vec![0xff]), ..script("garbled", "") }).await;
    let scrape = cluster.get("/metrics").await;
    for series in ["launch_failures_total", r#"tasks_ended_total{state="error"}"#, r#"tasks{state="running"}"#] {
        assert!(scrape.body().contains(&format!("apportion_agent_{series} 1.0\n")), "{series} in {}", scrape.body());
    }
}

async fn files_are_listed_read_and_downloaded() {
    let mut cluster = Cluster::start().await;
    let body = r#"mkdir d; printf hello > 'd/a "b'; chmod 640 d/*; ln -s ../d d/up; ln -s "$MESOS_SANDBOX/d" whole"#;
    cluster.session.complete(script("t", body), "FINISHED").await;
    let listed = &cluster.get_json(&format!("/files/browse?path={LATEST}/d/")).await[0];
    assert_eq!([&listed["path"], &listed["mode"]], [&format!("{LATEST}/d/a \"b"), "-rw-r-----"]);
    let file = format!("path={}/whole/up/a+%22b", cluster.latest("t").display());
    for (range, offset, data) in
        [("", 5, ""), ("offset=-1", 5, ""), ("offset=1&length=3", 1, "ell"), ("offset=9", 9, "")]
    {
        assert_eq!(
            cluster.get_json(&format!("/files/read?{file}&{range}")).await,
            json!({"offset": offset, "data": data})
        );
    }
    let download = cluster.get(&format!("/files/download?{file}")).await;
    assert_eq!(download.body(), "hello");
    assert_eq!(download.headers()["content-disposition"], "attachment; filename=a%20%22b");
    assert_eq!(cluster.get_json("/files/debug").await[LATEST], json!(cluster.latest("t").canonicalize().unwrap()));
    for query in [String::new(), format!("path={LATEST}/d"), format!("{file}&offset=x")] {
        assert_eq!(cluster.get(&format!("/files/read?{query}")).await.status(), 400, "{query}");
    }
}

async fn files_stay_inside_sandboxes() {
    let mut cluster = Cluster::start().await;
    let (work, up) = (cluster.dir.path().canonicalize().unwrap().display().to_string(), "../".repeat(8));
    let body = format!(
        "ln -s {work}/agent.json abs; ln -s {up}agent.json rel; ln -s {work} dir; ln -s loop loop; mkfifo fifo; cat abs rel"
    );
    cluster.session.complete(script("t", &body), "FINISHED").await;
    let inside =
        ["abs", "rel", "dir/agent.json", "loop", "a%00", &format!("{up}agent.json")].map(|it| format!("{LATEST}/{it}"));
    for path in inside.into_iter().chain([format!("{work}/agent.json"), work.clone(), "/".into()]) {
        for route in ["read", "download", "browse"] {
            assert_eq!(cluster.get(&format!("/files/{route}?offset=0&path={path}")).await.status(), 404, "{path}");
        }
    }
    assert_eq!(cluster.get(&format!("/files/read?path={LATEST}/fifo")).await.status(), 400);

    let sandbox = cluster.latest("t").canonicalize().unwrap();
    std::fs::remove_dir_all(&sandbox).unwrap();
    std::os::unix::fs::symlink(&work, &sandbox).unwrap();
    assert_eq!(cluster.get(&format!("/files/read?path={LATEST}/agent.json")).await.status(), 404);
}
