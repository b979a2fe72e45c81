//! Which tasks run on borrowed room. A guarantee covers a role's tasks in the order in which they started.

use std::cmp::Reverse;

use apportion_plugin::{Cluster, ResourceId, RoleId, Task};
use rustc_hash::FxHashMap;

/// When a task started. That of all the members of a gang is the same.
type Start = (i64, u64);

fn start_of(task: &Task) -> Start {
    (task.launched_at, task.serial)
}

/// For each guarantee that its role is above, the start of the first task that it does not cover in full.
pub(crate) struct Loans(FxHashMap<(RoleId, ResourceId), Start>);

impl Loans {
    pub(crate) fn of(cluster: &Cluster) -> Self {
        let mut excess = FxHashMap::default();
        for (id, role) in cluster.roles().iter() {
            let over =
                role.guarantee.iter().map(|&(it, least)| ((id, it), role.consumed[it] - role.offered[it] - least));
            excess.extend(over.filter(|&(_, over)| over > 0));
        }
        let mut tasks = Vec::from_iter(cluster.tasks().iter().take_while(|_| !excess.is_empty()).map(|(_, task)| task));
        tasks.sort_unstable_by_key(|task| Reverse(start_of(task)));
        let mut firsts = FxHashMap::default();
        for task in tasks {
            for (id, role) in cluster.path(cluster[task.account].role) {
                for &(resource, _) in &role.guarantee {
                    if let Some(over) = excess.get_mut(&(id, resource)).filter(|over| **over > 0) {
                        *over -= task.lots.unreserved()[resource];
                        firsts.insert((id, resource), start_of(task));
                    }
                }
            }
        }
        Self(firsts)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether some of the task's `resource` is beyond the guarantee of `role`, which is its own or an ancestor.
    pub(crate) fn has(&self, task: &Task, role: RoleId, resource: ResourceId) -> bool {
        self.0.get(&(role, resource)).is_some_and(|&first| first <= start_of(task))
    }
}
