//! The master daemon: threads, a clock, gRPC and the Mesos APIs around [`apportion_core::Cluster`].
//!
//! One thread owns the cluster and takes messages from a bounded queue. Another runs the policies,
//! so that a slow plugin holds up nothing but the next round. The services run on the caller's
//! runtime, where they check requests and encode events.
//!
//! ```no_run
//! use apportion_master::{Config, Master};
//! use tokio_util::sync::CancellationToken;
//!
//! # async fn example() -> Result<(), apportion_master::Error> {
//! let config = Config::load("apportion.toml".as_ref())?;
//! let master = Master::start("127.0.0.1:5050", "/var/lib/apportion".as_ref(), config).await?;
//! master.run(CancellationToken::new()).await
//! # }
//! ```

#![warn(missing_docs)]

mod clock;
mod config;
mod driver;
mod dry_run;
mod election;
mod error;
mod front;
mod gate;
mod grpc;
mod identity;
mod leader;
mod master;
mod mesos;
mod metrics;
mod onlooker;
mod outbox;
mod parameters;
mod permissions;
mod policy;
mod quota;
mod web;
mod work_dir;

pub use config::Config;
pub use election::Election;
pub use error::Error;
pub use master::Master;
