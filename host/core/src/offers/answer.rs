//! A framework's answers to offers.

use std::sync::Arc;
use std::time::Duration;

use apportion_abi::{AccountId, AgentId, OfferId};
use apportion_types::{Command, GPUS, OperationState, Resources, TaskReason, TaskState, check_id, check_label};
use rustc_hash::{FxHashMap, FxHashSet};

use super::OfferEvent;
use crate::filters::Refused;
use crate::frameworks::FrameworkId;
use crate::ledger::{Bundle, Draw, Held, Tally, check_gpu_amount};
use crate::requests::Origin;
use crate::tasks::NewTask;
use crate::volumes::check_mounts;
use crate::{Cluster, DrawOrder, Effect, Error, OperationSpec, OperationStatus, TaskStatus};

/// A task that a framework wants to launch.
#[derive(Debug, Clone, Default)]
pub struct TaskSpec {
    pub id: String,
    pub name: String,
    pub resources: Resources,
    pub command: Command,
}

#[derive(Debug, Clone)]
pub enum Step {
    Launch(TaskSpec),
    Apply(OperationSpec),
}

#[derive(Debug, Clone, Default)]
pub struct Accept {
    /// For one agent and one role.
    pub offers: Vec<String>,
    /// Each sees what the earlier ones have made.
    pub steps: Vec<Step>,
    /// How long to filter what the steps leave. The default is five seconds.
    pub refuse_for: Option<Duration>,
    pub order: DrawOrder,
}

/// Why a task was not launched.
type Unlaunched = (TaskState, Option<TaskReason>, String);

impl TaskSpec {
    fn check(&self) -> Result<(), Error> {
        check_id(&self.id).map_err(|error| error.at("task id"))?;
        check_label(&self.name).map_err(|error| error.at("name"))?;
        self.command.check()?;
        check_mounts(&self.command, &self.resources)?;
        if self.resources.iter().all(|entry| entry.terms.is_shared()) {
            return Err(Error::Invalid("a task must use some of at least one resource".to_owned()));
        }
        let is_also_firm = |name: &str| self.resources.iter().any(|it| it.name == name && !it.terms.revocable);
        if let Some(entry) = self.resources.iter().find(|entry| entry.terms.revocable && is_also_firm(&entry.name)) {
            return Err(Error::Invalid(format!("a task's {} must be all revocable or not at all", entry.name)));
        }
        let gpus = self.resources.iter().filter(|entry| entry.name == GPUS).map(|entry| entry.value.quantity());
        gpus.chain(self.resources.quantities().get(GPUS)).try_for_each(check_gpu_amount)
    }
}

impl Cluster {
    /// Takes steps on offers, and declines what they leave. Each step that cannot be taken gets a status
    /// that says why, and does not hold up the others.
    pub fn accept(&mut self, framework: &str, accept: Accept) -> Result<(), Error> {
        let framework = self.frameworks.caller(framework)?;
        let (offers, problem) = self.find_offers(framework, &accept.offers);
        if let Some(problem) = problem {
            // The pause keeps a framework that repeats its mistake from spinning.
            self.decline_offers(offers, if accept.steps.is_empty() { accept.refuse_for } else { Some(Duration::ZERO) });
            accept.steps.iter().for_each(|step| self.drop_step(framework, step, &problem));
            return Ok(());
        }

        let (account, agent) = (self.offers[offers[0]].account, self.offers[offers[0]].agent);
        let has_open_offer = offers.iter().any(|&offer| self.offers[offer].request.is_none());
        let mut requests: Vec<_> = offers.iter().rev().filter_map(|&offer| self.offers[offer].request).collect();
        let (mut left, mut produced) = (Bundle::default(), FxHashSet::default());
        for offer in offers {
            left.merge(self.close_offer(offer, OfferEvent::Accepted(accept.steps.len())).bundle);
        }

        let (mut was_useful, shared) = (false, self.shared_on(agent));
        for step in accept.steps {
            match step {
                Step::Launch(task) => match self.draw_task(account, agent, &mut left, &task, accept.order) {
                    Err(refusal) => self.refuse_launch(framework, &task.id, refusal),
                    Ok(bundle) => {
                        let served = requests.pop();
                        let origin = served.map(|request| self.requests[request].origin).unwrap_or_default();
                        self.launch_own(account, agent, bundle, task, origin);
                        served.into_iter().for_each(|request| self.count_launch(request));
                        was_useful = true;
                    }
                },
                Step::Apply(spec) => match self.apply_to_offer(account, agent, &mut left, &spec) {
                    Err(error) => self.refuse_operation(framework, &spec.id, OperationState::Error, error.to_string()),
                    Ok(output) => {
                        produced.extend(output.iter().map(|lot| lot.pool));
                        left.merge(output);
                        was_useful = true;
                    }
                },
            }
        }

        let duration = self.refusal_time(account, accept.refuse_for, was_useful);
        for &request in &requests {
            self.add_filter(account, agent, Refused::Request(request), duration);
        }
        // What an operation has made is to be offered at once.
        if has_open_offer && shared == self.shared_on(agent) {
            let refused = left.filtered(|lot| !produced.contains(&lot.pool));
            self.add_filter(account, agent, Refused::Resources(refused), duration);
        }
        self.free(agent, left);
        requests.into_iter().for_each(|request| self.keep_gang_whole(request));
        Ok(())
    }

    /// Gives offers back. Those that are not outstanding, or are another framework's, are skipped.
    pub fn decline(&mut self, framework: &str, offers: &[String], refuse_for: Option<Duration>) -> Result<(), Error> {
        let (offers, _) = self.find_offers(self.frameworks.caller(framework)?, offers);
        self.decline_offers(offers, refuse_for);
        Ok(())
    }

    fn decline_offers(&mut self, offers: Vec<OfferId>, refuse_for: Option<Duration>) {
        let (mut durations, mut requests) = (FxHashMap::default(), Vec::new());
        for id in offers {
            let account = self.offers[id].account;
            let duration = *durations.entry(account).or_insert_with(|| self.refusal_time(account, refuse_for, false));
            let offer = self.close_offer(id, OfferEvent::Declined(duration));
            requests.extend(offer.request);
            self.give_back(offer, duration);
        }
        requests.into_iter().for_each(|request| self.keep_gang_whole(request));
    }

    /// The framework's own outstanding offers among `names`, and why they cannot be accepted together.
    fn find_offers(&mut self, framework: FrameworkId, names: &[String]) -> (Vec<OfferId>, Option<String>) {
        let (mut offers, mut seen) = (Vec::with_capacity(names.len()), FxHashSet::default());
        let mut problem = names.is_empty().then(|| "no offer is named".to_owned());
        let (caller, mut unknown) = (self.frameworks[framework].id.clone(), Vec::new());
        for name in names {
            let own = self.find_offer(name).filter(|&id| self.accounts[self.offers[id].account].framework == framework);
            let wrong = match own {
                None => {
                    unknown.push(name.clone());
                    self.record_late_answer(&caller, name)
                }
                Some(id) if !seen.insert(id) => "is named twice".to_owned(),
                Some(id) => {
                    offers.push(id);
                    let (first, this) = (&self.offers[offers[0]], &self.offers[id]);
                    if (first.account, first.agent) == (this.account, this.agent) {
                        continue;
                    }
                    "is for another agent or role than the first".to_owned()
                }
            };
            problem.get_or_insert_with(|| format!("the offer {name:?} {wrong}"));
        }
        if !unknown.is_empty() {
            self.unknown_offers += unknown.len() as u64;
            self.effects.push(Effect::UnknownOffers { framework: caller, offers: unknown });
        }
        (offers, problem)
    }

    fn draw_task(
        &self,
        id: AccountId,
        agent: AgentId,
        from: &mut Bundle,
        task: &TaskSpec,
        order: DrawOrder,
    ) -> Result<Bundle, Unlaunched> {
        let invalid = |cause: String| (TaskState::Error, None, cause);
        task.check().map_err(|error| invalid(error.to_string()))?;
        let account = &self.accounts[id];
        if self.frameworks[account.framework].has_task_id(&task.id) {
            return Err(invalid("this task id is in use, or its last update is not acknowledged".to_owned()));
        }
        for volume in task.resources.iter().filter(|entry| entry.terms.is_shared()) {
            if !account.shared_aware
                || self.shared_for(agent, &self.roles[account.role].name, |it| it == volume).is_empty()
            {
                return Err(invalid(format!("it asked for {volume}, which the offer does not have")));
            }
        }
        let draw = Draw { order, ..self.draw_for(account.role) };
        let bundle = draw.resources(from, &task.resources).map_err(|short| invalid(format!("it {short}")))?;
        // The limit may have fallen since the offer was made, and the reclaimer may not have acted.
        if let Some((role, resource)) = self.broken_limit(account.role, &bundle, Tally::committed) {
            from.merge(bundle);
            return Err((
                TaskState::Dropped,
                Some(TaskReason::OverLimit),
                self.limit_cause(role, resource).to_string(),
            ));
        }
        Ok(bundle)
    }

    fn launch_own(&mut self, account: AccountId, agent: AgentId, bundle: Bundle, task: TaskSpec, origin: Origin) {
        self.book(account, &bundle, Held::Used);
        let shared = task.resources.filtered(|entry| entry.terms.is_shared());
        let (id, name, command) = (task.id.into(), task.name.into(), Arc::new(task.command));
        self.launch(NewTask { account, agent, bundle, shared, id, name, command, origin, job: None });
    }

    fn drop_step(&mut self, framework: FrameworkId, step: &Step, problem: &str) {
        match step {
            Step::Launch(task) => {
                let refusal = (TaskState::Dropped, Some(TaskReason::InvalidOffer), problem.to_owned());
                self.refuse_launch(framework, &task.id, refusal);
            }
            Step::Apply(spec) => {
                self.refuse_operation(framework, &spec.id, OperationState::Dropped, problem.to_owned())
            }
        }
    }

    fn refuse_launch(&mut self, framework: FrameworkId, task: &str, (state, reason, message): Unlaunched) {
        let status = TaskStatus::from_master(self.frameworks[framework].id.clone(), task.into(), state, message);
        self.effects.push(Effect::Status(TaskStatus { reason, ..status }));
    }

    fn refuse_operation(&mut self, framework: FrameworkId, id: &str, state: OperationState, message: String) {
        let status = OperationStatus::from_master(self.frameworks[framework].id.clone(), id, state, message);
        self.effects.push(Effect::OperationStatus(status));
    }
}
