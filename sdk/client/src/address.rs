//! A master's address, as a user writes it.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

/// Where a master listens unless it is told otherwise.
pub const DEFAULT_MASTER: &str = "127.0.0.1:5050";

const DEFAULT_PORT: u16 = 5050;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Address {
    /// An IPv6 address has its brackets.
    host: String,
    port: u16,
    /// Whether it asks for TLS by starting with `https://`.
    pub(crate) is_https: bool,
}

impl Address {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let secure = text.strip_prefix("https://");
        let rest = secure.or(text.strip_prefix("http://")).unwrap_or(text);
        let rest = rest.strip_suffix('/').unwrap_or(rest);
        let (host, port) = match rest.rsplit_once(':') {
            Some((host, port)) if !rest.ends_with(']') => (host, port.parse().ok()?),
            _ => (rest, DEFAULT_PORT),
        };
        let is_valid = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(ipv6) => ipv6.parse::<Ipv6Addr>().is_ok(),
            None => !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)),
        };
        is_valid.then(|| Self { host: host.to_ascii_lowercase(), port, is_https: secure.is_some() })
    }

    /// Goes by the text alone, since what another name stands for can change.
    pub(crate) fn is_loopback(&self) -> bool {
        let ip = self.host.trim_matches(['[', ']']).parse::<IpAddr>();
        self.host == "localhost" || ip.is_ok_and(|ip| ip.to_canonical().is_loopback())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn each_spelling_gives_a_host_and_a_port() {
        for (text, expected) in [
            ("m1:80", "m1:80"),
            (" m1 ", "m1:5050"),
            ("http://m1:80/", "m1:80"),
            ("https://M1", "m1:5050"),
            ("[::1]", "[::1]:5050"),
            ("[::1]:80", "[::1]:80"),
        ] {
            assert_eq!(Address::parse(text).unwrap().to_string(), expected, "{text}");
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["", ":80", "m1:", "m1:65536", "ftp://m1:80", "m1:80/api", "a@m1", "a b", "::1", "[m1]", "a,b"] {
            assert_eq!(Address::parse(text), None, "{text}");
        }
    }

    #[test]
    fn only_what_cannot_leave_the_machine_is_loopback() {
        let texts = ["localhost", "127.0.0.2:1", "[::1]", "localhost.example", "127.0.0.1.example", "192.0.2.1"];
        assert_eq!(
            texts.map(|text| Address::parse(text).unwrap().is_loopback()),
            [true, true, true, false, false, false]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn an_address_prints_as_itself_and_a_uri_has_the_same_host(
            text in r"(https?://)?([aB1._@é-]{0,4}|\[(::)?[1f:.]{0,3}\])(:[0-9+]{0,5})?/?",
        ) {
            if let Some(address) = Address::parse(&text) {
                let uri: tonic::transport::Uri = format!("http://{address}").parse().unwrap();
                prop_assert_eq!((uri.host(), uri.port_u16()), (Some(address.host.as_str()), Some(address.port)));
                prop_assert_eq!(Address::parse(&address.to_string()), Some(Address { is_https: false, ..address }));
            }
        }
    }
}
