//! Pulls from and pushes to OCI registries, with the credentials that `docker login` leaves.
//!
//! The functions here block. Whatever they pull has been checked against its digest.

mod component;
mod image;
mod reference;
mod repository;

pub use component::{Component, pull_component, push_component};
pub use image::{Image, ImageConfig, LayerSink, pull_image, resolve_image};
pub use reference::{Reference, is_reference};
