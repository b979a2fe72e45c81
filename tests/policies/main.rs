//! The shipped policies and the sandbox, as real components under the real core.

mod backfill;
mod drf;
mod equivalence;
mod fairshare;
mod fifo;
mod gangs;
mod idle;
mod limits;
mod packing;
mod placers;
mod pools;
mod preempt;
mod random_preemption;
mod random_quota;
mod reference;
mod rig;
mod sandbox;
