//! An agent's total, and how it changes.
//!
//! The agent has the last word on what it has. The master runs ahead of it only by the operations that
//! take no time and are still on their way, and it never adds the outcome of an operation to a total. So
//! nothing can be counted twice, in whatever order statuses and totals arrive.

use apportion_abi::{AgentId, OfferId, PlaceholderId, TaskId, UNIT};
use apportion_types::{GPUS, Quantity, Resource, Resources, TaskState, Terms, Value};

use crate::filters::Refused;
use crate::ledger::{Bundle, Lot};
use crate::tasks::Loss;
use crate::{Cluster, Error, KnownOperation, KnownTask, RescindCause};

/// What an agent has.
#[derive(Debug, Clone, Default)]
pub struct Report {
    /// Rises with each report of one incarnation.
    pub version: u64,
    /// Revocable resources included, and after every operation that has finished.
    pub total: Resources,
    /// The highest operation number that the agent has received.
    pub last_operation: u64,
    /// At least those whose state has changed since the last report.
    pub operations: Vec<KnownOperation>,
    /// Why it cannot start tasks, if it cannot.
    pub problem: Option<String>,
    /// The problem is that the agent is stopping in good order.
    pub is_stopping: bool,
}

#[derive(Debug)]
pub(crate) struct SharedVolume {
    pub(crate) lot: Lot,
    pub(crate) terms: Terms,
    /// Offers with a higher serial list it.
    pub(crate) after_offer: u64,
}

#[derive(Clone, Copy)]
enum Holder {
    Task(TaskId),
    Operation(u64),
    Placeholder(PlaceholderId),
    Offer(OfferId),
}

impl Report {
    pub(super) fn check(&self) -> Result<(), Error> {
        // Numbers are counted up from it.
        if self.last_operation > u64::MAX / 2 {
            return Err(Error::Invalid(format!("last_operation: {} is out of range", self.last_operation)));
        }
        self.operations.iter().try_for_each(|operation| operation.check(self.last_operation))
    }
}

impl Cluster {
    /// Takes a report from an agent. It may be repeated, or be overtaken by a newer one.
    pub fn report(&mut self, agent: &str, report: Report) -> Result<(), Error> {
        let id = self.find_agent(agent)?;
        report.check()?;
        self.admit_total(&report.total, &Bundle::clone(&self.agents[id].details.total))?;
        let details = &self.agents[id].details;
        if !self.catalog.can_succeed(&details.total, &report.total) {
            return Err(Error::Invalid("resources: GPUs and the forms of resources cannot change in a session".into()));
        }
        let is_newest = report.version > details.version;
        report.operations.into_iter().for_each(|operation| self.update_operation(id, operation));
        if is_newest {
            self.agents[id].details.version = report.version;
            let total = self.with_operations_in_flight(id, report.total, report.last_operation);
            self.set_total(id, total, &[]);
            self.report_problem(id, report.problem, report.is_stopping);
        }
        Ok(())
    }

    /// Lets the total follow a lower estimate down, as far as tasks have ended.
    pub(super) fn shrink_overdraft(&mut self, id: AgentId) {
        let details = &self.agents[id].details;
        let Some(estimate) = &details.overdrawn_estimate else { return };
        let firm = self.catalog.resources_of(&details.total).filtered(|entry| !entry.terms.revocable);
        if let Ok(total) = firm.convert(&Resources::default(), estimate) {
            self.set_total(id, total, &[]);
        }
    }

    /// Makes `total` the agent's, and ends whatever holds something that is not in it. `arriving` are
    /// tasks that are about to be adopted.
    pub(crate) fn set_total(&mut self, id: AgentId, mut total: Resources, arriving: &[KnownTask]) {
        let arriving: Vec<_> = arriving.iter().filter(|task| !task.state.is_terminal()).collect();
        let estimate = total.filtered(|entry| entry.terms.revocable);
        let is_overdrawn = self.cover_revocable_tasks(id, &mut total, &arriving);
        self.agents[id].details.overdrawn_estimate = is_overdrawn.then_some(estimate);
        self.agents[id].is_watched |= is_overdrawn;

        let devices = self.device_wishes(id, &total, &arriving);
        let total = self.catalog.intern(&total, &devices, &mut self.roles);
        if total == *self.agents[id].details.total {
            return;
        }
        self.catalog.add_total(&total, &mut self.roles);
        let ordinary = total.filtered(|lot| !self.catalog.is_shared(lot.pool));
        self.rescind_offers_of_lost_volumes(id, &total);
        // Ending one holder can end others, so what is left is known only once all fit.
        *self.agents.free_mut(id) = loop {
            let (left, misfits) = self.fit_holders(id, ordinary.clone());
            if misfits.is_empty() {
                break left;
            }
            misfits.into_iter().for_each(|holder| self.end_misfit(id, holder));
        };
        self.swap_total(id, total);
    }

    /// Raises the revocable part of `total` to what tasks use of it, since a lower estimate kills nothing.
    fn cover_revocable_tasks(&self, id: AgentId, total: &mut Resources, arriving: &[&KnownTask]) -> bool {
        let own = self.agents[id].tasks.values().map(|&task| &self.tasks[task].launch.resources);
        let mut used = Resources::default();
        for entry in own.chain(arriving.iter().map(|task| &task.resources)).flatten().filter(|it| it.terms.revocable) {
            // What cannot be added is not covered, and its task does not fit.
            let _ = used.add(entry.clone());
        }
        let mut is_overdrawn = false;
        for entry in &used {
            let reported = total.iter().find(|it| (&it.name, &it.terms) == (&entry.name, &entry.terms));
            let short =
                entry.value.quantity().saturating_sub(reported.map_or(Quantity::ZERO, |it| it.value.quantity()));
            let more = Resource::new(&entry.name, Value::Scalar(short)).on(entry.terms.clone());
            is_overdrawn |= short > Quantity::ZERO && total.add(more).is_ok();
        }
        is_overdrawn
    }

    /// GPUs keep the terms on which tasks use them, and else those that they had.
    fn device_wishes(&self, id: AgentId, total: &Resources, arriving: &[&KnownTask]) -> Vec<(u32, Option<Terms>)> {
        let agent = &self.agents[id];
        if !agent.has_gpus {
            return Vec::new();
        }
        let wishes_of = |bundle| {
            self.catalog.gpus_of(bundle).map(|(pool, it)| (it.device, Some(self.catalog.pools[pool].terms.clone())))
        };
        let mut wishes = Vec::new();
        for task in arriving {
            let entries = task.resources.iter().filter(|entry| entry.name == GPUS);
            let devices = |it: &Resource| it.value.quantity().thousandths().unsigned_abs().div_ceil(UNIT as u64);
            let terms = entries.flat_map(|it| std::iter::repeat_n(&it.terms, devices(it) as usize));
            wishes.extend(task.gpus.iter().zip(terms).map(|(share, terms)| (share.device, Some(terms.clone()))));
        }
        wishes.extend(self.holders(id).into_iter().flat_map(|(_, bundle)| wishes_of(bundle)));
        wishes.extend(wishes_of(&agent.details.total));
        let count = (total.quantities().get(GPUS).unwrap_or_default().thousandths() / UNIT) as u32;
        wishes.retain(|&(device, _)| device < count);
        wishes.extend((0..count).map(|device| (device, None)));
        wishes
    }

    /// Holders with the best right to stay come first.
    fn holders(&self, id: AgentId) -> Vec<(Holder, &Bundle)> {
        let agent = &self.agents[id];
        let mut tasks: Vec<_> = agent.tasks.values().copied().collect();
        tasks.sort_unstable_by_key(|&task| (*self.tasks[task].state == TaskState::Staging, self.tasks[task].launch.id));
        let mut offers = agent.offers.to_vec();
        offers.sort_unstable_by_key(|&offer| self.offers[offer].serial);

        let mut holders: Vec<_> = tasks.into_iter().map(|it| (Holder::Task(it), &*self.tasks[it].bundle)).collect();
        holders.extend(agent.details.operations.iter().map(|(&number, it)| (Holder::Operation(number), &it.input)));
        let placeholders = agent.details.placeholders.iter();
        holders.extend(placeholders.map(|&it| (Holder::Placeholder(it), &*self.placeholders[it].bundle)));
        holders.extend(offers.into_iter().map(|it| (Holder::Offer(it), &self.offers[it].bundle)));
        holders
    }

    /// What is left of `room` after the holders that fit in it, and those that do not.
    fn fit_holders(&self, id: AgentId, mut room: Bundle) -> (Bundle, Vec<Holder>) {
        let mut fits = |bundle: &Bundle| {
            let is_whole = |lot: &Lot| {
                !self.catalog.pools[lot.pool].terms.is_indivisible() || room.lot(lot.pool).is_some_and(|it| it == lot)
            };
            bundle.iter().all(is_whole) && room.remove(bundle)
        };
        let misfits = self.holders(id).into_iter().filter(|(_, bundle)| !fits(bundle)).map(|(holder, _)| holder);
        let misfits = misfits.collect();
        (room, misfits)
    }

    fn end_misfit(&mut self, agent: AgentId, holder: Holder) {
        match holder {
            Holder::Task(task) if self.tasks[task].launch.job().is_some() => self.evict_misfit(task),
            Holder::Task(task) => {
                // Its agent refuses such a launch, and the kill is there in case it has not.
                self.kill(task);
                self.lose_task(
                    task,
                    Loss::new(TaskState::Lost, "its agent does not have the resources that it was given"),
                );
            }
            // The total already shows its outcome, and its status is still on its way.
            Holder::Operation(number) => self.release_input(agent, number),
            Holder::Placeholder(placeholder) => self.give_up_placeholder(placeholder),
            Holder::Offer(offer) => self.rescind(offer, RescindCause::ResourcesChanged),
        }
    }

    /// Replaces `input`, which the caller has taken out of the agent's books, with `produced`. Returns
    /// that, shared volumes aside, for the caller to put back.
    pub(crate) fn convert(&mut self, id: AgentId, input: &Bundle, produced: &Resources) -> Bundle {
        let devices: Vec<_> = self.catalog.gpus_of(input).map(|(_, share)| (share.device, None)).collect();
        let output = self.catalog.intern(produced, &devices, &mut self.roles);
        let mut total = self.agents[id].details.total.clone();
        assert!(total.remove(input), "whatever is on an agent is part of its total");
        total.merge(output.clone());
        self.catalog.add_total(&total, &mut self.roles);
        self.rescind_offers_of_lost_volumes(id, &total);
        self.swap_total(id, total);
        output.filtered(|lot| !self.catalog.is_shared(lot.pool))
    }

    fn rescind_offers_of_lost_volumes(&mut self, id: AgentId, total: &Bundle) {
        let lists_one = |&offer: &OfferId| self.shared_in(offer).any(|lot| total.lot(lot.pool) != Some(lot));
        for offer in self.agents[id].offers.iter().copied().filter(lists_one).collect::<Vec<_>>() {
            self.rescind(offer, RescindCause::ResourcesChanged);
        }
    }

    /// Returns whether any is new.
    fn list_shared_volumes(&mut self, id: AgentId, total: &Bundle) -> bool {
        let (agent, listed) = (&mut self.agents[id], total.filtered(|lot| self.catalog.is_shared(lot.pool)));
        if listed.is_empty() && agent.details.shared.is_empty() {
            return false;
        }
        let shared = &mut agent.details.shared;
        shared.retain(|volume| listed.lot(volume.lot.pool) == Some(&volume.lot));
        let kept = shared.len();
        for lot in listed.iter() {
            if !shared[..kept].iter().any(|volume| volume.lot.pool == lot.pool) {
                let terms = self.catalog.pools[lot.pool].terms.clone();
                shared.push(SharedVolume { lot: lot.clone(), terms, after_offer: self.serials.offer });
            }
        }
        self.selectors.evaluate_agent(id, agent);
        agent.details.shared.len() > kept
    }

    /// `total` is in the catalog already, and all that is held or free on the agent fits it.
    fn swap_total(&mut self, id: AgentId, total: Bundle) {
        // Filters do not cover shared volumes, and must not keep a new one from being offered.
        let has_new_volume = self.list_shared_volumes(id, &total);
        let is_outdated = |filter: &_| match &self.filters[*filter].refused {
            Refused::Resources(refused) => has_new_volume || refused.iter().any(|lot| total.lot(lot.pool).is_none()),
            Refused::Request(_) => false,
        };
        for filter in self.agents[id].filters.ids().filter(is_outdated).collect::<Vec<_>>() {
            self.remove_filter(filter);
        }
        let former = std::mem::replace(self.agents.edit(id, |agent| &mut agent.details.total), total);
        self.catalog.remove_total(&former, &mut self.roles);
        self.free(id, Bundle::default());
    }
}
