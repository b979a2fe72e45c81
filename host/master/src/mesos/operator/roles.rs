//! Roles and their weights.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use apportion_core::{Error as Refused, Quota, RoleInfo};
use apportion_mesos::http::Error;
use apportion_mesos::v1;
use apportion_mesos::v1::framework_info::capability::Type;
use apportion_mesos::v1::master::response::GetRoles;
use apportion_types::{Invalid, Quantities, Quantity, Resource, Role, Value};
use axum::http::StatusCode;
use tracing::info;

use super::bad_request;
use super::quota::{as_resources, read_role};
use crate::driver::Driver;
use crate::mesos::Api;
use crate::mesos::describe::framework_id;
use crate::mesos::snapshot::{Snapshot, Statuses};

const DEFAULT_WEIGHT: f64 = 1.0;

/// The amounts cover the role's whole subtree, and are of scalars that are not revocable.
#[derive(Default)]
pub(crate) struct Standing {
    pub(crate) weight: f64,
    pub(crate) quota: Quota,
    pub(crate) frameworks: BTreeSet<String>,
    pub(crate) allocated: Sum,
    pub(crate) offered: Sum,
    pub(crate) reserved: Sum,
    /// What counts against the quota: reservations, and whatever else is in use.
    pub(crate) consumed: Sum,
}

#[derive(Default)]
pub(crate) struct Sum(Vec<(String, Quantity)>);

impl Sum {
    pub(crate) fn total(&self) -> Quantities {
        self.0.iter().cloned().collect()
    }
}

impl Standing {
    pub(crate) fn allocated_or_offered(&self) -> Quantities {
        self.allocated.0.iter().chain(&self.offered.0).cloned().collect()
    }
}

pub(crate) type Standings = BTreeMap<Role, Standing>;

pub(crate) async fn view<U: Send + 'static>(
    api: &Api,
    write: impl FnOnce(&Standings) -> U + Send + 'static,
) -> Result<U, Error> {
    let take = |driver: &Driver| (driver.cluster.roles(), driver.mesos_snapshot(Statuses::Omitted));
    api.view(take, |(roles, taken)| write(&standings(roles, &taken.sort()))).await
}

fn standings(roles: Vec<RoleInfo>, snapshot: &Snapshot) -> Standings {
    let blank = |RoleInfo { name, weight, quota, .. }| (name, Standing { weight, quota, ..Standing::default() });
    let mut roles: Standings = roles.into_iter().map(blank).collect();
    for entry in snapshot.agents.iter().flat_map(|agent| &agent.info.total) {
        if let Some(role) = entry.reserved_for() {
            charge(&mut roles, role, entry, |it| &mut it.reserved);
            charge(&mut roles, role, entry, |it| &mut it.consumed);
        }
    }
    for tenant in snapshot.all_frameworks() {
        for (role, entry) in tenant.launches().flat_map(|it| it.resources.iter().map(|entry| (&it.role, entry))) {
            charge(&mut roles, role, entry, |it| &mut it.allocated);
            if entry.reserved_for().is_none() {
                charge(&mut roles, role, entry, |it| &mut it.consumed);
            }
        }
        for offer in &tenant.offers {
            offer.resources.iter().for_each(|entry| charge(&mut roles, &offer.role, entry, |it| &mut it.offered));
        }
    }
    for tenant in snapshot.frameworks() {
        let info = &tenant.framework.info;
        let only = (!tenant.framework.capabilities().has(Type::MultiRole)).then(|| info.role());
        let subscribed = info.roles.iter().map(String::as_str).chain(only).filter_map(|name| name.parse().ok());
        for role in subscribed.chain(tenant.launches().map(|launch| launch.role.clone())) {
            roles.entry(role).and_modify(|standing| standing.frameworks.extend([tenant.id().to_owned()]));
        }
    }
    roles
}

fn charge(roles: &mut Standings, role: &Role, entry: &Resource, sum: fn(&mut Standing) -> &mut Sum) {
    let (Value::Scalar(amount), false) = (&entry.value, entry.terms.revocable) else { return };
    for role in successors(Some(role.clone()), Role::parent) {
        roles.entry(role).and_modify(|standing| sum(standing).0.push((entry.name.clone(), *amount)));
    }
}

pub(super) fn listing(roles: &Standings) -> GetRoles {
    let write = |(name, role): (&Role, &Standing)| v1::Role {
        name: name.to_string(),
        weight: role.weight,
        frameworks: role.frameworks.iter().map(|id| framework_id(id)).collect(),
        resources: as_resources(&role.allocated_or_offered()),
    };
    GetRoles { roles: roles.iter().map(write).collect() }
}

pub(crate) async fn weights(api: &Api) -> Result<Vec<v1::WeightInfo>, Error> {
    let roles = api.driver.look(|driver| driver.cluster.roles()).await?;
    let weighted = roles.into_iter().filter(|role| role.weight != DEFAULT_WEIGHT);
    Ok(weighted.map(|role| v1::WeightInfo { weight: role.weight, role: Some(role.name.to_string()) }).collect())
}

pub(crate) async fn update_weights(api: &Api, listed: &[v1::WeightInfo]) -> Result<StatusCode, Error> {
    let read = |(index, info): (usize, &v1::WeightInfo)| {
        let role = read_role(info.role().trim()).map_err(|error| error.at(format_args!("weight_infos[{index}]")))?;
        Ok((role, info.weight))
    };
    let weights: Vec<_> = listed.iter().enumerate().map(read).collect::<Result<_, Invalid>>()?;
    api.driver.ask(move |driver| set_weights(driver, &weights)).await?.map_err(bad_request)?;
    Ok(StatusCode::OK)
}

/// Sets all or none.
fn set_weights(driver: &mut Driver, weights: &[(Role, f64)]) -> Result<(), Refused> {
    let former: BTreeMap<_, _> = driver.cluster.roles().into_iter().map(|role| (role.name, role.weight)).collect();
    for (index, (role, weight)) in weights.iter().enumerate() {
        if let Err(error) = driver.cluster.set_weight(role, *weight) {
            for (role, _) in &weights[..index] {
                driver.cluster.set_weight(role, former.get(role).copied().unwrap_or(DEFAULT_WEIGHT))?;
            }
            return Err(Refused::Invalid(format!("weight_infos[{index}].weight: {error}")));
        }
    }
    weights.iter().for_each(|(role, weight)| info!(role = role.as_str(), weight, "weight set"));
    weights.iter().for_each(|(role, _)| driver.record_role(role));
    Ok(())
}
