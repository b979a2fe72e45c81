//! Runs the core and real policies in virtual time.
//!
//! The master's own state machine and the same components make every decision. Only the clock, the
//! agents and the frameworks are played.

#![warn(missing_docs)]

#[allow(missing_docs, reason = "public only for `benches/`")]
pub mod bench;
mod compare;
pub mod play;
mod round;
mod scenario;
#[cfg(test)]
mod testing;
mod text;

pub use compare::{CompareCommand, check_trace};
pub use scenario::ScenarioCommand;
