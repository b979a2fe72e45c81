//! The agent's flags.

pub(crate) mod resources;

use std::path::PathBuf;
use std::time::Duration;

use apportion_access::{ClientOptions, ServerOptions};
use apportion_client::DEFAULT_MASTER;
use apportion_mesos::convert::{FlagResources, parse_attributes, parse_resources};
use apportion_types::{Attributes, Invalid, Quantity, Resources, check_label, parse_duration};
use clap::{Args, Command, FromArgMatches};

use crate::images::ImageOptions;
use crate::isolation::IsolationOptions;
use crate::resources::revocable::Revocable;

/// The kernel counts CPU time no finer than this.
const MIN_INTERVAL: Duration = Duration::from_millis(10);

/// How to run an agent.
#[derive(Debug, Clone, Args)]
pub struct AgentOptions {
    /// The master as HOST or HOST:PORT, or all of them, of which the leader is found
    #[arg(
        long = "master",
        value_name = "ADDR[,ADDR]",
        value_delimiter = ',',
        env = "APPORTION_MASTER",
        default_value = DEFAULT_MASTER
    )]
    pub masters: Vec<String>,

    /// Join only this cluster, even if the agent has belonged to another [default: the first that it joins]
    #[arg(long, value_name = "ID", value_parser = |id: &str| apportion_types::check_id(id).map(|()| id.to_owned()))]
    pub cluster_id: Option<String>,

    /// Where to serve tasks' output, executors and the HTTP endpoints; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:5051")]
    pub listen: String,

    /// Where to keep the agent's id, its reservations and volumes, and the tasks' records and directories
    #[arg(long, value_name = "DIR")]
    pub work_dir: PathBuf,

    /// Exactly what to offer. It is for programs, and takes the place of the next two.
    #[arg(skip)]
    pub resources: Option<Resources>,

    /// Its place, from 0, among the agents that one program runs on this machine. Each detects other ports.
    #[arg(skip)]
    pub sibling: usize,

    /// What to offer, such as 'cpus:4;mem:4096', JSON or file://PATH; cpus, mem, disk and ports are detected
    /// unless named
    #[arg(long = "resources", value_name = "TEXT", value_parser = |text: &str| parse_resources(&flag_text(text)?))]
    pub listed_resources: Option<FlagResources>,

    /// Offer only what --resources lists
    #[arg(long, requires = "listed_resources")]
    pub no_detect: bool,

    /// Labels for constraints to match, such as 'rack:r1;zone:east', JSON or file://PATH
    #[arg(
        long,
        value_name = "TEXT",
        value_parser = |text: &str| parse_attributes(&flag_text(text)?),
        default_value = "",
        hide_default_value = true
    )]
    pub attributes: Attributes,

    /// The name to report instead of the machine's own
    #[arg(long, value_name = "NAME")]
    pub hostname: Option<String>,

    /// The time between SIGTERM and SIGKILL, for tasks that do not set their own
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "5s")]
    pub kill_grace: Duration,

    /// How long a Mesos framework's executor has to subscribe, at its start and after the agent has restarted
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "1m")]
    pub executor_registration_timeout: Duration,

    /// How long tasks go on running while there is no agent; with 0s they end with it
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "15m")]
    pub recovery_timeout: Duration,

    /// How long to keep the sandbox of a task that has ended
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "7d")]
    pub sandbox_max_age: Duration,

    /// Remove such sandboxes sooner, oldest first, while less than this much of their disk is free
    #[arg(long, value_name = "PERCENT", default_value_t = 10)]
    pub sandbox_min_free: u8,

    /// How long to keep them even when the disk is short of space
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "10m")]
    pub sandbox_min_age: Duration,

    /// How often to look for sandboxes to remove
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "1m")]
    pub sandbox_sweep_interval: Duration,

    /// Offer this much raw capacity, such as 10GiB, from which frameworks can make disks
    #[arg(long, value_name = "SIZE", value_parser = Quantity::from_size)]
    pub storage_size: Option<Quantity>,

    /// Where to keep those disks, instead of `storage` in the work directory
    #[arg(long, value_name = "DIR")]
    pub storage_dir: Option<PathBuf>,

    /// The profile of the raw capacity and its disks
    #[arg(long, value_name = "NAME", default_value = "default")]
    pub storage_profile: String,

    /// Also offer revocable resources: an amount such as 'cpus:4', or 'measured' for what tasks leave unused
    #[arg(long, value_name = "TEXT")]
    pub revocable: Option<Revocable>,

    /// How often to measure, with '--revocable measured'
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "15s")]
    pub revocable_interval: Duration,

    /// How tasks are held to their resources.
    #[command(flatten)]
    pub isolation: IsolationOptions,

    /// Know executors that send no token, such as those of pymesos and mesos-go, by their Unix user
    #[arg(long, requires = "principals", help_heading = "Security")]
    pub trust_local_executors: bool,

    /// How container images are run.
    #[command(flatten)]
    pub images: ImageOptions,

    /// The settings that protect the agent's own port.
    #[command(flatten)]
    pub access: ServerOptions,

    /// The credentials with which the agent reaches the masters.
    #[command(flatten)]
    pub credentials: ClientOptions,
}

impl AgentOptions {
    /// The command line's defaults, without regard to the environment.
    pub fn new(work_dir: impl Into<PathBuf>) -> Self {
        let command = Self::augment_args(Command::new("agent")).mut_args(|flag| flag.env(None));
        let defaults = Self::from_arg_matches(&command.get_matches_from(["agent", "--work-dir=."]));
        Self { work_dir: work_dir.into(), ..defaults.expect("every other flag has a valid default") }
    }

    /// `hostname` is the flag's, or else the machine's.
    pub(crate) fn check(&self, hostname: &str) -> Result<(), Invalid> {
        let too_short = || format!("it must be at least {MIN_INTERVAL:?}");
        let (flag, cause) = match self {
            _ if hostname.is_empty() => ("--hostname", "the name is empty".into()),
            _ if self.revocable_interval < MIN_INTERVAL => ("--revocable-interval", too_short()),
            _ if self.sandbox_sweep_interval < MIN_INTERVAL => ("--sandbox-sweep-interval", too_short()),
            _ if self.sandbox_min_free > 100 => ("--sandbox-min-free", "it must be a percentage from 0 to 100".into()),
            _ => return check_label(hostname).map_err(|error| error.at("--hostname")),
        };
        Err(Invalid::new(cause).at(flag))
    }
}

/// As in Mesos, a flag's value can be kept in a file.
fn flag_text(value: &str) -> Result<String, Invalid> {
    let Some(path) = value.strip_prefix("file://") else { return Ok(value.into()) };
    let text = apportion_types::read_text_file(path)
        .map_err(|error| Invalid::new(format!("cannot read {path:?}: {error}")))?;
    Ok(text.trim_start_matches('\u{feff}').trim().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_is_no_part_of_a_flags_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{feff}cpus:4\r\n").unwrap();
        assert_eq!(flag_text(&format!("file://{}", file.path().display())).unwrap(), "cpus:4");
    }
}
