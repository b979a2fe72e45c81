use std::time::Duration;

use anyhow::Result;
use apportion_core::{Policy, Proposal, RoundInput, Time, Wanted};
use apportion_runtime::Policies;
use serde_json::json;

use super::machine::Machine;
use super::metrics::Metrics;
use super::report::{Report, Row};
use super::workload::Workload;
use super::{node_list, replay, swf};
use crate::testing::{Blind, shipped};

const ONE_NODE: &str = "cpus\n4";

/// Each job is its submit time, run time, processors and user.
fn inputs(nodes: &str, jobs: &[[i64; 4]]) -> (Machine, Workload) {
    let row = |&[submit, run, cpus, user]: &[i64; 4]| {
        format!("1 {submit} -1 {run} {cpus} -1 -1 -1 -1 -1 1 {user} -1 -1 -1 -1 -1 -1\n")
    };
    let machine = node_list::parse(nodes).unwrap().machine;
    let mut workload = swf::parse(&jobs.iter().map(row).collect::<String>()).unwrap().workload;
    workload.skip_misfits(&machine);
    (machine, workload)
}

fn policies(allocator: &str) -> Policies {
    Policies::new(shipped(allocator), shipped("pack"), shipped("limits"), 0)
}

fn run(mut policy: impl Policy, jobs: &[[i64; 4]]) -> Result<Metrics> {
    let (machine, workload) = inputs(ONE_NODE, jobs);
    replay::run(&machine, &workload, &mut policy)
}

fn mean_wait(allocator: &str, jobs: &[[i64; 4]]) -> f64 {
    run(policies(allocator), jobs).unwrap().mean_wait_s
}

#[test]
fn the_metrics_are_those_of_the_schedule() {
    // They run over 100..200, 200..250, 250..252 and 250..300, after waits of 0, 90, 130 and 120.
    let jobs = [[100, 100, 3, 1], [110, 50, 4, 2], [120, 2, 1, 3], [130, 50, 1, 3]];
    let metrics = run(policies("fifo"), &jobs).unwrap();
    assert_eq!((metrics.jobs_completed, metrics.makespan_s), (4, 200.0));
    for (measured, expected) in [
        (metrics.mean_wait_s, 85.0),
        (metrics.median_wait_s, 105.0),
        (metrics.p99_wait_s, 129.7),
        (metrics.mean_bounded_slowdown, (1.0 + 2.8 + 13.2 + 3.4) / 4.0),
        (metrics.cpu_utilisation_pct, 69.0),
        (metrics.gpu_allocation_pct, 0.0),
    ] {
        assert!((measured - expected).abs() < 1e-9, "{measured} should be {expected} in {metrics:?}");
    }
}

#[test]
fn gpu_allocation_is_averaged_over_the_makespan() {
    let (machine, mut workload) = inputs("cpus,gpus\n4,2", &[[0, 50, 1, 1], [0, 100, 1, 1]]);
    workload.jobs[0].size = "gpus:1".parse().unwrap();
    assert_eq!(replay::run(&machine, &workload, &mut policies("fifo")).unwrap().gpu_allocation_pct, 25.0);
}

#[test]
fn drf_serves_the_user_who_holds_less_and_fifo_the_one_who_came_first() {
    let jobs = [[0, 1000, 2, 1], [0, 10, 2, 1], [1, 100, 2, 1], [2, 20, 2, 2]];
    assert_eq!(mean_wait("fifo", &jobs), (9.0 + 108.0) / 4.0);
    assert_eq!(mean_wait("drf", &jobs), (29.0 + 8.0) / 4.0);
}

#[test]
fn jobs_arrive_by_submit_time_and_then_in_the_order_of_the_file() {
    assert_eq!(mean_wait("fifo", &[[30, 1, 4, 1], [0, 10, 4, 3], [0, 20, 4, 2]]), 10.0 / 3.0);
}

#[test]
fn a_job_with_no_run_time_waits_for_room_and_gives_it_back_at_once() {
    assert_eq!(mean_wait("fifo", &[[0, 30, 1, 1], [0, 0, 4, 1], [0, 5, 4, 1]]), 20.0);
}

#[test]
fn a_job_runs_on_one_node() {
    let (machine, workload) = inputs("cpus,count\n3,2", &[[0, 10, 2, 1]; 3]);
    assert_eq!(replay::run(&machine, &workload, &mut policies("fifo")).unwrap().makespan_s, 20.0);
}

#[test]
fn skipped_rows_are_counted_by_cause_and_block_nothing() {
    let jobs = [[0, 10, 5, 1], [0, -1, 1, 1], [0, 10, -1, 1], [0, 10, 9, 1], [-1, 10, 1, 1], [0, 10, 4, 1]];
    let (machine, workload) = inputs(ONE_NODE, &jobs);
    let mut report = Report::new(&machine, &workload);
    report.results.push(Row::new(["a", "x", "p"], replay::run(&machine, &workload, &mut policies("fifo"))));
    assert!(report.to_string().contains("Skipped 2 rows, first on line 1: the job fits no node."), "{report}");

    let report = json!(report);
    assert_eq!(report["results"][0]["metrics"]["jobs_completed"], 1);
    let skipped = json!([
        {"cause": "no_submit_time", "rows": 1, "first_line": 5},
        {"cause": "no_size", "rows": 1, "first_line": 3},
        {"cause": "no_run_time", "rows": 1, "first_line": 2},
        {"cause": "fits_no_node", "rows": 2, "first_line": 1},
    ]);
    assert_eq!(report["skipped"], skipped);
}

#[test]
fn a_trace_with_nothing_to_run_has_zeros_for_metrics() {
    let metrics = json!(run(Blind::FAULTY, &[[0, 10, 5, 1]]).unwrap());
    assert!(metrics.as_object().unwrap().values().all(|value| value.as_f64() == Some(0.0)), "{metrics}");
}

#[test]
fn a_policy_is_woken_when_it_asks_to_be() {
    const OPENING: Time = Time::from_millis(70_000);
    struct ClosedAtFirst(Policies);

    impl Policy for ClosedAtFirst {
        fn wanted(&self, now: Time) -> Wanted {
            self.0.wanted(now)
        }

        fn propose(&mut self, input: RoundInput) -> Proposal {
            if input.now >= OPENING {
                return self.0.propose(input);
            }
            let mut proposal = Proposal::default();
            proposal.wake_at(OPENING);
            proposal
        }
    }

    assert_eq!(run(ClosedAtFirst(policies("fifo")), &[[10, 5, 1, 1]]).unwrap().mean_wait_s, 60.0);
}

#[test]
fn a_replay_ends_whatever_the_policy_does() {
    for (policy, cause) in [
        (Blind(|_, _| ()), "the cluster fell idle with 2 of the jobs waiting, first the one on line 2"),
        (Blind(|now, proposal| proposal.wake_at(now)), "at 5 s: the policies asked for 100000 rounds in a row"),
        (Blind(|now, proposal| proposal.wake_at(now + Duration::from_secs(1))), "100000 rounds in a row"),
        (Blind::FAULTY, "at 5 s: the allocator broken failed: it trapped"),
        (Blind::OVERREACHING, "at 5 s: the allocator proposed a task that is not waiting"),
    ] {
        let error = format!("{:#}", run(policy, &[[9, 10, 1, 1], [5, 10, 1, 1]]).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_failed_replay_has_a_row_with_the_cause_and_no_metrics() {
    let (machine, workload) = inputs(ONE_NODE, &[[0, 10, 1, 1]]);
    let mut report = Report::new(&machine, &workload);
    report.results.push(Row::new(["good", "x", "p"], replay::run(&machine, &workload, &mut policies("fifo"))));
    assert!(!report.has_failures());
    report.results.push(Row::new(["bad", "x", "p"], run(Blind::FAULTY, &[[0, 10, 1, 1]])));
    assert!(report.has_failures());

    let error = "at 0 s: the allocator broken failed: it trapped";
    assert!(report.to_string().ends_with(&format!("FAILED bad, x, p: {error}")), "{report}");
    let row = json!({"allocator": "bad", "placer": "x", "reclaimer": "p", "metrics": null, "error": error});
    assert_eq!(json!(report)["results"][1], row);
}
