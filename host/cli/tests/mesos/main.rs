//! The Mesos APIs of a real master and agent, over real HTTP.

mod containers;
mod gpus;
mod large;
mod launching;
mod legacy;
mod maintenance;
mod offers;
mod operator;
mod quota;
mod real_clients;
mod results;
mod scheduler;
mod stores;
mod subscribing;

use apportion_process_kit::{fixture, http, process};
