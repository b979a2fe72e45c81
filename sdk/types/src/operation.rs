//! Changes to the terms of an agent's resources. The master and the agent work them out with this same code.

use std::fmt;

use crate::{DISK, DiskKind, DiskSource, Invalid, Quantity, Resource, Resources, Value};

/// A change to the terms of some resources on one agent.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// Adds a dynamic reservation. The resources are given as they are to be, with it on top.
    Reserve(Resources),
    /// Removes the top reservation, which must be dynamic. The resources are given as they are now.
    Unreserve(Resources),
    /// Makes reserved disk into a volume, which is given as it is to be.
    CreateVolume(Resource),
    /// Deletes a volume and its data. The disk stays reserved.
    DestroyVolume(Resource),
    /// Adds disk with the same reservations to a volume.
    GrowVolume(Resource, Quantity),
    /// Gives some of a volume's disk back.
    ShrinkVolume(Resource, Quantity),
    /// Has the agent's storage provider make raw capacity into a mount or block disk. It takes time.
    CreateDisk(Resource, DiskKind),
    /// Has the provider delete a disk and its data, which leaves raw capacity. It takes time.
    DestroyDisk(Resource),
}

/// What an [`Operation`] takes and what it gives.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Conversion {
    /// What it takes.
    pub consumed: Resources,
    /// What it gives, or `None` if that is known only once the provider has answered.
    pub produced: Option<Resources>,
}

/// Where an operation is in its life.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OperationState {
    /// Its agent has not finished it.
    Pending,
    /// It has been carried out.
    Finished,
    /// It was tried, and did not work.
    Failed,
    /// It was invalid, and trying it again will not help.
    Error,
    /// It was never tried, because its offer was no longer good or it did not reach its agent.
    Dropped,
    /// An operator has said that its agent is gone for good.
    Gone,
    /// Its agent is unreachable, and may yet come back with the outcome.
    Unreachable,
    /// The master knows no such operation.
    Unknown,
}

impl OperationState {
    /// Whether the operation has ended for good.
    pub fn is_terminal(self) -> bool {
        !matches!(self, Self::Pending | Self::Unreachable | Self::Unknown)
    }
}

impl fmt::Display for OperationState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl Operation {
    /// Checks the operation in itself, and works out its effect.
    pub fn conversion(&self) -> Result<Conversion, Invalid> {
        let (consumed, produced) = match self {
            Self::Reserve(reserved) => (without_top_reservation(reserved)?, Some(reserved.clone())),
            Self::Unreserve(reserved) => (reserved.clone(), Some(without_top_reservation(reserved)?)),
            Self::CreateVolume(volume) => (all([disk_under(volume)?])?, Some(all([volume.clone()])?)),
            Self::DestroyVolume(volume) => (all([volume.clone()])?, Some(all([disk_under(volume)?])?)),
            Self::GrowVolume(volume, by) => {
                let (more, size) = (resizing_disk(volume, *by)?, volume.value.quantity().checked_add(*by));
                let size = size.ok_or_else(|| Invalid::new("the volume would be larger than the largest amount"))?;
                (all([volume.clone(), more])?, Some(all([sized(volume, size)])?))
            }
            Self::ShrinkVolume(volume, by) => {
                let (less, size) = (resizing_disk(volume, *by)?, volume.value.quantity());
                if *by >= size {
                    return Err(Invalid::new(format!("a volume of {size} cannot shrink by {by}")));
                }
                (all([volume.clone()])?, Some(all([sized(volume, size.saturating_sub(*by)), less])?))
            }
            Self::CreateDisk(_, DiskKind::Raw | DiskKind::Path) => {
                return Err(Invalid::new("a new disk is a mount or a block disk"));
            }
            Self::CreateDisk(raw, _) if source_of(raw)?.kind == DiskKind::Raw => (all([raw.clone()])?, None),
            Self::CreateDisk(other, _) => return Err(Invalid::new(format!("{other} is not raw capacity"))),
            Self::DestroyDisk(disk) if source_of(disk)?.id.is_some() => (all([disk.clone()])?, None),
            Self::DestroyDisk(other) => return Err(Invalid::new(format!("{other} is not a disk with an id"))),
        };
        if consumed.is_empty() {
            return Err(Invalid::new("the operation names no resources"));
        }
        Ok(Conversion { consumed, produced })
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reserve(resources) => write!(f, "reserve {resources}"),
            Self::Unreserve(resources) => write!(f, "unreserve {resources}"),
            Self::CreateVolume(volume) => write!(f, "create {volume}"),
            Self::DestroyVolume(it) | Self::DestroyDisk(it) => write!(f, "destroy {it}"),
            Self::GrowVolume(volume, by) => write!(f, "grow {volume} by {by}"),
            Self::ShrinkVolume(volume, by) => write!(f, "shrink {volume} by {by}"),
            Self::CreateDisk(raw, kind) => write!(f, "create a {kind} disk from {raw}"),
        }
    }
}

impl Resources {
    /// These resources with `consumed` replaced by `produced`. The error says what is missing, or
    /// which id is taken.
    pub fn convert(&self, consumed: &Self, produced: &Self) -> Result<Self, Invalid> {
        let mut converted =
            self.checked_sub(consumed).ok_or_else(|| Invalid::new(format!("{consumed} is not there")))?;
        for entry in produced {
            if let Some(volume) = &entry.terms.volume
                && let Some(other) = converted.iter().find(|other| {
                    other.terms.volume.as_ref().is_some_and(|it| it.id == volume.id)
                        && other.reserved_for() == entry.reserved_for()
                })
            {
                return Err(Invalid::new(format!("the volume's id is taken by {other}")));
            }
            converted.add(entry.clone())?;
        }
        Ok(converted)
    }
}

fn all(entries: impl IntoIterator<Item = Resource>) -> Result<Resources, Invalid> {
    let mut resources = Resources::default();
    entries.into_iter().try_for_each(|entry| resources.add(entry))?;
    Ok(resources)
}

fn without_top_reservation(reserved: &Resources) -> Result<Resources, Invalid> {
    let strip = |entry: &Resource| {
        let mut stripped = entry.clone();
        match stripped.terms.reservations.pop() {
            _ if entry.terms.volume.is_some() => Err(Invalid::new(format!("{entry} is a volume; destroy it first"))),
            Some(top) if top.dynamic => Ok(stripped),
            _ => Err(Invalid::new(format!("{entry} has no dynamic reservation on top"))),
        }
    };
    all(reserved.iter().map(strip).collect::<Result<Vec<_>, _>>()?)
}

fn disk_under(volume: &Resource) -> Result<Resource, Invalid> {
    let mut disk = volume.clone();
    disk.terms.volume.take().ok_or_else(|| Invalid::new(format!("{volume} is not a volume")))?;
    Ok(disk)
}

fn resizing_disk(volume: &Resource, amount: Quantity) -> Result<Resource, Invalid> {
    let disk = disk_under(volume)?;
    if volume.terms.is_shared() || disk.terms.is_indivisible() {
        return Err(Invalid::new("a volume that is shared, or fills a mount disk, cannot change its size"));
    }
    if amount == Quantity::ZERO {
        return Err(Invalid::new("a volume's size must change by more than 0"));
    }
    Ok(sized(&disk, amount))
}

fn sized(disk: &Resource, size: Quantity) -> Resource {
    Resource::new(DISK, Value::Scalar(size)).on(disk.terms.clone())
}

fn source_of(disk: &Resource) -> Result<&DiskSource, Invalid> {
    if disk.terms.volume.is_some() {
        return Err(Invalid::new(format!("{disk} is a volume; destroy that first")));
    }
    disk.terms.source.as_deref().ok_or_else(|| Invalid::new(format!("{disk} is not from a storage provider")))
}
