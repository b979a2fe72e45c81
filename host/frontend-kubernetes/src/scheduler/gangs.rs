//! Pods that may start only together.
//!
//! To the policies a gang is some tasks of one size. So an **attempt** asks for the members in parts, each of one size
//! and class, and holds the offers until it has one for every member. Most gangs are a single part. Members that bear
//! on each other's placement are a part each.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use apportion_core::{OfferInfo, Time};
use apportion_driver::Driver;
use apportion_kubernetes::{Group, Phase, Pod, Size, Uid};
use tracing::warn;

use super::asking::{Ask, Terms};
use super::pods::Entry;
use super::{Obstacle, Scheduler, Timer};
use crate::objects::{Name, PodGroup};

/// How long room is held for a gang, and how long it may stay half bound, unless it says.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// How long an attempt waits for its next part, unless the policies are making room for that.
const PATIENCE: Duration = Duration::from_millis(500);
/// After a failed attempt a gang pauses for this long, doubled for each earlier one.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum GangKey {
    PodGroup(Name),
    Application(Name),
    /// A pod whose annotations cannot be read must not start by itself.
    Unreadable(Uid),
}

#[derive(Default)]
pub(super) struct Gang {
    /// By arrival.
    members: BTreeMap<u64, Uid>,
    /// What the cluster knows its tasks by, so that they are one victim.
    arrival: u64,
    attempt: Option<Attempt>,
    /// Why it has no attempt, or why the last one failed.
    pub(super) obstacle: Option<Obstacle>,
    /// The member that the last attempt found no place for.
    hardest: Option<Uid>,
    failures: u32,
    paused_until: Time,
    /// From the first binding until the minimum is bound: when those that are bound will be evicted.
    give_up_at: Option<Time>,
}

struct Attempt {
    members: BTreeSet<Uid>,
    /// The ids of the parts that have been asked for. All but the last are served.
    parts: Vec<Arc<str>>,
    /// By pod, an offer and its node.
    held: BTreeMap<Uid, (String, Arc<str>)>,
    /// When the first offer came, and the latest.
    holding: Option<(Time, Time)>,
}

/// What a gang's group demands.
struct Rules {
    /// By task group. A PodGroup has one, with no name.
    minimums: BTreeMap<String, u32>,
    timeout: Duration,
}

impl GangKey {
    pub(super) fn of(pod: &Pod) -> Option<Self> {
        Some(match pod.group.as_ref()? {
            Group::PodGroup(name) => Self::PodGroup((pod.namespace.clone(), name.clone())),
            Group::Application { id, .. } => Self::Application((pod.namespace.clone(), id.clone())),
            Group::Invalid(_) => Self::Unreadable(pod.uid.clone()),
        })
    }
}

impl Gang {
    pub(super) fn members(&self) -> impl Iterator<Item = &Uid> {
        self.members.values()
    }

    pub(super) fn counts_on(&self, uid: &Uid) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.members.contains(uid))
    }

    /// The id of the part that it is waiting for.
    pub(super) fn asking(&self) -> Option<&Arc<str>> {
        self.attempt.as_ref()?.parts.last()
    }
}

impl Rules {
    /// By task group, how far `members` fall short. Groups that have enough are left out.
    fn missing<'a>(&self, members: impl Iterator<Item = &'a Entry>) -> BTreeMap<&str, u32> {
        let mut missing = BTreeMap::from_iter(self.minimums.iter().map(|(group, &count)| (group.as_str(), count)));
        for member in members {
            missing.get_mut(task_group(&member.pod)).into_iter().for_each(|count| *count = count.saturating_sub(1));
        }
        missing.retain(|_, count| *count > 0);
        missing
    }
}

fn task_group(pod: &Pod) -> &str {
    if let Some(Group::Application { task_group, .. }) = &pod.group { task_group } else { "" }
}

fn has_place(member: &&Entry) -> bool {
    (member.seat().is_some() && !member.pod.is_terminating) || member.pod.phase == Phase::Succeeded
}

fn was_bound(member: &&Entry) -> bool {
    member.pod.node.is_some()
}

fn waiting_for_gang(message: String) -> Obstacle {
    Obstacle { reason: "WaitingForGang", message }
}

impl Scheduler {
    pub(super) fn set_pod_group(&mut self, name: Name, group: Option<PodGroup>) {
        match group {
            Some(group) => self.pod_groups.insert(name.clone(), group),
            None => self.pod_groups.remove(&name),
        };
        self.due_gangs.insert(GangKey::PodGroup(name));
    }

    pub(super) fn set_gang(&mut self, driver: &mut Driver, uid: &Uid, key: Option<GangKey>) {
        let Entry { arrival, ref gang, .. } = self.pods[uid];
        if *gang == key {
            return;
        }
        self.stop_asking_for(driver, uid);
        if let Some(former) = std::mem::replace(&mut self.entry_mut(uid).gang, key.clone()) {
            self.gang_mut(&former).members.remove(&arrival);
            self.due_gangs.insert(former);
        }
        if let Some(key) = key {
            let gang = self.gangs.entry(key).or_insert_with(|| Gang { arrival, ..Gang::default() });
            gang.members.insert(arrival, uid.clone());
        }
    }

    fn gang_mut(&mut self, key: &GangKey) -> &mut Gang {
        self.gangs.get_mut(key).expect("a gang lasts until a review finds it empty")
    }

    pub(super) fn members_of(&self, key: &GangKey) -> impl Iterator<Item = &Entry> + Clone {
        self.gangs[key].members.values().map(|uid| &self.pods[uid])
    }

    /// The place among arrivals that a gang's tasks share, unless its group lets a member run alone.
    pub(super) fn shared_arrival(&self, key: &GangKey) -> Option<u64> {
        let needs_several = |rules: Rules| rules.minimums.values().map(|&count| u64::from(count)).sum::<u64>() > 1;
        self.rules_of(key).is_ok_and(needs_several).then(|| self.gangs[key].arrival)
    }

    /// What the members that have to start together need, if any do.
    pub(super) fn size_to_start(&self, key: &GangKey, now: Time) -> Option<Size> {
        let members = self.choose_members(key, &self.rules_of(key).ok()?, now).ok()?;
        let mut size = Size::default();
        members.iter().for_each(|uid| size.add(&self.pods[uid].pod.size));
        (!members.is_empty()).then_some(size)
    }

    fn rules_of(&self, key: &GangKey) -> Result<Rules, Obstacle> {
        let rules =
            |minimums, timeout: Option<Duration>| Rules { minimums, timeout: timeout.unwrap_or(DEFAULT_TIMEOUT) };
        if let GangKey::PodGroup(name) = key {
            let missing = || waiting_for_gang(format!("Its PodGroup {} does not exist.", name.1));
            let PodGroup { minimum, timeout } = *self.pod_groups.get(name).ok_or_else(missing)?;
            return Ok(rules([(String::new(), minimum)].into(), timeout));
        }
        let declared = self.members_of(key).find_map(|member| match member.pod.group.as_ref()? {
            Group::Application { minimums, timeout, .. } if !minimums.is_empty() => {
                Some(Ok(rules(minimums.clone(), *timeout)))
            }
            Group::Invalid(cause) => Some(Err(waiting_for_gang(format!("Its gang cannot be read: {cause}.")))),
            _ => None,
        });
        declared.unwrap_or_else(|| Err(waiting_for_gang("No pod of its application lists the task groups.".to_owned())))
    }

    /// Gives the gangs whose start an earlier master left half done their time to finish it. Returns whether any were.
    pub(super) fn resume_gangs(&mut self, now: Time) -> bool {
        let deadlines = Vec::from_iter(self.gangs.keys().filter_map(|key| {
            let (rules, members) = (self.rules_of(key).ok()?, self.members_of(key));
            let began = members.clone().filter(has_place).filter_map(|member| member.pod.bound_ms).min()?;
            // A pod that was made later replaces one that has run, so the gang did start whole.
            let is_left_over =
                members.clone().any(|member| member.waiting().is_some() && member.pod.created_ms <= began);
            (is_left_over && !rules.missing(members.filter(was_bound)).is_empty())
                .then(|| (key.clone(), now + rules.timeout))
        }));
        deadlines.iter().for_each(|(key, at)| self.await_bindings(key, *at));
        !deadlines.is_empty()
    }

    fn await_bindings(&mut self, key: &GangKey, until: Time) {
        let until = *self.gang_mut(key).give_up_at.get_or_insert(until);
        self.timers.insert((until, Timer::Gang(key.clone())));
    }

    pub(super) fn review_gang(&mut self, driver: &mut Driver, key: &GangKey) {
        if self.gangs.get(key).is_none_or(|gang| gang.members.is_empty()) {
            self.gangs.remove(key);
            return;
        }
        let (now, rules) = (driver.cluster.now(), self.rules_of(key));
        rules.iter().for_each(|rules| self.review_start(key, rules, now));
        let chosen = rules.and_then(|rules| Ok((self.choose_members(key, &rules, now)?, rules.timeout)));
        let is_complete = chosen.as_ref().is_ok_and(|(members, _)| members.is_empty());
        let gang = &self.gangs[key];
        let may_ask = self.writer.is_some() && (!self.is_finishing_gangs || gang.give_up_at.is_some());

        let wanted = chosen.as_ref().ok().filter(|_| may_ask).map(|(members, _)| members);
        if gang.attempt.as_ref().is_some_and(|attempt| Some(&attempt.members) != wanted) {
            self.abandon_attempt(driver, key);
        }
        // Members beyond the minimum start one by one, once the minimum has a place.
        for uid in Vec::from_iter(self.members_of(key).filter(|it| it.waiting().is_some()).map(|it| it.pod.uid.clone()))
        {
            let name = self.pods[&uid].name.clone();
            if is_complete {
                self.record_arrivals(driver, [&uid]);
                self.review_single(driver, &uid);
            } else if self.asks.get(&name).is_some_and(|ask| ask.gang.is_none()) {
                self.withdraw(driver, &name);
            }
        }
        match chosen {
            Err(obstacle) => self.gang_mut(key).obstacle = Some(obstacle),
            Ok(_) if is_complete => self.gang_mut(key).obstacle = None,
            Ok((members, timeout)) => {
                self.record_arrivals(driver, &members);
                if may_ask && self.gangs[key].paused_until <= now {
                    self.advance_attempt(driver, key, members, timeout);
                }
            }
        }
    }

    /// Evicts the members that are bound, if the rest have not followed in time.
    fn review_start(&mut self, key: &GangKey, rules: &Rules, now: Time) {
        let Some(give_up_at) = self.gangs[key].give_up_at else { return };
        let is_whole = rules.missing(self.members_of(key).filter(was_bound)).is_empty();
        if !is_whole && now < give_up_at {
            return;
        }
        self.gang_mut(key).give_up_at = None;
        for member in self.members_of(key).filter(|member| !is_whole && member.seat().is_some()) {
            warn!(pod = &*member.name, "evicting, since the rest of its gang could not be bound");
            self.evict(
                &member.pod.uid,
                format!("the rest of its gang was not bound within {} s", rules.timeout.as_secs()),
            );
        }
    }

    /// The oldest waiting members that make up the minimum. There are none if that has a place already.
    fn choose_members(&self, key: &GangKey, rules: &Rules, now: Time) -> Result<BTreeSet<Uid>, Obstacle> {
        let mut missing = rules.missing(self.members_of(key).filter(has_place));
        let (mut chosen, mut hindered) = (BTreeSet::new(), None);
        for member in self.members_of(key).filter(|member| member.waiting().is_some()) {
            let Some(count) = missing.get_mut(task_group(&member.pod)).filter(|count| **count > 0) else { continue };
            if self.terms_of(member, now).is_ok() {
                *count -= 1;
                chosen.insert(member.pod.uid.clone());
            } else {
                hindered.get_or_insert(&member.pod.name);
            }
        }
        let Some((group, count)) = missing.into_iter().find(|&(_, count)| count > 0) else { return Ok(chosen) };
        let (minimum, group) =
            (rules.minimums[group], if group.is_empty() { "gang".into() } else { format!("task group {group}") });
        let hint = hindered.map(|pod| format!(" See why {pod} waits.")).unwrap_or_default();
        Err(waiting_for_gang(format!(
            "The {group} needs {minimum} members that can start, and has {}.{hint}",
            minimum - count
        )))
    }

    /// Takes the attempt's next step: to ask for a part, to bind all members, or to give up.
    fn advance_attempt(&mut self, driver: &mut Driver, key: &GangKey, members: BTreeSet<Uid>, timeout: Duration) {
        let (now, gang) = (driver.cluster.now(), self.gang_mut(key));
        gang.obstacle.take_if(|_| gang.failures == 0);
        gang.attempt.get_or_insert_with(|| Attempt {
            members,
            parts: Vec::new(),
            held: BTreeMap::new(),
            holding: None,
        });
        let Some(attempt) = &self.gangs[key].attempt else { return };

        if !attempt.held.values().all(|(offer, _)| driver.cluster.has_offer(offer)) {
            let message = "Room that was held for its gang has been taken back.".to_owned();
            return self.fail_attempt(driver, key, waiting_for_gang(message));
        }
        if attempt.held.len() == attempt.members.len() {
            return self.bind_attempt(driver, key, timeout);
        }
        let Some((id, ask)) =
            attempt.parts.last().map(|id| (id.clone(), &self.asks[id])).filter(|it| !it.1.pods.is_empty())
        else {
            return self.ask_for_part(driver, key);
        };
        if ask.pods.iter().any(|uid| self.terms_of(&self.pods[uid], now).ok().as_ref() != Some(&ask.terms)) {
            self.withdraw(driver, &id);
            self.gang_mut(key).attempt.iter_mut().for_each(|attempt| drop(attempt.parts.pop()));
            return self.ask_for_part(driver, key);
        }
        let Some((first, latest)) = attempt.holding else { return };
        if now < latest + PATIENCE || (now < first + timeout && driver.cluster.view().standing(&id).is_gathering) {
            self.timers.insert((now + PATIENCE, Timer::Gang(key.clone())));
        } else {
            let obstacle = self.diagnose_ask(driver, &id, &mut Default::default());
            let Pod { uid, name, .. } = &*self.pods[&ask.pods[0]].pod;
            let message = format!("Its gang has no place for {name}. {}", obstacle.message);
            self.gang_mut(key).hardest = Some(uid.clone());
            self.fail_attempt(driver, key, Obstacle { message, ..obstacle });
        }
    }

    /// Asks for the member that is likeliest to find no place, and for those like it. So little is held, and nothing
    /// preempted again and again, for a gang that cannot start.
    fn ask_for_part(&mut self, driver: &mut Driver, key: &GangKey) {
        let Some(attempt) = &self.gangs[key].attempt else { return };
        let left = self
            .members_of(key)
            .filter(|it| attempt.members.contains(&it.pod.uid) && !attempt.held.contains_key(&it.pod.uid));
        let left =
            Vec::from_iter(left.filter_map(|member| Some((member, self.terms_of(member, driver.cluster.now()).ok()?))));
        let bulk = |size: &Size| [self.settings.gpu_resource.as_str(), "cpu", "memory"].map(|name| size.get(name));
        let precedence = |(member, terms): &&(&Entry, Terms)| {
            let is_barred = self.placement.allowed(terms.class).next().is_none();
            // The pod that it wants to be near may be another member.
            let must_follow = is_barred && member.pod.has_affinity();
            (!must_follow, is_barred, self.gangs[key].hardest.as_ref() == Some(&member.pod.uid), bulk(&terms.size))
        };
        let Some((first, terms)) = left.iter().rev().max_by_key(precedence) else { return };
        let alike = left.iter().filter(|(member, its)| its == terms && !member.pod.is_entangled());
        let pods = match first.pod.is_entangled() {
            true => vec![first.pod.uid.clone()],
            false => alike.map(|(member, _)| member.pod.uid.clone()).collect(),
        };
        let (has_sequel, ask) = (pods.len() < left.len(), Ask { terms: terms.clone(), pods, gang: Some(key.clone()) });
        match self.ask(driver, ask, has_sequel) {
            Some(id) => self.gang_mut(key).attempt.iter_mut().for_each(|attempt| attempt.parts.push(id.clone())),
            None => self.abandon_attempt(driver, key),
        }
        // The next review starts the time for which the attempt waits, or says why there is none.
        self.due_gangs.insert(key.clone());
    }

    /// Keeps an offer for a member. The rules count the member as being there from now on.
    pub(super) fn hold_offer(&mut self, driver: &Driver, key: &GangKey, offer: &OfferInfo) {
        let uid = offer.request.as_ref().and_then(|id| self.asks.get_mut(id)?.pods.pop());
        let Some((uid, attempt)) = uid.zip(self.gangs.get_mut(key).and_then(|gang| gang.attempt.as_mut())) else {
            return;
        };
        let now = driver.cluster.now();
        self.placement.place(self.pods[&uid].pod.clone(), &offer.agent.id);
        attempt.held.insert(uid, (offer.id.clone(), offer.agent.id.clone()));
        attempt.holding = Some((attempt.holding.map_or(now, |(first, _)| first), now));
        self.due_gangs.insert(key.clone());
    }

    fn bind_attempt(&mut self, driver: &mut Driver, key: &GangKey, timeout: Duration) {
        let gang = self.gang_mut(key);
        let Some(Attempt { parts, held, .. }) = gang.attempt.take() else { return };
        (gang.failures, gang.obstacle) = (0, None);
        parts.iter().for_each(|id| drop(self.asks.remove(id)));
        held.into_iter().for_each(|(uid, (offer, node))| self.bind(driver, &uid, &offer, node));
        self.await_bindings(key, driver.cluster.now() + timeout);
        self.due_gangs.insert(key.clone());
    }

    fn fail_attempt(&mut self, driver: &mut Driver, key: &GangKey, obstacle: Obstacle) {
        self.abandon_attempt(driver, key);
        let gang = self.gang_mut(key);
        let until = driver.cluster.now() + LONGEST_PAUSE.min(FIRST_PAUSE * (1 << gang.failures.min(16)));
        (gang.paused_until, gang.failures, gang.obstacle) = (until, gang.failures.saturating_add(1), Some(obstacle));
        self.timers.insert((until, Timer::Gang(key.clone())));
    }

    /// Gives back all that an attempt holds.
    pub(super) fn abandon_attempt(&mut self, driver: &mut Driver, key: &GangKey) {
        let Some(Attempt { parts, held, .. }) = self.gang_mut(key).attempt.take() else { return };
        parts.iter().for_each(|id| self.withdraw(driver, id));
        held.keys().for_each(|uid| self.placement.unplace(uid));
        self.due_gangs.insert(key.clone());
    }
}
