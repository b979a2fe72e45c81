//! How much of what is free a typical task could not use.
//!
//! For GPUs this is the measure of Weng et al., "Beware of Fragmentation", USENIX ATC 2023.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use apportion_types::{Attributes, Constraint, GPUS};
use rustc_hash::FxHashMap;

use super::occupancy::Node;
use crate::compare::workload::{self, CPUS};

/// A whole GPU, in thousandths.
pub(super) const DEVICE: f64 = 1000.0;

/// The commonest shapes are typical, until they cover this share of the tasks.
const COVERAGE: f64 = 0.95;
/// Keeps the measure cheap if hardly two tasks are alike.
const MAX_SHAPES: usize = 256;

pub(super) struct TypicalTasks {
    shapes: Vec<Shape>,
    /// The index of the resource that is measured.
    main: usize,
    tasks: f64,
}

struct Shape {
    size: Vec<f64>,
    gpus: f64,
    constraints: Vec<Constraint>,
    tasks: f64,
}

impl TypicalTasks {
    pub(super) fn of(shapes: &FxHashMap<&workload::Shape, u64>, resources: &[String], main: usize) -> Self {
        // The published measure looks at nothing but CPUs and GPUs.
        let matters = |resource: &str| resources[main] != GPUS || [CPUS, GPUS].contains(&resource);
        let mut counts = BTreeMap::<_, u64>::new();
        for (shape, jobs) in shapes {
            let size: Vec<_> =
                resources.iter().map(|it| if matters(it) { shape.amount(it) as u64 } else { 0 }).collect();
            *counts.entry((size, shape.amount(GPUS) as u64, &shape.constraints)).or_default() +=
                jobs * u64::from(shape.count);
        }
        let enough = COVERAGE * counts.values().sum::<u64>() as f64;
        let mut commonest: Vec<_> = counts.into_iter().rev().collect();
        commonest.sort_by_key(|&(_, tasks)| Reverse(tasks));

        let mut typical = Self { shapes: Vec::new(), main, tasks: 0.0 };
        for ((size, gpus, constraints), tasks) in commonest.into_iter().take(MAX_SHAPES) {
            let size = size.into_iter().map(|amount| amount as f64).collect();
            typical.shapes.push(Shape {
                size,
                gpus: gpus as f64,
                constraints: constraints.clone(),
                tasks: tasks as f64,
            });
            typical.tasks += tasks as f64;
            if typical.tasks >= enough {
                break;
            }
        }
        typical
    }

    /// For each typical task, whether its constraints allow such a node.
    pub(super) fn admitted_on(&self, hostname: &str, attributes: &Attributes) -> Vec<bool> {
        self.shapes.iter().map(|shape| shape.constraints.iter().all(|it| it.admits(hostname, attributes))).collect()
    }

    pub(super) fn unusable_on(&self, node: &Node) -> f64 {
        let unusable = |shape: &Shape, is_admitted: bool| {
            if shape.size[self.main] == 0.0 || !is_admitted || !shape.fits(node) {
                return node.free[self.main];
            }
            node.devices.iter().filter(|&&free| free < shape.gpus.min(DEVICE)).sum()
        };
        let shapes = self.shapes.iter().zip(&node.admitted);
        shapes.map(|(shape, &is_admitted)| unusable(shape, is_admitted) * shape.tasks / self.tasks).sum()
    }
}

impl Shape {
    fn fits(&self, Node { free, devices, .. }: &Node) -> bool {
        let roomy_devices = devices.iter().filter(|&&free| free >= self.gpus.min(DEVICE)).count();
        self.size.iter().zip(free).all(|(wanted, free)| wanted <= free) && roomy_devices as f64 * DEVICE >= self.gpus
    }
}
