//! Agents: what they have, whether they are there, and whether they take work.

mod absence;
mod attributes;
mod duty;
mod health;
mod load;
mod ports;
mod registration;
mod totals;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use apportion_abi::{AgentId, OfferId, PlaceholderId, TaskId};
use apportion_types::{Attributes, Resources};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub(crate) use self::absence::{Absentee, Absentees, Departure};
pub use self::attributes::{AttributeChange, Overrides};
pub(crate) use self::duty::Duty;
pub use self::duty::{AgentState, Drain};
use self::health::Problem;
pub use self::load::Load;
pub use self::registration::{KnownTask, Registration};
pub use self::totals::Report;
pub(crate) use self::totals::SharedVolume;
use crate::arena::Arena;
use crate::filters::AgentFilters;
use crate::ledger::Bundle;
use crate::operations::Record;
use crate::tracking::{AMOUNTS, INFO, SAVED, Tracked};
use crate::{Cluster, Error, MAX_COMPARED_NAMES, Time};

/// What an agent says about itself, and what operators have made of that.
#[derive(Debug, Clone, Default)]
pub struct AgentSpec {
    pub id: Arc<str>,
    /// New each time the agent starts.
    pub incarnation: String,
    /// Names the record that it keeps of its launches, which outlasts an incarnation. Empty if it keeps none.
    pub journal: String,
    /// New each time its machine starts. Empty if it does not say.
    pub boot: String,
    pub hostname: String,
    /// Where it serves its sandboxes.
    pub address: String,
    /// Whether it does so with TLS. That is not saved, since it is of no use until the agent is back.
    pub has_tls: bool,
    /// Its release, how it holds tasks to their resources, and to which. These are only shown, and are not saved either.
    pub version: String,
    pub isolation: String,
    pub enforces: Vec<String>,
    /// The OCI runtime with which it runs container images, if it can.
    pub container_runtime: Option<String>,
    /// With `overrides` applied.
    pub attributes: Attributes,
    /// The master fills these in when the agent registers.
    pub overrides: Overrides,
}

impl AgentSpec {
    /// The host at which the master reaches it.
    pub fn host(&self) -> &str {
        self.address.rsplit_once(':').map_or(&self.hostname, |(host, _port)| host.trim_matches(['[', ']']))
    }

    pub(crate) fn is_on_loopback(&self) -> bool {
        self.host() == "localhost" || self.host().parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback())
    }

    /// Whether the agent may have lost its record of launches that it took when it was `former`.
    pub(crate) fn may_have_forgotten(&self, former: &Self) -> bool {
        let has_same_journal = !self.journal.is_empty() && self.journal == former.journal;
        !has_same_journal && self.incarnation != former.incarnation
    }

    /// Whether its machine has restarted since it was `former`, which no task survives.
    pub(crate) fn has_rebooted(&self, former: &Self) -> bool {
        !self.boot.is_empty() && !former.boot.is_empty() && self.boot != former.boot
    }
}

#[derive(Debug)]
pub(crate) struct Agent {
    pub(crate) free: Tracked<Bundle, AMOUNTS>,
    pub(crate) offers: SmallVec<[OfferId; 4]>,
    pub(crate) filters: AgentFilters,
    /// Whether it is connected, healthy and on duty.
    pub(crate) is_active: Tracked<bool, { INFO | AMOUNTS }>,
    pub(crate) has_gpus: bool,
    /// Whether [`Cluster::settle`] has to look at it when something on it is freed.
    pub(crate) is_watched: bool,
    /// By launch id.
    pub(crate) tasks: FxHashMap<u64, TaskId>,
    pub(crate) spec: Tracked<Arc<AgentSpec>, { INFO | AMOUNTS | SAVED }>,
    /// Boxed, because rounds walk over agents and rarely look at these.
    pub(crate) details: Box<Details>,
}

#[derive(Debug, Default)]
pub(crate) struct Details {
    pub(crate) total: Tracked<Bundle, { INFO | AMOUNTS | SAVED }>,
    /// The part of `total` that is never free or held.
    pub(crate) shared: Vec<SharedVolume>,
    /// Its revocable resources as it last reported them, if tasks use more than that and so keep `total` up.
    overdrawn_estimate: Option<Resources>,
    /// The version of the newest report that was applied.
    version: u64,
    /// When it will be given up, if it is away.
    pub(crate) away_until: Option<Time>,
    pub(crate) duty: Tracked<Duty, SAVED>,
    /// Why it cannot start tasks, if it cannot.
    pub(crate) problem: Option<Problem>,
    /// `None` unless it is connected and has reported one.
    pub(crate) load: Option<Load>,
    /// Where the search for a task's ports begins.
    pub(crate) next_port: u64,
    /// In the order in which they fill.
    pub(crate) placeholders: VecDeque<PlaceholderId>,
    /// By number.
    pub(crate) operations: BTreeMap<u64, Record>,
    pub(crate) last_operation: u64,
    /// Until when operations that have ended wait for a framework that has not subscribed yet.
    pub(crate) unclaimed_until: Option<Time>,
}

pub(crate) type Agents = Arena<AgentId, Agent, { INFO | AMOUNTS | SAVED }>;

impl Agents {
    #[inline]
    pub(crate) fn free_mut(&mut self, id: AgentId) -> &mut Bundle {
        self.edit(id, |agent| &mut agent.free)
    }
}

impl Agent {
    pub(crate) fn is_connected(&self) -> bool {
        self.details.away_until.is_none()
    }
}

impl Cluster {
    pub(crate) fn find_agent(&self, id: &str) -> Result<AgentId, Error> {
        self.agents_by_id.get(id).copied().ok_or_else(|| Error::NotFound(format!("there is no agent {id:?}")))
    }

    /// What the agent with this id last said about itself.
    pub fn agent_spec(&self, id: &str) -> Option<&Arc<AgentSpec>> {
        self.agents_by_id.get(id).map(|&id| &*self.agents[id].spec)
    }

    /// The id of the agent with this id, or else of the only one with this host name.
    pub fn resolve_agent(&self, name: &str) -> Result<Arc<str>, Error> {
        if let Some(spec) = self.agent_spec(name).or_else(|| self.absentees.spec(name)) {
            return Ok(spec.id.clone());
        }
        // A machine that was given up may well be back under a new id, and that one is meant.
        let present = self.agents.values().map(|agent| &*agent.spec);
        let mut named: Vec<_> = present.filter(|spec| spec.hostname == name).collect();
        if named.is_empty() {
            named.extend(self.absentees.specs().filter(|spec| spec.hostname == name));
        }
        match named.as_slice() {
            [] => {
                let hosts = self.agents.values().take(MAX_COMPARED_NAMES).map(|agent| &*agent.spec.hostname);
                let hint = apportion_typo::suggestion(name, hosts);
                Err(Error::NotFound(format!("no agent has the id or host name {name:?}{hint}")))
            }
            [only] => Ok(only.id.clone()),
            _ => Err(Error::Conflict(format!("{} agents have the host name {name:?}; give one's id", named.len()))),
        }
    }

    /// Has the next [`Cluster::settle`] look at an agent, and go on doing so for as long as there is cause.
    pub(crate) fn watch(&mut self, id: AgentId) {
        self.agents[id].is_watched = true;
        self.unsettled.insert(id);
        self.call_for_round();
    }

    /// Acts on what has been freed on watched agents, before policies can hand it out. This is not done
    /// as each thing is freed, because that happens in the middle of other changes.
    pub(crate) fn settle(&mut self) {
        let mut held_back = Vec::new();
        while let Some(id) = self.unsettled.pop_first() {
            self.shrink_overdraft(id);
            let filling = self.fill_placeholders(id);
            held_back.extend(filling.is_held_back.then_some(id));
            let agent = &mut self.agents[id];
            let leaves_when_drained = agent.details.duty.leaves_when_drained();
            agent.is_watched =
                filling.any_unfilled || leaves_when_drained || agent.details.overdrawn_estimate.is_some();
            if leaves_when_drained && agent.state() == AgentState::Drained {
                self.drop_agent(id, Departure::Gone);
            }
        }
        // A limit may loosen with nothing being freed on these.
        self.unsettled.extend(held_back.into_iter().filter(|&id| self.agents.get(id).is_some()));
    }
}
