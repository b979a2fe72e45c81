//! The rules, tried on objects as the API spells them.

mod between_pods;
mod classes;
mod kit;
mod nodes;
mod packing;
mod pods;
mod random;
mod sizes;
mod volumes;
