//! Follows claims to their volumes, and keeps count of who uses which and on what node.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::collections::{Bag, MultiMap};
use crate::facts::Facts;
use crate::volumes::{Mount, VolumeId};
use crate::{Fact, FactKey, Pod, Uid, canonical};

/// Something that has volumes. Placed pods sort first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum User {
    Placed(Uid),
    Waiting(Uid),
    Attachment(Arc<str>),
}

/// How a user names its volumes.
enum Source {
    Mounts { namespace: Arc<str>, mounts: Box<[Mount]> },
    Attachment { driver: Arc<str>, volume: Arc<str> },
}

struct Usage {
    source: Source,
    node: Option<Arc<str>>,
    volumes: Vec<VolumeId>,
    /// The facts that were sought to find `volumes`, whether or not they exist.
    sought: Vec<FactKey>,
}

/// The volumes of one driver on one node, by handle.
#[derive(Default)]
struct Attached {
    of_pods: Bag<Arc<str>>,
    /// Those of pods, and those that only a `VolumeAttachment` keeps there.
    all: Bag<Arc<str>>,
}

/// The volumes of one driver that a pod brings to a node.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct VolumeNeed {
    pub(super) driver: Arc<str>,
    /// How many no other pod has. They go unnamed, so that pods with a volume each can be of one class.
    own: usize,
    /// The handles of those that a node may have already.
    shared: Vec<Arc<str>>,
}

impl VolumeNeed {
    /// Returns the most volumes that the pod can add to a node.
    pub(super) fn most(&self) -> usize {
        self.own + self.shared.len()
    }
}

/// Says that a driver's volumes have changed on a node that has a limit for them.
pub(super) struct Squeeze {
    pub(super) node: Arc<str>,
    pub(super) driver: Arc<str>,
    /// How many more the node could take, both before and after.
    pub(super) least_free: usize,
}

#[derive(Default)]
pub(super) struct Storage {
    usages: FxHashMap<User, Usage>,
    seekers: MultiMap<FactKey, User>,
    /// The pods that have each volume, waiting or placed.
    sharers: FxHashMap<VolumeId, Bag<Uid>>,
    /// By node and driver.
    attached: FxHashMap<(Arc<str>, Arc<str>), Attached>,
    /// The pods whose volumes may now call for other filters. The owner drains it.
    pub(super) doubted: Vec<Uid>,
    /// The owner drains it.
    pub(super) squeezes: Vec<Squeeze>,
}

impl Storage {
    /// Adds a pod's volumes: on a node if the pod is placed, and otherwise as those of a waiting pod.
    pub(super) fn add_pod(&mut self, pod: &Pod, node: Option<&Arc<str>>, facts: &Facts) {
        if !pod.needs.mounts.is_empty() {
            let user = if node.is_some() { User::Placed } else { User::Waiting }(pod.uid.clone());
            let source = Source::Mounts { namespace: pod.namespace.clone(), mounts: pod.needs.mounts.clone() };
            self.add(user, source, node.cloned(), facts);
        }
    }

    pub(super) fn remove(&mut self, user: &User, facts: &Facts) {
        self.take(user, facts);
    }

    /// Follows a fact that has been set or removed.
    pub(super) fn update(&mut self, key: &FactKey, facts: &Facts) {
        if let FactKey::Attachment(name) = key {
            let user = User::Attachment(name.clone());
            self.remove(&user, facts);
            if let Some(Fact::Attachment(attachment)) = facts.get(key)
                && let Some(volume) = attachment.volume.clone()
            {
                let source = Source::Attachment { driver: attachment.driver.clone(), volume };
                self.add(user, source, Some(attachment.node.clone()), facts);
            }
        }
        for user in self.seekers.get(key).cloned().collect::<Vec<_>>() {
            let usage = self.take(&user, facts).expect("a seeker has a usage");
            if let User::Waiting(uid) = &user {
                self.doubted.push(uid.clone());
            }
            self.add(user, usage.source, usage.node, facts);
        }
    }

    /// Returns what a waiting pod needs of each driver.
    pub(super) fn needs(&self, uid: &Uid) -> Vec<VolumeNeed> {
        let Some(usage) = self.usages.get(&User::Waiting(uid.clone())) else { return Vec::new() };
        let need = |volumes: &[VolumeId]| {
            let shared = volumes.iter().filter(|volume| self.sharers[*volume].len() > 1);
            let shared: Vec<_> = shared.map(|volume| volume.handle.clone()).collect();
            VolumeNeed { driver: volumes[0].driver.clone(), own: volumes.len() - shared.len(), shared }
        };
        usage.volumes.chunk_by(|a, b| a.driver == b.driver).map(need).collect()
    }

    /// Whether a placed pod other than `pod` has the claim of this name in `pod`'s namespace.
    pub(super) fn is_claim_taken(&self, name: &Arc<str>, pod: &Pod) -> bool {
        let users = self.seekers.get(&FactKey::Claim { namespace: pod.namespace.clone(), name: name.clone() });
        users.map_while(|user| if let User::Placed(uid) = user { Some(uid) } else { None }).any(|uid| *uid != pod.uid)
    }

    /// Whether a node stays within its limit with these volumes. As in kube-scheduler, a volume that only a
    /// `VolumeAttachment` keeps on the node counts once for that and once more for the pod.
    pub(super) fn can_attach(&self, need: &VolumeNeed, node: &Arc<str>, facts: &Facts) -> bool {
        let Some(limit) = facts.volume_limit(node, &need.driver) else { return true };
        let Some(attached) = self.attached.get(&(node.clone(), need.driver.clone())) else {
            return need.most() <= limit;
        };
        let new = need.own + need.shared.iter().filter(|handle| attached.of_pods.count(handle) == 0).count();
        new <= limit.saturating_sub(attached.all.len())
    }

    fn add(&mut self, user: User, source: Source, node: Option<Arc<str>>, facts: &Facts) {
        let mut sought = Vec::new();
        let volumes = source.volumes(facts, &mut sought);
        sought.iter().for_each(|key| self.seekers.insert(key.clone(), user.clone()));
        let usage = Usage { source, node, volumes, sought };
        self.count(&user, &usage, 1, facts);
        self.usages.insert(user, usage);
    }

    fn take(&mut self, user: &User, facts: &Facts) -> Option<Usage> {
        let usage = self.usages.remove(user)?;
        usage.sought.iter().for_each(|key| self.seekers.remove(key, user));
        self.count(user, &usage, -1, facts);
        Some(usage)
    }

    fn count(&mut self, user: &User, usage: &Usage, by: i32, facts: &Facts) {
        for volume in &usage.volumes {
            if let User::Placed(uid) | User::Waiting(uid) = user {
                self.count_sharer(volume, uid, by);
            }
            if let Some(node) = &usage.node {
                self.count_attached(volume, node, matches!(user, User::Placed(_)), by, facts);
            }
        }
        if let User::Placed(_) = user {
            let is_for_one = |key: &&FactKey| matches!(facts.get(key), Some(Fact::Claim(it)) if it.is_for_one_pod);
            for rival in usage.sought.iter().filter(is_for_one).flat_map(|claim| self.seekers.get(claim)) {
                if let User::Waiting(uid) = rival {
                    self.doubted.push(uid.clone());
                }
            }
        }
    }

    fn count_sharer(&mut self, volume: &VolumeId, pod: &Uid, by: i32) {
        let sharers = self.sharers.entry(volume.clone()).or_default();
        let was_shared = sharers.len() > 1;
        sharers.add(pod.clone(), by);
        if was_shared != (sharers.len() > 1) {
            self.doubted.extend(sharers.iter().map(|(uid, _)| uid.clone()));
        }
        if sharers.is_empty() {
            self.sharers.remove(volume);
        }
    }

    fn count_attached(&mut self, volume: &VolumeId, node: &Arc<str>, is_of_pod: bool, by: i32, facts: &Facts) {
        let key = (node.clone(), volume.driver.clone());
        let attached = self.attached.entry(key.clone()).or_default();
        let before = attached.all.len();
        attached.all.add(volume.handle.clone(), by);
        if is_of_pod {
            attached.of_pods.add(volume.handle.clone(), by);
        }
        let most = before.max(attached.all.len());
        if attached.all.is_empty() {
            self.attached.remove(&key);
        }
        if let Some(limit) = facts.volume_limit(node, &volume.driver) {
            self.squeezes.push(Squeeze { node: key.0, driver: key.1, least_free: limit.saturating_sub(most) });
        }
    }
}

impl Source {
    /// Returns the distinct volumes that count towards a limit, in order, and notes the facts that this depends on.
    fn volumes(&self, facts: &Facts, sought: &mut Vec<FactKey>) -> Vec<VolumeId> {
        match self {
            Self::Mounts { namespace, mounts } => canonical(mounts.iter().filter_map(|mount| match mount {
                Mount::Claim { name, .. } => claimed_volume(namespace, name, facts, sought),
                Mount::Inline(volume) => Some(volume.clone()),
            })),
            Self::Attachment { driver, volume } => {
                sought.push(FactKey::Volume(volume.clone()));
                let id = facts.volume(volume).filter(|volume| volume.is_csi).and_then(|volume| volume.id.clone());
                Vec::from_iter(id.map(|id| VolumeId { driver: driver.clone(), ..id }))
            }
        }
    }
}

fn claimed_volume(namespace: &Arc<str>, name: &Arc<str>, facts: &Facts, sought: &mut Vec<FactKey>) -> Option<VolumeId> {
    sought.push(FactKey::Claim { namespace: namespace.clone(), name: name.clone() });
    let claim = facts.claim(namespace, name)?;
    sought.extend(claim.volume.clone().map(FactKey::Volume));
    if let Some(volume) = claim.volume.as_ref().and_then(|volume| facts.volume(volume)) {
        return volume.id.clone();
    }
    // The claim's class will make a volume, which takes a place on the node already.
    let class = claim.class.as_ref()?;
    sought.push(FactKey::StorageClass(class.clone()));
    let driver = facts.storage_class(class)?.driver.clone();
    Some(VolumeId { driver, handle: format!("claim {namespace}/{name}").into() })
}
