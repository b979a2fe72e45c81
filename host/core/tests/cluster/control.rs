//! Holding and changing jobs, the operator's caps on them, and whose are remembered.

use std::sync::Arc;

use apportion_core::{Config, Demand, JobCaps, JobChange, JobRules, JobSpec, Paging, RoleJobRules, Selection};
use apportion_core_kit::*;
use apportion_types::{Command, JobState, TaskState};

use crate::machines::restarted;
use crate::retries::{restart, world_with};

fn of(owner: &str, role: &str) -> JobSpec {
    JobSpec { owner: owner.into(), ..job(demand(role, "cpus:1", 1)) }
}

fn limited(role: &str, seconds: u64) -> JobSpec {
    let mut command = Command::new(["true"]);
    command.time_limit = Some(secs(seconds));
    JobSpec { command: Arc::new(command), ..of("ann", role) }
}

fn with_rules(job_rules: JobRules) -> World {
    World::empty(Config { job_rules, ..Config::default() })
}

#[test]
fn a_held_job_starts_nothing_more_and_gives_up_its_placeholders() {
    let mut world = world_with(&["a"], job(demand("batch", "cpus:3", 2)));
    world.round(|round| round.place(&["a"]));
    world.round(|round| round.hold(&["a"]));
    let first = world.launches();
    let hold = |on_hold| JobChange { on_hold: Some(on_hold), ..JobChange::default() };
    assert_eq!(world.update_job("job", hold(true)).unwrap().waiting_for.unwrap().to_string(), "it is on hold");
    assert_eq!(world.free(), "cpus:1");

    world.report(&first[0], 1, TaskState::Finished);
    let mut world = restart(&mut world, &["a"]);
    assert_eq!((world.place_all("a").len(), world.job("job").unwrap().state), (0, JobState::Waiting));
    world.update_job("job", hold(false)).unwrap();
    assert_eq!(attempts(&world.place_all("a")), ["1"]);
}

#[test]
fn policies_hear_of_a_new_priority_and_take_the_time_limit_for_the_estimate() {
    let mut world = world_with(&["a"], limited("batch", 60));
    let told = |world: &mut World| {
        let mut told = Vec::new();
        world.round(|round| {
            told.extend(round.picture.requests.values().map(|it| (it.serial, it.priority, it.estimate)))
        });
        told
    };
    assert_eq!(told(&mut world), [(1, 0, 60_000)]);
    world
        .update_job("job", JobChange { priority: Some(7), time_limit: Some(secs(90)), ..JobChange::default() })
        .unwrap();
    assert_eq!(told(&mut world), [(1, 7, 90_000)]);
}

#[test]
fn a_new_time_limit_reaches_a_running_task_though_its_agent_is_away_and_the_master_restarts() {
    let mut world = world_with(&["a"], limited("batch", 60));
    let launch = world.place_all("a").remove(0);
    world.update_job("job", JobChange { time_limit: Some(secs(90)), ..JobChange::default() }).unwrap();
    assert_eq!(world.events(), ["limit job-0-1.0 to 90s"]);
    let mut world = world.restart();
    world.register_agent(restarted("a", vec![running(&launch)])).unwrap();
    assert_eq!(world.events(), ["limit job-0-1.0 to 90s"]);
}

#[test]
fn a_roles_times_hold_below_it() {
    let times = |default: Option<u64>, max: Option<u64>| RoleJobRules {
        default_time: default.map(secs),
        max_time: max.map(secs),
        ..Default::default()
    };
    let roles = [(role("ml"), times(Some(60), Some(600))), (role("ml/quick"), times(None, Some(30)))].into();
    let mut world = with_rules(JobRules { roles, ..JobRules::default() });
    let mut limit = |spec| world.submit_job(spec).map(|it| it.job.command.time_limit.map(|it| it.as_secs()));
    assert_eq!(["ml/x", "ml/quick", "bio"].map(|role| limit(of("ann", role)).unwrap()), [Some(60), Some(30), None]);
    assert_eq!(limit(JobSpec { service: true, ..of("ann", "ml") }), Ok(Some(600)));
    assert!(limit(limited("ml/x", 601)).unwrap_err().to_string().ends_with("the 600 s that role ml allows"));
    let mut lingering = limited("ml", 1);
    Arc::make_mut(&mut lingering.command).kill_grace = Some(secs(301));
    assert!(limit(lingering).unwrap_err().to_string().ends_with("the kill grace can be at most 300 s"));
    world.update_job("job-0-1", JobChange { time_limit: Some(secs(601)), ..JobChange::default() }).unwrap_err();
}

#[test]
fn caps_count_live_jobs_and_bound_priority_for_each_user_and_role() {
    let caps = JobCaps { max_jobs: Some(3), max_priority: Some(5) };
    let (users, roles) =
        ([("cy".into(), caps)].into(), [(role("ml"), RoleJobRules { caps, ..Default::default() })].into());
    let mut world = with_rules(JobRules { max_per_user: 2, users, roles, ..JobRules::default() });
    let mut refusal = |spec| world.submit_job(spec).err().map(|it| it.to_string()).unwrap_or_default();
    let urgent = |priority, spec: JobSpec| JobSpec { demand: Demand { priority, ..spec.demand.clone() }, ..spec };

    assert!(refusal(urgent(6, of("ann", "ml/a"))).contains("the 5 that role ml may have"));
    assert!(refusal(urgent(6, of("cy", "bio"))).contains("the 5 that cy may have"));
    assert!(refusal(urgent(i32::MAX, of("ann", "bio"))).contains("the 1000000 that a job may have"));
    assert_eq!([of("ann", "ml/a"), of("ann", "ml/b"), of("bob", "ml")].map(&mut refusal), [""; 3]);
    assert!(refusal(of("ann", "bio")).starts_with("ann has 2 live jobs"));
    assert!(refusal(of("bob", "ml/c")).starts_with("role ml has 3 live jobs"));

    world.update_job("job-0-1", JobChange { priority: Some(6), ..JobChange::default() }).unwrap_err();
    world.kill_job("job-0-1").unwrap();
    world.submit_job(of("ann", "ml")).unwrap();
    assert!(world.retry_job("job-0-1").unwrap_err().to_string().contains("ann has 2 live jobs"));
}

#[test]
fn one_users_flood_washes_out_only_that_users_history() {
    let mut world = World::saved(Config { ended_jobs_kept: 5, ended_tasks_kept: 5, ..Config::default() });
    world.register_agent(agent("a", "cpus:1")).unwrap();
    for owner in ["bob"; 2].into_iter().chain(["ann"; 20]) {
        world.submit_job(of(owner, "batch")).unwrap();
        world.place_all("a").iter().for_each(|launch| world.report(launch, 1, TaskState::Failed));
    }
    let world = world.restart();
    for (owner, kept) in [("bob", 2), ("ann", 3)] {
        let jobs = world
            .view()
            .select_jobs(&Selection { owner: Some(owner.into()), ..Selection::default() }, &Paging::ALL)
            .into_items();
        let tasks = world
            .view()
            .select_tasks(&Selection { owner: Some(owner.into()), ..Selection::default() }, &Paging::ALL, |_| true)
            .into_items();
        assert_eq!((jobs.len(), tasks.len()), (kept, kept));
    }
}
