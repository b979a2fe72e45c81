//! The master daemon. It only assembles: it reads the config, wins the election, and for each term starts a
//! [driver](apportion_driver) and routes the listener's requests to that driver's front ends.
//!
//! ```no_run
//! use apportion_master::{Config, Master};
//! use tokio_util::sync::CancellationToken;
//!
//! # async fn example() -> Result<(), apportion_master::Error> {
//! let config = Config::load("apportion.toml".as_ref())?;
//! let master = Master::start("127.0.0.1:5050", "/var/lib/apportion".as_ref(), config, None).await?;
//! master.run(CancellationToken::new()).await
//! # }
//! ```

#![warn(missing_docs)]

mod config;
mod dispatch;
mod election;
mod error;
mod kubernetes;
mod leader;
mod master;
mod work_dir;

pub use config::Config;
pub use election::Election;
pub use error::Error;
pub use kubernetes::Kubernetes;
pub use master::Master;
