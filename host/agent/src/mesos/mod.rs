//! The tasks and executors of Mesos frameworks: their launches become workloads, and events become Mesos's statuses.
//!
//! Each command task and each executor is a future of its own. [`Runner`] starts them, and an executor's inbox
//! brings it the tasks, kills, messages and calls that are for it.

mod assignment;
mod checks;
mod command;
mod config;
mod container;
mod custom;
mod default_executor;
mod description;
mod executor;
mod groups;
pub(crate) mod http;
mod image;
mod program;
mod runner;
pub(crate) mod status;
pub(crate) mod summary;
mod volumes;

pub(crate) use self::assignment::{Assignment, executor_of, group_size};
pub(crate) use self::config::{AgentConfig, AgentStatus, reachable};
pub(crate) use self::executor::{ExecutorCaller, kill_in_executor, message_executor};
pub(crate) use self::groups::Groups;
pub(crate) use self::runner::Runner;
