//! What the watches tell the scheduler: API objects, cut down to what it needs.

use std::sync::Arc;
use std::time::Duration;

use apportion_kubernetes::{Fact, FactKey, LabelSelector, Node, Pod, Uid};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use kube::api::DynamicObject;

/// A namespace, and a name within it.
pub(crate) type Name = (Arc<str>, String);

pub(crate) enum Object {
    Pod { pod: Arc<Pod>, version: String },
    Node(Node),
    Fact(Fact),
    Budget(Name, Budget),
    PodGroup(Name, PodGroup),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    Pod(Uid),
    Node(Arc<str>),
    Fact(FactKey),
    Budget(Name),
    PodGroup(Name),
}

/// News of one kind of object.
pub(crate) struct Change {
    pub(crate) kind: &'static str,
    pub(crate) news: News,
}

pub(crate) enum News {
    /// All that there are. Whatever is missing has been deleted.
    Listed(Vec<Object>),
    Applied(Object),
    Deleted(Key),
}

/// A PodDisruptionBudget.
pub(crate) struct Budget {
    pub(crate) selector: LabelSelector,
    /// How many more of its pods may be evicted now.
    pub(crate) allowed: usize,
}

/// A PodGroup of scheduler-plugins.
#[derive(Clone, Copy)]
pub(crate) struct PodGroup {
    pub(crate) minimum: u32,
    pub(crate) timeout: Option<Duration>,
}

impl Object {
    pub(crate) fn key(&self) -> Key {
        match self {
            Self::Pod { pod, .. } => Key::Pod(pod.uid.clone()),
            Self::Node(node) => Key::Node(node.name.clone()),
            Self::Fact(fact) => Key::Fact(fact.key()),
            Self::Budget(name, _) => Key::Budget(name.clone()),
            Self::PodGroup(name, _) => Key::PodGroup(name.clone()),
        }
    }

    pub(crate) fn of_pod(mut pod: core::Pod) -> Self {
        let version = pod.metadata.resource_version.take().unwrap_or_default();
        Self::Pod { pod: Arc::new(pod.into()), version }
    }

    pub(crate) fn of_node(node: core::Node) -> Self {
        Self::Node(node.into())
    }

    pub(crate) fn of_fact(fact: impl Into<Fact>) -> Self {
        Self::Fact(fact.into())
    }

    pub(crate) fn of_budget(budget: PodDisruptionBudget) -> Self {
        let (name, generation) = (name_of(&budget), budget.metadata.generation);
        // The API server too allows nothing until the controller has seen the present spec.
        let status = budget.status.filter(|status| status.observed_generation >= generation);
        let allowed = status.map_or(0, |status| status.disruptions_allowed.try_into().unwrap_or(0));
        Self::Budget(name, Budget { selector: budget.spec.and_then(|spec| spec.selector).into(), allowed })
    }

    pub(crate) fn of_pod_group(group: DynamicObject) -> Self {
        let number = |field: &str| group.data["spec"][field].as_u64();
        let minimum = number("minMember").map_or(0, |count| count.try_into().unwrap_or(u32::MAX));
        let timeout = number("scheduleTimeoutSeconds").filter(|&seconds| seconds > 0).map(Duration::from_secs);
        Self::PodGroup(name_of(&group), PodGroup { minimum, timeout })
    }
}

fn name_of(object: &impl ResourceExt) -> Name {
    (object.namespace().unwrap_or_default().into(), object.name_any())
}
