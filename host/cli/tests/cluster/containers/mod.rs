//! Jobs in container images, from a real registry and with a real runc.

mod credentials;
mod outages;
mod pulling;
mod rights;
mod running;

use std::fs;

use apportion_process_kit::images::cluster_with_runc;
use apportion_process_kit::registry::Registry;

use crate::fixture::Cluster;

/// A registry, a cluster whose agent has these flags too, and the name of an image of busybox.
fn start(flags: &str) -> (Registry, Cluster, String) {
    let registry = Registry::open();
    let image = registry.push_busybox("busybox:1", "one");
    (registry, cluster_with_runc(flags), image)
}

/// How many `images` or `containers` the first agent has on its disk.
fn count_on_disk(cluster: &Cluster, kind: &str) -> usize {
    fs::read_dir(cluster.dir.path().join("agent-0").join(kind)).map_or(0, Iterator::count)
}
