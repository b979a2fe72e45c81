//! A master that starts again from what the last one saved.

use std::collections::BTreeMap;
use std::sync::Arc;

use apportion_abi::Topics;
use apportion_core::{
    AgentState, Cluster, Config, Drain, KnownTask, Launch, Registration, RestoreError, RoleSettings, Subscription,
    TaskSpec, Time,
};
use apportion_core_kit::{
    NOTHING, World, accept, agent, demand, framework, job, millis, quota, role, running, secs, task,
};
use apportion_types::{JobState, Role, TaskState};

/// An agent `a` with `cpus:4` that has just started, and has these tasks in its journal.
fn journaled(incarnation: &str, tasks: impl Into<Vec<KnownTask>>) -> Registration {
    let mut registration = Registration { tasks: tasks.into(), ..agent("a", "cpus:4") };
    (registration.spec.incarnation, registration.spec.journal) = (incarnation.into(), "journal".into());
    registration
}

fn world() -> World {
    let mut world = World::saved(Config::default());
    world.register_agent(journaled("first", [])).unwrap();
    world.subscribe(framework("f", &["eng/web"])).unwrap();
    world
}

/// Submits a job of `count` tasks, and launches `launched` of them.
fn start_job(world: &mut World, count: u32, launched: usize) -> Vec<Arc<Launch>> {
    world.submit_job(job(demand("batch", "cpus:1", count))).unwrap();
    world.round(|round| round.place(&vec!["a"; launched]));
    world.launches()
}

fn ended(launch: &Launch) -> KnownTask {
    KnownTask { state: TaskState::Finished, ..running(launch) }
}

/// Waiting, live, finished and failed.
fn progress(world: &World) -> [u32; 4] {
    world.job("job").map(|job| [job.waiting, job.live, job.finished, job.failed]).unwrap()
}

#[test]
fn each_task_of_a_job_runs_once_wherever_the_crash_found_it() {
    let mut world = world();
    let [counted, alive, unheard, unsent] = start_job(&mut world, 5, 4).try_into().unwrap();
    world.report(&counted, 1, TaskState::Finished);
    let mut world = world.restart();
    assert_eq!(progress(&world), [1, 3, 1, 0]);

    // The agent has restarted too, and never got the acknowledgement of the first.
    world.register_agent(journaled("second", [ended(&counted), running(&alive), ended(&unheard)])).unwrap();
    assert_eq!(world.events(), [format!("launch {} with cpus:1", unsent.task)]);
    assert_eq!(world.task("jobs", &alive.task).unwrap().state, TaskState::Running);
    [&counted, &alive, &unheard, &unsent].into_iter().for_each(|it| world.report(it, 1, TaskState::Finished));
    assert_eq!(progress(&world), [1, 0, 4, 0]);

    world.round(|round| round.place(&["a"]));
    let last = world.launches().remove(0);
    assert_eq!(*last.task, format!("{}.4", world.job("job").unwrap().job.id));
    world.report(&last, 1, TaskState::Finished);
    let mut world = world.restart();
    assert_eq!((world.job("job").unwrap().state, world.view().tasks(|_| true).len()), (JobState::Completing, 5));
    world.wait(secs(5));
    assert_eq!(world.job("job").unwrap().state, JobState::Completed);
}

#[test]
fn a_launch_is_not_repeated_to_an_agent_that_has_lost_its_journal() {
    let mut world = world();
    start_job(&mut world, 1, 1);
    let mut world = world.restart();
    let mut forgetful = journaled("second", []);
    forgetful.spec.journal = "another".into();
    world.register_agent(forgetful).unwrap();
    assert_eq!((world.events(), progress(&world)), (vec![], [0, 0, 0, 1]));
}

#[test]
fn an_absent_agents_tasks_count_against_limits_until_it_is_given_up() {
    let mut world = world();
    world.set_quota(&role("batch"), &quota("", "cpus:2"), false).unwrap();
    let launches = start_job(&mut world, 3, 2);
    let mut world = world.restart();
    world.register_agent(agent("b", "cpus:4")).unwrap();
    assert_eq!(world.rejected(|round| round.place(&["b"])), "the allocator proposed a grant past a limit");
    world.subscribe(framework("g", &["other"])).unwrap();
    world.granted(|round| round.offer("g", "b", "cpus:1"));

    world.wait(Config::default().agent_timeout);
    world.granted(|round| round.place(&["b"]));
    assert_eq!(progress(&world), [0, 3, 0, 0]);
    world.wait(Config::default().agent_lost_timeout);
    assert_eq!(progress(&world), [0, 1, 0, 2]);
    let mut world = world.restart();
    world.register_agent(journaled("first", [running(&launches[0])])).unwrap();
    assert_eq!(world.events(), [format!("kill {}", launches[0].task)]);
}

#[test]
fn a_kill_is_sent_when_the_agent_is_back() {
    let mut world = world();
    let launch = world.start("t", "cpus:1");
    let of_job = start_job(&mut world, 2, 1).remove(0);
    world.kill_task("f", "t").unwrap();
    world.kill_job("job").unwrap();
    let mut world = world.restart();
    world.register_agent(journaled("first", [running(&launch), running(&of_job)])).unwrap();
    assert_eq!(world.events(), ["kill t".to_owned(), format!("kill {}", of_job.task)]);
    world.report(&of_job, 1, TaskState::Killed);
    assert_eq!(world.job("job").unwrap().state, JobState::Killed);
}

#[test]
fn drained_tasks_run_again_under_new_ids() {
    let mut world = world();
    let [first, second] = start_job(&mut world, 2, 2).try_into().unwrap();
    world.drain_agent("a", Drain::default()).unwrap();
    world.report(&first, 1, TaskState::Killed);
    let mut world = world.restart();
    world.register_agent(journaled("first", [running(&second)])).unwrap();
    assert_eq!(world.view().agent("a").unwrap().state, AgentState::Draining);
    world.report(&second, 1, TaskState::Killed);
    world.reactivate_agent("a").unwrap();
    world.round(|round| round.place(&["a", "a"]));
    let again = Vec::from_iter(world.launches().iter().map(|launch| launch.task.to_string()));
    assert_eq!(again, [format!("{}-2", first.task), format!("{}-2", second.task)]);
}

#[test]
fn a_framework_hears_of_an_end_until_it_has_confirmed_it() {
    let mut world = world();
    let launch = world.start("t", "cpus:1");
    world.report(&launch, 2, TaskState::Finished);
    let mut world = world.restart();
    world.subscribe(framework("f", &["eng/web"])).unwrap();
    world.reconcile("f", &["t".to_owned()]).unwrap();
    assert_eq!(world.events(), ["t finished"]);

    world.register_agent(journaled("first", [ended(&launch)])).unwrap();
    world.report(&launch, 2, TaskState::Finished);
    assert_eq!((world.events(), world.unacknowledged("f").count()), (vec![], 1));
    world.acknowledge("f", "t", 2).unwrap();
    assert_eq!(world.events(), ["acknowledge t 2"]);
    assert_eq!(world.restart().unacknowledged("f").count(), 0);
}

#[test]
fn a_frameworks_launch_that_never_arrived_is_sent_with_its_command() {
    let mut world = world();
    let offer = world.make_offer("cpus:1");
    let mut spec = TaskSpec { payload: Some(Arc::new([1, 2, 3])), ..task("t", "cpus:1") };
    (spec.command.user, spec.command.kill_grace) = (Some("alice".into()), Some(secs(3)));
    spec.command.env.insert("NAME".into(), "value".into());
    world.accept("f", accept(&offer, [spec])).unwrap();
    let sent = world.launches().remove(0);
    let mut world = world.restart();
    world.register_agent(journaled("first", [])).unwrap();
    assert_eq!(format!("{:?}", world.launches()), format!("{:?}", [sent]));
}

#[test]
fn frameworks_get_time_to_come_back_and_removed_ones_stay_removed() {
    let mut world = world();
    world.start("t", "cpus:1");
    world.subscribe(Subscription { failover: secs(1000), ..framework("patient", &[]) }).unwrap();
    world.subscribe(framework("torn", &[])).unwrap();
    world.teardown("torn").unwrap();
    let mut world = world.restart();
    world.subscribe(framework("torn", &[])).unwrap_err();
    let listed = |world: &World| Vec::from_iter(world.view().frameworks().into_iter().map(|it| it.id.to_string()));
    world.wait(Config::default().unclaimed_task_timeout - millis(1));
    assert_eq!(listed(&world), ["f", "patient"]);
    world.wait(millis(1));
    assert_eq!(listed(&world), ["patient"]);
}

#[test]
fn agents_keep_their_duty_and_unreachable_tasks_their_kills() {
    let mut world = world();
    let launch = world.start("t", "cpus:1");
    ["idle", "gone"].into_iter().for_each(|id| world.register_agent(agent(id, "cpus:1")).unwrap());
    world.deactivate_agent("idle").unwrap();
    world.mark_agent_gone("gone").unwrap();
    world.disconnect_agent("a").unwrap();
    world.wait(Config::default().agent_timeout);
    world.kill_task("f", "t").unwrap();

    let mut world = world.restart();
    let states = ["a", "idle", "gone"].map(|id| world.view().agent(id).unwrap().state);
    assert_eq!(states, [AgentState::Unreachable, AgentState::Deactivated, AgentState::Gone]);
    world.register_agent(agent("gone", "cpus:1")).unwrap_err();
    world.register_agent(journaled("first", [running(&launch)])).unwrap();
    assert_eq!(world.events(), ["t running: its agent is back", "kill t"]);
}

#[test]
fn a_task_that_outlives_a_change_of_gpus_is_never_called_lost() {
    let mut world = world();
    let launch = world.start("t", "cpus:1");
    let mut moved = journaled("second", [running(&launch)]);
    moved.report.total = "cpus:4;gpus:1".parse().unwrap();
    world.register_agent(moved).unwrap();
    let events = world.events();
    assert!(events[0].starts_with("t unreachable"), "{events:?}");
    assert_eq!(events[1..], ["lost a", "t running: its agent is back"]);
}

#[test]
fn time_in_which_nobody_could_come_back_counts_against_nobody() {
    let mut world = world();
    world.disconnect_agent("a").unwrap();
    world.disconnect_framework("f").unwrap();
    let later = world.now() + secs(1000);
    world.resume(later);
    world.wait(secs(59));
    assert_eq!(world.events(), NOTHING);
    world.wait(secs(16));
    assert_eq!(world.events(), ["removed f", "lost a"]);
}

#[test]
fn past_usage_carries_on() {
    let mut world = world();
    world.start("t", "cpus:2");
    world.round(|_| {});
    world.wait(secs(60));
    let picture = world.restart().begin().picture;
    let averages = picture.history.values().flat_map(|usage| &usage.averages);
    let over_a_minute = averages.filter(|it| it.half_life == 60_000).map(|it| (it.amount.round(), it.in_use));
    assert_eq!(Vec::from_iter(over_a_minute), [(1000.0, 2000); 2]);
}

#[test]
fn what_is_written_for_a_task_does_not_grow_with_its_job() {
    let bytes = |count| {
        let mut world = world();
        let launch = start_job(&mut world, count, 2).remove(0);
        world.take_writes();
        world.report(&launch, 1, TaskState::Finished);
        world.round(|round| round.place(&["a"]));
        world.take_writes().iter().map(|(key, value)| key.len() + value.as_ref().map_or(0, Vec::len)).sum::<usize>()
    };
    assert_eq!(bytes(4), bytes(1_000_000));
}

#[test]
fn offers_and_dry_runs_need_no_write_and_an_unsaved_cluster_has_none() {
    let mut world = world();
    world.take_writes();
    let offer = world.make_offer("cpus:1");
    world.decline("f", &[offer], None).unwrap();
    world.preview_quota(&role("r"), &quota("", "cpus:1"), false, Topics::all()).unwrap();
    assert_eq!(world.next_save(), None);

    let mut unsaved = World::new("cpus:4");
    unsaved.start("t", "cpus:1");
    assert_eq!((unsaved.next_save(), unsaved.take_writes()), (None, vec![]));
}

fn file(weight: f64, guarantee: &str, limit: &str) -> BTreeMap<Role, RoleSettings> {
    [(role("r"), RoleSettings { weight, quota: quota(guarantee, limit) })].into()
}

#[test]
fn of_the_config_file_and_an_operator_whoever_spoke_last_counts() {
    let settings = |world: &World| {
        let role = world.view().role(&role("r"));
        format!("{} {}", role.weight, role.quota.limit)
    };
    let mut world = World::saved(Config::default()).restart_with(file(2.0, "", "cpus:2")).unwrap();
    assert_eq!(settings(&world), "2 cpus:2");
    world.set_weight(&role("r"), 1.0).unwrap();
    world.set_quota(&role("r"), &quota("", "cpus:3"), false).unwrap();
    let mut world = world.restart_with(file(2.0, "", "cpus:2")).unwrap();
    assert_eq!(settings(&world), "1 cpus:3");

    let contradiction = world.restart_with(file(2.0, "cpus:4", "cpus:2")).err().unwrap();
    assert_eq!(contradiction.to_string(), "r would be limited to cpus:3, less than the cpus:4 guaranteed within it");
    let mut world = world.restart_with(file(5.0, "", "cpus:2")).unwrap();
    assert_eq!(settings(&world), "5 cpus:3");
    assert_eq!(world.restart().role_names(), NOTHING);
}

#[test]
fn a_reservation_is_restored_whatever_its_role_is_called() {
    let mut world = World::saved(Config::default());
    world.register_agent(agent("a", "cpus(team%3Aweb%3B%29%28):4")).unwrap();
    assert!(world.restart().role_names().contains(&"team:web;)(".to_owned()));
}

#[test]
fn no_damage_to_a_record_panics_and_a_newer_format_is_named() {
    let mut world = world();
    world.start("t", "cpus:1");
    let launch = start_job(&mut world, 3, 2).remove(0);
    world.set_quota(&role("batch"), &quota("cpus:1", "cpus:3"), false).unwrap();
    world.drain_agent("a", Drain::default()).unwrap();
    world.report(&launch, 1, TaskState::Killed);
    world.round(|_| {});
    let sound = world.save().clone();
    let restore = |records: &BTreeMap<String, Vec<u8>>| {
        let records = records.iter().map(|(key, value)| (key.as_str(), value.as_slice()));
        Cluster::restore(Config::default(), BTreeMap::new(), Time::default(), records)
            .map(|it| it.audit().discrepancies)
    };
    for (key, value) in &sound {
        let flips = (0..value.len() * 8).map(|bit| {
            let mut value = value.clone();
            value[bit / 8] ^= 1 << (bit % 8);
            Some(value)
        });
        for damaged in flips.chain([None]) {
            let mut records = sound.clone();
            records.remove(key);
            records.extend(damaged.map(|value| (key.clone(), value)));
            assert_eq!(restore(&records).unwrap_or_default(), NOTHING, "{key}");
        }
    }
    let newer = [("cluster/header".to_owned(), vec![8, 99]), ("cluster/novelty".to_owned(), vec![])];
    assert_eq!(restore(&newer.into()), Err(RestoreError::Newer { found: 99 }));
}
