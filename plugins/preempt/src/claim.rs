//! Which waiting tasks a guarantee covers.

use apportion_plugin::{Amounts, Holding, RequestId, ResourceId, RoleId};

use crate::scene::Scene;

/// For a request that is not a gang, room for any more tasks is left to the next sweep.
const MOST_TASKS: u32 = 256;

/// Some tasks of one request that are within what one role is short of its guarantee.
pub(crate) struct Claim<'a> {
    pub(crate) request: RequestId,
    pub(crate) role: RoleId,
    pub(crate) size: &'a Amounts,
    pub(crate) tasks: u32,
    /// The request's role or an ancestor. No task in its subtree is a victim.
    pub(crate) guaranteed: RoleId,
    pub(crate) resource: ResourceId,
    /// The placeholders of a gang that the allocator is gathering, which a plan replaces.
    pub(crate) replaces: Vec<Holding>,
    /// What those hold or are promised.
    pub(crate) gives_up: Amounts,
}

impl<'a> Claim<'a> {
    /// The request's claims, the highest role's first, so that outsiders die before relatives do.
    pub(crate) fn all_of(scene: &Scene<'a>, id: RequestId) -> Vec<Self> {
        let (cluster, request) = (scene.cluster, &scene.cluster[id]);
        let (role, size) = (cluster[request.account].role, &cluster[request.shape].size);
        let unfilled = || cluster.placeholders_of(id).filter(|(_, placeholder)| !placeholder.is_full);
        let (mut replaces, mut gives_up) = (Vec::new(), Amounts::default());
        let wanted = if !request.gang {
            request.waiting.saturating_sub(unfilled().count() as u32).min(MOST_TASKS)
        } else if unfilled().count() >= request.waiting as usize && unfilled().all(|(id, _)| scene.is_funded(id)) {
            0
        } else {
            for (id, placeholder) in cluster.placeholders_of(id) {
                replaces.push(Holding::Placeholder(id));
                gives_up += &if scene.is_funded(id) { size.clone() } else { placeholder.lots.unreserved() };
            }
            request.waiting + (replaces.len() - unfilled().count()) as u32
        };

        // How many tasks fit between what a role is bound to consume and the amounts in `quota`.
        let within = |role: RoleId, quota: &[(ResourceId, i64)]| {
            let counts = quota.iter().filter(|entry| size[entry.0] > 0).map(|&(resource, amount)| {
                let bound_to = cluster[role].consumed[resource] + scene.promised.of(role, resource);
                ((amount - bound_to + gives_up[resource]) / size[resource], resource)
            });
            counts.min()
        };
        let limits = cluster.path(role).filter_map(|(id, role)| within(id, &role.limit));
        let allowed = limits.fold(i64::from(wanted), |least, (count, _)| least.min(count));
        let least = if request.gang { wanted.max(1) } else { 1 };

        let claims = cluster.path(role).filter_map(|(guaranteed, ancestor)| {
            let (covered, resource) = within(guaranteed, &ancestor.guarantee)?;
            let tasks = u32::try_from(covered.min(allowed)).ok().filter(|&tasks| tasks >= least)?;
            let (replaces, gives_up) = (replaces.clone(), gives_up.clone());
            Some(Self { request: id, role, size, tasks, guaranteed, resource, replaces, gives_up })
        });
        let mut claims: Vec<_> = claims.collect();
        claims.reverse();
        claims
    }
}
