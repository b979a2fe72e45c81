//! A resource's `disk`, `shared` and `provider_id`.

use apportion_types::{DiskKind, DiskSource, Invalid, Terms, Volume};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::{At, refuse, required};
use crate::v1;
use crate::v1::resource::disk_info::{Persistence, Source, source};
use crate::v1::resource::{DiskInfo, SharedInfo};

/// The id of every agent's storage provider. Its disks are those with a profile.
pub const PROVIDER_ID: &str = "apportion-storage";

pub(super) fn read_disk(resource: &v1::Resource, terms: &mut Terms) -> Result<(), Invalid> {
    if let Some(disk) = &resource.disk {
        terms.source = disk.source.as_ref().map(read_source).transpose().at("disk.source")?.map(Box::new);
        terms.volume = read_volume(disk, resource.shared.is_some())?;
    }
    if resource.shared.is_some() && terms.volume.is_none() {
        return refuse("shared", "only a persistent volume can be shared");
    }
    if resource.provider_id.as_ref().is_some_and(|id| id.value != PROVIDER_ID || !is_provided(terms)) {
        return refuse("provider_id", format!("the only provider is {PROVIDER_ID}, and its disks have a profile"));
    }
    Ok(())
}

fn is_provided(terms: &Terms) -> bool {
    terms.source.as_ref().is_some_and(|source| source.profile.is_some())
}

fn read_volume(disk: &DiskInfo, shared: bool) -> Result<Option<Volume>, Invalid> {
    if disk.persistence.is_none() && disk.volume.is_none() {
        return Ok(None);
    }
    let persistence = required("disk.persistence", &disk.persistence)?;
    let mount = required("disk.volume", &disk.volume)?;
    if mount.host_path.is_some() || mount.image.is_some() || mount.source.is_some() {
        return refuse("disk.volume", "a persistent volume has no host_path, image or source");
    }
    let mut volume = Volume::new(&persistence.id, shared);
    volume.principal.clone_from(&persistence.principal);
    volume.path = Some(mount.container_path.clone());
    Ok(Some(volume))
}

fn read_source(source: &Source) -> Result<DiskSource, Invalid> {
    if source.vendor.is_some() || source.metadata.as_ref().is_some_and(|metadata| !metadata.labels.is_empty()) {
        return Err(Invalid::new("no disk here has a vendor or metadata"));
    }
    let mut read = DiskSource::new(read_kind(source.r#type()).at("type")?);
    read.root = match (read.kind, &source.path, &source.mount) {
        (_, None, None) => None,
        (DiskKind::Path, Some(path), None) => path.root.clone(),
        (DiskKind::Mount, None, Some(mount)) => mount.root.clone(),
        _ => return refuse("type", "path goes only with PATH, and mount only with MOUNT"),
    };
    read.id = source.id.clone().or_else(|| implied_id(&read));
    read.profile.clone_from(&source.profile);
    Ok(read)
}

/// Mesos knows a mount disk from an agent's flags by its root alone, and we need an id for it.
fn implied_id(source: &DiskSource) -> Option<String> {
    const UNFIT_FOR_ID: &AsciiSet = &CONTROLS.add(b'%').add(b'/').add(b'\\');
    let root = source.root.as_ref().filter(|_| source.kind == DiskKind::Mount)?;
    Some(utf8_percent_encode(root, UNFIT_FOR_ID).to_string())
}

pub(super) fn read_kind(kind: source::Type) -> Result<DiskKind, Invalid> {
    match kind {
        source::Type::Path => Ok(DiskKind::Path),
        source::Type::Mount => Ok(DiskKind::Mount),
        source::Type::Block => Ok(DiskKind::Block),
        source::Type::Raw => Ok(DiskKind::Raw),
        source::Type::Unknown => Err(Invalid::new("it must be PATH, MOUNT, BLOCK or RAW")),
    }
}

pub(super) fn write_kind(kind: DiskKind) -> source::Type {
    match kind {
        DiskKind::Path => source::Type::Path,
        DiskKind::Mount => source::Type::Mount,
        DiskKind::Block => source::Type::Block,
        DiskKind::Raw => source::Type::Raw,
        _ => source::Type::Unknown,
    }
}

pub(super) fn write_disk(terms: &Terms, resource: &mut v1::Resource) {
    let volume = terms.volume.as_ref();
    resource.shared = terms.is_shared().then_some(SharedInfo {});
    resource.provider_id = is_provided(terms).then(|| v1::ResourceProviderId { value: PROVIDER_ID.to_owned() });
    resource.disk = (!terms.is_general()).then(|| DiskInfo {
        source: terms.source.as_deref().map(write_source),
        persistence: volume.map(|volume| Persistence { id: volume.id.clone(), principal: volume.principal.clone() }),
        volume: volume.map(|volume| v1::Volume {
            mode: v1::volume::Mode::Rw.into(),
            container_path: volume.path.as_ref().unwrap_or(&volume.id).clone(),
            ..Default::default()
        }),
    });
}

fn write_source(disk: &DiskSource) -> Source {
    Source {
        r#type: write_kind(disk.kind).into(),
        path: (disk.kind == DiskKind::Path).then(|| source::Path { root: disk.root.clone() }),
        mount: (disk.kind == DiskKind::Mount).then(|| source::Mount { root: disk.root.clone() }),
        id: disk.id.clone().filter(|_| disk.id != implied_id(disk)),
        profile: disk.profile.clone(),
        ..Default::default()
    }
}
