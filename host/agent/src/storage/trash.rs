//! Directories whose contents are not wanted after a restart. Deleting never follows a symlink.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{io, thread};

use tracing::warn;
use uuid::Uuid;

use crate::durable;

/// No role, and no disk that the provider makes, has a name that starts with a hyphen.
const NAME: &str = "-trash";

#[derive(Debug, Clone)]
pub(super) struct Trash(PathBuf);

impl Trash {
    pub(super) fn within(root: &Path) -> Self {
        Self(root.join(NAME))
    }

    /// A path in the trash that nothing has yet.
    pub(super) fn vacancy(&self) -> io::Result<PathBuf> {
        durable::create_dirs(&self.0)?;
        Ok(self.0.join(Uuid::new_v4().to_string()))
    }

    pub(super) fn contents(&self) -> Vec<PathBuf> {
        children(&self.0).collect()
    }
}

pub(super) fn delete_later(garbage: Vec<PathBuf>) {
    if !garbage.is_empty()
        && let Err(error) = thread::Builder::new().spawn(move || garbage.iter().for_each(|path| delete(path)))
    {
        warn!(%error, "cannot empty the trash; the next start will try again");
    }
}

pub(super) fn delete(path: &Path) {
    if let Some(error) = delete_tree(path).err().filter(|error| error.kind() != io::ErrorKind::NotFound) {
        warn!(?path, %error, "cannot delete; the next start will try again");
    }
}

pub(crate) fn delete_tree(path: &Path) -> io::Result<()> {
    fs::remove_dir_all(path).or_else(|_| {
        // Some tools, such as Go's, leave directories read-only.
        let mut unvisited = vec![path.to_owned()];
        while let Some(next) = unvisited.pop() {
            if unlock(&next) {
                unvisited.extend(children(&next));
            }
        }
        fs::remove_dir_all(path)
    })
}

/// Gives a directory's owner every right to it. Returns false for anything else, such as a symlink.
pub(super) fn unlock(path: &Path) -> bool {
    let Some(dir) = fs::symlink_metadata(path).ok().filter(fs::Metadata::is_dir) else { return false };
    let _ = fs::set_permissions(path, Permissions::from_mode(dir.permissions().mode() | 0o700));
    true
}

pub(crate) fn children(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}
