//! Finding a place for every member of a gang.
//!
//! To the policies a gang is some tasks of one size. So an **attempt** asks for the members in parts, each of one size
//! and class, and holds the offers until it has one for every member. Most gangs are a single part. Members that bear
//! on each other's placement are a part each.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use apportion_core::{OfferInfo, Time};
use apportion_driver::Driver;
use apportion_kubernetes::{NodeId, Size, Uid};
use rustc_hash::FxHashSet;

use super::asking::{Ask, Terms};
use super::gangs::{GangKey, waiting_for_gang};
use super::pods::Entry;
use super::{Obstacle, Scheduler, Timer};

/// How long an attempt waits for its next part, unless the policies are making room for that.
const PATIENCE: Duration = Duration::from_millis(500);
/// After a failed attempt a gang pauses for this long, doubled for each earlier one.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// Parts can each find victims though they never fit all at once. So a gang that has had pods evicted in vain may have
/// no more for this long, doubled for each earlier time.
const FIRST_RESTRAINT: Duration = Duration::from_secs(600);

/// A gang's attempt, and what the failed ones have taught.
#[derive(Default)]
pub(super) struct Search {
    attempt: Option<Attempt>,
    /// The member that the last attempt found no place for.
    hardest: Option<Uid>,
    /// The nodes of the zones, or the like, that have proved too small for members that must be near each other.
    /// The placer sees one member at a time, and would otherwise begin in the same zone every time.
    pub(super) dead_ends: FxHashSet<NodeId>,
    failures: u32,
    paused_until: Time,
    /// Whether pods have been evicted for it since it last failed.
    has_victims: bool,
    restraints: u32,
    restrained_until: Option<Time>,
}

struct Attempt {
    members: BTreeSet<Uid>,
    /// The ids of the parts that have been asked for. All but the last are served.
    parts: Vec<Arc<str>>,
    /// In the order in which they came, on which the rules between pods depend.
    held: Vec<Held>,
    /// When the first offer came, and the latest.
    holding: Option<(Time, Time)>,
}

struct Held {
    member: Uid,
    offer: String,
    node: Arc<str>,
}

impl Search {
    pub(super) fn counts_on(&self, uid: &Uid) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.members.contains(uid))
    }

    pub(super) fn may_preempt(&self) -> bool {
        self.restrained_until.is_none()
    }

    /// The id of the part that it is waiting for.
    pub(super) fn asking(&self) -> Option<&Arc<str>> {
        self.attempt.as_ref()?.parts.last()
    }
}

impl Scheduler {
    fn search_mut(&mut self, key: &GangKey) -> &mut Search {
        &mut self.gang_mut(key).search
    }

    /// Notes that a pod is being evicted from `node`, for whichever gang is preempting there.
    pub(super) fn note_victim_on(&mut self, driver: &Driver, node: &str) {
        let is_preempting = |id: &Arc<str>| driver.cluster.view().is_preempting_on(id, node);
        for search in self.gangs.values_mut().map(|gang| &mut gang.search) {
            search.has_victims |= search.asking().is_some_and(is_preempting);
        }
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
        let is_detour = !gang.search.dead_ends.is_empty();
        gang.obstacle.take_if(|_| gang.search.failures == 0 && !is_detour);
        // A detour may have no node left to begin on, so it does not wait long for its first offer either.
        let holding = is_detour.then_some((now, now));
        gang.search.attempt.get_or_insert_with(|| Attempt { members, parts: Vec::new(), held: Vec::new(), holding });
        let Some(attempt) = &self.gangs[key].search.attempt else { return };

        if !attempt.held.iter().all(|held| driver.cluster.has_offer(&held.offer)) {
            let message = "Room that was held for its gang has been taken back.".to_owned();
            return self.fail_attempt(driver, key, waiting_for_gang(message));
        }
        if attempt.held.len() == attempt.members.len() {
            return match self.check_held(key) {
                Ok(()) => self.bind_attempt(driver, key, timeout),
                Err(obstacle) => self.fail_attempt(driver, key, obstacle),
            };
        }
        let Some((id, ask)) =
            attempt.parts.last().map(|id| (id.clone(), &self.asks[id])).filter(|it| !it.1.pods.is_empty())
        else {
            return self.ask_for_part(driver, key);
        };
        if ask.pods.iter().any(|uid| self.terms_of(&self.pods[uid], now).ok().as_ref() != Some(&ask.terms)) {
            self.withdraw(driver, &id);
            self.search_mut(key).attempt.iter_mut().for_each(|attempt| drop(attempt.parts.pop()));
            return self.ask_for_part(driver, key);
        }
        let Some((first, latest)) = attempt.holding else { return };
        if now < latest + PATIENCE || (now < first + timeout && driver.cluster.view().standing(&id).is_gathering) {
            self.timers.insert((now + PATIENCE, Timer::Gang(key.clone())));
        } else {
            self.give_up_on_part(driver, key, &id);
        }
    }

    /// Asks for the member that is likeliest to find no place, and for those like it. So little is held for a gang that
    /// cannot start.
    fn ask_for_part(&mut self, driver: &mut Driver, key: &GangKey) {
        let Search { attempt: Some(attempt), hardest, .. } = &self.gangs[key].search else { return };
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
        let alike = left.iter().filter(|(member, its)| its == terms && !member.pod.is_entangled());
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

    /// Ends an attempt whose last part has found no place. If that had to be near others, the next begins elsewhere.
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
        let dead_ends = (member.has_affinity() && !held.is_empty())
            .then(|| Vec::from_iter(tried.chain(self.placement.allowed(ask.terms.class))));
        self.search_mut(key).hardest = Some(member.uid.clone());

        let Some(dead_ends) = dead_ends else { return self.fail_attempt(driver, key, obstacle) };
        self.abandon_attempt(driver, key);
        self.restrain(key, driver.cluster.now());
        self.search_mut(key).dead_ends.extend(dead_ends);
        self.gang_mut(key).obstacle = Some(obstacle);
    }

    /// Keeps an offer for a member. The rules count the member as being there from now on.
    pub(super) fn hold_offer(&mut self, driver: &Driver, key: &GangKey, offer: &OfferInfo) {
        let member = offer.request.as_ref().and_then(|id| self.asks.get_mut(id)?.pods.pop());
        let attempt = self.gangs.get_mut(key).and_then(|gang| gang.search.attempt.as_mut());
        let Some((member, attempt)) = member.zip(attempt) else { return };
        let now = driver.cluster.now();
        self.placement.place(self.pods[&member].pod.clone(), &offer.agent.id);
        attempt.held.push(Held { member, offer: offer.id.clone(), node: offer.agent.id.clone() });
        attempt.holding = Some((attempt.holding.map_or(now, |(first, _)| first), now));
        self.due_gangs.insert(key.clone());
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
        let Some(Attempt { parts, held, .. }) = std::mem::take(self.search_mut(key)).attempt else { return };
        self.gang_mut(key).obstacle = None;
        parts.iter().for_each(|id| drop(self.asks.remove(id)));
        held.into_iter().for_each(|Held { member, offer, node }| self.bind(driver, &member, &offer, node));
        self.await_bindings(key, driver.cluster.now() + timeout);
        self.due_gangs.insert(key.clone());
    }

    fn fail_attempt(&mut self, driver: &mut Driver, key: &GangKey, obstacle: Obstacle) {
        self.abandon_attempt(driver, key);
        self.gang_mut(key).obstacle = Some(obstacle);
        let search = self.search_mut(key);
        let until = driver.cluster.now() + LONGEST_PAUSE.min(FIRST_PAUSE * (1 << search.failures.min(16)));
        (search.paused_until, search.failures) = (until, search.failures.saturating_add(1));
        search.dead_ends.clear();
        self.timers.insert((until, Timer::Gang(key.clone())));
        self.restrain(key, driver.cluster.now());
    }

    /// Keeps a gang from preempting for a while, if its attempt has had victims and come to nothing.
    fn restrain(&mut self, key: &GangKey, now: Time) {
        let search = self.search_mut(key);
        if std::mem::take(&mut search.has_victims) {
            let until = now + FIRST_RESTRAINT * (1 << search.restraints.min(16));
            (search.restrained_until, search.restraints) = (Some(until), search.restraints + 1);
            self.timers.insert((until, Timer::Gang(key.clone())));
        }
    }

    /// Gives back all that an attempt holds.
    pub(super) fn abandon_attempt(&mut self, driver: &mut Driver, key: &GangKey) {
        let Some(Attempt { parts, held, .. }) = self.search_mut(key).attempt.take() else { return };
        parts.iter().for_each(|id| self.withdraw(driver, id));
        held.iter().for_each(|held| self.placement.unplace(&held.member));
        self.due_gangs.insert(key.clone());
    }
}
