//! ACCEPT: Mesos's operations as the core's steps, and a status for each that is refused.

use std::sync::Arc;

use apportion_access::Caller;
use apportion_core::{Accept, DrawOrder, Error, OfferInfo, OperationSpec, Refusal, Step, TaskSpec, TaskStatus};
use apportion_driver::MAX_CAUSE_CHARS;
use apportion_mesos::convert::read_operation;
use apportion_mesos::v1::offer::operation::Type;
use apportion_mesos::v1::scheduler::call;
use apportion_mesos::v1::task_status::Reason;
use apportion_mesos::v1::{self, offer};
use apportion_types::{Invalid, Resources, TaskState, printable};
use rustc_hash::{FxHashMap, FxHashSet};
use tracing::info;

use super::call::Scheduler;
use super::launch::LaunchContext;
use super::rights::check_users;
use crate::describe::{self, refusal_time};

/// What the operations of one call come to.
struct Plan<'a> {
    framework: &'a Arc<str>,
    steps: Vec<Step>,
    /// By task id, the agent that the task named and the reason that goes with TASK_ERROR.
    tasks: FxHashMap<String, (v1::AgentId, Reason)>,
    /// The tasks and operations that do not get as far as the core.
    refusals: Vec<Refusal>,
}

impl Plan<'_> {
    /// `context` is `None` if the offers are no good.
    fn add(&mut self, operation: offer::Operation, mut context: Option<&mut LaunchContext>) {
        let has_id = operation.id.is_some();
        match (operation.r#type(), operation) {
            (Type::Launch, offer::Operation { launch: Some(launch), .. }) => {
                for task in launch.task_infos {
                    self.launch(vec![task], None, has_id, context.as_deref_mut());
                }
            }
            (Type::LaunchGroup, offer::Operation { launch_group: Some(group), .. }) => {
                self.launch(group.task_group.tasks, Some(group.executor), has_id, context);
            }
            (_, operation) => {
                let context = context
                    .ok_or_else(|| Invalid::new("they are not outstanding, or do not go together").at("offer_ids"));
                match context.and_then(|context| read_conversion(&operation, context)) {
                    Ok(steps) => self.steps.extend(steps.into_iter().map(Step::Apply)),
                    Err(error) => {
                        let id = operation.id.unwrap_or_default().value;
                        self.refusals.push(Refusal::invalid_operation(
                            self.framework,
                            &id,
                            printable(&error.to_string(), MAX_CAUSE_CHARS),
                        ));
                    }
                }
            }
        }
    }

    /// Tasks that start together or not at all. A LAUNCH_GROUP also has an executor.
    fn launch(
        &mut self,
        tasks: Vec<v1::TaskInfo>,
        group: Option<v1::ExecutorInfo>,
        has_id: bool,
        context: Option<&mut LaunchContext>,
    ) {
        let denial =
            context.as_ref().and_then(|it| check_users(&it.caller, &it.framework, &tasks, group.as_ref()).err());
        let reason = match (group.is_some(), denial.is_some()) {
            (false, false) => Reason::TaskInvalid,
            (false, true) => Reason::TaskUnauthorized,
            (true, false) => Reason::TaskGroupInvalid,
            (true, true) => Reason::TaskGroupUnauthorized,
        };
        let ids: Vec<_> = tasks.iter().map(|task| task.task_id.value.clone()).collect();
        self.tasks.extend(tasks.iter().map(|task| (task.task_id.value.clone(), (task.agent_id.clone(), reason))));
        let specs = match (context, group) {
            // The core drops them, and says what became of the offers.
            (None, _) => Ok(ids.iter().map(|id| TaskSpec { id: id.clone(), ..TaskSpec::default() }).collect()),
            _ if let Some(denied) = denial => Err(denied.into()),
            _ if has_id => Err(Invalid::new("a launch cannot have one").at("id")),
            (Some(context), Some(executor)) => context.read_group(tasks, executor),
            (Some(context), None) => tasks.into_iter().map(|task| context.read_task(task)).collect(),
        };
        match specs {
            Ok(specs) => self.steps.push(Step::LaunchGroup(specs)),
            Err(error) => {
                let cause = printable(&error.to_string(), MAX_CAUSE_CHARS);
                self.refusals.extend(ids.iter().map(|id| Refusal::invalid_task(self.framework, id, &cause)));
            }
        }
    }
}

/// Reads an operation that is not a launch, and applies it to what is offered.
///
/// One of Mesos's can be several steps. They are tried on a copy first, so that none is taken unless all
/// fit, and the last one carries the id.
fn read_conversion(operation: &offer::Operation, context: &mut LaunchContext) -> Result<Vec<OperationSpec>, Invalid> {
    let LaunchContext { caller, offered, .. } = context;
    if operation.reserve.as_ref().is_some_and(|reserve| !reserve.source.is_empty()) {
        return Err(Invalid::new("only an operator may give one").at("reserve.source"));
    }
    let steps = read_operation(operation, offered)?;
    let mut after = offered.clone();
    for step in &steps {
        caller.require_operation(step)?;
        let conversion = step.conversion()?;
        match after.convert(&conversion.consumed, &conversion.produced.unwrap_or_default()) {
            Ok(converted) => after = converted,
            Err(error) if steps.len() > 1 => return Err(error),
            // The core says better what is wrong.
            Err(_) => {}
        }
    }
    *offered = after;
    let mut specs: Vec<_> = steps.into_iter().map(|operation| OperationSpec { id: String::new(), operation }).collect();
    if let Some((last, id)) = specs.last_mut().zip(operation.id.as_ref()) {
        last.id.clone_from(&id.value);
    }
    Ok(specs)
}

impl Scheduler<'_> {
    pub(super) fn accept(&mut self, caller: &Caller, call: call::Accept) -> Result<(), Error> {
        let offers = Vec::from_iter(call.offer_ids.into_iter().map(|id| id.value));
        let mut context = self.context_of(caller, &offers);
        let mut plan =
            Plan { framework: self.id, steps: Vec::new(), tasks: FxHashMap::default(), refusals: Vec::new() };
        call.operations.into_iter().for_each(|operation| plan.add(operation, context.as_mut()));
        let Plan { steps, tasks, refusals, .. } = plan;

        offers.iter().for_each(|id| drop(self.session.offers.remove(id)));
        let accept = Accept { offers, steps, refuse_for: refusal_time(call.filters), order: DrawOrder::Exact };
        for refusal in refusals.into_iter().chain(self.driver.cluster.accept(self.id, accept)?) {
            match refusal {
                Refusal::Task(status) => self.refuse_task(&status, &tasks),
                Refusal::Operation(status) => {
                    // Of an operation without an id, only the log says why.
                    info!(
                        framework = self.id.as_ref(),
                        cause = printable(&status.message, MAX_CAUSE_CHARS),
                        "operation refused"
                    );
                    self.session.pass_on_operation_status(&status, self.driver.cluster.now());
                }
            }
        }
        Ok(())
    }

    /// `None` unless the offers are distinct, the framework's own, and for one agent and role.
    fn context_of(&self, caller: &Caller, ids: &[String]) -> Option<LaunchContext> {
        let (held, mut seen) = (&self.session.offers, FxHashSet::default());
        let offers: Vec<&OfferInfo> =
            ids.iter().map(|id| held.get(id).filter(|_| seen.insert(id))).collect::<Option<_>>()?;
        let OfferInfo { agent, role, .. } = *offers.first()?;
        if offers.iter().any(|offer| offer.agent.id != agent.id || offer.role != *role) {
            return None;
        }
        let mut offered = Resources::default();
        // Only a shared volume, which each offer lists, can be refused here.
        offers.iter().flat_map(|offer| &offer.resources).for_each(|entry| drop(offered.add(entry.clone())));
        let running = self.driver.cluster.executors(self.id, &agent.id);
        Some(LaunchContext {
            caller: caller.clone(),
            framework: self.known.info.clone(),
            agent: agent.id.clone(),
            role: role.clone(),
            offered,
            executors: running.iter().filter_map(|launch| describe::payload(launch)?.executor_info).collect(),
        })
    }

    fn refuse_task(&self, refusal: &TaskStatus, tasks: &FxHashMap<String, (v1::AgentId, Reason)>) {
        let [task, cause] = [&refusal.task, refusal.message.as_str()].map(|text| printable(text, MAX_CAUSE_CHARS));
        info!(framework = refusal.framework.as_ref(), task, cause, "task refused");
        let mut status = self.describe_own(refusal);
        if let Some((agent, reason)) = tasks.get(&*refusal.task) {
            status.agent_id = Some(agent.clone());
            if refusal.state == TaskState::Error {
                status.set_reason(*reason);
            }
        }
        self.session.send_update(status);
    }
}
