//! The objects other than pods and nodes that the rules read.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1 as api;
use k8s_openapi::api::storage::v1 as storage;
use rustc_hash::FxHashMap;

use crate::volumes::{Reach, VolumeId, driver_of};
use crate::{Labels, Uid, non_empty, shared};

/// The compact form of an object that the rules read.
#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    Namespace(Namespace),
    Claim(Claim),
    Volume(Volume),
    StorageClass(StorageClass),
    CsiNode(CsiNode),
    Attachment(Attachment),
}

/// The kind and name of a [`Fact`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FactKey {
    Namespace(Arc<str>),
    Claim { namespace: Arc<str>, name: Arc<str> },
    Volume(Arc<str>),
    StorageClass(Arc<str>),
    CsiNode(Arc<str>),
    Attachment(Arc<str>),
}

impl Fact {
    pub fn key(&self) -> FactKey {
        match self {
            Self::Namespace(it) => FactKey::Namespace(it.name.clone()),
            Self::Claim(it) => FactKey::Claim { namespace: it.namespace.clone(), name: it.name.clone() },
            Self::Volume(it) => FactKey::Volume(it.name.clone()),
            Self::StorageClass(it) => FactKey::StorageClass(it.name.clone()),
            Self::CsiNode(it) => FactKey::CsiNode(it.name.clone()),
            Self::Attachment(it) => FactKey::Attachment(it.name.clone()),
        }
    }
}

/// A namespace, which affinity terms can select by its labels.
#[derive(Clone, Debug, PartialEq)]
pub struct Namespace {
    name: Arc<str>,
    labels: Labels,
}

impl From<api::Namespace> for Fact {
    fn from(api::Namespace { metadata, .. }: api::Namespace) -> Self {
        Self::Namespace(Namespace { name: shared(metadata.name), labels: metadata.labels.unwrap_or_default() })
    }
}

/// A `PersistentVolumeClaim`.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    namespace: Arc<str>,
    name: Arc<str>,
    /// The volume that the claim names, which it may do before it is bound.
    pub(crate) volume: Option<Arc<str>>,
    pub(crate) class: Option<Arc<str>>,
    pub(crate) controller: Option<Uid>,
    pub(crate) is_bound: bool,
    pub(crate) is_lost: bool,
    pub(crate) is_terminating: bool,
    /// Whether the claim is `ReadWriteOncePod`.
    pub(crate) is_for_one_pod: bool,
}

impl From<api::PersistentVolumeClaim> for Fact {
    fn from(api::PersistentVolumeClaim { metadata, spec, status }: api::PersistentVolumeClaim) -> Self {
        let spec = spec.unwrap_or_default();
        let mut annotations = metadata.annotations.unwrap_or_default();
        let class = annotations.remove("volume.beta.kubernetes.io/storage-class").or(spec.storage_class_name);
        let controller = metadata.owner_references.into_iter().flatten().find(|owner| owner.controller == Some(true));
        Self::Claim(Claim {
            namespace: shared(metadata.namespace),
            name: shared(metadata.name),
            volume: non_empty(spec.volume_name).map(Arc::from),
            class: non_empty(class).map(Arc::from),
            controller: controller.map(|owner| owner.uid.into()),
            is_bound: annotations.contains_key("pv.kubernetes.io/bind-completed"),
            is_lost: status.and_then(|status| status.phase).is_some_and(|phase| phase == "Lost"),
            is_terminating: metadata.deletion_timestamp.is_some(),
            is_for_one_pod: spec.access_modes.iter().flatten().any(|mode| mode == "ReadWriteOncePod"),
        })
    }
}

/// A `PersistentVolume`.
#[derive(Clone, Debug, PartialEq)]
pub struct Volume {
    name: Arc<str>,
    /// Absent if no CSI driver serves the volume, which then counts towards no limit.
    pub(crate) id: Option<VolumeId>,
    /// False if `id` is that of a built-in plugin's volume.
    pub(crate) is_csi: bool,
    pub(crate) reach: Vec<Arc<Reach>>,
}

impl From<api::PersistentVolume> for Fact {
    fn from(api::PersistentVolume { metadata, spec, .. }: api::PersistentVolume) -> Self {
        let spec = spec.unwrap_or_default();
        Self::Volume(Volume {
            name: shared(metadata.name),
            id: VolumeId::of_persistent(&spec),
            is_csi: spec.csi.is_some(),
            reach: Reach::all(spec.node_affinity, &metadata.labels.unwrap_or_default()),
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct StorageClass {
    name: Arc<str>,
    pub(crate) driver: Arc<str>,
    /// Whether the class is `WaitForFirstConsumer`.
    pub(crate) binds_late: bool,
}

impl From<storage::StorageClass> for Fact {
    fn from(class: storage::StorageClass) -> Self {
        Self::StorageClass(StorageClass {
            name: shared(class.metadata.name),
            driver: driver_of(&class.provisioner).into(),
            binds_late: class.volume_binding_mode.is_some_and(|mode| mode == "WaitForFirstConsumer"),
        })
    }
}

/// A `CSINode`: how many volumes of each driver the node of the same name can take.
#[derive(Clone, Debug, PartialEq)]
pub struct CsiNode {
    name: Arc<str>,
    limits: BTreeMap<String, usize>,
}

impl From<storage::CSINode> for Fact {
    fn from(node: storage::CSINode) -> Self {
        let limit = |it: storage::CSINodeDriver| Some((it.name, it.allocatable?.count?.try_into().unwrap_or(0)));
        let limits = node.spec.drivers.into_iter().filter_map(limit);
        Self::CsiNode(CsiNode { name: shared(node.metadata.name), limits: limits.collect() })
    }
}

/// A `VolumeAttachment`, which may outlast the pod that needed it.
#[derive(Clone, Debug, PartialEq)]
pub struct Attachment {
    name: Arc<str>,
    pub(crate) node: Arc<str>,
    pub(crate) driver: Arc<str>,
    pub(crate) volume: Option<Arc<str>>,
}

impl From<storage::VolumeAttachment> for Fact {
    fn from(storage::VolumeAttachment { metadata, spec, .. }: storage::VolumeAttachment) -> Self {
        Self::Attachment(Attachment {
            name: shared(metadata.name),
            node: spec.node_name.into(),
            driver: spec.attacher.into(),
            volume: spec.source.persistent_volume_name.map(Arc::from),
        })
    }
}

/// All the facts that are known.
#[derive(Default)]
pub(crate) struct Facts(FxHashMap<FactKey, Fact>);

impl Facts {
    pub(crate) fn get(&self, key: &FactKey) -> Option<&Fact> {
        self.0.get(key)
    }

    pub(crate) fn set(&mut self, key: &FactKey, fact: Option<Fact>) {
        match fact {
            Some(fact) => self.0.insert(key.clone(), fact),
            None => self.0.remove(key),
        };
    }

    /// Returns the labels of a namespace. One that is not known yet has none.
    pub(crate) fn namespace_labels(&self, name: &Arc<str>) -> &Labels {
        match self.get(&FactKey::Namespace(name.clone())) {
            Some(Fact::Namespace(namespace)) => &namespace.labels,
            _ => const { &Labels::new() },
        }
    }

    pub(crate) fn claim(&self, namespace: &Arc<str>, name: &Arc<str>) -> Option<&Claim> {
        let key = FactKey::Claim { namespace: namespace.clone(), name: name.clone() };
        if let Fact::Claim(claim) = self.get(&key)? { Some(claim) } else { None }
    }

    pub(crate) fn volume(&self, name: &Arc<str>) -> Option<&Volume> {
        if let Fact::Volume(volume) = self.get(&FactKey::Volume(name.clone()))? { Some(volume) } else { None }
    }

    pub(crate) fn storage_class(&self, name: &Arc<str>) -> Option<&StorageClass> {
        if let Fact::StorageClass(class) = self.get(&FactKey::StorageClass(name.clone()))? { Some(class) } else { None }
    }

    /// Returns how many volumes of a driver a node can take, if there is a limit.
    pub(crate) fn volume_limit(&self, node: &Arc<str>, driver: &str) -> Option<usize> {
        let Fact::CsiNode(node) = self.get(&FactKey::CsiNode(node.clone()))? else { return None };
        node.limits.get(driver).copied()
    }
}
