//! What the nodes have, and what tasks hold of it.
//!
//! Amounts are whole thousandths, which floats add exactly, in the order of [`Occupancy::resources`].

use std::collections::BTreeSet;
use std::sync::Arc;

use apportion_core::{Launch, Registration};
use apportion_types::{GPUS, Quantities};
use rustc_hash::FxHashMap;

use super::fragmentation::{DEVICE, TypicalTasks};
use super::{Metric, add, ratio};
use crate::compare::machine::NodeChange;
use crate::compare::trace::Trace;
use crate::compare::workload::CPUS;

pub(crate) struct Occupancy {
    /// CPUs, GPUs and whatever else some job asks for.
    resources: Vec<String>,
    /// The index of the trace's main resource.
    main: usize,
    pub(super) capacity: Vec<f64>,
    pub(super) held: Vec<f64>,
    nodes: FxHashMap<Arc<str>, Node>,
    typical: TypicalTasks,
    /// The nodes whose `unusable` is out of date.
    changed: Vec<Arc<str>>,
    unusable: f64,
}

pub(super) struct Node {
    hostname: String,
    total: Vec<f64>,
    /// For each typical task, whether its constraints allow the node.
    pub(super) admitted: Vec<bool>,
    pub(super) free: Vec<f64>,
    /// What is free on each GPU.
    pub(super) devices: Vec<f64>,
    unusable: f64,
    is_changed: bool,
}

impl Occupancy {
    pub(crate) fn new(trace: &Trace) -> Self {
        let shapes = trace.workload.shapes();
        let wanted = shapes.keys().flat_map(|shape| shape.size.iter().map(|(resource, _)| resource));
        let others: BTreeSet<_> = wanted.filter(|resource| ![CPUS, GPUS].contains(resource)).collect();
        let resources: Vec<_> = [CPUS, GPUS].into_iter().chain(others).map(str::to_owned).collect();
        let main = usize::from(trace.main_resource() == GPUS);
        let typical = TypicalTasks::of(&shapes, &resources, main);
        let [capacity, held] = [(); 2].map(|()| vec![0.0; resources.len()]);
        let (nodes, changed) = Default::default();
        Self { resources, main, capacity, held, nodes, typical, changed, unusable: 0.0 }
    }

    pub(crate) fn amounts(&self, quantities: &Quantities) -> Vec<f64> {
        self.resources.iter().map(|name| quantities.get(name).unwrap_or_default().thousandths() as f64).collect()
    }

    pub(crate) fn add_node(&mut self, agent: &Registration) {
        let total = agent.report.total.quantities();
        let devices = vec![DEVICE; total.get(GPUS).unwrap_or_default().to_f64() as usize];
        let (spec, total) = (&agent.spec, self.amounts(&total));
        add(&mut self.capacity, &total, 1.0);
        let (hostname, admitted) = (spec.hostname.clone(), self.typical.admitted_on(&spec.hostname, &spec.attributes));
        let node = Node { hostname, free: total.clone(), total, admitted, devices, unusable: 0.0, is_changed: true };
        self.changed.push(spec.id.clone());
        self.nodes.insert(spec.id.clone(), node);
    }

    /// The tasks of a node that leaves must have ended.
    pub(crate) fn change_node(&mut self, change: &NodeChange) {
        match change {
            NodeChange::Joins(agent) => self.add_node(agent),
            NodeChange::Attributes(id, attributes) => {
                if let Some(node) = self.nodes.get_mut(id.as_str()) {
                    node.admitted = self.typical.admitted_on(&node.hostname, attributes);
                    self.changed.push(id.as_str().into());
                }
            }
            NodeChange::Becomes(..) => {}
            NodeChange::Leaves(id) => {
                if let Some(node) = self.nodes.remove(id.as_str()) {
                    add(&mut self.capacity, &node.total, -1.0);
                    self.unusable -= node.unusable;
                }
            }
        }
    }

    /// This many more tasks hold `size`, or fewer if it is negative. The launch says where, if that is known.
    pub(crate) fn count(&mut self, launch: Option<&Launch>, size: &[f64], tasks: f64) {
        add(&mut self.held, size, tasks);
        let Some((launch, node)) = launch.and_then(|it| Some((it, self.nodes.get_mut(&it.agent.id)?))) else { return };
        add(&mut node.free, size, -tasks);
        for share in &launch.gpus {
            if let Some(free) = node.devices.get_mut(share.device as usize) {
                *free -= tasks * f64::from(share.thousandths);
            }
        }
        if !std::mem::replace(&mut node.is_changed, true) {
            self.changed.push(launch.agent.id.clone());
        }
    }

    /// The utilisation of the main resource, in percent.
    pub(crate) fn utilisation(&self) -> f64 {
        ratio(100.0 * self.held[self.main], self.capacity[self.main])
    }

    /// The fragmentation of the main resource, in percent.
    pub(crate) fn fragmentation(&mut self) -> f64 {
        for id in std::mem::take(&mut self.changed) {
            if let Some(node) = self.nodes.get_mut(&id) {
                node.is_changed = false;
                let unusable = self.typical.unusable_on(node).round();
                self.unusable += unusable - std::mem::replace(&mut node.unusable, unusable);
            }
        }
        ratio(100.0 * self.unusable, self.capacity[self.main])
    }

    /// Each resource's utilisation at this moment.
    pub(crate) fn metrics(&self) -> Vec<(Metric, f64)> {
        self.metrics_of(&self.held, &self.capacity)
    }

    pub(super) fn metrics_of(&self, held: &[f64], capacity: &[f64]) -> Vec<(Metric, f64)> {
        let percentages = held.iter().zip(capacity).map(|(held, &capacity)| ratio(100.0 * held, capacity));
        self.resources.iter().cloned().map(Metric::Utilisation).zip(percentages).collect()
    }
}
