//! The nodes that a workload runs on.

use apportion_core::Registration;
use apportion_types::{Attributes, Resources};

use crate::agents;

/// Some nodes that are alike.
#[derive(Debug, PartialEq)]
pub(super) struct NodeGroup {
    pub(super) name: String,
    pub(super) resources: Resources,
    pub(super) attributes: Attributes,
    /// At least 1.
    pub(super) count: u32,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Machine {
    pub(super) groups: Vec<NodeGroup>,
}

impl Machine {
    pub(super) fn nodes(&self) -> u32 {
        self.groups.iter().map(|group| group.count).sum()
    }

    /// How much of a resource all nodes have together.
    pub(super) fn total(&self, resource: &str) -> f64 {
        let on_each = |group: &NodeGroup| group.resources.quantities().get(resource).unwrap_or_default().to_f64();
        self.groups.iter().map(|group| on_each(group) * f64::from(group.count)).sum()
    }

    /// An agent for each node.
    pub(super) fn registrations(&self) -> impl Iterator<Item = Registration> {
        let nodes = self.groups.iter().flat_map(|group| (1..=group.count).map(move |number| (group, number)));
        nodes.enumerate().map(|(index, (group, number))| {
            let hostname = if group.count == 1 { group.name.clone() } else { format!("{}-{number}", group.name) };
            agents::registration(&index.to_string(), &hostname, group.resources.clone(), group.attributes.clone())
        })
    }
}
