//! Shared volumes. Nobody holds one, so they need no policy: offers list those that their role may use,
//! and any number of tasks can name them.

use std::collections::BTreeSet;

use apportion_abi::{AgentId, OfferId};
use apportion_types::{Command, Resource, Resources, Role, Terms};

use crate::agents::Agent;
use crate::ledger::{Bundle, Lot};
use crate::{Cluster, Error};

/// The shared volumes that an agent must have for a job.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct NeededVolumes {
    role: Role,
    ids: Vec<String>,
}

impl NeededVolumes {
    pub(crate) fn of(role: &Role, command: &Command) -> Option<Self> {
        (!command.volumes.is_empty())
            .then(|| Self { role: role.clone(), ids: command.volumes.keys().cloned().collect() })
    }

    pub(crate) fn are_on(&self, agent: &Agent) -> bool {
        let is_it = |id: &String, terms: &Terms| {
            terms.volume.as_ref().is_some_and(|volume| volume.id == *id)
                && terms.reserved_for().is_some_and(|owner| self.role.is_within(owner))
        };
        self.ids.iter().all(|id| agent.details.shared.iter().any(|volume| is_it(id, &volume.terms)))
    }
}

fn volume_id(entry: &Resource) -> Option<&String> {
    entry.terms.volume.as_ref().map(|volume| &volume.id)
}

/// Checks that a task's command and its resources agree about volumes.
pub(crate) fn check_mounts(command: &Command, resources: &Resources) -> Result<(), Error> {
    let mut ids = BTreeSet::new();
    if let Some(id) = resources.iter().filter_map(volume_id).find(|&id| !ids.insert(id)) {
        return Err(Error::Invalid(format!("it has two volumes with the id {id:?}")));
    }
    match command.volumes.keys().find(|id| !ids.contains(id)) {
        Some(id) => Err(Error::Invalid(format!("the volume {id:?} has a path, but is not among its resources"))),
        None => Ok(()),
    }
}

impl Cluster {
    pub(crate) fn shared_on(&self, agent: AgentId) -> Bundle {
        self.agents[agent].details.shared.iter().map(|volume| volume.lot.clone()).collect()
    }

    /// The shared volumes that an offer lists.
    pub(crate) fn shared_in(&self, id: OfferId) -> impl Iterator<Item = &Lot> {
        let offer = &self.offers[id];
        let account = &self.accounts[offer.account];
        let shared = if account.shared_aware { self.agents[offer.agent].details.shared.as_slice() } else { &[] };
        let earlier = shared.iter().filter(|volume| volume.after_offer < offer.serial).map(|volume| &volume.lot);
        earlier.filter(|lot| self.roles.may_use(account.role, self.catalog.pools[lot.pool].reserved_for))
    }

    /// An agent's shared volumes that `role` may use and that are `wanted`.
    pub(crate) fn shared_for(&self, agent: AgentId, role: &Role, wanted: impl Fn(&Resource) -> bool) -> Resources {
        let shared = self.catalog.resources_of(&self.shared_on(agent));
        shared.filtered(|entry| entry.reserved_for().is_some_and(|owner| role.is_within(owner)) && wanted(entry))
    }

    /// The volumes that a job's command names. Where an id is in use at several levels, it means the nearest.
    pub(crate) fn volumes_for_job(&self, agent: AgentId, role: &Role, command: &Command) -> Resources {
        if command.volumes.is_empty() {
            return Resources::default();
        }
        let named = self.shared_for(agent, role, |it| volume_id(it).is_some_and(|id| command.volumes.contains_key(id)));
        let is_nearer =
            |a: &Resource, b: &Resource| volume_id(a) == volume_id(b) && a.reserved_for() > b.reserved_for();
        named.filtered(|entry| !named.iter().any(|other| is_nearer(other, entry)))
    }

    pub(crate) fn check_volumes_exist(&self, role: &Role, command: &Command) -> Result<(), Error> {
        let needed = NeededVolumes::of(role, command);
        let Some(missing) = needed.filter(|it| !self.agents.values().any(|agent| it.are_on(agent))) else {
            return Ok(());
        };
        let ids = Vec::from_iter(missing.ids.iter().map(|id| format!("{id:?}"))).join(" and ");
        Err(Error::NotFound(format!(
            "no agent has a shared volume {ids} that role {role} may use; a job can use only shared volumes"
        )))
    }

    /// The id of a job that has tasks still to start which may need this volume.
    pub(crate) fn job_waiting_for(&self, volume: &Resource) -> Option<&str> {
        let (id, owner) = volume_id(volume).zip(volume.reserved_for()).filter(|_| volume.terms.is_shared())?;
        let mut waiting = self.jobs.values().filter(|job| job.unlaunched() > 0).map(|job| &job.spec);
        waiting.find(|job| job.command.volumes.contains_key(id) && job.demand.role.is_within(owner)).map(|job| &*job.id)
    }
}
