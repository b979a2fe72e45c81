//! Runs policies as WebAssembly components.
//!
//! A component can reach nothing but the imports in `wit/`, and a WASI that has no powers. Every call into one
//! has a deadline and a memory cap, and whatever it proposes is only a proposal: the core checks it at commit.

mod bindings;
mod cache;
mod capture;
mod code;
mod compiler;
mod consent;
mod convert;
mod error;
mod granting;
mod imports;
mod instance;
mod limits;
mod plugin;
mod policies;
mod probe;
mod profile;
mod roster;
mod runner;
mod runtime;
mod scorer;
mod seating;
mod shadow;
mod shipped;
mod wasi;
mod world;

pub use capture::Capture;
pub use code::Code;
pub use compiler::compile_if_asked;
pub use error::Error;
pub use limits::Limits;
pub use plugin::{Choice, Plugin, PluginInfo, SettingInfo, Settings};
pub use policies::{Policies, STACK_BYTES};
pub use profile::Profile;
pub use runtime::Runtime;
pub use shadow::{Comparison, Difference, RoleEffect, Shadow, ShadowReport};
pub use shipped::shipped_names;
