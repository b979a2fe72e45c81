//! One allocator for a batch cluster. Work that a guarantee covers goes first. Then, level by level down the role tree
//! and last among users, whoever has the lowest score of past usage, size, age and priority.
//!
//! The first request in that order that finds no room is promised a start, as under `backfill`, so that
//! a light user's large job is not starved by a heavy user's small ones. All history is the host's.

mod open;
mod order;
mod passing;
mod score;

use std::cmp::Reverse;

use apportion_plugin::{
    Agenda, Allocator, Backfilling, Changes, Cluster, Guarantees, Hope, NodeId, QueueId, Request, RequestId, Round,
    Setting, Span, Step, Topics,
};
use serde::Deserialize;

use crate::order::{Lane, Order, Subject};
use crate::passing::Grant;
use crate::score::Scoring;

const MINUTE: i64 = 60_000;
const DAY: i64 = 24 * 60 * MINUTE;
const MAX_WEIGHT: f64 = 1000.0;

#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    half_life: Span,
    size: f64,
    age: f64,
    priority: f64,
    lend: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { half_life: Span(DAY), size: 2.0, age: 1.75, priority: 10.0, lend: false }
    }
}

/// A request's place among those of its user: by priority, then by arrival.
type Key = (Reverse<i32>, u64);

fn key_of(request: &Request) -> Key {
    (Reverse(request.priority), request.serial)
}

#[derive(Default)]
pub struct Fairshare {
    order: Order,
    backfilling: Backfilling<Key>,
    agenda: Agenda,
    /// The leaves that have left a lane for this round only.
    done: Vec<NodeId>,
}

/// Each user's leaf has a queue of its own.
fn queue_of(leaf: NodeId) -> QueueId {
    QueueId(leaf as u32)
}

impl Allocator for Fairshare {
    type Settings = Settings;

    const SETTINGS: &'static [Setting] = &[
        Setting {
            name: "half_life",
            default: "\"1d\"",
            description: "How long it takes for past usage to count half as much, from \"1m\" to \"30d\".",
        },
        Setting {
            name: "size",
            default: "2",
            description: "How much a long estimate counts against a request, in doublings of past usage.",
        },
        Setting {
            name: "age",
            default: "1.75",
            description: "How much two days of waiting count in favour of a request, in doublings of past usage.",
        },
        Setting {
            name: "priority",
            default: "10",
            description: "How much each step of priority counts among the users of a role.",
        },
        Setting { name: "lend", default: "false", description: "Whether others may use what a guarantee leaves idle." },
    ];

    const EXTRA_TOPICS: Topics =
        Backfilling::<Key>::TOPICS.union(Topics::HISTORY).union(Topics::JOBS).union(Topics::USERS);

    fn new(settings: Settings, _seed: u64) -> Result<Self, String> {
        if !(MINUTE..=30 * DAY).contains(&settings.half_life.0) {
            return Err("half_life: it must be from \"1m\" to \"30d\"".to_owned());
        }
        let weights = [("size", settings.size), ("age", settings.age), ("priority", settings.priority)];
        if let Some((name, _)) = weights.into_iter().find(|(_, weight)| !(0.0..=MAX_WEIGHT).contains(weight)) {
            return Err(format!("{name}: it must be from 0 to {MAX_WEIGHT}"));
        }
        let mut policy = Self { order: Order::new(Scoring::new(settings)), ..Self::default() };
        policy.backfilling.guarantees = Guarantees::new(settings.lend);
        Ok(policy)
    }

    fn allocate(&mut self, round: &mut Round<'_>, changes: &Changes) {
        self.catch_up(round, changes);
        let mut offering = self.start_offering(round);
        loop {
            let had_promised = self.backfilling.has_promised();
            let first =
                self.order.first(self.shaped_lane().into_iter().chain(offering.has_agents().then_some(Lane::Open)));
            match self.keep_promises(round, first.is_some_and(|(_, is_owed)| is_owed)) {
                Step::RoundOver => return,
                Step::Served(_) => continue,
                _ if self.backfilling.has_promised() != had_promised => {
                    self.review_touched(round, None);
                    continue;
                }
                _ => {}
            }
            let Some((leaf, is_owed)) = first else { break };
            // Another leaf may have used up the claim that this one shared.
            if is_owed && !self.is_owed(round, leaf) {
                self.review(round, leaf);
                continue;
            }
            let (lane, is_done) = match self.order.subject(leaf) {
                Some(Subject::Open(account)) => {
                    let has_offered = self.offer(round, account, is_owed, &mut offering);
                    if has_offered {
                        self.note_grant(round, Grant { leaf, is_owed, role: round[account].role, key: None });
                    }
                    (Lane::Open, !has_offered)
                }
                _ => match self.backfilling.step(round, queue_of(leaf)) {
                    Step::RoundOver => return,
                    Step::Served(id) => {
                        let (role, key) = (round[round[id].account].role, Some(key_of(&round[id])));
                        self.note_grant(round, Grant { leaf, is_owed, role, key });
                        self.charge_user(round, id);
                        (Lane::Waiting, false)
                    }
                    step => (Lane::Waiting, step == Step::Done),
                },
            };
            self.review_touched(round, Some(leaf));
            if is_done && self.order.subject(leaf).is_some() {
                self.order.list(leaf, lane, false, false);
                self.done.push(leaf);
            }
        }
        self.finish_offering(round, offering);
        self.backfilling.insist_if_overtaken(round);
        self.backfilling.finish(round, changes, &mut self.agenda);
    }
}

impl Fairshare {
    fn catch_up(&mut self, round: &mut Round<'_>, changes: &Changes) {
        let Self { order, backfilling, agenda, done } = self;
        let is_all_outdated = order.scoring.catch_up(round, round.now(), changes.capacity);
        let newly_owed = backfilling.guarantees.catch_up(round, changes);
        agenda.release_held_back(round, changes, &backfilling.guarantees, &newly_owed);
        agenda.note(round, changes);

        // What has gone must be out of the order before anything is scored.
        let mut outdated = Vec::new();
        backfilling.backlog.drop_changed(changes);
        while let Some(queue) = backfilling.backlog.pop_touched() {
            let leaf = queue.0 as NodeId;
            let has_gone =
                matches!(order.subject(leaf), Some(Subject::User(account)) if round.accounts().get(account).is_none());
            outdated.extend(if has_gone { order.remove(leaf) } else { Some(leaf) });
        }
        let is_open = |id| round.accounts().get(id).is_some_and(|account| account.is_open());
        for &id in changes.accounts.iter().filter(|&&id| !is_open(id)) {
            outdated.extend(order.node_of(Subject::Open(id)).and_then(|leaf| order.remove(leaf)));
        }
        changes.roles.iter().filter(|&&id| round.roles().get(id).is_none()).for_each(|&id| order.scoring.forget(id));
        outdated.extend(
            changes.accounts.iter().filter(|&&id| is_open(id)).map(|&id| order.ensure(round, Subject::Open(id))),
        );
        backfilling.begin(round, changes, agenda, |cluster, request| {
            (queue_of(order.user(cluster, request.account, &request.job().user)), key_of(request))
        });

        outdated.append(done);
        let granted = std::mem::take(&mut order.scoring.granted);
        if is_all_outdated {
            outdated.extend(order.leaves(None));
        } else {
            outdated.extend(changes.users.iter().chain(granted.keys()).flat_map(|user| order.leaves_of_user(user)));
            outdated.extend(newly_owed.into_iter().flat_map(|role| order.leaves(Some(role))));
            let roles = changes.roles.iter().flat_map(|&id| [Subject::Role(id), Subject::Own(id)]);
            let subjects = roles.chain(changes.accounts.iter().map(|&id| Subject::Account(id)));
            outdated.extend(subjects.filter_map(|subject| order.node_of(subject)));
        }
        outdated.extend(std::iter::from_fn(|| backfilling.backlog.pop_touched()).map(|queue| queue.0 as NodeId));
        outdated.sort_unstable();
        outdated.dedup();
        outdated.into_iter().for_each(|node| self.review(round, node));
    }

    /// The lane of the queues that are worth a turn.
    fn shaped_lane(&self) -> Option<Lane> {
        match self.backfilling.backlog.hope() {
            _ if !self.backfilling.has_promised() => Some(Lane::Waiting),
            Hope::Awake => Some(Lane::Awake),
            Hope::Eager => Some(Lane::Eager),
            Hope::None => None,
        }
    }

    /// Sees to the requests that have room kept whatever the order.
    fn keep_promises(&mut self, round: &mut Round<'_>, is_owed: bool) -> Step {
        let step = match self.backfilling.has_promised() {
            true => self.backfilling.keep_promises(round, is_owed),
            false => self.backfilling.keep_gatherers_promise(round, is_owed),
        };
        if let Step::Served(id) = step {
            self.charge_user(round, id);
            let leaf = self.order.user(round, round[id].account, &round[id].job().user);
            self.review_touched(round, Some(leaf));
        }
        step
    }

    fn charge_user(&mut self, cluster: &Cluster, id: RequestId) {
        let (request, job) = (&cluster[id], cluster[id].job());
        let tasks = if request.gang { job.count.unwrap_or(1).into() } else { 1 };
        let granted = self.order.scoring.granted.entry(job.user.clone()).or_default();
        granted.merge(&cluster[request.shape].size, |sum, each| sum + each * tasks);
    }

    /// After a turn, which may have been that of a `leaf`.
    fn review_touched(&mut self, cluster: &Cluster, leaf: Option<NodeId>) {
        while let Some(queue) = self.backfilling.backlog.pop_touched() {
            if Some(queue) != leaf.map(queue_of) {
                self.review(cluster, queue.0 as NodeId);
            }
        }
        leaf.into_iter().for_each(|leaf| self.review(cluster, leaf));
    }

    fn is_owed(&self, cluster: &Cluster, leaf: NodeId) -> bool {
        let Backfilling { backlog, guarantees, .. } = &self.backfilling;
        match self.order.subject(leaf) {
            _ if !guarantees.is_keeping_any() => false,
            Some(Subject::Open(account)) => guarantees.is_owed(cluster[account].role),
            _ => backlog.first(queue_of(leaf)).is_some_and(|first| guarantees.is_claimed_by(cluster, first)),
        }
    }

    /// Puts a node where it belongs now, and a leaf in its lanes or out of the order.
    fn review(&mut self, cluster: &Cluster, mut node: NodeId) {
        let (backlog, queue) = (&self.backfilling.backlog, queue_of(node));
        match self.order.subject(node) {
            None => return,
            Some(Subject::Open(_)) => {
                self.order.list(node, Lane::Open, true, self.is_owed(cluster, node));
                self.order.set_urgency(node, Scoring::no_urgency());
            }
            Some(Subject::User(_)) if backlog.has_waiting(queue) => {
                let (first, is_owed) = (backlog.first(queue), self.is_owed(cluster, node));
                self.order.list(node, Lane::Waiting, first.is_some() || backlog.is_awake(queue), is_owed);
                self.order.list(node, Lane::Awake, backlog.is_awake(queue), is_owed);
                self.order.list(node, Lane::Eager, backlog.is_eager(queue), is_owed);
                self.review_blocked(node, is_owed);
                let urgency = first.map(|first| self.order.scoring.urgency(cluster, &cluster[first]));
                self.order.set_urgency(node, urgency.unwrap_or_else(Scoring::no_urgency));
            }
            Some(Subject::User(_)) => {
                let Some(above) = self.order.remove(node) else { return };
                node = above;
            }
            Some(_) => {}
        }
        self.order.rerank(cluster, node);
    }
}

#[cfg(feature = "component")]
apportion_plugin::allocator!(Fairshare);
