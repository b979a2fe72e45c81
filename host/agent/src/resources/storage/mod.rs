//! Where volumes and disks are.
//!
//! ```text
//! WORK/volumes/ROLE/ID     a volume on the agent's own disk
//! WORK/disks/ID            a disk from --resources
//! ROOT                     one that has a root of its own
//! STORAGE/ID               a disk that the provider made
//!     data                 what a task that holds the disk sees
//!     volumes/ROLE/ID      a volume on the disk
//! ```

mod effect;
mod trash;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use apportion_execution::os::durable;
use apportion_types::{Resource, Resources};

pub(crate) use self::effect::{Effect, Place};
use self::trash::Trash;
use crate::Error;
use crate::error::unusable;
use crate::work_dir::{MESOS_SANDBOXES, SANDBOXES};

const DATA: &str = "data";
const VOLUMES: &str = "volumes";

#[derive(Debug, Clone)]
pub(crate) struct Storage {
    work_dir: PathBuf,
    provider_dir: PathBuf,
    static_disks: BTreeSet<String>,
}

impl Storage {
    /// Makes the directories that the flags call for.
    pub(crate) fn open(work_dir: &Path, provider_dir: Option<&Path>, configured: &Resources) -> Result<Self, Error> {
        let provider_dir = match provider_dir {
            Some(dir) => std::path::absolute(dir)
                .and_then(|dir| durable::create_dirs(&dir).map(|()| dir))
                .map_err(unusable(dir))?,
            None => work_dir.join("storage"),
        };
        let static_disks = configured.iter().filter_map(disk_id).map(String::from).collect();
        let storage = Self { work_dir: work_dir.into(), provider_dir, static_disks };
        storage.check_not_swept(&storage.provider_dir)?;
        for entry in configured {
            let Some(dir) = storage.disk_dir(entry) else { continue };
            let is_whole = disk_id(entry).is_some();
            // Making a mount point would hide that nothing is mounted there.
            if is_whole && root(entry).is_some() {
                dir.metadata().map_err(unusable(&dir))?;
            }
            let dir = if is_whole { dir.join(DATA) } else { dir };
            durable::create_dirs(&dir).map_err(unusable(&dir))?;
            storage.check_not_swept(&dir)?;
        }
        Ok(storage)
    }

    fn check_not_swept(&self, dir: &Path) -> Result<(), Error> {
        let real = |path: PathBuf| path.canonicalize().ok();
        let mut swept = [SANDBOXES, MESOS_SANDBOXES].into_iter().filter_map(|name| real(self.work_dir.join(name)));
        if real(dir.into()).is_some_and(|dir| swept.any(|root| dir.starts_with(root))) {
            let cause = "it is among the sandboxes, which are removed when they are old; keep disks elsewhere";
            return Err(unusable(dir)(io::Error::other(cause)));
        }
        Ok(())
    }

    /// Checks that the data of every volume and disk is there. Passing off an empty directory as one
    /// would hide the loss.
    pub(crate) fn verify(&self, total: &Resources) -> Result<(), Error> {
        for entry in total {
            for Place { path, .. } in [self.provided_disk(entry), self.volume(entry)].into_iter().flatten() {
                if !path.try_exists().map_err(unusable(&path))? {
                    return Err(Error::MissingData { resource: entry.to_string(), path });
                }
            }
        }
        Ok(())
    }

    /// Starts to delete what an earlier run left half made or half deleted.
    pub(crate) fn clear_leftovers(&self, total: &Resources) {
        let disks = total.iter().filter_map(|entry| Some(self.disk_dir(entry)?.join(VOLUMES)));
        let roots: BTreeSet<_> = disks.chain([self.work_dir.join(VOLUMES), self.provider_dir.clone()]).collect();
        trash::delete_later(roots.iter().flat_map(|root| Trash::within(root).contents()).collect());
    }

    /// The place of an entry that is a volume.
    pub(crate) fn volume(&self, entry: &Resource) -> Option<Place> {
        let (volume, role) = entry.terms.volume.as_ref().zip(entry.reserved_for())?;
        let root = self.disk_dir(entry).unwrap_or_else(|| self.work_dir.clone()).join(VOLUMES);
        // No role has a space, so each gets a name of its own that is no longer than the role.
        Some(Place::new(&root, Path::new(&role.as_str().replace('/', " ")).join(&volume.id)))
    }

    /// The place of the disk that an entry is or is on, if the provider made it.
    pub(crate) fn provided_disk(&self, entry: &Resource) -> Option<Place> {
        disk_id(entry).filter(|id| !self.static_disks.contains(*id)).map(|id| Place::new(&self.provider_dir, id))
    }

    /// What a task that holds this entry gets to see.
    pub(crate) fn contents(&self, entry: &Resource) -> Option<PathBuf> {
        self.volume(entry).map(|place| place.path).or_else(|| self.disk_data(entry))
    }

    /// All that tasks can be given of a total: its volumes, and the data of its disks.
    pub(crate) fn data(&self, total: &Resources) -> impl Iterator<Item = PathBuf> {
        total.iter().flat_map(|entry| [self.volume(entry).map(|place| place.path), self.disk_data(entry)]).flatten()
    }

    fn disk_data(&self, entry: &Resource) -> Option<PathBuf> {
        Some(disk_id(entry).and(self.disk_dir(entry))?.join(DATA))
    }

    /// The directory of the disk that an entry is or is on, unless that is the agent's own.
    fn disk_dir(&self, entry: &Resource) -> Option<PathBuf> {
        match (root(entry), disk_id(entry)) {
            (_, Some(id)) if !self.static_disks.contains(id) => Some(self.provider_dir.join(id)),
            (Some(root), _) => Some(self.work_dir.join(root)),
            (None, id) => Some(self.work_dir.join("disks").join(id?)),
        }
    }
}

/// A disk's root. As in Mesos, a relative root starts from the work directory.
fn root(entry: &Resource) -> Option<&str> {
    entry.terms.source.as_ref()?.root.as_deref()
}

pub(crate) fn disk_id(entry: &Resource) -> Option<&str> {
    entry.terms.source.as_ref()?.id.as_deref()
}
