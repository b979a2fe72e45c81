//! What the Prometheus metrics of master and agent have in common.
//!
//! [`Counters`] and [`Timings`] are kept up as things happen. A [`Scrape`] is filled afresh for each request,
//! so nothing that has left the cluster leaves a series behind.

#![warn(missing_docs)]

mod instruments;
mod resources;
mod scrape;

pub use instruments::{Counter, Counters, Timings};
pub use resources::ResourceLabels;
pub use scrape::{Family, Scrape};
