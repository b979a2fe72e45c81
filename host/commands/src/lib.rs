//! The commands that talk to a running master.

#![warn(missing_docs)]

mod attribute;
mod command;
mod control;
mod fetch;
mod filter;
mod follow;
mod inventory;
mod kill;
mod logs;
mod maintenance;
mod master;
#[cfg(test)]
mod mock;
mod operate;
mod policy;
pub mod private_file;
mod quota;
mod report;
mod run;
mod units;
mod wait;
mod weight;

use apportion_terminal::output;
pub use command::Command;
pub use master::{Master, Options};
pub use report::roles::roles_table;
pub use run::check_job_file;
