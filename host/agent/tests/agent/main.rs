//! Runs real agents and real processes against a mock master on loopback.
//!
//! This binary plays three parts: the test runner, a task's supervisor, and an agent in a process
//! of its own.

/// Names the `async fn`s that are a module's tests.
macro_rules! trials {
    ($($test:ident),+ $(,)?) => {
        pub(crate) fn trials() -> Vec<libtest_mimic::Trial> {
            let module = module_path!().trim_start_matches("agent::");
            vec![$(libtest_mimic::Trial::test(format!("{module}::{}", stringify!($test)), || {
                crate::block_on($test());
                Ok(())
            })),+]
        }
    };
}

mod copies;
mod disks;
mod fixture;
mod health;
mod journal;
mod killing;
mod limits;
mod master;
mod mesos;
mod operations;
mod output;
mod privacy;
mod recovery;
mod revocable;
mod running;
mod session;
mod space;
mod startup;
mod sweeping;
mod volumes;

use std::process::ExitCode;

fn main() -> ExitCode {
    apportion_agent::supervise_if_asked();
    if std::env::var_os(fixture::BE_AGENT).is_some() {
        block_on(fixture::be_agent());
        return ExitCode::SUCCESS;
    }
    let trials = [
        startup::trials,
        running::trials,
        killing::trials,
        limits::trials,
        session::trials,
        recovery::trials,
        journal::trials,
        copies::trials,
        health::trials,
        space::trials,
        privacy::trials,
        sweeping::trials,
        output::trials,
        operations::trials,
        volumes::trials,
        disks::trials,
        revocable::trials,
        mesos::commands::trials,
        mesos::checks::trials,
        mesos::uris::trials,
        mesos::groups::trials,
        mesos::executors::trials,
        mesos::recovery::trials,
        mesos::endpoints::trials,
        mesos::flags::trials,
    ];
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials.iter().flat_map(|list| list()).collect())
        .exit_code()
}

fn block_on(work: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work);
}
