//! Hierarchical weighted dominant resource fairness.
//!
//! A round has two stages: first for accounts whose role is short of a guarantee, then for everyone. In
//! each, the poorest account is served next. Open demand is offered agent by agent, exactly as Mesos
//! does it, and shaped demand is placed task by task in the same order. Last, one gang that has found no
//! room may gather it.
//!
//! Nothing here is looked at unless a change may have made a difference to it.

mod backlog;
mod gangs;
mod gather;
mod guarantees;
mod open;
mod order;
mod seating;
mod watch;

use apportion_plugin::{
    AccountId, Agenda, AgentId, Allocator, Amounts, Changes, Cluster, IdSet, Refusal, RequestId, Round, Setting,
    ShapeId, Span,
};
use serde::Deserialize;

use crate::backlog::Backlog;
use crate::gangs::Gangs;
use crate::gather::Gathering;
use crate::guarantees::Guarantees;
use crate::order::{FairOrder, Lane};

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
    guarantees: Guarantees,
    backlog: Backlog,
    agenda: Agenda,
    gathers: bool,
    gangs: Gangs,
    gathering: Gathering,
    /// Agents on which something free was kept from open demand for the sake of a guarantee.
    held_back: IdSet<AgentId>,
    /// What was spare of each guaranteed resource when the last round ended.
    last_surplus: Amounts,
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
            description: "Whether a gang that finds no room may hold placeholders.",
        },
        Setting {
            name: "patience",
            default: "\"10m\"",
            description: "How long a gang waits before it gathers out of turn.",
        },
    ];

    fn new(settings: Settings, _seed: u64) -> Result<Self, String> {
        Ok(Self {
            order: FairOrder::new(settings.ignore),
            guarantees: Guarantees::new(settings.lend),
            gathers: settings.gather,
            gangs: Gangs::new(settings.patience.0),
            ..Self::default()
        })
    }

    fn inherit(&mut self, former: Self) {
        self.gangs.inherit(former.gangs);
    }

    fn allocate(&mut self, round: &mut Round<'_>, changes: &Changes) {
        self.catch_up(round, changes);
        if [Stage::Guarantees, Stage::Everyone].into_iter().try_for_each(|stage| self.run(round, stage)).is_ok() {
            self.agenda.finish();
        }
        // Taken before a gang stops saving, so that the next round sees the surplus rise.
        self.last_surplus = self.guarantees.surplus(round);
        self.gather(round, changes);
        self.last_surplus.merge(&self.guarantees.surplus(round), i64::min);
    }
}

impl Drf {
    fn catch_up(&mut self, round: &mut Round<'_>, changes: &Changes) {
        let cluster: &Cluster = round;
        self.gangs.catch_up(cluster, changes, &mut self.order);
        self.order.catch_up(cluster, changes);
        let newly_owed = self.guarantees.catch_up(cluster, changes);
        let surplus = self.guarantees.surplus(cluster);

        if !changes.loosened.is_empty() || !newly_owed.is_empty() || !self.last_surplus.covers(&surplus) {
            self.held_back.iter().for_each(|&agent| self.agenda.add(agent));
            self.held_back.clear();
        }
        let mut reviewed = self.backlog.catch_up(round, changes, &self.guarantees);
        let cluster: &Cluster = round;
        reviewed.extend_from_slice(self.agenda.note(cluster, changes));
        newly_owed.into_iter().for_each(|role| self.order.collect_accounts(role, &mut reviewed));
        // An account that stays open keeps its place, or its absence if limits have put it aside.
        let is_closed = |id: &&AccountId| cluster.accounts().get(**id).is_some_and(|account| !account.is_open());
        reviewed.extend(changes.accounts.iter().filter(is_closed));
        reviewed.into_iter().for_each(|account| self.review(cluster, account));
    }

    /// Puts an account in the lanes for which it has demand, and takes it out of the others.
    fn review(&mut self, cluster: &Cluster, id: AccountId) {
        let Some(account) = cluster.accounts().get(id) else { return };
        let (is_owed, is_ready) = (self.guarantees.is_owed(account.role), self.backlog.is_ready(id));
        self.order.set(id, Lane::Open, account.is_open());
        self.order.set(id, Lane::OpenOwed, account.is_open() && is_owed);
        self.order.set(id, Lane::Shaped, is_ready);
        self.order.set(id, Lane::ShapedOwed, is_ready && is_owed);
    }

    fn run(&mut self, round: &mut Round<'_>, stage: Stage) -> Result<(), RoundOver> {
        self.agenda.rewind(round.first_agent());
        while !self.order.is_empty(stage.open())
            && let Some(agent) = self.agenda.next(round)
        {
            // Shaped demand that is poorer than whoever would take the agent gets its turn first.
            while let Some(shaped) = self.next_shaped(stage)
                && let Some(open) = self.first_taker(round, agent, stage)
                && !self.order.precedes(open, shaped)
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

    #[inline]
    fn next_shaped(&self, stage: Stage) -> Option<AccountId> {
        if self.backlog.has_hope() { self.order.first(stage.shaped()) } else { None }
    }

    /// Places an account's next task, or else sets aside what cannot be placed.
    #[inline]
    fn serve(&mut self, round: &mut Round<'_>, account: AccountId, stage: Stage) -> Result<(), RoundOver> {
        let role = round[account].role;
        let is_eligible =
            |shape: ShapeId| stage == Stage::Everyone || self.guarantees.claims(role).overlaps(&round[shape].size);
        let Some(request) = self.backlog.next(account, is_eligible) else {
            self.order.set(account, stage.shaped(), false);
            return Ok(());
        };
        match round.serve(request, &self.guarantees.budget(round, role)) {
            Ok(()) => self.note_served(round, request),
            Err(Refusal::RoundOver) => return Err(RoundOver),
            Err(refusal) => {
                self.backlog.set_aside(round, request, refusal, &self.guarantees);
                if round.is_too_slow(request) {
                    self.gangs.forget(request, &mut self.order);
                } else if self.gathers && round[request].gang {
                    self.gangs.note_refused(round, request, &mut self.order);
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn note_served(&mut self, cluster: &Cluster, id: RequestId) {
        let account = cluster[id].account;
        if cluster[id].gang {
            self.gangs.forget(id, &mut self.order);
        }
        self.backlog.note_served(cluster, id);
        self.guarantees.recount(cluster, cluster[account].role);
        self.gangs.note_grant(account, &mut self.order);
        self.order.rerank(cluster, account);
    }
}

#[cfg(feature = "component")]
apportion_plugin::allocator!(Drf);
