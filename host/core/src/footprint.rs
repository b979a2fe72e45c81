//! How much memory the policies need for all that has been admitted.
//!
//! A policy that runs out of memory serves nobody, and runs out again after each restart. So work is refused while the
//! default policies can still carry it. The sizes here are upper estimates of theirs, which a test holds them to.

use std::iter::successors;

use apportion_types::Role;
use rustc_hash::FxHashSet;

use crate::{Cluster, Error};

const ROLE_BYTES: usize = 4 << 10;
const ACCOUNT_BYTES: usize = 1 << 10;
const REQUEST_BYTES: usize = 512;
const SHAPE_BYTES: usize = 1 << 10;
/// The rest is for agents, tasks and offers, which grow with the cluster and not at a user's will.
const PERCENT_FOR_ALL: usize = 50;
/// Those who have much are refused sooner, so that one of them cannot shut everybody else out.
const PERCENT_FOR_HEAVY_USERS: usize = 45;
const HEAVY_USE: usize = 100;

impl Cluster {
    /// Checks that there is room for a job, a request or a subscription in these roles. `in_use` is how many jobs,
    /// requests and roles its owner would then have.
    pub(crate) fn check_footprint<'a>(
        &self,
        roles: impl IntoIterator<Item = &'a Role>,
        in_use: usize,
    ) -> Result<(), Error> {
        let unknown = |role: &Role| {
            successors(Some(role.clone()), Role::parent).take_while(|role| self.roles.find(role).is_none())
        };
        let roles = self.roles.nodes.len() + FxHashSet::from_iter(roles.into_iter().flat_map(unknown)).len();
        // A job that is on hold has no request yet, but can get one at any time.
        let requests = self.requests.len().max(self.jobs.load.total());
        let (shapes, selectors) = (self.shapes.all.len(), self.selectors.all.len());
        let bytes = roles * ROLE_BYTES
            + self.accounts.len() * ACCOUNT_BYTES
            + requests * REQUEST_BYTES
            + shapes * SHAPE_BYTES
            + selectors * self.agents.len() / 8;

        let percent = if in_use > HEAVY_USE { PERCENT_FOR_HEAVY_USERS } else { PERCENT_FOR_ALL };
        if bytes <= self.config.policy_memory / 100 * percent {
            return Ok(());
        }
        Err(Error::Conflict(format!(
            "the policies have no memory for more, with {roles} roles and {requests} jobs and requests of {shapes} \
             kinds; use fewer roles or an array, wait for some to end, or raise sandbox.memory_mib"
        )))
    }
}
