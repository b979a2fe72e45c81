//! Where the masters are, and how to talk to them.

use std::env;
use std::error::Error as _;
use std::iter::successors;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, TrustAnchor};
use tokio::net::TcpStream;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{self, ClientTlsConfig, Endpoint};
use tonic::{Request, Status};
use tower::{BoxError, ServiceExt};

use crate::address::Address;
use crate::error::root_cause;
use crate::{DEFAULT_MASTER, Error, Leader, Token, leader};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A master that goes silent is noticed within the sum of these two.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(15);

/// A connection for the generated gRPC clients, which sends the token with each call.
pub type Channel = InterceptedService<transport::Channel, Authorization>;

/// The part of a [`Channel`] that adds the token.
#[derive(Debug, Clone)]
pub struct Authorization(Option<Token>);

impl Interceptor for Authorization {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(token) = &self.0 {
            request.metadata_mut().insert("authorization", token.header());
        }
        Ok(request)
    }
}

/// The masters of a cluster, with the credentials for them.
///
/// ```no_run
/// use apportion_client::{Connector, Framework, Subscription, Token};
///
/// # async fn example() -> Result<(), apportion_client::Error> {
/// let masters = Connector::new("m1,m2,m3")?
///     .tls_ca_file("ca.pem".as_ref())?
///     .token(Token::from_file("web.token".as_ref())?);
/// let framework = Framework::connect_with(masters, Subscription::new("web")).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Connector {
    pub(crate) addresses: Vec<Address>,
    authorities: Option<Vec<TrustAnchor<'static>>>,
    token: Option<Token>,
    is_insecure: bool,
    purpose: Purpose,
    /// The Unix user of the first master that it reached on loopback.
    first_user: Arc<OnceLock<u32>>,
}

/// What a connection is for, which decides whose master on loopback will do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To ask and to give orders, none of which is a secret.
    Operating,
    /// To send commands and their environments.
    Submitting,
    /// To run the master's commands.
    Obeying,
}

impl Connector {
    /// Takes one address, or several with commas between. Each is `HOST` or `HOST:PORT`, and the port
    /// defaults to 5050. With `https://` before it, it is reached by TLS and checked against the system's roots.
    pub fn new(addresses: &str) -> Result<Self, Error> {
        let parse = |text: &str| Address::parse(text).ok_or_else(|| Error::Address(text.to_owned()));
        let addresses = addresses.split(',').map(parse).collect::<Result<_, _>>()?;
        Ok(Self {
            addresses,
            authorities: None,
            token: None,
            is_insecure: false,
            purpose: Purpose::Submitting,
            first_user: Arc::default(),
        })
    }

    /// Goes by `APPORTION_MASTER`, `APPORTION_TLS_CA`, `APPORTION_TOKEN_FILE` and `APPORTION_INSECURE`, as
    /// the command line does.
    pub fn from_env() -> Result<Self, Error> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let addresses = variable("APPORTION_MASTER").unwrap_or_else(|| DEFAULT_MASTER.into());
        let mut connector = Self::new(&addresses.to_string_lossy())?;
        if let Some(path) = variable("APPORTION_TLS_CA") {
            connector = connector.tls_ca_file(path.as_ref())?;
        }
        if let Some(path) = variable("APPORTION_TOKEN_FILE") {
            connector = connector.token(Token::from_file(path.as_ref())?);
        }
        Ok(connector.insecure(variable("APPORTION_INSECURE").is_some_and(|value| value == "true")))
    }

    /// Uses TLS for every address, and trusts only the authorities in this PEM file.
    pub fn tls_ca_file(self, path: &Path) -> Result<Self, Error> {
        let unusable = |cause: String| Error::Credentials(format!("cannot use the CA file {path:?}: {cause}"));
        let pem = apportion_types::read_text_file(path)
            .map(String::into_bytes)
            .map_err(|error| unusable(error.to_string()))?;
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem).map_while(Result::ok));
        if store.is_empty() {
            return Err(unusable("it holds no certificate in PEM form".to_owned()));
        }
        Ok(Self { authorities: Some(store.roots), ..self })
    }

    /// Authenticates with this token.
    pub fn token(self, token: Token) -> Self {
        Self { token: Some(token), ..self }
    }

    /// Whether, without TLS, the token may be sent beyond loopback, and a master on loopback may be run by anybody.
    ///
    /// The default is no. On Linux such a master must then be run by this process's user, root, whoever started the
    /// process with `sudo`, or a member of the group `apportion`. Without a token, root and those members may use
    /// anybody's, but not another stranger's that takes over its port.
    pub fn insecure(self, is_insecure: bool) -> Self {
        Self { is_insecure, ..self }
    }

    #[doc(hidden)]
    pub fn with_purpose(self, purpose: Purpose) -> Self {
        Self { purpose, ..self }
    }

    /// The addresses, each as `HOST:PORT`.
    pub fn addresses(&self) -> impl Iterator<Item = String> {
        self.addresses.iter().map(Address::to_string)
    }

    /// Finds what would make every attempt to connect fail, without making one.
    pub fn check(&self) -> Result<(), Error> {
        self.addresses.iter().try_for_each(|address| self.endpoint(address).map(drop))
    }

    /// Connects to the leader. It asks all the masters at once, goes where followers point, and waits
    /// up to 8 seconds for an election. It changes nothing, so it is always safe to try again.
    #[doc(hidden)]
    pub async fn connect(&self) -> Result<Leader, Error> {
        self.check()?;
        leader::find(self, self.addresses.clone()).await
    }

    pub(crate) async fn dial(&self, address: &Address) -> Result<transport::Channel, Error> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        // A channel connects again by itself when its connection breaks, so each connection has to be checked.
        // Any local user may read from a master without principals, and operators may submit to it.
        let (is_anonymous, purpose) = (self.token.is_none(), self.purpose);
        let gives_nothing_away = is_anonymous && purpose == Purpose::Operating;
        let checks_user = !(self.is_insecure || self.has_tls(address) || gives_nothing_away);
        let first_user = (is_anonymous && purpose == Purpose::Submitting).then(|| self.first_user.clone());
        let tcp = tcp.map_err(BoxError::from).and_then(move |stream: TokioIo<TcpStream>| async move {
            if checks_user {
                #[cfg(target_os = "linux")]
                crate::local::check_master(stream.inner(), first_user.as_deref()).await?;
            }
            Ok::<_, BoxError>(stream)
        });
        self.endpoint(address)?.connect_with_connector(tcp).await.map_err(|error| {
            let refusal = successors(error.source(), |&cause| cause.source()).find_map(|it| it.downcast_ref::<Error>());
            refusal.cloned().unwrap_or_else(|| unreachable(address, root_cause(&error)))
        })
    }

    fn has_tls(&self, address: &Address) -> bool {
        address.is_https || self.authorities.is_some()
    }

    pub(crate) fn authorized(&self, channel: transport::Channel) -> Channel {
        InterceptedService::new(channel, Authorization(self.token.clone()))
    }

    fn endpoint(&self, address: &Address) -> Result<Endpoint, Error> {
        let tls = match &self.authorities {
            Some(authorities) => Some(ClientTlsConfig::new().trust_anchors(authorities.iter().cloned())),
            None => address.is_https.then(|| ClientTlsConfig::new().with_native_roots()),
        };
        if self.token.is_some() && tls.is_none() && !address.is_loopback() && !self.is_insecure {
            return Err(Error::Credentials(format!(
                "the token would go to {address} in plain text; use TLS, with https:// or --tls-ca, or allow it \
                 with --insecure"
            )));
        }
        let scheme = if tls.is_some() { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{address}"))
            .map_err(|_| Error::Address(address.to_string()))?
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT);
        let Some(tls) = tls else { return Ok(endpoint) };
        let unusable = |error| Error::Credentials(format!("cannot use TLS for {address}: {}", root_cause(&error)));
        endpoint.tls_config(tls.timeout(CONNECT_TIMEOUT)).map_err(unusable)
    }
}

/// Connects to the one master at this address, whether it leads or not, without credentials.
///
/// This is for tools that look at a particular master. Others use a [`Connector`].
pub async fn open_channel(address: &str) -> Result<transport::Channel, Error> {
    let parsed = Address::parse(address).ok_or_else(|| Error::Address(address.to_owned()))?;
    Connector::new(address)?.dial(&parsed).await
}

pub(crate) fn unreachable(address: &Address, mut cause: String) -> Error {
    // rustls says what it saw, and not what to do about it.
    let ways_out = [
        ("UnknownIssuer", "; name the authority that signed it with --tls-ca"),
        ("CaUsedAsEndEntity", "; the master's certificate must not be an authority's, so make it with CA:FALSE"),
        ("InvalidContentType", "; the master does not seem to use TLS"),
    ];
    cause += ways_out.iter().find(|(sign, _)| cause.contains(sign)).map_or("", |(_, way_out)| way_out);
    Error::Unreachable { address: address.to_string(), cause }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_leaves_the_machine_in_plain_text_only_if_the_user_says_so() {
        let with_token = |addresses| Connector::new(addresses).unwrap().token("secret".parse().unwrap());
        let error = with_token("localhost,m2").check().unwrap_err().to_string();
        assert!(error.starts_with("the token would go to m2:5050 in plain text"), "{error}");
        assert_eq!(with_token("localhost,127.0.0.2").check(), Ok(()));
        assert_eq!(with_token("localhost,m2").insecure(true).check(), Ok(()));
        assert_eq!(Connector::new("m2").unwrap().check(), Ok(()));
    }
}
