//! An async client for writing Apportion frameworks: schedulers that take offers and launch their
//! own tasks.
//!
//! Describe the framework in a [`Subscription`], connect it as a [`Framework`], and answer its
//! [`Event`]s. One that holds on to offers keeps them in an [`OfferPool`]. TLS and a token
//! are given in a [`Connector`].
//!
//! ```no_run
//! use apportion_client::types::Command;
//! use apportion_client::{Demand, Event, Filter, Framework, Subscription, Task};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let subscription = Subscription::new("hello").suppressed_role("*".parse()?);
//! let mut framework = Framework::connect("127.0.0.1:5050", subscription).await?;
//! framework.request("greeting", Demand::new("cpus:0.5".parse()?)).await?;
//! loop {
//!     match framework.next().await? {
//!         Event::Offers(offers) => {
//!             let task = Task::new("hello", "cpus:0.5".parse()?, Command::new(["echo", "hello"]));
//!             framework.accept(offers, [task], Filter::default()).await?;
//!         }
//!         Event::Update(update) if update.state.is_terminal() => break,
//!         _ => {}
//!     }
//! }
//! framework.teardown().await?;
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

mod address;
mod connector;
mod demand;
mod departed;
mod draw;
mod error;
mod event;
mod filter;
mod framework;
mod leader;
#[cfg(target_os = "linux")]
#[doc(hidden)]
pub mod local;
mod operation;
mod pool;
mod session;
mod shortfall;
mod step;
mod subscription;
mod task;
mod token;

pub use address::DEFAULT_MASTER;
pub use apportion_types as types;
pub use connector::Connector;
pub use demand::Demand;
pub use error::Error;
pub use event::{Event, Offer, Update};
pub use filter::Filter;
pub use framework::Framework;
pub use operation::{OperationQuery, OperationUpdate};
pub use pool::OfferPool;
pub use shortfall::{Missing, Shortfall};
pub use step::Step;
pub use subscription::Subscription;
pub use task::Task;
pub use token::Token;

// For the crates of the host. It shows tonic's types, so it is no part of the SDK, and may change.
#[doc(hidden)]
pub use crate::{
    connector::Purpose,
    connector::{Authorization, Channel, open_channel},
    leader::Leader,
};
