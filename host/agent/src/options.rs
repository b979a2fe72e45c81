use std::path::PathBuf;
use std::time::Duration;

use apportion_types::{Attributes, Resources};

const DEFAULT_MASTER: &str = "127.0.0.1:5050";
const DEFAULT_LISTEN: &str = "127.0.0.1:5051";
const DEFAULT_KILL_GRACE: Duration = Duration::from_secs(5);

/// How to run an agent.
#[derive(Debug, Clone, clap::Args)]
pub struct AgentOptions {
    /// The master's address, or several to try in turn
    #[arg(
        long = "master",
        value_name = "ADDR[,ADDR]",
        value_delimiter = ',',
        env = "APPORTION_MASTER",
        default_value = DEFAULT_MASTER
    )]
    pub masters: Vec<String>,

    /// Where to serve tasks' output to the master; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_LISTEN)]
    pub listen: String,

    /// Where to keep the agent's id and the tasks' directories
    #[arg(long, value_name = "DIR")]
    pub work_dir: PathBuf,

    /// Offer exactly these, such as 'cpus:4;mem:4096', instead of what is detected
    #[arg(long, value_name = "TEXT")]
    pub resources: Option<Resources>,

    /// Labels for constraints to match, such as 'rack:r1;zone:east'
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    pub attributes: Attributes,

    /// The name to report instead of the machine's own
    #[arg(long, value_name = "NAME")]
    pub hostname: Option<String>,

    /// The time between SIGTERM and SIGKILL, for tasks that do not set their own
    #[arg(
        long,
        value_name = "DURATION",
        value_parser = humantime::parse_duration,
        default_value = "5s"
    )]
    pub kill_grace: Duration,
}

impl AgentOptions {
    /// The command line's defaults, without regard to the environment.
    pub fn new(work_dir: impl Into<PathBuf>) -> Self {
        Self {
            masters: vec![DEFAULT_MASTER.into()],
            listen: DEFAULT_LISTEN.into(),
            work_dir: work_dir.into(),
            resources: None,
            attributes: Attributes::default(),
            hostname: None,
            kill_grace: DEFAULT_KILL_GRACE,
        }
    }
}
