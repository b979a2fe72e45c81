//! Whether a waiting pod can use its claims, and what they ask of a node.

use std::sync::Arc;

use super::filter::{Cluster, Filter};
use crate::refusal::ClaimFault;
use crate::volumes::{Mount, Reach};
use crate::{Pod, Refusal, Volume};

/// Returns the filters that follow from the claims and volumes of a waiting pod.
pub(super) fn filters(pod: &Pod, cluster: &Cluster) -> Result<Vec<Filter>, Refusal> {
    if pod.needs.claims_devices {
        return Err(Refusal::DEVICES);
    }
    let mut filters = Vec::new();
    for mount in &pod.needs.mounts {
        let Mount::Claim { name, is_ephemeral } = mount else { continue };
        let volume = usable_volume(pod, name, *is_ephemeral, cluster).map_err(|fault| Refusal::claim(name, fault))?;
        // kube-scheduler does not read the zone labels of an ephemeral volume.
        let reach = volume.reach.iter().filter(|reach| !(*is_ephemeral && matches!(***reach, Reach::Zones { .. })));
        filters.extend(reach.cloned().map(Filter::Reach));
    }
    filters.extend(cluster.storage.needs(&pod.uid).into_iter().map(Filter::Attach));
    Ok(filters)
}

fn usable_volume<'a>(
    pod: &Pod,
    name: &Arc<str>,
    is_ephemeral: bool,
    cluster: &'a Cluster,
) -> Result<&'a Volume, ClaimFault> {
    let Cluster { facts, storage, .. } = cluster;
    let claim = facts.claim(&pod.namespace, name).ok_or(ClaimFault::Missing)?;
    let class = claim.class.as_ref().and_then(|class| facts.storage_class(class));
    match &claim.volume {
        _ if claim.is_lost => Err(ClaimFault::Lost),
        _ if claim.is_terminating => Err(ClaimFault::Terminating),
        _ if is_ephemeral && claim.controller.as_ref() != Some(&pod.uid) => Err(ClaimFault::NotOwned),
        _ if claim.is_for_one_pod && storage.is_claim_taken(name, pod) => Err(ClaimFault::InUse),
        Some(volume) if claim.is_bound => facts.volume(volume).ok_or_else(|| ClaimFault::VolumeMissing(volume.clone())),
        None if class.is_some_and(|class| class.binds_late) => Err(ClaimFault::BindsLate),
        _ => Err(ClaimFault::Unbound),
    }
}
