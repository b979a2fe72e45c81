//! Jobs that wait for others.

use apportion_core::{Config, Dependency, Expected, JobSpec};
use apportion_core_kit::*;
use apportion_types::{JobState, TaskState};

use crate::retries::{restart, world_with};

fn after(name: &str, jobs: &[(&str, Expected)]) -> JobSpec {
    let after = jobs.iter().map(|&(job, expected)| Dependency { job: job.to_owned(), expected }).collect();
    JobSpec { after, ..named_job(name, demand("batch", "cpus:1", 1)) }
}

/// Ends whatever may start in this state, and returns the names of its jobs.
fn run(world: &mut World, state: TaskState) -> Vec<String> {
    let launches = world.place_all("a");
    launches.iter().for_each(|launch| world.report(launch, 1, state));
    launches.iter().map(|launch| launch.name.to_string()).collect()
}

#[test]
fn a_job_starts_or_is_given_up_by_how_another_ends_whenever_it_was_submitted() {
    let kinds = [("ok", Expected::Completed), ("any", Expected::Any), ("failed", Expected::Failed)];
    for (ending, started, given_up) in
        [(TaskState::Finished, ["ok", "any"], "failed"), (TaskState::Failed, ["any", "failed"], "ok")]
    {
        for is_late in [false, true] {
            let mut world = world_with(&["a"], after("first", &[]));
            let early = is_late.then(|| run(&mut world, ending));
            kinds.iter().for_each(|&(name, kind)| drop(world.submit_job(after(name, &[("first", kind)])).unwrap()));
            let mut world = restart(&mut world, &["a"]);
            assert_eq!(early.unwrap_or_else(|| run(&mut world, ending)), ["first"]);
            assert_eq!(run(&mut world, TaskState::Finished), started);

            let job = world.restart().job(given_up).unwrap();
            assert_eq!((job.state, job.exit_code, job.launched), (JobState::Killed, Some(1), 0));
            assert!(job.end_reason.unwrap().starts_with("its dependency can never be met: job-0-1 had to"));
        }
    }
}

#[test]
fn a_job_waits_for_all_of_its_dependencies_though_the_first_is_forgotten() {
    let mut world = World::saved(Config { ended_jobs_kept: 0, ..Config::default() });
    world.register_agent(agent("a", "cpus:4")).unwrap();
    world.submit_job(after("one", &[])).unwrap();
    world.submit_job(after("two", &[("one", Expected::Completed)])).unwrap();
    let last = world.submit_job(after("last", &[("one", Expected::Completed), ("two", Expected::Completed)])).unwrap();
    assert_eq!(last.waiting_for.unwrap().to_string(), "it depends on job-0-1, which has to complete");
    assert_eq!(run(&mut world, TaskState::Finished), ["one"]);
    let mut world = restart(&mut world, &["a"]);
    assert_eq!([(); 2].map(|()| run(&mut world, TaskState::Finished)), [["two"], ["last"]]);
}

#[test]
fn a_failure_ends_a_chain_of_any_length() {
    let mut world = world_with(&["a"], after("0", &[]));
    for link in 1..=20_000 {
        world.submit_job(after(&link.to_string(), &[(&(link - 1).to_string(), Expected::Completed)])).unwrap();
    }
    run(&mut world, TaskState::Failed);
    assert_eq!((world.view().summary().live_jobs, world.job("20000").unwrap().state), (0, JobState::Killed));
}

#[test]
fn a_pipeline_goes_on_once_its_stages_are_retried() {
    let mut world = world_with(&["a"], after("first", &[]));
    world.submit_job(after("second", &[("first", Expected::Completed)])).unwrap();
    run(&mut world, TaskState::Failed);
    assert!(world.retry_job("second").unwrap_err().to_string().contains("can never be met"));

    let mut world = restart(&mut world, &["a"]);
    world.retry_job("first").unwrap();
    assert_eq!(world.retry_job("second").unwrap().end_reason, None);
    assert_eq!([(); 2].map(|()| run(&mut world, TaskState::Finished)), [["first"], ["second"]]);
}

#[test]
fn a_job_that_has_not_started_waits_again_for_one_that_is_retried() {
    for restarts in [false, true] {
        let mut world = world_with(&["a"], after("first", &[]));
        run(&mut world, TaskState::Failed);
        world.submit_job(after("second", &[("first", Expected::Any)])).unwrap();
        if restarts {
            world = restart(&mut world, &["a"]);
        }
        world.retry_job("first").unwrap();
        assert_eq!([(); 2].map(|()| run(&mut world, TaskState::Finished)), [["first"], ["second"]]);
    }
}

#[test]
fn a_name_means_the_askers_own_job() {
    let of = |owner: &str, spec| JobSpec { owner: owner.into(), ..spec };
    let mut world = world_with(&["a"], of("ann", after("sweep", &[])));
    run(&mut world, TaskState::Failed);
    world.submit_job(of("bob", after("sweep", &[]))).unwrap();
    let ids = ["ann", "bob", "cy"].map(|owner| world.one_job_for(owner, "sweep").unwrap().job.id.clone());
    assert_eq!(ids, ["job-0-1", "job-0-2", "job-0-2"]);

    let report = || after("report", &[("sweep", Expected::Completed)]);
    assert_eq!(world.submit_job(of("ann", report())).unwrap().state, JobState::Killed);
    assert!(world.submit_job(of("cy", report())).unwrap_err().to_string().contains("another user's needs its id"));
}

#[test]
fn a_dependency_on_nothing_or_on_itself_is_refused_and_leaves_nothing_behind() {
    let mut world = world_with(&[], after("train", &[]));
    let mut refusal = |name, on| world.submit_job(after(name, &[(on, Expected::Any)])).unwrap_err().to_string();
    assert!(refusal("x", "trian").ends_with(r#"there is no job "trian"; did you mean "train"?"#));
    assert!(refusal("x", "x").ends_with("which is a cycle"));
    assert_eq!(world.view().jobs().len(), 1);
}
