use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use apportion_abi::{AccountId, AgentId, FilterId, OfferId, PlaceholderId, RequestId, ResourceId, TaskId};
use rustc_hash::FxHashMap;

use crate::accounts::Account;
use crate::agents::{Absentees, Agents, Departure};
use crate::arena::Arena;
use crate::filters::Filter;
use crate::frameworks::{FrameworkId, Frameworks, Presence};
use crate::jobs::Jobs;
use crate::ledger::{Catalog, History, Roles, UserHistory};
use crate::offers::{EndedOffers, Offer};
use crate::operations::OperationKey;
use crate::placeholders::Placeholder;
use crate::requests::{Requests, Shapes};
use crate::round::{Deciders, Feed, Reason};
use crate::saving::Saving;
use crate::selectors::Selectors;
use crate::tasks::{Moves, Tasks};
use crate::usage::UsageTotals;
use crate::{Config, Effect, Error, RescindCause, Time};

/// Everything that the master knows.
#[derive(Debug)]
pub struct Cluster {
    pub(crate) config: Config,
    pub(crate) minimum_offer: Vec<Vec<(ResourceId, i64)>>,
    pub(crate) now: Time,
    pub(crate) timers: BTreeSet<(Time, Timer)>,
    pub(crate) effects: Vec<Effect>,
    pub(crate) feed: Feed,
    pub(crate) saving: Option<Saving>,
    pub(crate) serials: Serials,
    pub(crate) deciders: Deciders,

    pub(crate) catalog: Catalog,
    pub(crate) roles: Roles,
    pub(crate) moves: Moves,
    pub(crate) history: History,
    pub(crate) user_history: UserHistory,
    pub(crate) agents: Agents,
    pub(crate) agents_by_id: FxHashMap<Arc<str>, AgentId>,
    pub(crate) absentees: Absentees,
    /// The agents that [`Cluster::settle`] has to look at.
    pub(crate) unsettled: BTreeSet<AgentId>,
    pub(crate) frameworks: Frameworks,
    pub(crate) accounts: Arena<AccountId, Account>,
    pub(crate) selectors: Selectors,
    pub(crate) shapes: Shapes,
    pub(crate) requests: Requests,
    pub(crate) filters: Arena<FilterId, Filter>,
    pub(crate) offers: Arena<OfferId, Offer>,
    pub(crate) ended_offers: EndedOffers,
    pub(crate) unknown_offers: u64,
    pub(crate) placeholders: Arena<PlaceholderId, Placeholder>,
    /// By the id of a framework that the master does not know.
    pub(crate) unclaimed_operations: BTreeSet<(Arc<str>, OperationKey)>,
    pub(crate) tasks: Tasks,
    /// When each of the last minute's victims was marked.
    pub(crate) recent_preemptions: VecDeque<Time>,
    pub(crate) jobs: Jobs,
    pub(crate) usage: UsageTotals,
    /// Why those with no reason of their own are waiting.
    pub(crate) general_reason: Option<Reason>,
    /// Why the reclaimer takes nothing back for those.
    pub(crate) not_preempting: Option<Reason>,
}

/// The last number given to each kind of thing.
#[derive(Debug, Default)]
pub(crate) struct Serials {
    pub(crate) framework: u64,
    pub(crate) job: u64,
    pub(crate) request: u64,
    pub(crate) offer: u64,
    pub(crate) launch: u64,
    /// Launches up to this one were an earlier master's.
    pub(crate) inherited_launch: u64,
    pub(crate) round: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    Filter(FilterId),
    Offer(OfferId),
    Agent(AgentId),
    /// By its place in the order of departure.
    Absentee(u64),
    Health(AgentId),
    Framework(FrameworkId),
    Claims(AgentId),
    Placeholders(RequestId),
    Victim(TaskId),
    /// These three are by a job's serial.
    Review(u64),
    Completion(u64),
    Gang(u64),
    Round,
}

impl Cluster {
    /// An empty cluster at time `now`.
    pub fn new(config: Config, now: Time) -> Result<Self, Error> {
        let mut catalog = Catalog::default();
        let minimum_offer = config.minimum_offer.iter().map(|size| catalog.intern_amounts(size));
        // Agents may still hold launches of an earlier master, whose numbers are below this.
        let launch = now.as_millis().unsigned_abs() << 12;
        let frameworks = Frameworks::new(config.mirrored.map(|mirrored| mirrored.framework));
        Ok(Self {
            minimum_offer: minimum_offer.collect::<Result<_, _>>()?,
            config,
            now,
            timers: BTreeSet::new(),
            effects: Vec::new(),
            feed: Feed::default(),
            saving: None,
            serials: Serials { launch, inherited_launch: launch, ..Serials::default() },
            catalog,
            roles: Roles::default(),
            moves: Moves::default(),
            history: History::default(),
            user_history: UserHistory::default(),
            agents: Arena::default(),
            agents_by_id: FxHashMap::default(),
            deciders: Deciders::default(),
            absentees: Absentees::default(),
            unsettled: BTreeSet::new(),
            frameworks,
            accounts: Arena::default(),
            selectors: Selectors::default(),
            shapes: Shapes::default(),
            requests: Arena::default(),
            filters: Arena::default(),
            offers: Arena::default(),
            ended_offers: EndedOffers::default(),
            unknown_offers: 0,
            placeholders: Arena::default(),
            unclaimed_operations: BTreeSet::new(),
            tasks: Tasks::default(),
            recent_preemptions: VecDeque::new(),
            jobs: Jobs::default(),
            usage: UsageTotals::default(),
            general_reason: None,
            not_preempting: None,
        })
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Moves the clock, which never goes back, and acts on every deadline that has come.
    pub fn advance(&mut self, now: Time) {
        self.now = self.now.max(now);
        while self.next_deadline().is_some_and(|deadline| deadline <= self.now)
            && let Some((_, timer)) = self.timers.pop_first()
        {
            match timer {
                Timer::Filter(filter) => self.remove_filter(filter),
                Timer::Offer(offer) => self.rescind(offer, RescindCause::TimedOut),
                Timer::Agent(agent) => self.drop_agent(agent, Departure::Unreachable),
                Timer::Absentee(serial) => self.lose_tasks_of_absentee(serial),
                Timer::Health(agent) => self.set_problem(agent, None),
                Timer::Framework(framework) => self.remove_framework(framework),
                Timer::Claims(agent) => self.stop_waiting_for_claims(agent),
                Timer::Placeholders(request) => self.time_out_placeholders(request),
                Timer::Victim(task) => self.end_grace(task),
                Timer::Review(job) => self.review_job(job),
                Timer::Completion(job) => self.complete_job(job),
                Timer::Gang(job) => self.give_up_members(job),
                Timer::Round => self.call_for_round(),
            }
        }
    }

    /// Like [`Cluster::advance`], after a time in which agents and frameworks had no way to come back. That
    /// time does not count against them.
    pub fn resume(&mut self, now: Time) {
        let pause = now.since(self.now);
        let is_absence =
            |(_, timer): &(Time, Timer)| matches!(timer, Timer::Agent(_) | Timer::Absentee(_) | Timer::Framework(_));
        for (deadline, timer) in self.timers.extract_if(.., is_absence).collect::<Vec<_>>() {
            let until = deadline + pause;
            match timer {
                Timer::Agent(id) => self.agents[id].details.away_until = Some(until),
                Timer::Absentee(serial) => self.absentees.set_deadline(serial, until),
                Timer::Framework(id) => self.frameworks[id].presence = Presence::Away { until },
                _ => {}
            }
            self.timers.insert((until, timer));
        }
        self.advance(now);
    }

    /// When [`Cluster::advance`] next has something to do.
    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.first().map(|&(deadline, _)| deadline)
    }

    /// The effects of the calls since the last time, in order.
    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    pub(crate) fn cancel(&mut self, deadline: Option<Time>, timer: Timer) {
        if let Some(deadline) = deadline {
            self.timers.remove(&(deadline, timer));
        }
    }
}
