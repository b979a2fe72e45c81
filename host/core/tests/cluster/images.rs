//! All tasks of a job run one digest of its image.

use std::sync::Arc;
use std::time::Duration;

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

fn meet_outage(world: &mut World, launch: &Launch) {
    let (reason, message) = (Some(TaskReason::ImageUnavailable), "the registry is down".into());
    world.update_task(TaskStatus { reason, message, ..status(launch, 1, TaskState::Dropped) }).unwrap();
}

/// Checks that the job says why it waits, and asks for nothing until the pause is over.
fn sit_out(world: &mut World, pause: Duration) {
    world.wait(pause - millis(1));
    let reason = world.job("job").unwrap().waiting_for.unwrap().to_string();
    assert!(reason.contains("the registry is down"), "{reason}");
    world.wait(millis(1));
}

fn pauses() -> impl Iterator<Item = Duration> {
    (0..12).map(|outages| secs((1 << outages).min(300)))
}

#[test]
fn an_outage_is_waited_out_with_one_task_and_no_retries() {
    let mut world = with_job(demand("ml", "cpus:1", 3));
    for pause in pauses() {
        let [only] = &world.place_all("a")[..] else { panic!("not just one task was launched") };
        meet_outage(&mut world, only);
        assert_eq!(tally(&world), (JobState::Waiting, [3, 0, 0, 0]));
        sit_out(&mut world, pause);
    }
    let first = world.place_all("a").remove(0);
    world.pin_image("a", first.id, "sha256:1".into()).unwrap();
    assert_eq!(world.place_all("a").len(), 2);
}

#[test]
fn a_gang_waits_out_an_outage() {
    let mut world = with_job(gang("ml", "cpus:1", 2));
    for pause in pauses() {
        world.round(|round| round.place(&["a", "a"]));
        let members = world.launches();
        meet_outage(&mut world, &members[0]);
        world.report(&members[1], 1, TaskState::Killed);
        assert_eq!(tally(&world), (JobState::Waiting, [2, 0, 0, 0]));
        sit_out(&mut world, pause);
    }
}
