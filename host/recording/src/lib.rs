//! The file in which a master records its jobs, agents, quota and policies, for `apportion compare` to replay.
//!
//! It is JSON Lines, and only ever appended to. Every release must read what earlier ones wrote, so a
//! field never changes its name or meaning. Readers pass over fields and events that they do not know,
//! so adding either needs no new [`VERSION`].

#![warn(missing_docs)]

mod reader;
mod record;
mod writer;

pub use reader::{ReadError, Recording};
pub use record::{Agent, AgentState, Event, Job, Policies, Policy, Record, RoleRules, VERSION};
pub use writer::Writer;
