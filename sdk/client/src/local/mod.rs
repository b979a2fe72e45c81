//! The Unix users at the ends of a connection within this machine.

mod sockets;

use std::sync::OnceLock;
use std::{env, io};

use tokio::net::TcpStream;
use tokio::task::spawn_blocking;

pub use self::sockets::peer_uid;
use crate::Error;

/// The group whose members may do everything on a daemon without principals, and may run a master for others.
pub const OPERATORS: &str = "apportion";

/// Whether this is root or the process's own user, from whom the process can keep nothing.
pub fn controls_process(uid: u32) -> bool {
    uid == 0 || uid == uzers::get_effective_uid()
}

/// A user's entry in the user database.
#[derive(Debug)]
pub struct Account {
    /// The user's name, or id if there is no entry.
    pub name: String,
    groups: Vec<uzers::Group>,
}

impl Account {
    /// The user database may be on the network, so it is read on another thread.
    pub async fn of(uid: u32) -> io::Result<Self> {
        let read = move || {
            let user = uzers::get_user_by_uid(uid);
            let groups = user.as_ref().and_then(|user| uzers::get_user_groups(user.name(), user.primary_group_id()));
            let name = user.map_or_else(|| uid.to_string(), |user| user.name().to_string_lossy().into_owned());
            Self { name, groups: groups.unwrap_or_default() }
        };
        Ok(spawn_blocking(read).await?)
    }

    /// Primary and supplementary groups both count.
    pub fn is_in(&self, group: &str) -> bool {
        self.groups.iter().any(|own| own.name() == group)
    }
}

/// Checks who runs the master that `stream` leads to, if that is on loopback, where any user can take a free port.
/// It must be this process's own user, root, whoever started the process with `sudo`, or one of the [`OPERATORS`].
/// With `first_user`, anybody will do at first if this process is root's or one of theirs, and later the same user.
pub(crate) async fn check_master(
    stream: &TcpStream,
    first_user: Option<&OnceLock<u32>>,
) -> Result<(), tower::BoxError> {
    let (master, own) = (stream.peer_addr()?, stream.local_addr()?);
    if !master.ip().to_canonical().is_loopback() {
        return Ok(());
    }
    // This also fails if the master has just died, so it is worth trying again.
    let uid = sockets::server_uid(master, own)
        .map_err(|cause| format!("cannot tell which Unix user runs it ({cause}); use --tls-ca or --insecure"))?;
    let spares_operators = first_user.is_some_and(|first| *first.get_or_init(|| uid) == uid);
    if controls_process(uid) || env::var("SUDO_UID").is_ok_and(|sudoer| sudoer.parse() == Ok(uid)) {
        return Ok(());
    }
    let account = Account::of(uid).await?;
    if account.is_in(OPERATORS) {
        return Ok(());
    }
    let own_uid = uzers::get_effective_uid();
    if spares_operators && (own_uid == 0 || Account::of(own_uid).await?.is_in(OPERATORS)) {
        return Ok(());
    }
    let name = account.name;
    Err(Box::new(Error::Credentials(format!(
        "the master at {master} is run by the Unix user {name}; if you trust that user, add it to the group \
         {OPERATORS} (usermod -aG {OPERATORS} {name}), or use --tls-ca or --insecure"
    ))))
}
