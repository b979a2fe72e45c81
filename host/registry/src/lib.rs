//! Pulls from and pushes to OCI registries, with the credentials that `docker login` leaves.
//!
//! The functions here block. Whatever they pull has been checked against its digest.

mod component;
mod credentials;
mod image;
mod outage;
mod reference;
mod repository;

pub use component::{Component, pull_component, push_component};
pub use credentials::Credentials;
pub use image::{Image, ImageConfig, LayerSink, check_access, pull_image, resolve_image};
pub use outage::is_outage;
pub use reference::{Reference, is_reference};
