//! Asking the policies for room, and checking what they offer.

use std::sync::Arc;
use std::time::Duration;

use apportion_abi::AgentId;
use apportion_core::{Demand, MirroredDemand, OfferInfo, Screen, Time};
use apportion_driver::Driver;
use apportion_kubernetes::{ClassId, Objection, Size, Uid};
use apportion_types::Role;

use super::attempts::Search;
use super::gangs::GangKey;
use super::pods::Entry;
use super::{Obstacle, Scheduler};
use crate::KUBERNETES;

/// How long a pod keeps off a node that it fits only by rounding.
const AVOIDANCE: Duration = Duration::from_secs(10);

/// One of the cluster's requests. It has the name of its first pod.
pub(super) struct Ask {
    pub(super) terms: Terms,
    /// Those that have no offer yet. Only a gang has more than one.
    pub(super) pods: Vec<Uid>,
    pub(super) gang: Option<GangKey>,
}

/// What pods must share to be asked for as one.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Terms {
    pub(super) role: Role,
    pub(super) class: ClassId,
    pub(super) size: Size,
}

impl Scheduler {
    /// What to ask for on behalf of a waiting pod, or why no node would help it.
    pub(super) fn terms_of(&self, entry: &Entry, now: Time) -> Result<Terms, Obstacle> {
        if let Some((_, obstacle)) = entry.waiting().and_then(|it| it.refusal.as_ref()).filter(|it| it.0 > now) {
            return Err(obstacle.clone());
        }
        let role =
            self.settings.role_of(&entry.pod).map_err(|message| Obstacle { reason: "QueueNotAllowed", message })?;
        let class = self.placement.class_of(&entry.pod.uid);
        let class = class.map_err(|refusal| Obstacle { reason: refusal.reason(), message: refusal.to_string() })?;
        Ok(Terms { role, class, size: entry.pod.size.clone() })
    }

    pub(super) fn review_pod(&mut self, driver: &mut Driver, uid: &Uid) {
        if self.pods.get(uid).is_some_and(|entry| entry.gang.is_none()) {
            self.review_single(driver, uid);
        }
    }

    /// Has a pod that may start by itself asked for, on its present terms.
    pub(super) fn review_single(&mut self, driver: &mut Driver, uid: &Uid) {
        let Some(entry) = self.pods.get(uid).filter(|entry| entry.waiting().is_some()) else { return };
        let may_ask = self.writer.is_some() && !self.is_finishing_gangs;
        match may_ask.then(|| self.terms_of(entry, driver.cluster.now())) {
            Some(Ok(terms)) if self.asks.get(&entry.name).is_some_and(|ask| ask.terms == terms) => {}
            Some(Ok(terms)) => drop(self.ask(driver, Ask { terms, pods: vec![uid.clone()], gang: None }, false)),
            _ => self.withdraw(driver, &entry.name.clone()),
        }
    }

    /// Returns the request's id, unless the cluster cannot take it. With `has_sequel`, more is asked once it is served.
    pub(super) fn ask(&mut self, driver: &mut Driver, ask: Ask, has_sequel: bool) -> Option<Arc<str>> {
        let Entry { pod, name, arrival, .. } = &self.pods[&ask.pods[0]];
        let demand = Demand {
            role: ask.terms.role.clone(),
            size: self.settings.quantities(&ask.terms.size),
            count: ask.pods.len().try_into().unwrap_or(u32::MAX),
            priority: pod.priority,
            estimate: pod.deadline,
            gang: ask.pods.len() > 1,
            ..Demand::default()
        };
        let demand = MirroredDemand {
            demand,
            screen: self.own_screen(&ask).unwrap_or(Screen(ask.terms.class.0)),
            arrival: *arrival,
            arrived_at: Time::from_millis(pod.created_ms).min(driver.cluster.now()),
            is_entangled: has_sequel || pod.is_entangled(),
            may_hold: pod.may_preempt && self.search_of(&ask).is_none_or(Search::may_preempt),
        };
        let id = name.clone();
        if let Err(error) = driver.cluster.mirror_demand(id.clone(), demand, self.allowed_for(&ask)) {
            self.withdraw(driver, &id);
            let obstacle = Obstacle { reason: "Unsupported", message: format!("It cannot be counted: {error}.") };
            ask.pods.iter().for_each(|uid| self.pause(driver, uid, obstacle.clone()));
            return None;
        }
        self.asks.insert(id.clone(), ask);
        Some(id)
    }

    fn search_of(&self, ask: &Ask) -> Option<&Search> {
        ask.gang.as_ref().map(|key| &self.gangs[key].search)
    }

    /// A part has a screen of its own if it is on a detour, or if counting it as placed would close its node
    /// to its class. That screen follows the rules only while the part is the last.
    fn own_screen(&self, ask: &Ask) -> Option<Screen> {
        let (search, Entry { pod, arrival, .. }) = (self.search_of(ask)?, &self.pods[ask.pods.first()?]);
        (pod.is_entangled() || search.is_on_a_detour()).then_some(Screen(u64::MAX - arrival))
    }

    fn allowed_for(&self, ask: &Ask) -> impl Iterator<Item = AgentId> {
        let steered = self.search_of(ask).zip(ask.pods.first());
        let is_open = move |node: &_| steered.is_none_or(|(search, member)| search.allows(member, *node));
        self.placement.allowed(ask.terms.class).filter(is_open).filter_map(|node| self.nodes.agent(node))
    }

    pub(super) fn withdraw(&mut self, driver: &mut Driver, id: &str) {
        if self.asks.remove(id).is_some() {
            driver.cluster.withdraw_mirrored(id);
        }
    }

    /// Withdraws a pod's request, or the attempt of its gang that counts on it.
    pub(super) fn stop_asking_for(&mut self, driver: &mut Driver, uid: &Uid) {
        let Entry { name, gang, .. } = &self.pods[uid];
        let name = name.clone();
        if let Some(key) = gang.clone().filter(|key| self.gangs[key].search.counts_on(uid)) {
            self.abandon_attempt(driver, &key);
        }
        self.withdraw(driver, &name);
    }

    pub(super) fn update_screen(&self, driver: &mut Driver, class: ClassId) {
        let allowed = self.placement.allowed(class).filter_map(|node| self.nodes.agent(node));
        driver.cluster.set_screen(Screen(class.0), allowed);
        let last_parts = self.gangs.values().filter_map(|gang| self.asks.get(gang.search.parts().last()?));
        for ask in last_parts.filter(|ask| ask.terms.class == class) {
            self.own_screen(ask)
                .into_iter()
                .for_each(|screen| driver.cluster.set_screen(screen, self.allowed_for(ask)));
        }
    }

    /// The rules have the last word here, since an earlier grant of the same round may have changed what they allow.
    pub(super) fn take_offer(&mut self, driver: &mut Driver, offer: OfferInfo) {
        let Some((id, ask)) = offer.request.as_ref().and_then(|id| Some((id, self.asks.get(id)?))) else { return };
        let (Some(uid), Some(node)) = (ask.pods.last().cloned(), self.placement.find_node(&offer.agent.id)) else {
            return;
        };
        if !driver.cluster.has_offer(&offer.id) {
            return;
        }
        // A member that waits for victims is counted beside them, and against itself. Its gang is checked in the end.
        let expected = || self.search_of(ask).into_iter().flat_map(Search::expected);
        let is_valid = |objection: &Objection| !expected().any(|member| *member == uid || objection.is_room());
        match (self.placement.objection(&uid, node).filter(is_valid), ask.gang.clone()) {
            (None, None) => {
                self.asks.remove(id);
                self.bind(driver, &uid, &offer.id, offer.agent.id.clone());
                self.note_change_of(&uid);
            }
            (None, Some(key)) => self.hold_offer(driver, &key, &offer),
            (Some(objection), gang) => {
                // Any other objection is about to be part of the screen.
                let pause = if objection.is_room() { AVOIDANCE } else { Duration::ZERO };
                let declined = driver.cluster.decline(KUBERNETES.framework, &[offer.id], Some(pause));
                declined.expect("the mirrored framework is always there");
                self.due_gangs.extend(gang);
            }
        }
    }

    /// The cluster has the task wait again by itself, but a gang may have counted on the offer.
    pub(super) fn offer_rescinded(&mut self, offer: &OfferInfo) {
        self.due_gangs.extend(offer.request.as_ref().and_then(|id| self.asks.get(id)?.gang.clone()));
    }
}
