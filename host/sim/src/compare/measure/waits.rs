//! Waits by role, by user and by size.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use apportion_types::{GPUS, Role};

use crate::compare::workload::{CPUS, Job, Shape};

/// Each class of sizes goes up to this many times as much as the one before.
const CLASS_RATIO: u64 = 4;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Waits {
    pub(crate) jobs: usize,
    pub(crate) sum_s: f64,
    pub(crate) max_s: f64,
}

#[derive(Debug, Default)]
pub(crate) struct GroupedWaits {
    pub(crate) roles: BTreeMap<Role, Waits>,
    /// A job whose user is not known is in none.
    pub(crate) users: BTreeMap<Arc<str>, Waits>,
    pub(crate) sizes: BTreeMap<SizeClass, Waits>,
}

/// Jobs go by their GPUs if they have any, and else by their CPUs, in all of their tasks together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SizeClass {
    has_gpus: bool,
    up_to: u64,
}

impl Waits {
    pub(crate) fn merge(&mut self, other: Self) {
        *self =
            Self { jobs: self.jobs + other.jobs, sum_s: self.sum_s + other.sum_s, max_s: self.max_s.max(other.max_s) };
    }
}

impl GroupedWaits {
    pub(super) fn add(&mut self, job: &Job, wait_s: f64) {
        let wait = Waits { jobs: 1, sum_s: wait_s, max_s: wait_s };
        self.roles.entry(job.role.clone()).or_default().merge(wait);
        self.sizes.entry(SizeClass::of(&job.shape)).or_default().merge(wait);
        if !job.owner.is_empty() {
            self.users.entry(job.owner.clone()).or_default().merge(wait);
        }
    }
}

impl SizeClass {
    fn of(shape: &Shape) -> Self {
        let has_gpus = shape.amount(GPUS) > 0.0;
        let all = (shape.amount(if has_gpus { GPUS } else { CPUS }) * f64::from(shape.count) / 1000.0).ceil() as u64;
        let mut bounds = std::iter::successors(Some(1_u64), |bound| bound.checked_mul(CLASS_RATIO));
        Self { has_gpus, up_to: bounds.find(|&bound| all <= bound).unwrap_or(u64::MAX) }
    }
}

impl fmt::Display for SizeClass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = if self.has_gpus { "GPU" } else { "CPU" };
        match self.up_to {
            1 => write!(f, "up to 1 {unit}"),
            most => write!(f, "{}-{most} {unit}s", most / CLASS_RATIO + 1),
        }
    }
}
