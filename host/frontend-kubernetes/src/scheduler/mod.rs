//! The front end's state on the driver's thread.
//!
//! News from the API server and from the cluster only changes what is known, and notes what is due for review.
//! [`Scheduler::settle`] then works out what the cluster should hold and be asked for, before any round begins.

mod asking;
mod attempts;
mod explain;
mod gangs;
mod nodes;
mod pods;
mod preemption;
mod recording;
mod reports;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use apportion_core::{Effect, Error, Explanation, OfferInfo, Question, Time};
use apportion_driver::{Driver, Event, FrontEnd};
use apportion_kubernetes::{Changes, Placement, Uid};
use rustc_hash::{FxHashMap, FxHashSet};

use self::asking::Ask;
use self::gangs::{Gang, GangKey};
use self::nodes::Nodes;
use self::pods::{Entry, Stage};
use self::preemption::Budgets;
use self::reports::Reports;
use crate::api::Writer;
use crate::objects::{Change, Key, Name, News, Object, PodGroup};
use crate::{KUBERNETES, Settings};

/// How long a new leader serves nothing but the gangs that it finds half bound.
const HEAD_START: Duration = Duration::from_secs(1);

/// The Kubernetes front end. Its driver's cluster must mirror [`KUBERNETES`].
#[derive(Default)]
pub struct Scheduler {
    settings: Settings,
    /// An observer counts every pod as its own, and never leads.
    is_observer: bool,
    /// Present while this master leads.
    writer: Option<Writer>,
    is_finishing_gangs: bool,

    /// By kind, to tell what a new list leaves out.
    known: FxHashMap<&'static str, FxHashSet<Key>>,
    placement: Placement,
    nodes: Nodes,
    pods: FxHashMap<Uid, Entry>,
    /// By `NAMESPACE/NAME`, which is how the cluster knows them.
    uids: FxHashMap<Arc<str>, Uid>,
    pod_groups: FxHashMap<Name, PodGroup>,
    budgets: Budgets,

    /// By the id of the cluster's request.
    asks: FxHashMap<Arc<str>, Ask>,
    gangs: FxHashMap<GangKey, Gang>,
    reports: Reports,
    /// Every key of a taint that has been recorded.
    taint_keys: BTreeSet<String>,

    /// By arrival, so that they are asked for in order.
    due_pods: BTreeMap<u64, Uid>,
    due_gangs: BTreeSet<GangKey>,
    /// One that has outlived its cause only brings a needless review.
    timers: BTreeSet<(Time, Timer)>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Pod(Uid),
    Gang(GangKey),
    HeadStart,
    /// For the pods of a namespace.
    Unshield(Arc<str>),
    /// For a gang's member whose eviction has come to nothing.
    Remnant(Uid),
}

/// Why a pod waits, for its `PodScheduled` condition.
#[derive(Clone)]
struct Obstacle {
    reason: &'static str,
    message: String,
}

impl Scheduler {
    /// One that knows nothing yet, until a [`Link`](crate::Link) serves it.
    pub fn new(settings: Settings, is_observer: bool) -> Self {
        Self { settings, is_observer, ..Self::default() }
    }

    pub(crate) fn apply(&mut self, driver: &mut Driver, changes: Vec<Change>) {
        for Change { kind, news } in changes {
            let known = self.known.entry(kind).or_default();
            match news {
                News::Applied(object) => {
                    known.insert(object.key());
                    self.set(driver, object);
                }
                News::Deleted(key) => {
                    known.remove(&key);
                    self.remove(driver, key);
                }
                News::Listed(mut objects) => {
                    let former = std::mem::replace(known, objects.iter().map(Object::key).collect());
                    // Removals come first, since a newcomer may have the name of one that has gone.
                    let gone = Vec::from_iter(former.into_iter().filter(|key| !known.contains(key)));
                    gone.into_iter().for_each(|key| self.remove(driver, key));
                    objects.sort_by_key(|it| if let Object::Pod { pod, .. } = it { pod.created_ms } else { 0 });
                    objects.into_iter().for_each(|object| self.set(driver, object));
                }
            }
        }
    }

    fn set(&mut self, driver: &mut Driver, object: Object) {
        match object {
            Object::Pod { pod, version } => self.set_pod(driver, pod, version),
            Object::Node(node) => self.set_node(driver, node),
            Object::Fact(fact) => self.placement.set_fact(fact),
            Object::Budget(name, budget) => self.set_budget(driver, name, Some(budget)),
            Object::PodGroup(name, group) => self.set_pod_group(name, Some(group)),
        }
    }

    fn remove(&mut self, driver: &mut Driver, key: Key) {
        match key {
            Key::Pod(uid) => self.remove_pod(driver, &uid),
            Key::Node(name) => self.remove_node(driver, &name),
            Key::Fact(key) => self.placement.remove_fact(&key),
            Key::Budget(name) => self.set_budget(driver, name, None),
            Key::PodGroup(name) => self.set_pod_group(name, None),
        }
    }

    /// Starts to schedule. Every kind must have been listed since the Lease was taken.
    pub(crate) fn lead(&mut self, driver: &mut Driver, writer: Writer) {
        self.writer = Some(writer);
        self.is_finishing_gangs = self.resume_gangs(driver.cluster.now());
        if self.is_finishing_gangs {
            self.timers.insert((driver.cluster.now() + HEAD_START, Timer::HeadStart));
        }
        self.review_everything();
    }

    /// Stops scheduling, and takes back the bindings that have not been seen to land. The next list has those that do.
    pub(crate) fn stand_down(&mut self, driver: &mut Driver) {
        self.writer = None;
        let is_assumed = |entry: &&Entry| matches!(entry.stage, Stage::Placed(_)) && entry.pod.node.is_none();
        for uid in Vec::from_iter(self.pods.values().filter(is_assumed).map(|entry| entry.pod.uid.clone())) {
            self.unbind(driver, &uid, "its master lost the Lease");
        }
        self.call_off_preemptions(driver);
        self.review_everything();
    }

    fn review_everything(&mut self) {
        let waiting = self.pods.iter().filter(|(_, entry)| matches!(entry.stage, Stage::Waiting(_)));
        self.due_pods.extend(waiting.map(|(uid, entry)| (entry.arrival, uid.clone())));
        self.due_gangs.extend(self.gangs.keys().cloned());
    }

    /// Reviews can change the placement in turn, so this goes on until nothing is due.
    fn settle(&mut self, driver: &mut Driver) {
        loop {
            let Changes { reclassified, mut classes } = self.placement.take_changes();
            if self.update_agents(driver) {
                // An agent starts outside all screens, even if its node has only taken the place of another.
                classes.extend(FxHashSet::from_iter(self.asks.values().map(|ask| ask.terms.class)));
            }
            reclassified.iter().for_each(|uid| self.note_change_of(uid));
            let is_settled = self.due_pods.is_empty() && self.due_gangs.is_empty();
            for uid in take(&mut self.due_pods).into_values() {
                self.review_pod(driver, &uid);
            }
            for key in take(&mut self.due_gangs) {
                self.review_gang(driver, &key);
            }
            classes.into_iter().for_each(|class| self.update_screen(driver, class));
            if is_settled {
                return;
            }
        }
    }

    fn fire(&mut self, driver: &mut Driver, timer: Timer) {
        match timer {
            Timer::Pod(uid) => self.note_change_of(&uid),
            Timer::Gang(key) => drop(self.due_gangs.insert(key)),
            Timer::HeadStart => {
                self.is_finishing_gangs = false;
                self.review_everything();
            }
            Timer::Unshield(namespace) => self.unshield(driver, &namespace),
            Timer::Remnant(uid) => self.evict_remnant(driver, &uid),
        }
    }
}

impl FrontEnd for Scheduler {
    fn observe(&mut self, driver: &mut Driver, event: &Event) {
        match event {
            Event::Effect(Effect::TaskChanged(task)) => self.task_changed(driver, task),
            Event::Effect(Effect::Kill { launch, .. }) => self.preempt(driver, &launch.task),
            Event::Effect(Effect::Rescinded { offer, .. }) => self.offer_rescinded(offer),
            _ => {}
        }
    }

    fn take_offers(&mut self, driver: &mut Driver, offers: &mut Vec<OfferInfo>) {
        for offer in offers.extract_if(.., |offer| *offer.framework == *KUBERNETES.framework) {
            self.take_offer(driver, offer);
        }
    }

    fn explain(&self, driver: &Driver, question: &Question) -> Option<Result<Explanation, Error>> {
        self.explain_pod(driver, question)
    }

    fn warning(&self) -> Option<String> {
        let what = if self.known.is_empty() {
            "it has not been able to read the Kubernetes cluster yet"
        } else if self.writer.is_none() && !self.is_observer {
            "it does not hold the Lease, and so binds no pod"
        } else {
            return None;
        };
        Some(format!("{what}; its log says why"))
    }

    fn deadline(&self) -> Option<Time> {
        self.timers.first().map(|&(at, _)| at).into_iter().chain(self.reports.deadline()).min()
    }

    fn tick(&mut self, driver: &mut Driver) {
        while self.timers.first().is_some_and(|&(at, _)| at <= driver.cluster.now())
            && let Some((_, timer)) = self.timers.pop_first()
        {
            self.fire(driver, timer);
        }
        self.settle(driver);
        self.report(driver);
    }
}
