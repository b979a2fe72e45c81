//! The one port, where gRPC and plain HTTP are served side by side.
//!
//! tonic's own server closes an HTTP/1.1 connection that has been idle for 30 seconds, which Mesos
//! clients do not survive.

use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::http::Request;
use hyper::body::Incoming;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tonic::transport::server::Connected;
use tracing::{debug, warn};

/// An HTTP/2 peer that goes silent is noticed within the sum of these two.
pub(crate) const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
pub(crate) const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(20);
/// Being out of file descriptors, for one, does not pass at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Among each request's extensions. It is the only way to be rid of a peer that does not read.
#[derive(Debug, Clone, Default)]
pub(crate) struct Line(CancellationToken);

impl Line {
    /// Closes the request's connection, whatever is still to be sent on it.
    pub(crate) fn hang_up(&self) {
        self.0.cancel();
    }
}

/// Serves until `stop` is ready and every connection has closed.
pub(crate) async fn serve(listener: TcpListener, router: Router, stop: impl Future<Output = ()>) {
    let (router, mut stop) = (router.with_state(()), pin!(stop));
    let mut connections = JoinSet::new();
    let stopping = CancellationToken::new();
    loop {
        tokio::select! {
            () = &mut stop => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) => drop(connections.spawn(converse(socket, router.clone(), stopping.clone()))),
                Err(error) => {
                    warn!(cause = error.to_string(), "cannot accept a connection");
                    sleep(ACCEPT_PAUSE).await;
                }
            },
        }
    }
    drop(listener);
    stopping.cancel();
    while connections.join_next().await.is_some() {}
}

async fn converse(socket: TcpStream, router: Router, stopping: CancellationToken) {
    let _ = socket.set_nodelay(true);
    let (ends, line, router) = (socket.connect_info(), Line::default(), TowerToHyperService::new(router));
    let hung_up = line.0.clone();
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(ends.clone());
        request.extensions_mut().insert(line.clone());
        router.call(request)
    });

    let mut builder = Builder::new(TokioExecutor::new());
    // Some clients look headers up just as Mesos spells them.
    builder.http1().title_case_headers(true).header_read_timeout(None);
    builder
        .http2()
        .timer(TokioTimer::new())
        .max_concurrent_streams(None)
        .keep_alive_interval(KEEPALIVE_INTERVAL)
        .keep_alive_timeout(KEEPALIVE_TIMEOUT);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(socket), service));
    let outcome = tokio::select! {
        outcome = &mut connection => outcome,
        () = hung_up.cancelled() => Ok(()),
        () = stopping.cancelled() => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = outcome {
        debug!(cause = error.to_string(), "connection failed");
    }
}
