//! The symlinks through which a task sees its volumes and disks.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use apportion_types::{Invalid, Resources};

use crate::sandbox::{STDERR, STDOUT};
use crate::storage::{Storage, disk_id};

/// By path in the sandbox, what it leads to. No path is inside another.
pub(crate) struct Mounts(BTreeMap<PathBuf, PathBuf>);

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
                mounts.add(Path::new(path), target)?;
            }
        }
        match paths.keys().find(|id| !volume_ids.contains(id)) {
            Some(id) => Err(Invalid::new(format!("the volume {id:?} is not among the task's resources"))),
            None => Ok(mounts),
        }
    }

    fn add(&mut self, path: &Path, target: PathBuf) -> Result<(), Invalid> {
        let taken = self.0.keys().map(PathBuf::as_path).chain([Path::new(STDOUT), Path::new(STDERR)]);
        if let Some(other) = taken.into_iter().find(|other| path.starts_with(other) || other.starts_with(path)) {
            return Err(Invalid::new(format!("{path:?} collides with {other:?} in the sandbox")));
        }
        self.0.insert(path.into(), target);
        Ok(())
    }

    pub(crate) fn link_into(&self, sandbox: &Path) -> io::Result<()> {
        self.0.iter().try_for_each(|(path, target)| {
            let link = sandbox.join(path);
            fs::create_dir_all(link.parent().unwrap_or(sandbox))?;
            symlink(target, link)
        })
    }
}
