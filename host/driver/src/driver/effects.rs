//! Passing the cluster's effects on to agents, to front ends and to the log.

use apportion_core::{Effect, TaskInfo};
use apportion_types::{TaskReason, TaskState};
use tracing::{debug, info, warn};

use super::{AgentEvent, Driver, Event, FrontEnd, offer_log, operations};

/// The capacity that the queue of events keeps after a burst.
const IDLE_CAPACITY: usize = 1024;

impl Driver {
    /// Must follow every change to the cluster. In a front end's turn it only queues the effects.
    pub(super) fn carry_out_effects(&mut self) {
        self.queue_effects();
        if self.front_ends.is_none() || self.events.is_empty() {
            return;
        }
        self.lend_front_ends(|all, driver| {
            while let Some(event) = driver.events.pop_front() {
                if let Event::Effect(effect) = &event {
                    driver.carry_out(effect, all);
                }
                all.iter_mut().for_each(|it| it.observe(driver, &event));
                driver.queue_effects();
            }
        });
        self.events.shrink_to(IDLE_CAPACITY);
    }

    fn queue_effects(&mut self) {
        self.events.extend(self.cluster.take_effects().into_iter().map(Event::Effect));
    }

    fn carry_out(&mut self, effect: &Effect, front_ends: &mut [Box<dyn FrontEnd>]) {
        self.metrics.observe(effect);
        self.record_effect(effect);
        match effect {
            Effect::Offered(keys) => {
                let offers = keys.iter().filter_map(|&key| self.cluster.offer_as_made(key));
                let mut offers = offers.inspect(offer_log::made).collect();
                front_ends.iter_mut().for_each(|it| it.take_offers(self, &mut offers));
            }
            Effect::Rescinded { offer, cause } => offer_log::rescinded(offer, cause),
            Effect::Answered { offer, event } => offer_log::answered(offer, event),
            Effect::UnknownOffers { framework, offers } => offer_log::unknown(framework, offers),
            Effect::Status(status) => debug!(
                framework = status.framework.as_ref(),
                task = status.task.as_ref(),
                state = %status.state,
                detail = status.message,
                "task update"
            ),
            Effect::AgentLost { agent, is_gone } => self.agent_lost(agent, *is_gone),
            Effect::AgentHealthChanged { agent, problem, is_stopping } => {
                match problem {
                    Some(_) if *is_stopping => info!(agent = agent.as_ref(), "agent stopping"),
                    Some(problem) => warn!(agent = agent.as_ref(), ?problem, "agent unhealthy, and given no work"),
                    None => info!(agent = agent.as_ref(), "agent healthy again"),
                }
                self.record_agent(agent);
            }
            Effect::FrameworkRemoved { framework } => info!(framework = framework.as_ref(), "framework removed"),
            Effect::Launch(launch) => self.agents.send(&launch.agent.id, AgentEvent::Launch(launch.clone())),
            &Effect::Kill { ref launch, grace, max_grace } => {
                self.agents.send(&launch.agent.id, AgentEvent::Kill { launch: launch.clone(), grace, max_grace });
            }
            &Effect::TimeLimit { ref launch, limit } => {
                self.agents.send(&launch.agent.id, AgentEvent::TimeLimit { launch: launch.clone(), limit });
            }
            Effect::Acknowledge { agent, framework, task, sequence } => {
                let (framework, task) = (framework.clone(), task.clone());
                self.agents.send(agent, AgentEvent::Acknowledge { framework, task, sequence: *sequence });
            }
            Effect::Apply { agent, apply } => self.send_operation(agent, apply.clone()),
            Effect::AcknowledgeOperation { agent, number } => {
                self.agents.send(agent, AgentEvent::AcknowledgeOperation { number: *number });
            }
            Effect::OperationStatus(status) => operations::log_status(status),
            Effect::OperationEnded(operation) => {
                self.drains.note_progress(&operation.agent.id);
                self.operation_ended(operation);
            }
            Effect::TaskChanged(task) => {
                log_preemption(task);
                self.drains.note_progress(&task.launch.agent.id);
                self.watchers.task_changed(task);
            }
            Effect::JobChanged(job) => {
                let detail = job.end_reason.as_deref();
                info!(job = job.job.id, state = %job.state, exit_code = job.exit_code, detail, "job changed");
                self.watchers.job_changed(job);
            }
        }
    }
}

fn log_preemption(TaskInfo { launch, state, reason, message, .. }: &TaskInfo) {
    let what = match reason {
        Some(TaskReason::Preempted) if state.is_terminal() => "preempted",
        Some(TaskReason::Preempted) if *state != TaskState::Killing => "to be preempted",
        Some(TaskReason::Spared) => "spared",
        _ => return,
    };
    info!(
        framework = launch.framework.as_ref(),
        task = launch.task.as_ref(),
        role = launch.role.as_str(),
        agent = launch.agent.id.as_ref(),
        detail = message,
        "task {what}"
    );
}
