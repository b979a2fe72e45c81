//! A service keeps its count.

use apportion_core::{JobChange, JobSpec};
use apportion_core_kit::*;
use apportion_types::{JobState, TaskState};

use crate::machines::restarted;
use crate::retries::{restart, world_with};

fn service(count: u32) -> World {
    world_with(&["a"], JobSpec { service: true, ..job(demand("web", "cpus:1", count)) })
}

fn kills(world: &mut World) -> Vec<String> {
    world.events().into_iter().filter(|event| event.starts_with("kill")).collect()
}

#[test]
fn a_task_that_exits_runs_again_after_a_pause_that_a_sound_run_resets() {
    let mut world = service(1);
    let mut launches = world.place_all("a");
    for (run_time, state, pause) in
        [(0, TaskState::Finished, 1), (0, TaskState::Failed, 2), (0, TaskState::Failed, 4), (60, TaskState::Failed, 1)]
    {
        world.wait(secs(run_time)).report(&launches[0], 1, state);
        assert_eq!(world.wait(secs(pause) - millis(1)).place_all("a").len(), 0);
        launches = world.wait(millis(1)).place_all("a");
        assert_eq!(launches.len(), 1);
    }
    world.kill_job("job").unwrap();
    world.report(&launches[0], 1, TaskState::Killed);
    assert_eq!((world.job("job").unwrap().state, world.wait(secs(600)).place_all("a").len()), (JobState::Killed, 0));
}

#[test]
fn a_drained_or_killed_task_is_replaced_at_once() {
    let mut world = service(2);
    let launches = world.place_all("a");
    world.kill_task("jobs", &launches[0].task).unwrap();
    world.drain_agent("a", Default::default()).unwrap();
    launches.iter().for_each(|launch| world.report(launch, 1, TaskState::Killed));
    assert_eq!(attempts(&restart(&mut world, &["b"]).place_all("b")), ["0-2", "1-2"]);
}

#[test]
fn an_unreachable_task_gets_a_stand_in_of_another_index_which_goes_if_it_comes_back() {
    let mut world = service(1);
    let first = world.place_all("a");
    world.disconnect_agent("a").unwrap();
    world.wait(secs(100)).register_agent(restarted("b", Vec::new())).unwrap();
    assert_eq!(attempts(&world.place_all("b")), ["1"]);

    let mut world = world.restart();
    world.register_agent(restarted("a", vec![running(&first[0])])).unwrap();
    assert_eq!(kills(world.wait(secs(0))), ["kill job-0-1.1"]);
}

#[test]
fn the_count_can_go_down_to_none_and_up_again() {
    let mut world = service(3);
    let launches = world.place_all("a");
    let scale = |world: &mut World, count| {
        world.update_job("job", JobChange { count: Some(count), ..JobChange::default() }).unwrap()
    };
    world.report(&launches[0], 1, TaskState::Failed);
    scale(&mut world, 1);
    assert_eq!(kills(&mut world), ["kill job-0-1.2"], "what waits goes first, and then the highest index");
    scale(&mut world, 0);
    launches[1..].iter().for_each(|launch| world.report(launch, 1, TaskState::Killed));

    let mut world = restart(&mut world, &["a"]);
    assert_eq!((world.job("job").unwrap().state, world.wait(secs(9)).place_all("a").len()), (JobState::Waiting, 0));
    scale(&mut world, 4);
    assert_eq!(attempts(&world.place_all("a")), ["0-2", "1-2", "2-2", "3"]);
}
