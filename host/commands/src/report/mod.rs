//! The commands that only look. Each prints [views](apportion_views) as JSON, or a table that is drawn from them.

pub(crate) mod agents;
pub(crate) mod audit;
mod cells;
pub(crate) mod disks;
pub(crate) mod endpoints;
pub(crate) mod explain;
pub(crate) mod findings;
pub(crate) mod frameworks;
pub(crate) mod jobs;
pub(crate) mod offers;
pub(crate) mod operations;
pub(crate) mod policies;
pub(crate) mod roles;
pub(crate) mod shadow;
pub(crate) mod status;
pub(crate) mod tasks;
pub(crate) mod usage;
pub(crate) mod volumes;
