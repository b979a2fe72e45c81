//! Shaped demand: some tasks of one size.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use apportion_abi::{AccountId, AgentId, FilterId, RequestId, ResourceId, SelectorId, ShapeId};
use apportion_types::{Constraint, GPUS, Quantities, Role, check_id};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::arena::Arena;
use crate::ledger::{Bundle, Held, check_gpu_amount, revocable_name};
use crate::placeholders::Holding;
use crate::round::Reason;
use crate::selectors::Conditions;
use crate::tracking::{AMOUNTS, AVOIDED, INFO, Tracked};
use crate::{Cluster, Error, JobSpec, OfferKey, RescindCause, Time};

/// A number of tasks of one size.
#[derive(Debug, Clone, Default)]
pub struct Demand {
    pub role: Role,
    /// What each task needs. For a range or set resource, it is the number of items.
    pub size: Quantities,
    pub count: u32,
    /// Orders the demand of one framework in one role, highest first.
    pub priority: i32,
    pub constraints: Vec<Constraint>,
    pub estimate: Option<Duration>,
    /// Whether all the tasks must start at once.
    pub gang: bool,
    /// The names in `size` that are to come from revocable resources.
    pub revocable: BTreeSet<String>,
}

impl Demand {
    /// The most tasks that one job or request may ask for.
    pub const MAX_COUNT: u32 = 1_000_000;

    pub(crate) fn check_count(count: u32) -> Result<(), Error> {
        if !(1..=Self::MAX_COUNT).contains(&count) {
            return Err(Error::Invalid(format!("count: {count} is not from 1 to {}", Self::MAX_COUNT)));
        }
        Ok(())
    }
}

pub(crate) type Size = Vec<(ResourceId, i64)>;

/// Bundles that are booked for tasks which are about to start.
pub(crate) type Claimed = SmallVec<[(AgentId, Bundle); 1]>;

#[derive(Debug)]
pub(crate) struct Shape {
    pub(crate) size: Size,
    pub(crate) selector: Option<SelectorId>,
    pub(crate) reason: Option<Reason>,
    requests: u32,
}

#[derive(Debug, Default)]
pub(crate) struct Shapes {
    pub(crate) all: Arena<ShapeId, Shape>,
    by_needs: FxHashMap<(Size, Option<SelectorId>), ShapeId>,
}

/// The part of a [`Demand`] that has been checked and turned into ids.
pub(crate) struct Needs {
    size: Size,
    pub(crate) conditions: Conditions,
}

#[derive(Debug, Clone)]
pub(crate) enum Owner {
    /// A job's tasks are launched as soon as they are placed.
    Job(u64),
    /// A framework, which has given the request this id, gets an offer for each task.
    Framework(Arc<str>),
    /// A job that is only being previewed, or a task that may be moved. It is never served.
    Trial(Arc<JobSpec>),
}

/// How a task came to be, as far as policies care.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Origin {
    /// The request's serial, or 0 if the task came from open demand.
    pub(crate) serial: u64,
    pub(crate) priority: i32,
    pub(crate) estimate: Duration,
    pub(crate) gang: bool,
}

/// It lasts while any of its tasks is waiting, held for or offered.
#[derive(Debug)]
pub(crate) struct Request {
    pub(crate) account: AccountId,
    pub(crate) shape: ShapeId,
    pub(crate) waiting: Tracked<u32, AMOUNTS>,
    pub(crate) offered: u32,
    /// Whether a framework has launched any of its tasks.
    pub(crate) has_launched: bool,
    /// Whether placing it changes where other work may go.
    pub(crate) is_entangled: bool,
    pub(crate) holding: Option<Box<Holding>>,
    /// When it may have placeholders again, after the last ones have timed out.
    pub(crate) may_hold_from: Tracked<Time, AMOUNTS>,
    pub(crate) owner: Owner,
    pub(crate) origin: Origin,
    pub(crate) arrived_at: Time,
    /// The last round that had begun when it arrived.
    pub(crate) arrived_after_round: u64,
    pub(crate) filters: Tracked<Vec<FilterId>, AVOIDED>,
    /// Why the reclaimer takes nothing back for it.
    pub(crate) not_preempting: Option<Reason>,
    pub(crate) reason: Option<Reason>,
}

pub(crate) type Requests = Arena<RequestId, Request, { INFO | AMOUNTS }>;

impl Requests {
    #[inline]
    pub(crate) fn waiting_mut(&mut self, id: RequestId) -> &mut u32 {
        self.edit(id, |request| &mut request.waiting)
    }
}

impl Request {
    /// How many of its tasks have been neither launched nor offered.
    pub(crate) fn unserved(&self) -> u64 {
        u64::from(*self.waiting + self.full_placeholders())
    }

    #[inline]
    pub(crate) fn state_when_served(&self) -> Held {
        if matches!(self.owner, Owner::Job(_)) { Held::Used } else { Held::Offered }
    }
}

impl Cluster {
    /// Asks for an offer of exactly the right size for each task.
    pub fn request(&mut self, framework: &str, id: &str, demand: &Demand) -> Result<(), Error> {
        let framework = self.frameworks.caller(framework)?;
        let account = self.subscribed_account(framework, &demand.role)?;
        check_id(id).map_err(|error| error.at("request id"))?;
        if self.frameworks[framework].requests.contains_key(id) {
            return Err(Error::Conflict(format!("the request {id:?} is still being served")));
        }
        Demand::check_count(demand.count)?;
        self.check_footprint([], self.frameworks[framework].requests.len() + 1)?;
        let (needs, id) = (self.needs_of(demand)?, Arc::<str>::from(id));
        let (priority, estimate) = (demand.priority, demand.estimate.unwrap_or_default());
        let origin = Origin { serial: self.next_arrival(), priority, estimate, gang: demand.gang };
        let request = self.add_request(account, Owner::Framework(id.clone()), demand.count, needs, origin);
        self.frameworks[framework].requests.insert(id, request);
        Ok(())
    }

    /// Cancels what is left of a request, and rescinds its offers.
    pub fn withdraw(&mut self, framework: &str, id: &str) -> Result<(), Error> {
        let request = self.frameworks[self.frameworks.caller(framework)?].requests.get(id).copied();
        let request = request.ok_or_else(|| Error::NotFound(format!("there is no unserved request {id:?}")))?;
        self.cancel_request(request, &RescindCause::Withdrawn);
        Ok(())
    }

    /// Checks what each task of a demand needs.
    pub(crate) fn needs_of(&mut self, demand: &Demand) -> Result<Needs, Error> {
        check_gpu_amount(demand.size.get(GPUS).unwrap_or_default())?;
        let is_items =
            |name| self.catalog.find_resource(name).is_some_and(|id| self.catalog.resource(id).form.is_items());
        if let Some((name, amount)) = demand.size.iter().find(|&(name, amount)| !amount.is_whole() && is_items(name)) {
            return Err(Error::Invalid(format!("{name}:{amount} is not a whole number of items")));
        }
        let conditions = Conditions::new(&demand.constraints, true)?;
        if let Some(name) = demand.revocable.iter().find(|name| demand.size.get(name).is_none() || *name == GPUS) {
            return Err(Error::Invalid(format!(
                "revocable: {name:?} is not in the task's size, or cannot be revocable"
            )));
        }
        let name = |name: &str| if demand.revocable.contains(name) { revocable_name(name) } else { name.to_owned() };
        let mut size = self.intern_amounts(&demand.size.iter().map(|(it, amount)| (name(it), amount)).collect())?;
        size.retain(|&(_, amount)| amount > 0);
        size.sort_unstable();
        if size.is_empty() {
            return Err(Error::Invalid("a task must ask for some of at least one resource".to_owned()));
        }
        Ok(Needs { size, conditions })
    }

    /// The next place among arrivals.
    pub fn next_arrival(&mut self) -> u64 {
        self.serials.request += 1;
        self.serials.request
    }

    pub(crate) fn add_request(
        &mut self,
        account: AccountId,
        owner: Owner,
        count: u32,
        needs: Needs,
        origin: Origin,
    ) -> RequestId {
        let shape = self.acquire_shape(needs);
        self.accounts[account].requests += 1;
        self.requests.insert(Request {
            account,
            shape,
            waiting: count.into(),
            offered: 0,
            has_launched: false,
            is_entangled: false,
            holding: None,
            may_hold_from: Time::default().into(),
            owner,
            origin,
            arrived_at: self.now,
            arrived_after_round: self.serials.round,
            filters: Vec::new().into(),
            reason: None,
            not_preempting: None,
        })
    }

    fn acquire_shape(&mut self, needs: Needs) -> ShapeId {
        let selector = self.acquire_selector(&needs.conditions);
        let id = *self.shapes.by_needs.entry((needs.size, selector)).or_insert_with_key(|(size, _)| {
            self.shapes.all.insert(Shape { size: size.clone(), selector, reason: None, requests: 0 })
        });
        self.shapes.all[id].requests += 1;
        id
    }

    fn release_shape(&mut self, id: ShapeId) {
        let shape = &mut self.shapes.all[id];
        shape.requests -= 1;
        self.selectors.release(shape.selector);
        if shape.requests == 0 {
            let shape = self.shapes.all.remove(id);
            self.shapes.by_needs.remove(&(shape.size, shape.selector));
        }
    }

    pub(crate) fn cancel_request(&mut self, id: RequestId, cause: &RescindCause) {
        self.rescind_offers_to(id, cause);
        self.release_placeholders(id);
        *self.requests.waiting_mut(id) = 0;
        self.prune_request(id);
    }

    /// Has a job's request ask for `count` tasks from now on.
    pub(crate) fn resize_request(&mut self, id: RequestId, count: u32) {
        if count == 0 {
            self.cancel_request(id, &RescindCause::Withdrawn);
        } else if self.requests[id].unserved() != u64::from(count) {
            if self.requests[id].full_placeholders() > count {
                self.release_placeholders(id);
            }
            *self.requests.waiting_mut(id) = count - self.requests[id].full_placeholders();
            self.prune_request(id);
        }
    }

    /// Launches or offers waiting tasks on bundles that are booked for them already.
    #[inline]
    pub(crate) fn start_tasks(&mut self, id: RequestId, mut claimed: Claimed, offers: &mut Vec<OfferKey>) {
        let Request { account, shape, origin: Origin { gang, .. }, .. } = self.requests[id];
        if let (Owner::Job(job), true) = (&self.requests[id].owner, gang) {
            self.arrange_gang(*job, id, &mut claimed);
        }
        self.shapes.all[shape].reason = None;
        self.accounts[account].line_reasons.remove(&shape);
        for (agent, bundle) in claimed {
            self.count_grant(account);
            *self.requests.waiting_mut(id) -= 1;
            let request = &mut self.requests[id];
            request.reason = None;
            match request.owner {
                Owner::Job(job) => self.launch_job_task(job, id, agent, bundle),
                Owner::Framework(_) | Owner::Trial(_) => {
                    request.offered += 1;
                    offers.push(self.open_offer(account, agent, Some(id), bundle));
                }
            }
        }
        self.prune_request(id);
    }

    /// A framework has launched a task on one of the request's offers, which has been closed.
    pub(crate) fn count_launch(&mut self, id: RequestId) {
        *self.requests.waiting_mut(id) -= 1;
        self.requests[id].has_launched = true;
        self.prune_request(id);
    }

    /// Drops the placeholders that the request has no use for, and removes it if it has been served.
    #[inline]
    fn prune_request(&mut self, id: RequestId) {
        self.drop_surplus_placeholders(id);
        let request = &self.requests[id];
        if *request.waiting == 0 && request.offered == 0 && request.full_placeholders() == 0 {
            self.remove_request(id);
        }
    }

    fn remove_request(&mut self, id: RequestId) {
        for filter in self.requests[id].filters.clone() {
            self.remove_filter(filter);
        }
        let request = self.requests.remove(id);
        self.release_shape(request.shape);
        match &request.owner {
            Owner::Job(job) => self.jobs[*job].forget_request(id),
            Owner::Framework(name) => {
                self.frameworks[self.accounts[request.account].framework].requests.remove(name);
            }
            Owner::Trial(_) => {}
        }
        let account = &mut self.accounts[request.account];
        account.requests -= 1;
        if account.requests == 0 {
            account.line_reasons = FxHashMap::default();
        }
        // A round that is under way may be placing it, and counting that against the account.
        self.restate_usage(request.account);
        self.prune_account(request.account);
    }
}
