use super::*;

const VERSION_1: &str = include_str!("../../../../recording/tests/version-1.jsonl");

/// Each event is its time in seconds, its type and its fields.
fn recording(events: &[(i64, &str, Value)]) -> String {
    let line = |(seconds, kind, fields): &(i64, &str, Value)| {
        let mut line = json!({"at": seconds * 1000, "type": kind});
        line.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        format!("{line}\n")
    };
    events.iter().map(line).collect()
}

fn agent(id: &str) -> Value {
    json!({"id": id, "hostname": id, "resources": "cpus:1"})
}

fn job(id: &str) -> Value {
    json!({"id": id, "role": "a", "size": "cpus:1", "count": 1})
}

fn task(job: &str) -> Value {
    json!({"job": job, "index": 0, "state": "finished"})
}

#[test]
fn jobs_wait_for_the_agents_that_they_waited_for() {
    let trace = trace("", &format!("{VERSION_1}{{\"at\":17"), "");
    assert_eq!(skipped(&trace), ["1 CutOff from 17", "1 Revocable from 12"]);
    // The gang's tasks run for 60 s and 100 s. The other job waits 30 s for its rack, and runs for 30 s.
    let busy = 2.0 * 60.0 + 2.0 * 100.0 + 4.0 * 30.0;
    let expected = [("mean_wait_s", 15.0), ("makespan_s", 100.0), ("cpu_utilisation_pct", 100.0 * busy / 640.0)];
    assert_metrics(replay(&trace, policies("fifo")), &expected);
}

#[test]
fn a_recording_by_the_first_release_is_replayed_whole() {
    let (report, _) = compare("", include_str!("../../../../recording/tests/release-0.1.0.jsonl"), "").unwrap();
    let report = json!(report);
    assert_eq!((&report["jobs"], &report["nodes"], &report["skipped"]), (&json!(4), &json!(2), &json!([])));
    assert_eq!(report["results"][0]["metrics"]["jobs_completed"], 4, "{report}");
    assert_eq!(report["actual"]["metrics"]["jobs_completed"], 4, "{report}");
}

/// A job that can start only if the allocator lends out another role's guarantee.
fn lending(allocator: Value) -> String {
    let shipped = |source| json!({"source": source});
    let policies = json!({"allocator": allocator, "placer": shipped("pack"), "reclaimer": shipped("limits"), "placeholder_timeout_ms": 60_000});
    recording(&[
        (0, "recording", json!({"version": 1})),
        (0, "policies", policies),
        (0, "agent", agent("n")),
        (0, "role", json!({"role": "other", "weight": 1, "guarantee": "cpus:1"})),
        (0, "job", job("j")),
        (2, "task_started", json!({"job": "j", "index": 0, "hostname": "n"})),
        (9, "task_ended", task("j")),
    ])
}

#[test]
fn the_policies_in_force_are_the_default_and_the_baseline() {
    let text = lending(json!({"source": "drf", "settings": {"lend": true}}));
    for (options, allocators, baseline) in [
        ("", &["drf:lend=true"][..], 0),
        ("--allocator fifo", &["fifo", "drf:lend=true"], 1),
        ("--allocator drf:lend=true,fifo", &["drf:lend=true", "fifo"], 0),
        ("--allocator fairshare,drf", &["fairshare:lend=true", "drf:lend=true"], 1),
        ("--allocator drf,fairshare --baseline fairshare", &["drf:lend=true", "fairshare:lend=true"], 1),
        ("--allocator drf --sweep lend=true", &["drf:lend=true"], 0),
        ("--allocator fifo --baseline fifo", &["fifo", "drf:lend=true"], 0),
    ] {
        let (report, schedule) = compare("", &text, options).unwrap();
        assert!(!report.has_failures(), "{report}");
        let report = json!(report);
        let names = Vec::from_iter(report["results"].as_array().unwrap().iter().map(|row| &row["allocator"]));
        assert_eq!((json!(names), &report["findings"][0]["baseline"]), (json!(allocators), &json!(baseline)));
        assert_eq!(schedule.lines().nth(1).unwrap(), "(actual),(actual),(actual),1,5,,,a,0,2,9,2,n");
    }
}

#[test]
fn a_setting_that_is_given_wins_over_the_recorded_one() {
    let text = lending(json!({"source": "drf", "settings": {"lend": true}}));
    let report = compare("", &text, "--allocator drf:lend=false").unwrap().0.to_string();
    assert!(report.contains("FAILED drf:lend=false"), "{report}");
}

#[test]
fn a_recorded_policy_that_is_not_shipped_is_found_by_its_digest_or_missed_loudly() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../../plugins/built/fifo.wasm");
    let digest = apportion_runtime::Code::new("", std::fs::read(file).unwrap()).digest().to_owned();
    let warnings = |source: &str, digest: &str, options: &str| {
        compare("", &lending(json!({"source": source, "digest": digest})), options).unwrap().0.warnings
    };
    assert_eq!(warnings(file, &digest, ""), [""; 0]);
    assert_eq!(warnings("gone.wasm", &digest, &format!("--allocator {file}")), [""; 0]);
    assert!(warnings(file, "00", "")[0].ends_with("name its file with --allocator."));
}

#[test]
fn a_recorded_gang_keeps_its_rule() {
    let text = recording(&[
        (0, "recording", json!({"version": 1})),
        (0, "agent", json!({"id": "n", "hostname": "n", "resources": "cpus:2"})),
        (0, "job", json!({"id": "j", "role": "a", "size": "cpus:1", "count": 2, "gang": true, "apart": "hostname"})),
        (0, "task_started", task("j")),
    ]);
    assert_eq!(skipped(&trace("", &text, "")), ["1 GangTooLarge from 3"]);
}

#[test]
fn other_nodes_and_other_quota_replace_the_recorded_ones() {
    let nodes = "cpus,mem,attributes\n16,4096,rack:r2";
    assert_metrics(replay(&trace(nodes, VERSION_1, ""), policies("fifo")), &[("mean_wait_s", 0.0)]);
    assert!(skipped(&trace(nodes, VERSION_1, "--limit web=cpus:3")).contains(&"1 OverLimit from 7".to_owned()));
}

#[test]
fn a_task_on_a_node_that_leaves_runs_again() {
    let text = recording(&[
        (0, "recording", json!({"version": 1})),
        (0, "agent", agent("n")),
        (0, "job", job("long")),
        (0, "task_started", task("long")),
        (40, "agent_left", json!({"id": "n"})),
        (50, "agent", agent("n")),
        (100, "task_ended", task("long")),
        (100, "job", job("never started")),
    ]);
    let trace = trace("", &text, "");
    assert_eq!(skipped(&trace), ["1 NeverStarted from 8"]);
    let expected = [("mean_wait_s", 50.0), ("lost_work_s", 40.0), ("preemptions", 0.0)];
    assert_metrics(replay(&trace, policies("drf")), &expected);
}

#[test]
fn a_node_whose_attributes_change_keeps_its_tasks_and_takes_those_that_waited() {
    let node = |attributes| json!({"id": "n", "hostname": "n", "resources": "cpus:2", "attributes": attributes});
    let text = recording(&[
        (0, "recording", json!({"version": 1})),
        (0, "agent", node("rack:a")),
        (0, "job", job("long")),
        (0, "task_started", task("long")),
        (0, "job", json!({"id": "picky", "role": "a", "size": "cpus:1", "count": 1, "constraints": ["rack=b"]})),
        (40, "agent", node("rack:b")),
        (40, "task_started", task("picky")),
        (50, "task_ended", task("picky")),
        (100, "task_ended", task("long")),
    ]);
    assert_metrics(replay(&trace("", &text, ""), policies("drf")), &[("mean_wait_s", 20.0), ("lost_work_s", 0.0)]);
}

#[test]
fn a_new_master_has_only_the_agents_and_quota_that_it_records() {
    let text = recording(&[
        (0, "recording", json!({"version": 1})),
        (0, "role", json!({"role": "a", "weight": 1, "limit": "cpus:0"})),
        (0, "agent", agent("stays")),
        (0, "agent", agent("goes")),
        (10, "recording", json!({"version": 1})),
        (11, "agent", agent("stays")),
        (20, "job", job("still running")),
        (20, "task_started", task("still running")),
        (50, "eclipse", json!({})),
    ]);
    let trace = trace("", &text, "");
    assert_eq!((trace.machine.nodes(), skipped(&trace)), (1, vec!["1 UnknownEvent from 9".to_owned()]));
    assert_metrics(replay(&trace, policies("drf")), &[("makespan_s", 30.0), ("cpu_utilisation_pct", 100.0)]);
}

#[test]
fn quota_that_was_changed_at_one_moment_need_only_be_valid_as_a_whole() {
    let guarantee = |role, amount| json!({"role": role, "weight": 1, "guarantee": amount});
    let text = recording(&[
        (0, "recording", json!({"version": 1})),
        (0, "agent", agent("n")),
        (0, "role", guarantee("a", "cpus:1")),
        (0, "role", guarantee("a/b", "cpus:1")),
        (0, "job", job("j")),
        (0, "task_started", task("j")),
        (5, "role", guarantee("a", "cpus:0.5")),
        (5, "role", guarantee("a/b", "cpus:0.5")),
        (9, "task_ended", task("j")),
    ]);
    assert_metrics(replay(&trace("", &text, ""), policies("fifo")), &[("makespan_s", 9.0)]);
}
