//! From an address as a user writes it to a connection.

use std::net::Ipv6Addr;
use std::time::Duration;

use tonic::transport::{Channel, Endpoint};

use crate::Error;
use crate::error::root_cause;

/// Where a master listens unless it is told otherwise.
pub const DEFAULT_MASTER: &str = "127.0.0.1:5050";

const DEFAULT_PORT: u16 = 5050;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A master that goes silent is noticed within the sum of these two.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(15);

/// Connects to the master at `HOST`, `HOST:PORT` or `http://HOST:PORT`. The port defaults to 5050.
///
/// This is for tools that call the gRPC services themselves. A framework needs only
/// [`Framework::connect`](crate::Framework::connect).
pub async fn open_channel(address: &str) -> Result<Channel, Error> {
    let malformed = || Error::Address(address.to_owned());
    let address = host_and_port(address).ok_or_else(malformed)?;
    Endpoint::from_shared(format!("http://{address}"))
        .map_err(|_| malformed())?
        .connect_timeout(CONNECT_TIMEOUT)
        .tcp_nodelay(true)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .connect()
        .await
        .map_err(|error| Error::Unreachable { address, cause: root_cause(&error) })
}

fn host_and_port(address: &str) -> Option<String> {
    let address = address.trim();
    let address = address.strip_prefix("http://").unwrap_or(address);
    let address = address.strip_suffix('/').unwrap_or(address);
    let (host, port) = match address.rsplit_once(':') {
        Some((host, port)) if !address.ends_with(']') => (host, port.parse().ok()?),
        _ => (address, DEFAULT_PORT),
    };
    let is_valid = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(ipv6) => ipv6.parse::<Ipv6Addr>().is_ok(),
        None => !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)),
    };
    is_valid.then(|| format!("{host}:{port}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_gives_a_host_and_a_port() {
        for (text, expected) in [
            ("m1:80", "m1:80"),
            (" m1 ", "m1:5050"),
            ("http://m1:80/", "m1:80"),
            ("http://m1", "m1:5050"),
            ("[::1]", "[::1]:5050"),
            ("[::1]:80", "[::1]:80"),
        ] {
            assert_eq!(host_and_port(text).as_deref(), Some(expected), "{text}");
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["", ":80", "m1:", "m1:65536", "https://m1:80", "m1:80/api", "a@m1", "a b", "::1", "[m1]", "a,b"] {
            assert_eq!(host_and_port(text), None, "{text}");
        }
    }
}
