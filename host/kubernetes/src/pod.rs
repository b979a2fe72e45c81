//! What a scheduler needs to know of a pod.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1 as api;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::affinity::{Affinity, AntiAffinity};
use crate::disks::Disk;
use crate::group::Tags;
use crate::node_choice::NodeChoice;
use crate::ports::HostPort;
use crate::requests::size_of_pod;
use crate::spread::Spread;
use crate::taints::Tolerations;
use crate::volumes::Mount;
use crate::{Group, Labels, Rule, Size, Uid, non_empty, shared};

/// A pod's phase. `Unknown` counts as running, since such a pod keeps its room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Pending,
    Running,
    Succeeded,
    Failed,
}

/// A pod, in a form small enough to keep for every pod in a cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub uid: Uid,
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    pub labels: Labels,
    pub scheduler: String,
    pub node: Option<Arc<str>>,
    pub phase: Phase,
    pub is_terminating: bool,
    pub is_gated: bool,
    pub priority: i32,
    pub may_preempt: bool,
    /// Whether it is a DaemonSet's pod, a mirror pod, or of a `system-*-critical` priority class.
    pub is_critical: bool,
    /// The object that has made the pod, such as a Job.
    pub controller: Option<Uid>,
    /// When the pod was created, in milliseconds since 1970.
    pub created_ms: i64,
    /// When `PodScheduled` became true.
    pub bound_ms: Option<i64>,
    /// The pod's `activeDeadlineSeconds`.
    pub deadline: Option<Duration>,
    /// What the pod takes of its node, a resize under way included. It always has one of `pods`.
    pub size: Size,
    /// The queue that the pod asks for. Whoever created the pod chose it.
    pub queue: Option<String>,
    pub group: Option<Group>,
    /// The reason and message of `PodScheduled=False`.
    pub unscheduled: Option<(String, String)>,
    /// The pod's `nominatedNodeName`, which stays behind once the pod is bound.
    pub nominated: Option<String>,
    pub(crate) needs: Needs,
}

/// What a pod requires of a node, other than room.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Needs {
    pub(crate) tolerations: Tolerations,
    pub(crate) choice: Option<Arc<NodeChoice>>,
    pub(crate) affinity: Option<Affinity>,
    pub(crate) anti_affinity: Box<[AntiAffinity]>,
    pub(crate) spread: Box<[Spread]>,
    pub(crate) ports: Box<[HostPort]>,
    pub(crate) disks: Box<[Disk]>,
    pub(crate) mounts: Box<[Mount]>,
    pub(crate) claims_devices: bool,
}

impl Pod {
    /// Whether the pod has succeeded or failed, and so takes no room.
    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }

    /// Whether the pod's scheduler should find it a node now.
    pub fn is_waiting(&self) -> bool {
        self.node.is_none() && !(self.is_terminating || self.is_gated || self.has_ended())
    }

    /// Whether placing this pod is likely to change where others of its kind may go, room aside. Claims seldom do, and
    /// the check before each binding catches those.
    pub fn is_entangled(&self) -> bool {
        let Needs { affinity, anti_affinity, spread, ports, disks, .. } = &self.needs;
        affinity.is_some() || anti_affinity.len() + spread.len() + ports.len() + disks.len() > 0
    }

    /// Whether the pod must be near other pods.
    pub fn has_affinity(&self) -> bool {
        self.needs.affinity.is_some()
    }

    /// Whether the pod tolerates some taint with this key that would bar a node.
    pub fn tolerates_key(&self, key: &str) -> bool {
        self.needs.tolerations.cover_key(key)
    }

    /// Returns the pod's node selector, and its required node affinity if that has just one term, as rules by label or
    /// `metadata.name`. Comparisons of numbers are left out, so the rules may allow more nodes than Kubernetes does.
    pub fn simple_node_rules(&self) -> Vec<(String, Rule)> {
        self.needs.choice.as_ref().map(|choice| choice.simple_rules()).unwrap_or_default()
    }

    /// Whether every rule but room treats two versions of a pod alike.
    pub(crate) fn looks_like(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || (self.is_terminating == other.is_terminating && self.labels == other.labels && self.needs == other.needs)
    }
}

impl From<api::Pod> for Pod {
    fn from(api::Pod { metadata, spec, status }: api::Pod) -> Self {
        let (mut spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        let (namespace, name) = (shared(metadata.namespace), shared(metadata.name));
        let (labels, annotations) = (metadata.labels.unwrap_or_default(), metadata.annotations.unwrap_or_default());
        let tags = Tags { labels: &labels, annotations: &annotations };
        let size = size_of_pod(&spec, &status);
        let scheduled = status.conditions.into_iter().flatten().find(|condition| condition.type_ == "PodScheduled");
        let bound = scheduled.as_ref().filter(|condition| condition.status == "True");
        let milliseconds = |time: &Time| time.0.as_millisecond();
        let seconds = |seconds: i64| Duration::from_secs(seconds.try_into().unwrap_or(0));
        Self {
            uid: shared(metadata.uid),
            needs: Needs::take(&mut spec, &namespace, &name, &labels),
            scheduler: non_empty(spec.scheduler_name).unwrap_or_else(|| "default-scheduler".into()),
            node: non_empty(spec.node_name).map(Arc::from),
            phase: match status.phase.as_deref() {
                None | Some("" | "Pending") => Phase::Pending,
                Some("Succeeded") => Phase::Succeeded,
                Some("Failed") => Phase::Failed,
                Some(_) => Phase::Running,
            },
            is_terminating: metadata.deletion_timestamp.is_some(),
            is_gated: spec.scheduling_gates.is_some_and(|gates| !gates.is_empty()),
            priority: spec.priority.unwrap_or(0),
            may_preempt: spec.preemption_policy.as_deref() != Some("Never"),
            is_critical: metadata.owner_references.iter().flatten().any(|owner| owner.kind == "DaemonSet")
                || annotations.contains_key("kubernetes.io/config.mirror")
                || matches!(
                    spec.priority_class_name.as_deref(),
                    Some("system-cluster-critical" | "system-node-critical")
                ),
            controller: (metadata.owner_references.into_iter().flatten())
                .find_map(|owner| (owner.controller == Some(true)).then(|| owner.uid.into())),
            created_ms: metadata.creation_timestamp.as_ref().map_or(0, milliseconds),
            bound_ms: bound.and_then(|condition| condition.last_transition_time.as_ref()).map(milliseconds),
            deadline: spec.active_deadline_seconds.map(seconds),
            size,
            queue: tags.queue(),
            group: tags.group(&namespace),
            unscheduled: scheduled
                .filter(|condition| condition.status == "False")
                .map(|condition| (condition.reason.unwrap_or_default(), condition.message.unwrap_or_default())),
            nominated: non_empty(status.nominated_node_name),
            namespace,
            name,
            labels,
        }
    }
}

impl Needs {
    /// Takes the parts that state needs out of a pod's spec.
    fn take(spec: &mut api::PodSpec, namespace: &Arc<str>, name: &str, labels: &Labels) -> Self {
        let affinity = spec.affinity.take().unwrap_or_default();
        let volumes = spec.volumes.take().unwrap_or_default();
        Self {
            tolerations: Tolerations::new(spec.tolerations.take()),
            choice: NodeChoice::new(spec.node_selector.take(), affinity.node_affinity).map(Arc::new),
            affinity: Affinity::new(affinity.pod_affinity, namespace),
            anti_affinity: AntiAffinity::all(affinity.pod_anti_affinity, namespace),
            spread: Spread::all(spec.topology_spread_constraints.take(), namespace, labels),
            ports: HostPort::all(spec),
            disks: Disk::all(&volumes),
            mounts: Mount::all(&volumes, name),
            claims_devices: spec.resource_claims.as_ref().is_some_and(|claims| !claims.is_empty()),
        }
    }
}
