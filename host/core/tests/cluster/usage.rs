//! What tasks have used, by day.

use std::sync::Arc;

use apportion_core::{JobSpec, TaskStatus, TaskUsage, Time};
use apportion_core_kit::*;
use apportion_types::{Quantity, TaskState};

use crate::retries::world_with;

const HOUR: u64 = 3600;

/// Each row as its day, name, CPU-hours held and ended tasks.
fn rows(world: &World, days: u64, by_owner: bool) -> Vec<(i64, String, f64, u64)> {
    let rows = world.view().usage(secs(days * 24 * HOUR), by_owner).into_iter();
    let day = |time: Time| time.as_millis() / 86_400_000;
    rows.map(|it| (day(it.day), it.name, it.usage.seconds["cpus"] / 3600.0, it.usage.ended_tasks)).collect()
}

#[test]
fn a_task_counts_once_for_each_of_its_days_while_it_runs_and_after() {
    let mut world = world_with(&["a"], JobSpec { owner: "ann".into(), ..job(demand("ml", "cpus:2", 1)) });
    let launch = world.wait(secs(23 * HOUR)).place_all("a").remove(0);
    world.wait(secs(4 * HOUR));
    assert_eq!(rows(&world, 30, false), [(0, "ml".into(), 2.0, 0), (1, "ml".into(), 6.0, 0)]);

    world.report(&launch, 1, TaskState::Finished);
    world.report(&launch, 1, TaskState::Finished);
    let world = world.wait(secs(HOUR)).restart();
    assert_eq!(rows(&world, 30, true), [(0, "ann".into(), 2.0, 0), (1, "ann".into(), 6.0, 1)]);
    assert_eq!(rows(&world, 0, true).len(), 1);
}

#[test]
fn an_end_that_is_heard_late_counts_from_when_it_was_as_far_as_the_agents_clock_can_be_believed() {
    for (claimed, believed) in [(2, 2), (-50, 1), (50, 5)] {
        let mut world = world_with(&["a"], job(demand("ml", "cpus:1", 1)));
        let launch = world.place_all("a").remove(0);
        let usage = Some(Arc::new(TaskUsage { run_time: secs(HOUR), cpu_time: secs(7), peak_mem: Quantity::whole(9) }));
        let ended_at = Some(Time::from_millis(claimed * 3_600_000));
        world
            .wait(secs(5 * HOUR))
            .update_task(TaskStatus { usage: usage.clone(), ended_at, ..finished(&launch) })
            .unwrap();

        let world = world.restart();
        let task = world.task("jobs", &launch.task).unwrap();
        assert_eq!((task.ended_at, task.usage), (Some(Time::from_millis(believed * 3_600_000)), usage));
        assert_eq!(rows(&world, 1, false)[0].2, believed as f64);
    }
}

#[test]
fn the_totals_are_bounded_in_days_and_in_roles_and_stay_right_for_each_owner() {
    let mut world = world_with(&["a"], job(demand("old", "cpus:1", 1)));
    world.place_all("a").iter().for_each(|launch| world.report(launch, 1, TaskState::Finished));
    world.wait(secs(400 * 24 * HOUR));
    for role in 0..1010 {
        world.submit_job(JobSpec { owner: "ann".into(), ..job(demand(&format!("r{role}"), "cpus:0.001", 1)) }).unwrap();
    }
    world.place_all("a").iter().for_each(|launch| world.update_task(finished(launch)).unwrap());
    assert_eq!(world.save().keys().filter(|key| key.starts_with("cluster/total/")).count(), 1001);
    assert_eq!(rows(&world.restart(), 999, true), [(400, "ann".into(), 0.0, 1010)]);
}
