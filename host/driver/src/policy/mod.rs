//! Which policies are in force, how they are doing, and changing them while the master runs.
//!
//! Whatever runs a plugin's code has a thread of its own. The [`PolicyManager`] belongs to the driver, and only
//! hands those threads copies of the rounds.

mod feed;
mod health;
mod loader;
mod manager;
mod records;
mod settings;
mod shadow;
mod swap;
mod versions;

pub use self::health::{Costs, PolicyStatus, Watchdog};
#[cfg(test)]
pub(crate) use self::loader::default_policies;
pub use self::loader::{Digest, Loader, PolicyConfig};
pub use self::manager::PolicyManager;
pub(crate) use self::manager::{Event, Switch};
pub use self::settings::{MAX_SETTINGS_BYTES, SettingsChange};
pub use self::shadow::ShadowStatus;
pub use self::swap::{SwapGoal, SwapRequest, Swapped};
pub use crate::policy_change::{Action, PolicyChange};
