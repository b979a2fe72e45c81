//! Which requests a grant has passed, and so may have room kept beside the first.

use apportion_plugin::{Cluster, NodeId, RequestId, RoleId, Round, Turn, Want};

use crate::order::Lane;
use crate::{Fairshare, Key, queue_of};

/// Where a grant stood in the order.
#[derive(Clone, Copy)]
pub(crate) struct Grant {
    pub(crate) leaf: NodeId,
    pub(crate) is_owed: bool,
    pub(crate) role: RoleId,
    /// That of the request, if it was one.
    pub(crate) key: Option<Key>,
}

impl Fairshare {
    /// Call it before the grant moves its leaf in the order.
    #[inline]
    pub(crate) fn note_grant(&mut self, round: &mut Round<'_>, grant: Grant) {
        while self.backfilling.has_further_turn(round)
            && let Some(((leaf, is_owed), id)) = self.first_passed(round, grant)
        {
            self.backfilling.note_passed(round, id);
            self.review_blocked(leaf, is_owed);
        }
    }

    /// Lists a user's leaf for what its requests lack, among those that may have a further turn.
    pub(crate) fn review_blocked(&mut self, leaf: NodeId, is_owed: bool) {
        let wants = || self.backfilling.backlog.wants(queue_of(leaf), Turn::Further);
        self.order.list(leaf, Lane::Blocked, wants().any(Want::is_common), is_owed);
        self.order.list(leaf, Lane::Limited, !wants().all(Want::is_common), is_owed);
    }

    /// The first request that the grant has passed, with its leaf.
    fn first_passed(&self, cluster: &Cluster, grant: Grant) -> Option<((NodeId, bool), RequestId)> {
        let backlog = &self.backfilling.backlog;
        let passed = |first: (NodeId, bool), counts: &dyn Fn(Want) -> bool| {
            let (id, _) = backlog.first_blocked(queue_of(first.0), Turn::Further, counts)?;
            let is_passed = match first.0 == grant.leaf {
                true => backlog.key_of(id) < grant.key,
                false => self.order.precedes(first, (grant.leaf, grant.is_owed)),
            };
            is_passed.then_some((first, id))
        };
        self.order.first([Lane::Blocked]).and_then(|first| passed(first, &Want::is_common)).or_else(|| {
            let mut limited = cluster.path(grant.role).filter(|(_, role)| !role.limit.is_empty());
            limited.find_map(|(role, _)| {
                passed(self.order.first_within(role, Lane::Limited)?, &|want| want == Want::Limit(role))
            })
        })
    }
}
