//! Why a pod cannot go to one node.

use std::fmt;
use std::sync::Arc;

use crate::taints::Taint;

/// Why a pod cannot go to a node. It displays as a clause that completes "On 3 of 10 nodes, ...".
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Objection(pub(crate) Ground);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Ground {
    /// The pod has a [`Refusal`](crate::Refusal).
    Refused,
    NodeGone,
    Cordon,
    Taint(Taint),
    NotChosen,
    VolumeOutOfReach,
    MissingLabel(Arc<str>),
    Port(String),
    Disk(Arc<str>),
    VolumeLimit {
        driver: Arc<str>,
    },
    Affinity {
        topology_key: Arc<str>,
    },
    OwnAntiAffinity {
        topology_key: Arc<str>,
    },
    OthersAntiAffinity {
        topology_key: Arc<str>,
    },
    Skew {
        topology_key: Arc<str>,
    },
    Room {
        resource: String,
    },
}

impl Objection {
    /// Whether the pod is allowed on the node, and only room is lacking.
    pub fn is_room(&self) -> bool {
        matches!(self.0, Ground::Room { .. })
    }
}

impl fmt::Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Ground::Refused => f.write_str("a claim of the pod cannot be met"),
            Ground::NodeGone => f.write_str("the node has been removed"),
            Ground::Cordon => f.write_str("a cordon keeps new pods out"),
            Ground::Taint(taint) => write!(f, "the taint {taint} is not tolerated"),
            Ground::NotChosen => f.write_str("the pod's node selector or node affinity does not match"),
            Ground::VolumeOutOfReach => f.write_str("a volume of the pod is out of reach"),
            Ground::MissingLabel(label) => write!(f, "the topology label {label} is missing"),
            Ground::Port(port) => write!(f, "the host port {port} is in use"),
            Ground::Disk(disk) => write!(f, "the disk {disk} is in use"),
            Ground::VolumeLimit { driver } => write!(f, "too many volumes of {driver} are attached"),
            Ground::Affinity { topology_key } => {
                write!(f, "the pod's affinity finds no matching pod in the same {topology_key}")
            }
            Ground::OwnAntiAffinity { topology_key } => {
                write!(f, "the pod's anti-affinity matches a pod in the same {topology_key}")
            }
            Ground::OthersAntiAffinity { topology_key } => {
                write!(f, "a pod in the same {topology_key} has anti-affinity to this one")
            }
            Ground::Skew { topology_key } => write!(f, "the spread over {topology_key} would exceed its maxSkew"),
            Ground::Room { resource } if resource == "pods" => f.write_str("the limit on pods is reached"),
            Ground::Room { resource } => write!(f, "too little {resource} is free"),
        }
    }
}
