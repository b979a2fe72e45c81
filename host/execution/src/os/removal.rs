//! Deletes a tree that a task has had the run of. It follows no link, and the tree may be of any depth.
//!
//! [`fs::remove_dir_all`] would not do: it takes a descriptor and a stack frame for each level.

use std::ffi::{CString, OsString};
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Dir, Mode, OFlags, openat, unlinkat};
use rustix::io::Errno;

use super::confined::DIRECTORY;

const MOUNTINFO: &str = "/proc/self/mountinfo";

/// Deletes nothing if anything is mounted in the tree, since that is not the tree's own.
pub fn delete_tree(path: &Path) -> io::Result<()> {
    delete_unless_mounted(path, &fs::read(MOUNTINFO)?)
}

/// The places in a tree at which something is mounted.
pub(crate) fn mounts_in(tree: &Path) -> io::Result<Vec<PathBuf>> {
    let (real, mountinfo) = (tree.canonicalize()?, fs::read(MOUNTINFO)?);
    Ok(mount_points(&mountinfo).filter_map(|mount| Some(tree.join(mount.strip_prefix(&real).ok()?))).collect())
}

/// Gives a directory's owner every right to it, if it can.
pub fn unlock(path: &Path) {
    if let Ok(dir) = rustix::fs::open(path, DIRECTORY | OFlags::NOFOLLOW, Mode::empty()) {
        unlock_open(&dir.into());
    }
}

pub fn children(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn delete_unless_mounted(path: &Path, mountinfo: &[u8]) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let real = parent.canonicalize()?.join(name);
    // Devices would not tell a bind mount from the same disk.
    match mount_points(mountinfo).find(|mount| mount.starts_with(&real)) {
        Some(mount) => Err(io::Error::other(format!("something is mounted at {mount:?}; unmount it"))),
        None => {
            delete_entry(rustix::fs::open(parent, DIRECTORY, Mode::empty())?.into(), CString::new(name.as_bytes())?)
        }
    }
}

/// A directory above the one that is open.
struct Level {
    identity: (u64, u64),
    /// The entry that leads down.
    entered: CString,
    remaining: Vec<CString>,
}

fn delete_entry(mut dir: File, name: CString) -> io::Result<()> {
    let (mut remaining, mut above) = (vec![name], Vec::new());
    loop {
        if let Some(name) = remaining.pop() {
            match unlinkat(&dir, &name, AtFlags::empty()) {
                Ok(()) | Err(Errno::NOENT) => continue,
                Err(Errno::ISDIR) => {}
                Err(error) => return Err(error.into()),
            }
            let child = openat(&dir, &name, DIRECTORY | OFlags::NOFOLLOW, Mode::empty())?.into();
            // Some tools, such as Go's, leave directories read-only.
            unlock_open(&child);
            above.push(Level { identity: identity(&dir)?, entered: name, remaining });
            remaining = names_in(&child)?;
            dir = child;
        } else if let Some(level) = above.pop() {
            dir = openat(&dir, "..", DIRECTORY, Mode::empty())?.into();
            if identity(&dir)? != level.identity {
                return Err(io::Error::other("a directory was moved while it was being deleted"));
            }
            unlinkat(&dir, &level.entered, AtFlags::REMOVEDIR)?;
            remaining = level.remaining;
        } else {
            return Ok(());
        }
    }
}

fn identity(dir: &File) -> io::Result<(u64, u64)> {
    dir.metadata().map(|it| (it.dev(), it.ino()))
}

fn names_in(dir: &File) -> io::Result<Vec<CString>> {
    let entries = Dir::new(openat(dir, ".", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?)?;
    let mut names = entries.map(|entry| Ok(entry?.file_name().to_owned())).collect::<io::Result<Vec<_>>>()?;
    names.retain(|name| ![c".", c".."].contains(&&**name));
    Ok(names)
}

fn unlock_open(dir: &File) {
    if let Some(mode) = dir.metadata().ok().map(|it| it.mode()).filter(|mode| mode & 0o700 != 0o700) {
        // `fchmod` takes no descriptor that is only a path, and a locked directory gives no other.
        let _ = fs::set_permissions(format!("/proc/self/fd/{}", dir.as_raw_fd()), Permissions::from_mode(mode | 0o700));
    }
}

fn mount_points(mountinfo: &[u8]) -> impl Iterator<Item = PathBuf> {
    let fields = mountinfo.split(|&byte| byte == b'\n').filter_map(|line| line.split(|&byte| byte == b' ').nth(4));
    fields.map(|field| OsString::from_vec(unescape(field)).into())
}

/// The kernel writes a space, a tab, a newline or a backslash as `\` and three octal digits.
fn unescape(field: &[u8]) -> Vec<u8> {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut plain = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        plain.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        plain.extend(rest);
    }
    plain
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::os::user::{User, act_as};

    #[test]
    fn a_tree_stays_while_anything_is_mounted_in_it() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap();
        let mountinfo = format!("22 1 8:1 / / rw\n40 22 8:1 /v {}/a\\040b\\134040/data rw\n", root.display());
        for (name, is_removed) in [("a b\\040", false), ("a b\\040/data", false), ("a b", true)] {
            fs::create_dir_all(root.join(name).join("data")).unwrap();
            assert_eq!(delete_unless_mounted(&root.join(name), mountinfo.as_bytes()).is_ok(), is_removed, "{name}");
            assert_eq!(root.join(name).join("data").exists(), !is_removed, "{name}");
        }
    }

    #[test]
    fn locked_directories_go_and_what_links_lead_to_stays() {
        // Nothing is locked to root.
        let user = User::find(if rustix::process::geteuid().is_root() { "nobody" } else { "" }).unwrap();
        let check = || {
            let dir = tempfile::tempdir()?;
            let (tree, kept) = (dir.path().join("tree"), dir.path().join("kept/file"));
            [tree.join("a/b"), tree.join("c"), kept.clone()].iter().try_for_each(fs::create_dir_all)?;
            fs::write(tree.join("a/b/file"), "")?;
            symlink(dir.path().join("kept"), tree.join("a/link"))?;
            for (name, mode) in [("a/b", 0o000), ("a", 0o500), ("", 0o100)] {
                fs::set_permissions(tree.join(name), Permissions::from_mode(mode))?;
            }
            delete_tree(&tree)?;
            Ok((tree.exists(), kept.exists()))
        };
        assert_eq!(act_as(user.as_ref(), check).unwrap(), (false, true));
    }
}
