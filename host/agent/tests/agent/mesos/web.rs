//! A web server and a client, on loopback.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::task::spawn_blocking;
use ureq::http::{Request, Response};

use crate::fixture::{Cluster, soon};

/// Made for these tests, and good only for 127.0.0.1.
pub(super) const CERTIFICATE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/agent/mesos/data/localhost.crt");

/// Serves `/file` (with any query), `/moved` and `/stuck` until the test ends. The rest is 404.
pub(super) async fn serve(is_secure: bool) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let key = PrivateKeyDer::from_pem_slice(include_bytes!("data/localhost.key")).unwrap();
    let chain = vec![CertificateDer::from_pem_file(CERTIFICATE).unwrap()];
    let tls = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = Arc::new(tls.with_single_cert(chain, key).unwrap());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (stream, tls) = (stream.into_std().unwrap(), ServerConnection::new(tls.clone()).unwrap());
            stream.set_nonblocking(false).unwrap();
            thread::spawn(move || if is_secure { respond(StreamOwned::new(tls, stream)) } else { respond(stream) });
        }
    });
    address
}

fn respond(mut stream: impl Read + Write) -> io::Result<()> {
    let head: Vec<_> =
        BufReader::new(&mut stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
    let status = match head.first().and_then(|line| line.split([' ', '?']).nth(1)) {
        Some("/file") => "200 OK",
        Some("/moved") => "302 Found\r\nLocation: /file",
        Some("/stuck") => return io::copy(&mut stream, &mut io::sink()).map(drop),
        _ => "404 Not Found",
    };
    write!(stream, "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: 3\r\n\r\nweb")?;
    stream.flush()
}

pub(super) async fn send(request: Request<Vec<u8>>) -> Response<ureq::Body> {
    let client: ureq::Agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
    soon("a response", spawn_blocking(move || client.run(request).unwrap())).await.unwrap()
}

impl<A> Cluster<A> {
    pub(super) async fn get(&self, path: &str) -> Response<String> {
        let request = Request::get(format!("http://{}{path}", self.registration.address)).body(Vec::new()).unwrap();
        let response = send(request).await;
        spawn_blocking(|| response.map(|mut body| body.read_to_string().unwrap())).await.unwrap()
    }

    pub(super) async fn get_json(&self, path: &str) -> Value {
        let response = self.get(path).await;
        assert_eq!(response.status(), 200, "{path}: {}", response.body());
        serde_json::from_str(response.body()).unwrap()
    }
}
