//! Operations other than launches. One of Mesos's can be several of ours, to be applied in order.
//! `known` is as for [`read_claim`](super::read_claim).

use apportion_types::{Invalid, Operation, Quantity, Reservation, Resource, Resources, Role, Value};

use super::disk::{read_kind, write_kind};
use super::resources::{mount_of, read_existing, read_resource};
use super::value::write_scalar;
use super::{At, Form, each, read_resources, refuse, required, write_resource, write_resources};
use crate::v1;
use crate::v1::offer::operation::{self as wire, Type};

/// Reads any operation but a launch, as one or more steps that each make sense in themselves. `known` is
/// as for [`read_claim`](super::read_claim).
pub fn read_operation(operation: &v1::offer::Operation, known: &Resources) -> Result<Vec<Operation>, Invalid> {
    fn member<T>(
        name: &str,
        member: &Option<T>,
        read: impl FnOnce(&T) -> Result<Vec<Operation>, Invalid>,
    ) -> Result<Vec<Operation>, Invalid> {
        read(required(name, member)?).at(name)
    }
    match operation.r#type() {
        Type::Reserve => member("reserve", &operation.reserve, |it| read_reserve(&it.source, &it.resources)),
        Type::Unreserve => member("unreserve", &operation.unreserve, |it| read_unreserve(&it.resources)),
        Type::Create => member("create", &operation.create, |it| read_create(&it.volumes)),
        Type::Destroy => member("destroy", &operation.destroy, |it| read_destroy(&it.volumes, known)),
        Type::GrowVolume => {
            member("grow_volume", &operation.grow_volume, |it| read_grow(&it.volume, &it.addition, known))
        }
        Type::ShrinkVolume => {
            member("shrink_volume", &operation.shrink_volume, |it| read_shrink(&it.volume, &it.subtract, known))
        }
        Type::CreateDisk => member("create_disk", &operation.create_disk, read_create_disk),
        Type::DestroyDisk => member("destroy_disk", &operation.destroy_disk, |it| {
            Ok(vec![checked(Operation::DestroyDisk(read_resource(&it.source).at("source")?)).at("source")?])
        }),
        Type::Launch | Type::LaunchGroup => refuse("type", "a launch does not convert resources"),
        Type::Unknown => refuse("type", "it is missing or unknown"),
    }
}

/// RESERVE and RESERVE_RESOURCES. With a `source`, its reservations are undone as far as they differ from
/// those of `resources`, which are then made.
pub fn read_reserve(source: &[v1::Resource], resources: &[v1::Resource]) -> Result<Vec<Operation>, Invalid> {
    let to = read_resources("resources", resources)?;
    if source.is_empty() {
        return Ok(vec![checked(Operation::Reserve(to)).at("resources")?]);
    }
    let from = read_resources("source", source)?;
    let (old, new) = (only_stack(&from).at("source")?, only_stack(&to).at("resources")?);
    let common = old.iter().zip(new).take_while(|(old, new)| old == new).count();
    if cut_to(&from, common)? != cut_to(&to, common)? || old == new {
        return refuse("source", "it must differ from resources in its reservations, and in nothing else");
    }
    let undo = (common..old.len()).rev().map(|top| checked(Operation::Unreserve(cut_to(&from, top + 1)?)).at("source"));
    let make = (common..new.len()).map(|top| checked(Operation::Reserve(cut_to(&to, top + 1)?)).at("resources"));
    undo.chain(make).collect()
}

fn only_stack(resources: &Resources) -> Result<&[Reservation], Invalid> {
    let mut stacks = resources.iter().map(|entry| entry.terms.reservations.as_slice());
    let first = stacks.next().unwrap_or_default();
    if stacks.all(|stack| stack == first) {
        Ok(first)
    } else {
        Err(Invalid::new("all must have the same reservations"))
    }
}

fn cut_to(resources: &Resources, depth: usize) -> Result<Resources, Invalid> {
    let mut cut = Resources::default();
    for mut entry in resources.iter().cloned() {
        entry.terms.reservations.truncate(depth);
        cut.add(entry)?;
    }
    Ok(cut)
}

/// UNRESERVE and UNRESERVE_RESOURCES.
pub fn read_unreserve(resources: &[v1::Resource]) -> Result<Vec<Operation>, Invalid> {
    Ok(vec![checked(Operation::Unreserve(read_resources("resources", resources)?)).at("resources")?])
}

/// CREATE and CREATE_VOLUMES.
pub fn read_create(volumes: &[v1::Resource]) -> Result<Vec<Operation>, Invalid> {
    for_each_volume(volumes, |volume| {
        if mount_of(volume).is_some_and(|mount| mount.read_only) {
            return refuse("disk.volume.mode", "a volume cannot be created read-only");
        }
        read_resource(volume).map(Operation::CreateVolume)
    })
}

/// DESTROY and DESTROY_VOLUMES.
pub fn read_destroy(volumes: &[v1::Resource], known: &Resources) -> Result<Vec<Operation>, Invalid> {
    for_each_volume(volumes, |volume| read_existing(volume, known).map(Operation::DestroyVolume))
}

fn for_each_volume(
    volumes: &[v1::Resource],
    read: impl Fn(&v1::Resource) -> Result<Operation, Invalid>,
) -> Result<Vec<Operation>, Invalid> {
    if volumes.is_empty() {
        return refuse("volumes", "there are none");
    }
    each("volumes", volumes, |volume| checked(read(volume)?))
}

/// GROW_VOLUME.
pub fn read_grow(volume: &v1::Resource, addition: &v1::Resource, known: &Resources) -> Result<Vec<Operation>, Invalid> {
    let (volume, addition) = (read_existing(volume, known).at("volume")?, read_resource(addition).at("addition")?);
    let by = addition.value.quantity();
    if addition != disk_for(&volume, by) {
        return refuse("addition", "it must be disk with the volume's reservations and source");
    }
    Ok(vec![checked(Operation::GrowVolume(volume, by)).at("volume")?])
}

/// SHRINK_VOLUME.
pub fn read_shrink(
    volume: &v1::Resource,
    subtract: &v1::value::Scalar,
    known: &Resources,
) -> Result<Vec<Operation>, Invalid> {
    let (volume, by) = (read_existing(volume, known).at("volume")?, Quantity::from_f64(subtract.value).at("subtract")?);
    Ok(vec![checked(Operation::ShrinkVolume(volume, by)).at("volume")?])
}

fn read_create_disk(create: &wire::CreateDisk) -> Result<Vec<Operation>, Invalid> {
    let raw = read_resource(&create.source).at("source")?;
    let profile = raw.terms.source.as_ref().and_then(|source| source.profile.as_ref());
    if create.target_profile.as_ref().is_some_and(|target| Some(target) != profile) {
        return refuse("target_profile", "a disk keeps the profile of its source");
    }
    Ok(vec![checked(Operation::CreateDisk(raw, read_kind(create.target_type()).at("target_type")?))?])
}

fn checked(operation: Operation) -> Result<Operation, Invalid> {
    operation.conversion().map(|_| operation)
}

fn disk_for(volume: &Resource, amount: Quantity) -> Resource {
    let mut disk = volume.clone();
    (disk.terms.volume, disk.value) = (None, Value::Scalar(amount));
    disk
}

/// Writes an operation, with no id.
pub fn write_operation(operation: &Operation, form: Form, allocated_to: Option<&Role>) -> v1::offer::Operation {
    let one = |resource: &Resource| write_resource(resource, form, allocated_to);
    let all = |resources| write_resources(resources, form, allocated_to);
    let mut written = v1::offer::Operation::default();
    let kind = match operation {
        Operation::Reserve(resources) => {
            written.reserve = Some(wire::Reserve { source: Vec::new(), resources: all(resources) });
            Type::Reserve
        }
        Operation::Unreserve(resources) => {
            written.unreserve = Some(wire::Unreserve { resources: all(resources) });
            Type::Unreserve
        }
        Operation::CreateVolume(volume) => {
            written.create = Some(wire::Create { volumes: vec![one(volume)] });
            Type::Create
        }
        Operation::DestroyVolume(volume) => {
            written.destroy = Some(wire::Destroy { volumes: vec![one(volume)] });
            Type::Destroy
        }
        Operation::GrowVolume(volume, by) => {
            written.grow_volume = Some(wire::GrowVolume { volume: one(volume), addition: one(&disk_for(volume, *by)) });
            Type::GrowVolume
        }
        Operation::ShrinkVolume(volume, by) => {
            written.shrink_volume = Some(wire::ShrinkVolume { volume: one(volume), subtract: write_scalar(*by) });
            Type::ShrinkVolume
        }
        Operation::CreateDisk(raw, kind) => {
            let target_type = write_kind(*kind).into();
            written.create_disk = Some(wire::CreateDisk { source: one(raw), target_type, target_profile: None });
            Type::CreateDisk
        }
        Operation::DestroyDisk(disk) => {
            written.destroy_disk = Some(wire::DestroyDisk { source: one(disk) });
            Type::DestroyDisk
        }
        _ => Type::Unknown,
    };
    written.set_type(kind);
    written
}
