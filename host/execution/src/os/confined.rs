//! Work inside a directory whose contents cannot be trusted.
//!
//! Every step is taken from an open directory and follows no link, so neither a path nor a race can
//! lead outside. `cap-std` does not fit: it follows symlinks and `..` that stay inside the directory, and runs out of
//! descriptors on deep trees.

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags, chownat, linkat, mkdirat, openat, readlinkat, symlinkat, unlinkat};
use rustix::io::Errno;

use crate::os::user::User;

pub(super) const DIRECTORY: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

pub struct Dir(OwnedFd);

impl Dir {
    /// Opens a path that is trusted, links and all.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(path, DIRECTORY, Mode::empty())?))
    }

    /// Leads to this very directory for as long as it is open, whatever has become of its name.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}/.", self.0.as_raw_fd()).into()
    }

    pub fn descend(&self, path: &Path) -> io::Result<Self> {
        names(path)?.into_iter().try_fold(Self(self.0.try_clone()?), |dir, name| dir.child(name))
    }

    /// Descends, making what is missing and giving it to `owner`.
    pub fn create_dirs(&self, path: &Path, owner: Option<&User>) -> io::Result<Self> {
        names(path)?.into_iter().try_fold(Self(self.0.try_clone()?), |dir, name| {
            match (mkdirat(&dir, name, Mode::from_raw_mode(0o755)), owner) {
                (Ok(()), Some(user)) => {
                    chownat(dir.child(name)?, "", Some(user.uid()), Some(user.gid()), AtFlags::EMPTY_PATH)?;
                }
                (Ok(()) | Err(Errno::EXIST), _) => {}
                (Err(error), _) => return Err(error.into()),
            }
            dir.child(name)
        })
    }

    /// Opens whatever has this name for reading, unless it is a link.
    pub fn open_entry(&self, name: impl AsRef<OsStr>) -> io::Result<File> {
        // Without NONBLOCK, opening a FIFO would wait for a writer.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(openat(self, name.as_ref(), flags, Mode::empty())?.into())
    }

    /// Where a name leads, if it is a link.
    pub fn link_target(&self, name: impl AsRef<OsStr>) -> Option<PathBuf> {
        let target = readlinkat(self, name.as_ref(), Vec::new()).ok()?;
        Some(OsStr::from_bytes(target.as_bytes()).into())
    }

    /// Makes a file in place of any other, with only the permission bits of `mode`.
    pub fn create_file(&self, path: &Path, mode: u32) -> io::Result<File> {
        let (parent, name) = self.vacate(path)?;
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = File::from(openat(parent, name, flags, Mode::RUSR | Mode::WUSR)?);
        file.set_permissions(Permissions::from_mode(mode & 0o777))?;
        Ok(file)
    }

    pub fn symlink(&self, path: &Path, target: &Path) -> io::Result<()> {
        let (parent, name) = self.vacate(path)?;
        Ok(symlinkat(target, parent, name)?)
    }

    pub fn hard_link(&self, path: &Path, original: &Path) -> io::Result<()> {
        let (original_parent, original_name) = split(original)?;
        let original_parent = self.descend(original_parent)?;
        let (parent, name) = self.vacate(path)?;
        Ok(linkat(original_parent, original_name, parent, name, AtFlags::empty())?)
    }

    fn vacate<'a>(&self, path: &'a Path) -> io::Result<(Self, &'a OsStr)> {
        let (parent, name) = split(path)?;
        let parent = self.create_dirs(parent, None)?;
        match unlinkat(&parent, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => Ok((parent, name)),
            Err(error) => Err(error.into()),
        }
    }

    fn child(&self, name: &OsStr) -> io::Result<Self> {
        match openat(self, name, DIRECTORY | OFlags::NOFOLLOW, Mode::empty()) {
            Ok(child) => Ok(Self(child)),
            Err(Errno::NOTDIR) => {
                Err(io::Error::new(io::ErrorKind::NotADirectory, format!("{name:?} is a link or a file")))
            }
            Err(error) => Err(error.into()),
        }
    }
}

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Passes on a file unless it is a directory, a FIFO or a device.
pub fn regular(file: File) -> io::Result<File> {
    let irregular = || io::Error::new(io::ErrorKind::IsADirectory, "it is not a regular file");
    file.metadata()?.is_file().then_some(file).ok_or_else(irregular)
}

/// A path's directory and last name.
pub fn split(path: &Path) -> io::Result<(&Path, &OsStr)> {
    names(path)?;
    path.parent().zip(path.file_name()).ok_or_else(|| io::Error::other("the name is empty"))
}

fn names(path: &Path) -> io::Result<Vec<&OsStr>> {
    let name = |component| match component {
        Component::Normal(name) => Some(Ok(name)),
        Component::CurDir => None,
        _ => Some(Err(io::Error::other("the path leads outside the sandbox"))),
    };
    path.components().filter_map(name).collect()
}
