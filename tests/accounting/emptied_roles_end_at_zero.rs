//! In whatever order a role's work ends, the role and its ancestors are left charged for nothing.
//!
//! In YuniKorn (YUNIKORN-1993) an allocation was being removed just as a timer completed its application and cut
//! the link to its queue, which then stayed charged for ever.
//!
//! The proposals here are made by hand, so that each event happens exactly when its turn comes.

use std::collections::BTreeMap;

use apportion_abi::reclaiming::{Action, Preemption};
use apportion_abi::wire::{self, Change, Placement, Topics};
use apportion_core::{Cluster, Config, Demand, Outcome, Proposal, Quota, Subscription, Time, Wanted};
use apportion_types::{JobState, Quantities, Resources, TaskState};

use crate::world::*;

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

/// The ids that a proposal needs.
#[derive(Default)]
struct Ids {
    agents: BTreeMap<String, u32>,
    /// Oldest first.
    requests: Vec<u32>,
    /// With their agents.
    tasks: Vec<(u32, u32)>,
}

struct Scene(Cluster);

impl Scene {
    /// The role fills the agent `a` with the tasks of three jobs, and a placeholder for half of a framework's
    /// gang. The agent `b` has room for the other half.
    fn new() -> Self {
        let mut cluster = Cluster::new(Config { preemptions_per_minute: 10, ..config() }, Time::default()).unwrap();
        // A role that is gone reads as zero, so the ancestors are given a reason to stay and show any leak.
        cluster.set_weight(&role("org/team"), 2.0).unwrap();
        cluster.set_quota(&role(ROLE), &quota("", "cpus:100"), false).unwrap();
        cluster.register_agent(registration("a", "cpus:10")).unwrap();
        cluster.register_agent(registration("b", "cpus:4")).unwrap();
        cluster.subscribe(Subscription { suppressed: vec![role(ROLE)], ..subscription("f", ROLE) }).unwrap();
        cluster.request("f", "gang", &Demand { count: 2, gang: true, ..demand(ROLE, "cpus:4") }).unwrap();
        for (name, size) in [("ending", "cpus:1"), ("doomed", "cpus:2"), ("victim", "cpus:3")] {
            cluster.submit_job(job(name, ROLE, size)).unwrap();
        }
        let mut scene = Self(cluster);
        scene.round(|ids, proposal| {
            let (gang, agent) = (ids.requests[0], ids.agents["a"]);
            ids.requests[1..].iter().for_each(|&job| proposal.place(job.into(), Placement { agent, devices: 0 }));
            proposal.hold(gang.into(), agent.into());
        });
        assert_eq!(scene.charges(ROLE), ["cpus:6", "cpus:4", ""]);
        scene
    }

    fn round(&mut self, propose: impl FnOnce(&Ids, &mut Proposal)) -> Outcome {
        let (mut ids, mut proposal) = (Ids::default(), Proposal::default());
        for change in self.0.begin_round(Wanted { changes: None, snapshot: Some(Topics::all()) }).snapshot.unwrap() {
            match change {
                Change::Agents(agents) => ids.agents.extend(agents.into_iter().map(|it| (it.hostname, it.id))),
                Change::Requests(mut requests) => {
                    requests.sort_by_key(|request| request.serial);
                    ids.requests.extend(requests.iter().map(|request| request.id));
                }
                Change::Tasks(rows) => {
                    ids.tasks.extend(rows.iter::<3>().map(|row| (row.id::<u32>(0), row.id::<u32>(2))))
                }
                _ => {}
            }
        }
        propose(&ids, &mut proposal);
        let outcome = self.0.commit(proposal);
        assert_eq!(outcome.first_rejection, None);
        outcome
    }

    /// Returns whether the event took effect, since an earlier one may have left it nothing to do.
    fn play(&mut self, event: Event) -> bool {
        match event {
            TaskEnds => self.end_task_of("ending", TaskState::Finished),
            JobIsKilled => {
                self.0.kill_job("doomed").unwrap();
                self.end_task_of("doomed", TaskState::Killed)
            }
            TasksArePreempted => self.0.agent("a").is_some() && self.preempt(),
            PlaceholderIsReplaced => self.0.placeholders().iter().any(|it| it.role == role(ROLE)) && self.start_gang(),
            AgentIsRemoved => {
                let agent = self.0.agent("a").unwrap();
                self.0.remove_agent("a").unwrap();
                agent.free != agent.total
            }
            CompletionTimerFires => {
                self.0.advance(self.0.now() + config().job_completing_time);
                self.0.job("ending").unwrap().state == JobState::Completed
            }
            RoleIsRemoved => {
                self.0.teardown("f").unwrap();
                for launch in live_tasks(&self.0, |launch| &*launch.framework == "f") {
                    self.0.update_task(update(&launch, TaskState::Killed)).unwrap();
                }
                self.cancel_waiting_jobs();
                self.0.set_quota(&role(ROLE), &Quota::default(), false).unwrap();
                self.0.roles().iter().all(|it| it.name != role(ROLE))
            }
        }
    }

    fn end_task_of(&mut self, job: &str, state: TaskState) -> bool {
        let Some(launch) = live_tasks(&self.0, |launch| &*launch.name == job).pop() else { return false };
        self.0.update_task(update(&launch, state)).unwrap();
        true
    }

    /// A sibling's job claims all of `a`. One victim dies at once, and the others are left to later events.
    fn preempt(&mut self) -> bool {
        self.0.submit_job(job("urgent", "org/urgent", "cpus:10")).unwrap();
        let outcome = self.round(|ids, proposal| {
            let (request, agent) = (*ids.requests.last().unwrap(), ids.agents["a"]);
            let victims = ids.tasks.iter().filter(|task| task.1 == agent).map(|task| task.0).collect();
            let cause = wire::Cause::NoRoom;
            proposal.reclaim(Action::Preempt(Preemption { request, agent, victims, kill_at: 0, cause }));
        });
        self.0.advance(self.0.now());
        let is_counted = !self.0.role(&role(ROLE)).preempting.is_empty();
        self.end_task_of("victim", TaskState::Killed) && outcome.preempted > 0 && is_counted
    }

    /// The gang's other half finds room, and its framework launches tasks that are smaller than it asked for.
    fn start_gang(&mut self) -> bool {
        self.round(|ids, it| it.place(ids.requests[0].into(), Placement { agent: ids.agents["b"], devices: 0 }));
        for offer in self.0.offers() {
            self.0.accept("f", accept(&offer, [task(&offer.agent.id, "cpus:1.5")])).unwrap();
        }
        live_tasks(&self.0, |launch| &*launch.framework == "f").len() == 2
    }

    fn cancel_waiting_jobs(&mut self) {
        for waiting in self.0.jobs().iter().filter(|it| it.state == JobState::Waiting) {
            self.0.kill_job(&waiting.job.id).unwrap();
        }
    }

    /// What a role's subtree has in use, held and being preempted, by its counters.
    fn charges(&self, name: &str) -> [String; 3] {
        let info = self.0.role(&role(name));
        [info.used, info.held, info.preempting].map(|amounts| amounts.to_string())
    }

    /// What a role's subtree has in use and held, by its tasks and placeholders.
    fn recount(&self, name: &str) -> [String; 2] {
        let ancestor = role(name);
        let tasks = live_tasks(&self.0, |launch| launch.role.is_within(&ancestor));
        let placeholders = self.0.placeholders();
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
        let roles: Vec<_> = scene.0.roles().iter().map(|it| it.name.to_string()).collect();
        assert_eq!(roles, ["org", "org/team"], "after {order:?}");
    }
    assert!(took_effect.values().all(|&count| count >= orders.len() / 4), "too many do nothing: {took_effect:?}");
}
