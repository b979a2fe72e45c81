//! The agent's side: it makes a cgroup for each workload, and sets its limits.

use std::fs;
use std::io::{self, ErrorKind};

use rustix::fs::Dev;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::delegation::{CONTROLLERS, Delegated, enable};
use super::{Cgroup, devices};
use crate::limits::{Allowance, BYTES_PER_MIB, Terms};

const MAX_WEIGHT: f64 = 10_000.0;
/// As much as any cgroup has by default.
const WEIGHT_PER_CPU: f64 = 100.0;

/// What holds for all of an agent's workloads.
#[derive(Clone, Copy)]
pub struct Rules {
    /// How many CPUs the agent offers.
    pub cpus: f64,
    /// The limit of a workload that names no memory.
    pub default_mib: Option<f64>,
    /// The limit of all workloads together.
    pub total_mib: f64,
    /// For each allowance. Threads count.
    pub max_processes: u64,
}

/// The cgroups of one agent's workloads. Its methods may block.
pub struct Cgroups {
    root: Delegated,
    all: Cgroup,
    rules: Rules,
    denies_devices: bool,
}

/// Where a workload's processes go.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Placement {
    /// The workload's alone. Its supervisor removes it.
    pub(crate) own: Cgroup,
    /// The one with the limits, which is that or its parent.
    pub(crate) limited: Cgroup,
}

impl Cgroups {
    /// Also removes what earlier agents have left of the allowances that are not `in_use`.
    pub fn open(root: Delegated, agent_id: &str, rules: Rules, in_use: impl Fn(&str) -> bool) -> io::Result<Self> {
        let all = root.0.child(&format!("apportion-{agent_id}"));
        let mut this = Self { root, all, rules, denies_devices: false };
        this.prepare()?;
        if !this.all.0.join("cgroup.kill").exists() {
            return Err(io::Error::other("it takes Linux 5.14 or later"));
        }
        let is_left = |cgroup: &Cgroup| !in_use(&cgroup.0.file_name().unwrap_or_default().to_string_lossy());
        this.all.children().filter(is_left).for_each(|cgroup| cgroup.prune());
        this.denies_devices = devices::deny(&this.all, &[]).is_ok();
        Ok(this)
    }

    pub fn denies_devices(&self) -> bool {
        self.denies_devices
    }

    fn prepare(&self) -> io::Result<()> {
        self.root.take_over()?;
        self.all.create()?;
        enable(&self.all, &CONTROLLERS)?;
        // Memory then runs short among the workloads before it does on the machine. So the kernel takes it from
        // one of them, and heeds their `memory.low` whatever that of the cgroups above is.
        self.all.set("memory.max", bytes(self.rules.total_mib))
    }

    /// Makes the cgroup for a new workload, with its limits in force.
    pub(crate) fn place(&self, allowance: &Allowance, denied: &[Dev]) -> io::Result<Placement> {
        let limited = self.all.child(allowance.id());
        // systemd removes a delegated cgroup when its unit has no process left.
        limited.create().or_else(|_| self.prepare().and_then(|()| limited.create()))?;
        let own = if allowance.is_shared() { limited.child(&Uuid::new_v4().to_string()) } else { limited.clone() };
        let placement = Placement { own, limited };
        self.confine(&placement, allowance, denied).inspect_err(|_| placement.own.prune()).map(|()| placement)
    }

    fn confine(&self, Placement { own, limited }: &Placement, allowance: &Allowance, denied: &[Dev]) -> io::Result<()> {
        self.adopt(allowance);
        allowance.apply()?;
        limited.set("memory.oom.group", 1)?;
        limited.set("pids.max", self.rules.max_processes)?;
        // A kernel that does not account for swap has no such file.
        limited
            .set("memory.swap.max", 0)
            .or_else(|it| if it.kind() == ErrorKind::NotFound { Ok(()) } else { Err(it) })?;
        if allowance.is_shared() {
            enable(limited, &["memory"])?;
            own.create()?;
        }
        if denied.is_empty() { Ok(()) } else { devices::deny(own, denied) }
    }

    /// Has the allowance's cgroup follow its changes from now on. Returns whether it has one.
    pub(crate) fn adopt(&self, allowance: &Allowance) -> bool {
        let cgroup = self.all.child(allowance.id());
        let exists = cgroup.0.exists();
        if exists {
            allowance.bind(|| AllowanceCgroup { cgroup, rules: self.rules, is_shared: allowance.is_shared() });
        }
        exists
    }
}

pub(crate) struct AllowanceCgroup {
    cgroup: Cgroup,
    rules: Rules,
    is_shared: bool,
}

impl AllowanceCgroup {
    pub(crate) fn apply(&self, terms @ Terms { memory_mib, cpus, is_revocable }: Terms) -> io::Result<()> {
        let limit = terms.limit_mib(self.rules.default_mib);
        self.cgroup.set("memory.max", limit.map_or_else(|| "max".into(), |mib| bytes(mib).to_string()))?;
        self.cgroup.set("memory.low", memory_mib.filter(|_| !is_revocable).map_or(0, bytes))?;
        self.cgroup.set("cpu.weight", weight(cpus, self.rules.cpus))
    }
}

impl Drop for AllowanceCgroup {
    /// No supervisor could know that it is the last of a shared cgroup. If the agent is leaving members to the next
    /// one, this fails, as it should.
    fn drop(&mut self) {
        if self.is_shared {
            let _ = fs::remove_dir(&self.cgroup.0);
        }
    }
}

fn bytes(mib: f64) -> u64 {
    (mib * BYTES_PER_MIB) as u64
}

fn weight(cpus: f64, total: f64) -> u64 {
    (cpus * WEIGHT_PER_CPU.min(MAX_WEIGHT / total)).round().clamp(1.0, MAX_WEIGHT) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_keep_their_ratio_on_a_machine_of_any_size() {
        assert_eq!([0.0, 0.5, 3.0].map(|cpus| weight(cpus, 4.0)), [1, 50, 300]);
        assert_eq!([1.0, 125.0, 375.0].map(|cpus| weight(cpus, 500.0)), [20, 2500, 7500]);
        assert_eq!(weight(1.0, 0.0), 100);
    }
}
