//! Checking an operation and starting it, for a framework or for an operator.

use std::collections::BTreeMap;
use std::sync::Arc;

use apportion_abi::{AccountId, AgentId, OfferId};
use apportion_types::{Conversion, GPUS, Operation, Quantity, Resource, Resources, Role, check_id};

use super::Apply;
use super::orphans::listed;
use crate::ledger::{Bundle, Tally};
use crate::{Cluster, Effect, Error, OfferInfo, RescindCause};

/// How many of a framework's operations may be pending or unacknowledged.
const MAX_OPERATIONS: usize = 10_000;

/// An operation that a framework wants to apply.
#[derive(Debug, Clone)]
pub struct OperationSpec {
    /// Empty if the framework wants no status.
    pub id: String,
    pub operation: Operation,
}

impl Cluster {
    /// Applies an operation to `offered`, which is charged to nobody. What it produces at once is
    /// returned, and is not in `offered` yet.
    pub(crate) fn apply_to_offer(
        &mut self,
        id: AccountId,
        agent: AgentId,
        offered: &mut Bundle,
        spec: &OperationSpec,
    ) -> Result<Bundle, Error> {
        let conversion = spec.operation.conversion()?;
        self.check_rights(id, spec, &conversion)?;
        self.check_operation(agent, &spec.operation, &conversion, false)?;
        let input = self.take_input(agent, offered, &conversion.consumed).ok_or_else(|| {
            let offered = self.catalog.resources_of(offered);
            Error::Invalid(format!("it needs {}, and what is left of the offer is {offered}", conversion.consumed))
        })?;
        let account = &self.accounts[id];
        // One that takes time holds its input as a task would, so no rescind can mend a limit that it breaks.
        if conversion.produced.is_none()
            && let Some((role, resource)) = self.broken_limit(account.role, &input, Tally::committed)
        {
            offered.merge(input);
            return Err(Error::Conflict(self.limit_cause(role, resource).to_string()));
        }
        let framework = Some(self.frameworks[account.framework].id.clone());
        let (role, operation) = (self.roles[account.role].name.clone(), spec.operation.clone());
        let apply = Apply { number: 0, framework, id: spec.id.as_str().into(), role, operation };
        Ok(self.start_operation(agent, apply, input, conversion).1)
    }

    /// Applies an operator's operation to what is free on an agent, and to no more offers than it needs.
    /// `force` allows a reservation past a limit. Returns the operation's number, and those offers.
    pub fn operate(&mut self, agent: &str, operation: Operation, force: bool) -> Result<(u64, Vec<OfferInfo>), Error> {
        self.check_not_mirror()?;
        let conversion = operation.conversion()?;
        let id = self.agents_by_id.get(agent).copied().filter(|&id| self.agents[id].is_connected());
        let id = id.ok_or_else(|| Error::Conflict(format!("the agent {agent:?} is not connected")))?;
        self.check_operation(id, &operation, &conversion, force)?;
        let mut rescinded = Vec::new();
        for offer in self.offers_in_the_way(id, &conversion.consumed)? {
            rescinded.extend(self.offers_rescinded_with(offer).into_iter().map(|offer| self.offer_info(offer)));
            self.rescind(offer, RescindCause::Operation);
        }
        let mut free = std::mem::take(self.agents.free_mut(id));
        let input = self.take_input(id, &mut free, &conversion.consumed).expect("enough offers have been rescinded");
        self.free(id, free);
        let apply = Apply { number: 0, framework: None, id: "".into(), role: Role::default(), operation };
        let (number, output) = self.start_operation(id, apply, input, conversion);
        self.free(id, output);
        Ok((number, rescinded))
    }

    /// Enough offers to free `needed`, none of which could be spared.
    fn offers_in_the_way(&self, id: AgentId, needed: &Resources) -> Result<Vec<OfferId>, Error> {
        let agent = &self.agents[id];
        let mut room = agent.free.clone();
        agent.offers.iter().for_each(|&offer| room.merge(self.offers[offer].bundle.clone()));
        let suffices = |room: &Bundle| self.take_input(id, &mut room.clone(), needed).is_some();
        if !suffices(&room) {
            let room = self.catalog.resources_of(&room).filtered(|it| needed.iter().any(|entry| entry.name == it.name));
            let room = if room.is_empty() { "none".to_owned() } else { room.to_string() };
            return Err(Error::Conflict(format!(
                "it needs {needed}, and of that the agent has {room} free or on offer"
            )));
        }
        let mut offers = agent.offers.to_vec();
        offers.retain(|&offer| {
            let mut without = room.clone();
            let can_be_spared = without.remove(&self.offers[offer].bundle) && suffices(&without);
            if can_be_spared {
                room = without;
            }
            !can_be_spared
        });
        Ok(offers)
    }

    /// A shared volume comes from the agent's list, since it is in no bundle.
    fn take_input(&self, agent: AgentId, source: &mut Bundle, consumed: &Resources) -> Option<Bundle> {
        if consumed.iter().any(|entry| entry.terms.is_shared()) {
            return self.catalog.take_exactly(&mut self.shared_on(agent), consumed);
        }
        self.catalog.take_exactly(source, consumed)
    }

    fn check_rights(&self, id: AccountId, spec: &OperationSpec, conversion: &Conversion) -> Result<(), Error> {
        let refuse = |cause: String| Err(Error::Invalid(cause));
        let account = &self.accounts[id];
        let (role, framework) = (&self.roles[account.role].name, &self.frameworks[account.framework]);
        if !spec.id.is_empty() {
            check_id(&spec.id).map_err(|error| error.at("operation id"))?;
            if !listed(&framework.operations, &spec.id).is_empty() {
                return refuse("this operation id is in use, or its last status is not acknowledged".to_owned());
            }
        }
        if framework.operations.len() >= MAX_OPERATIONS {
            return refuse(format!("the framework has {MAX_OPERATIONS} operations pending or unacknowledged"));
        }
        if let Operation::Reserve(reserved) = &spec.operation
            && let Some(other) = reserved.iter().find(|entry| entry.reserved_for() != Some(role))
        {
            return refuse(format!("{other} is not reserved for the offer's role, which is {role}"));
        }
        let mut entries = conversion.consumed.iter().chain(conversion.produced.iter().flatten());
        match entries.find(|entry| entry.terms.is_shared()) {
            Some(_) if !account.shared_aware => {
                refuse("the framework has not subscribed as aware of shared volumes".into())
            }
            Some(volume) if volume.reserved_for().is_some_and(|owner| !role.is_within(owner)) => {
                refuse(format!("{volume} is another role's"))
            }
            _ => Ok(()),
        }
    }

    fn check_operation(
        &self,
        id: AgentId,
        operation: &Operation,
        effect: &Conversion,
        force: bool,
    ) -> Result<(), Error> {
        if effect.consumed.iter().any(|entry| entry.name == GPUS && !entry.value.quantity().is_whole()) {
            return Err(Error::Invalid("GPUs are reserved in whole devices".to_owned()));
        }
        let total = self.catalog.resources_of(&self.agents[id].details.total);
        // If the input is missing, taking it gives the better message.
        if let Some(produced) = effect.produced.as_ref().filter(|_| total.checked_sub(&effect.consumed).is_some()) {
            total.convert(&effect.consumed, produced).map_err(|error| Error::Conflict(error.to_string()))?;
        }
        match operation {
            Operation::Reserve(reserved) if !force => self.check_limits_allow(reserved),
            Operation::DestroyVolume(volume) => self.check_unused(id, volume),
            _ => Ok(()),
        }
    }

    /// A reservation is new to its role and to the ancestors below the one that it refines.
    fn check_limits_allow(&self, reserved: &Resources) -> Result<(), Error> {
        let mut gains = BTreeMap::<(Role, &str), i64>::new();
        for entry in reserved {
            let refined = entry.terms.reservations.iter().rev().nth(1).map(|below| &below.role);
            let lineage = std::iter::successors(entry.reserved_for().cloned(), Role::parent);
            for role in lineage.take_while(|role| Some(role) != refined) {
                *gains.entry((role, &entry.name)).or_default() += entry.value.quantity().thousandths();
            }
        }
        for ((role, name), gain) in gains {
            let after = Quantity::from_thousandths(self.tally_of(&role, name).committed() + gain);
            if let Some(limit) = self.quota(&role).limit.get(name).filter(|&limit| after > limit) {
                return Err(Error::Conflict(format!(
                    "role {role} would have {name}:{after}, and its limit is {limit}"
                )));
            }
        }
        Ok(())
    }

    fn check_unused(&self, agent: AgentId, volume: &Resource) -> Result<(), Error> {
        let launches = self.agents[agent].tasks.values().map(|&task| &self.tasks[task].launch);
        let users = launches.filter(|launch| launch.resources.iter().any(|entry| entry.terms == volume.terms));
        match users.map(|launch| &*launch.task).min().or_else(|| self.job_waiting_for(volume)) {
            Some(user) => Err(Error::Conflict(format!("{volume} is in use by {user:?}"))),
            None => Ok(()),
        }
    }

    /// Returns the operation's number, and what it has produced if it takes no time.
    fn start_operation(&mut self, agent: AgentId, apply: Apply, input: Bundle, effect: Conversion) -> (u64, Bundle) {
        let details = &mut self.agents[agent].details;
        details.last_operation += 1;
        let apply = Arc::new(Apply { number: details.last_operation, ..apply });
        let (held, output) = match effect.produced {
            Some(produced) => (Bundle::default(), self.convert(agent, &input, &produced)),
            None => (input, Bundle::default()),
        };
        let (_, number) = self.insert_operation(agent, apply.clone(), held);
        self.effects.push(Effect::Apply { agent: self.agents[agent].spec.id.clone(), apply });
        (number, output)
    }
}
