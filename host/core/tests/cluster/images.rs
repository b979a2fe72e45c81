//! All tasks of a job run one digest of its image.

use std::sync::Arc;

use apportion_core::{Config, Demand, JobSpec, Launch, TaskStatus};
use apportion_core_kit::*;
use apportion_types::{JobState, TaskReason, TaskState};

use crate::machines::tally;

/// The agent `a` can run images, and `b` cannot.
fn with_job(demand: Demand) -> World {
    let (mut world, mut able) = (World::saved(Config::default()), agent("a", "cpus:4"));
    able.spec.container_runtime = Some("crun".into());
    [able, agent("b", "cpus:4")].into_iter().for_each(|agent| world.register_agent(agent).unwrap());
    let mut spec = JobSpec { retries: demand.gang.into(), ..job(demand) };
    Arc::make_mut(&mut spec.command).image = Some("python:3".into());
    world.submit_job(spec).unwrap();
    world
}

fn fail_to_pull(world: &mut World, launch: &Launch) {
    let status = TaskStatus { reason: Some(TaskReason::ImageUnavailable), ..status(launch, 1, TaskState::Failed) };
    world.update_task(status).unwrap();
}

#[test]
fn the_first_digest_holds_for_every_member_and_outlasts_the_master() {
    let mut world = with_job(gang("ml", "cpus:1", 2));
    world.round(|round| round.place(&["a", "a"]));
    let members = world.launches();
    assert_eq!(world.pin_image("a", members[0].id, "sha256:1".into()).unwrap(), "sha256:1");
    assert_eq!(world.restart().pin_image("a", members[1].id, "sha256:2".into()).unwrap(), "sha256:1");
}

#[test]
fn one_task_tries_the_image_and_later_failures_to_pull_need_no_retries() {
    let mut world = with_job(demand("ml", "cpus:1", 3));
    world.round(|round| round.place(&["b"]));
    assert!(world.launches().is_empty());
    let [first] = &world.place_all("a")[..] else { panic!("not just one task was launched") };
    world.pin_image("a", first.id, "sha256:1".into()).unwrap();
    let rest = world.place_all("a");
    assert_eq!(
        Vec::from_iter(rest.iter().map(|it| it.job().unwrap().0.image_digest.as_deref())),
        [Some("sha256:1"); 2]
    );
    fail_to_pull(&mut world, &rest[0]);
    assert_eq!(tally(&world), (JobState::Running, [1, 2, 0, 0]));
}

#[test]
fn a_gang_whose_image_is_missing_is_not_retried() {
    let mut world = with_job(gang("ml", "cpus:1", 2));
    world.round(|round| round.place(&["a", "a"]));
    let members = world.launches();
    fail_to_pull(&mut world, &members[0]);
    world.report(&members[1], 1, TaskState::Killed);
    assert_eq!(tally(&world.restart()), (JobState::Failed, [0, 0, 0, 2]));
}
