//! The limit on open files: the agent takes all that it may, and tasks get what it was started with.

use std::io;
use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::warn;

use crate::os::trouble::trouble;

/// Descriptors for the link, the journal, checks, executors and readers of output. One `apportion run` can need half.
const KEPT_BACK: u64 = 768;

/// The limit is the process's, which can hold several agents.
static ORIGINAL: OnceLock<Option<u64>> = OnceLock::new();

pub fn raise_limit() {
    original_limit();
    if let Err(error) = set_limit(getrlimit(Resource::Nofile).maximum) {
        warn!(%error, "cannot raise the limit on open files");
    }
}

/// Programs that use `select` break under a higher limit, and those that close every descriptor crawl.
pub(crate) fn original_limit() -> Option<u64> {
    *ORIGINAL.get_or_init(|| getrlimit(Resource::Nofile).current)
}

/// Sets the soft limit, as far as the hard one allows. `None` is no limit.
pub(crate) fn set_limit(soft: Option<u64>) -> io::Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: soft.into_iter().chain(maximum).min(), maximum })?)
}

/// Checks that there is room for another task beside those that are `live`. Each takes one file, its supervisor's socket.
pub fn check_room(live: usize) -> io::Result<()> {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let capacity = limit - KEPT_BACK.max(limit / 4).min(limit / 2);
    if (live as u64) < capacity {
        return Ok(());
    }
    Err(trouble(format!("the agent's limit of {limit} open files allows only {capacity} tasks at once")))
}
