//! Chooses how tasks are held to their resources.

use std::collections::HashSet;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use apportion_execution::{Cgroups, Claim, Delegated, Rules, Supervisors};
use apportion_types::{Invalid, Quantity, Resources};
use clap::{Args, ValueEnum};
use tracing::{info, warn};

use crate::journal::Found;
use crate::resources::detect;

/// How to hold tasks to their resources.
#[derive(Debug, Clone, Args)]
pub struct IsolationOptions {
    /// How to hold tasks to their resources
    #[arg(long = "isolation", value_name = "MODE", value_enum, default_value = "auto")]
    pub mode: IsolationMode,

    /// A cgroup that is delegated to the agent, in which to make those of tasks [default: its own]
    #[arg(long, value_name = "DIR", env = "APPORTION_CGROUP")]
    pub cgroup: Option<PathBuf>,

    /// How many processes and threads a task with a cgroup may have [default: 15% of what the machine allows]
    #[arg(long, value_name = "N")]
    pub max_task_processes: Option<NonZeroU32>,
}

/// The values of `--isolation`.
#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub enum IsolationMode {
    /// Use cgroups if one is delegated to the agent, and otherwise poll tasks' memory
    Auto,
    /// Use cgroups, or refuse to start
    Cgroup,
    /// Enforce nothing
    None,
}

/// The isolation that the agent has settled on.
pub(crate) struct Chosen {
    pub(crate) supervisors: Arc<Supervisors>,
    pub(crate) name: &'static str,
    pub(crate) enforces: &'static [&'static str],
}

impl Chosen {
    pub(crate) fn denies_gpus(&self) -> bool {
        self.enforces.contains(&"gpus")
    }
}

impl IsolationOptions {
    pub(crate) async fn choose(&self, agent_id: &str, total: &Resources, found: &[Found]) -> Result<Chosen, Invalid> {
        let rules = self.rules(total);
        let with_cgroups = match self.mode {
            IsolationMode::None => return Ok(Chosen { supervisors: Arc::default(), name: "none", enforces: &[] }),
            IsolationMode::Auto | IsolationMode::Cgroup => self.with_cgroups(agent_id, rules, found).await,
        };
        match with_cgroups {
            Ok(Some(chosen)) => return Ok(chosen),
            Ok(None) => info!("no cgroup is delegated to this agent, so it limits only memory, by polling"),
            Err(error) if self.mode == IsolationMode::Auto => {
                warn!(%error, "cannot use cgroups, so this agent limits only memory, by polling");
            }
            Err(error) => return Err(Invalid::new(format!("cannot use cgroups: {error}")).at("--isolation")),
        }
        let supervisors = Arc::new(Supervisors::polling(rules.default_mib));
        Ok(Chosen { supervisors, name: "polling", enforces: &["mem"] })
    }

    async fn with_cgroups(&self, agent_id: &str, rules: Rules, found: &[Found]) -> io::Result<Option<Chosen>> {
        let root = match &self.cgroup {
            Some(dir) => Some(Delegated::at(dir)?),
            None if self.mode == IsolationMode::Cgroup => Some(Delegated::at(&Delegated::own_dir())?),
            None => Delegated::find()?,
        };
        let Some(root) = root else { return Ok(None) };
        let launches: HashSet<_> = found.iter().map(|(_, record)| record.id()).collect();
        let cgroups = Cgroups::open(root, agent_id, rules, |id| launches.contains(id))?;
        let enforces: &[_] = if cgroups.denies_devices() {
            &["cpus", "mem", "processes", "gpus"]
        } else {
            &["cpus", "mem", "processes"]
        };
        let supervisors = Arc::new(Supervisors::polling(rules.default_mib).with_cgroups(cgroups).await?);
        Ok(Some(Chosen { supervisors, name: "cgroup", enforces }))
    }

    fn rules(&self, total: &Resources) -> Rules {
        let Claim { memory_mib, cpus, .. } = claim(total);
        Rules {
            cpus,
            default_mib: Some(memory_mib).filter(|&mib| mib > 0.0),
            total_mib: memory_mib.max(detect::memory_mib() as f64),
            max_processes: self.max_task_processes.map_or_else(default_max_processes, |count| count.get().into()),
        }
    }
}

/// What a task with these resources may take. CPUs that are only lent give it no weight against their owners.
pub(crate) fn claim(resources: &Resources) -> Claim {
    let amount = |name, is_revocable| {
        let part = resources.filtered(|entry| entry.name == name && entry.terms.revocable == is_revocable);
        part.quantities().get(name).map_or(0.0, Quantity::to_f64)
    };
    let lent_mib = amount("mem", true);
    Claim { memory_mib: amount("mem", false) + lent_mib, cpus: amount("cpus", false), is_revocable: lent_mib > 0.0 }
}

/// As much as systemd allows a service.
fn default_max_processes() -> u64 {
    const USUAL_PID_MAX: u64 = 32_768;
    let read = |name| fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok();
    ["pid_max", "threads-max"].into_iter().filter_map(read).min().unwrap_or(USUAL_PID_MAX) * 15 / 100
}
