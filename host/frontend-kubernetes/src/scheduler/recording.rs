//! The whole cluster's workload, whoever schedules it, as a recording for `apportion compare`.
//!
//! A replay has constraints on attributes, so it keeps to node selectors, simple node affinity and taints. It knows
//! nothing of the rules between pods, or of volumes.

use std::collections::BTreeMap;

use apportion_driver::Driver;
use apportion_kubernetes::{Node, Pod, Rule, Size, Uid};
use apportion_recording::{Agent, AgentState, Event, Job};
use apportion_types::{Constraint, Quantity, TaskState};

use super::Scheduler;
use crate::units::{attribute_value, attributes, node_total};

/// A replayed job may have no more.
const MAX_CONSTRAINTS: usize = 64;

/// A pod's place in the recording.
pub(super) struct Recorded {
    job: String,
    index: u32,
    has_started: bool,
    has_ended: bool,
}

fn taint_attribute(key: &str) -> String {
    format!("taint/{key}")
}

impl Scheduler {
    pub(super) fn record_node(&mut self, driver: &Driver, node: &Node) {
        driver.record(|| {
            let mut attributes = attributes(node);
            for key in node.taint_keys() {
                let _ = attributes.push(&taint_attribute(key), "true");
                self.taint_keys.insert(key.to_owned());
            }
            let resources = node_total(&self.settings, node, &Size::default(), &Size::default(), Quantity::ZERO);
            let (id, hostname, attributes) = (node.name.to_string(), node.name.to_string(), attributes.to_string());
            Some(Event::Agent(Agent { id, hostname, resources, attributes, state: AgentState::Active }))
        });
    }

    /// Records how far a pod has come. A gang's members arrive when there are enough of them to start.
    pub(super) fn record_pod(&mut self, driver: &Driver, uid: &Uid, state: TaskState) {
        let entry = &self.pods[uid];
        let pod = entry.pod.clone();
        if !pod.has_ended() && (pod.node.is_some() || (entry.gang.is_none() && !pod.is_gated)) {
            self.record_arrivals(driver, [uid]);
        }
        if let (Some(recorded), Some(node)) = (&mut self.entry_mut(uid).recorded, &pod.node)
            && !std::mem::replace(&mut recorded.has_started, true)
        {
            let (job, index, node) = (recorded.job.clone(), recorded.index, Some(node.to_string()));
            driver.record(|| Some(Event::TaskStarted { job, index, agent: node.clone(), hostname: node }));
        }
        if pod.has_ended() {
            self.record_end(driver, uid, state);
        }
    }

    pub(super) fn record_end(&mut self, driver: &Driver, uid: &Uid, state: TaskState) {
        if let Some(recorded) = self.entry_mut(uid).recorded.as_mut().filter(|it| it.has_started && !it.has_ended) {
            recorded.has_ended = true;
            let (job, index) = (recorded.job.clone(), recorded.index);
            driver.record(|| Some(Event::TaskEnded { job, index, state: state.to_string() }));
        }
    }

    /// Records pods that must start together, as one job for each size among them.
    pub(super) fn record_arrivals<'a>(&mut self, driver: &Driver, uids: impl IntoIterator<Item = &'a Uid>) {
        if !driver.is_recording() {
            return;
        }
        let mut by_size = BTreeMap::<Size, Vec<&Uid>>::new();
        for uid in uids.into_iter().filter(|uid| self.pods[*uid].recorded.is_none()) {
            by_size.entry(self.pods[uid].pod.size.clone()).or_default().push(uid);
        }
        for members in by_size.into_values() {
            let first = &self.pods[members[0]];
            let job = Job {
                // A later master records a pod that is still there again, as a job of its own.
                id: format!("{}-{}", first.pod.uid, driver.cluster.config().instance),
                name: first.name.to_string(),
                role: self.settings.charged_role(&first.pod),
                size: self.settings.quantities(&first.pod.size),
                count: members.len() as u32,
                priority: first.pod.priority,
                gang: members.len() > 1,
                constraints: self.constraints_of(&first.pod),
                estimate_ms: first.pod.deadline.and_then(|deadline| deadline.as_millis().try_into().ok()),
                ..Job::default()
            };
            for (index, uid) in (0..).zip(members) {
                self.entry_mut(uid).recorded =
                    Some(Recorded { job: job.id.clone(), index, has_started: false, has_ended: false });
            }
            driver.record(|| Some(Event::Job(job.into())));
        }
    }

    fn constraints_of(&self, pod: &Pod) -> Vec<String> {
        // These belong to their nodes, and may be there in spite of any rule.
        if let Some(node) = pod.node.as_ref().filter(|_| pod.is_critical) {
            return vec![format!("hostname={node}")];
        }
        let list = |values: &[String]| Vec::from_iter(values.iter().map(|it| attribute_value(it))).join(",");
        let of_labels = pod.simple_node_rules().into_iter().map(|(key, rule)| {
            let key = if key == "metadata.name" { "hostname" } else { &key };
            match rule {
                Rule::In(values) => format!("{key}={}", list(&values)),
                Rule::NotIn(values) => format!("{key}!={}", list(&values)),
                Rule::Exists => key.to_owned(),
                Rule::Absent => format!("!{key}"),
            }
        });
        let of_taints = self
            .taint_keys
            .iter()
            .filter(|key| !pod.tolerates_key(key))
            .map(|key| format!("!{}", taint_attribute(key)));
        of_labels.chain(of_taints).filter(|text| text.parse::<Constraint>().is_ok()).take(MAX_CONSTRAINTS).collect()
    }
}
