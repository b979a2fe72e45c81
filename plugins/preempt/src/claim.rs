//! Which waiting tasks may preempt, and on what ground.

use apportion_plugin::{Amounts, Cause, Cluster, Holding, RequestId, ResourceId, RoleId};

use crate::scene::Scene;

/// For a request that is not a gang, room for any more tasks is left to the next sweep.
const MOST_TASKS: u32 = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ground {
    /// The tasks are within what the request's role or an ancestor is short of. No task in its subtree is a victim.
    Guarantee(RoleId, ResourceId),
    /// Later work has passed it on an estimate, and has outrun that.
    Overrun,
    /// Work of a lower priority runs in its role.
    Priority,
    /// Its role is far below its weighted share.
    Share,
}

impl Ground {
    pub(crate) fn cause(self) -> Cause {
        Cause::Other(String::from(match self {
            Self::Guarantee(role, resource) => return Cause::Guarantee(role, resource),
            Self::Overrun => "it passed earlier work on an estimate, and has outrun that",
            Self::Priority => "work of a higher priority waits in its role",
            Self::Share => "its role is far above its share, and one that is far below waits",
        }))
    }
}

/// Some tasks of one request.
#[derive(Clone)]
pub(crate) struct Claim<'a> {
    pub(crate) request: RequestId,
    pub(crate) role: RoleId,
    pub(crate) size: &'a Amounts,
    pub(crate) tasks: u32,
    pub(crate) ground: Ground,
    /// The resources that the role is guaranteed too, but less of than the tasks need.
    pub(crate) exceeded: Vec<ResourceId>,
    /// Whether it may take a victim that is partly within its role's guarantee, which is the last resort.
    pub(crate) takes_straddlers: bool,
    /// Whether a limit leaves no room for them but what their victims give back.
    pub(crate) is_at_limit: bool,
    /// The placeholders that the allocator is gathering for them, which a plan replaces.
    pub(crate) replaces: Vec<Holding>,
    /// What those hold or are promised.
    pub(crate) gives_up: Amounts,
}

/// Why nothing is killed for a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Declined {
    NoGround,
    Limit,
    NoVictims,
    Worn,
}

impl<'a> Claim<'a> {
    /// The request's claims, in the order in which they are tried. That of the highest role's guarantee is first, so
    /// that outsiders die before relatives do. There are none if room is on its way for all of its tasks. One that
    /// `is_worn` by evictions has only those that a guarantee covers in full.
    pub(crate) fn all_of(scene: &Scene<'a>, id: RequestId, is_worn: bool) -> Result<Vec<Self>, Declined> {
        let Some(wanted) = Self::wanted(scene, id) else { return Ok(Vec::new()) };
        let (cluster, role) = (scene.cluster, wanted.role);
        // For each resource, how many tasks fit between what a role is bound to consume and the amounts in `quota`.
        let within = |role: RoleId, quota: &[(ResourceId, i64)]| {
            let counts = quota.iter().filter(|entry| wanted.size[entry.0] > 0).map(|&(resource, amount)| {
                let bound_to = cluster[role].consumed[resource] + scene.promised.of(role, resource);
                ((amount - bound_to + wanted.gives_up[resource]) / wanted.size[resource], resource)
            });
            Vec::from_iter(counts)
        };
        let limits = cluster.path(role).flat_map(|(id, role)| within(id, &role.limit));
        let allowed = limits.fold(i64::from(wanted.tasks), |least, (count, _)| least.min(count));
        let least = if cluster[id].gang { wanted.tasks } else { 1 };
        let enough = |tasks: i64| u32::try_from(tasks).ok().filter(|&tasks| tasks >= least);

        let guarantees = Vec::from_iter(cluster.path(role).map(|(id, ancestor)| (id, within(id, &ancestor.guarantee))));
        let claim = |guaranteed, counts: &[(i64, ResourceId)], &(covered, resource): &(i64, ResourceId)| {
            let tasks = enough(covered.min(allowed))?;
            let exceeded = counts.iter().filter(|it| it.0 < tasks.into()).map(|it| it.1).collect();
            Some(Self { tasks, ground: Ground::Guarantee(guaranteed, resource), exceeded, ..wanted.clone() })
        };
        let in_full = guarantees.iter().rev().filter_map(|(id, counts)| claim(*id, counts, counts.iter().min()?));
        let mut claims = Vec::from_iter(in_full);
        // Having used up one guarantee must not weaken another.
        let in_part = guarantees.iter().rev().filter_map(|(id, counts)| claim(*id, counts, counts.iter().max()?));
        claims.extend(in_part.filter(|claim| !is_worn && !claim.exceeded.is_empty()));
        if !claims.is_empty() && !scene.loans().is_empty() {
            claims.extend(claims.clone().into_iter().map(|claim| Self { takes_straddlers: true, ..claim }));
        }
        if is_worn {
            return if claims.is_empty() { Err(Declined::Worn) } else { Ok(claims) };
        }
        for ground in scene.other_grounds(id) {
            match enough(allowed) {
                Some(tasks) => claims.push(Self { tasks, ground, ..wanted.clone() }),
                None if ground == Ground::Share => {}
                None => claims.push(Self { tasks: least, ground, is_at_limit: true, ..wanted.clone() }),
            }
        }
        let declined = if enough(allowed).is_some() { Declined::NoGround } else { Declined::Limit };
        if claims.is_empty() { Err(declined) } else { Ok(claims) }
    }

    /// Whether its ground is a guarantee that has enough of `resource` for the tasks.
    pub(crate) fn covers(&self, cluster: &Cluster, resource: ResourceId) -> bool {
        let Ground::Guarantee(role, _) = self.ground else { return false };
        self.size[resource] > 0 && cluster[role].guarantee_of(resource) > 0 && !self.exceeded.contains(&resource)
    }

    /// The tasks for which no room is on its way, with a ground that means nothing yet.
    fn wanted(scene: &Scene<'a>, id: RequestId) -> Option<Self> {
        let (cluster, request) = (scene.cluster, &scene.cluster[id]);
        let (role, size) = (cluster[request.account].role, &cluster[request.shape].size);
        let unfilled = || cluster.placeholders_of(id).filter(|(_, placeholder)| !placeholder.is_full);
        let is_funded = unfilled().all(|(id, _)| scene.is_funded(id));
        let is_replaced = match request.gang {
            true => !is_funded || unfilled().count() < request.waiting as usize,
            false => !is_funded && cluster.placeholders_of(id).all(|(_, it)| !it.preempts && !it.is_full),
        };
        let (mut replaces, mut gives_up) = (Vec::new(), Amounts::default());
        for (id, placeholder) in cluster.placeholders_of(id).filter(|_| is_replaced) {
            replaces.push(Holding::Placeholder(id));
            gives_up += &if scene.is_funded(id) { size.clone() } else { placeholder.lots.unreserved() };
        }
        let tasks = (request.waiting + replaces.len() as u32).saturating_sub(unfilled().count() as u32);
        let tasks = if request.gang { tasks } else { tasks.min(MOST_TASKS) };
        (tasks > 0).then_some(Self {
            request: id,
            role,
            size,
            tasks,
            ground: Ground::Share,
            exceeded: Vec::new(),
            takes_straddlers: false,
            is_at_limit: false,
            replaces,
            gives_up,
        })
    }
}

impl Declined {
    pub(crate) fn words(self) -> &'static str {
        match self {
            Self::NoGround => "it kills nothing for work beyond what a role is short of its guarantee",
            Self::Worn => "the job has been preempted so often that only a guarantee lets it preempt others",
            Self::Limit => "it kills nothing for work that would be over a limit",
            Self::NoVictims => "no tasks that it may kill would make room, without taking a role below its guarantee",
        }
    }
}
