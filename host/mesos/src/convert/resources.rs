use std::collections::BTreeMap;

use apportion_types::{Invalid, Resource, Resources, Role, Terms};

use super::disk::{read_disk, write_disk};
use super::reservation::{Form, read_reservations, write_reservations};
use super::value::{read_value, write_value};
use super::{At, each, refuse};
use crate::v1;
use crate::v1::resource::{AllocationInfo, RevocableInfo};

/// What a task or an executor asks for.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Claim {
    /// With each volume as it was created.
    pub resources: Resources,
    /// The role in `allocation_info`, if any entry has one.
    pub role: Option<Role>,
    /// By volume id, how each is to appear.
    pub mounts: BTreeMap<String, Mount>,
}

/// How one task wants to see a volume.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mount {
    /// The `container_path`, for [`Command::volumes`](apportion_types::Command::volumes).
    pub path: String,
    /// Whether the mode is `RO`.
    pub read_only: bool,
}

/// Reads resources just as they are written, in any [`Form`]. `allocation_info` is not looked at.
pub fn read_resources(field: &str, list: &[v1::Resource]) -> Result<Resources, Invalid> {
    let mut resources = Resources::default();
    each(field, list, |entry| resources.add(read_resource(entry)?))?;
    Ok(resources)
}

/// Reads the resources of a task or an executor.
///
/// To Mesos a volume is the same whatever principal and path it is named with, and to [`Resources`] it
/// is not. So each volume takes those from its match in `known`, which should have the agent's volumes,
/// including any that earlier operations of the same call create.
pub fn read_claim(field: &str, list: &[v1::Resource], known: &Resources) -> Result<Claim, Invalid> {
    let mut claim = Claim::default();
    each(field, list, |entry| {
        if let Some(role) = entry.allocation_info.as_ref().and_then(|info| info.role.as_ref()) {
            let role: Role = role.parse().at("allocation_info.role")?;
            if let Some(other) = claim.role.replace(role.clone()).filter(|other| *other != role) {
                return refuse("allocation_info.role", format!("{role} cannot be mixed with {other}"));
            }
        }
        let resource = read_existing(entry, known)?;
        if let Some((volume, wish)) = resource.terms.volume.as_ref().zip(mount_of(entry))
            && claim.mounts.insert(volume.id.clone(), wish).is_some()
        {
            return refuse("disk.persistence.id", "it is repeated");
        }
        claim.resources.add(resource)
    })?;
    Ok(claim)
}

pub(super) fn mount_of(entry: &v1::Resource) -> Option<Mount> {
    let volume = entry.disk.as_ref()?.volume.as_ref()?;
    Some(Mount { path: volume.container_path.clone(), read_only: volume.mode() == v1::volume::Mode::Ro })
}

/// Reads a resource, and if it is one of the volumes in `known`, gives it as it was created.
pub(super) fn read_existing(entry: &v1::Resource, known: &Resources) -> Result<Resource, Invalid> {
    let read = read_resource(entry)?;
    let Some(volume) = &read.terms.volume else { return Ok(read) };
    let mut in_role =
        known.iter().filter(|other| other.reserved_for() == read.reserved_for()).map(|other| &other.terms);
    let created =
        in_role.find_map(|terms| terms.volume.as_ref().filter(|it| it.id == volume.id && it.shared == volume.shared));
    let mut terms = read.terms.clone();
    terms.volume = Some(created.unwrap_or(volume).clone());
    Ok(read.on(terms))
}

/// The rules that span fields are checked only when the result is added to [`Resources`].
pub(super) fn read_resource(entry: &v1::Resource) -> Result<Resource, Invalid> {
    let mut terms = Terms::default();
    terms.revocable = entry.revocable.is_some();
    terms.reservations = read_reservations(entry)?;
    read_disk(entry, &mut terms)?;
    Ok(Resource::new(&entry.name, read_value(entry)?).on(terms))
}

/// Writes resources, with `allocation_info` if they are `allocated_to` a role.
pub fn write_resources(resources: &Resources, form: Form, allocated_to: Option<&Role>) -> Vec<v1::Resource> {
    resources.iter().map(|resource| write_resource(resource, form, allocated_to)).collect()
}

/// Writes one entry as [`write_resources`] does.
pub fn write_resource(resource: &Resource, form: Form, allocated_to: Option<&Role>) -> v1::Resource {
    let mut written = write_value(&resource.value);
    written.name.clone_from(&resource.name);
    written.allocation_info = allocated_to.map(|role| AllocationInfo { role: Some(role.to_string()) });
    written.revocable = resource.terms.revocable.then_some(RevocableInfo {});
    write_reservations(&resource.terms.reservations, form, &mut written);
    write_disk(&resource.terms, &mut written);
    written
}
