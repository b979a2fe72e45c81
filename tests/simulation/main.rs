//! The whole cluster, over the real core and the real components, in virtual time.
//!
//! One seed picks the policies, the fault rates and every event. A run has a storm, in which anything may
//! happen; a calm, in which master and agents must come to agree and jobs must complete; and a teardown,
//! after which nothing may be left. The books are recounted after every event that reaches the master. Each
//! restart of the master is from the records that were durable, and must lose nothing that it had said.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `APPORTION_SEEDS` | How many seeds to run |
//! | `APPORTION_SEED` | The first seed. Given alone, it is the only one. |
//! | `APPORTION_EVENTS` | The length of each storm |
//! | `APPORTION_TRACE` | Prints every event and effect from this event on |
//!
//! The long run:
//!
//! ```text
//! APPORTION_SEEDS=1000 APPORTION_EVENTS=10000 \
//!     cargo test --release --workspace --test simulation batch -- --nocapture
//! ```

mod agent;
mod attempts;
mod batch;
mod counts;
mod courses;
mod dice;
mod disk;
mod ending;
mod framework;
mod network;
mod operator;
mod rarities;
mod recount;
mod setup;
mod stage;
mod wishes;
mod witness;
mod world;

use batch::Batch;

#[test]
fn a_batch_of_seeds_breaks_no_invariant() {
    let batch = Batch::from_environment();
    let counts = batch.run();
    println!("{counts}");
    if batch.is_representative() {
        assert_eq!(counts.missing(), [], "the batch never exercised these");
    }
}

#[test]
fn the_same_seed_gives_the_same_run() {
    let run = |seed| batch::simulate(seed, 300, None).unwrap_or_else(|failure| panic!("{failure}"));
    let first = run(1);
    assert_eq!(first, run(1));
    assert_ne!(first.digest, run(2).digest);
}

/// Ids are used again, and histories fill up, only in runs that are longer than the batch's.
#[test]
fn long_runs_break_no_invariant() {
    for seed in [271, 667] {
        batch::simulate(seed, 10_000, None).unwrap_or_else(|failure| panic!("{failure}"));
    }
}
