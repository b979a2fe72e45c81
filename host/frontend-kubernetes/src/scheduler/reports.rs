//! Keeping the `PodScheduled` condition of waiting pods true, with as few writes as will do.

use std::collections::BTreeMap;
use std::iter::successors;
use std::time::Duration;

use apportion_core::Time;
use apportion_driver::Driver;
use apportion_kubernetes::{Size, Uid};
use apportion_types::Role;
use rustc_hash::FxHashMap;

use super::explain::{Surveys, UNSCHEDULABLE, WAITING_FOR_TURN};
use super::{Obstacle, Scheduler};
use crate::api::Report;

/// Most pods are placed before the first look, and cost no write. Each later look comes after twice as long.
const FIRST_LOOK: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(8);
/// A message changes with every count in it. With the same reason, it is rewritten no more often than this.
const MESSAGE_LIFETIME: Duration = Duration::from_secs(30);
/// One sweep looks at so many pods and nodes at most, and is followed by a rest.
const MAX_PODS_PER_SWEEP: usize = 200;
const MAX_NODES_PER_SWEEP: usize = 20_000;
const REST: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Reports {
    /// By time and arrival.
    due: BTreeMap<(Time, u64), Uid>,
    rests_until: Time,
    /// By role, with its subtree, the size of the pods that are within its limit and only wait for room or their turn.
    /// Whatever is beyond that is over quota, however many nodes an autoscaler adds.
    admitted: FxHashMap<Role, Size>,
}

/// What is known of one pod's condition.
#[derive(Default)]
pub(super) struct Reported {
    next_look: Time,
    interval: Duration,
    written_at: Time,
    admitted: Option<(Role, Size)>,
}

impl Reports {
    pub(super) fn deadline(&self) -> Option<Time> {
        self.due.first_key_value().map(|(&(at, _), _)| at.max(self.rests_until))
    }
}

fn path(role: &Role) -> impl Iterator<Item = Role> {
    successors(Some(role.clone()), Role::parent)
}

impl Scheduler {
    pub(super) fn plan_report(&mut self, uid: &Uid, now: Time) {
        let Some(entry) = self.pods.get_mut(uid) else { return };
        let arrival = entry.arrival;
        let Some(reported) = entry.waiting_mut().map(|waiting| &mut waiting.reported) else { return };
        reported.interval = (2 * reported.interval).clamp(FIRST_LOOK, LONGEST_INTERVAL);
        reported.next_look = now + reported.interval;
        self.reports.due.insert((reported.next_look, arrival), uid.clone());
    }

    /// Takes a waiting pod out of the plans and the sums.
    pub(super) fn forget_report(&mut self, uid: &Uid) {
        let Some(entry) = self.pods.get_mut(uid) else { return };
        let arrival = entry.arrival;
        let Some(reported) = entry.waiting_mut().map(|waiting| &mut waiting.reported) else { return };
        self.reports.due.remove(&(reported.next_look, arrival));
        let Some((role, size)) = reported.admitted.take() else { return };
        for role in path(&role) {
            let sum = self.reports.admitted.entry(role.clone()).or_default();
            sum.subtract(&size);
            if sum.get("pods") == 0 {
                self.reports.admitted.remove(&role);
            }
        }
    }

    /// Looks at the pods that are due.
    pub(super) fn report(&mut self, driver: &Driver) {
        let now = driver.cluster.now();
        if self.reports.deadline().is_none_or(|at| at > now) {
            return;
        }
        self.reports.rests_until = now + REST;
        let (mut surveys, nodes) = (Surveys::default(), self.placement.nodes().count());
        for _ in 0..MAX_PODS_PER_SWEEP {
            let first = self.reports.due.first_key_value().filter(|((at, _), _)| *at <= now);
            let Some((_, uid)) = first.filter(|_| surveys.len() * nodes < MAX_NODES_PER_SWEEP) else { break };
            let uid = uid.clone();
            self.forget_report(&uid);
            let has_room = self.writer.is_none() || self.look_at(driver, &uid, &mut surveys);
            self.plan_report(&uid, now);
            if !has_room {
                break;
            }
        }
    }

    /// Writes a pod's condition if it is out of date. Returns false if the writer has no room for that.
    fn look_at(&mut self, driver: &Driver, uid: &Uid, surveys: &mut Surveys) -> bool {
        let (entry, now) = (&self.pods[uid], driver.cluster.now());
        let ask = self.ask_of(entry);
        // Of a gang's members, the one that is next to get an offer stands for all.
        let own_ask = ask.filter(|id| self.asks[*id].pods.last() == Some(uid));
        let nominated = own_ask.and_then(|id| driver.cluster.view().standing(id).preempting_on);
        let obstacle = self.obstacle_of(driver, entry).or_else(|| Some(self.diagnose_ask(driver, ask?, surveys)));
        let Some(Obstacle { reason, message }) = obstacle.map(|obstacle| self.under_limits(driver, uid, obstacle))
        else {
            return true;
        };

        let entry = &self.pods[uid];
        let (former_reason, former_message) = entry.pod.unscheduled.as_ref().map(|(a, b)| (a.as_str(), b)).unzip();
        let is_stale = entry.waiting().is_some_and(|it| it.reported.written_at + MESSAGE_LIFETIME <= now);
        let is_right = former_reason == Some(reason) && entry.pod.nominated.as_deref() == nominated.as_deref();
        if is_right && (former_message == Some(&message) || !is_stale) {
            return true;
        }
        let report = Report { pod: entry.pod.clone(), version: entry.version.clone(), reason, message, nominated };
        let is_queued = self.writer.as_ref().is_some_and(|writer| writer.report(report));
        self.entry_mut(uid).waiting_mut().into_iter().for_each(|waiting| waiting.reported.written_at = now);
        is_queued
    }

    /// Puts a limit in the place of an obstacle, if the pod would be over it once those before it have started.
    fn under_limits(&mut self, driver: &Driver, uid: &Uid, obstacle: Obstacle) -> Obstacle {
        if ![UNSCHEDULABLE, WAITING_FOR_TURN].contains(&obstacle.reason) {
            return obstacle;
        }
        let role = self.settings.charged_role(&self.pods[uid].pod);
        let limits = Vec::from_iter(driver.cluster.view().left_under_limits(&role));
        if limits.is_empty() {
            return obstacle;
        }
        // The members of a gang are admitted together or not at all.
        let of_gang = self.pods[uid].gang.as_ref().map(|key| self.members_to_start(key, driver.cluster.now()));
        let mut newcomers = of_gang.filter(|members| members.contains(uid)).unwrap_or_else(|| [uid.clone()].into());
        newcomers.retain(|uid| self.pods[uid].waiting().is_some_and(|it| it.reported.admitted.is_none()));
        let mut size = Size::default();
        newcomers.iter().for_each(|uid| size.add(&self.pods[uid].pod.size));

        for (limited, left) in limits {
            let mut needed = self.reports.admitted.get(&limited).cloned().unwrap_or_default();
            needed.add(&size);
            let (needed, own) = (self.settings.quantities(&needed), self.settings.quantities(&size));
            if let Some((resource, left)) =
                left.iter().find(|&(name, left)| own.get(name).is_some() && needed.get(name) > Some(left))
            {
                let others = if own.get(resource) > Some(left) {
                    ""
                } else {
                    ", with its pods that are Unschedulable or WaitingForTurn"
                };
                let message = format!("Role {limited} would be over its limit on {resource}{others}.");
                return Obstacle { reason: "OverQuota", message };
            }
        }
        path(&role).for_each(|role| self.reports.admitted.entry(role).or_default().add(&size));
        for uid in &newcomers {
            let entry = self.entry_mut(uid);
            let admitted = (role.clone(), entry.pod.size.clone());
            entry.waiting_mut().into_iter().for_each(|waiting| waiting.reported.admitted = Some(admitted.clone()));
        }
        obstacle
    }
}
