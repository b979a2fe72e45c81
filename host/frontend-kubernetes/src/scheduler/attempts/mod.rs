//! Finding a place for every member of a gang.
//!
//! To the policies a gang is some tasks of one size. So an **attempt** asks for the members in parts, each of one size
//! and class, and holds the offers until it has one for every member. Most gangs are a single part. Members that bear
//! on each other's placement are a part each.
//!
//! A part for which victims have been marked counts as placed where they are, and the next is asked for at once. No
//! victim is evicted until every member has a place in one way or the other.

mod detours;
mod parts;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use apportion_core::{OfferInfo, Time};
use apportion_driver::Driver;
use apportion_kubernetes::{NodeId, Uid};

use self::detours::Detour;
use super::gangs::{GangKey, waiting_for_gang};
use super::{Obstacle, Scheduler, Timer};

/// How long an attempt waits for its next part, unless the policies are making room for that.
const PATIENCE: Duration = Duration::from_millis(500);
/// After a failed attempt a gang pauses for this long, doubled for each earlier one.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// A gang that has had victims in vain may have no more for so long: if they were only marked, and if they were evicted.
const RESTRAINT_AFTER_MARKS: Duration = Duration::from_secs(30);
const RESTRAINT_AFTER_EVICTIONS: Duration = Duration::from_secs(600);

/// A gang's attempt, and what the failed ones have taught.
#[derive(Default)]
pub(super) struct Search {
    attempt: Option<Attempt>,
    /// The member that the last attempt found no place for.
    hardest: Option<Uid>,
    detour: Option<Detour>,
    failures: u32,
    paused_until: Time,
    /// For how long it may not preempt, should it fail now.
    stake: Duration,
    restrained_until: Option<Time>,
}

struct Attempt {
    members: BTreeSet<Uid>,
    /// The ids of the parts that have been asked for. All but the last have their places.
    parts: Vec<Arc<str>>,
    /// In the order in which they came, on which the rules between pods depend.
    held: Vec<Held>,
    /// When the first offer came, and the latest.
    holding: Option<(Time, Time)>,
    /// The victims whose time is up, each with what it will be told.
    doomed: Vec<(Uid, String)>,
}

struct Held {
    member: Uid,
    /// There is none yet where victims have to go first.
    offer: Option<String>,
    node: Arc<str>,
}

impl Search {
    pub(super) fn counts_on(&self, uid: &Uid) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.members.contains(uid))
    }

    pub(super) fn may_preempt(&self) -> bool {
        self.restrained_until.is_none()
    }

    pub(super) fn is_on_a_detour(&self) -> bool {
        self.detour.is_some()
    }

    /// Whether the detour, if there is one, leaves this node open to the member.
    pub(super) fn allows(&self, member: &Uid, node: NodeId) -> bool {
        self.detour.as_ref().is_none_or(|detour| detour.allows(member, node))
    }

    /// The ids of the parts that have been asked for.
    pub(super) fn parts(&self) -> &[Arc<str>] {
        self.attempt.as_ref().map_or(&[], |attempt| &attempt.parts)
    }

    /// The members that count as placed where victims still are.
    pub(super) fn expected(&self) -> impl Iterator<Item = &Uid> {
        self.attempt.iter().flat_map(|attempt| &attempt.held).filter(|it| it.offer.is_none()).map(|it| &it.member)
    }
}

impl Attempt {
    fn hold(&mut self, new: Held, now: Time) {
        match self.held.iter_mut().find(|held| held.member == new.member) {
            Some(held) => *held = new,
            None => self.held.push(new),
        }
        self.holding = Some((self.holding.map_or(now, |(first, _)| first), now));
    }
}

impl Scheduler {
    fn search_mut(&mut self, key: &GangKey) -> &mut Search {
        &mut self.gang_mut(key).search
    }

    /// The gangs for which pods are being preempted on `node`.
    pub(super) fn gangs_preempting_on(&self, driver: &Driver, node: &str) -> Vec<GangKey> {
        let is_preempting = |id: &Arc<str>| driver.cluster.view().is_preempting_on(id, node);
        self.gangs.iter().filter(|(_, it)| it.search.parts().iter().any(is_preempting)).map(|it| it.0.clone()).collect()
    }

    /// Has a victim evicted once the gang is sure of all its places.
    pub(super) fn evict_for(&mut self, key: &GangKey, victim: Uid, message: String) {
        self.search_mut(key)
            .attempt
            .as_mut()
            .into_iter()
            .for_each(|it| it.doomed.push((victim.clone(), message.clone())));
        self.due_gangs.insert(key.clone());
    }

    /// Ends an attempt that is not for the members that are `wanted` now.
    pub(super) fn review_attempt(
        &mut self,
        driver: &mut Driver,
        key: &GangKey,
        wanted: Result<&BTreeSet<Uid>, &Obstacle>,
    ) {
        let Some(attempt) = self.gangs[key].search.attempt.as_ref().filter(|it| Some(&it.members) != wanted.ok())
        else {
            return;
        };
        match wanted {
            // What it holds may itself be the obstacle, as when two members each want one claim to themselves.
            Err(obstacle) if !attempt.held.is_empty() => self.fail_attempt(driver, key, obstacle.clone()),
            _ => self.abandon_attempt(driver, key),
        }
        self.search_mut(key).detour = None;
    }

    /// Takes the attempt's next step: to ask for a part, to bind all members, or to give up.
    pub(super) fn advance_attempt(
        &mut self,
        driver: &mut Driver,
        key: &GangKey,
        members: BTreeSet<Uid>,
        timeout: Duration,
    ) {
        let now = driver.cluster.now();
        if self.search_mut(key).restrained_until.take_if(|until| now >= *until).is_some() {
            self.abandon_attempt(driver, key);
        }
        let gang = self.gang_mut(key);
        if now < gang.search.paused_until {
            return;
        }
        let is_detour = gang.search.is_on_a_detour();
        gang.obstacle.take_if(|_| gang.search.failures == 0 && !is_detour);
        // A detour may have no node left to begin on, so it does not wait long for its first offer either.
        let holding = is_detour.then_some((now, now));
        let (parts, held, doomed) = Default::default();
        gang.search.attempt.get_or_insert(Attempt { members, parts, held, holding, doomed });
        let Some(attempt) = &self.gangs[key].search.attempt else { return };

        if !self.has_kept_its_places(driver, attempt) {
            let message = "Room that was held for its gang has been taken back.".to_owned();
            return self.fail_attempt(driver, key, waiting_for_gang(message));
        }
        let unserved = attempt.parts.last().filter(|id| !self.asks[*id].pods.is_empty()).cloned();
        let unplaced = attempt.members.len() - attempt.held.len();
        match unserved {
            Some(part) => self.await_part(driver, key, &part, unplaced, timeout),
            None if unplaced > 0 => self.ask_for_part(driver, key),
            None if attempt.held.iter().any(|held| held.offer.is_none()) => self.await_victims(key, now),
            None => match self.check_held(key) {
                Ok(()) => self.bind_attempt(driver, key, timeout),
                Err(obstacle) => self.fail_attempt(driver, key, obstacle),
            },
        }
    }

    fn has_kept_its_places(&self, driver: &Driver, attempt: &Attempt) -> bool {
        let is_on_its_way = |id: &Arc<str>| {
            let unserved = self.asks[id].pods.len();
            unserved == 0 || driver.cluster.view().standing(id).gathering_on.len() == unserved
        };
        attempt.held.iter().filter_map(|held| held.offer.as_ref()).all(|offer| driver.cluster.has_offer(offer))
            && attempt.parts.iter().rev().skip(1).all(is_on_its_way)
    }

    /// Every member has a place, or will have once the victims have gone.
    fn await_victims(&mut self, key: &GangKey, now: Time) {
        let search = self.search_mut(key);
        let doomed = search.attempt.as_mut().map(|attempt| std::mem::take(&mut attempt.doomed)).unwrap_or_default();
        if !doomed.is_empty() {
            search.stake = RESTRAINT_AFTER_EVICTIONS;
        }
        doomed.into_iter().for_each(|(victim, message)| self.evict(&victim, message));
        self.timers.insert((now + PATIENCE, Timer::Gang(key.clone())));
    }

    /// Keeps an offer for a member.
    pub(super) fn hold_offer(&mut self, driver: &Driver, key: &GangKey, offer: &OfferInfo) {
        let Some(member) = offer.request.as_ref().and_then(|id| self.asks.get_mut(id)?.pods.pop()) else { return };
        self.hold(
            key,
            Held { member, offer: Some(offer.id.clone()), node: offer.agent.id.clone() },
            driver.cluster.now(),
        );
        self.due_gangs.insert(key.clone());
    }

    /// The rules count the member as being on its node from now on.
    fn hold(&mut self, key: &GangKey, held: Held, now: Time) {
        let Some(attempt) = self.gangs.get_mut(key).and_then(|gang| gang.search.attempt.as_mut()) else { return };
        self.placement.place(self.pods[&held.member].pod.clone(), &held.node);
        attempt.hold(held, now);
    }

    /// Puts the members to the rules again, since a node may have changed while an offer of it was held.
    fn check_held(&mut self, key: &GangKey) -> Result<(), Obstacle> {
        let held = self.gangs[key].search.attempt.as_ref().map_or(&[][..], |attempt| &attempt.held);
        held.iter().for_each(|held| self.placement.unplace(&held.member));
        for Held { member, node, .. } in held {
            let objection = match self.placement.find_node(node) {
                Some(id) => self.placement.objection(member, id).map(|objection| objection.to_string()),
                None => Some("the node has been removed".to_owned()),
            };
            if let Some(objection) = objection {
                return Err(waiting_for_gang(format!("Its gang has lost its place on {node}, where {objection}.")));
            }
            self.placement.place(self.pods[member].pod.clone(), node);
        }
        Ok(())
    }

    fn bind_attempt(&mut self, driver: &mut Driver, key: &GangKey, timeout: Duration) {
        let Some(Attempt { parts, held, doomed, .. }) = std::mem::take(self.search_mut(key)).attempt else { return };
        doomed.iter().for_each(|(victim, _)| self.reprieve(driver, victim));
        self.gang_mut(key).obstacle = None;
        parts.iter().for_each(|id| drop(self.asks.remove(id)));
        for Held { member, offer, node } in held {
            self.bind(driver, &member, &offer.expect("a gang is bound once it has all its offers"), node);
        }
        self.await_bindings(key, driver.cluster.now() + timeout);
        self.due_gangs.insert(key.clone());
    }

    fn fail_attempt(&mut self, driver: &mut Driver, key: &GangKey, obstacle: Obstacle) {
        self.abandon_attempt(driver, key);
        self.gang_mut(key).obstacle = Some(obstacle);
        let search = self.search_mut(key);
        let until = driver.cluster.now() + LONGEST_PAUSE.min(FIRST_PAUSE * (1 << search.failures.min(16)));
        (search.paused_until, search.failures) = (until, search.failures.saturating_add(1));
        search.detour = None;
        self.timers.insert((until, Timer::Gang(key.clone())));
        self.restrain(key, driver.cluster.now());
    }

    /// Keeps a gang from preempting for a while, if its attempt has had victims and come to nothing.
    fn restrain(&mut self, key: &GangKey, now: Time) {
        let search = self.search_mut(key);
        if !search.stake.is_zero() {
            let until = now + std::mem::take(&mut search.stake);
            search.restrained_until = Some(until);
            self.timers.insert((until, Timer::Gang(key.clone())));
        }
    }

    /// Gives back all that an attempt holds.
    pub(super) fn abandon_attempt(&mut self, driver: &mut Driver, key: &GangKey) {
        let Some(Attempt { parts, held, doomed, .. }) = self.search_mut(key).attempt.take() else { return };
        doomed.iter().for_each(|(victim, _)| self.reprieve(driver, victim));
        parts.iter().for_each(|id| self.withdraw(driver, id));
        held.iter().for_each(|held| self.placement.unplace(&held.member));
        self.due_gangs.insert(key.clone());
    }
}
