//! Disks that a pod names inline, and which two pods on a node may share only to read.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Volume;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Kind {
    Ebs,
    Gce,
    Iscsi,
    /// Two RBD images are the same if they have a monitor in common, so an image is one disk for each monitor.
    Rbd {
        monitor: Arc<str>,
        pool: Arc<str>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Disk {
    kind: Kind,
    pub(crate) name: Arc<str>,
    is_shareable: bool,
}

impl Disk {
    pub(crate) fn all(volumes: &[Volume]) -> Box<[Self]> {
        let mut disks = Vec::new();
        let mut add = |kind, name: &str, read_only: Option<bool>| {
            disks.push(Self { kind, name: name.into(), is_shareable: read_only == Some(true) });
        };
        for volume in volumes {
            if let Some(ebs) = &volume.aws_elastic_block_store {
                add(Kind::Ebs, &ebs.volume_id, None);
            } else if let Some(gce) = &volume.gce_persistent_disk {
                add(Kind::Gce, &gce.pd_name, gce.read_only);
            } else if let Some(iscsi) = &volume.iscsi {
                add(Kind::Iscsi, &iscsi.iqn, iscsi.read_only);
            } else if let Some(rbd) = &volume.rbd {
                let pool: Arc<str> = rbd.pool.as_deref().unwrap_or("rbd").into();
                for monitor in &rbd.monitors {
                    add(Kind::Rbd { monitor: monitor.as_str().into(), pool: pool.clone() }, &rbd.image, rbd.read_only);
                }
            }
        }
        crate::canonical(disks).into()
    }

    /// Returns the uses of this disk that keep a pod with this use off a node.
    pub(crate) fn clashes(&self) -> impl Iterator<Item = Self> {
        let clashing = [false, true].into_iter().filter(|is_shareable| !(*is_shareable && self.is_shareable));
        clashing.map(|is_shareable| Self { is_shareable, ..self.clone() })
    }
}
