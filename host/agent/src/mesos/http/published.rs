//! The paths that `/files` serves, and the way from one to a file that is certainly in a sandbox.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use apportion_execution::os::confined::Dir;

use super::listing::Entry;
use crate::work_dir::MESOS_SANDBOXES;

/// The kernel's own limit.
const MAX_LINKS: usize = 40;

pub(super) struct Published {
    pub(super) work_dir: PathBuf,
    /// If two entries have one alias, it stands for the later.
    pub(super) entries: Vec<Entry>,
}

impl Published {
    /// Each published path, and the sandbox that it stands for.
    pub(super) fn paths(&self) -> BTreeMap<PathBuf, &Path> {
        let mut paths = BTreeMap::new();
        for entry in &self.entries {
            let (Some(_), Some(sandbox)) = (&entry.description.executor, entry.progress.sandbox.as_deref()) else {
                continue;
            };
            let key = entry.task.key();
            let short = ["/frameworks", &key.framework_id, "executors", &key.id, "runs", "latest"];
            paths.insert(sandbox.to_owned(), sandbox);
            paths.insert(PathBuf::from_iter(short), sandbox);
            if sandbox.starts_with(self.work_dir.join(MESOS_SANDBOXES)) {
                paths.insert(sandbox.with_file_name("latest"), sandbox);
            }
        }
        paths
    }

    /// Opens a file or a directory. It blocks.
    pub(super) fn open(&self, path: &str) -> io::Result<File> {
        let (path, paths) = (Path::new("/").join(path), self.paths());
        let found = path.ancestors().find_map(|alias| Some((*paths.get(alias)?, path.strip_prefix(alias).ok()?)));
        let (sandbox, rest) = found.ok_or(io::ErrorKind::NotFound)?;
        self.walk(sandbox, rest)
    }

    /// Follows links by hand, from open directories, so that swapping one in meanwhile gains nothing.
    fn walk(&self, sandbox: &Path, path: &Path) -> io::Result<File> {
        let names = |path: &Path| path.iter().map(OsString::from).collect::<VecDeque<_>>();
        let (mut dir, mut parents) = (self.open_sandbox(sandbox)?, Vec::new());
        let (mut ahead, mut links) = (names(path), 0);
        while let Some(name) = ahead.pop_front() {
            if name == ".." {
                dir = parents.pop().ok_or(io::ErrorKind::NotFound)?;
            } else if let Some(target) = dir.link_target(&name) {
                links += 1;
                if links > MAX_LINKS {
                    return Err(io::ErrorKind::NotFound.into());
                }
                let mut rest = target.as_path();
                if target.is_absolute() {
                    (dir, rest) = self.reenter(sandbox, &target)?;
                    parents.clear();
                }
                ahead = names(rest).into_iter().chain(ahead).collect();
            } else if ahead.is_empty() {
                return dir.open_entry(name);
            } else if name != "." {
                let child = dir.descend(Path::new(&name))?;
                parents.push(std::mem::replace(&mut dir, child));
            }
        }
        dir.open_entry(".")
    }

    /// An absolute link may lead into the same sandbox, or into a volume that is held there now.
    fn reenter<'a>(&self, sandbox: &Path, target: &'a Path) -> io::Result<(Dir, &'a Path)> {
        if let Ok(rest) = target.strip_prefix(sandbox) {
            return Ok((self.open_sandbox(sandbox)?, rest));
        }
        let holders = self
            .entries
            .iter()
            .map(|it| &it.progress)
            .filter(|it| it.sandbox.as_ref().is_some_and(|own| own.starts_with(sandbox)));
        let mut volumes = holders.flat_map(|entry| &entry.volumes);
        let found = volumes.find_map(|it| Some((it.parent()?, it.file_name()?, target.strip_prefix(it).ok()?)));
        let (parent, name, rest) = found.ok_or(io::ErrorKind::NotFound)?;
        Ok((Dir::open(parent)?.descend(Path::new(name))?, rest))
    }

    fn open_sandbox(&self, sandbox: &Path) -> io::Result<Dir> {
        Dir::open(&self.work_dir)?.descend(sandbox.strip_prefix(&self.work_dir).map_err(io::Error::other)?)
    }
}
