//! The commands that talk to a running master, and the [`output`] helpers that all commands share.

#![warn(missing_docs)]

mod amounts;
mod command;
mod follow;
mod inventory;
mod kill;
mod listing;
mod logs;
mod maintenance;
mod master;
#[cfg(test)]
mod mock;
mod operate;
pub mod output;
mod policy;
mod quota;
mod report;
mod run;
mod settings;
mod typo;
mod units;
mod weight;

pub use command::Command;
pub use master::{Master, Options};
pub use report::roles::roles_table;
pub use settings::Settings;
pub use typo::nearest;
