//! One connection, on which gRPC and plain HTTP are served alike.
//!
//! tonic's own server, like hyper's timeout for headers, closes an HTTP/1.1 connection that has been idle for
//! a while, which Mesos clients do not survive. Here only strangers are on the clock.

use std::future::pending;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{convert, io};

use axum::Router;
use axum::http::header::{AUTHORIZATION, X_CONTENT_TYPE_OPTIONS, X_FRAME_OPTIONS};
use axum::http::{HeaderValue, Request};
use axum::response::Response;
use hyper::body::Incoming;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tonic::transport::server::{Connected, TcpConnectInfo};
use tracing::{debug, info};

use crate::guard::{Guard, Pass, Peer};
use crate::principal::Principal;
use crate::refusal::{Refusal, RefusalLog, is_grpc};
use crate::secret::Digest;
use crate::tls::Certificate;
use crate::unread::UnreadReplies;

/// An HTTP/2 peer that goes silent is noticed within the sum of these two.
pub(crate) const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
pub(crate) const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a connection has for its handshake and for a first request that shows that it belongs.
const STRANGER_TIMEOUT: Duration = Duration::from_secs(30);
/// How long one has to hear that it is not wanted.
const PARTING_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_HEADER_BYTES: u32 = 64 << 10;
/// Following a job takes a stream for each running task.
const MAX_STREAMS: u32 = 100_000;
/// The first byte that a TLS client sends.
const TLS_HANDSHAKE: u8 = 0x16;

/// Among each request's extensions. It is the only way to be rid of a peer that does not read.
#[derive(Debug, Clone, Default)]
pub struct Line(CancellationToken);

impl Line {
    /// Closes the request's connection, whatever is still to be sent on it.
    pub fn hang_up(&self) {
        self.0.cancel();
    }

    pub(crate) fn is_hung_up(&self) -> bool {
        self.0.is_cancelled()
    }
}

/// What a listener's connections share.
pub(crate) struct Site {
    pub(crate) guard: Guard,
    pub(crate) tls: Option<Certificate>,
    pub(crate) router: TowerToHyperService<Router>,
    pub(crate) refusals: RefusalLog,
    pub(crate) unread: UnreadReplies,
    pub(crate) stopping: CancellationToken,
}

pub(crate) struct Connection {
    site: Arc<Site>,
    peer: SocketAddr,
    ends: TcpConnectInfo,
    identity: Peer,
    line: Line,
    /// The answer to every request, if the connection is one too many.
    unwelcome: Option<Refusal>,
    belongs: AtomicBool,
    /// Who has been let through, with the rights that they had.
    admitted: Mutex<Vec<(Digest, Arc<Principal>)>>,
}

impl Connection {
    pub(crate) async fn serve(site: Arc<Site>, socket: TcpStream, peer: SocketAddr, unwelcome: Option<Refusal>) {
        let _ = socket.set_nodelay(true);
        let deadline = Instant::now() + if unwelcome.is_some() { PARTING_TIMEOUT } else { STRANGER_TIMEOUT };
        let (line, belongs, admitted) = Default::default();
        let ends = socket.connect_info();
        let identity = site.guard.identify(peer, ends.local_addr()).await;
        let this = Self { site, peer, ends, identity, line, unwelcome, belongs, admitted };
        let Some(opened) = this.site.stopping.run_until_cancelled(timeout_at(deadline, this.open(socket))).await else {
            return;
        };
        match opened.map_err(io::Error::from).and_then(convert::identity) {
            Ok(stream) => {
                let lacks_tls = this.site.tls.is_some() && matches!(stream, Either::Left(_));
                this.converse(stream, lacks_tls, deadline).await;
            }
            Err(error) => this.site.refusals.note(peer, "", &format_args!("the TLS handshake failed: {error}")),
        }
    }

    /// Plain text is understood on a TLS port too, if mostly to say what is wrong with it.
    async fn open(
        &self,
        socket: TcpStream,
    ) -> io::Result<Either<TcpStream, impl AsyncRead + AsyncWrite + Unpin + use<>>> {
        let mut first = [0];
        match &self.site.tls {
            Some(tls) if socket.peek(&mut first).await.is_ok() && first == [TLS_HANDSHAKE] => {
                Ok(Either::Right(Box::new(TlsAcceptor::from(tls.current().config).accept(socket).await?)))
            }
            _ => Ok(Either::Left(socket)),
        }
    }

    async fn converse(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
        lacks_tls: bool,
        deadline: Instant,
    ) {
        let mut builder = Builder::new(TokioExecutor::new());
        // Some clients look headers up just as Mesos spells them.
        builder.http1().title_case_headers(true).header_read_timeout(None).max_buf_size(MAX_HEADER_BYTES as usize);
        // Otherwise a reply is copied to a buffer, where it would wait uncounted.
        builder.http1().writev(true);
        builder
            .http2()
            .timer(TokioTimer::new())
            .max_header_list_size(MAX_HEADER_BYTES)
            .max_concurrent_streams(MAX_STREAMS)
            .keep_alive_interval(KEEPALIVE_INTERVAL)
            .keep_alive_timeout(KEEPALIVE_TIMEOUT);
        let revoked = self.revocation();
        let service = service_fn(|request| self.answer(request, lacks_tls));
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        let outcome = tokio::select! {
            outcome = &mut connection => outcome,
            () = self.line.0.cancelled() => Ok(()),
            () = revoked => Ok(()),
            () = self.stays_a_stranger(deadline) => {
                connection.as_mut().graceful_shutdown();
                timeout(PARTING_TIMEOUT, connection).await.unwrap_or(Ok(()))
            }
            () = self.site.stopping.cancelled() => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        if let Err(error) = outcome {
            debug!(peer = %self.peer, cause = error.to_string(), "connection failed");
        }
    }

    fn answer(
        &self,
        request: Request<Incoming>,
        lacks_tls: bool,
    ) -> impl Future<Output = Result<Response, convert::Infallible>> + use<> {
        let (mut head, body) = request.into_parts();
        head.extensions.insert(self.ends.clone());
        head.extensions.insert(self.line.clone());
        self.identity.user.map(|user| head.extensions.insert(user));
        // So that no handler's Debug output can show it.
        head.headers.get_mut(AUTHORIZATION).into_iter().for_each(|value| value.set_sensitive(true));
        let may_be_a_browser = !is_grpc(&head);
        let check = || self.site.guard.check(&head, &self.identity, lacks_tls);
        let answer = match self.unwelcome.clone().map_or_else(check, Err) {
            Ok(pass) => {
                pass.caller().map(|caller| head.extensions.insert(caller));
                self.remember(pass);
                Ok(self.site.router.call(Request::from_parts(head, body)))
            }
            Err(refusal) => {
                self.site.refusals.note(self.peer, head.uri.path(), &refusal);
                Err(refusal.answer(&head))
            }
        };
        let (unread, line) = (self.site.unread.clone(), self.line.clone());
        async move {
            let mut response = match answer {
                Ok(routed) => {
                    let (head, body) = routed.await?.into_parts();
                    Response::from_parts(head, unread.count(body, line).await)
                }
                Err(refusal) => refusal,
            };
            if may_be_a_browser {
                response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
                response.headers_mut().insert(X_FRAME_OPTIONS, HeaderValue::from_static("DENY"));
            }
            Ok(response)
        }
    }

    fn remember(&self, pass: Pass) {
        self.belongs.fetch_or(!matches!(pass, Pass::Open), Ordering::Relaxed);
        if let Pass::Principal(digest, principal) = pass {
            let mut admitted = self.admitted.lock();
            if !admitted.iter().any(|(known, rights)| *known == digest && *rights == principal) {
                admitted.push((digest, principal));
            }
        }
    }

    async fn stays_a_stranger(&self, deadline: Instant) {
        sleep_until(deadline).await;
        if self.belongs.load(Ordering::Relaxed) {
            pending().await
        }
    }

    /// Returns when somebody on this connection has lost a token or a right, since a stream is checked only once.
    async fn revocation(&self) {
        let Some(mut principals) = self.site.guard.principals.clone() else { return pending().await };
        while principals.changed().await.is_ok() {
            let (now, admitted) = (principals.borrow(), self.admitted.lock());
            let lost = admitted.iter().find(|(digest, then)| !now.find(digest).is_some_and(|now| now.covers(then)));
            if let Some((_, principal)) = lost {
                return info!(peer = %self.peer, principal = principal.name, "connection closed, for a loss of rights");
            }
        }
        pending().await
    }
}
