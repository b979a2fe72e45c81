//! Serves first whoever has used least of late for their weight, level by level down the role tree.
//!
//! The first request in that order that finds no room is promised a start, as under `backfill`, so that
//! a light user's large job is not starved by a heavy user's small ones. All history is the host's.

mod order;
mod shares;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use apportion_plugin::{
    AccountId, Agenda, AgentId, Allocator, Backfilling, Changes, IdSet, Queue, Refusal, RequestId, Round, Setting,
    Slots, Span, Topics,
};

use serde::Deserialize;

use crate::order::Order;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    half_life: Span,
}

impl Default for Settings {
    fn default() -> Self {
        Self { half_life: Span(DAY) }
    }
}

const MINUTE: i64 = 60_000;
const DAY: i64 = 24 * 60 * MINUTE;

/// Each account's requests are together, by priority and then by arrival.
type Key = (AccountId, Reverse<i32>, u64);

#[derive(Default)]
pub struct Fairshare {
    half_life: i64,
    queue: Queue<Key>,
    open: BTreeSet<AccountId>,
    order: Order,
    backfilling: Backfilling,
    agenda: Agenda,
    /// The rest is of one round, and is kept only for its memory. These are the requests of `queue`, in order.
    requests: Vec<RequestId>,
    wanting: IdSet<AccountId>,
    progress: Slots<AccountId, Progress>,
}

/// How far an account has got in this round.
#[derive(Default)]
struct Progress {
    /// Where its requests that are yet to be tried are in [`Fairshare::requests`].
    requests: Range<usize>,
    next_agent: usize,
}

/// The agents that open demand may yet take in this round, each with its place on the agenda.
type OnOffer = BTreeSet<(usize, AgentId)>;

impl Allocator for Fairshare {
    type Settings = Settings;

    const SETTINGS: &'static [Setting] = &[Setting {
        name: "half_life",
        default: "\"1d\"",
        description: "How long it takes for past usage to count half as much, from \"1m\" to \"30d\".",
    }];

    const EXTRA_TOPICS: Topics = Backfilling::TOPICS.union(Topics::HISTORY);

    fn new(Settings { half_life: Span(half_life) }: Settings, _seed: u64) -> Result<Self, String> {
        if !(MINUTE..=30 * DAY).contains(&half_life) {
            return Err("half_life: it must be from \"1m\" to \"30d\"".to_owned());
        }
        Ok(Self { half_life, ..Self::default() })
    }

    fn allocate(&mut self, round: &mut Round<'_>, changes: &Changes) {
        self.catch_up(round, changes);
        self.agenda.rewind(round.first_agent());
        let mut agents: OnOffer = std::iter::from_fn(|| self.agenda.next(round)).enumerate().collect();

        self.line_up(round, !agents.is_empty());

        let (mut has_offered, mut has_lacked_room) = (false, false);
        while let Some(account) = self.order.first() {
            match self.serve_request(round, account) {
                Ok(()) => self.order.rerank(round, account),
                Err(Refusal::RoundOver) => return,
                // This round's offers are not in the picture until the next, and a promise may need their room.
                Err(Refusal::NoRoom) if has_offered && !has_lacked_room => return round.wake_at(round.now()),
                Err(Refusal::NoRoom) => has_lacked_room = true,
                Err(_) if self.offer_agent(round, account, &mut agents) => {
                    has_offered = true;
                    self.order.rerank(round, account);
                }
                Err(_) => self.order.remove(round, account),
            }
        }
        self.agenda.finish();
        if self.backfilling.finish(round, &mut self.agenda) && !self.open.is_empty() {
            round.wake_at(round.now());
        }
    }
}

impl Fairshare {
    fn catch_up(&mut self, round: &Round<'_>, changes: &Changes) {
        self.queue.note(round, changes, |request| (request.account, Reverse(request.priority), request.serial));
        for &id in changes.accounts.iter() {
            let is_open = round.accounts().get(id).is_some_and(|account| account.is_open());
            _ = if is_open { self.open.insert(id) } else { self.open.remove(&id) };
        }
        self.agenda.note(round, changes);
        self.backfilling.begin(round, &mut self.agenda);
    }

    /// Puts the accounts that want something in order.
    fn line_up(&mut self, round: &Round<'_>, has_agents_to_offer: bool) {
        self.requests.clear();
        self.wanting.clear();
        for (index, ((account, ..), request)) in self.queue.iter().enumerate() {
            if !self.wanting.contains(account) {
                self.wanting.insert(account);
                *self.progress.slot(account) = Some(Progress { requests: index..index, next_agent: 0 });
            }
            self.progress[account].requests.end += 1;
            self.requests.push(request);
        }
        for &account in self.open.iter().take_while(|_| has_agents_to_offer) {
            if !self.wanting.contains(account) {
                self.wanting.insert(account);
                *self.progress.slot(account) = Some(Progress::default());
            }
        }
        self.order.fill(round, self.half_life, self.wanting.iter().copied());
    }

    /// Serves one task or gang of the account's requests, unless it comes to one that has no room first.
    fn serve_request(&mut self, round: &mut Round<'_>, account: AccountId) -> Result<(), Refusal> {
        let untried = &mut self.progress[account].requests;
        while let Some(&request) = self.requests[untried.clone()].first() {
            let result = self.backfilling.serve(round, request);
            untried.start += usize::from(result.is_err());
            if matches!(result, Ok(()) | Err(Refusal::NoRoom | Refusal::RoundOver)) {
                return result;
            }
        }
        Err(Refusal::NothingWaits)
    }

    /// Offers the account the next agent that it would take, if there is one.
    fn offer_agent(&mut self, round: &mut Round<'_>, account: AccountId, agents: &mut OnOffer) -> bool {
        if !round[account].is_open() {
            return false;
        }
        let (budget, progress) = (self.backfilling.budget(round, round[account].role), &mut self.progress[account]);
        while let Some(&(place, agent)) = agents.range((progress.next_agent, AgentId(0))..).next() {
            progress.next_agent = place + 1;
            if self.backfilling.keeps(agent) || !round.is_offerable(agent) {
                agents.remove(&(place, agent));
            } else if self.agenda.offer(round, account, agent, &budget) {
                return true;
            } else if round.is_capped(account) {
                self.agenda.note_cut(round, account);
                break;
            }
        }
        false
    }
}

#[cfg(feature = "component")]
apportion_plugin::allocator!(Fairshare);
