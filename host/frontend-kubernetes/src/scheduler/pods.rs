//! The life of a pod: waiting, placed, and ended.

use std::sync::Arc;
use std::time::Duration;

use apportion_abi::AgentId;
use apportion_core::{MirroredTask, Time};
use apportion_driver::Driver;
use apportion_kubernetes::{Phase, Pod, Size, Uid};
use apportion_types::{TaskState, printable};
use tracing::{debug, warn};

use super::gangs::GangKey;
use super::recording::Recorded;
use super::reports::Reported;
use super::{Obstacle, Scheduler, Timer};

/// After a refusal, a pod pauses for this long, doubled for each earlier one.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(super) struct Entry {
    pub(super) pod: Arc<Pod>,
    pub(super) version: String,
    /// `NAMESPACE/NAME`.
    pub(super) name: Arc<str>,
    pub(super) arrival: u64,
    pub(super) stage: Stage,
    pub(super) gang: Option<GangKey>,
    pub(super) recorded: Option<Recorded>,
    refusals: u32,
}

pub(super) enum Stage {
    /// It has ended, is gated, or waits for another scheduler.
    Idle,
    Waiting(Box<Waiting>),
    /// It is bound, or its binding is under way.
    Placed(Seat),
}

#[derive(Default)]
pub(super) struct Waiting {
    /// What kept it from being asked for or bound, and when it is tried again.
    pub(super) refusal: Option<(Time, Obstacle)>,
    pub(super) reported: Reported,
}

/// What a pod is counted for on a node.
pub(super) struct Seat {
    pub(super) node: Arc<str>,
    pub(super) size: Size,
    pub(super) is_own: bool,
    /// Whether the cluster has it as a task, which takes an agent.
    pub(super) is_task: bool,
}

impl Entry {
    pub(super) fn waiting(&self) -> Option<&Waiting> {
        if let Stage::Waiting(waiting) = &self.stage { Some(waiting) } else { None }
    }

    pub(super) fn waiting_mut(&mut self) -> Option<&mut Waiting> {
        if let Stage::Waiting(waiting) = &mut self.stage { Some(waiting) } else { None }
    }

    pub(super) fn seat(&self) -> Option<&Seat> {
        if let Stage::Placed(seat) = &self.stage { Some(seat) } else { None }
    }

    pub(super) fn seat_mut(&mut self) -> Option<&mut Seat> {
        if let Stage::Placed(seat) = &mut self.stage { Some(seat) } else { None }
    }
}

fn state_of(pod: &Pod) -> TaskState {
    match pod.phase {
        Phase::Succeeded => TaskState::Finished,
        _ if pod.is_terminating && pod.has_ended() => TaskState::Killed,
        Phase::Failed => TaskState::Failed,
        _ if pod.is_terminating => TaskState::Killing,
        Phase::Pending if pod.node.is_none() => TaskState::Staging,
        Phase::Pending => TaskState::Starting,
        Phase::Running => TaskState::Running,
    }
}

impl Scheduler {
    pub(super) fn is_own(&self, pod: &Pod) -> bool {
        self.is_observer || pod.scheduler == self.settings.scheduler_name
    }

    pub(super) fn entry_mut(&mut self, uid: &Uid) -> &mut Entry {
        self.pods.get_mut(uid).expect("whatever refers to a pod goes before it does")
    }

    pub(super) fn set_pod(&mut self, driver: &mut Driver, pod: Arc<Pod>, version: String) {
        let (uid, is_own) = (pod.uid.clone(), self.is_own(&pod));
        let entry = self.pods.entry(uid.clone()).or_insert_with(|| {
            let name = Arc::<str>::from(format!("{}/{}", pod.namespace, pod.name));
            self.uids.insert(name.clone(), uid.clone());
            let (pod, version, arrival) = (pod.clone(), String::new(), driver.cluster.next_arrival());
            Entry { pod, version, name, arrival, stage: Stage::Idle, gang: None, recorded: None, refusals: 0 }
        });
        (entry.pod, entry.version) = (pod.clone(), version);
        let may_be_bound = is_own && pod.is_waiting();

        match (&pod.node, &entry.stage) {
            _ if pod.has_ended() => self.leave(driver, &uid, state_of(&pod), ""),
            (Some(node), Stage::Placed(seat)) if (node, &pod.size) == (&seat.node, &seat.size) => {
                self.placement.place(pod.clone(), node);
                driver.cluster.mirror_state(&entry.name, state_of(&pod), "");
            }
            (Some(node), _) => {
                self.leave(driver, &uid, TaskState::Finished, "it is counted anew, with another size or node");
                self.seat(&uid, node.clone(), false);
            }
            (None, _) if !may_be_bound => self.leave(driver, &uid, TaskState::Killed, ""),
            // Its labels count for others while the binding is under way.
            (None, Stage::Placed(seat)) => self.placement.place(pod.clone(), &seat.node),
            (None, _) => self.wait(driver, &uid),
        }
        self.set_gang(driver, &uid, GangKey::of(&pod).filter(|_| is_own));
        self.note_change_of(&uid);
        self.record_pod(driver, &uid, state_of(&pod));
    }

    pub(super) fn remove_pod(&mut self, driver: &mut Driver, uid: &Uid) {
        if self.pods.contains_key(uid) {
            self.leave(driver, uid, TaskState::Killed, "its pod was deleted");
            self.set_gang(driver, uid, None);
            self.record_end(driver, uid, TaskState::Killed);
            self.pods.remove(uid).map(|entry| self.uids.remove(&entry.name));
        }
    }

    /// Has a pod reviewed if it waits, and its gang in any case.
    pub(super) fn note_change_of(&mut self, uid: &Uid) {
        let Some(entry) = self.pods.get(uid) else { return };
        self.due_gangs.extend(entry.gang.clone());
        self.due_pods.extend(entry.waiting().map(|_| (entry.arrival, uid.clone())));
    }

    fn wait(&mut self, driver: &Driver, uid: &Uid) {
        self.placement.wait(self.pods[uid].pod.clone());
        let entry = self.entry_mut(uid);
        if entry.waiting().is_none() {
            entry.stage = Stage::Waiting(Box::default());
            self.plan_report(uid, driver.cluster.now());
        }
    }

    fn seat(&mut self, uid: &Uid, node: Arc<str>, is_task: bool) {
        let pod = self.pods[uid].pod.clone();
        let seat = Seat { node, size: pod.size.clone(), is_own: self.is_own(&pod), is_task };
        self.nodes.add_occupant(uid, &seat);
        self.placement.place(pod, &seat.node);
        self.entry_mut(uid).stage = Stage::Placed(seat);
    }

    /// Makes a pod idle. If it is a task, that ends with this state and message.
    fn leave(&mut self, driver: &mut Driver, uid: &Uid, state: TaskState, message: &str) {
        if self.pods[uid].waiting().is_some() {
            self.stop_asking_for(driver, uid);
            self.forget_report(uid);
            self.placement.stop_waiting(uid);
        }
        let entry = self.entry_mut(uid);
        if let Stage::Placed(seat) = std::mem::replace(&mut entry.stage, Stage::Idle) {
            driver.cluster.mirror_state(&entry.name, state, message);
            self.nodes.remove_occupant(uid, &seat);
            self.placement.unplace(uid);
        }
    }

    /// Charges the node, and then has the binding sent. The pod's request must have nothing else waiting.
    pub(super) fn bind(&mut self, driver: &mut Driver, uid: &Uid, offer: &str, node: Arc<str>) {
        driver.cluster.launch_mirrored(offer, self.task_of(uid, driver.cluster.now()));
        self.forget_report(uid);
        self.seat(uid, node.clone(), true);
        self.placement.stop_waiting(uid);
        let Entry { pod, name, .. } = &self.pods[uid];
        debug!(pod = &**name, node = &*node, "binding");
        self.writer.iter().for_each(|writer| writer.bind(pod.clone(), node.clone()));
    }

    /// Has a pod wait again whose binding is not going to land.
    pub(super) fn unbind(&mut self, driver: &mut Driver, uid: &Uid, why: &str) {
        self.leave(driver, uid, TaskState::Dropped, why);
        self.wait(driver, uid);
        self.note_change_of(uid);
    }

    pub(crate) fn binding_refused(&mut self, driver: &mut Driver, uid: &Uid, cause: &str) {
        let Some(entry) = self.pods.get(uid).filter(|it| it.seat().is_some() && it.pod.node.is_none()) else { return };
        let message = format!("The API server refused its binding: {}", printable(cause, 500));
        if entry.refusals == 0 {
            warn!(pod = &*entry.name, cause, "binding refused");
        }
        self.unbind(driver, uid, &message);
        self.pause(driver, uid, Obstacle { reason: "SchedulerError", message });
    }

    /// Keeps a waiting pod from being asked for, for longer each time.
    pub(super) fn pause(&mut self, driver: &Driver, uid: &Uid, obstacle: Obstacle) {
        let entry = self.entry_mut(uid);
        let until = driver.cluster.now() + LONGEST_PAUSE.min(FIRST_PAUSE * (1 << entry.refusals.min(16)));
        entry.refusals = entry.refusals.saturating_add(1);
        entry.waiting_mut().into_iter().for_each(|waiting| waiting.refusal = Some((until, obstacle.clone())));
        self.timers.insert((until, Timer::Pod(uid.clone())));
    }

    /// Makes a task of one of our pods that we find on a node.
    pub(super) fn adopt(&mut self, driver: &mut Driver, uid: &Uid, agent: AgentId) {
        let pod = self.pods[uid].pod.clone();
        let task = self.task_of(uid, Time::from_millis(pod.bound_ms.unwrap_or(pod.created_ms)));
        let (name, role) = (task.id.clone(), self.settings.charged_role(&pod));
        driver.cluster.adopt_mirrored(agent, &role, &self.settings.quantities(&pod.size), task);
        driver.cluster.mirror_state(&name, state_of(&pod), "");
        self.entry_mut(uid).seat_mut().into_iter().for_each(|seat| seat.is_task = true);
    }

    fn task_of(&self, uid: &Uid, started_at: Time) -> MirroredTask {
        let Entry { pod, name, arrival, gang, .. } = &self.pods[uid];
        let of_gang = gang.as_ref().and_then(|key| self.shared_arrival(key));
        let (id, arrival, gang) = (name.clone(), of_gang.unwrap_or(*arrival), of_gang.is_some());
        MirroredTask { id, arrival, gang, priority: pod.priority, estimate: pod.deadline, started_at }
    }
}
