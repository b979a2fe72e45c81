//! The symlinks through which a task sees its volumes, its disks and the directories that it shares.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use apportion_execution::os::confined::{Dir, split};
use apportion_execution::os::user::User;
use apportion_execution::{STDERR, STDOUT};
use apportion_types::{Invalid, Resources};
use rustix::fs::{AtFlags, symlinkat, unlinkat};

use crate::resources::storage::{Storage, disk_id};
use crate::work_dir::privacy;

/// The target of each link, by its path in the sandbox. No path is inside another.
#[derive(Clone, Default)]
pub(crate) struct Mounts(BTreeMap<PathBuf, Target>);

#[derive(Clone)]
pub(crate) struct Target {
    /// A directory whose path no task can tamper with.
    root: PathBuf,
    kind: Root,
    /// A directory below the root that is made if it is missing, or empty for the root itself.
    inner: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
enum Root {
    Volume,
    SharedVolume,
    Sandbox,
    /// A default executor's sandbox, which other users can pass through.
    SharedSandbox,
}

impl Mounts {
    /// `paths` is the `volumes` of a command that has been checked.
    pub(crate) fn plan(
        resources: &Resources,
        paths: &BTreeMap<String, String>,
        storage: &Storage,
    ) -> Result<Self, Invalid> {
        let mut mounts = Self::default();
        let mut volume_ids = BTreeSet::new();
        for entry in resources {
            let path = match &entry.terms.volume {
                Some(volume) if !volume_ids.insert(&volume.id) => {
                    return Err(Invalid::new(format!("two of the task's volumes have the id {:?}", volume.id)));
                }
                Some(volume) => Some(paths.get(&volume.id).unwrap_or(&volume.id).as_str()),
                None => disk_id(entry),
            };
            if let Some((path, root)) = path.zip(storage.contents(entry)) {
                let kind = if entry.terms.is_shared() { Root::SharedVolume } else { Root::Volume };
                mounts.add(Path::new(path), Target { root, kind, inner: PathBuf::new() })?;
            }
        }
        match paths.keys().find(|id| !volume_ids.contains(id)) {
            Some(id) => Err(Invalid::new(format!("the volume {id:?} is not among the task's resources"))),
            None => Ok(mounts),
        }
    }

    /// Where a path leads in a sandbox that has these mounts. The links on disk are not to be trusted.
    pub(crate) fn locate(&self, sandbox: &Path, path: &Path) -> Target {
        match self.0.iter().find_map(|(link, target)| Some((target, path.strip_prefix(link).ok()?))) {
            Some((target, rest)) => Target { inner: target.inner.join(rest), ..target.clone() },
            None => Target { root: sandbox.into(), kind: Root::Sandbox, inner: path.into() },
        }
    }

    pub(crate) fn add(&mut self, path: &Path, target: Target) -> Result<(), Invalid> {
        let taken = self.0.keys().map(PathBuf::as_path).chain([Path::new(STDOUT), Path::new(STDERR)]);
        if let Some(other) = taken.into_iter().find(|other| path.starts_with(other) || other.starts_with(path)) {
            return Err(Invalid::new(format!("{path:?} collides with {other:?} in the sandbox")));
        }
        self.0.insert(path.into(), target);
        Ok(())
    }

    pub(crate) fn volumes(&self) -> impl Iterator<Item = &Path> {
        let volumes = self.0.values().filter(|target| matches!(target.kind, Root::Volume | Root::SharedVolume));
        volumes.map(|target| target.root.as_path())
    }

    /// The directories that the links lead into. No task can tamper with their paths.
    pub(crate) fn roots(&self) -> impl Iterator<Item = &Path> {
        self.0.values().map(|target| target.root.as_path())
    }

    pub(crate) fn unshared_volumes(&self) -> impl Iterator<Item = &Path> {
        let whole = self.0.values().filter(|target| target.kind == Root::Volume && target.inner.file_name().is_none());
        whole.map(|target| target.root.as_path())
    }

    /// The sandbox may be in use already, even by another holder of a shared volume.
    pub(crate) fn link_into(&self, sandbox: &Path, owner: Option<&User>) -> io::Result<()> {
        self.0.iter().try_for_each(|(path, target)| {
            let (parent, name) = split(path)?;
            let dir = Dir::open(sandbox)?.create_dirs(parent, owner)?;
            let destination = target.path();
            // A directory that is mounted on itself needs no link.
            if destination != sandbox.join(path) && dir.link_target(name).as_ref() != Some(&destination) {
                symlinkat(&destination, dir, name)?;
            }
            target.prepare(owner)
        })
    }

    /// Removes the links that are still as they were made, and that none of `others` needs.
    pub(crate) fn unlink_from(&self, sandbox: &Path, others: &[&Self]) {
        for (path, target) in &self.0 {
            if !others.iter().any(|other| other.0.get(path).is_some_and(|it| it.path() == target.path()))
                && let Ok((parent, name)) = split(path)
                && let Ok(dir) = Dir::open(sandbox).and_then(|sandbox| sandbox.descend(parent))
                && dir.link_target(name).is_some_and(|found| found == target.path())
            {
                let _ = unlinkat(dir, name, AtFlags::empty());
            }
        }
    }
}

impl Target {
    /// Marks a target as an executor's, which its tasks use together.
    pub(crate) fn shared(self) -> Self {
        let kind = match self.kind {
            Root::Volume | Root::SharedVolume => Root::SharedVolume,
            Root::Sandbox | Root::SharedSandbox => Root::SharedSandbox,
        };
        Self { kind, ..self }
    }

    /// The directory that can be trusted, and the path below it.
    pub(crate) fn into_parts(self) -> (PathBuf, PathBuf) {
        (self.root, self.inner)
    }

    fn path(&self) -> PathBuf {
        self.root.iter().chain(&self.inner).collect()
    }

    fn prepare(&self, owner: Option<&User>) -> io::Result<()> {
        if self.inner.file_name().is_some() {
            Dir::open(&self.root)?.create_dirs(&self.inner, owner)?;
        }
        match self.kind {
            Root::Volume => privacy::give(&self.root, owner),
            Root::SharedVolume => privacy::share(&self.root, owner),
            Root::Sandbox => Ok(()),
            Root::SharedSandbox => {
                let top = Dir::open(&self.root)?.descend(&self.inner.iter().take(1).collect::<PathBuf>())?;
                privacy::share(&top.path(), owner)
            }
        }
    }
}
