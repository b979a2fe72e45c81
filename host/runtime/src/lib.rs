//! Runs policies as WebAssembly components.
//!
//! A component can reach nothing but the imports in `wit/`. Every call into one has a deadline and a
//! memory cap, and whatever it proposes is only a proposal: the core checks it at commit.

mod bindings;
mod cache;
mod convert;
mod error;
mod imports;
mod instance;
mod limits;
mod plugin;
mod policies;
mod runtime;
mod shipped;

pub use error::Error;
pub use limits::Limits;
pub use plugin::{Choice, Plugin, PluginInfo, SettingInfo};
pub use policies::Policies;
pub use runtime::Runtime;
pub use shipped::shipped_names;
