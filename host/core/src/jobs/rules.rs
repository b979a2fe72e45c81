//! What the operator allows jobs: how many, how urgent and how long.

use std::collections::BTreeMap;
use std::iter::successors;
use std::sync::Arc;
use std::time::Duration;

use apportion_types::Role;
use rustc_hash::FxHashMap;

use super::JobSpec;
use crate::Error;

const MAX_GRACE_UNDER_MAX_TIME: Duration = Duration::from_secs(300);

#[derive(Debug, Clone)]
pub struct JobRules {
    /// These three hold where `users` and `roles` say nothing.
    pub max_per_user: u32,
    pub max_per_role: u32,
    pub max_priority: i32,
    /// How much the commands and input files of one user's live jobs may take up.
    pub max_bytes_per_user: usize,
    pub users: BTreeMap<String, JobCaps>,
    /// Each holds for the role's whole subtree.
    pub roles: BTreeMap<Role, RoleJobRules>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct JobCaps {
    pub max_jobs: Option<u32>,
    pub max_priority: Option<i32>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct RoleJobRules {
    pub caps: JobCaps,
    /// The time limit of a job that has none, services aside.
    pub default_time: Option<Duration>,
    pub max_time: Option<Duration>,
}

/// How many live jobs each owner and each role's subtree has.
#[derive(Debug, Default)]
pub(crate) struct Load {
    /// With the size of their commands.
    by_owner: FxHashMap<Arc<str>, (u32, usize)>,
    by_role: FxHashMap<Role, u32>,
    total: usize,
}

fn path(role: &Role) -> impl Iterator<Item = Role> {
    successors(Some(role.clone()), Role::parent)
}

impl Default for JobRules {
    fn default() -> Self {
        let (max_per_user, max_per_role, max_priority) = (250_000, 500_000, 1_000_000);
        Self { max_per_user, max_per_role, max_priority, max_bytes_per_user: 1 << 30, ..Self::NONE }
    }
}

impl JobRules {
    /// For replaying what another system has admitted.
    pub const NONE: Self = Self {
        max_per_user: u32::MAX,
        max_per_role: u32::MAX,
        max_priority: i32::MAX,
        max_bytes_per_user: usize::MAX,
        users: BTreeMap::new(),
        roles: BTreeMap::new(),
    };

    /// A role's own rules, and then those above it.
    fn above<'a>(&'a self, role: &Role) -> impl Iterator<Item = (&'a Role, &'a RoleJobRules)> {
        path(role).take_while(|_| !self.roles.is_empty()).filter_map(|role| self.roles.get_key_value(&role))
    }

    fn max_time(&self, role: &Role) -> Option<(Duration, &Role)> {
        self.above(role).filter_map(|(role, rules)| Some((rules.max_time?, role))).min()
    }

    /// The time limit of a job that names none.
    pub(super) fn default_time(&self, job: &JobSpec) -> Option<Duration> {
        let default = self.above(&job.demand.role).find_map(|(_, rules)| rules.default_time).filter(|_| !job.service);
        default.into_iter().chain(self.max_time(&job.demand.role).map(|(max, _)| max)).min()
    }

    pub(super) fn check_time(&self, role: &Role, limit: Duration) -> Result<(), Error> {
        match self.max_time(role) {
            Some((max, role)) if limit > max => {
                let [limit, max] = [limit, max].map(|time| time.as_secs_f64());
                Err(Error::Invalid(format!(
                    "a time limit of {limit} s is more than the {max} s that role {role} allows"
                )))
            }
            _ => Ok(()),
        }
    }

    /// A task runs on through its grace period, which would otherwise be a way round its role's longest time.
    pub(super) fn check_grace(&self, job: &JobSpec) -> Result<(), Error> {
        match self.max_time(&job.demand.role).filter(|_| job.command.kill_grace > Some(MAX_GRACE_UNDER_MAX_TIME)) {
            Some((_, role)) => {
                let max = MAX_GRACE_UNDER_MAX_TIME.as_secs();
                Err(Error::Invalid(format!("role {role} has a longest time, so the kill grace can be at most {max} s")))
            }
            None => Ok(()),
        }
    }

    pub(super) fn check_priority(&self, job: &JobSpec, priority: i32) -> Result<(), Error> {
        let of_user = self.users.get(&*job.owner).and_then(|caps| Some((caps.max_priority?, None)));
        let of_roles = self.above(&job.demand.role).filter_map(|(role, it)| Some((it.caps.max_priority?, Some(role))));
        let cap = of_user.into_iter().chain(of_roles).min();
        let max = cap.map_or(self.max_priority, |(max, _)| max);
        if priority <= max {
            return Ok(());
        }
        let whose = match cap {
            Some((_, Some(role))) => format!("role {role}"),
            Some((_, None)) => job.owner.to_string(),
            None => "a job".to_owned(),
        };
        Err(Error::Invalid(format!("priority {priority} is more than the {max} that {whose} may have (max_priority)")))
    }

    /// Checks that there is room for one more live job.
    pub(super) fn check_load(&self, load: &Load, job: &JobSpec) -> Result<(), Error> {
        let refuse = |cause: String| Err(Error::Conflict(format!("{cause}; wait for some to end, or use an array")));
        let (owner, (jobs, bytes)) = (&job.owner, load.by_owner.get(&job.owner).copied().unwrap_or_default());
        let max = self.users.get(&**owner).and_then(|caps| caps.max_jobs).unwrap_or(self.max_per_user);
        if jobs >= max {
            return refuse(format!("{owner} has {jobs} live jobs, and the limit is {max}"));
        }
        if bytes + job.command.size() > self.max_bytes_per_user {
            let max = self.max_bytes_per_user >> 20;
            return refuse(format!("the commands and inputs of {owner}'s live jobs would pass the limit of {max} MiB"));
        }
        for role in path(&job.demand.role) {
            let max = self.roles.get(&role).and_then(|rules| rules.caps.max_jobs).unwrap_or(self.max_per_role);
            let jobs = load.by_role.get(&role).copied().unwrap_or(0);
            if jobs >= max {
                return refuse(format!("role {role} has {jobs} live jobs, and the limit is {max}"));
            }
        }
        Ok(())
    }
}

impl Load {
    pub(crate) fn total(&self) -> usize {
        self.total
    }

    pub(super) fn jobs_of(&self, owner: &str) -> usize {
        self.by_owner.get(owner).map_or(0, |&(jobs, _)| jobs as usize)
    }

    pub(super) fn add(&mut self, job: &JobSpec) {
        self.total += 1;
        let (jobs, bytes) = self.by_owner.entry(job.owner.clone()).or_default();
        (*jobs, *bytes) = (*jobs + 1, *bytes + job.command.size());
        path(&job.demand.role).for_each(|role| *self.by_role.entry(role).or_default() += 1);
    }

    pub(super) fn remove(&mut self, job: &JobSpec) {
        self.total -= 1;
        match self.by_owner.get_mut(&job.owner) {
            Some((jobs @ 2.., bytes)) => (*jobs, *bytes) = (*jobs - 1, *bytes - job.command.size()),
            _ => drop(self.by_owner.remove(&job.owner)),
        }
        for role in path(&job.demand.role) {
            match self.by_role.get_mut(&role) {
                Some(jobs @ 2..) => *jobs -= 1,
                _ => drop(self.by_role.remove(&role)),
            }
        }
    }
}
