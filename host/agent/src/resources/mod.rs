//! What the agent has to offer, and the operations that change it.

pub(crate) mod cards;
pub(crate) mod detect;
pub(crate) mod gpus;
pub(crate) mod ledger;
pub(crate) mod revocable;
pub(crate) mod storage;
