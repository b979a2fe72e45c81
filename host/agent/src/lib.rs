//! The agent: it offers one machine's resources to the master and runs tasks there as processes.
//!
//! Each task runs under a supervisor, which is forked from the current executable started again. A program
//! that contains an agent must therefore call [`supervise_if_asked`] before it does anything else.
//! Supervisors outlive the agent, and the next one in the same work directory takes them over.
//!
//! ```no_run
//! use apportion_agent::{Agent, AgentOptions};
//! use tokio_util::sync::CancellationToken;
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     apportion_agent::supervise_if_asked();
//!     tokio::runtime::Runtime::new()?.block_on(async {
//!         let agent = Agent::start(AgentOptions::new("/var/lib/apportion")).await?;
//!         Ok(agent.run(CancellationToken::new()).await?)
//!     })
//! }
//! ```

#![warn(missing_docs)]

mod agent;
mod dispatcher;
mod error;
mod http;
mod images;
mod isolation;
mod journal;
mod link;
mod load;
mod mesos;
mod options;
mod resources;
mod sandboxes;
mod task_key;
mod tasks;
mod work_dir;

pub use agent::Agent;
pub use apportion_execution::supervise_if_asked;
pub use error::Error;
pub use images::{HostPath, ImageOptions, RegistryPath};
pub use isolation::{IsolationMode, IsolationOptions};
pub use options::AgentOptions;
pub use resources::revocable::Revocable;
