//! The frameworks that the master knows, and the ids of those that it has removed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use apportion_abi::{AccountId, AgentId, RequestId, RoleId, TaskId};
use rustc_hash::FxHashMap;

use crate::arena::Arena;
use crate::operations::OperationKey;
use crate::tasks::Unacknowledged;
use crate::tracking::{SAVED, Tracked, Unsaved};
use crate::{Error, Time};

/// The id of the built-in framework that runs jobs.
pub const JOBS_FRAMEWORK: &str = "jobs";

/// How many removed frameworks are remembered, so that their ids are refused and their tasks killed.
const RETIRED_IDS_KEPT: usize = 10_000;

apportion_abi::ids!(pub(crate) FrameworkId);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Presence {
    Connected,
    Away {
        until: Time,
    },
    /// It lingers only until its tasks have really ended.
    Removed,
}

#[derive(Debug)]
pub(crate) struct Framework {
    pub(crate) id: Arc<str>,
    pub(crate) name: Tracked<String, SAVED>,
    pub(crate) owner: Tracked<Option<String>, SAVED>,
    pub(crate) presence: Presence,
    pub(crate) failover: Tracked<Duration, SAVED>,
    pub(crate) accounts: FxHashMap<RoleId, AccountId>,
    pub(crate) requests: FxHashMap<Arc<str>, RequestId>,
    pub(crate) tasks: FxHashMap<Arc<str>, TaskId>,
    /// By agent and task id.
    pub(crate) executors: BTreeMap<(AgentId, Arc<str>), TaskId>,
    pub(crate) unacknowledged: BTreeMap<Arc<str>, Unacknowledged>,
    /// By id, which is empty for those that have none.
    pub(crate) operations: BTreeSet<(Arc<str>, OperationKey)>,
}

#[derive(Debug)]
pub(crate) struct Frameworks {
    pub(crate) all: Arena<FrameworkId, Framework, 0>,
    by_id: FxHashMap<Arc<str>, FrameworkId>,
    /// With their places in the order of removal, and their owners.
    retired: FxHashMap<Arc<str>, (u64, Option<String>)>,
    retired_order: VecDeque<Arc<str>>,
    /// The ids that have been retired or forgotten.
    pub(crate) unsaved: Unsaved<Arc<str>>,
}

impl Frameworks {
    pub(crate) const JOBS: FrameworkId = FrameworkId(0);

    /// `mirrored` is the id of a second built-in framework, for the work of another system.
    pub(crate) fn new(mirrored: Option<&str>) -> Self {
        let mut frameworks = Self {
            all: Arena::default(),
            by_id: FxHashMap::default(),
            retired: FxHashMap::default(),
            retired_order: VecDeque::new(),
            unsaved: Unsaved::default(),
        };
        frameworks.insert(JOBS_FRAMEWORK, Presence::Connected);
        if let Some(id) = mirrored {
            let framework = frameworks.insert(id, Presence::Connected);
            *frameworks.all.edit(framework, |it| &mut it.name) = id.to_owned();
        }
        frameworks
    }

    pub(super) fn insert(&mut self, id: &str, presence: Presence) -> FrameworkId {
        let id = Arc::<str>::from(id);
        let framework = self.all.insert(Framework {
            id: id.clone(),
            name: String::new().into(),
            owner: None.into(),
            presence,
            failover: Duration::ZERO.into(),
            accounts: FxHashMap::default(),
            requests: FxHashMap::default(),
            tasks: FxHashMap::default(),
            executors: BTreeMap::new(),
            unacknowledged: BTreeMap::new(),
            operations: BTreeSet::new(),
        });
        self.by_id.insert(id, framework);
        framework
    }

    pub(crate) fn find(&self, id: &str) -> Option<FrameworkId> {
        self.by_id.get(id).copied()
    }

    /// The framework on whose behalf a call is made.
    pub(crate) fn caller(&self, id: &str) -> Result<FrameworkId, Error> {
        self.find(id)
            .filter(|&found| found != Self::JOBS && self[found].presence == Presence::Connected)
            .ok_or_else(|| Error::NotFound(format!("no framework with the id {id:?} is subscribed")))
    }

    pub(crate) fn is_retired(&self, id: &str) -> bool {
        self.retired.contains_key(id)
    }

    pub(crate) fn order_of_removal(&self, id: &str) -> Option<u64> {
        self.retired.get(id).map(|&(order, _)| order)
    }

    pub(crate) fn owner_of(&self, id: &str) -> Option<&str> {
        match self.retired.get(id) {
            Some((_, owner)) => owner.as_deref(),
            None => self[self.find(id)?].owner.as_deref(),
        }
    }

    pub(super) fn retire(&mut self, id: Arc<str>) {
        self.unsaved.note(&id);
        let order = self.retired_order.back().and_then(|last| self.order_of_removal(last)).map_or(0, |last| last + 1);
        self.retired.insert(id.clone(), (order, self.owner_of(&id).map(str::to_owned)));
        self.retired_order.push_back(id);
        let is_full = self.retired_order.len() > RETIRED_IDS_KEPT;
        if let Some(oldest) = self.retired_order.pop_front_if(|_| is_full) {
            self.retired.remove(&oldest);
            self.unsaved.note(&oldest);
        }
    }

    /// Must be called in the order of removal.
    pub(crate) fn restore_removed(&mut self, id: &str, order: u64, owner: Option<String>) -> Result<(), Error> {
        if id == JOBS_FRAMEWORK || order > u64::MAX / 2 {
            return Err(Error::Invalid("it cannot have been removed".to_owned()));
        }
        self.retired.insert(id.into(), (order, owner));
        self.retired_order.push_back(id.into());
        Ok(())
    }

    pub(crate) fn prune(&mut self, id: FrameworkId) {
        if self[id].presence == Presence::Removed && self[id].accounts.is_empty() {
            self.by_id.remove(&self.all.remove(id).id);
            // Policies never see these ids, so there is nobody to tell first.
            self.all.recycle();
        }
    }
}

impl Index<FrameworkId> for Frameworks {
    type Output = Framework;

    fn index(&self, id: FrameworkId) -> &Framework {
        &self.all[id]
    }
}

impl IndexMut<FrameworkId> for Frameworks {
    fn index_mut(&mut self, id: FrameworkId) -> &mut Framework {
        &mut self.all[id]
    }
}
