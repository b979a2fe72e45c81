//! The nodes that a workload runs on.

use apportion_core::{Demand, Registration, Time};
use apportion_recording::AgentState;
use apportion_types::{Attributes, GPUS, Quantity, Resource, Resources};

use crate::play;

/// Some nodes that are alike.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct NodeGroup {
    pub(crate) name: String,
    pub(crate) resources: Resources,
    pub(crate) attributes: Attributes,
    /// At least 1.
    pub(crate) count: u32,
}

#[derive(Debug, Clone)]
pub(crate) enum NodeChange {
    Joins(Box<Registration>),
    Attributes(String, Attributes),
    Becomes(String, AgentState),
    Leaves(String),
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Machine {
    /// The nodes that take work in the end.
    pub(crate) groups: Vec<NodeGroup>,
    /// In order of time. It is empty if the nodes are there throughout.
    pub(crate) history: Vec<(Time, NodeChange)>,
}

impl Machine {
    pub(crate) fn of(groups: Vec<NodeGroup>) -> Self {
        Self { groups, history: Vec::new() }
    }

    pub(crate) fn nodes(&self) -> usize {
        self.groups.iter().map(|group| group.count as usize).sum()
    }

    /// How many thousandths of a resource all nodes have together.
    pub(crate) fn total(&self, resource: &str) -> f64 {
        let on_each = |group: &NodeGroup| group.amount(resource, |_| true) as f64;
        self.groups.iter().map(|group| on_each(group) * f64::from(group.count)).sum()
    }

    /// An agent for each node.
    pub(crate) fn registrations(&self) -> impl Iterator<Item = Registration> {
        let nodes = self.groups.iter().flat_map(|group| group.hostnames().map(move |hostname| (group, hostname)));
        nodes.enumerate().map(|(index, (group, hostname))| {
            play::registration(&index.to_string(), &hostname, group.resources.clone(), group.attributes.clone())
        })
    }

    /// All that happens to the nodes, from when there are none.
    pub(crate) fn changes(&self) -> Vec<(Time, NodeChange)> {
        if !self.history.is_empty() {
            return self.history.clone();
        }
        self.registrations().map(|agent| (Time::default(), NodeChange::Joins(agent.into()))).collect()
    }

    /// Whether this many of a job's tasks fit the idle nodes at once.
    pub(crate) fn has_room(&self, demand: &Demand, tasks: u32) -> bool {
        let mut missing = i64::from(tasks);
        self.groups.iter().any(|group| {
            let on_each = group.room_on_each(demand).min(missing);
            if on_each > 0 {
                let admits = |host: &String| demand.constraints.iter().all(|it| it.admits(host, &group.attributes));
                missing -= on_each * group.hostnames().filter(admits).take(missing as usize).count() as i64;
            }
            missing <= 0
        })
    }
}

impl NodeGroup {
    fn hostnames(&self) -> impl Iterator<Item = String> {
        (1..=self.count).map(|number| match self.count {
            1 => self.name.clone(),
            _ => format!("{}-{number}", self.name),
        })
    }

    fn amount(&self, resource: &str, counts: impl Fn(&Resource) -> bool) -> i64 {
        let entries = self.resources.iter().filter(|entry| entry.name == resource && counts(entry));
        entries.map(|entry| entry.value.quantity().thousandths()).fold(0, i64::saturating_add)
    }

    fn room_on_each(&self, demand: &Demand) -> i64 {
        let is_usable = |entry: &Resource| {
            let is_allowed = entry.reserved_for().is_none_or(|role| demand.role.is_within(role));
            is_allowed && entry.terms.is_general() && !entry.terms.revocable
        };
        let room = |(resource, wanted): (&str, Quantity)| {
            let (there, wanted) = (self.amount(resource, is_usable), wanted.thousandths().max(1));
            let device = Quantity::ONE.thousandths();
            // What is left on two devices does not add up to another share.
            if resource == GPUS && wanted < device { there / device * (device / wanted) } else { there / wanted }
        };
        demand.size.iter().map(room).min().unwrap_or(0)
    }
}
