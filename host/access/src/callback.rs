//! How a master calls an agent. The agent tells it on registering, so there is nothing to set up.

use std::sync::Arc;
use std::time::Duration;

use apportion_client::Token;
use apportion_types::Invalid;
use axum::http::HeaderMap;
use tonic::Request;
use tonic::metadata::MetadataMap;
use tonic::transport::{self, Channel, ClientTlsConfig, Endpoint};

use crate::connection::{KEEPALIVE_INTERVAL, KEEPALIVE_TIMEOUT};
use crate::secret::{Digest, bearer_token, new_token};
use crate::tls::Pinned;

const AUTHORIZATION_KEY: &str = "apportion-callback-authorization";
const CERTIFICATE_KEY: &str = "apportion-callback-certificate";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// A token that an agent has made for its master, and the certificate by which to know the agent.
/// The default has neither.
#[derive(Debug, Clone, Default)]
pub struct Callback {
    token: Option<Token>,
    certificate: Option<Digest>,
}

impl Callback {
    pub(crate) fn new(certificate: Option<Digest>) -> Self {
        Self { token: Some(new_token()), certificate }
    }

    /// On the agent: adds it to the call that opens a session.
    pub fn offer(&self, metadata: &mut MetadataMap) {
        if let Some(token) = &self.token {
            metadata.insert(AUTHORIZATION_KEY, token.header());
        }
        if let Some(fingerprint) = self.certificate.and_then(|it| it.to_string().parse().ok()) {
            metadata.insert(CERTIFICATE_KEY, fingerprint);
        }
    }

    /// On the agent: whether a request has the token.
    pub fn is_presented(&self, headers: &HeaderMap) -> bool {
        let both = self.token.as_ref().zip(bearer_token(headers));
        both.is_some_and(|(own, given)| Digest::of(own.reveal()) == Digest::of(given))
    }

    /// On the master: reads what an agent has offered.
    pub fn offered_in(metadata: &MetadataMap) -> Result<Self, Invalid> {
        let text = |key| metadata.get(key).map(|value| value.to_str().unwrap_or_default());
        let token = text(AUTHORIZATION_KEY).map(|text| text.trim_start_matches("Bearer ").parse::<Token>());
        let certificate = text(CERTIFICATE_KEY).map(|text| text.parse().map_err(Invalid::new));
        Ok(Self {
            token: token.transpose().map_err(|error| error.at(AUTHORIZATION_KEY))?,
            certificate: certificate.transpose().map_err(|error| error.at(CERTIFICATE_KEY))?,
        })
    }

    /// Whether the agent serves TLS.
    pub fn has_tls(&self) -> bool {
        self.certificate.is_some()
    }

    /// On the master: connects to the agent at `HOST:PORT`.
    pub async fn connect(&self, address: &str) -> Result<Channel, transport::Error> {
        let scheme = if self.has_tls() { "https" } else { "http" };
        let mut endpoint = Endpoint::from_shared(format!("{scheme}://{address}"))?
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_nodelay(true)
            .http2_keep_alive_interval(KEEPALIVE_INTERVAL)
            .keep_alive_timeout(KEEPALIVE_TIMEOUT);
        if let Some(fingerprint) = self.certificate {
            let config = ClientTlsConfig::new().timeout(KEEPALIVE_TIMEOUT);
            endpoint = endpoint.tls_config_with_verifier(config, Arc::new(Pinned::new(fingerprint)))?;
        }
        endpoint.connect().await
    }

    /// On the master: a request that has the token.
    pub fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        if let Some(token) = &self.token {
            request.metadata_mut().insert("authorization", token.header());
        }
        request
    }
}
