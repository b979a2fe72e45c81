use apportion_core::{AgentState, Cluster, Config, Drain, Effect, KnownTask, Registration, Time};
use apportion_core_kit::*;
use apportion_types::{JobState, TaskState};

fn state(world: &World) -> AgentState {
    world.view().agent("a").unwrap().state
}

#[test]
fn a_deactivated_agent_keeps_its_tasks_and_gets_no_work_even_after_a_restart() {
    let mut world = World::new("cpus:4");
    world.start("t", "cpus:1");
    world.make_offer("cpus:1");
    world.deactivate_agent("a").unwrap();
    assert_eq!(world.events(), ["rescind cpus:1: its agent was deactivated"]);

    world.remove_agent("a").unwrap();
    world.register_agent(agent("a", "cpus:4")).unwrap();
    assert!(world.rejected(|round| round.offer("f", "a", "cpus:1")).ends_with("deactivated"));
    world.reactivate_agent("a").unwrap();
    world.make_offer("cpus:4");
}

#[test]
fn a_drain_kills_with_a_shorter_grace_and_a_jobs_task_runs_again_elsewhere() {
    let mut world = World::new("cpus:4");
    world.register_agent(agent("b", "cpus:4")).unwrap();
    world.submit_job(job(demand("batch", "cpus:1", 1))).unwrap();
    world.round(|round| round.place(&["a"]));
    let first = world.launches().remove(0);

    world.drain_agent("a", Drain { max_grace: Some(secs(2)), mark_gone: false, ..Drain::default() }).unwrap();
    assert!(matches!(world.take_effects()[..], [Effect::Kill { max_grace: Some(grace), .. }] if grace == secs(2)));
    assert_eq!(state(&world), AgentState::Draining);
    world.report(&first, 1, TaskState::Killed);
    assert_eq!(state(&world), AgentState::Drained);

    world.round(|round| round.place(&["b"]));
    let second = world.launches().remove(0);
    world.report(&second, 1, TaskState::Finished);
    let job = world.job("job").unwrap();
    assert_eq!((&*second.task, job.requeued, job.failed, job.exit_code), ("job-0-1.0-2", 1, 0, Some(0)));
}

#[test]
fn a_drain_can_end_with_the_agent_gone_for_good() {
    let mut world = World::new("cpus:4");
    let launch = world.start("t", "cpus:1");
    world.drain_agent("a", Drain { max_grace: None, mark_gone: true, ..Drain::default() }).unwrap();
    world.round(|_| {});
    world.report(&launch, 1, TaskState::Killed);
    world.round(|_| {});
    assert_eq!(world.events(), ["kill t", "t killed: its agent is being drained", "lost a"]);
    assert_eq!(state(&world), AgentState::Gone);
    assert!(world.register_agent(agent("a", "cpus:4")).unwrap_err().to_string().contains("marked gone"));
    assert!(world.reactivate_agent("a").is_err());
}

fn unreachable(tasks: &[&str]) -> (World, Vec<std::sync::Arc<apportion_core::Launch>>) {
    let mut world = World::new("cpus:4");
    let launches = tasks.iter().map(|id| world.start(id, "cpus:1")).collect();
    world.disconnect_agent("a").unwrap();
    world.wait(secs(75));
    assert_eq!(world.events()[0], format!("{} unreachable: its agent stayed away for too long", tasks[0]));
    assert_eq!((state(&world), world.view().summary().used.to_string()), (AgentState::Unreachable, String::new()));
    (world, launches)
}

#[test]
fn an_unreachable_agent_comes_back_with_what_became_of_each_task() {
    let (mut world, launches) = unreachable(&["alive", "doomed", "done", "missing"]);
    world.kill_task("f", "doomed").unwrap();
    let mut tasks: Vec<_> = launches[..3].iter().map(|launch| running(launch)).collect();
    tasks[2].state = TaskState::Finished;
    world.register_agent(Registration { tasks, ..agent("a", "cpus:4") }).unwrap();
    world.report(&launches[2], 2, TaskState::Finished);
    assert_eq!(
        world.events(),
        [
            "alive running: its agent is back",
            "doomed running: its agent is back",
            "kill doomed",
            "missing lost: its agent no longer knows it",
            "done finished",
        ]
    );
    assert_eq!((world.view().summary().used.to_string(), world.view().tasks(|_| true).len()), ("cpus:2".to_owned(), 4));
}

#[test]
fn an_unreachable_task_keeps_its_id_until_its_agent_is_marked_gone() {
    let (mut world, _) = unreachable(&["t"]);
    world.register_agent(agent("b", "cpus:4")).unwrap();
    let offer = world.granted(|round| round.offer("f", "b", "cpus:1")).remove(0);
    world.accept("f", accept(&offer, [task("t", "cpus:1")])).unwrap();
    world.reconcile("f", &[]).unwrap();
    world.mark_agent_gone("a").unwrap();
    world.mark_agent_gone("a").unwrap();
    let events = world.events();
    assert!(events[0].starts_with("t error: this task id is in use"));
    assert_eq!(events[1..], ["t unreachable", "t gone: its agent was marked gone"]);
}

#[test]
fn a_completing_job_keeps_its_role_until_its_time_is_up() {
    let mut world = World::new("cpus:4");
    world.submit_job(job(demand("batch/night", "cpus:1", 1))).unwrap();
    world.round(|round| round.place(&["a"]));
    let launch = world.launches().remove(0);
    world.report(&launch, 1, TaskState::Finished);
    for (wait, state, roles) in [(4, JobState::Completing, 4), (1, JobState::Completed, 2)] {
        world.wait(secs(wait));
        assert_eq!((world.job("job").unwrap().state, world.role_names().len()), (state, roles));
    }
}

#[test]
fn draining_an_agent_that_is_down_marks_it_gone_and_runs_nothing_twice() {
    let mut world = World::new("cpus:4");
    world.submit_job(job(demand("batch", "cpus:1", 1))).unwrap();
    world.round(|round| round.place(&["a"]));
    world.disconnect_agent("a").unwrap();
    world.drain_agent("a", Drain::default()).unwrap();
    world.wait(secs(75));
    assert_eq!(world.job("job").unwrap().unreachable, 1);
    world.drain_agent("a", Drain { max_grace: None, mark_gone: true, ..Drain::default() }).unwrap();
    assert_eq!((state(&world), world.job("job").unwrap().failed), (AgentState::Gone, 1));
}

#[test]
fn a_task_that_ended_while_there_was_no_master_is_reported_when_its_framework_is_back() {
    let launch = World::new("cpus:4").start("t", "cpus:1");
    let mut next = Cluster::new(Config::default(), Time::from_millis(1000)).unwrap();
    let tasks = vec![KnownTask { state: TaskState::Finished, ..running(&launch) }];
    next.register_agent(Registration { tasks, ..agent("a", "cpus:4") }).unwrap();
    next.update_task(status(&launch, 2, TaskState::Finished)).unwrap();
    next.subscribe(framework("f", &["eng/web"])).unwrap();
    assert_eq!(Vec::from_iter(next.unacknowledged("f").map(|status| status.state)), [TaskState::Finished]);
}

#[test]
fn a_drain_that_lets_tasks_finish_kills_none_until_it_is_told_to() {
    let mut world = World::saved(Config::default());
    world.register_agent(agent("a", "cpus:4")).unwrap();
    world.submit_job(job(demand("batch", "cpus:1", 2))).unwrap();
    let launches = world.place_all("a");
    let gentle = Drain { lets_finish: true, reason: "new kernel".into(), ..Drain::default() };
    world.drain_agent("a", gentle.clone()).unwrap();
    assert_eq!((world.events(), state(&world)), (Vec::new(), AgentState::Draining));

    let mut world = world.restart();
    world
        .register_agent(Registration { tasks: launches.iter().map(|it| running(it)).collect(), ..agent("a", "cpus:4") })
        .unwrap();
    world.report(&launches[0], 2, TaskState::Finished);
    assert!(!world.events().iter().any(|event| event.starts_with("kill")));
    assert_eq!((world.drain_of("a"), state(&world)), (Some(&gentle), AgentState::Draining));

    world.drain_agent("a", Drain::default()).unwrap();
    assert_eq!(world.events(), ["kill job-0-1.1"]);
    assert_eq!(world.drain_of("a").unwrap().reason, "new kernel");
}
