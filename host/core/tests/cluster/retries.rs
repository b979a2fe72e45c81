//! Arrays, and tasks that run again after failing: by themselves, or because somebody retries their job.

use std::sync::Arc;

use apportion_core::{Config, JobChange, JobSpec, Launch};
use apportion_core_kit::*;
use apportion_types::{JobState, TaskState};

use crate::machines::restarted;

pub(crate) fn world_with(agents: &[&str], spec: JobSpec) -> World {
    let mut world = World::saved(Config::default());
    agents.iter().for_each(|name| world.register_agent(restarted(name, Vec::new())).unwrap());
    world.submit_job(spec).unwrap();
    world
}

/// The next master, with these agents back and idle.
pub(crate) fn restart(world: &mut World, agents: &[&str]) -> World {
    let mut world = world.restart();
    agents.iter().for_each(|name| world.register_agent(restarted(name, Vec::new())).unwrap());
    world
}

fn array(indices: &str) -> JobSpec {
    let array: apportion_types::Array = indices.parse().unwrap();
    JobSpec { array: Some(array.clone()), ..job(demand("batch", "cpus:0.001", array.count())) }
}

fn end(world: &mut World, launches: &[Arc<Launch>], state: TaskState) {
    launches.iter().for_each(|launch| world.report(launch, 9, state));
}

fn reason(world: &World) -> String {
    world.job("job").unwrap().waiting_for.unwrap().to_string()
}

#[test]
fn an_array_runs_its_indices_and_no_more_at_once_than_it_says() {
    let mut world = world_with(&["a"], array("5-7,250%2"));
    let first = world.place_all("a");
    assert_eq!((attempts(&first), world.place_all("a").len()), (vec!["5", "6"], 0));
    assert_eq!(
        (world.job("job").unwrap().waiting, reason(&world)),
        (2, "its array runs no more than 2 at once".into())
    );

    end(&mut world, &first[..1], TaskState::Finished);
    assert_eq!(attempts(&world.place_all("a")), ["7"]);
    world.disconnect_agent("a").unwrap();
    world.wait(secs(100)).register_agent(restarted("b", Vec::new())).unwrap();
    assert_eq!(world.place_all("b").len(), 0, "unreachable tasks may be running");
}

#[test]
fn a_million_indices_are_saved_in_as_many_bytes_as_ten() {
    let size = |indices| world_with(&[], array(indices)).save().values().map(Vec::len).sum::<usize>();
    assert!(size("1-1000000") < size("1-10") + 10);
}

#[test]
fn a_failed_task_backs_off_for_longer_each_time_until_its_retries_are_used_up() {
    let mut world = world_with(&["a"], JobSpec { retries: 2, ..job(demand("batch", "cpus:1", 1)) });
    let mut launches = world.place_all("a");
    for (pause, state, attempt) in [(1, TaskState::Failed, "0-2"), (2, TaskState::TimedOut, "0-3")] {
        end(&mut world, &launches, state);
        assert_eq!(reason(&world), format!("it backs off for {pause} s more before a retry"));
        world = restart(&mut world, &["a"]);
        assert_eq!(world.wait(secs(pause) - millis(2)).place_all("a").len(), 0);
        launches = world.wait(millis(1)).place_all("a");
        assert_eq!(attempts(&launches), [attempt]);
    }
    end(&mut world, &launches, TaskState::Failed);
    let job = world.job("job").unwrap();
    assert_eq!((job.state, job.failed, job.retried, job.requeued, job.launched), (JobState::Failed, 1, 2, 0, 3));
}

#[test]
fn a_retry_keeps_away_from_where_it_failed_for_a_while_and_keeps_no_other_task_away() {
    let mut world = world_with(&["a", "b"], JobSpec { retries: 1, ..job(demand("batch", "cpus:1", 2)) });
    world.round(|round| round.place(&["a"]));
    let first = world.launches();
    end(&mut world, &first, TaskState::Failed);
    world.wait(secs(1)).round(|round| round.place(&["a"]));
    assert_eq!(attempts(&world.launches()), ["1"]);

    assert!(world.rejected(|round| round.place(&["a"])).contains("declined"));
    assert_eq!(attempts(&world.wait(secs(60)).place_all("a")), ["0-2"]);
}

#[test]
fn more_retries_than_may_ask_at_once_all_get_their_turn() {
    let mut world = world_with(&["a"], JobSpec { retries: 1, ..array("1-200") });
    let first = world.place_all("a");
    end(&mut world, &first, TaskState::Failed);
    world.wait(secs(1));
    let again: usize = (0..4).map(|_| world.wait(secs(0)).place_all("a").len()).sum();
    assert_eq!(again, 200);
}

#[test]
fn a_task_that_was_killed_or_given_up_uses_no_retry() {
    let mut world = world_with(&["a"], JobSpec { retries: 5, ..job(demand("batch", "cpus:1", 2)) });
    let launches = world.place_all("a");
    world.kill_task("jobs", &launches[0].task).unwrap();
    end(&mut world, &launches[..1], TaskState::Killed);
    world.mark_agent_gone("a").unwrap();
    assert_eq!(world.job("job").unwrap().state, JobState::Failed);
}

#[test]
fn a_task_that_may_still_be_running_is_not_retried_until_its_agent_is_marked_gone() {
    let mut world = world_with(&["a"], job(demand("batch", "cpus:1", 1)));
    world.place_all("a");
    world.expel_agent("a").unwrap();
    world.kill_job("job").unwrap();
    assert!(world.retry_job("job").unwrap_err().to_string().contains("may still be running on a"));
    world.mark_agent_gone("a").unwrap();
    assert_eq!(world.retry_job("job").unwrap().waiting, 1);
}

#[test]
fn a_job_that_timed_out_can_be_given_more_time_before_it_is_retried() {
    let mut world = world_with(&["a"], job(demand("batch", "cpus:1", 1)));
    let launches = world.place_all("a");
    end(&mut world, &launches, TaskState::TimedOut);
    world.update_job("job", JobChange { time_limit: Some(secs(90)), ..JobChange::default() }).unwrap();
    let mut world = restart(&mut world, &["a"]);
    world.retry_job("job").unwrap();
    assert_eq!(world.place_all("a")[0].command.time_limit, Some(secs(90)));
}

#[test]
fn retrying_a_job_runs_just_what_did_not_finish() {
    let mut world = world_with(&["a"], array("1-600"));
    for launch in world.place_all("a") {
        let fails = [".2", ".300", ".600"].iter().any(|index| launch.task.ends_with(index));
        world.report(&launch, 1, if fails { TaskState::Failed } else { TaskState::Finished });
    }
    let mut world = restart(&mut world, &["a"]);
    let job = world.retry_job("job").unwrap();
    assert_eq!((job.state, job.waiting, job.failed, job.exit_code), (JobState::Waiting, 3, 0, None));

    let mut world = restart(&mut world, &["a"]);
    let again = world.place_all("a");
    assert_eq!(attempts(&again), ["2-2", "300-2", "600-2"]);
    end(&mut world, &again, TaskState::Finished);
    assert_eq!(world.job("job").unwrap().exit_code, Some(0));
    assert!(world.retry_job("job").unwrap_err().to_string().ends_with("all of its tasks have finished"));
    assert!(!world.save().keys().any(|key| key.contains("reruns")));
}

#[test]
fn retrying_a_killed_job_also_runs_what_never_started() {
    let mut world = world_with(&["a"], array("1-3%1"));
    let first = world.place_all("a");
    world.kill_job("job").unwrap();
    assert!(world.retry_job("job").unwrap_err().to_string().ends_with("it is still being killed"));
    end(&mut world, &first, TaskState::Killed);
    assert_eq!(world.retry_job("job").unwrap().waiting, 3);
    assert_eq!(attempts(&world.place_all("a")), ["1-2"]);
}

#[test]
fn a_gang_retries_as_a_whole() {
    let mut world = world_with(&["a"], JobSpec { retries: 1, ..job(gang("ml", "cpus:1", 2)) });
    let fail = |world: &mut World, members: &[Arc<Launch>]| {
        world.report(&members[1], 1, TaskState::Failed);
        world.report(&members[0], 1, TaskState::Killed);
    };
    let first = world.place_all("a");
    fail(&mut world, &first);
    let mut world = restart(&mut world, &["a"]);
    assert_eq!(world.place_all("a").len(), 0);
    let second = world.wait(secs(1)).place_all("a");
    assert_eq!(attempts(&second), ["0-2", "1-2"]);

    fail(&mut world, &second);
    assert_eq!(world.job("job").unwrap().state, JobState::Failed);
    world.retry_job("job").unwrap();
    assert_eq!(attempts(&world.place_all("a")), ["0-3", "1-3"]);
}
