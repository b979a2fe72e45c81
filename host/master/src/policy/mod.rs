//! Which policies are in force, how they are doing, and changing them while the master runs.
//!
//! Whatever runs a plugin's code has a thread of its own. The [`Supervisor`] belongs to the driver, and only
//! hands those threads copies of the rounds.

mod feed;
mod health;
mod lineage;
mod loader;
mod records;
mod shadow;
mod supervisor;
mod swap;

pub(crate) use self::health::{Costs, PolicyStatus, Watchdog};
pub(crate) use self::lineage::{Action, PolicyChange};
pub(crate) use self::loader::{Configured, Digest, Loader};
pub(crate) use self::shadow::ShadowStatus;
pub(crate) use self::supervisor::{Event, Supervisor};
pub(crate) use self::swap::{Aim, Order, Swapped};
