//! The real binary, as separate master and agent processes on loopback ports.

mod agents;
mod config;
mod disks;
mod fixture;
mod frameworks;
mod jobs;
mod link;
mod local;
mod maintenance;
mod master;
mod offers;
mod offline;
mod preemption;
mod process;
mod protocol;
mod quota;
mod recording;
mod reservations;
mod revocable;
mod volumes;
