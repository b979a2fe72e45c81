//! The life of an operation, from the moment that it is sent to its agent until its end is acknowledged.

mod apply;
mod orphans;
mod updates;

use std::sync::Arc;

use apportion_abi::{AccountId, AgentId};
use apportion_types::{Operation, OperationState, Resources, Role};

pub use self::apply::OperationSpec;
pub use self::updates::KnownOperation;
use crate::frameworks::FrameworkId;
use crate::ledger::{Bundle, Held};
use crate::{AgentSpec, Cluster, Effect};

/// What never changes about an operation.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Apply {
    /// Rises with each operation of one agent.
    pub number: u64,
    /// `None` for an operator's operation.
    pub framework: Option<Arc<str>>,
    /// Empty if its framework wants no status.
    pub id: Arc<str>,
    /// The role of the offer that the operation was applied to.
    pub role: Role,
    pub operation: Operation,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OperationStatus {
    pub framework: Option<Arc<str>>,
    pub id: Arc<str>,
    /// `None` if the operation never reached an agent.
    pub agent: Option<Arc<str>>,
    pub state: OperationState,
    pub message: String,
    /// What it produced, once it has finished.
    pub converted: Resources,
    pub needs_acknowledgement: bool,
}

#[derive(Debug, Clone)]
pub struct OperationInfo {
    pub apply: Arc<Apply>,
    pub agent: Arc<AgentSpec>,
    pub status: OperationStatus,
    /// What it holds while its agent works on it.
    pub input: Resources,
    /// The role that is charged for `input`, if any is.
    pub charged_to: Option<Role>,
    /// Whether its framework is gone, or has not subscribed since the master started.
    pub is_orphan: bool,
}

/// An operation's agent and number.
pub(crate) type OperationKey = (AgentId, u64);

#[derive(Debug)]
pub(crate) struct Record {
    apply: Arc<Apply>,
    pub(crate) state: OperationState,
    message: String,
    converted: Resources,
    /// Empty unless it is pending and takes time.
    pub(crate) input: Bundle,
    /// Who is charged for `input`.
    pub(crate) account: Option<AccountId>,
    /// `None` for an operator's operation, and for an orphan.
    owner: Option<FrameworkId>,
}

impl OperationStatus {
    /// A status that no agent has sent.
    pub(crate) fn from_master(framework: Arc<str>, id: &str, state: OperationState, message: String) -> Self {
        let (framework, converted) = (Some(framework), Resources::default());
        Self { framework, id: id.into(), agent: None, state, message, converted, needs_acknowledgement: false }
    }
}

impl Cluster {
    fn record(&self, (agent, number): OperationKey) -> &Record {
        &self.agents[agent].details.operations[&number]
    }

    fn record_mut(&mut self, (agent, number): OperationKey) -> &mut Record {
        self.agents[agent].details.operations.get_mut(&number).expect("the core keeps no dangling operation")
    }

    fn operation_status(&self, key: OperationKey) -> OperationStatus {
        let Record { apply, state, message, converted, owner, .. } = self.record(key);
        OperationStatus {
            framework: apply.framework.clone(),
            id: apply.id.clone(),
            agent: Some(self.agents[key.0].spec.id.clone()),
            state: *state,
            message: message.clone(),
            converted: converted.clone(),
            needs_acknowledgement: state.is_terminal() && owner.is_some() && !apply.id.is_empty(),
        }
    }

    pub(crate) fn operation_info(&self, key: OperationKey) -> OperationInfo {
        let record = self.record(key);
        OperationInfo {
            apply: record.apply.clone(),
            agent: self.agents[key.0].spec.clone(),
            status: self.operation_status(key),
            input: self.catalog.resources_of(&record.input),
            charged_to: record.account.map(|account| self.roles[self.accounts[account].role].name.clone()),
            is_orphan: record.apply.framework.is_some() && record.owner.is_none(),
        }
    }

    /// Enters a pending operation that holds `input`, which is neither free nor charged to anybody.
    fn insert_operation(&mut self, agent: AgentId, apply: Arc<Apply>, input: Bundle) -> OperationKey {
        let key = (agent, apply.number);
        let (state, converted) = (OperationState::Pending, Resources::default());
        let record = Record { apply, state, message: String::new(), converted, input, account: None, owner: None };
        self.agents[agent].details.operations.insert(key.1, record);
        self.find_owner(key);
        key
    }

    /// Charges what an operation holds to its framework.
    fn charge_input(&mut self, key: OperationKey, framework: FrameworkId) {
        let Record { apply, input, .. } = self.record(key);
        if !input.is_empty() {
            let (role, input) = (apply.role.clone(), input.clone());
            let account = self.ensure_account(framework, &role);
            self.accounts[account].pins += 1;
            self.book(account, &input, Held::Aside);
            self.record_mut(key).account = Some(account);
        }
    }

    /// Undoes [`Cluster::charge_input`]. The input stays held.
    fn uncharge_input(&mut self, key: OperationKey) {
        if let Some(account) = self.record_mut(key).account.take() {
            self.unbook(account, &self.record(key).input.clone(), Held::Aside);
            self.unpin_account(account);
        }
    }

    /// The one way in which an operation gives back its input. If the operation has used that up, it
    /// leaves the books with the total that says so.
    pub(crate) fn release_input(&mut self, agent: AgentId, number: u64) {
        self.uncharge_input((agent, number));
        let input = std::mem::take(&mut self.record_mut((agent, number)).input);
        self.free(agent, input);
    }

    fn end_operation(&mut self, key: OperationKey, state: OperationState, message: String, converted: Resources) {
        self.release_input(key.0, key.1);
        let record = self.record_mut(key);
        (record.state, record.message, record.converted) = (state, message, converted);
        let info = self.operation_info(key);
        if info.status.needs_acknowledgement {
            self.effects.push(Effect::OperationStatus(info.status.clone()));
        }
        self.effects.push(Effect::OperationEnded(Box::new(info)));
        self.forget_if_unwanted(key);
    }

    /// Acknowledges an operation that has ended, unless a framework has yet to hear of that.
    fn forget_if_unwanted(&mut self, key: OperationKey) {
        let record = self.record(key);
        let is_wanted = !record.apply.id.is_empty() && (record.owner.is_some() || self.may_be_claimed(key));
        if record.state.is_terminal() && !is_wanted {
            self.acknowledge_to_agent(key);
            self.remove_operation(key);
        }
    }

    fn acknowledge_to_agent(&mut self, (agent, number): OperationKey) {
        self.effects.push(Effect::AcknowledgeOperation { agent: self.agents[agent].spec.id.clone(), number });
    }

    /// Its input has been released.
    fn remove_operation(&mut self, key: OperationKey) {
        let Some(Record { apply, owner, .. }) = self.agents[key.0].details.operations.remove(&key.1) else { return };
        if let Some(owner) = owner {
            self.frameworks[owner].operations.remove(&(apply.id.clone(), key));
        } else if let Some(framework) = &apply.framework {
            self.unclaimed_operations.remove(&(framework.clone(), key));
        }
    }
}
