//! The real binary, as separate master and agent processes on loopback ports.

mod agents;
mod config;
mod fixture;
mod frameworks;
mod jobs;
mod local;
mod master;
mod offline;
mod process;
mod protocol;
mod quota;
mod recording;
