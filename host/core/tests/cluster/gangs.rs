//! A gang lives and dies together.

use std::sync::Arc;

use apportion_core::{Config, Demand, JobSpec, Launch, TaskStatus};
use apportion_core_kit::*;
use apportion_types::{JobState, TaskReason, TaskState};

use crate::machines::{ended, restarted, tally};

/// A running gang, with one member on each of the agents `a`, `b` and `c`.
fn with_gang(no_requeue: bool) -> (World, Vec<Arc<Launch>>) {
    let mut world = World::saved(Config::default());
    ["a", "b", "c"].into_iter().for_each(|name| world.register_agent(restarted(name, Vec::new())).unwrap());
    world.submit_job(JobSpec { no_requeue, ..job(Demand { gang: true, ..demand("ml", "cpus:1", 3) }) }).unwrap();
    world.round(|round| round.place(&["a", "b", "c"]));
    let members = world.launches();
    members.iter().for_each(|member| world.report(member, 1, TaskState::Running));
    world.take_effects();
    (world, members)
}

fn fail(world: &mut World, member: &Launch, code: i32) {
    world.update_task(TaskStatus { exit_code: Some(code), ..status(member, 2, TaskState::Failed) }).unwrap();
}

fn kills(world: &mut World) -> Vec<String> {
    world.events().into_iter().filter(|event| event.starts_with("kill")).collect()
}

#[test]
fn a_member_that_finishes_disturbs_nobody() {
    let (mut world, members) = with_gang(false);
    world.report(&members[0], 2, TaskState::Finished);
    assert_eq!(kills(&mut world), NOTHING);
    members[1..].iter().for_each(|member| world.report(member, 2, TaskState::Finished));
    assert_eq!(tally(&world), (JobState::Completing, [0, 0, 3, 0]));
}

#[test]
fn a_member_that_fails_stops_the_rest_and_is_named() {
    let (mut world, members) = with_gang(false);
    fail(&mut world, &members[1], 7);
    assert_eq!(kills(&mut world), ["kill job-0-1.0", "kill job-0-1.2"]);
    world.report(&members[0], 2, TaskState::Killed);
    world.report(&members[2], 2, TaskState::Killed);
    let job = world.restart().job("job").unwrap();
    assert_eq!((job.state, job.exit_code, job.failed, job.killed), (JobState::Failed, Some(7), 3, 2));
    assert_eq!(job.first_failure.unwrap().task, members[1].task);
}

#[test]
fn an_eviction_queues_the_whole_gang_however_the_others_end() {
    let (mut world, members) = with_gang(false);
    world.report(&members[2], 2, TaskState::Finished);
    world.drain_agent("a", Default::default()).unwrap();
    assert_eq!(kills(&mut world), ["kill job-0-1.0", "kill job-0-1.1"]);
    fail(&mut world, &members[1], 1);

    let mut world = world.restart();
    assert_eq!(tally(&world), (JobState::Running, [1, 1, 1, 0]));
    world.register_agent(restarted("a", vec![running(&members[0])])).unwrap();
    world.report(&members[0], 2, TaskState::Killed);
    assert_eq!(tally(&world), (JobState::Waiting, [3, 0, 0, 0]));
    world.register_agent(restarted("b", Vec::new())).unwrap();
    world.round(|round| round.place(&["b"; 3]));
    let ids = Vec::from_iter(world.launches().iter().map(|launch| launch.task.to_string()));
    assert_eq!(ids, ["job-0-1.0-2", "job-0-1.1-2", "job-0-1.2-2"]);
}

#[test]
fn a_rank_that_fails_because_a_machine_went_down_does_not_fail_the_gang() {
    for (state, reason) in [(TaskState::Lost, None), (TaskState::Killed, Some(TaskReason::AgentStopped))] {
        let (mut world, members) = with_gang(false);
        fail(&mut world, &members[1], 1);
        world.report(&members[2], 2, TaskState::Killed);
        world.disconnect_agent("a").unwrap();
        world.wait(secs(300));
        assert_eq!(tally(&world).0, JobState::Running);

        world.register_agent(restarted("a", vec![ended(&members[0], state)])).unwrap();
        world.update_task(TaskStatus { reason, ..status(&members[0], 2, state) }).unwrap();
        assert_eq!(tally(&world), (JobState::Waiting, [3, 0, 0, 0]));
        assert_eq!(world.job("job").unwrap().first_failure, None);
    }
}

#[test]
fn a_gang_that_must_not_run_again_fails() {
    let marks_gone = |world: &mut World, _: &Launch| world.mark_agent_gone("a").unwrap();
    let dies = |world: &mut World, member: &Launch| world.report(member, 2, TaskState::Lost);
    let is_killed = |world: &mut World, member: &Launch| {
        world.kill_task("jobs", &member.task).unwrap();
        world.report(member, 2, TaskState::Killed);
    };
    for (no_requeue, end) in [(false, marks_gone as fn(&mut World, &Launch)), (true, dies), (false, is_killed)] {
        let (mut world, members) = with_gang(no_requeue);
        end(&mut world, &members[0]);
        assert!(kills(&mut world).ends_with(&["kill job-0-1.1".to_owned(), "kill job-0-1.2".to_owned()]));
        members[1..].iter().for_each(|member| world.report(member, 2, TaskState::Killed));
        assert_eq!(tally(&world), (JobState::Failed, [0, 0, 0, 3]));
        assert_eq!(world.job("job").unwrap().first_failure.as_ref().unwrap().task, members[0].task);
    }
}

#[test]
fn a_gang_that_format_1_left_in_part_starts_again_as_a_whole() {
    let (mut world, members) = with_gang(false);
    world.report(&members[0], 2, TaskState::Finished);
    let mut world = world.restart_edited(|records| {
        records.get_mut("cluster/header").unwrap()[1] = 1;
        // It is running, has launched three tasks and has requeued one, which is the first.
        records.insert("cluster/progress/0000000000000001".to_owned(), vec![8, 1, 16, 3, 40, 1]);
        records.insert("cluster/rerun/0000000000000001/00000000".to_owned(), vec![8, 1]);
    });
    let mut world = world.restart();
    for (name, member) in [("b", &members[1]), ("c", &members[2])] {
        world.register_agent(restarted(name, vec![running(member)])).unwrap();
        assert_eq!(kills(&mut world), [format!("kill {}", member.task)]);
        world.report(member, 2, TaskState::Killed);
    }
    world.round(|round| round.place(&["b"; 3]));
    assert_eq!(&*world.launches()[0].task, "job-0-1.0-3");
}

#[test]
fn a_gang_of_which_a_member_can_never_be_started_does_not_restart_for_ever() {
    let (mut world, mut members) = with_gang(false);
    for _ in 0..=Config::default().max_requeues {
        assert_eq!(tally(&world).0, JobState::Running);
        for (member, state) in members.iter().zip([TaskState::Dropped, TaskState::Killed, TaskState::Killed]) {
            world.report(member, 2, state);
        }
        if tally(&world).0 == JobState::Waiting {
            world.wait(secs(5)).round(|round| round.place(&["a", "b", "c"]));
            members = world.launches();
        }
    }
    assert_eq!(tally(&world).0, JobState::Failed);
}

#[test]
fn a_gang_that_cannot_start_again_does_not_wait_for_unreachable_members() {
    let (mut world, members) = with_gang(false);
    ["a", "b"].into_iter().for_each(|agent| world.disconnect_agent(agent).unwrap());
    world.wait(secs(120)).mark_agent_gone("a").unwrap();
    world.report(&members[2], 2, TaskState::Killed);
    world.wait(secs(0));
    assert_eq!(tally(&world), (JobState::Failed, [0, 0, 0, 3]));
}

#[test]
fn members_are_told_where_to_meet_and_the_first_holds_the_port() {
    let mut world = World::saved(Config::default());
    for (name, total, address) in
        [("a", "cpus:2", "10.0.0.1:5051"), ("b", "cpus:2;ports:[7000-7001]", "127.0.0.1:5051")]
    {
        let mut registration = agent(name, total);
        registration.spec.address = address.into();
        world.register_agent(registration).unwrap();
    }
    let mut spec = job(gang("ml", "cpus:1", 3));
    Arc::make_mut(&mut spec.command).env.insert("LOCAL_WORLD_SIZE".into(), "mine".into());
    world.submit_job(spec).unwrap();
    world.round(|round| round.place(&["a", "b", "a"]));

    let told = |launch: &Launch| Vec::from_iter(launch.job_variables()[3..].iter().map(|it| it.1.clone())).join(" ");
    let members = world.launches();
    let expected = ["b 7000 0 3 0", "b 7000 1 3 0", "b 7000 2 3 1"].map(|start| format!("{start} b,10.0.0.1,10.0.0.1"));
    assert_eq!(Vec::from_iter(members.iter().map(|member| told(member))), expected);
    assert_eq!(members[0].resources.to_string(), "cpus:1;ports:[7000-7000]");
    assert_eq!(told(&world.restart().task("jobs", &members[2].task).unwrap().launch), expected[2]);
}
