//! Running a task as somebody other than the agent's user.

use std::path::Path;
use std::{io, thread};

use apportion_types::{check_label, printable};
use rustix::io::Errno;
use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{set_thread_gid, set_thread_groups, set_thread_uid};
use serde::{Deserialize, Serialize};
use uzers::os::unix::UserExt;

use crate::os::trouble::trouble;

/// The errors by which, according to getpwnam(3), a source of users may say that it has no such user.
const NOT_FOUND: [Errno; 4] = [Errno::NOENT, Errno::SRCH, Errno::BADF, Errno::PERM];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct User {
    name: String,
    uid: u32,
    gid: u32,
    groups: Vec<u32>,
    /// Supervisors of the first release did not record this.
    #[serde(default)]
    home: String,
}

impl User {
    /// Finds the user to switch to, which is nobody if the name is empty or the agent's own. It may block.
    pub fn find(name: &str) -> io::Result<Option<Self>> {
        if name.is_empty() {
            return Ok(None);
        }
        let refusal = |why| io::Error::other(format!("cannot run as user {:?}: {why}", printable(name, 64)));
        let found = if check_label(name).is_ok() { look_up(name)? } else { None };
        let found = found.ok_or_else(|| refusal("this agent's machine has no such user"))?;
        let (uid, gid) = (found.uid(), found.primary_group_id());
        if uid == geteuid().as_raw() {
            return Ok(None);
        }
        if !geteuid().is_root() {
            return Err(refusal("the agent runs as another user, and only root can switch"));
        }
        let groups = uzers::get_user_groups(name, gid).unwrap_or_default().iter().map(uzers::Group::gid).collect();
        Ok(Some(Self { name: name.into(), uid, gid, groups, home: found.home_dir().display().to_string() }))
    }

    /// The variables by which programs tell whose they are.
    pub fn variables(&self) -> impl Iterator<Item = (String, String)> {
        let variables = [("HOME", &self.home), ("LOGNAME", &self.name), ("USER", &self.name)].into_iter();
        variables.filter(|(_, value)| !value.is_empty()).map(|(name, value)| (name.to_owned(), value.clone()))
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub fn home(&self) -> &Path {
        Path::new(&self.home)
    }

    pub(crate) fn groups(&self) -> &[u32] {
        &self.groups
    }

    pub fn uid(&self) -> Uid {
        Uid::from_raw_unchecked(self.uid)
    }

    pub fn gid(&self) -> Gid {
        Gid::from_raw_unchecked(self.gid)
    }

    fn assume(&self) -> io::Result<()> {
        let groups: Vec<_> = self.groups.iter().copied().map(Gid::from_raw_unchecked).collect();
        set_thread_groups(&groups)
            .and_then(|()| set_thread_gid(self.gid()))
            .and_then(|()| set_thread_uid(self.uid()))
            .map_err(|error| io::Error::other(format!("cannot run as user {:?}: {error}", self.name)))
    }
}

/// A user database that cannot be read is the machine's trouble. Only `errno` tells that from an unknown user.
fn look_up(name: &str) -> io::Result<Option<uzers::User>> {
    errno::set_errno(errno::Errno(0));
    let found = uzers::get_user_by_name(name);
    match (found, errno::errno().0) {
        (None, code) if code != 0 && !NOT_FOUND.contains(&Errno::from_raw_os_error(code)) => {
            Err(trouble(format!("cannot look up users: {}", io::Error::from_raw_os_error(code))))
        }
        (found, _) => Ok(found),
    }
}

/// Does some work with a user's rights. Linux keeps those for each thread, so the caller's stay as they
/// are, and a process that the work starts has the user's.
pub fn act_as<T: Send>(user: Option<&User>, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let Some(user) = user else { return work() };
    thread::scope(|scope| {
        let worker = thread::Builder::new().spawn_scoped(scope, || {
            user.assume()?;
            work()
        })?;
        worker.join().map_err(|_| io::Error::other("a thread panicked"))?
    })
}
