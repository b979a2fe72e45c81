//! Weights and quota over time.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;
use std::str::FromStr;

use anyhow::{Context, Result};
use apportion_core::{Cluster, Config, Quota, Time};
use apportion_recording::RoleRules;
use apportion_types::{Quantities, Role};

use super::workload::Shape;

/// Rules that hold throughout a replay, in place of the trace's rules.
#[derive(Debug, Clone, Default, clap::Args)]
pub(super) struct RoleOptions {
    /// A role's weight, as in web=2; may be repeated
    #[arg(long, value_name = "ROLE=N", value_parser = for_role::<f64>, conflicts_with = "fill")]
    weight: Vec<(Role, f64)>,

    /// A role's guarantee, as in 'web=cpus:40;mem:4096'; may be repeated
    #[arg(long, value_name = "ROLE=TEXT", value_parser = for_role::<Quantities>, conflicts_with = "fill")]
    guarantee: Vec<(Role, Quantities)>,

    /// A role's limit, as in batch=gpus:8; may be repeated
    #[arg(long, value_name = "ROLE=TEXT", value_parser = for_role::<Quantities>, conflicts_with = "fill")]
    limit: Vec<(Role, Quantities)>,
}

fn for_role<T: FromStr<Err: ToString>>(text: &str) -> Result<(Role, T), String> {
    let (role, value) = text.rsplit_once('=').ok_or("write the role, then =, then the value")?;
    let role = role.trim().parse::<Role>().map_err(|error| error.to_string())?;
    Ok((role, value.trim().parse().map_err(|error: T::Err| error.to_string())?))
}

impl RoleOptions {
    pub(super) fn roles(&self) -> Vec<&Role> {
        let with_quota = self.guarantee.iter().chain(&self.limit).map(|(role, _)| role);
        let mut roles: Vec<_> = self.weight.iter().map(|(role, _)| role).chain(with_quota).collect();
        roles.sort_unstable();
        roles.dedup();
        roles
    }

    /// The resources that guarantees and limits name.
    pub(super) fn resources(&self) -> BTreeSet<&str> {
        self.guarantee.iter().chain(&self.limit).flat_map(|(_, amounts)| amounts.iter().map(|(name, _)| name)).collect()
    }

    fn overrule(&self, rules: &mut RoleRules) {
        fn set<T: Clone>(part: &mut T, role: &Role, given: &[(Role, T)]) {
            if let Some((_, value)) = given.iter().rfind(|(named, _)| named == role) {
                part.clone_from(value);
            }
        }
        set(&mut rules.weight, &rules.role, &self.weight);
        set(&mut rules.guarantee, &rules.role, &self.guarantee);
        set(&mut rules.limit, &rules.role, &self.limit);
    }
}

#[derive(Debug, Default)]
pub(crate) struct Roles {
    /// In order of time.
    pub(super) history: Vec<(Time, RoleRules)>,
}

impl Roles {
    /// Lays the options over the history, and fails if a master would refuse the result.
    pub(super) fn overrule(&mut self, options: &RoleOptions) -> Result<()> {
        let first = options.roles().into_iter().map(|role| (Time::default(), RoleRules::defaults(role.clone())));
        self.history.splice(..0, first);
        let mut cluster = Cluster::new(Config::default(), Time::default())?;
        self.history.iter_mut().for_each(|(_, rules)| options.overrule(rules));
        self.history.chunk_by(|(a, _), (b, _)| a == b).try_for_each(|changes| apply(&mut cluster, changes))
    }

    pub(super) fn final_limits(&self) -> Limits<'_> {
        Limits(self.history.iter().map(|(_, rules)| (&rules.role, &rules.limit)).collect())
    }
}

pub(super) struct Limits<'a>(BTreeMap<&'a Role, &'a Quantities>);

impl Limits<'_> {
    /// Whether the role and its ancestors may hold what it takes to start such a job.
    pub(super) fn allow(&self, role: &Role, shape: &Shape) -> bool {
        let limits = iter::successors(Some(role.clone()), Role::parent).filter_map(|role| self.0.get(&role));
        limits.flat_map(|limit| limit.iter()).all(|(resource, most)| {
            let each = shape.size.get(resource).unwrap_or_default().thousandths();
            each.saturating_mul(shape.tasks_at_once().into()) <= most.thousandths()
        })
    }
}

/// Makes changes as one, since a parent's quota and a child's may be valid only together. Quota is forced,
/// since the nodes that cover a guarantee may be yet to come.
pub(super) fn apply(cluster: &mut Cluster, changes: &[(Time, RoleRules)]) -> Result<()> {
    let latest: BTreeMap<_, _> = changes.iter().map(|(_, rules)| (&rules.role, rules)).collect();
    latest.keys().rev().try_for_each(|role| cluster.set_quota(role, &Quota::default(), true))?;
    latest.into_values().try_for_each(|RoleRules { role, weight, guarantee, limit }| {
        let quota = Quota { guarantee: guarantee.clone(), limit: limit.clone() };
        let applied = cluster.set_weight(role, *weight).and_then(|()| cluster.set_quota(role, &quota, true));
        applied.with_context(|| format!("role {role}"))
    })
}
