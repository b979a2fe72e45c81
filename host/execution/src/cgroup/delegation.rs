//! Finds the cgroup that is the agent's to manage, and takes it over.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};

use super::{Cgroup, PROCESSES, SUBTREE_CONTROL};

const MOUNT: &str = "/sys/fs/cgroup";
pub(super) const CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];
/// A cgroup with controllers for its children can have no processes of its own, so those move to this child.
const LEAF: &str = "main";
/// A process may fork while the others are being moved.
const MOVE_TRIES: usize = 10;

/// A cgroup in which the agent may do as it likes.
pub struct Delegated(pub(super) Cgroup);

impl Delegated {
    /// Takes the operator's word that the directory is the agent's. It changes nothing.
    pub fn at(dir: &Path) -> io::Result<Self> {
        let refuse = |cause: &str| Err(io::Error::other(format!("{dir:?} {cause}")));
        if !statfs(dir).is_ok_and(|it| it.filesystem_type() == CGROUP2_SUPER_MAGIC) {
            return refuse("is not a cgroup of version 2");
        }
        let cgroup = Cgroup(std::path::absolute(dir)?);
        let controllers = cgroup.read("cgroup.controllers");
        match CONTROLLERS.iter().find(|&&wanted| !controllers.split_whitespace().any(|it| it == wanted)) {
            Some(missing) => refuse(&format!("has no {missing} controller")),
            None => Ok(Self(cgroup)),
        }
    }

    /// The cgroup that this process was started in.
    pub fn own_dir() -> PathBuf {
        own_dir(&fs::read_to_string("/proc/self/cgroup").unwrap_or_default())
    }

    /// Returns that cgroup if systemd has marked it as delegated. It is an error if using it would keep systemd from
    /// starting the agent's service again while tasks run.
    pub fn find() -> io::Result<Option<Self>> {
        let dir = Self::own_dir();
        let is_marked = |name| rustix::fs::getxattr(&dir, name, &mut [0_u8; 1]).is_ok();
        if !["user.delegate", "trusted.delegate"].into_iter().any(is_marked) {
            return Ok(None);
        }
        if dir.extension().is_some_and(|it| it == "service") && !dir.join(LEAF).exists() {
            let advice = format!("add DelegateSubgroup={LEAF}, or name another unit's cgroup with --cgroup");
            return Err(io::Error::other(format!("with Delegate=yes alone the service could not restart; {advice}")));
        }
        Self::at(&dir).map(Some)
    }

    /// Turns the controllers on for the cgroup's children.
    pub(super) fn take_over(&self) -> io::Result<()> {
        let (root, leaf) = (&self.0, self.0.child(LEAF));
        for _ in 0..MOVE_TRIES {
            match enable(root, &CONTROLLERS) {
                Err(error) if error.kind() == ErrorKind::ResourceBusy => leaf.create()?,
                done => return done,
            }
            // One that cannot be moved has ended, or else makes the next try fail.
            root.read(PROCESSES).lines().for_each(|pid| drop(leaf.set(PROCESSES, pid)));
        }
        enable(root, &CONTROLLERS)
    }
}

pub(super) fn enable(cgroup: &Cgroup, controllers: &[&str]) -> io::Result<()> {
    cgroup.set(SUBTREE_CONTROL, format_args!("+{}", controllers.join(" +")))
}

fn own_dir(cgroups: &str) -> PathBuf {
    let own = cgroups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let mut dir = Path::new(MOUNT).join(own);
    if dir.ends_with(LEAF) {
        dir.pop();
    }
    dir
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_in_the_leaf_belongs_to_the_cgroup_above() {
        for (cgroups, dir) in [
            ("0::/a.slice/b.scope\n", "/sys/fs/cgroup/a.slice/b.scope"),
            ("1:cpu:/old\n0::/b.service/main\n", "/sys/fs/cgroup/b.service"),
            ("0::/domain\n", "/sys/fs/cgroup/domain"),
            ("0::/\n", "/sys/fs/cgroup"),
        ] {
            assert_eq!(own_dir(cgroups), Path::new(dir));
        }
    }
}
