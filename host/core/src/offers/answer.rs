//! A framework's answers to offers.

use std::sync::Arc;
use std::time::Duration;

use apportion_abi::{AccountId, AgentId, OfferId};
use apportion_types::{Command, GPUS, Resources, TaskState, check_id, check_label};
use rustc_hash::FxHashMap;

use crate::filters::Refused;
use crate::frameworks::FrameworkId;
use crate::ledger::{Bundle, Draw, Held, Tally, check_gpu_amount};
use crate::requests::Origin;
use crate::tasks::NewTask;
use crate::{Cluster, DrawOrder, Effect, Error, TaskStatus};

/// A task that a framework wants to launch.
#[derive(Debug, Clone, Default)]
pub struct TaskSpec {
    pub id: String,
    pub name: String,
    pub resources: Resources,
    pub command: Command,
}

#[derive(Debug, Clone, Default)]
pub struct Accept {
    /// For one agent and one role.
    pub offers: Vec<String>,
    pub tasks: Vec<TaskSpec>,
    /// How long to filter what the tasks leave. The default is five seconds.
    pub refuse_for: Option<Duration>,
    pub order: DrawOrder,
}

/// Why a task was not launched.
type Unlaunched = (TaskState, String);

impl TaskSpec {
    fn check(&self) -> Result<(), Error> {
        check_id(&self.id).map_err(|error| error.at("task id"))?;
        check_label(&self.name).map_err(|error| error.at("name"))?;
        self.command.check()?;
        if self.resources.is_empty() {
            return Err(Error::Invalid("a task must use some of at least one resource".to_owned()));
        }
        let gpus = self.resources.iter().filter(|entry| entry.name == GPUS).map(|entry| entry.value.quantity());
        gpus.chain(self.resources.quantities().get(GPUS)).try_for_each(check_gpu_amount)
    }
}

impl Cluster {
    /// Launches tasks on offers, and declines what they leave. Each task that cannot be launched
    /// gets a status that says why, and does not hold up the others.
    pub fn accept(&mut self, framework: &str, accept: Accept) -> Result<(), Error> {
        let framework = self.frameworks.caller(framework)?;
        let (offers, problem) = self.find_offers(framework, &accept.offers);
        if let Some(problem) = problem {
            if accept.tasks.is_empty() {
                self.decline_offers(offers, accept.refuse_for);
                return Ok(());
            }
            // The pause keeps a framework that repeats its mistake from spinning.
            self.decline_offers(offers, Some(Duration::ZERO));
            for task in accept.tasks {
                self.refuse_launch(framework, &task.id, (TaskState::Dropped, problem.clone()));
            }
            return Ok(());
        }

        let (account, agent) = (self.offers[offers[0]].account, self.offers[offers[0]].agent);
        let has_open_offer = offers.iter().any(|&offer| self.offers[offer].request.is_none());
        let mut requests: Vec<_> = offers.iter().rev().filter_map(|&offer| self.offers[offer].request).collect();
        let mut left = Bundle::default();
        offers.into_iter().for_each(|offer| left.merge(self.close_offer(offer).bundle));

        let mut launched = false;
        for task in accept.tasks {
            match self.draw_task(account, &mut left, &task, accept.order) {
                Err(refusal) => self.refuse_launch(framework, &task.id, refusal),
                Ok(bundle) => {
                    let served = requests.pop();
                    let origin = served.map(|request| self.requests[request].origin).unwrap_or_default();
                    self.launch_own(account, agent, bundle, task, origin);
                    if let Some(request) = served {
                        self.requests[request].waiting -= 1;
                        self.prune_request(request);
                    }
                    launched = true;
                }
            }
        }

        let duration = self.refusal_time(account, accept.refuse_for, launched);
        for request in requests {
            self.add_filter(account, agent, Refused::Request(request), duration);
        }
        if has_open_offer {
            self.add_filter(account, agent, Refused::Resources(left.clone()), duration);
        }
        self.free(agent, left);
        Ok(())
    }

    /// Gives offers back. Those that are not outstanding, or are another framework's, are skipped.
    pub fn decline(&mut self, framework: &str, offers: &[String], refuse_for: Option<Duration>) -> Result<(), Error> {
        let (offers, _) = self.find_offers(self.frameworks.caller(framework)?, offers);
        self.decline_offers(offers, refuse_for);
        Ok(())
    }

    fn decline_offers(&mut self, offers: Vec<OfferId>, refuse_for: Option<Duration>) {
        let mut durations = FxHashMap::default();
        for id in offers {
            let offer = self.close_offer(id);
            let duration =
                *durations.entry(offer.account).or_insert_with(|| self.refusal_time(offer.account, refuse_for, false));
            let refused = offer.request.map_or_else(|| Refused::Resources(offer.bundle.clone()), Refused::Request);
            self.add_filter(offer.account, offer.agent, refused, duration);
            self.free(offer.agent, offer.bundle);
        }
    }

    /// The framework's own outstanding offers among `names`, and why they cannot be accepted together.
    fn find_offers(&self, framework: FrameworkId, names: &[String]) -> (Vec<OfferId>, Option<String>) {
        let mut offers = Vec::with_capacity(names.len());
        let mut seen = rustc_hash::FxHashSet::default();
        let mut problem = names.is_empty().then(|| "no offer is named".to_owned());
        for name in names {
            let own = self.find_offer(name).filter(|&id| self.accounts[self.offers[id].account].framework == framework);
            let wrong = match own {
                None => "is not outstanding: it was rescinded, answered already, or never this framework's",
                Some(id) if !seen.insert(id) => "is named twice",
                Some(id) => {
                    offers.push(id);
                    let (first, this) = (&self.offers[offers[0]], &self.offers[id]);
                    if (first.account, first.agent) == (this.account, this.agent) {
                        continue;
                    }
                    "is for another agent or role than the first"
                }
            };
            problem.get_or_insert_with(|| format!("the offer {name:?} {wrong}"));
        }
        (offers, problem)
    }

    fn draw_task(
        &self,
        id: AccountId,
        from: &mut Bundle,
        task: &TaskSpec,
        order: DrawOrder,
    ) -> Result<Bundle, Unlaunched> {
        let invalid = |cause: String| (TaskState::Error, cause);
        task.check().map_err(|error| invalid(error.to_string()))?;
        let account = &self.accounts[id];
        let framework = &self.frameworks[account.framework];
        if framework.tasks.contains_key(task.id.as_str()) || framework.unacknowledged.contains_key(task.id.as_str()) {
            return Err(invalid("this task id is in use, or its last update is not acknowledged".to_owned()));
        }
        let draw = Draw { catalog: &self.catalog, roles: &self.roles, role: account.role, order, devices: 0 };
        let bundle = draw.resources(from, &task.resources).map_err(|short| invalid(format!("it {short}")))?;
        // The limit may have fallen since the offer was made, and the reclaimer may not have acted.
        if let Some((role, resource)) = self.broken_limit(account.role, &bundle, Tally::committed) {
            from.merge(bundle);
            return Err((TaskState::Dropped, self.limit_cause(role, resource).to_string()));
        }
        Ok(bundle)
    }

    fn launch_own(&mut self, account: AccountId, agent: AgentId, bundle: Bundle, task: TaskSpec, origin: Origin) {
        self.book(account, &bundle, Held::Used);
        let (id, name, command) = (task.id.into(), task.name.into(), Arc::new(task.command));
        self.launch(NewTask { account, agent, bundle, id, name, command, origin, job: None });
    }

    fn refuse_launch(&mut self, framework: FrameworkId, task: &str, (state, message): Unlaunched) {
        let framework = self.frameworks[framework].id.clone();
        self.effects.push(Effect::Status(TaskStatus::from_master(framework, task.into(), state, message)));
    }
}
