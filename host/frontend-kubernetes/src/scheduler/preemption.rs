//! The reclaimer's victims, and the pods that it may not have.
//!
//! Nothing is worked out ahead. When a victim is marked, and is critical or more than a disruption budget allows, it is
//! shielded from the policies for a while. That calls the preemption off, and the reclaimer looks elsewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use apportion_core::TaskInfo;
use apportion_driver::Driver;
use apportion_kubernetes::Uid;
use apportion_types::TaskState;
use rustc_hash::{FxHashMap, FxHashSet};
use tracing::warn;

use super::pods::Entry;
use super::{Scheduler, Timer};
use crate::KUBERNETES;
use crate::api::Eviction;
use crate::objects::{Budget, Name};

/// How long pods stay shielded, unless a budget of their namespace loosens.
const SHIELD_TIME: Duration = Duration::from_secs(60);
const EVICTION_RETRY_PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Budgets {
    /// By namespace and name.
    all: FxHashMap<Arc<str>, BTreeMap<String, Budget>>,
    /// The victims that are not terminating yet, and so are not counted by any budget's status.
    victims: FxHashSet<Uid>,
    /// By namespace.
    shielded: FxHashMap<Arc<str>, FxHashSet<Uid>>,
}

impl Scheduler {
    pub(super) fn set_budget(&mut self, driver: &mut Driver, (namespace, name): Name, budget: Option<Budget>) {
        let (budgets, allowed) =
            (self.budgets.all.entry(namespace.clone()).or_default(), budget.as_ref().map(|it| it.allowed));
        let former = match budget {
            Some(budget) => budgets.insert(name, budget),
            None => budgets.remove(&name),
        };
        if budgets.is_empty() {
            self.budgets.all.remove(&namespace);
        }
        if former.is_some_and(|former| allowed.is_none_or(|allowed| allowed > former.allowed)) {
            self.unshield(driver, &namespace);
        }
    }

    pub(super) fn task_changed(&mut self, driver: &mut Driver, task: &TaskInfo) {
        let is_victim = task.is_victim && task.state != TaskState::Killing && !task.state.is_terminal();
        if !is_victim && self.budgets.victims.is_empty() {
            return;
        }
        self.budgets
            .victims
            .retain(|uid| self.pods.get(uid).is_some_and(|it| is_victim || it.name != task.launch.task));
        let Some(uid) = self.uids.get(&task.launch.task).filter(|_| is_victim).cloned() else { return };
        if self.budgets.victims.insert(uid.clone()) {
            let immune = self.immune_with(&uid);
            immune.iter().for_each(|uid| self.shield(driver, uid));
            self.due_gangs.extend(self.gangs_preempting_on(driver, &task.launch.agent.id));
        }
    }

    /// The pods that end if this one is evicted: itself, and the rest of its gang.
    fn casualties<'a>(&'a self, uid: &'a Uid) -> Vec<&'a Entry> {
        let gang = self.pods[uid].gang.as_ref().filter(|key| self.shared_arrival(key).is_some());
        let uids = gang.map_or_else(|| vec![uid], |key| self.gangs[key].members().collect());
        uids.into_iter().map(|uid| &self.pods[uid]).filter(|it| it.seat().is_some() && !it.pod.is_terminating).collect()
    }

    /// Nothing if a new victim may be evicted. Otherwise the victim, and the pods that would be refused for the same cause.
    fn immune_with(&self, victim: &Uid) -> Vec<Uid> {
        let (casualties, namespace) = (self.casualties(victim), &self.pods[victim].pod.namespace);
        let budgets = self.budgets.all.get(namespace).into_iter().flat_map(BTreeMap::values);
        let covers =
            |budget: &Budget, it: &Entry| it.pod.namespace == *namespace && budget.selector.matches(&it.pod.labels);

        let binding = Vec::from_iter(budgets.filter(|budget| casualties.iter().any(|it| covers(budget, it))));
        let is_exceeded = |budget: &&Budget| {
            let doomed =
                self.budgets.victims.iter().flat_map(|uid| self.casualties(uid)).filter(|it| covers(budget, it));
            FxHashSet::from_iter(doomed.map(|it| &it.pod.uid)).len() > budget.allowed
        };
        // The API server evicts no pod that has two budgets.
        let is_immune =
            |it: &&Entry| it.pod.is_critical || binding.iter().filter(|budget| covers(budget, it)).count() > 1;
        if !casualties.iter().any(is_immune) && !binding.iter().any(is_exceeded) {
            return Vec::new();
        }
        let is_exhausted = |it: &&Entry| binding.iter().any(|budget| budget.allowed == 0 && covers(budget, it));
        let alike = self.pods.values().filter(|it| it.seat().is_some()).filter(is_exhausted);
        casualties.iter().copied().chain(alike).map(|it| it.pod.uid.clone()).collect()
    }

    fn shield(&mut self, driver: &mut Driver, uid: &Uid) {
        let Entry { pod, name, .. } = &self.pods[uid];
        driver.cluster.shield_mirrored(name, true);
        self.budgets.victims.remove(uid);
        let shielded = self.budgets.shielded.entry(pod.namespace.clone()).or_insert_with(|| {
            self.timers.insert((driver.cluster.now() + SHIELD_TIME, Timer::Unshield(pod.namespace.clone())));
            FxHashSet::default()
        });
        shielded.insert(uid.clone());
    }

    pub(super) fn unshield(&mut self, driver: &mut Driver, namespace: &str) {
        let uids = self.budgets.shielded.remove(namespace).unwrap_or_default();
        uids.iter().filter_map(|uid| self.pods.get(uid)).for_each(|it| driver.cluster.shield_mirrored(&it.name, false));
    }

    /// For a master that no longer leads. Evictions that it has ordered may never be sent.
    pub(super) fn call_off_preemptions(&mut self, driver: &mut Driver) {
        let victims = Vec::from_iter(self.budgets.victims.iter().filter(|uid| self.pods.contains_key(*uid)));
        let doomed = victims.into_iter().flat_map(|uid| self.casualties(uid)).map(|it| it.pod.uid.clone());
        BTreeSet::from_iter(doomed).iter().for_each(|uid| self.call_off_eviction(driver, uid));
    }

    /// Carries out the cluster's order to kill a task.
    pub(super) fn preempt(&mut self, driver: &Driver, task: &str) {
        let Some((uid, task)) = self.uids.get(task).zip(driver.cluster.task(KUBERNETES.framework, task)) else {
            return;
        };
        let nodes = self.casualties(uid).into_iter().filter_map(|it| Some(&it.seat()?.node));
        match nodes.flat_map(|node| self.gangs_preempting_on(driver, node)).min() {
            Some(key) => self.evict_for(&key, uid.clone(), task.message),
            None => self.evict(uid, task.message),
        }
    }

    /// Takes back the order to kill a victim that has not been evicted.
    pub(super) fn reprieve(&mut self, driver: &mut Driver, uid: &Uid) {
        let Some(Entry { name, .. }) = self.pods.get(uid) else { return };
        [true, false].into_iter().for_each(|is_shielded| driver.cluster.shield_mirrored(name, is_shielded));
        self.budgets.victims.remove(uid);
    }

    /// The pod gets its own grace period, and its room is free only once it is gone.
    pub(super) fn evict(&self, uid: &Uid, message: String) {
        let entry = self.pods.get(uid).filter(|entry| entry.seat().is_some() && !entry.pod.is_terminating);
        if let Some((writer, entry)) = self.writer.as_ref().zip(entry) {
            writer.evict(Eviction { pod: entry.pod.clone(), message });
        }
    }

    pub(crate) fn eviction_refused(&mut self, driver: &mut Driver, uid: &Uid, cause: &str) {
        let Some(entry) = self.pods.get(uid) else { return };
        warn!(pod = &*entry.name, cause, "eviction refused");
        self.call_off_eviction(driver, uid);
    }

    fn call_off_eviction(&mut self, driver: &mut Driver, uid: &Uid) {
        // Others of its gang may have been evicted, even if the watch does not show that yet.
        if self.pods[uid].gang.is_some() {
            self.plan_remnant_check(driver, uid);
        }
        if !self.is_remnant(uid) {
            self.shield(driver, uid);
        }
    }

    fn plan_remnant_check(&mut self, driver: &Driver, uid: &Uid) {
        self.timers.insert((driver.cluster.now() + EVICTION_RETRY_PAUSE, Timer::Remnant(uid.clone())));
    }

    fn is_remnant(&self, uid: &Uid) -> bool {
        self.pods[uid].gang.as_ref().is_some_and(|key| self.is_below_minimum(key))
    }

    /// What is left of a gang is of no use, so it goes as soon as it may.
    pub(super) fn evict_remnant(&mut self, driver: &Driver, uid: &Uid) {
        if !self.pods.contains_key(uid) {
            return;
        }
        if self.writer.is_none() {
            self.plan_remnant_check(driver, uid);
        } else if self.is_remnant(uid) {
            self.evict(uid, "the rest of its gang has been evicted".to_owned());
        }
    }
}
