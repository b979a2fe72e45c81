//! A cluster that is audited when its test ends. `tests/accounting` builds on it too.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use apportion_core::{AgentSpec, Cluster, Quota, Registration};
use apportion_types::Role;

pub(crate) const NOTHING: [&str; 0] = [];

/// Whatever else a test checks, the books must be right at its end.
pub(crate) struct Audited<R> {
    pub(crate) cluster: Cluster,
    /// What the suite drives the cluster with.
    pub(crate) rig: R,
}

impl<R> Audited<R> {
    pub(crate) fn around(mut cluster: Cluster, rig: R) -> Self {
        cluster.name_policies(["drf", "pack", "limits"]);
        cluster.take_effects();
        Self { cluster, rig }
    }

    pub(crate) fn wait(&mut self, duration: Duration) -> &mut Self {
        self.cluster.advance(self.cluster.now() + duration);
        self
    }

    /// All that can be seen from outside.
    pub(crate) fn books(&self) -> String {
        format!("{:?}", (self.agents(), self.roles(), self.frameworks(), self.offers(), self.jobs(), self.operations()))
    }
}

impl<R> Deref for Audited<R> {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl<R> DerefMut for Audited<R> {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.cluster
    }
}

impl<R> Drop for Audited<R> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.audit().discrepancies, NOTHING);
        }
    }
}

pub(crate) fn role(name: &str) -> Role {
    name.parse().unwrap()
}

pub(crate) fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) fn quota(guarantee: &str, limit: &str) -> Quota {
    Quota { guarantee: guarantee.parse().unwrap(), limit: limit.parse().unwrap() }
}

pub(crate) fn agent(id: &str, total: &str) -> Registration {
    let spec = AgentSpec { id: id.into(), hostname: id.to_owned(), ..AgentSpec::default() };
    Registration::new(spec, total.parse().unwrap())
}
