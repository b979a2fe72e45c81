//! The API's messages as the JSON that `--json` prints and the web page reads. The manual documents each field,
//! so fields may be added but never changed.

mod amounts;
mod cluster;
mod listing;
mod policies;
mod view;
mod work;

pub use amounts::{Amount, Amounts};
pub use cluster::{Agent, Framework, Offer, OfferEvent, Operation, Role, Status, agent_state};
pub use listing::{Listing, read_resources};
pub use policies::{Change, Changes, Policies, Policy, RoleEffect, Shadow, Swapped, Tuned};
pub use view::{each, non_empty, state_name};
pub use work::{Finding, Job, Task};
