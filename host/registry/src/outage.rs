//! Tells a registry's trouble, which may pass, from its answer.

use std::fmt;

use anyhow::Error;
use oci_client::errors::{OciDistributionError, OciEnvelope, OciErrorCode};

/// What token services, and the gateways in front of them, say with the statuses 429 and 5xx.
const WORDS_OF_OUTAGES: [&str; 6] =
    ["toomanyrequests", "too many requests", "internal server error", "gateway", "unavailable", "upstream"];

/// A failure that a later attempt may not meet.
#[derive(Debug)]
pub(crate) struct Outage(pub(crate) String);

impl fmt::Display for Outage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Whether the registry or the way to it is to blame for an error of this crate's, so that a later attempt may succeed.
pub fn is_outage(error: &Error) -> bool {
    use OciDistributionError::{AuthenticationFailure, RegistryError, RequestError, ServerError};

    match error.downcast_ref() {
        Some(RequestError(_) | ServerError { code: 408 | 429 | 500.., .. }) => true,
        Some(RegistryError { envelope, .. }) => asks_for_patience(envelope),
        // The client drops the status of a token service's answer, so only its words can tell. In doubt it is a refusal,
        // since sending a wrong password again and again can lock its user out.
        Some(AuthenticationFailure(body)) => {
            let body = body.to_lowercase();
            WORDS_OF_OUTAGES.iter().any(|words| body.contains(words))
        }
        _ => error.is::<Outage>(),
    }
}

fn asks_for_patience(envelope: &OciEnvelope) -> bool {
    envelope.errors.iter().any(|error| match &error.code {
        OciErrorCode::Other(code) => code == "UNAVAILABLE" || code == "UNKNOWN",
        code => *code == OciErrorCode::Toomanyrequests,
    })
}
