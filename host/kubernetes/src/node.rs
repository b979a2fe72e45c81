//! What the rules need to know of a node.

use std::sync::Arc;

use k8s_openapi::api::core::v1 as api;

use crate::size::{Size, thousandths};
use crate::taints::Taint;
use crate::{Labels, Uid, shared};

/// A small number for a node. It is the node's until that is removed, and may then be given to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u32);

/// A node, without the parts that change at each heartbeat.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub uid: Uid,
    pub name: Arc<str>,
    pub labels: Labels,
    pub allocatable: Size,
    /// The taints in `spec.taints` that bar the node.
    pub(crate) taints: Vec<Taint>,
    /// Stands for `spec.unschedulable`. It is not among `taints`, because spread constraints disregard it.
    pub(crate) cordon: Option<Taint>,
}

impl Node {
    /// Returns the key of each `NoSchedule` and `NoExecute` taint once, with that of a cordon.
    pub fn taint_keys(&self) -> impl Iterator<Item = &str> {
        crate::canonical(self.barriers().map(|taint| taint.key.as_str())).into_iter()
    }

    /// Returns all that a pod must tolerate.
    pub(crate) fn barriers(&self) -> impl Iterator<Item = &Taint> {
        self.cordon.iter().chain(&self.taints)
    }

    /// Whether every rule but room treats the two nodes alike.
    pub(crate) fn looks_like(&self, other: &Self) -> bool {
        self.labels == other.labels && self.taints == other.taints && self.cordon == other.cordon
    }
}

impl From<api::Node> for Node {
    fn from(node: api::Node) -> Self {
        let spec = node.spec.unwrap_or_default();
        let allocatable = node.status.and_then(|status| status.allocatable);
        Self {
            uid: shared(node.metadata.uid),
            name: shared(node.metadata.name),
            labels: node.metadata.labels.unwrap_or_default(),
            allocatable: Size::from_thousandths(thousandths(allocatable.as_ref())),
            taints: spec.taints.into_iter().flatten().filter_map(Taint::parse).collect(),
            cordon: (spec.unschedulable == Some(true)).then(Taint::cordon),
        }
    }
}
