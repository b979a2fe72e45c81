//! The rules by which Kubernetes allows a pod on a node, as kube-scheduler 1.34 has them.
//!
//! [`Pod`], [`Node`] and [`Fact`] are compact forms of the API's objects. A [`Placement`] is told of them as they
//! change, and says where each waiting pod may go. The crate does no I/O and reads no clock.

mod affinity;
mod collections;
mod disks;
mod facts;
mod group;
mod labels;
mod node;
mod node_choice;
mod objection;
mod placement;
mod pod;
mod ports;
mod quantity;
mod refusal;
mod requests;
mod size;
mod spread;
mod taints;
mod volumes;

pub use facts::{Attachment, Claim, CsiNode, Fact, FactKey, Namespace, StorageClass, Volume};
pub use group::Group;
pub use labels::{LabelSelector, Labels};
pub use node::{Node, NodeId};
pub use node_choice::Rule;
pub use objection::Objection;
pub use placement::{Changes, ClassId, Placement};
pub use pod::{Phase, Pod};
pub use refusal::Refusal;
pub use size::Size;

/// The `metadata.uid` of an object. Unlike a name, it never comes back.
pub type Uid = std::sync::Arc<str>;

/// Turns an optional string of the API into a shared one, which is empty if the field is absent.
fn shared(text: Option<String>) -> std::sync::Arc<str> {
    text.unwrap_or_default().into()
}

/// Treats an empty string as absent, as the API does.
fn non_empty(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

/// Sorts a list and drops its repeats, so that lists which mean the same compare equal.
fn canonical<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<T> = items.into_iter().collect();
    items.sort_unstable();
    items.dedup();
    items
}
