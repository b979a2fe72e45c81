//! The nodes that a workload runs on.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use apportion_core::{Demand, Registration, Time};
use apportion_recording::AgentState;
use apportion_types::{Attributes, Constraint, GPUS, Quantity, Resource, Resources, Role, Value};

use super::workload::{CPUS, MEM, Shape, SkipCause};
use crate::play;

/// Each node is an agent in memory, so a slip in a count or a range must not go unchecked.
pub(crate) const MAX_NODES: usize = 1_000_000;

/// Some nodes that are alike.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct NodeGroup {
    pub(crate) hostnames: Vec<String>,
    pub(crate) resources: Resources,
    pub(crate) attributes: Attributes,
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
    /// Nodes with the attributes that they had until some time.
    pub(crate) former: Vec<(Time, NodeGroup)>,
}

impl Machine {
    /// Joins neighbours that are alike, so that looking for room costs little.
    pub(crate) fn of(groups: impl IntoIterator<Item = NodeGroup>) -> Self {
        let mut groups = Vec::from_iter(groups.into_iter().filter(|group| !group.hostnames.is_empty()));
        groups.dedup_by(|next, group| {
            let is_alike = (&next.resources, &next.attributes) == (&group.resources, &group.attributes);
            is_alike.then(|| group.hostnames.append(&mut next.hostnames)).is_some()
        });
        Self { groups, ..Self::default() }
    }

    pub(crate) fn nodes(&self) -> usize {
        self.groups.iter().map(|group| group.hostnames.len()).sum()
    }

    /// How many thousandths of a resource all nodes have together.
    pub(crate) fn total(&self, resource: &str) -> f64 {
        self.groups.iter().map(|group| group.amount(resource, |_| true) as f64 * group.hostnames.len() as f64).sum()
    }

    /// Each node's host name, with the group that it is in.
    pub(crate) fn hosts(&self) -> impl Iterator<Item = (&str, &NodeGroup)> {
        self.groups.iter().flat_map(|group| group.hostnames.iter().map(move |hostname| (hostname.as_str(), group)))
    }

    /// An agent for each node.
    pub(crate) fn registrations(&self) -> impl Iterator<Item = Registration> {
        self.hosts().enumerate().map(|(index, (hostname, group))| {
            play::registration(&index.to_string(), hostname, group.resources.clone(), group.attributes.clone())
        })
    }

    /// All that happens to the nodes, from when there are none.
    pub(crate) fn changes(&self) -> Vec<(Time, NodeChange)> {
        if !self.history.is_empty() {
            return self.history.clone();
        }
        self.registrations().map(|agent| (Time::default(), NodeChange::Joins(agent.into()))).collect()
    }

    /// What keeps such a job from starting even when the nodes are idle, if anything does.
    pub(crate) fn obstacle(&self, shape: &Shape, role: &Role) -> Option<SkipCause> {
        if has_room(&self.groups, shape, role, shape.tasks_at_once()) {
            return None;
        }
        Some(if has_room(&self.groups, shape, role, 1) { SkipCause::GangTooLarge } else { SkipCause::FitsNoNode })
    }

    /// When the last node loses the attributes that would let a task of such a job run.
    pub(crate) fn fits_until(&self, shape: &Shape, role: &Role) -> Option<Time> {
        self.former.iter().filter(|(_, group)| has_room([group], shape, role, 1)).map(|&(until, _)| until).max()
    }

    /// For a divisible job that fits no node, the gang with the fewest equal members that fits the nodes.
    pub(crate) fn split(&self, shape: &Shape) -> Option<Shape> {
        let role = &Role::default();
        if !shape.is_divisible || shape.amount(CPUS) > self.total(CPUS) || self.obstacle(shape, role).is_none() {
            return None;
        }
        let [cpus, gpus] = [CPUS, GPUS].map(|resource| (shape.amount(resource) / 1000.0).ceil() as i64);
        let counts = (2..=cpus.min(Demand::MAX_COUNT.into())).filter(|count| cpus % count == 0 && gpus % count == 0);
        let mut gangs = counts.map(|count| {
            let each =
                shape.size.iter().map(|(name, all)| (name, Quantity::from_thousandths(all.thousandths() / count)));
            Shape { size: Shape::of(each).size, count: count as u32, gang: true, is_divisible: false, ..shape.clone() }
        });
        gangs.find(|gang| has_room(&self.groups, gang, role, gang.count))
    }

    /// For a gang that would fit as many nodes as it has members if only those were unequal, the same total in parts that fit.
    pub(crate) fn split_unevenly(&self, gang: &Shape) -> Option<Shape> {
        let (role, members) = (&Role::default(), gang.count as usize);
        if members < 2 || self.obstacle(gang, role).is_none() {
            return None;
        }
        let total = |each: Quantity| Quantity::from_thousandths(each.thousandths().saturating_mul(gang.count.into()));
        let size = Shape::of(gang.size.iter().map(|(name, each)| (name, total(each))));
        let whole = Shape { is_divisible: true, constraints: gang.constraints.clone(), ..size };
        let admits =
            |(host, group): &(&str, &NodeGroup)| gang.constraints.iter().all(|it| it.admits(host, &group.attributes));
        let largest_hold = |(name, all): (&str, Quantity)| {
            let mut amounts =
                Vec::from_iter(self.hosts().filter(admits).map(|(_, group)| group.amount(name, |_| true)));
            amounts.sort_unstable_by(|a, b| b.cmp(a));
            amounts.get(..members).is_some_and(|largest| largest.iter().sum::<i64>() >= all.thousandths())
        };
        if !whole.size.iter().all(largest_hold) {
            return None;
        }
        if self.obstacle(&whole, role).is_none() { Some(whole) } else { self.split(&whole) }
    }
}

/// Whether this many of a job's tasks fit idle nodes at once, and keep the job's rules to be together or apart.
fn has_room<'a>(groups: impl IntoIterator<Item = &'a NodeGroup>, shape: &Shape, role: &Role, tasks: u32) -> bool {
    // For each value of `together`: how many tasks have room so far, and the values of `apart` that they have.
    let mut domains = BTreeMap::<_, (i64, BTreeSet<_>)>::new();
    groups.into_iter().any(|group| {
        let on_each = group.room_on_each(shape, role);
        let mut has_enough_with = |host: &'a str| {
            let value = |rule: &Option<String>| match rule {
                Some(attribute) => Constraint::value_of(attribute, host, &group.attributes),
                None => Some(""),
            };
            let (Some(shared), Some(own)) = (value(&shape.together), value(&shape.apart)) else { return false };
            let (room, taken) = domains.entry(shared).or_default();
            *room = room.saturating_add(if shape.apart.is_some() { taken.insert(own).into() } else { on_each });
            *room >= tasks.into()
        };
        let admits = |host: &str| shape.constraints.iter().all(|it| it.admits(host, &group.attributes));
        on_each > 0 && group.hostnames.iter().any(|host| admits(host) && has_enough_with(host))
    })
}

impl NodeGroup {
    /// The resources of a node with this many CPUs, MiB of memory and GPUs.
    pub(crate) fn resources_of(amounts: [Quantity; 3]) -> Result<Resources> {
        let mut resources = Resources::default();
        for (resource, amount) in [CPUS, MEM, GPUS].into_iter().zip(amounts) {
            resources.add(Resource::new(resource, Value::Scalar(amount)))?;
        }
        Ok(resources)
    }

    fn amount(&self, resource: &str, counts: impl Fn(&Resource) -> bool) -> i64 {
        let entries = self.resources.iter().filter(|entry| entry.name == resource && counts(entry));
        entries.map(|entry| entry.value.quantity().thousandths()).fold(0, i64::saturating_add)
    }

    /// How many of a job's tasks fit one of the nodes.
    pub(crate) fn room_on_each(&self, shape: &Shape, role: &Role) -> i64 {
        let is_usable = |entry: &Resource| {
            let is_allowed = entry.reserved_for().is_none_or(|owner| role.is_within(owner));
            is_allowed && entry.terms.is_general() && !entry.terms.revocable
        };
        let room = |(resource, wanted): (&str, Quantity)| {
            let (there, wanted) = (self.amount(resource, is_usable), wanted.thousandths().max(1));
            let device = Quantity::ONE.thousandths();
            // What is left on two devices does not add up to another share.
            if resource == GPUS && wanted < device { there / device * (device / wanted) } else { there / wanted }
        };
        shape.size.iter().map(room).min().unwrap_or(0)
    }
}
