//! In whatever order a role's work ends, the role and its ancestors are left charged for nothing.
//!
//! In YuniKorn (YUNIKORN-1993) an allocation was being removed just as a timer completed its application and cut
//! the link to its queue, which then stayed charged for ever.
//!
//! The proposals here are made by hand, so that each event happens exactly when its turn comes.

use std::collections::BTreeMap;

use apportion_core::{Config, Quota, Subscription};
use apportion_core_kit::*;
use apportion_types::{JobState, Quantities, Resources, TaskState};

const ROLE: &str = "org/team/batch";
const LINEAGE: [&str; 3] = [ROLE, "org/team", "org"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    TaskEnds,
    JobIsKilled,
    TasksArePreempted,
    PlaceholderIsReplaced,
    AgentIsRemoved,
    CompletionTimerFires,
    RoleIsRemoved,
}

use Event::*;

const EVENTS: [Event; 7] = [
    TaskEnds,
    JobIsKilled,
    TasksArePreempted,
    PlaceholderIsReplaced,
    AgentIsRemoved,
    CompletionTimerFires,
    RoleIsRemoved,
];

fn orders(events: &[Event]) -> Vec<Vec<Event>> {
    let Some((&first, rest)) = events.split_first() else { return vec![Vec::new()] };
    let with_first_at = |order: &[Event], at| [&order[..at], &[first], &order[at..]].concat();
    orders(rest).iter().flat_map(|order| (0..events.len()).map(|at| with_first_at(order, at))).collect()
}

struct Scene(World);

impl Scene {
    /// The role fills the agent `a` with the tasks of three jobs, and a placeholder for half of a framework's
    /// gang. The agent `b` has room for the other half.
    fn new() -> Self {
        let mut cluster = World::empty(Config { preemptions_per_minute: 10, ..eager_config() });
        // A role that is gone reads as zero, so the ancestors are given a reason to stay and show any leak.
        cluster.set_weight(&role("org/team"), 2.0).unwrap();
        cluster.set_quota(&role(ROLE), &quota("", "cpus:100"), false).unwrap();
        cluster.register_agent(agent("a", "cpus:10")).unwrap();
        cluster.register_agent(agent("b", "cpus:4")).unwrap();
        cluster.subscribe(Subscription { suppressed: vec![role(ROLE)], ..subscription("f", ROLE) }).unwrap();
        cluster.request("f", "gang", &gang(ROLE, "cpus:4", 2)).unwrap();
        for (name, size) in [("ending", "cpus:1"), ("doomed", "cpus:2"), ("victim", "cpus:3")] {
            cluster.submit_job(named_job(name, demand(ROLE, size, 1))).unwrap();
        }
        cluster.granted(|round| {
            round.requests()[1..].iter().for_each(|&job| round.place_ids(job, round.agent("a"), 0));
            round.hold(&["a"]);
        });
        let scene = Self(cluster);
        assert_eq!(scene.charges(ROLE), ["cpus:6", "cpus:4", ""]);
        scene
    }

    /// Returns whether the event took effect, since an earlier one may have left it nothing to do.
    fn play(&mut self, event: Event) -> bool {
        match event {
            TaskEnds => self.end_task_of("ending", TaskState::Finished),
            JobIsKilled => {
                self.0.kill_job("doomed").unwrap();
                self.end_task_of("doomed", TaskState::Killed)
            }
            TasksArePreempted => self.0.view().agent("a").is_some() && self.preempt(),
            PlaceholderIsReplaced => {
                self.0.view().placeholders().iter().any(|it| it.role == role(ROLE)) && self.start_gang()
            }
            AgentIsRemoved => {
                let agent = self.0.view().agent("a").unwrap();
                self.0.remove_agent("a").unwrap();
                agent.free != agent.total
            }
            CompletionTimerFires => {
                self.0.pass(eager_config().job_completing_time);
                self.0.job("ending").unwrap().state == JobState::Completed
            }
            RoleIsRemoved => {
                self.0.teardown("f").unwrap();
                for launch in self.0.live_tasks(|launch| &*launch.framework == "f") {
                    self.0.update_task(status(&launch, 1, TaskState::Killed)).unwrap();
                }
                self.cancel_waiting_jobs();
                self.0.set_quota(&role(ROLE), &Quota::default(), false).unwrap();
                self.0.view().roles().iter().all(|it| it.name != role(ROLE))
            }
        }
    }

    fn end_task_of(&mut self, job: &str, state: TaskState) -> bool {
        let Some(launch) = self.0.live_tasks(|launch| &*launch.name == job).pop() else { return false };
        self.0.update_task(status(&launch, 1, state)).unwrap();
        true
    }

    /// A sibling's job claims all of `a`. One victim dies at once, and the others are left to later events.
    fn preempt(&mut self) -> bool {
        self.0.submit_job(named_job("urgent", demand("org/urgent", "cpus:10", 1))).unwrap();
        let outcome = self.0.round(|round| {
            let mut victims = round.picture.tasks();
            victims.retain(|&task| round.picture.agent_of_task(task) == round.agent("a"));
            round.preempt_for(*round.requests().last().unwrap(), "a", &victims, 0);
        });
        assert_eq!(outcome.first_rejection, None);
        self.0.pass(secs(0));
        let is_counted = !self.0.view().role(&role(ROLE)).preempting.is_empty();
        self.end_task_of("victim", TaskState::Killed) && outcome.preempted > 0 && is_counted
    }

    /// The gang's other half finds room, and its framework launches tasks that are smaller than it asked for.
    fn start_gang(&mut self) -> bool {
        self.0.granted(|round| round.place(&["b"]));
        self.0.granted(|_| {});
        for offer in self.0.view().offers() {
            self.0.accept("f", accept(&offer.id, [task(&offer.agent.id, "cpus:1.5")])).unwrap();
        }
        self.0.live_tasks(|launch| &*launch.framework == "f").len() == 2
    }

    fn cancel_waiting_jobs(&mut self) {
        for waiting in self.0.view().jobs().iter().filter(|it| it.state == JobState::Waiting) {
            self.0.kill_job(&waiting.job.id).unwrap();
        }
    }

    /// What a role's subtree has in use, held and being preempted, by its counters.
    fn charges(&self, name: &str) -> [String; 3] {
        let info = self.0.view().role(&role(name));
        [info.used, info.held, info.preempting].map(|amounts| amounts.to_string())
    }

    /// What a role's subtree has in use and held, by its tasks and placeholders.
    fn recount(&self, name: &str) -> [String; 2] {
        let ancestor = role(name);
        let tasks = self.0.live_tasks(|launch| launch.role.is_within(&ancestor));
        let placeholders = self.0.view().placeholders();
        let placeholders = placeholders.iter().filter(|it| it.role.is_within(&ancestor));
        [sum(tasks.iter().map(|it| &it.resources)), sum(placeholders.map(|it| &it.resources))].map(|it| it.to_string())
    }
}

fn sum<'a>(parts: impl Iterator<Item = &'a Resources>) -> Quantities {
    let mut sum = Resources::default();
    parts.flatten().for_each(|entry| sum.add(entry.clone()).unwrap());
    sum.quantities()
}

#[test]
fn every_order_of_seven_events_leaves_nothing_used_held_or_being_preempted() {
    let (orders, mut took_effect) = (orders(&EVENTS), BTreeMap::<Event, usize>::new());
    assert_eq!(orders.len(), 5040);
    for order in &orders {
        let mut scene = Scene::new();
        for &event in order {
            *took_effect.entry(event).or_default() += usize::from(scene.play(event));
            for name in LINEAGE {
                assert_eq!(scene.charges(name)[..2], scene.recount(name), "{name} at {event:?} of {order:?}");
            }
            assert_eq!(scene.0.audit().discrepancies, NOTHING, "at {event:?} of {order:?}");
        }
        for name in LINEAGE {
            assert_eq!(scene.charges(name), ["", "", ""], "{name} after {order:?}");
        }

        // Only a job that was requeued, or is still completing, can have kept the role until now.
        scene.cancel_waiting_jobs();
        scene.play(CompletionTimerFires);
        let roles: Vec<_> = scene.0.view().roles().iter().map(|it| it.name.to_string()).collect();
        assert_eq!(roles, ["org", "org/team"], "after {order:?}");
    }
    assert!(took_effect.values().all(|&count| count >= orders.len() / 4), "too many do nothing: {took_effect:?}");
}
