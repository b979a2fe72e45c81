use apportion_types::{
    DiskSource, Invalid, Operation, Quantity, Ranges, Reservation, Resource, Resources, Terms, Value, Volume,
};

use super::{read_disk_kind, write_disk_kind};
use crate::v1;
use crate::v1::operation::{CreateDisk, Kind, Resize, ResourceList};

pub fn read_resources(resources: &[v1::Resource]) -> Result<Resources, Invalid> {
    let mut checked = Resources::default();
    for (index, resource) in resources.iter().enumerate() {
        read_resource(resource)
            .and_then(|resource| checked.add(resource))
            .map_err(|error| error.at(format_args!("resources[{index}]")))?;
    }
    Ok(checked)
}

fn read_resource(resource: &v1::Resource) -> Result<Resource, Invalid> {
    let value = match &resource.value {
        Some(v1::resource::Value::Scalar(amount)) => Value::Scalar(Quantity::from_f64(*amount)?),
        Some(v1::resource::Value::Ranges(ranges)) => {
            Value::Ranges(Ranges::new(ranges.ranges.iter().map(|range| (range.begin, range.end)))?)
        }
        Some(v1::resource::Value::Set(set)) => Value::Set(set.items.iter().cloned().collect()),
        None => return Err(Invalid::new("it has no scalar, ranges or set")),
    };
    let mut terms = Terms::default();
    terms.revocable = resource.revocable;
    terms.reservations = resource.reservations.iter().map(read_reservation).collect::<Result<_, _>>()?;
    terms.source = resource.source.as_ref().map(read_source).transpose()?.map(Box::new);
    terms.volume = resource.volume.as_ref().map(read_volume);
    Ok(Resource::new(&resource.name, value).on(terms))
}

fn read_reservation(reservation: &v1::Reservation) -> Result<Reservation, Invalid> {
    let mut read = Reservation::fixed(reservation.role.parse()?);
    read.dynamic = reservation.dynamic;
    read.principal.clone_from(&reservation.principal);
    read.labels.clone_from(&reservation.labels);
    read.bare_labels = reservation.bare_labels.iter().cloned().collect();
    Ok(read)
}

fn read_source(source: &v1::DiskSource) -> Result<DiskSource, Invalid> {
    let mut read = DiskSource::new(read_disk_kind(source.kind)?);
    read.id.clone_from(&source.id);
    read.profile.clone_from(&source.profile);
    read.root.clone_from(&source.root);
    Ok(read)
}

fn read_volume(volume: &v1::Volume) -> Volume {
    let mut read = Volume::new(&volume.id, volume.shared);
    read.principal.clone_from(&volume.principal);
    read.path.clone_from(&volume.path);
    read
}

pub fn write_resources(resources: &Resources) -> Vec<v1::Resource> {
    resources.iter().map(write_resource).collect()
}

fn write_resource(Resource { name, terms, value, .. }: &Resource) -> v1::Resource {
    let reservation = |it: &Reservation| v1::Reservation {
        role: it.role.to_string(),
        dynamic: it.dynamic,
        principal: it.principal.clone(),
        labels: it.labels.clone(),
        bare_labels: it.bare_labels.iter().cloned().collect(),
    };
    let source = |it: &DiskSource| v1::DiskSource {
        kind: write_disk_kind(it.kind),
        id: it.id.clone(),
        profile: it.profile.clone(),
        root: it.root.clone(),
    };
    let volume = |it: &Volume| v1::Volume {
        id: it.id.clone(),
        shared: it.shared,
        principal: it.principal.clone(),
        path: it.path.clone(),
    };
    v1::Resource {
        name: name.clone(),
        reservations: terms.reservations.iter().map(reservation).collect(),
        revocable: terms.revocable,
        source: terms.source.as_deref().map(source),
        volume: terms.volume.as_ref().map(volume),
        value: Some(match value {
            Value::Scalar(amount) => v1::resource::Value::Scalar(amount.to_f64()),
            Value::Ranges(ranges) => v1::resource::Value::Ranges(v1::Ranges {
                ranges: ranges.intervals().iter().map(|&(begin, end)| v1::Range { begin, end }).collect(),
            }),
            Value::Set(items) => v1::resource::Value::Set(v1::Set { items: items.iter().cloned().collect() }),
        }),
    }
}

/// Checks the operation's form. [`Operation::conversion`] checks its sense.
pub fn read_operation(operation: Option<&v1::Operation>) -> Result<Operation, Invalid> {
    let one = |resource: Option<&v1::Resource>| {
        let checked = read_resources(resource.map_or(&[], std::slice::from_ref))?;
        checked.iter().next().cloned().ok_or_else(|| Invalid::new("the operation names no resources"))
    };
    let by = |resize: &Resize| Quantity::from_f64(resize.by).map_err(|error| error.at("by"));
    Ok(match operation.and_then(|operation| operation.kind.as_ref()) {
        Some(Kind::Reserve(list)) => Operation::Reserve(read_resources(&list.resources)?),
        Some(Kind::Unreserve(list)) => Operation::Unreserve(read_resources(&list.resources)?),
        Some(Kind::CreateVolume(volume)) => Operation::CreateVolume(one(Some(volume))?),
        Some(Kind::DestroyVolume(volume)) => Operation::DestroyVolume(one(Some(volume))?),
        Some(Kind::GrowVolume(resize)) => Operation::GrowVolume(one(resize.volume.as_ref())?, by(resize)?),
        Some(Kind::ShrinkVolume(resize)) => Operation::ShrinkVolume(one(resize.volume.as_ref())?, by(resize)?),
        Some(Kind::CreateDisk(create)) => {
            Operation::CreateDisk(one(create.raw.as_ref())?, read_disk_kind(create.kind)?)
        }
        Some(Kind::DestroyDisk(disk)) => Operation::DestroyDisk(one(Some(disk))?),
        None => return Err(Invalid::new("the operation is of no known kind")),
    })
}

pub fn write_operation(operation: &Operation) -> v1::Operation {
    let list = |resources| ResourceList { resources: write_resources(resources) };
    let resize = |volume, by: &Quantity| Resize { volume: Some(write_resource(volume)), by: by.to_f64() };
    let kind = match operation {
        Operation::Reserve(resources) => Kind::Reserve(list(resources)),
        Operation::Unreserve(resources) => Kind::Unreserve(list(resources)),
        Operation::CreateVolume(volume) => Kind::CreateVolume(write_resource(volume)),
        Operation::DestroyVolume(volume) => Kind::DestroyVolume(write_resource(volume)),
        Operation::GrowVolume(volume, by) => Kind::GrowVolume(resize(volume, by)),
        Operation::ShrinkVolume(volume, by) => Kind::ShrinkVolume(resize(volume, by)),
        Operation::CreateDisk(raw, kind) => {
            Kind::CreateDisk(CreateDisk { raw: Some(write_resource(raw)), kind: write_disk_kind(*kind) })
        }
        Operation::DestroyDisk(disk) => Kind::DestroyDisk(write_resource(disk)),
        _ => return v1::Operation::default(),
    };
    v1::Operation { kind: Some(kind) }
}

#[cfg(test)]
mod tests {
    use apportion_types::DiskKind;

    use super::*;

    #[test]
    fn resources_survive_the_wire() {
        let text = "cpus:0.1;cpus[revocable]:1;mem(a/b):1099511627775.999;ports:[1-2,9-9];zones:{a};\
                    disk(a dynamic label.k)[path root=/mnt volume=w principal=p at=data]:5;\
                    disk(a)(a/b dynamic principal=p label.k=v)[mount=m profile=fast volume=v shared]:5";
        let resources: Resources = text.parse().unwrap();
        assert_eq!(read_resources(&write_resources(&resources)), Ok(resources));
    }

    #[test]
    fn operations_survive_the_wire() {
        use Operation::*;
        let all: Resources = "disk(a dynamic)[volume=v]:5".parse().unwrap();
        let one = || all.iter().next().unwrap().clone();
        for operation in [
            Reserve(all.clone()),
            Unreserve(all.clone()),
            CreateVolume(one()),
            DestroyVolume(one()),
            GrowVolume(one(), Quantity::ONE),
            ShrinkVolume(one(), Quantity::ONE),
            CreateDisk(one(), DiskKind::Block),
            DestroyDisk(one()),
        ] {
            assert_eq!(read_operation(Some(&write_operation(&operation))), Ok(operation));
        }
    }

    #[test]
    fn a_bad_resource_is_named_by_its_position() {
        let mut resources = write_resources(&"cpus:1;mem:1".parse().unwrap());
        resources[1].value = Some(v1::resource::Value::Scalar(f64::NAN));
        let error = read_resources(&resources).unwrap_err();
        assert_eq!(error.to_string(), "resources[1]: NaN is not a finite number");
    }
}
