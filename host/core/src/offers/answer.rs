//! A framework's answers to offers.

use std::collections::VecDeque;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use apportion_abi::OfferId;
use apportion_types::{OperationState, TaskReason, TaskState};
use rustc_hash::{FxHashMap, FxHashSet};

use super::OfferEvent;
use super::launch::{Accepted, Unlaunched};
use crate::filters::Refused;
use crate::frameworks::FrameworkId;
use crate::ledger::Bundle;
use crate::{Cluster, DrawOrder, Effect, Error, OperationSpec, OperationStatus, TaskSpec, TaskStatus};

#[derive(Debug, Clone)]
#[expect(clippy::large_enum_variant, reason = "nearly every step is a launch, which a box would only slow")]
pub enum Step {
    Launch(TaskSpec),
    /// All of these are launched or none. They share the executor of the first.
    LaunchGroup(Vec<TaskSpec>),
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
    /// With [`DrawOrder::Exact`], launches that fall short are tried again after all other steps, with
    /// [`DrawOrder::ReservedFirst`].
    pub order: DrawOrder,
}

/// The status of a task that an accept did not launch, or of an operation that it did not start.
#[derive(Debug, Clone)]
pub enum Refusal {
    Task(TaskStatus),
    Operation(OperationStatus),
}

impl Refusal {
    /// For a task that is wrong in itself.
    pub fn invalid_task(framework: &Arc<str>, id: &str, cause: impl ToString) -> Self {
        Self::Task(TaskStatus::from_master(framework.clone(), id.into(), TaskState::Error, cause.to_string()))
    }

    /// For an operation that is wrong in itself.
    pub fn invalid_operation(framework: &Arc<str>, id: &str, cause: impl ToString) -> Self {
        Self::Operation(OperationStatus::from_master(framework.clone(), id, OperationState::Error, cause.to_string()))
    }

    fn unlaunched(framework: &Arc<str>, id: &str, why: &Unlaunched) -> Self {
        match why {
            Unlaunched::Invalid(cause) | Unlaunched::Short(cause) => Self::invalid_task(framework, id, cause),
            Unlaunched::Dropped(reason, cause) => {
                let status = TaskStatus::from_master(framework.clone(), id.into(), TaskState::Dropped, cause.clone());
                Self::Task(TaskStatus { reason: Some(*reason), ..status })
            }
        }
    }
}

impl Step {
    /// The refusals of a step whose offers cannot be accepted.
    fn dropped(&self, framework: &Arc<str>, problem: &str) -> Vec<Refusal> {
        if let Self::Apply(OperationSpec { id, .. }) = self {
            let status = OperationStatus::from_master(framework.clone(), id, OperationState::Dropped, problem.into());
            return vec![Refusal::Operation(status)];
        }
        let why = Unlaunched::Dropped(TaskReason::InvalidOffer, problem.to_owned());
        self.tasks().iter().map(|task| Refusal::unlaunched(framework, &task.id, &why)).collect()
    }

    fn tasks(&self) -> &[TaskSpec] {
        match self {
            Self::Launch(task) => slice::from_ref(task),
            Self::LaunchGroup(tasks) => tasks,
            Self::Apply(_) => &[],
        }
    }
}

impl Cluster {
    /// Takes steps on offers, and declines what they leave. A step that cannot be taken does not hold up
    /// the others, and the caller must pass its refusal on to the framework.
    pub fn accept(&mut self, framework: &str, accept: Accept) -> Result<Vec<Refusal>, Error> {
        let framework = self.frameworks.caller(framework)?;
        let (caller, mut refusals) = (self.frameworks[framework].id.clone(), Vec::new());
        let (offers, problem) = self.find_offers(framework, &accept.offers);
        if let Some(problem) = problem {
            // The pause keeps a framework that repeats its mistake from spinning.
            self.decline_offers(offers, if accept.steps.is_empty() { accept.refuse_for } else { Some(Duration::ZERO) });
            return Ok(accept.steps.iter().flat_map(|step| step.dropped(&caller, &problem)).collect());
        }

        let (account, agent) = (self.offers[offers[0]].account, self.offers[offers[0]].agent);
        let has_open_offer = offers.iter().any(|&offer| self.offers[offer].request.is_none());
        let requests = offers.iter().rev().filter_map(|&offer| self.offers[offer].request).collect();
        let mut accepted = Accepted { account, agent, left: Bundle::default(), requests };
        for offer in offers {
            accepted.left.merge(self.close_offer(offer, OfferEvent::Accepted(accept.steps.len())).bundle);
        }

        let (mut was_useful, mut produced, shared) = (false, FxHashSet::default(), self.shared_on(agent));
        let mut steps: VecDeque<_> = accept.steps.iter().map(|step| (step, accept.order)).collect();
        while let Some((step, order)) = steps.pop_front() {
            match step {
                Step::Apply(spec) => match self.apply_to_offer(account, agent, &mut accepted.left, spec) {
                    Ok(output) => {
                        produced.extend(output.iter().map(|lot| lot.pool));
                        accepted.left.merge(output);
                        was_useful = true;
                    }
                    Err(error) => refusals.push(Refusal::invalid_operation(&caller, &spec.id, error)),
                },
                _ => match self.launch_together(&mut accepted, step.tasks(), order) {
                    Ok(()) => was_useful |= !step.tasks().is_empty(),
                    Err(Unlaunched::Short(_)) if order == DrawOrder::Exact => {
                        steps.push_back((step, DrawOrder::ReservedFirst))
                    }
                    Err(why) => {
                        refusals.extend(step.tasks().iter().map(|task| Refusal::unlaunched(&caller, &task.id, &why)))
                    }
                },
            }
        }

        let Accepted { left, requests, .. } = accepted;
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
        Ok(refusals)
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
}
