//! What the command says of a trace: what really happened, who won, sweeps and the schedule.

use super::*;
use crate::compare::arrivals::Blocks;

const WEEK: u64 = 7 * 24 * 3600;

/// Under `fifo` the jobs wait 0, 90 and 130 s, and under `drf` the third passes the second.
const JOBS: &str = "name,user,submit,start,run_time,cpus,hosts
    a,ada,0,5,100,3,n
    b,bo,10,200,50,4,n
    c,bo,20,20,10,1,n";
const NODE: &str = "name,cpus\nn,4";

/// Those jobs in each of some weeks, the first of them longer from week to week.
fn weeks(count: u64) -> String {
    let week = |week| {
        let at = week * WEEK;
        format!("a,{at},{},3\nb,{},50,4\nc,{},10,1\n", 100 + week, at + 10, at + 20)
    };
    format!("role,submit,run_time,cpus\n{}", (0..count).map(week).collect::<String>())
}

fn report(jobs: &str, options: &str) -> Report {
    compare(NODE, jobs, options).unwrap().0
}

#[test]
fn what_really_happened_is_a_row_whenever_the_trace_has_starts() {
    let report = report(JOBS, "--allocator fifo");
    let json = json!(report);
    let actual = &json["actual"]["metrics"];
    assert_eq!([&actual["mean_wait_s"], &actual["max_wait_s"], &actual["makespan_s"]], [65.0, 190.0, 250.0]);
    assert_eq!((actual["cpu_utilisation_pct"].as_f64(), json["results"].as_array().unwrap().len()), (Some(51.0), 1));
    assert!(report.to_string().lines().any(|line| line.starts_with("(actual)") && line.contains("65.0 s")), "{report}");
    assert!(report.to_html().contains("What really happened"));
    assert_eq!(json!(self::report(&weeks(1), ""))["actual"], Value::Null);

    let log = "1 10 7 60 4 -1 -1 8 120 -1 1 12 3 -1 -1 -1 -1 -1";
    assert_eq!(json!(self::report(log, ""))["actual"]["metrics"]["mean_wait_s"], 7.0);
}

#[test]
fn waits_are_told_by_size_and_by_user() {
    let report = report(JOBS, "--allocator fifo --waits-by size,user");
    let row = &json!(report)["results"][0];
    assert_eq!(row["users"]["bo"], json!({"jobs": 2.0, "mean_wait_s": 110.0, "max_wait_s": 130.0}));
    assert_eq!([&row["sizes"]["up to 1 CPU"]["mean_wait_s"], &row["sizes"]["2-4 CPUs"]["mean_wait_s"]], [130.0, 45.0]);
    assert!(report.to_string().contains("Mean wait by user:") && report.to_string().contains("110 s"), "{report}");
}

#[test]
fn the_schedule_has_each_jobs_start_end_and_hosts() {
    let jobs = "name,user,run_time,cpus,count,gang\n=a,ada,10,1,2,yes\nb,,5,1,2,yes";
    let (_, schedule) = compare("name,cpus,count\nn,1,2", jobs, "--allocator fifo --seeds 2").unwrap();
    let expected = [
        "allocator,placer,reclaimer,load,line,name,user,role,submit,start,end,wait,hosts",
        "fifo,pack,limits,1,2,'=a,ada,ada,0,0,10,0,\"n-1,n-2\"",
        "fifo,pack,limits,1,3,b,,*,0,10,15,10,\"n-1,n-2\"",
    ];
    assert_eq!(Vec::from_iter(schedule.lines()), expected);
}

#[test]
fn one_replay_names_a_winner_and_claims_no_confidence() {
    let report = report(JOBS, "--allocator fifo,drf");
    let (json, text) = (json!(report), report.to_string());
    let finding = &json["findings"][0];
    assert_eq!([&finding["winner"], &finding["baseline"], &finding["is_clear"]], [&json!(1), &json!(0), &Value::Null]);
    assert!(
        text.starts_with("Mean wait is best under drf: 30.0 s, against 73.3 s under the baseline, fifo."),
        "{text}"
    );
    assert!(text.contains("--resample") && text.contains("In reality it was 65.0 s."), "{text}");
}

#[test]
fn resamples_give_an_interval_and_leave_the_metrics_those_of_the_trace() {
    let plain = json!(report(&weeks(12), "--allocator fifo,drf"));
    for options in ["--resample 5", "--seeds 5"] {
        let json = json!(report(&weeks(12), &format!("--allocator fifo,drf {options}")));
        let row = &json["results"][1];
        assert_eq!(json["resamples"], json!({"count": 5, "by": "weeks"}));
        assert_eq!(row["metrics"]["mean_wait_s"], plain["results"][1]["metrics"]["mean_wait_s"]);
        assert!(row["resampled"]["mean_wait_s"]["std_dev"].as_f64().unwrap() > 0.0, "{row}");
        let difference = &row["difference"]["mean_wait_s"];
        let [low, mean, high] = [&difference["interval"][0], &difference["mean"], &difference["interval"][1]];
        let [low, mean, high] = [low, mean, high].map(|it| it.as_f64().unwrap());
        assert!((mean + 135.5 / 3.0).abs() < 1e-6 && low < mean && mean < high && high < 0.0, "{difference}");
        assert_eq!(json["findings"][0]["is_clear"], true);
    }
}

#[test]
fn resampling_is_advised_only_for_jobs_that_arrive_over_time() {
    let advises = |jobs: &str| report(jobs, "--allocator fifo,drf").to_string().contains("add --resample");
    assert!(advises(JOBS));
    assert!(!advises("role,submit,run_time,cpus\na,0,100,3\nb,0,50,4\nc,0,10,1"));
}

#[test]
fn a_lead_that_comes_from_one_week_may_be_chance() {
    let quiet: String = (1..12).map(|week| format!("a,{},1,1\n", week * WEEK)).collect();
    let report = report(&(weeks(1) + &quiet), "--allocator fifo,drf --resample 20");
    assert_eq!(json!(report)["findings"][0]["is_clear"], false, "{report}");
}

#[test]
fn a_resample_is_made_of_whole_weeks_and_depends_on_its_seed_alone() {
    let trace = trace(NODE, &weeks(12), "");
    let resample = |seed| {
        let arrivals = Arrivals::of(&trace).resampled(Blocks::of(&trace).unwrap(), seed);
        Vec::from_iter(arrivals.jobs.iter().map(|it| (it.at, it.job.line)))
    };
    assert!(resample(1) == resample(1) && resample(1) != resample(2));
    let times = |jobs: Vec<(apportion_core::Time, usize)>| Vec::from_iter(jobs.into_iter().map(|it| it.0));
    assert_eq!(times(resample(1)), Vec::from_iter(trace.workload.jobs.iter().map(|job| job.submitted)));
    assert!(resample(1).chunks(3).all(|week| week[0].1 + 2 == week[2].1));
}

#[test]
fn the_winner_is_by_the_metric_that_the_user_names_and_starvation_is_pointed_out() {
    // Under a drf that keeps no room, a stream of small jobs keeps the wide one waiting, and under fifo all of them wait for it.
    let small: String = (0..40).map(|job| format!("a,{},10,1\n", 5 * job)).collect();
    let jobs = format!("role,submit,run_time,cpus\nb,1,50,4\n{small}");
    let by_mean = report(&jobs, "--allocator fifo,drf:gather=false").to_string();
    assert!(by_mean.contains("best under drf") && by_mean.contains("But the worst wait is 3.40 min"), "{by_mean}");
    let by_worst = report(&jobs, "--allocator fifo,drf:gather=false --decide-by max_wait_s").to_string();
    assert!(by_worst.starts_with("Worst wait is best under the baseline, fifo"), "{by_worst}");
}

#[test]
fn a_sweep_tries_each_value_at_each_load_and_is_drawn() {
    let report = report(JOBS, "--allocator fifo,drf --sweep patience=1m,1h --load 1,2");
    let json = json!(report);
    let rows = json["results"].as_array().unwrap().iter().map(|row| format!("{} {}", row["allocator"], row["load"]));
    let labels = ["fifo", "drf:patience=1m", "drf:patience=1h"];
    let expected = ["1.0", "2.0"].into_iter().flat_map(|load| labels.map(|label| format!("{label:?} {load}")));
    assert_eq!(Vec::from_iter(rows), Vec::from_iter(expected));
    assert_eq!([&json["findings"][0]["baseline"], &json["findings"][1]["baseline"]], [0, 3]);
    assert_eq!(json["results"][3]["metrics"]["max_wait_s"], 140.0);
    let html = report.to_html();
    assert!(html.contains("By load") && html.contains("By patience") && !html.contains("NaN"), "{html}");
}

#[test]
fn a_slip_in_a_sweep_or_a_baseline_is_refused_before_anything_runs() {
    for (options, cause) in [
        ("--sweep patiense=1m", "none of the policies has a setting \"patiense\""),
        ("--sweep patience=1m,soon", "patience"),
        ("--baseline fifo", "the policies are drf, pack, limits"),
    ] {
        let error = format!("{:#}", compare(NODE, JOBS, options).unwrap_err());
        assert!(error.starts_with("--") && error.contains(cause), "{error}");
    }
}

#[test]
fn a_large_skipped_part_is_said_first() {
    let few: String = "1,1\n".repeat(20);
    let wide = report(&format!("run_time,cpus\n{few}100,9"), "--allocator fifo").to_string();
    assert!(wide.starts_with("WARNING: 5% of the jobs, with 98% of the CPU time, were skipped"), "{wide}");
    assert_eq!(report(&format!("run_time,cpus\n{few},1"), "--allocator fifo").warnings, [""; 0]);
}

#[test]
fn a_fill_is_decided_by_gpu_allocation_and_nothing_else_is_bold() {
    let (report, _) =
        command("--fill 130 --jobs 100 --seeds 2 --allocator fifo --placer spread,pack").compare().unwrap();
    assert!(report.to_string().starts_with("GPU allocation is best under pack"), "{report}");
    // Once in the ranking, and once among all figures.
    assert_eq!(report.to_html().matches("<td><strong>").count(), 2);
}
