//! A pod's volumes: what identifies them to a driver, and which nodes can reach them.

use std::sync::Arc;

use k8s_openapi::api::core::v1 as api;

use crate::node_choice::NodeAffinity;
use crate::{Labels, canonical};

// The CSI drivers that have taken over from built-in plugins, and whose limits those plugins' volumes count towards.
const AZURE: &str = "disk.csi.azure.com";
const CINDER: &str = "cinder.csi.openstack.org";
const EBS: &str = "ebs.csi.aws.com";
const GCE: &str = "pd.csi.storage.gke.io";
const PORTWORX: &str = "pxd.portworx.com";

/// Returns the CSI driver that makes the volumes of a storage class.
pub(crate) fn driver_of(provisioner: &str) -> &str {
    match provisioner {
        "kubernetes.io/azure-disk" => AZURE,
        "kubernetes.io/cinder" => CINDER,
        "kubernetes.io/aws-ebs" => EBS,
        "kubernetes.io/gce-pd" => GCE,
        "kubernetes.io/portworx-volume" => PORTWORX,
        driver => driver,
    }
}

/// A volume as its CSI driver knows it. Distinct ones count towards the driver's limit on a node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct VolumeId {
    pub(crate) driver: Arc<str>,
    pub(crate) handle: Arc<str>,
}

/// Finds the driver and handle of a built-in plugin's volume. It is a macro because pods and persistent volumes spell
/// these sources alike, but with different types.
macro_rules! migrated {
    ($source:expr) => {
        // An EBS volume may be spelled `aws://ZONE/ID`.
        None.or($source.aws_elastic_block_store.as_ref().and_then(|it| Some((EBS, it.volume_id.rsplit('/').next()?))))
            .or($source.azure_disk.as_ref().map(|it| (AZURE, it.disk_uri.as_str())))
            .or($source.cinder.as_ref().map(|it| (CINDER, it.volume_id.as_str())))
            .or($source.gce_persistent_disk.as_ref().map(|it| (GCE, it.pd_name.as_str())))
            .or($source.portworx_volume.as_ref().map(|it| (PORTWORX, it.volume_id.as_str())))
    };
}

impl VolumeId {
    pub(crate) fn of_persistent(spec: &api::PersistentVolumeSpec) -> Option<Self> {
        let csi = spec.csi.as_ref().map(|csi| (csi.driver.as_str(), csi.volume_handle.as_str()));
        csi.or(migrated!(spec)).map(Self::new)
    }

    fn new((driver, handle): (&str, &str)) -> Self {
        Self { driver: driver.into(), handle: handle.into() }
    }
}

/// A volume of a pod that has a bearing on where the pod may go.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Mount {
    /// A claim in the pod's namespace. An ephemeral one is made for the pod, and must be owned by it.
    Claim {
        name: Arc<str>,
        is_ephemeral: bool,
    },
    Inline(VolumeId),
}

impl Mount {
    pub(crate) fn all(volumes: &[api::Volume], pod_name: &str) -> Box<[Self]> {
        let read = |volume: &api::Volume| {
            if let Some(claim) = &volume.persistent_volume_claim {
                Some(Self::Claim { name: claim.claim_name.as_str().into(), is_ephemeral: false })
            } else if volume.ephemeral.is_some() {
                Some(Self::Claim { name: format!("{pod_name}-{}", volume.name).into(), is_ephemeral: true })
            } else {
                migrated!(volume).map(VolumeId::new).map(Self::Inline)
            }
        };
        volumes.iter().filter_map(read).collect()
    }
}

/// Each label that can give a volume's zone or region, with the node's label to use if the node lacks that one.
const ZONE_LABELS: [(&str, &str); 4] = [
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("topology.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("topology.kubernetes.io/region", "topology.kubernetes.io/region"),
];

/// A limit to the nodes that can reach a persistent volume.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Reach {
    Affinity(NodeAffinity),
    Zones { label: &'static str, fallback: &'static str, zones: Vec<String> },
}

impl Reach {
    pub(crate) fn all(affinity: Option<api::VolumeNodeAffinity>, labels: &Labels) -> Vec<Arc<Self>> {
        let affinity = affinity.and_then(|it| it.required).map(|required| Self::Affinity(required.into()));
        let zones = ZONE_LABELS.into_iter().filter_map(|(label, fallback)| {
            let zones = canonical(labels.get(label)?.split("__").map(str::to_owned));
            // Kubernetes disregards a list that has an empty entry.
            (!zones.iter().any(String::is_empty)).then_some(Self::Zones { label, fallback, zones })
        });
        affinity.into_iter().chain(zones).map(Arc::new).collect()
    }

    pub(crate) fn includes(&self, node: &Labels) -> bool {
        match self {
            Self::Affinity(affinity) => affinity.matches_labels(node),
            Self::Zones { label, fallback, zones } => match node.get(*label).or_else(|| node.get(*fallback)) {
                Some(zone) => zones.contains(zone),
                // A node that says nothing of where it is may be in a cluster with one zone.
                None => !ZONE_LABELS.iter().any(|(label, _)| node.contains_key(*label)),
            },
        }
    }
}
