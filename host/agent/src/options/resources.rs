//! The resources that the flags give an agent, before any operation.

use std::collections::BTreeSet;
use std::path::Path;

use apportion_mesos::convert::FlagResources;
use apportion_types::{DISK, DiskKind, DiskSource, GPUS, Invalid, Quantity, Resource, Resources, Value, check_id};

use super::AgentOptions;
use crate::Error;
use crate::resources::detect;
use crate::resources::gpus::VisibleDevices;

pub(crate) fn configured(
    options: &AgentOptions,
    work_dir: &Path,
    visible: &VisibleDevices,
) -> Result<Resources, Error> {
    let detected = || detect::resources(work_dir, visible, options.sibling).map_err(Error::Detect);
    let mut resources = match (&options.resources, &options.listed_resources) {
        (Some(exact), _) => exact.clone(),
        (None, Some(listed)) if options.no_detect => listed.resources.clone(),
        (None, Some(listed)) => complete(listed, detected()?).map_err(|error| error.at("--resources"))?,
        (None, None) => detected()?,
    };
    check(&resources).map_err(|error| error.at("--resources"))?;
    if let Some(raw) = raw_capacity(options)? {
        resources.add(raw).map_err(|error| error.at("--storage-size"))?;
    }
    Ok(resources)
}

/// Adds what Mesos would, which leaves out GPUs.
fn complete(listed: &FlagResources, detected: Resources) -> Result<Resources, Invalid> {
    let mut resources = listed.resources.clone();
    let mut unnamed = detected.iter().filter(|entry| entry.name != GPUS && !listed.named.contains(&entry.name));
    unnamed.try_for_each(|entry| resources.add(entry.clone()))?;
    Ok(resources)
}

fn check(listed: &Resources) -> Result<(), Invalid> {
    if listed.is_empty() {
        return Err(Invalid::new("nothing is listed; leave the flag out to detect them"));
    }
    let mut disk_ids = BTreeSet::new();
    for entry in listed {
        let terms = &entry.terms;
        let cause = match terms.source.as_deref() {
            _ if terms.revocable => "is revocable; use --revocable",
            _ if terms.volume.is_some() => "is a volume, which only an operation can make",
            _ if terms.reservations.iter().any(|it| it.dynamic) => {
                "is dynamically reserved, which only an operation can do"
            }
            Some(source) if source.kind == DiskKind::Path && source.id.is_none() => continue,
            Some(source) if source.kind != DiskKind::Mount => "is not a mount disk; use --storage-size",
            Some(source) if !disk_ids.insert(&source.id) => "has the id of another disk",
            _ => continue,
        };
        return Err(Invalid::new(format!("{entry} {cause}")));
    }
    Ok(())
}

fn raw_capacity(options: &AgentOptions) -> Result<Option<Resource>, Invalid> {
    let size = match options.storage_size {
        None if options.storage_dir.is_some() => {
            return Err(Invalid::new("it needs --storage-size").at("--storage-dir"));
        }
        None => return Ok(None),
        Some(Quantity::ZERO) => return Err(Invalid::new("it must be more than 0").at("--storage-size")),
        Some(size) => size,
    };
    check_id(&options.storage_profile).map_err(|error| error.at("--storage-profile"))?;
    let mut source = DiskSource::new(DiskKind::Raw);
    source.profile = Some(options.storage_profile.clone());
    let mut raw = Resource::new(DISK, Value::Scalar(size));
    raw.terms.source = Some(Box::new(source));
    Ok(Some(raw))
}
