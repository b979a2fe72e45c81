//! What sets one part of a resource apart from the rest of it.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Invalid, Role, check_id, check_label};

const MAX_LABELS: usize = 64;

/// Everything about a resource but its name and amount. Only entries with equal terms add up. The
/// default is an ordinary unreserved resource.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Terms {
    /// Whether it is spare capacity, which its agent may withdraw at any time.
    pub revocable: bool,
    /// From the bottom up. Each one refines the one before for a descendant of its role.
    pub reservations: Vec<Reservation>,
    /// For `disk` that is not on the agent's own file system.
    pub source: Option<Box<DiskSource>>,
    /// For `disk` that has been made into a volume.
    pub volume: Option<Volume>,
}

/// Keeps a resource for a role's subtree.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Reservation {
    /// Any role but `*`.
    pub role: Role,
    /// Whether an operation made it, and so can undo it. A static one comes from the agent's flags.
    pub dynamic: bool,
    /// Who made a dynamic one, if they said.
    pub principal: Option<String>,
    /// Whatever helps the maker of a dynamic one to recognise it.
    pub labels: BTreeMap<String, String>,
    /// Labels that have no value, which differs from having an empty one.
    pub bare_labels: BTreeSet<String>,
}

/// Where a disk comes from.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct DiskSource {
    /// What form it has.
    pub kind: DiskKind,
    /// Names one disk, which is then used whole or not at all. Mount and block disks have one.
    pub id: Option<String>,
    /// A class of storage, such as `fast`.
    pub profile: Option<String>,
    /// Where a path or mount disk is on its agent, if the operator said.
    pub root: Option<String>,
}

/// The form of a disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum DiskKind {
    /// Capacity from which the agent's storage provider can make disks.
    Raw,
    /// A directory of its own.
    Mount,
    /// A file of its own.
    Block,
    /// Room in a directory, which several volumes can divide among them.
    Path,
}

/// A directory whose data outlives the tasks that use it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Volume {
    /// Unique for its agent and its reservation's role.
    pub id: String,
    /// Whether several tasks may use it at once.
    pub shared: bool,
    /// Who made it, if they said.
    pub principal: Option<String>,
    /// Where its maker meant it to appear in a sandbox. It is kept only to be shown in offers:
    /// [`Command::volumes`](crate::Command::volumes) decides for each task.
    pub path: Option<String>,
}

impl Reservation {
    /// A static reservation.
    pub fn fixed(role: Role) -> Self {
        Self { role, dynamic: false, principal: None, labels: BTreeMap::new(), bare_labels: BTreeSet::new() }
    }

    /// A dynamic reservation with no principal and no labels.
    pub fn dynamic(role: Role) -> Self {
        Self { dynamic: true, ..Self::fixed(role) }
    }

    fn check(&self, below: Option<&Self>) -> Result<(), Invalid> {
        let refuse = |cause: String| Err(Invalid::new(format!("the reservation for {} {cause}", self.role)));
        if self.role.is_default() {
            return refuse("is for the role that means no reservation".to_owned());
        }
        let label_count = self.labels.len() + self.bare_labels.len();
        if !self.dynamic && (below.is_some() || self.principal.is_some() || label_count > 0) {
            return refuse("must be dynamic to refine another, or to have a principal or labels".to_owned());
        }
        if let Some(below) = below.filter(|below| self.role == below.role || !self.role.is_within(&below.role)) {
            return refuse(format!("can refine the one for {} only if it is for a role below that", below.role));
        }
        if label_count > MAX_LABELS {
            return refuse(format!("has more than {MAX_LABELS} labels"));
        }
        if let Some(key) = self.bare_labels.iter().find(|&key| self.labels.contains_key(key)) {
            return refuse(format!("has the label {key:?} both with and without a value"));
        }
        let texts = self.principal.iter().chain(self.labels.keys()).chain(self.labels.values());
        texts.chain(&self.bare_labels).try_for_each(|text| check_label(text))
    }
}

impl DiskSource {
    /// A source with no id, profile or root.
    pub fn new(kind: DiskKind) -> Self {
        Self { kind, id: None, profile: None, root: None }
    }

    fn holds_files(&self) -> bool {
        matches!(self.kind, DiskKind::Path | DiskKind::Mount)
    }

    fn check(&self) -> Result<(), Invalid> {
        if self.id.is_none() && matches!(self.kind, DiskKind::Mount | DiskKind::Block) {
            return Err(Invalid::new("a mount or block disk needs an id"));
        }
        if self.root.is_some() && !self.holds_files() {
            return Err(Invalid::new("only a path or mount disk has a root"));
        }
        self.root.iter().try_for_each(|root| check_label(root).map_err(|error| error.at("root")))?;
        self.id.iter().try_for_each(|id| check_id(id).map_err(|error| error.at("disk id")))?;
        self.profile.iter().try_for_each(|profile| check_id(profile).map_err(|error| error.at("profile")))
    }
}

impl Volume {
    /// A volume for one task at a time, unless it is `shared`.
    pub fn new(id: impl Into<String>, shared: bool) -> Self {
        Self { id: id.into(), shared, principal: None, path: None }
    }
}

impl Terms {
    /// The role whose subtree alone may use the resource, or `None` if it is unreserved.
    pub fn reserved_for(&self) -> Option<&Role> {
        self.reservations.last().map(|top| &top.role)
    }

    /// Whether an amount that names no terms can be drawn from it. Volumes and disks must be named.
    pub fn is_general(&self) -> bool {
        self.source.is_none() && self.volume.is_none()
    }

    /// Whether it is used whole or not at all.
    pub fn is_indivisible(&self) -> bool {
        self.volume.is_some() || self.source.as_ref().is_some_and(|source| source.id.is_some())
    }

    /// Whether it is a volume that several tasks may use at once.
    pub fn is_shared(&self) -> bool {
        self.volume.as_ref().is_some_and(|volume| volume.shared)
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        let below = std::iter::once(None).chain(self.reservations.iter().map(Some));
        self.reservations.iter().zip(below).try_for_each(|(reservation, below)| reservation.check(below))?;
        self.source.iter().try_for_each(|source| source.check())?;
        if self.revocable && (!self.is_general() || self.reservations.iter().any(|it| it.dynamic)) {
            return Err(Invalid::new("what is revocable cannot be dynamically reserved, a volume or a disk"));
        }
        let Some(volume) = &self.volume else { return Ok(()) };
        check_id(&volume.id).map_err(|error| error.at("volume id"))?;
        volume.principal.iter().chain(&volume.path).try_for_each(|text| check_label(text))?;
        if self.reservations.is_empty() {
            return Err(Invalid::new("a volume must be on reserved disk"));
        }
        if self.source.as_ref().is_some_and(|source| !source.holds_files()) {
            return Err(Invalid::new("a volume cannot be on raw capacity or a block disk"));
        }
        Ok(())
    }
}
