//! A daemon's one port.

use std::fmt;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::request::Parts;
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, lookup_host};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::warn;

use crate::connection::{Connection, Site};
use crate::guard::Guard;
use crate::principals_file::{PrincipalsFile, PrincipalsHealth};
use crate::refusal::Refusal;
use crate::tls::Certificate;
use crate::{Callback, Error, Rule, ServerOptions};

const DEFAULT_MAX_CONNECTIONS: usize = 100_000;
/// This many beyond the limit are told so at a time. Any more are just closed.
const MAX_TURNED_AWAY: usize = 64;
/// Being out of file descriptors, for one, does not pass at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A bound port, with its principals and its certificate.
pub struct Listener {
    socket: TcpListener,
    local_addr: SocketAddr,
    principals: Option<PrincipalsFile>,
    is_insecure: bool,
    tls: Option<Certificate>,
    hosts: Vec<String>,
    max_connections: usize,
}

impl Listener {
    /// Reads the files and binds the port, unless that would open it to strangers. Port 0 picks a free one.
    pub async fn bind(listen: &str, options: &ServerOptions) -> Result<Self, Error> {
        let (principals, tls) = options.load()?;
        let cannot_listen = |cause| Error::Listen { address: listen.to_owned(), cause };
        let addresses: Vec<_> = lookup_host(listen).await.map_err(cannot_listen)?.collect();
        check_exposure(&addresses, options)?;
        let socket = TcpListener::bind(addresses.as_slice()).await.map_err(cannot_listen)?;
        // After a failover every agent connects at once. The kernel lowers this to `net.core.somaxconn`.
        rustix::net::listen(&socket, i32::MAX).map_err(|cause| cannot_listen(cause.into()))?;
        let local_addr = socket.local_addr().map_err(cannot_listen)?;

        let mut hosts = options.allowed_hosts.clone();
        hosts.extend(listen.rsplit_once(':').map(|(host, _)| host.to_owned()));
        let max_connections = options.max_connections.map_or_else(default_max_connections, NonZeroUsize::get);
        Ok(Self { socket, local_addr, principals, is_insecure: options.insecure, tls, hosts, max_connections })
    }

    /// Where it listens.
    pub fn local_addr(&self) -> SocketAddr {
        self.local_addr
    }

    /// Whether it has principals.
    pub fn authenticates(&self) -> bool {
        self.principals.is_some()
    }

    /// Follows how it gets on with its principals file.
    pub fn principals_health(&self) -> PrincipalsHealth {
        PrincipalsHealth(self.principals.as_ref().map(PrincipalsFile::subscribe))
    }

    /// Its certificate, if it serves TLS.
    pub fn certificate(&self) -> Option<Certificate> {
        self.tls.clone()
    }

    /// A new way for a master to call this listener.
    pub fn callback(&self) -> Callback {
        Callback::new(self.tls.as_ref().map(|tls| tls.current().fingerprint))
    }

    /// Hands `router` the requests that meet their `rule`. Once `stop` is ready it takes no more, and
    /// returns when those under way have been answered.
    pub async fn serve(
        self,
        router: Router,
        rule: impl Fn(&Parts) -> Rule + Send + Sync + 'static,
        stop: impl Future<Output = ()>,
    ) {
        let Self { socket, local_addr: address, principals, is_insecure, tls, hosts, max_connections } = self;
        if !is_loopback(&address) && principals.is_none() {
            warn!(%address, "there is no authentication: whoever can connect is in control");
        } else if !is_loopback(&address) && tls.is_none() {
            warn!(%address, "there is no TLS: whoever is on the way can read tokens");
        }
        let site = Arc::new(Site {
            guard: Guard {
                principals: principals.as_ref().map(PrincipalsFile::subscribe),
                is_insecure,
                hosts: is_loopback(&address).then_some(hosts),
                rule: Box::new(rule),
            },
            tls,
            router: TowerToHyperService::new(router.with_state(())),
            refusals: Default::default(),
            unread: Default::default(),
            stopping: Default::default(),
        });
        let _reloader: JoinSet<()> = principals.into_iter().map(PrincipalsFile::follow_changes).collect();

        let (mut served, mut turned_away) = (JoinSet::new(), JoinSet::new());
        let mut stop = pin!(stop);
        loop {
            let accepted = tokio::select! {
                biased;
                () = &mut stop => break,
                Some(_) = served.join_next() => continue,
                Some(_) = turned_away.join_next() => continue,
                accepted = socket.accept() => accepted,
            };
            match accepted {
                Ok((stream, peer)) if served.len() < max_connections => {
                    served.spawn(Connection::serve(site.clone(), stream, peer, None));
                }
                Ok((stream, peer)) if turned_away.len() < MAX_TURNED_AWAY => {
                    turned_away.spawn(Connection::serve(
                        site.clone(),
                        stream,
                        peer,
                        Some(Refusal::Crowded(max_connections)),
                    ));
                }
                Ok((_, peer)) => site.refusals.note(peer, "", &Refusal::Crowded(max_connections)),
                Err(error) => {
                    warn!(cause = error.to_string(), "cannot accept a connection");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        drop(socket);
        site.stopping.cancel();
        while served.join_next().await.is_some() {}
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").field("local_addr", &self.local_addr).finish_non_exhaustive()
    }
}

fn is_loopback(address: &SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

fn check_exposure(addresses: &[SocketAddr], options: &ServerOptions) -> Result<(), Error> {
    match addresses.iter().find(|address| !is_loopback(address)) {
        Some(&address) if options.principals.is_none() && !options.insecure => Err(Error::Exposed { address }),
        _ => Ok(()),
    }
}

/// Connections must not take the descriptors that the store and the tasks need.
fn default_max_connections() -> usize {
    let files = getrlimit(Resource::Nofile).current.and_then(|files| files.try_into().ok()).unwrap_or(usize::MAX);
    DEFAULT_MAX_CONNECTIONS.min(files - files / 4)
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpStream;

    use axum::routing::get;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(20);

    #[tokio::test]
    async fn hundreds_of_connections_can_wait_to_be_accepted() {
        let most = std::fs::read_to_string("/proc/sys/net/core/somaxconn").unwrap().trim().parse().unwrap();
        let listener = Listener::bind("127.0.0.1:0", &ServerOptions::default()).await.unwrap();
        let connect = |_| TcpStream::connect_timeout(&listener.local_addr(), PATIENCE).ok();
        assert_eq!(Vec::from_iter((0..500.min(most)).map_while(connect)).len(), 500.min(most));
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn those_who_leave_too_much_unread_are_cut_off_and_those_who_read_never_are() {
        const REPLY_BYTES: usize = 32 << 20;
        let reply = axum::body::Bytes::from(vec![0; REPLY_BYTES]);
        let listener = Listener::bind("127.0.0.1:0", &ServerOptions::default()).await.unwrap();
        let (address, router) = (listener.local_addr(), Router::new().route("/", get(async move || reply)));
        tokio::spawn(listener.serve(router, |_| Rule::Open, std::future::pending()));
        let ask = || {
            let mut socket = TcpStream::connect(address).unwrap();
            socket.write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").unwrap();
            socket.read_exact(&mut [0]).map(|()| socket).unwrap()
        };
        let gets_all =
            |mut socket| std::io::copy(&mut socket, &mut std::io::sink()).is_ok_and(|it| it > REPLY_BYTES as u64);

        let slow = ask();
        assert!((0..10).all(|_| gets_all(ask())) && gets_all(slow));
        let idle = Vec::from_iter((0..12).map(|_| ask()));
        let served = Vec::from_iter(idle.into_iter().map(gets_all));
        assert_eq!(served, [&[false; 4][..], &[true; 8]].concat());
    }

    #[test]
    fn going_beyond_loopback_takes_principals_or_the_users_word() {
        let plain = ServerOptions::default();
        let insecure = ServerOptions { insecure: true, ..plain.clone() };
        let guarded = ServerOptions { principals: Some("principals.toml".into()), ..plain.clone() };
        let allowed = |addresses: &[&str]| {
            let addresses: Vec<_> = addresses.iter().map(|address| address.parse().unwrap()).collect();
            [&plain, &insecure, &guarded].map(|options| check_exposure(&addresses, options).is_ok())
        };
        assert_eq!(allowed(&["127.0.0.2:1", "[::1]:1", "[::ffff:127.0.0.1]:1"]), [true, true, true]);
        for exposed in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1"] {
            assert_eq!(allowed(&["127.0.0.1:1", exposed]), [false, true, true], "{exposed}");
        }
    }
}
