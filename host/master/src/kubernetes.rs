//! A master that schedules a Kubernetes cluster, in place of running agents of its own.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use apportion_driver::{FrontEnd, Handle};
use apportion_frontend_kubernetes::{Link, Scheduler, Settings};

use crate::Error;

/// Which Kubernetes cluster a master is for.
#[derive(Debug, Clone)]
pub struct Kubernetes {
    link: Link,
    is_observer: bool,
}

impl Kubernetes {
    /// Without a `kubeconfig` it looks where kubectl and pods do. An observer writes nothing to the cluster.
    pub async fn new(kubeconfig: Option<&Path>, is_observer: bool) -> Result<Self, Error> {
        Ok(Self { link: Link::new(kubeconfig).await?, is_observer })
    }

    pub(crate) fn front_end(&self, settings: &Settings) -> Box<dyn FrontEnd> {
        Box::new(Scheduler::new(settings.clone(), self.is_observer))
    }

    /// Returns once the driver has stopped, and the Lease is given back.
    pub(crate) async fn serve(&self, driver: Handle, settings: Settings, identity: String) -> Result<(), Error> {
        Ok(self.link.serve(driver, settings, (!self.is_observer).then_some(identity)).await?)
    }
}

/// What a master calls itself in the Lease. It is that of its work directory, which only one master can lock. So one
/// that restarts need not wait for its own Lease to run out, while a copy of the directory is somebody else.
pub(crate) fn identity(work_dir: &Path, cluster_id: &str) -> String {
    let inode = work_dir.metadata().map_or_else(|_| fastrand::u64(..), |directory| directory.ino());
    format!("{}_{cluster_id}_{inode}", rustix::system::uname().nodename().to_string_lossy())
}
