//! The core through its public API, with a virtual clock and proposals made by hand.

mod accepting;
mod agents;
mod declining;
mod frameworks;
mod jobs;
mod picture;
mod proposals;
mod quota;
mod random_walk;
mod requests;
mod updates;
mod world;
