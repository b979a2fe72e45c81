//! Holding policies to a stricter standard than a master does.

use anyhow::{Result, bail};
use apportion_core::{Cluster, Outcome, Policy};

/// Runs a round in which nothing may go wrong.
///
/// A master would carry on after a fault or a rejection, but the results would no longer be the
/// policy's own. Only the reclaimer moves anything during a simulated round, so no other rejection is bad luck.
pub(crate) fn run_faultless(cluster: &mut Cluster, policy: &mut dyn Policy) -> Result<Outcome> {
    let outcome = cluster.run_round(policy);
    if let Some(fault) = outcome.faults.first() {
        bail!("{fault}");
    }
    if let Some(rejection) = outcome.first_rejection.filter(|_| !outcome.stale) {
        bail!("{rejection}");
    }
    Ok(outcome)
}

/// Fails unless a recount from scratch matches the ledger.
pub(crate) fn check_books(cluster: &Cluster) -> Result<()> {
    match cluster.audit().discrepancies.as_slice() {
        [] => Ok(()),
        found => bail!("the audit failed: {}", found.join("; ")),
    }
}
