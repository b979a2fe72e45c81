//! Slurm's nodes, put together from the several lines that tell of each.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result, ensure};
use apportion_core::MAX_GPUS;
use apportion_types::{Attributes, Constraint, Quantity};

use super::tres::Tres;
use super::{YES, choices, feature_attribute, partition_attribute, split_list};
use crate::compare::RACK;
use crate::compare::input::MODEL;
use crate::compare::machine::{MAX_NODES, Machine, NodeGroup};

#[derive(Debug, Clone, Default)]
pub(super) struct Node {
    /// CPUs, memory and GPUs.
    amounts: [Quantity; 3],
    model: Option<String>,
    pub(super) rack: Option<String>,
    /// The attributes that stand for its partitions and features.
    marks: BTreeSet<String>,
}

impl Node {
    /// `gres` and `features` are lists as Slurm writes them.
    pub(super) fn new(cpus: u32, mem: Quantity, gres: &str, features: &str) -> Result<Self> {
        let gres = Tres::parse_gres(gres).context("GRES")?;
        let gpus = gres.gpus().unwrap_or(0);
        ensure!(gpus <= MAX_GPUS, "a node can have at most {MAX_GPUS} GPUs");
        // This passes over `(null)`, and whatever else no job could be constrained to.
        let marks = split_list(features).map(feature_attribute).filter(|name| Constraint::has(name).is_ok()).collect();
        let amounts = [Quantity::whole(cpus), mem, Quantity::whole(gpus)];
        let model = Some(Vec::from_iter(gres.models()).join(choices::AND)).filter(|model| !model.is_empty());
        Ok(Self { amounts, model, rack: None, marks })
    }

    pub(super) fn join_partition(&mut self, partition: &str) {
        self.marks.insert(partition_attribute(partition));
    }

    fn into_group(self, hostname: String) -> Result<NodeGroup> {
        let mut attributes = Attributes::default();
        for (name, value) in [(MODEL, &self.model), (RACK, &self.rack)] {
            value.iter().try_for_each(|value| attributes.push(name, value))?;
        }
        self.marks.iter().try_for_each(|name| attributes.push(name, YES))?;
        Ok(NodeGroup { hostnames: vec![hostname], resources: NodeGroup::resources_of(self.amounts)?, attributes })
    }
}

#[derive(Default)]
pub(super) struct Nodes {
    in_order: Vec<(String, Node)>,
    by_name: HashMap<String, usize>,
}

impl Nodes {
    /// The node with this name. As in Slurm, the first description of a node is the one that counts.
    pub(super) fn add(&mut self, name: String, node: &Node) -> Result<&mut Node> {
        let index = *self.by_name.entry(name).or_insert_with_key(|name| {
            self.in_order.push((name.clone(), node.clone()));
            self.in_order.len() - 1
        });
        ensure!(index < MAX_NODES, "there are more than {MAX_NODES} nodes");
        Ok(&mut self.in_order[index].1)
    }

    pub(super) fn get_mut(&mut self, name: &str) -> Option<&mut Node> {
        Some(&mut self.in_order[*self.by_name.get(name)?].1)
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.in_order.iter().map(|(name, _)| name.clone()).collect()
    }

    pub(super) fn with_feature(&self, feature: &str) -> Vec<String> {
        let mark = feature_attribute(feature);
        self.in_order.iter().filter(|(_, node)| node.marks.contains(&mark)).map(|(name, _)| name.clone()).collect()
    }

    pub(super) fn into_machine(self) -> Result<Machine> {
        ensure!(!self.in_order.is_empty(), "the file has no nodes");
        let group = |(name, node): (String, Node)| node.into_group(name.clone()).context(format!("the node {name}"));
        Ok(Machine::of(self.in_order.into_iter().map(group).collect::<Result<Vec<_>>>()?))
    }
}
