//! The symlinks through which a task sees its volumes and disks.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use apportion_types::{Invalid, Resources};
use rustix::fs::{AtFlags, CWD, chownat, symlinkat, unlinkat};

use crate::confined::{Dir, split};
use crate::sandbox::{STDERR, STDOUT};
use crate::storage::{Storage, disk_id};
use crate::user::User;

/// By path in the sandbox, what it leads to. No path is inside another.
#[derive(Clone)]
pub(crate) struct Mounts(BTreeMap<PathBuf, Target>);

#[derive(Clone)]
struct Target {
    path: PathBuf,
    is_shared: bool,
}

impl Mounts {
    /// `paths` is the `volumes` of a command that has been checked.
    pub(crate) fn plan(
        resources: &Resources,
        paths: &BTreeMap<String, String>,
        storage: &Storage,
    ) -> Result<Self, Invalid> {
        let mut mounts = Self(BTreeMap::new());
        let mut volume_ids = BTreeSet::new();
        for entry in resources {
            let path = match &entry.terms.volume {
                Some(volume) if !volume_ids.insert(&volume.id) => {
                    return Err(Invalid::new(format!("two of the task's volumes have the id {:?}", volume.id)));
                }
                Some(volume) => Some(paths.get(&volume.id).unwrap_or(&volume.id).as_str()),
                None => disk_id(entry),
            };
            if let Some((path, target)) = path.zip(storage.contents(entry)) {
                mounts.add(Path::new(path), Target { path: target, is_shared: entry.terms.is_shared() })?;
            }
        }
        match paths.keys().find(|id| !volume_ids.contains(id)) {
            Some(id) => Err(Invalid::new(format!("the volume {id:?} is not among the task's resources"))),
            None => Ok(mounts),
        }
    }

    fn add(&mut self, path: &Path, target: Target) -> Result<(), Invalid> {
        let taken = self.0.keys().map(PathBuf::as_path).chain([Path::new(STDOUT), Path::new(STDERR)]);
        if let Some(other) = taken.into_iter().find(|other| path.starts_with(other) || other.starts_with(path)) {
            return Err(Invalid::new(format!("{path:?} collides with {other:?} in the sandbox")));
        }
        self.0.insert(path.into(), target);
        Ok(())
    }

    pub(crate) fn targets(&self) -> impl Iterator<Item = &Path> {
        self.0.values().map(|target| target.path.as_path())
    }

    /// The sandbox may be in use already, even by another holder of a shared volume.
    pub(crate) fn link_into(&self, sandbox: &Path, owner: Option<&User>) -> io::Result<()> {
        self.0.iter().try_for_each(|(path, target)| {
            let (parent, name) = split(path)?;
            let dir = Dir::open(sandbox)?.create_dirs(parent, owner)?;
            if dir.link_target(name).as_ref() != Some(&target.path) {
                symlinkat(&target.path, dir, name)?;
            }
            owner.map_or(Ok(()), |owner| target.give_to(owner))
        })
    }

    /// Removes the links that are still as they were made, and that none of `others` needs.
    pub(crate) fn unlink_from(&self, sandbox: &Path, others: &[&Self]) {
        for (path, target) in &self.0 {
            if !others.iter().any(|other| other.0.get(path).is_some_and(|it| it.path == target.path))
                && let Ok((parent, name)) = split(path)
                && let Ok(dir) = Dir::open(sandbox).and_then(|sandbox| sandbox.descend(parent))
                && dir.link_target(name).is_some_and(|found| found == target.path)
            {
                let _ = unlinkat(dir, name, AtFlags::empty());
            }
        }
    }
}

impl Target {
    /// A shared volume stays with the first user that it was given to, who may be using it.
    fn give_to(&self, owner: &User) -> io::Result<()> {
        if !self.is_shared || self.path.symlink_metadata()?.uid() == 0 {
            chownat(CWD, &self.path, Some(owner.uid()), Some(owner.gid()), AtFlags::SYMLINK_NOFOLLOW)?;
        }
        Ok(())
    }
}
