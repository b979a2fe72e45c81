//! The containers that a placement is built from.

mod bag;
mod interner;
mod multimap;
mod node_set;
mod slab;

pub(crate) use bag::Bag;
pub(crate) use interner::Interner;
pub(crate) use multimap::MultiMap;
pub(crate) use node_set::NodeSet;
pub(crate) use slab::{Slab, Slot};
