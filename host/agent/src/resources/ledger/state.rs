//! The agent's total and its operations, as they are in memory. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use apportion_proto::convert::{write_operation_state, write_resources};
use apportion_proto::v1::Apply;
use apportion_proto::v1::agent_call::{KnownOperation, Report};
use apportion_types::{Invalid, OperationState, Resource, Resources};
use prost::Message;

use super::file::Saved;
use super::plan::Plan;
use crate::resources::revocable;

// A total that the master could not read would shut the agent out for good.
const MAX_ENTRIES: usize = Resources::MAX_ENTRIES - revocable::MAX_ENTRIES;
const MAX_BYTES: usize = 1 << 20;

#[derive(Debug, Default)]
pub(crate) struct LedgerState {
    configured: Resources,
    /// Without what is revocable.
    pub(super) total: Resources,
    pub(super) last_operation: u64,
    /// The operations that are not acknowledged, by number.
    operations: BTreeMap<u64, KnownOperation>,
    pending: BTreeMap<u64, Plan>,
    revocable: Resources,
    last_version: u64,
    unreported_operations: BTreeSet<u64>,
    problem: String,
    is_stopping: bool,
    /// Whether the estimate or the problem has changed since the last report.
    is_report_due: bool,
}

impl LedgerState {
    pub(super) fn new(configured: Resources, total: Resources, last_operation: u64) -> Self {
        Self { configured, total, last_operation, ..Self::default() }
    }

    /// Checks that all of `wanted` is in the total, and is no pending operation's input.
    pub(super) fn check_available(&self, wanted: &Resources) -> Result<(), Invalid> {
        let idle = self.pending.values().try_fold(self.total.clone(), |left, plan| left.checked_sub(&plan.consumed));
        let idle = idle.unwrap_or_default();
        if idle.checked_sub(wanted).is_some() {
            return Ok(());
        }
        let lacks = |from: &Resources, entry: &Resource| from.checked_sub(&wanted.filtered(|it| it == entry)).is_none();
        let missing = wanted.filtered(|entry| lacks(&self.total, entry));
        Err(Invalid::new(if missing.is_empty() {
            format!("a pending operation is using {}", wanted.filtered(|entry| lacks(&idle, entry)))
        } else {
            format!("the agent does not have {missing}")
        }))
    }

    /// Checks that the plan can be finished, whatever becomes of those that are pending.
    pub(super) fn check_fit(&self, plan: &Plan) -> Result<(), Invalid> {
        self.check_available(&plan.consumed)?;
        let after = self.total.convert(&plan.consumed, &plan.produced)?;
        let size = |total: &Resources| {
            let entries = write_resources(total);
            (entries.len() + self.pending.len(), entries.iter().map(Message::encoded_len).sum::<usize>())
        };
        let ((entries, bytes), (old_entries, old_bytes)) = (size(&after), size(&self.total));
        if entries > MAX_ENTRIES.max(old_entries) || bytes > MAX_BYTES.max(old_bytes) {
            return Err(Invalid::new(format!("the agent's total would be over {MAX_ENTRIES} entries or 1 MiB")));
        }
        Ok(())
    }

    pub(super) fn insert(&mut self, number: u64, operation: KnownOperation) {
        self.operations.insert(number, operation);
        self.unreported_operations.insert(number);
    }

    pub(super) fn receive(&mut self, apply: Apply) {
        self.last_operation = apply.number;
        let state = write_operation_state(OperationState::Pending);
        self.insert(apply.number, KnownOperation { apply: Some(apply), state, ..KnownOperation::default() });
    }

    pub(super) fn begin(&mut self, number: u64, plan: Plan) {
        self.pending.insert(number, plan);
    }

    /// Puts a pending operation's result in the place of its input.
    pub(super) fn finish(&mut self, number: u64) -> Result<(), Invalid> {
        let Some(plan) = self.pending.get(&number) else { return Ok(()) };
        self.total = self.total.convert(&plan.consumed, &plan.produced)?;
        if let Some(operation) = self.operations.get_mut(&number) {
            operation.converted = write_resources(&plan.produced);
        }
        self.end(number, OperationState::Finished, String::new());
        Ok(())
    }

    pub(super) fn end(&mut self, number: u64, state: OperationState, message: String) {
        self.pending.remove(&number);
        if let Some(operation) = self.operations.get_mut(&number) {
            (operation.state, operation.message) = (write_operation_state(state), message);
            self.unreported_operations.insert(number);
        }
    }

    /// Forgets an operation that has ended, and returns whether there was one.
    pub(super) fn forget(&mut self, number: u64) -> bool {
        !self.pending.contains_key(&number) && self.operations.remove(&number).is_some()
    }

    pub(crate) fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    pub(crate) fn set_revocable(&mut self, revocable: Resources) {
        self.is_report_due |= revocable != self.revocable;
        self.revocable = revocable;
    }

    /// Why the agent cannot start tasks, for reports to say. It is empty while it can.
    pub(crate) fn set_problem(&mut self, problem: &str, is_stopping: bool) {
        if self.problem != problem {
            (self.problem, self.is_stopping, self.is_report_due) = (problem.into(), is_stopping, true);
        }
    }

    /// A report with every operation that is not acknowledged.
    pub(crate) fn full_report(&mut self) -> Report {
        self.unreported_operations = self.operations.keys().copied().collect();
        self.report()
    }

    /// A report of what has changed since the last one of either kind.
    pub(crate) fn report_if_changed(&mut self) -> Option<Report> {
        (self.is_report_due || !self.unreported_operations.is_empty()).then(|| self.report())
    }

    fn report(&mut self) -> Report {
        self.last_version += 1;
        self.is_report_due = false;
        let changed = mem::take(&mut self.unreported_operations);
        Report {
            version: self.last_version,
            total: [write_resources(&self.total), write_resources(&self.revocable)].concat(),
            last_operation: self.last_operation,
            operations: changed.iter().filter_map(|number| self.operations.get(number)).cloned().collect(),
            problem: self.problem.clone(),
            is_stopping: self.is_stopping,
        }
    }

    pub(super) fn to_saved(&self) -> Saved {
        // Operations only change terms, so an entry on terms from the flags is what is left of that one.
        let is_configured =
            |entry: &Resource| self.configured.iter().any(|it| it.name == entry.name && it.terms == entry.terms);
        let consumed = self.configured.checked_sub(&self.total.filtered(is_configured)).unwrap_or_default();
        let with_plan = |(number, operation): (&u64, &KnownOperation)| match self.pending.get(number) {
            Some(plan) => KnownOperation { converted: write_resources(&plan.produced), ..operation.clone() },
            None => operation.clone(),
        };
        Saved {
            consumed: write_resources(&consumed),
            produced: write_resources(&self.total.filtered(|entry| !is_configured(entry))),
            last_operation: self.last_operation,
            operations: self.operations.iter().map(with_plan).collect(),
        }
    }
}
