//! Tasks that are to make room for a placeholder.
//!
//! A victim is marked and its framework warned. When its grace period is over it is killed, provided
//! that the placeholder still needs it. It counts as being preempted until it has ended or is spared.

use std::sync::Arc;
use std::time::Duration;

use apportion_abi::{AgentId, Amounts, TaskId, UNIT};
use apportion_types::TaskReason;

use crate::arena::sorted;
use crate::cluster::Timer;
use crate::ledger::Form;
use crate::{Breach, Cause, Cluster, Effect, TaskStatus, Time};

const RATE_WINDOW: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(crate) struct Preemption {
    pub(crate) kill_at: Time,
    pub(super) message: String,
    /// The agent on which it is to run again, if it is being moved and makes room for no placeholder.
    pub(super) moving_to: Option<Arc<str>>,
}

impl Cluster {
    /// Checks that the operator allows this many more victims now.
    pub(crate) fn check_preemption_rate(&mut self, victims: usize) -> Result<(), Breach> {
        while self.recent_preemptions.pop_front_if(|at| *at + RATE_WINDOW <= self.now).is_some() {}
        match self.config.preemptions_per_minute as usize {
            _ if victims == 0 => Ok(()),
            0 => Err(Breach::NoConsent),
            most if self.recent_preemptions.len() + victims > most => Err(Breach::TooManyVictims),
            _ => Ok(()),
        }
    }

    /// A task that is marked or being killed already is left as it is.
    pub(crate) fn mark_victim(&mut self, id: TaskId, kill_at: Time, cause: &Cause, moving_to: Option<AgentId>) {
        let task = &self.tasks[id];
        if task.preemption.is_some() || task.kill.is_some() {
            return;
        }
        let (verb, moving_to) =
            (moving_to.map_or("preempted", |_| "moved"), moving_to.map(|to| self.agents[to].spec.id.clone()));
        let message = format!("{verb} by the reclaimer {}: {cause}", self.deciders.reclaimer);
        let warning = format!("it will be killed in {} s, {message}", kill_at.since(self.now).as_secs_f64());
        let (account, bundle) = (task.account, task.bundle.clone());
        *self.tasks.live.edit(id, |task| &mut task.preemption) =
            Some(Box::new(Preemption { kill_at, message, moving_to }));
        self.count_preempting(account, &bundle, 1);
        self.moves.marked.extend(self.tasks[id].moving_to().map(|_| id));
        self.timers.insert((kill_at, Timer::Victim(id)));
        self.recent_preemptions.push_back(self.now);
        self.announce(id, TaskReason::Preempted, warning);
    }

    /// Takes the mark off a task that is spared or is ending.
    pub(super) fn unmark_victim(&mut self, id: TaskId) {
        let task = &self.tasks[id];
        let Some(kill_at) = task.preemption.as_ref().map(|it| it.kill_at) else { return };
        let (account, bundle) = (task.account, task.bundle.clone());
        *self.tasks.live.edit(id, |task| &mut task.preemption) = None;
        self.count_preempting(account, &bundle, -1);
        self.moves.marked.remove(&id);
        self.cancel(Some(kill_at), Timer::Victim(id));
    }

    pub(crate) fn end_grace(&mut self, id: TaskId) {
        // What has been freed since the last round may be enough.
        self.settle();
        match self.tasks.get(id) {
            Some(task) if task.preemption.is_none() || task.kill.is_some() => {}
            Some(task) if self.is_needed(id, task.agent) => self.evict(id, TaskReason::Preempted),
            Some(_) => self.spare(id),
            None => {}
        }
    }

    /// Whether it holds something that placeholders lack, even once the other victims whose time is up have ended.
    /// A task that is being moved has to go for as long as there is room for it at the other end.
    fn is_needed(&self, id: TaskId, agent: AgentId) -> bool {
        if let Some(to) = self.tasks[id].moving_to() {
            return self.agents_by_id.get(to).is_some_and(|&to| self.check_move(id, to).is_ok());
        }
        let agent = &self.agents[agent];
        let preempting = agent.details.placeholders.iter().filter(|&&it| self.placeholders[it].preempts);
        let mut missing: Amounts = preempting.clone().flat_map(|&placeholder| self.missing(placeholder)).collect();
        let roles = preempting.map(|&it| self.accounts[self.requests[self.placeholders[it].request].account].role);
        let others = agent.tasks.values().filter(|&&it| it != id).map(|&it| &self.tasks[it]);
        let dying = others
            .filter(|task| task.preemption.as_ref().is_some_and(|it| task.kill.is_some() || it.kill_at <= self.now));
        for task in dying {
            // Another role's reservation is of no help, and shares of GPUs may be on different devices.
            for (resource, _) in missing.clone().iter() {
                let usable = roles.clone().map(|role| self.draw_for(role).usable(&task.bundle, resource));
                let (usable, form) = (usable.min().unwrap_or(0), self.catalog.resource(resource).form);
                missing[resource] -= if form == Form::Devices { usable - usable % UNIT } else { usable };
            }
        }
        self.tasks[id].bundle.iter().any(|lot| missing[lot.resource] > 0)
    }

    /// Spares an agent's victims if no placeholder there waits for them any more.
    pub(crate) fn spare_needless_victims(&mut self, agent: AgentId) {
        let agent = &self.agents[agent];
        if !agent.details.placeholders.iter().map(|&it| &self.placeholders[it]).any(|it| it.preempts && !*it.is_full) {
            let is_marked = |&&id: &&TaskId| {
                let task = &self.tasks[id];
                task.preemption.is_some() && task.kill.is_none() && task.moving_to().is_none()
            };
            sorted(agent.tasks.values().filter(is_marked)).into_iter().for_each(|id| self.spare(id));
        }
    }

    pub(crate) fn spare(&mut self, id: TaskId) {
        self.unmark_victim(id);
        self.announce(id, TaskReason::Spared, "it is no longer to be preempted".to_owned());
    }

    /// Tells whoever follows a task something that does not change its state.
    pub(super) fn announce(&mut self, id: TaskId, reason: TaskReason, message: String) {
        let task = &self.tasks[id];
        let status = TaskStatus { reason: Some(reason), ..TaskStatus::of(&task.launch, *task.state, message) };
        self.effects.push(Effect::TaskChanged(task.info_with(&status)));
        self.effects.extend(self.has_listener(id).then_some(Effect::Status(status)));
    }
}
