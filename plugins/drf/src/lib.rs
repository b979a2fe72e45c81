//! Hierarchical weighted dominant resource fairness.
//!
//! A round has two stages: first for accounts whose role is short of a guarantee, then for everyone. In
//! each, the poorest account is served next. Open demand is offered agent by agent, exactly as Mesos
//! does it, and shaped demand is placed task by task in the same order. Room is kept for requests
//! that have been passed.
//!
//! Nothing here is looked at unless a change may have made a difference to it.

mod open;
mod order;
mod passing;

use std::cmp::Reverse;

use apportion_plugin::{
    AccountId, Agenda, Allocator, Backfilling, Changes, Cluster, Guarantees, Hope, QueueId, Refusal, Request,
    RequestId, Round, Setting, Span, Step, Topics, Turn,
};
use serde::Deserialize;

use crate::order::{FairOrder, Lane};
use crate::passing::Passing;

/// A request's place in its account: by priority, then by arrival.
type Key = (Reverse<i32>, u64);

fn key_of(request: &Request) -> Key {
    (Reverse(request.priority), request.serial)
}

/// Each account has a queue of its own.
fn queue_of(account: AccountId) -> QueueId {
    QueueId(account.0)
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    ignore: Vec<String>,
    lend: bool,
    gather: bool,
    patience: Span,
}

impl Default for Settings {
    fn default() -> Self {
        Self { ignore: Vec::new(), lend: false, gather: true, patience: Span(600_000) }
    }
}

#[derive(Default)]
pub struct Drf {
    order: FairOrder,
    shaped: Backfilling<Key>,
    agenda: Agenda,
    gathers: bool,
    patience: i64,
    passing: Passing,
    /// Accounts that have left [`Lane::ShapedOwed`] for this round only.
    unclaiming: Vec<AccountId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Guarantees,
    Everyone,
}

impl Stage {
    fn open(self) -> Lane {
        if self == Self::Guarantees { Lane::OpenOwed } else { Lane::Open }
    }

    fn shaped(self) -> Lane {
        if self == Self::Guarantees { Lane::ShapedOwed } else { Lane::Shaped }
    }
}

/// The host has asked for the round to end.
struct RoundOver;

impl Allocator for Drf {
    type Settings = Settings;

    const SETTINGS: &'static [Setting] = &[
        Setting {
            name: "ignore",
            default: "[]",
            description: "Resources that do not count towards a share, such as [\"gpus\"].",
        },
        Setting { name: "lend", default: "false", description: "Whether others may use what a guarantee leaves idle." },
        Setting {
            name: "gather",
            default: "true",
            description: "Whether room is kept for work that finds none and is passed.",
        },
        Setting {
            name: "patience",
            default: "\"10m\"",
            description: "How long a gang waits before room is kept for it though nobody has passed it.",
        },
    ];

    const EXTRA_TOPICS: Topics = Backfilling::<Key>::TOPICS;

    fn new(settings: Settings, _seed: u64) -> Result<Self, String> {
        let (order, gathers, patience) = (FairOrder::new(settings.ignore), settings.gather, settings.patience.0);
        let mut policy = Self { order, gathers, patience, ..Self::default() };
        policy.shaped.guarantees = Guarantees::new(settings.lend);
        Ok(policy)
    }

    fn inherit(&mut self, former: Self) {
        if self.gathers {
            self.shaped.gathering = former.shaped.gathering;
        }
    }

    fn allocate(&mut self, round: &mut Round<'_>, changes: &Changes) {
        self.catch_up(round, changes);
        if [Stage::Guarantees, Stage::Everyone].into_iter().try_for_each(|stage| self.run(round, stage)).is_ok() {
            self.agenda.finish();
            self.agenda.note_surplus(round, &self.shaped.guarantees);
            self.shaped.finish(round, changes, &mut self.agenda);
        }
    }
}

impl Drf {
    fn catch_up(&mut self, round: &mut Round<'_>, changes: &Changes) {
        let cluster: &Cluster = round;
        self.order.catch_up(cluster, changes);
        let newly_owed = self.shaped.guarantees.catch_up(cluster, changes);
        self.agenda.release_held_back(cluster, changes, &self.shaped.guarantees, &newly_owed);
        let place = |_: &Cluster, it: &Request| (queue_of(it.account), key_of(it));
        self.shaped.begin(round, changes, &mut self.agenda, place);
        let cluster: &Cluster = round;
        self.review_touched(cluster);
        let mut reviewed = std::mem::take(&mut self.unclaiming);
        reviewed.extend_from_slice(self.agenda.note(cluster, changes));
        reviewed.extend(newly_owed.into_iter().flat_map(|role| self.order.accounts_within(role)));
        // An account that stays open keeps its place, or its absence if limits have put it aside.
        let is_closed = |id: &&AccountId| cluster.accounts().get(**id).is_some_and(|account| !account.is_open());
        reviewed.extend(changes.accounts.iter().filter(is_closed));
        reviewed.into_iter().for_each(|account| self.review(cluster, account));
    }

    /// Puts an account in the lanes for which it has demand, and takes it out of the others.
    fn review(&mut self, cluster: &Cluster, id: AccountId) {
        let Some(account) = cluster.accounts().get(id) else { return };
        let is_owed = self.shaped.guarantees.is_owed(account.role);
        self.order.set(id, Lane::Open, account.is_open());
        self.order.set(id, Lane::OpenOwed, account.is_open() && is_owed);
        self.review_requests(id, is_owed);
    }

    #[inline]
    fn review_touched(&mut self, cluster: &Cluster) {
        while let Some(QueueId(id)) = self.shaped.backlog.pop_touched() {
            let is_owed =
                cluster.accounts().get(AccountId(id)).is_some_and(|it| self.shaped.guarantees.is_owed(it.role));
            self.review_requests(AccountId(id), is_owed);
        }
    }

    fn review_requests(&mut self, id: AccountId, is_owed: bool) {
        let (queue, is_awake) = (queue_of(id), self.shaped.backlog.is_awake(queue_of(id)));
        self.order.set(id, Lane::Shaped, is_awake);
        self.order.set(id, Lane::ShapedOwed, is_awake && is_owed);
        [Turn::First, Turn::Further].into_iter().for_each(|turn| self.review_blocked(id, turn, is_owed));
        if !self.shaped.backlog.has_waiting(queue) {
            self.forget_gangs(id);
        }
    }

    fn run(&mut self, round: &mut Round<'_>, stage: Stage) -> Result<(), RoundOver> {
        self.keep_promises(round, stage)?;
        self.agenda.rewind(round.first_agent());
        self.shaped.backlog.rewind();
        while !self.order.is_empty(stage.open())
            && let Some(agent) = self.agenda.next(round)
        {
            while let Some(shaped) = self.next_shaped(stage)
                && self.would_pass(round, shaped, agent, stage)
            {
                self.serve(round, shaped, stage)?;
            }
            self.offer(round, agent, stage);
        }
        while let Some(account) = self.next_shaped(stage) {
            self.serve(round, account, stage)?;
        }
        Ok(())
    }

    /// Serves the requests that have been promised a start, or keeps what they wait for from the rest of the round.
    fn keep_promises(&mut self, round: &mut Round<'_>, stage: Stage) -> Result<(), RoundOver> {
        loop {
            match self.shaped.keep_promises(round, stage == Stage::Guarantees) {
                Step::RoundOver => return Err(RoundOver),
                Step::Served(request) => self.note_served(round, request),
                _ => break,
            }
        }
        self.review_touched(round);
        Ok(())
    }

    #[inline]
    fn next_shaped(&self, stage: Stage) -> Option<AccountId> {
        match self.shaped.backlog.hope() {
            Hope::None => None,
            Hope::Eager => {
                self.order.walk(stage.shaped()).find(|&account| self.shaped.backlog.is_eager(queue_of(account)))
            }
            Hope::Awake => self.order.first(stage.shaped()),
        }
    }

    /// Places an account's next task, or else sets aside what cannot be placed.
    #[inline]
    fn serve(&mut self, round: &mut Round<'_>, account: AccountId, stage: Stage) -> Result<(), RoundOver> {
        let (queue, guarantees) = (queue_of(account), &self.shaped.guarantees);
        let is_eligible = |id| stage == Stage::Everyone || guarantees.is_claimed_by(round, id);
        let Some(request) = self.shaped.backlog.next(round, queue, guarantees, is_eligible) else {
            match stage {
                Stage::Guarantees => self.unclaiming.push(account),
                Stage::Everyone => self.shaped.backlog.put_to_sleep(round, queue, guarantees),
            }
            self.order.set(account, stage.shaped(), false);
            self.order.set(account, Lane::ShapedOwed, false);
            return Ok(());
        };
        match self.shaped.serve(round, request) {
            Ok(()) => self.note_served(round, request),
            Err(Refusal::RoundOver) => return Err(RoundOver),
            Err(_) => {
                self.review_touched(round);
                if self.gathers && round[request].gang && !round.is_too_slow(request) {
                    self.note_refused_gang(round, request);
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn note_served(&mut self, round: &mut Round<'_>, id: RequestId) {
        self.review_touched(round);
        self.note_grant(round, round[id].account, Some(key_of(&round[id])));
        self.order.rerank(round, round[id].account);
    }
}

#[cfg(feature = "component")]
apportion_plugin::allocator!(Drf);
