use std::time::Duration;

use apportion_core::{Proposal, RoundInput, Time, Wanted};
use apportion_recording::AgentState;

use super::*;
use crate::compare::machine::NodeChange;
use crate::testing::Blind;

const ONE_NODE: &str = "cpus\n4";

/// Each job is its submit time, run time, CPUs and role.
fn jobs(rows: &str) -> String {
    format!("submit,run_time,cpus,role\n{}", rows.replace(' ', "\n"))
}

fn run(policy: impl Policy, rows: &str) -> Result<Measured> {
    replay(&trace(ONE_NODE, &jobs(rows), ""), policy)
}

#[test]
fn the_metrics_are_those_of_the_schedule() {
    // They run over 100..200, 200..250, 250..252 and 250..300, after waits of 0, 90, 130 and 120.
    let expected = [
        ("jobs_completed", 4.0),
        ("makespan_s", 200.0),
        ("mean_wait_s", 85.0),
        ("median_wait_s", 105.0),
        ("p99_wait_s", 129.7),
        ("max_wait_s", 130.0),
        ("mean_bounded_slowdown", (1.0 + 2.8 + 13.2 + 3.4) / 4.0),
        ("cpu_utilisation_pct", 69.0),
        ("gpu_allocation_pct", 0.0),
    ];
    assert_metrics(run(policies("fifo"), "100,100,3,a 110,50,4,b 120,2,1,c 130,50,1,c"), &expected);
}

#[test]
fn each_resource_is_averaged_over_the_makespan() {
    let trace = trace("cpus,gpus,mem\n4,2,100", "run_time,cpus,gpus,mem\n50,0,1,10\n100,1,0,0", "");
    let expected = [("gpu_allocation_pct", 25.0), ("cpu_utilisation_pct", 25.0), ("mem_utilisation_pct", 5.0)];
    assert_metrics(replay(&trace, policies("fifo")), &expected);
}

#[test]
fn drf_serves_the_user_who_holds_less_and_fifo_the_one_who_came_first() {
    let jobs = "0,1000,2,a 0,10,2,a 1,100,2,a 2,20,2,b";
    assert_metrics(run(policies("fifo"), jobs), &[("mean_wait_s", (9.0 + 108.0) / 4.0)]);
    assert_metrics(run(policies("drf"), jobs), &[("mean_wait_s", (29.0 + 8.0) / 4.0)]);
}

#[test]
fn jobs_arrive_by_submit_time_and_then_in_the_order_of_the_file() {
    assert_metrics(run(policies("fifo"), "30,1,4,a 0,10,4,c 0,20,4,b"), &[("mean_wait_s", 10.0 / 3.0)]);
}

#[test]
fn a_traces_user_owns_the_job_whatever_its_role() {
    for (jobs, expected) in [
        ("run_time,cpus,user,role\n1,1,Ada L,web", ("Ada L", "web")),
        ("run_time,cpus,user\n1,1,ada", ("ada", "ada")),
        ("1 10 5 60 4 -1 -1 8 120 -1 1 12 3 -1 -1 -1 -1 -1", ("user12", "user12")),
        ("1 10 5 60 4 -1 -1 8 120 -1 1 -1 3 -1 -1 -1 -1 -1", ("", "*")),
    ] {
        let job = &trace(ONE_NODE, jobs, "").workload.jobs[0];
        assert_eq!((&*job.owner, job.role.as_str()), expected);
    }
}

#[test]
fn a_job_with_no_run_time_waits_for_room_and_gives_it_back_at_once() {
    assert_metrics(run(policies("fifo"), "0,30,1,a 0,0,4,a 0,5,4,a"), &[("mean_wait_s", 20.0)]);
}

#[test]
fn a_job_ends_with_its_last_task_and_a_gang_starts_as_one() {
    let run = |gang| {
        let jobs = format!("run_time,cpus,count,gang\n30,3,1,no\n10,2,2,{gang}");
        replay(&trace("cpus,count\n3,2", &jobs, ""), policies("fifo"))
    };
    assert_metrics(run("no"), &[("jobs_completed", 2.0), ("mean_wait_s", 5.0)]);
    assert_metrics(run("yes"), &[("jobs_completed", 2.0), ("mean_wait_s", 15.0)]);
}

#[test]
fn a_job_that_could_never_start_is_counted_and_blocks_nothing() {
    let jobs = "run_time,cpus,gpus,model,count,gang,role
        1,5,0,,1,no,a
        1,1,1,B,1,no,a
        1,1,0.6,A,3,yes,a
        1,3,0,,1,no,small/b
        1,1,0.5,A,4,yes,a";
    let trace = trace("cpus,gpus,model\n4,2,A", jobs, "--limit small=cpus:2");
    assert_eq!(skipped(&trace), ["2 FitsNoNode from 2", "1 GangTooLarge from 4", "1 OverLimit from 5"]);
    assert_metrics(replay(&trace, policies("fifo")), &[("jobs_completed", 1.0), ("mean_wait_s", 0.0)]);
}

#[test]
fn a_job_of_a_log_that_is_wider_than_a_node_is_a_gang_and_waits_as_on_one_large_node() {
    let rows = [(0, 100, 5), (10, 50, 8), (20, 10, 1), (30, 10, 9)];
    let rows = rows.map(|(at, run, cpus)| format!("1 {at} -1 {run} {cpus} -1 -1 -1 -1 -1 1 1 -1 -1 -1 -1 -1 -1\n"));
    for (nodes, widths) in [("cpus\n8", [1, 1, 1]), ("cpus,count\n1,8", [5, 8, 1]), ("cpus,count\n4,2", [5, 2, 1])] {
        let trace = trace(nodes, &rows.concat(), "");
        assert_eq!(Vec::from_iter(trace.workload.jobs.iter().map(|job| job.shape.count)), widths);
        assert_eq!(skipped(&trace), ["1 FitsNoNode from 4"]);
        assert_metrics(replay(&trace, policies("fifo")), &[("mean_wait_s", (90.0 + 130.0) / 3.0)]);
    }
}

const TWO_RACKS: &str = "name,cpus,count,attributes\na,1,2,rack:a\nb,1,2,rack:b";

#[test]
fn gangs_keep_their_rules_and_the_racks_that_they_span_are_counted() {
    let run = |rules: &str| {
        let trace = trace(TWO_RACKS, &format!("run_time,cpus,gang,count,together,apart\n10,1,yes,{rules}"), "");
        (skipped(&trace), metrics(replay(&trace, policies("fifo")))["mean_gang_racks"].as_f64())
    };
    assert_eq!([run("2,rack,"), run("2,,rack"), run("3,,")], [1.0, 2.0, 2.0].map(|racks| (vec![], Some(racks))));
    for rules in ["3,rack,", "3,,rack"] {
        assert_eq!(run(rules), (vec!["1 GangTooLarge from 2".to_owned()], None));
    }
}

#[test]
fn a_job_waits_for_those_that_it_names_and_keeps_to_its_cap() {
    let jobs = "name,submit,run_time,cpus,count,max_running,after\nc,5,10,1,1,,a;b\na,0,20,1,2,1,\nb,0,,1,1,,";
    assert_metrics(replay(&trace(ONE_NODE, jobs, ""), policies("fifo")), &[("mean_wait_s", (35.0 + 20.0) / 2.0)]);
}

#[test]
fn policies_hear_of_a_jobs_user_labels_and_time_limit() {
    struct Listener<'a>(Policies, &'a mut String);

    impl Policy for Listener<'_> {
        fn wanted(&self, now: Time) -> Wanted {
            let wanted = self.0.wanted(now);
            let all = |topics: Option<_>| topics.map(|_| apportion_abi::Topics::all());
            Wanted { changes: all(wanted.changes), snapshot: all(wanted.snapshot) }
        }

        fn propose(&mut self, input: RoundInput) -> Proposal {
            self.1.push_str(&format!("{input:?}"));
            self.0.propose(input)
        }
    }

    let (jobs, mut heard) = ("run_time,cpus,role,user,labels,time_limit\n1,1,a,ada,team=vision,4321", String::new());
    replay(&trace(ONE_NODE, jobs, ""), Listener(policies("fifo"), &mut heard)).unwrap();
    assert!(["\"ada\"", "\"vision\"", "4321000"].iter().all(|fact| heard.contains(fact)), "{heard}");
}

#[test]
fn attributes_change_over_time_and_a_job_that_misses_its_chance_blocks_nothing() {
    let nodes = "name,cpus,attributes,from\nn,1,power:dear,0\nn,1,power:cheap,1m\nn,1,power:dear,2m";
    let jobs = "submit,run_time,cpus,constraints\n0,100,1,power=cheap\n1,5,1,power=cheap\n2,5,1,\n130,5,1,power=cheap";
    let trace = trace(nodes, jobs, "");
    assert_eq!(skipped(&trace), ["1 FitsNoNode from 5"]);
    let expected = [("jobs_completed", 2.0), ("jobs_dropped", 1.0), ("mean_wait_s", 60.0 / 2.0)];
    assert_metrics(replay(&trace, policies("fifo")), &expected);
}

#[test]
fn a_trace_with_nothing_to_run_has_numbers_for_metrics() {
    assert_metrics(run(Blind::FAULTY, "0,10,5,a"), &[("jobs_completed", 0.0), ("mean_wait_s", 0.0)]);
}

#[test]
fn a_higher_load_brings_arrivals_together() {
    let trace = trace(ONE_NODE, &jobs("0,100,4,a 100,100,4,a"), "");
    assert_metrics(
        replay_arrivals(&Arrivals::of(&trace).at_load(4.0), policies("fifo")),
        &[("mean_wait_s", 75.0 / 2.0)],
    );
}

#[test]
fn fairness_and_unmet_guarantees_follow_weights_and_quota() {
    // For the first half, a holds everything while b wants as much.
    let run = |options| replay(&trace(ONE_NODE, &jobs("0,100,4,a 0,100,4,b"), options), policies("fifo"));
    assert_metrics(run(""), &[("fairness_pct", 75.0), ("unmet_guarantees_pct", 0.0)]);
    assert_metrics(run("--weight a=3"), &[("fairness_pct", 87.5)]);

    let mut late = trace(ONE_NODE, &jobs("0,100,4,a 50,150,2,b/c"), "--guarantee b=cpus:1");
    // The guarantee comes too late to keep room for b.
    late.roles.history[0].0 = Time::from_millis(1);
    assert_metrics(replay(&late, policies("fifo")), &[("unmet_guarantees_pct", 25.0)]);
}

#[test]
fn a_preempted_task_starts_again_and_its_work_is_lost() {
    let mut trace = trace(ONE_NODE, &jobs("0,1000,4,batch 100,50,2,web"), "--guarantee web=cpus:2");
    trace.roles.history[0].0 = Time::from_millis(1);
    let policies = apportion_core_kit::policies("drf", "pack", "preempt");
    // After 30 s of grace web runs, but batch would then leave no room for the guarantee.
    let unblock = apportion_recording::RoleRules::defaults("web".parse().unwrap());
    trace.roles.history.push((Time::from_millis(180_000), unblock));
    let expected = [("preemptions", 1.0), ("lost_work_s", 130.0), ("mean_wait_s", (180.0 + 30.0) / 2.0)];
    assert_metrics(replay(&trace, policies), &expected);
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

    assert_metrics(run(ClosedAtFirst(policies("fifo")), "10,5,1,a"), &[("mean_wait_s", 60.0)]);
}

#[test]
fn a_replay_ends_whatever_the_policy_does() {
    for (policy, cause) in [
        (Blind(|_, _| ()), "the cluster fell idle with 2 of the jobs waiting, first the one on line 3"),
        (Blind(|now, proposal| proposal.wake_at(now)), "at 5 s: the policies asked for 100000 rounds in a row"),
        (Blind(|now, proposal| proposal.wake_at(now + Duration::from_secs(1))), "100000 rounds in a row"),
        (Blind::FAULTY, "at 5 s: the allocator broken failed: it trapped"),
        (Blind::OVERREACHING, "at 5 s: the allocator proposed a task that is not waiting"),
    ] {
        let error = format!("{:#}", run(policy, "9,10,1,a 5,10,1,a").unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn every_made_up_workload_runs_whole_and_depends_on_the_seed_alone() {
    for workload in ["teams", "hpc", "gpu"] {
        let command = command(&format!("--workload {workload} --jobs 150"));
        let input = command.input.read(Times::Needed, 1).unwrap();
        let [first, again, other] = [1, 1, 2].map(|seed| {
            let mut metrics = metrics(replay(&input.trace_for(seed).unwrap(), policies("drf")));
            metrics.as_object_mut().unwrap().retain(|key, _| !key.contains("decision"));
            metrics
        });
        assert_eq!((&first["jobs_completed"], &first), (&json!(150), &again));
        assert_ne!(first, other);
    }
}

#[test]
fn a_gang_that_loses_a_member_starts_again_as_a_whole() {
    let mut trace = trace("name,cpus,count\nn,1,3", "submit,duration,cpus,count,gang\n0,100,1,3,true", "");
    trace.workload.jobs[0].task_run_times.insert(0, Duration::from_secs(10));
    let mut history = trace.machine.changes();
    for (at, state) in [(40_000, AgentState::Draining), (50_000, AgentState::Active)] {
        history.push((Time::from_millis(at), NodeChange::Becomes("1".to_owned(), state)));
    }
    trace.machine.history = history;
    let expected = [("lost_work_s", 10.0 + 40.0 + 40.0), ("makespan_s", 150.0), ("jobs_completed", 1.0)];
    assert_metrics(replay(&trace, policies("fifo")), &expected);
}
