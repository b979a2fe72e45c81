//! The shipped policies and the sandbox, as real components under the real core.

mod drf;
mod equivalence;
mod fifo;
mod limits;
mod placers;
mod reference;
mod rig;
mod sandbox;
