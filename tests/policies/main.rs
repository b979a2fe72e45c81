//! The shipped policies and the sandbox, as real components under the real core.

mod amounts;
mod backfill;
mod drf;
mod dry_run;
mod equivalence;
mod explain;
mod fairshare;
mod fifo;
mod following;
mod gangs;
mod history;
mod idle;
mod limits;
mod packing;
mod placers;
mod pools;
mod preempt;
mod random_preemption;
mod random_quota;
mod reference;
mod released;
mod sandbox;
mod scorers;
mod tuning;
mod wasi;
