//! Work in an image's root file system, whose links may lead anywhere.
//!
//! Unlike a [`Dir`](crate::os::confined::Dir), it has to follow them, since `/lib` is often a link to `/usr/lib`. The
//! kernel resolves each path as if the root were `/`, so none leads outside.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags, chmodat, fchmod, mkdirat, openat, openat2, unlinkat};
use rustix::io::Errno;

use crate::os::removal::delete_tree;

/// How often a look-up is tried that a rename or a mount anywhere on the machine has disturbed.
const MAX_LOOK_UPS: usize = 1000;

pub(super) struct Root(OwnedFd);

/// A name in an open directory.
pub(super) struct Place<'a> {
    pub(super) dir: OwnedFd,
    pub(super) name: &'a OsStr,
}

impl Root {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?))
    }

    /// Opens what a path leads to, as a path only. That may be in a mount.
    pub(super) fn find(&self, path: &Path) -> io::Result<OwnedFd> {
        look_up(&self.0, path, ResolveFlags::IN_ROOT)
    }

    /// Where an open file is, as seen from inside.
    pub(super) fn locate(&self, file: impl AsFd) -> io::Result<PathBuf> {
        let (root, file) = (fs::read_link(path_of(&self.0))?, fs::read_link(path_of(file))?);
        Ok(Path::new("/").join(file.strip_prefix(root).map_err(io::Error::other)?))
    }

    /// Opens a directory, and makes what is missing of it. It stays out of mounts, whose files are the host's.
    pub(super) fn create_dirs(&self, path: &Path) -> io::Result<OwnedFd> {
        let open = |path: &Path| look_up(&self.0, path, ResolveFlags::IN_ROOT | ResolveFlags::NO_XDEV);
        let is_missing = |path: &&Path| open(path).is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
        for missing in Vec::from_iter(path.ancestors().take_while(is_missing)).into_iter().rev() {
            let (parent, name) = split(missing)?;
            Place { dir: open(parent)?, name }.create_dir(0o755)?;
        }
        open(path)
    }

    /// The place that a path names, whose directories are made if they are missing.
    pub(super) fn place<'a>(&self, path: &'a Path) -> io::Result<Place<'a>> {
        let (parent, name) = split(path)?;
        Ok(Place { dir: self.create_dirs(parent)?, name })
    }

    /// The same, if its directory exists.
    pub(super) fn existing_place<'a>(&self, path: &'a Path) -> io::Result<Place<'a>> {
        let (parent, name) = split(path)?;
        Ok(Place { dir: self.find(parent)?, name })
    }
}

impl Place<'_> {
    /// Leads here for as long as this lasts. It must not be followed.
    pub(super) fn path(&self) -> PathBuf {
        path_of(&self.dir).join(self.name)
    }

    pub(super) fn is_dir(&self) -> bool {
        self.path().symlink_metadata().is_ok_and(|found| found.is_dir())
    }

    /// Deletes whatever is here.
    pub(super) fn clear(&self) -> io::Result<()> {
        match unlinkat(&self.dir, self.name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(Errno::ISDIR) => delete_tree(&self.path()),
            Err(error) => Err(error.into()),
        }
    }

    /// Keeps a directory that is here, and replaces anything else. The umask has no say.
    pub(super) fn create_dir(&self, mode: u32) -> io::Result<()> {
        if !self.is_dir() {
            self.clear()?;
            mkdirat(&self.dir, self.name, Mode::RWXU)?;
        }
        Ok(chmodat(&self.dir, self.name, Mode::from_raw_mode(mode), AtFlags::empty())?)
    }

    /// Replaces whatever is here. The umask has no say.
    pub(super) fn create_file(&self, mode: u32) -> io::Result<File> {
        self.clear()?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = openat(&self.dir, self.name, flags, Mode::empty())?;
        fchmod(&file, Mode::from_raw_mode(mode))?;
        Ok(file.into())
    }
}

/// Opens a path from `dir`, as a path only. An empty one is `dir` itself.
pub(super) fn look_up(dir: impl AsFd, path: &Path, rules: ResolveFlags) -> io::Result<OwnedFd> {
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    let rules = rules | ResolveFlags::NO_MAGICLINKS;
    let attempts = std::iter::repeat_with(|| openat2(&dir, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), rules));
    Ok(attempts.take(MAX_LOOK_UPS).find(|opened| !matches!(opened, Err(Errno::AGAIN))).unwrap_or(Err(Errno::AGAIN))?)
}

/// Leads to this very file for as long as it is open.
pub(super) fn path_of(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

fn split(path: &Path) -> io::Result<(&Path, &OsStr)> {
    path.parent().zip(path.file_name()).ok_or_else(|| io::Error::other("the path names no file"))
}
