//! What the Unix users of this machine may do where there are no principals.

use std::io;
use std::net::SocketAddr;

use apportion_client::local::{Account, OPERATORS, controls_process, peer_uid};
use tokio::sync::OnceCell;

use crate::Caller;

/// The group whose members may join as agents. Tasks run as their agent's user, so they get no more than this.
pub(crate) const AGENTS: &str = "apportion-agent";

/// The Unix user at the other end of a connection. It is among a request's extensions if both ends are on this
/// machine and the kernel knows the user.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LocalUser {
    /// The user's id.
    pub uid: u32,
}

impl LocalUser {
    pub(crate) fn at(peer: SocketAddr, own: SocketAddr) -> io::Result<Self> {
        peer_uid(peer, own).map(|uid| Self { uid })
    }

    /// Whether this is root or the daemon's own user, from whom the daemon can keep nothing.
    pub fn controls_daemon(self) -> bool {
        controls_process(self.uid)
    }

    /// The user's rights as of now.
    pub(crate) async fn caller(self) -> io::Result<Caller> {
        if self.controls_daemon() {
            return Ok(self.trusted().await);
        }
        let account = Account::of(self.uid).await?;
        let is_agent = account.is_in(AGENTS);
        Ok(if account.is_in(OPERATORS) {
            Caller::trusted(&account.name)
        } else {
            Caller::reader(account.name, is_agent)
        })
    }

    /// The user with every right. Its name is only for owning jobs, so no failure to find that keeps it out.
    pub(crate) async fn trusted(self) -> Caller {
        static OWN_NAME: OnceCell<String> = OnceCell::const_new();
        let look_up = || async { Account::of(self.uid).await.map(|account| account.name) };
        let name = match self.uid {
            0 => Ok("root".to_owned()),
            _ if self.controls_daemon() => OWN_NAME.get_or_try_init(look_up).await.cloned(),
            _ => look_up().await,
        };
        Caller::trusted(&name.unwrap_or_else(|_| self.uid.to_string()))
    }
}
