use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity, Uri};

use super::Compaction;
use super::client::describe;
use crate::Error;
use crate::messages::etcd::Login;

/// How to reach an etcd, and where in it the cluster lives.
#[derive(Debug, Clone)]
pub struct EtcdOptions {
    /// Members of one etcd cluster, as `http://HOST:PORT` or `https://HOST:PORT`.
    pub urls: Vec<String>,
    /// Clusters with different prefixes can share an etcd.
    pub prefix: String,
    /// The authorities to trust in place of the system's, as PEM.
    pub ca_file: Option<PathBuf>,
    /// A certificate to present and its key, as PEM.
    pub identity_files: Option<(PathBuf, PathBuf)>,
    /// Holds `USER:PASSWORD`.
    pub credentials_file: Option<PathBuf>,
    /// Whether that password may go beyond loopback without TLS.
    pub insecure: bool,
    /// How long a leader that has gone silent keeps its place, rounded up to seconds. A short lease makes
    /// failover quick, and also ends a term whenever etcd or the master stalls for that long.
    pub lease: Duration,
    /// When the leader compacts etcd.
    pub compaction: Compaction,
    /// How much history it then leaves.
    pub history: Duration,
}

impl EtcdOptions {
    /// The prefix of a cluster that has its etcd to itself.
    pub const DEFAULT_PREFIX: &str = "/apportion";

    /// Options for an etcd that asks for no credentials, with a lease that allows failover within 5 s.
    pub fn new(urls: Vec<String>) -> Self {
        Self {
            urls,
            prefix: Self::DEFAULT_PREFIX.to_owned(),
            ca_file: None,
            identity_files: None,
            credentials_file: None,
            insecure: false,
            lease: Duration::from_secs(3),
            compaction: Compaction::default(),
            history: Duration::from_mins(5),
        }
    }

    pub(super) fn endpoints(&self) -> Result<Vec<Endpoint>, Error> {
        if self.urls.is_empty() {
            return Err(Error::Options("--etcd needs at least one URL".to_owned()));
        }
        self.urls.iter().map(|url| self.endpoint(url.trim())).collect()
    }

    fn endpoint(&self, url: &str) -> Result<Endpoint, Error> {
        if url.contains('@') {
            return Err(Error::Options("put etcd's user and password in --etcd-credentials, not in a URL".to_owned()));
        }
        let invalid = || Error::Options(format!("{url:?} is not a URL of etcd, such as http://127.0.0.1:2379"));
        let uri: Uri = url.parse().map_err(|_| invalid())?;
        if uri.path() != "/" || uri.query().is_some() || uri.host().is_none_or(str::is_empty) {
            return Err(invalid());
        }
        match uri.scheme_str() {
            Some("https") => Endpoint::from(uri).tls_config(self.tls()?).map_err(|cause| {
                Error::Options(format!("cannot use the certificates and key for etcd: {}", describe(&cause)))
            }),
            Some("http") if self.ca_file.is_some() || self.identity_files.is_some() => {
                Err(Error::Options(format!("{url} would not use the certificates given for etcd; write https://")))
            }
            Some("http") if self.credentials_file.is_some() && !self.insecure && !is_loopback(&uri) => {
                Err(Error::Options(format!(
                    "etcd's password would go to {url} in plain text; write https://, or give --insecure if the \
                     network is trusted"
                )))
            }
            Some("http") => Ok(Endpoint::from(uri)),
            _ => Err(invalid()),
        }
    }

    fn tls(&self) -> Result<ClientTlsConfig, Error> {
        let tls = match &self.ca_file {
            Some(path) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read_pem(path)?)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        Ok(match &self.identity_files {
            Some((certificate, key)) => tls.identity(Identity::from_pem(read_pem(certificate)?, read_pem(key)?)),
            None => tls,
        })
    }

    pub(super) fn login(&self) -> Result<Option<Login>, Error> {
        let Some(path) = &self.credentials_file else { return Ok(None) };
        match read(path)?.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).split_once(':') {
            Some((user, password)) if !user.is_empty() => {
                Ok(Some(Login { user: user.to_owned(), password: password.to_owned() }))
            }
            _ => Err(Error::Options(format!("{path:?} should hold USER:PASSWORD for etcd"))),
        }
    }
}

fn is_loopback(uri: &Uri) -> bool {
    let host = uri.host().unwrap_or_default();
    let ip = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || ip.is_ok_and(|ip| ip.to_canonical().is_loopback())
}

fn read(path: &Path) -> Result<String, Error> {
    apportion_types::read_text_file(path).map_err(|cause| Error::Options(format!("cannot read {path:?}: {cause}")))
}

pub(super) fn read_pem(path: &Path) -> Result<String, Error> {
    let text = read(path)?;
    if text.contains("-----BEGIN ") { Ok(text) } else { Err(Error::Options(format!("{path:?} is not a PEM file"))) }
}
