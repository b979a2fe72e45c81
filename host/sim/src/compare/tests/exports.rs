//! What the command makes of the awkward parts of a Slurm site's history.

use super::*;
use crate::compare::arrivals::Blocks;

const DAY: u64 = 24 * 3600;
const HEADER: &str = "JobID|Submit|Start|ElapsedRaw|AllocTRES|Constraints";
const NODE: &str = "NodeName=n CPUs=4";

/// From day 200 on, for 10 days, a job takes 2 CPUs for each hour.
fn steady(more: &str) -> String {
    let row = |hour: u64| format!("{hour}|{0}|{0}|3600|cpu=2,node=1|\n", 200 * DAY + 3600 * hour);
    format!("{HEADER}\n{}{more}", (0..240).map(row).collect::<String>())
}

/// Jobs of 100 s that all started at once, each given by its last two fields.
fn at_once(jobs: &[&str]) -> String {
    jobs.iter().enumerate().fold(HEADER.to_owned(), |text, (id, job)| format!("{text}\n{id}|0|0|100|{job}"))
}

fn report(nodes: &str, jobs: &str) -> (Value, String) {
    let report = compare(nodes, jobs, "--allocator fifo").unwrap().0;
    (json!(report), report.to_string())
}

/// In reality, and in the replay.
fn both(report: &Value, metric: &str) -> [f64; 2] {
    [&report["actual"], &report["results"][0]].map(|row| row["metrics"][metric].as_f64().unwrap().round())
}

#[test]
fn a_job_that_ran_long_before_the_period_counts_only_within_it() {
    let (json, text) = report(NODE, &steady(&format!("900|0|0|{}|cpu=1,node=1|", 210 * DAY)));
    assert_eq!((both(&json, "cpu_utilisation_pct"), both(&json, "max_wait_s")), ([75.0; 2], [0.0; 2]));
    assert!(text.contains("From before the export's period: 1 job, first on line 242."), "{text}");
}

#[test]
fn a_backlog_arrives_as_the_period_opens_and_is_not_resampled() {
    let backlog: String = (900..910).map(|id| format!("{id}|0|{}|60|cpu=1,node=1|\n", 201 * DAY)).collect();
    let (json, _) = report(NODE, &steady(&backlog));
    assert_eq!((both(&json, "cpu_utilisation_pct"), both(&json, "max_wait_s")[0]), ([50.0; 2], DAY as f64 + 1.0));
    let trace = trace(NODE, &steady(&backlog), "");
    for seed in 0..10 {
        assert_eq!(Arrivals::of(&trace).resampled(Blocks::of(&trace).unwrap(), seed).jobs.len(), 250);
    }
}

#[test]
fn a_history_that_starts_on_idle_nodes_is_left_whole() {
    let rows: String = (0..500).map(|id| format!("\n{id}|{id}|{id}|100|cpu=1,node=1|")).collect();
    let trace = trace(NODE, &format!("{HEADER}{rows}"), "");
    assert!(trace.workload.jobs.iter().all(|job| job.run_time.as_secs() == 100));
}

#[test]
fn a_job_that_runs_on_long_after_the_period_is_pointed_out() {
    let (_, text) = report(NODE, &steady(&format!("900|{0}|{0}|{1}|cpu=1,node=1|", 200 * DAY, 100 * DAY)));
    assert!(text.contains("No job arrives in the last 90%"), "{text}");
}

#[test]
fn a_node_with_several_models_takes_jobs_for_each() {
    let nodes = "NodeName=g1 CPUs=8 Gres=gpu:a:2,gpu:b:2\nNodeName=g2 CPUs=8 Gres=gpu:a:2";
    for (model, jobs, wait) in [("a", 2, 0.0), ("b", 3, 100.0)] {
        let job = format!("cpu=1,gres/gpu:{model}=2,node=1|");
        let (json, text) = report(nodes, &at_once(&vec![job.as_str(); jobs]));
        assert_eq!(both(&json, "max_wait_s")[1], wait, "{text}");
        assert!(text.contains("several models of GPU, such as a+b"), "{text}");
    }
}

#[test]
fn a_job_with_unequal_parts_keeps_its_total() {
    let (json, text) = report("NodeName=a CPUs=32\nNodeName=b CPUs=64", &at_once(&["cpu=96,node=2|", "cpu=3,node=3|"]));
    assert_eq!((both(&json, "cpu_utilisation_pct"), &json["skipped"][0]["first_line"]), ([100.0; 2], &json!(3)));
    assert!(text.contains("unequal parts"), "{text}");

    let jobs = at_once(&["cpu=8,gres/gpu=5,node=2|", "cpu=8,gres/gpu=3,node=2|"]);
    let (json, _) = report("NodeName=g[1-2] CPUs=32 Gres=gpu:4", &jobs);
    assert_eq!((both(&json, "gpu_allocation_pct"), both(&json, "max_wait_s")), ([100.0; 2], [0.0; 2]));
}

#[test]
fn a_choice_of_features_is_kept_and_other_needs_are_noted() {
    let nodes = "NodeName=a CPUs=1 Features=x,ib\nNodeName=b CPUs=1 Features=y\nNodeName=c CPUs=1 Features=z,ib";
    for (features, wait) in [("x|y", 100.0), ("(x|y)&ib", 200.0), ("[x*1&y*1]", 0.0)] {
        let (json, text) = report(nodes, &at_once(&[format!("cpu=1,node=1|{features}").as_str(); 3]));
        assert_eq!(
            (both(&json, "max_wait_s")[1], text.contains("cannot express: 3 jobs")),
            (wait, wait == 0.0),
            "{text}"
        );
    }
    let (_, text) = report(NODE, &at_once(&["cpu=1,gres/shard=4,gres/shard:a=4,node=1|"; 2]));
    assert!(text.contains("Replayed without their need of \"gres/shard\": 2 jobs."), "{text}");
}

#[test]
fn more_use_than_the_nodes_allow_is_said_first() {
    let (_, text) = report(NODE, &at_once(&["cpu=4,node=1|"; 2]));
    assert!(text.starts_with("WARNING: The jobs really held more") && text.contains("was 200.00%"), "{text}");
    assert_eq!(report(NODE, &at_once(&["cpu=4,node=1|"])).0["warnings"], json!([]));
}

#[test]
fn an_array_that_still_waits_counts_as_all_its_tasks() {
    let (_, text) = report(NODE, &steady("900_[1-200,301-377:2,999%4]|0|Unknown|0||"));
    assert!(text.starts_with("WARNING: 50% of the jobs") && text.contains("1 row with 240 jobs"), "{text}");
}

#[test]
fn cpus_that_are_set_aside_are_not_offered() {
    for (node, cpus) in
        [("CPUs=16 CpuSpecList=0-6,9", 8.0), ("CPUs=8 CoresPerSocket=8 ThreadsPerCore=2 CpuSpecList=0,1", 7.0)]
    {
        assert_eq!(
            trace(&format!("NodeName=n {node}"), &at_once(&["cpu=1|"]), "").machine.total("cpus"),
            cpus * 1000.0
        );
    }
}

#[test]
fn a_heading_may_give_the_unit_of_memory() {
    let trace = trace("cpus,mem_tib\n4,1", "run_time,cpus,Memory (GB)\n1,1,8\n1,1,512M", "");
    assert_eq!(Vec::from_iter(trace.workload.jobs.iter().map(|job| job.shape.amount("mem"))), [8192e3, 512e3]);
    assert_eq!(trace.machine.total("mem"), 1024.0 * 1024e3);
}

#[test]
fn with_no_job_left_there_is_no_wait_and_no_winner() {
    let report = compare(NODE, "run_time,cpus\n1,8", "--allocator fifo,drf --resample 2").unwrap().0;
    assert_eq!(json!(report)["findings"], json!([]));
    assert!(!report.to_string().contains("WAIT") && !report.to_html().contains("NaN"), "{report}");
}
