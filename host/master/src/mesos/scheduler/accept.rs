//! ACCEPT: Mesos's operations as the core's steps, and a status for each that is refused.

use std::sync::Arc;

use apportion_access::Caller;
use apportion_core::{Accept, DrawOrder, Effect, Error, OfferInfo, OperationSpec, Step, TaskSpec, TaskStatus};
use apportion_mesos::convert::read_operation;
use apportion_mesos::v1::offer::operation::Type;
use apportion_mesos::v1::scheduler::call;
use apportion_mesos::v1::task_status::Reason;
use apportion_mesos::v1::{self, offer};
use apportion_types::{Invalid, Resources, TaskState, printable};
use rustc_hash::{FxHashMap, FxHashSet};
use tracing::info;

use super::call::{offer_ids, refusal_time};
use super::launch::Site;
use super::rights::check_users;
use crate::driver::{Driver, MAX_CAUSE_CHARS};
use crate::mesos::describe;

/// What the operations of one call come to.
#[derive(Default)]
struct Plan {
    steps: Vec<Step>,
    /// By task id, the agent that the task named and the reason that goes with TASK_ERROR.
    tasks: FxHashMap<String, (v1::AgentId, Reason)>,
    invalid_tasks: Vec<(String, Invalid)>,
    invalid_operations: Vec<(Option<v1::OperationId>, Invalid)>,
}

impl Plan {
    /// `site` is `None` if the offers are no good.
    fn add(&mut self, operation: offer::Operation, mut site: Option<&mut Site>) {
        let has_id = operation.id.is_some();
        match (operation.r#type(), operation) {
            (Type::Launch, offer::Operation { launch: Some(launch), .. }) => {
                for task in launch.task_infos {
                    self.launch(vec![task], None, has_id, site.as_deref_mut());
                }
            }
            (Type::LaunchGroup, offer::Operation { launch_group: Some(group), .. }) => {
                self.launch(group.task_group.tasks, Some(group.executor), has_id, site);
            }
            (_, operation) => {
                let site =
                    site.ok_or_else(|| Invalid::new("they are not outstanding, or do not go together").at("offer_ids"));
                match site.and_then(|site| read_conversion(&operation, site)) {
                    Ok(steps) => self.steps.extend(steps.into_iter().map(Step::Apply)),
                    Err(error) => self.invalid_operations.push((operation.id, error)),
                }
            }
        }
    }

    /// Tasks that start together or not at all. Those of a LAUNCH_GROUP come with its executor.
    fn launch(
        &mut self,
        tasks: Vec<v1::TaskInfo>,
        group: Option<v1::ExecutorInfo>,
        has_id: bool,
        site: Option<&mut Site>,
    ) {
        let denial = site.as_ref().and_then(|it| check_users(&it.caller, &it.framework, &tasks, group.as_ref()).err());
        let reason = match (group.is_some(), denial.is_some()) {
            (false, false) => Reason::TaskInvalid,
            (false, true) => Reason::TaskUnauthorized,
            (true, false) => Reason::TaskGroupInvalid,
            (true, true) => Reason::TaskGroupUnauthorized,
        };
        let ids: Vec<_> = tasks.iter().map(|task| task.task_id.value.clone()).collect();
        self.tasks.extend(tasks.iter().map(|task| (task.task_id.value.clone(), (task.agent_id.clone(), reason))));
        let specs = match (site, group) {
            // The core drops them, and says what became of the offers.
            (None, _) => Ok(ids.iter().map(|id| TaskSpec { id: id.clone(), ..TaskSpec::default() }).collect()),
            _ if let Some(denied) = denial => Err(denied.into()),
            _ if has_id => Err(Invalid::new("a launch cannot have one").at("id")),
            (Some(site), Some(executor)) => site.read_group(tasks, executor),
            (Some(site), None) => tasks.into_iter().map(|task| site.read_task(task)).collect(),
        };
        match specs {
            Ok(specs) => self.steps.push(Step::LaunchGroup(specs)),
            Err(error) => self.invalid_tasks.extend(ids.into_iter().map(|id| (id, error.clone()))),
        }
    }
}

/// Reads an operation that is not a launch, and applies it to what is offered.
///
/// One of Mesos's can be several steps. They are tried on a copy first, so that none is taken unless all
/// fit, and the last one carries the id.
fn read_conversion(operation: &offer::Operation, site: &mut Site) -> Result<Vec<OperationSpec>, Invalid> {
    let Site { caller, offered, .. } = site;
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

impl Driver {
    pub(super) fn accept_mesos_offers(
        &mut self,
        caller: &Caller,
        framework: &Arc<str>,
        call: call::Accept,
    ) -> Result<(), Error> {
        let offers = offer_ids(call.offer_ids);
        let mut site = self.site_of(caller, framework, &offers);
        let mut plan = Plan::default();
        call.operations.into_iter().for_each(|operation| plan.add(operation, site.as_mut()));
        let Plan { steps, tasks, invalid_tasks, invalid_operations } = plan;

        self.forget_offers(framework, &offers);
        self.cluster.accept(
            framework,
            Accept { offers, steps, refuse_for: refusal_time(call.filters), order: DrawOrder::Exact },
        )?;
        for (id, error) in invalid_operations {
            self.refuse_mesos_operation(framework, id, &error.to_string());
        }
        for (id, error) in invalid_tasks {
            let message = printable(&error.to_string(), MAX_CAUSE_CHARS);
            self.refuse_task(&TaskStatus::from_master(framework.clone(), id.into(), TaskState::Error, message), &tasks);
        }
        for effect in self.cluster.take_effects() {
            match effect {
                Effect::Status(status) if status.agent.is_none() => self.refuse_task(&status, &tasks),
                Effect::OperationStatus(status) if status.id.is_empty() => {
                    self.refuse_mesos_operation(framework, None, &status.message);
                }
                effect => self.carry_out(effect),
            }
        }
        Ok(())
    }

    /// The framework has answered these, so it no longer holds them.
    pub(super) fn forget_offers(&mut self, framework: &str, offers: &[String]) {
        if let Some(session) = self.mesos.sessions.open.get_mut(framework) {
            offers.iter().for_each(|id| drop(session.offers.remove(id)));
        }
    }

    /// `None` unless the offers are distinct, the framework's own, and for one agent and role.
    fn site_of(&self, caller: &Caller, framework: &str, ids: &[String]) -> Option<Site> {
        let (held, mut seen) = (&self.mesos.sessions.get(framework)?.offers, FxHashSet::default());
        let offers: Vec<&OfferInfo> =
            ids.iter().map(|id| held.get(id).filter(|_| seen.insert(id))).collect::<Option<_>>()?;
        let OfferInfo { agent, role, .. } = *offers.first()?;
        if offers.iter().any(|offer| offer.agent.id != agent.id || offer.role != *role) {
            return None;
        }
        let mut offered = Resources::default();
        // Only a shared volume, which each offer lists, can be refused here.
        offers.iter().flat_map(|offer| &offer.resources).for_each(|entry| drop(offered.add(entry.clone())));
        let running = self.cluster.executors(framework, &agent.id);
        Some(Site {
            caller: caller.clone(),
            framework: self.mesos.frameworks.get(framework)?.info.clone(),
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
        if let Some(session) = self.mesos.sessions.get(&refusal.framework) {
            session.send_update(status);
        }
    }

    /// Without an id, only the log says why.
    fn refuse_mesos_operation(&self, framework: &str, id: Option<v1::OperationId>, cause: &str) {
        let cause = printable(cause, MAX_CAUSE_CHARS);
        info!(framework, cause, "operation refused");
        if let Some(session) = self.mesos.sessions.get(framework).filter(|_| id.is_some()) {
            let state = v1::OperationState::OperationError.into();
            session.send_operation_status(v1::OperationStatus {
                operation_id: id,
                state,
                message: Some(cause),
                ..Default::default()
            });
        }
    }
}
