//! Kubernetes's resources and labels, in the ledger's names and units.
//!
//! The ledger counts thousandths of a MiB, so bytes are rounded. Capacity and requests are both rounded down, which
//! never turns away a pod that fits. The exact check before each binding turns away the few that then seem to.

use apportion_core::MAX_GPUS;
use apportion_kubernetes::{Node, Size};
use apportion_types::{Attributes, GPUS, Quantities, Quantity, Resource, Resources, Role, Value};

use crate::Settings;

/// What other schedulers' pods use is reserved for this role, whose name no namespace can have.
pub(crate) const OTHER_SCHEDULERS: &str = "other_schedulers";

impl Settings {
    pub(crate) fn quantities(&self, size: &Size) -> Quantities {
        let mut quantities = Quantities::default();
        for (name, amount) in size.iter() {
            let (whole, mebibytes) = (i128::from(amount) * 1000, (i128::from(amount) * 1000) >> 20);
            let (name, thousandths) = match name {
                "cpu" => ("cpus", amount.into()),
                "memory" => ("mem", mebibytes),
                "ephemeral-storage" => ("disk", mebibytes),
                _ if name.starts_with("hugepages-") => (name, mebibytes),
                _ if name == self.gpu_resource => (GPUS, whole),
                _ => (name, whole),
            };
            let amount = Quantity::from_thousandths(thousandths.try_into().unwrap_or(i64::MAX)).min(Quantity::MAX);
            // A name that is too long for the ledger is left to the exact check.
            let _ = quantities.set(name, amount);
        }
        quantities
    }
}

/// A node's total: what our pods may use, and a reservation of the rest.
///
/// Pods are facts, so where they overdraw the node it has just enough for `own`, and nothing free. The ledger cannot
/// take devices away, so a node keeps `least_gpus`, and those that it has lost are reserved too.
pub(crate) fn node_total(
    settings: &Settings,
    node: &Node,
    own: &Size,
    foreign: &Size,
    least_gpus: Quantity,
) -> Resources {
    let mut left = node.allocatable.clone();
    left.subtract(foreign);
    let [allocatable, left, own] = [&node.allocatable, &left, own].map(|size| settings.quantities(size));
    let former_gpus = Quantities::from_iter([(GPUS.to_owned(), least_gpus)]);
    let others: Role = OTHER_SCHEDULERS.parse().expect("it is a valid name");

    let mut total = Resources::default();
    let mut names =
        Vec::from_iter([&allocatable, &own, &former_gpus].into_iter().flat_map(Quantities::iter).map(|it| it.0));
    names.sort_unstable();
    names.dedup();
    for name in names {
        let most = if name == GPUS { Quantity::whole(MAX_GPUS) } else { Quantity::MAX };
        let of = |quantities: &Quantities| quantities.get(name).unwrap_or_default().min(most);
        let ours = of(&left).max(of(&own));
        let reserved = of(&allocatable).max(of(&former_gpus)).saturating_sub(ours);
        for (amount, role) in [(ours, None), (reserved, Some(others.clone()))] {
            // This fails only past thousands of names, which are then left to the exact check.
            let _ = total.add(Resource::new(name, Value::Scalar(amount)).reserved(role));
        }
    }
    total
}

/// A node's labels, as policies and recordings see them.
pub(crate) fn attributes(node: &Node) -> Attributes {
    let mut attributes = Attributes::default();
    // Only a key of over 255 bytes is refused, and no rule of placement goes by attributes.
    node.labels.iter().for_each(|(key, value)| drop(attributes.push(key, attribute_value(value))));
    attributes
}

/// An attribute cannot be empty, and no label can be a dash.
pub(crate) fn attribute_value(label: &str) -> &str {
    if label.is_empty() { "-" } else { label }
}
