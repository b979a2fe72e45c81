//! Pods that may start only together: who the members are, which of them must start now, and what becomes of a gang
//! that is bound in part.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use apportion_core::Time;
use apportion_driver::Driver;
use apportion_kubernetes::{Group, Phase, Pod, Uid};
use rustc_hash::FxHashSet;
use tracing::warn;

use super::attempts::Search;
use super::pods::Entry;
use super::{Obstacle, Scheduler, Timer};
use crate::objects::{Name, PodGroup};

/// How long room is held for a gang, and how long it may stay half bound, unless it says.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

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
    pub(super) search: Search,
    /// Why it has no attempt, or why the last one failed.
    pub(super) obstacle: Option<Obstacle>,
    /// From the first binding until the minimum is bound: when those that are bound will be evicted.
    give_up_at: Option<Time>,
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

pub(super) fn waiting_for_gang(message: String) -> Obstacle {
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

    pub(super) fn gang_mut(&mut self, key: &GangKey) -> &mut Gang {
        self.gangs.get_mut(key).expect("a gang lasts until a review finds it empty")
    }

    pub(super) fn members_of(&self, key: &GangKey) -> impl Iterator<Item = &Entry> + Clone {
        self.gangs[key].members.values().map(|uid| &self.pods[uid])
    }

    /// The members, without those that have ended in an earlier run under the same name. One that has ended is of this
    /// run if a live member has the same controller, or existed when it was bound.
    fn members_of_run(&self, key: &GangKey) -> impl Iterator<Item = &Entry> + Clone {
        let live = self.members_of(key).map(|member| &member.pod).filter(|pod| !pod.has_ended());
        let began = live.clone().map(|pod| pod.created_ms).min().unwrap_or(i64::MIN);
        let controllers = FxHashSet::from_iter(live.filter_map(|pod| pod.controller.as_ref()));
        self.members_of(key).filter(move |Entry { pod, .. }| {
            let has_same_controller = pod.controller.as_ref().is_some_and(|it| controllers.contains(it));
            !pod.has_ended() || has_same_controller || pod.bound_ms.is_none_or(|bound| began <= bound)
        })
    }

    /// Whether too few members have a place for the rest to be of use.
    pub(super) fn is_below_minimum(&self, key: &GangKey) -> bool {
        self.rules_of(key).is_ok_and(|rules| !rules.missing(self.members_of_run(key).filter(has_place)).is_empty())
    }

    /// The place among arrivals that a gang's tasks share, unless its group lets a member run alone.
    pub(super) fn shared_arrival(&self, key: &GangKey) -> Option<u64> {
        let needs_several = |rules: Rules| rules.minimums.values().map(|&count| u64::from(count)).sum::<u64>() > 1;
        self.rules_of(key).is_ok_and(needs_several).then(|| self.gangs[key].arrival)
    }

    /// The members that have to start together now. There are none once the minimum has a place.
    pub(super) fn members_to_start(&self, key: &GangKey, now: Time) -> BTreeSet<Uid> {
        self.rules_of(key).and_then(|rules| self.choose_members(key, &rules, now)).unwrap_or_default()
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
            let (rules, members) = (self.rules_of(key).ok()?, self.members_of_run(key));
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

    pub(super) fn await_bindings(&mut self, key: &GangKey, until: Time) {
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
        let may_ask = self.writer.is_some() && (!self.is_finishing_gangs || self.gangs[key].give_up_at.is_some());

        if may_ask {
            self.review_attempt(driver, key, chosen.as_ref().map(|(members, _)| members));
        } else {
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
                if may_ask {
                    self.advance_attempt(driver, key, members, timeout);
                }
            }
        }
    }

    /// Evicts the members that are bound, if the rest have not followed in time.
    fn review_start(&mut self, key: &GangKey, rules: &Rules, now: Time) {
        let Some(give_up_at) = self.gangs[key].give_up_at else { return };
        let is_whole = rules.missing(self.members_of_run(key).filter(was_bound)).is_empty();
        // A binding that has not been refused may well have landed, however long the watch takes to show it.
        let is_under_way = |member: &&Entry| was_bound(member) || member.seat().is_some();
        if !is_whole && (now < give_up_at || rules.missing(self.members_of_run(key).filter(is_under_way)).is_empty()) {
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
        let mut missing = rules.missing(self.members_of_run(key).filter(has_place));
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
}
