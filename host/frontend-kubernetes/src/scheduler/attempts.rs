//! Finding a place for every member of a gang.
//!
//! To the policies a gang is some tasks of one size. So an **attempt** asks for the members in parts, each of one size
//! and class, and holds the offers until it has one for every member. Most gangs are a single part. Members that bear
//! on each other's placement are a part each.
//!
//! A part for which victims have been marked counts as placed where they are, and the next is asked for at once. No
//! victim is evicted until every member has a place in one way or the other.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use apportion_core::{OfferInfo, Standing, Time};
use apportion_driver::Driver;
use apportion_kubernetes::{Size, Uid};
use rustc_hash::FxHashSet;

use super::asking::{Ask, Terms};
use super::detours::Detour;
use super::gangs::{GangKey, waiting_for_gang};
use super::pods::Entry;
use super::{Obstacle, Scheduler, Timer};

/// How long an attempt waits for its next part, unless the policies are making room for that.
const PATIENCE: Duration = Duration::from_millis(500);
/// The same, until the reclaimer has looked at the part. It looks once a second.
const PATIENCE_FOR_VICTIMS: Duration = Duration::from_millis(2500);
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
    pub(super) detour: Option<Detour>,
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
        let is_detour = gang.search.detour.is_some();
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

    /// Sees to the last part, which has no offers yet. So many members are `unplaced`, its own included.
    fn await_part(&mut self, driver: &mut Driver, key: &GangKey, part: &Arc<str>, unplaced: usize, timeout: Duration) {
        let (now, Ask { terms, pods, .. }) = (driver.cluster.now(), &self.asks[part]);
        if pods.iter().any(|uid| self.terms_of(&self.pods[uid], now).ok().as_ref() != Some(terms)) {
            self.withdraw(driver, part);
            self.search_mut(key).attempt.iter_mut().for_each(|attempt| drop(attempt.parts.pop()));
            return self.ask_for_part(driver, key);
        }
        let Standing { gathering_on, preempting_on, may_yet_preempt, .. } = driver.cluster.view().standing(part);
        if preempting_on.is_some() && gathering_on.len() == pods.len() {
            if pods.len() == unplaced {
                return self.await_victims(key, now);
            }
            for (member, node) in pods.clone().into_iter().zip(gathering_on) {
                self.hold(key, Held { member, offer: None, node }, now);
            }
            let search = self.search_mut(key);
            search.stake = search.stake.max(RESTRAINT_AFTER_MARKS);
            return self.ask_for_part(driver, key);
        }
        let Some((first, latest)) = self.gangs[key].search.attempt.as_ref().and_then(|it| it.holding) else { return };
        let patience = if may_yet_preempt { PATIENCE_FOR_VICTIMS } else { PATIENCE };
        if now < latest + patience || (now < first + timeout && !gathering_on.is_empty()) {
            self.timers.insert((now + PATIENCE, Timer::Gang(key.clone())));
        } else {
            self.give_up_on_part(driver, key, part);
        }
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

    /// Asks for the member that is likeliest to find no place, and for those like it. So little is held for a gang that
    /// cannot start.
    fn ask_for_part(&mut self, driver: &mut Driver, key: &GangKey) {
        let Search { attempt: Some(attempt), hardest, detour, .. } = &self.gangs[key].search else { return };
        let served = FxHashSet::from_iter(attempt.held.iter().map(|held| &held.member));
        let left =
            self.members_of(key).filter(|it| attempt.members.contains(&it.pod.uid) && !served.contains(&it.pod.uid));
        let left =
            Vec::from_iter(left.filter_map(|member| Some((member, self.terms_of(member, driver.cluster.now()).ok()?))));
        let bulk = |size: &Size| [self.settings.gpu_resource.as_str(), "cpu", "memory"].map(|name| size.get(name));
        let precedence = |(member, terms): &&(&Entry, Terms)| {
            let is_barred = self.placement.allowed(terms.class).next().is_none();
            // The pod that it wants to be near may be another member.
            let must_follow = is_barred && member.pod.has_affinity();
            (!must_follow, is_barred, hardest.as_ref() == Some(&member.pod.uid), bulk(&terms.size))
        };
        let Some((first, terms)) = left.iter().rev().max_by_key(precedence) else { return };
        let seat = |member: &Entry| detour.as_ref().and_then(|detour| detour.seat_of(&member.pod.uid));
        let alike = left
            .iter()
            .filter(|(member, its)| its == terms && seat(member) == seat(first) && !member.pod.is_entangled());
        let pods = match first.pod.is_entangled() {
            true => vec![first.pod.uid.clone()],
            false => alike.map(|(member, _)| member.pod.uid.clone()).collect(),
        };
        let (has_sequel, ask) = (pods.len() < left.len(), Ask { terms: terms.clone(), pods, gang: Some(key.clone()) });
        match self.ask(driver, ask, has_sequel) {
            Some(id) => self.search_mut(key).attempt.iter_mut().for_each(|attempt| attempt.parts.push(id.clone())),
            None => self.abandon_attempt(driver, key),
        }
        // The next review starts the time for which the attempt waits, or says why there is none.
        self.due_gangs.insert(key.clone());
    }

    /// Ends an attempt whose last part has found no place. The next follows at once if there is a detour to try.
    fn give_up_on_part(&mut self, driver: &mut Driver, key: &GangKey, part: &str) {
        let (gang, ask) = (&self.gangs[key], &self.asks[part]);
        let held = gang.search.attempt.as_ref().map_or(&[][..], |attempt| &attempt.held);
        if held.is_empty()
            && let Some(of_last_dead_end) = gang.obstacle.clone()
        {
            return self.fail_attempt(driver, key, of_last_dead_end);
        }
        let member = self.pods[&ask.pods[0]].pod.clone();
        let cause = self.diagnose_ask(driver, part, &mut Default::default());
        let obstacle =
            Obstacle { message: format!("Its gang has no place for {}. {}", member.name, cause.message), ..cause };
        let tried = held.iter().filter_map(|held| self.placement.find_node(&held.node));
        let dead_ends = member.has_affinity().then(|| tried.chain(self.placement.allowed(ask.terms.class)).collect());
        let has_begun = !held.is_empty();
        let members = Vec::from_iter(gang.search.attempt.iter().flat_map(|attempt| &attempt.members).cloned());
        self.search_mut(key).hardest = Some(member.uid.clone());
        self.abandon_attempt(driver, key);

        let detour = match (dead_ends, self.search_mut(key).detour.take()) {
            (Some(dead_ends), former) if has_begun => Some(Detour::avoiding(dead_ends, former)),
            (None, None) if has_begun => self.seated(&members),
            _ => None,
        };
        match detour {
            Some(_) => {
                let gang = self.gang_mut(key);
                (gang.search.detour, gang.obstacle) = (detour, Some(obstacle));
            }
            None => self.fail_attempt(driver, key, obstacle),
        }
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
