//! The core through its public API, with a virtual clock and proposals made by hand.

mod accepting;
mod agents;
mod attributes;
mod control;
mod declining;
mod dependencies;
mod duty;
mod frameworks;
mod gangs;
mod images;
mod jobs;
mod machines;
mod operations;
mod paging;
mod placeholders;
mod proposals;
mod quota;
mod random_walk;
mod requests;
mod restarts;
mod retries;
mod services;
mod updates;
mod usage;
