//! What the nodes have, and what tasks hold of it.
//!
//! Amounts are whole thousandths, which floats add exactly, in the order of [`Occupancy::resources`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use apportion_core::{AgentSpec, Launch, Registration};
use apportion_types::{GPUS, Quantities};

use super::fragmentation::{DEVICE, TypicalTasks};
use super::{Metric, add, ratio};
use crate::compare::trace::Trace;
use crate::compare::workload::CPUS;

pub(crate) struct Occupancy {
    /// CPUs, GPUs and whatever else some job asks for.
    resources: Vec<String>,
    /// The index of the trace's main resource.
    main: usize,
    pub(super) capacity: Vec<f64>,
    pub(super) held: Vec<f64>,
    nodes: BTreeMap<Arc<str>, Node>,
    typical: TypicalTasks,
    /// The nodes whose `unusable` is out of date.
    changed: BTreeSet<Arc<str>>,
    unusable: f64,
}

pub(super) struct Node {
    pub(super) spec: AgentSpec,
    pub(super) free: Vec<f64>,
    /// What is free on each GPU.
    pub(super) devices: Vec<f64>,
    unusable: f64,
}

impl Occupancy {
    pub(crate) fn new(trace: &Trace) -> Self {
        let wanted = trace.workload.jobs.iter().flat_map(|job| job.demand.size.iter().map(|(resource, _)| resource));
        let others: BTreeSet<_> = wanted.filter(|resource| ![CPUS, GPUS].contains(resource)).collect();
        let resources: Vec<_> = [CPUS, GPUS].into_iter().chain(others).map(str::to_owned).collect();
        let main = usize::from(trace.main_resource() == GPUS);
        let typical = TypicalTasks::of(&trace.workload, &resources, main);
        let [capacity, held] = [(); 2].map(|()| vec![0.0; resources.len()]);
        let (nodes, changed) = Default::default();
        Self { resources, main, capacity, held, nodes, typical, changed, unusable: 0.0 }
    }

    pub(super) fn amounts(&self, quantities: &Quantities) -> Vec<f64> {
        self.resources.iter().map(|name| quantities.get(name).unwrap_or_default().thousandths() as f64).collect()
    }

    pub(crate) fn add_node(&mut self, agent: &Registration) {
        let total = agent.report.total.quantities();
        let devices = vec![DEVICE; total.get(GPUS).unwrap_or_default().to_f64() as usize];
        let node = Node { spec: agent.spec.clone(), free: self.amounts(&total), devices, unusable: 0.0 };
        add(&mut self.capacity, &node.free, 1.0);
        self.changed.insert(agent.spec.id.clone());
        self.nodes.insert(agent.spec.id.clone(), node);
    }

    /// Its tasks must have ended.
    pub(crate) fn remove_node(&mut self, id: &str) {
        if let Some(node) = self.nodes.remove(id) {
            add(&mut self.capacity, &node.free, -1.0);
            self.unusable -= node.unusable;
        }
    }

    pub(crate) fn start(&mut self, launch: &Launch, size: &Quantities) {
        self.count(launch, size, 1.0);
    }

    pub(super) fn stop(&mut self, launch: &Launch, size: &Quantities) {
        self.count(launch, size, -1.0);
    }

    fn count(&mut self, launch: &Launch, size: &Quantities, tasks: f64) {
        let size = self.amounts(size);
        add(&mut self.held, &size, tasks);
        let Some(node) = self.nodes.get_mut(&launch.agent.id) else { return };
        add(&mut node.free, &size, -tasks);
        for share in &launch.gpus {
            if let Some(free) = node.devices.get_mut(share.device as usize) {
                *free -= tasks * f64::from(share.thousandths);
            }
        }
        self.changed.insert(launch.agent.id.clone());
    }

    /// The utilisation of the main resource, in percent.
    pub(crate) fn utilisation(&self) -> f64 {
        ratio(100.0 * self.held[self.main], self.capacity[self.main])
    }

    /// The fragmentation of the main resource, in percent.
    pub(crate) fn fragmentation(&mut self) -> f64 {
        for id in std::mem::take(&mut self.changed) {
            if let Some(node) = self.nodes.get_mut(&id) {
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
