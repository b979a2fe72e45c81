//! Where something is in a registry.

use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};

const SCHEME: &str = "oci://";
const FORM: &str = "a reference is oci://HOST/NAME:TAG or oci://HOST/NAME@sha256:DIGEST, with NAME in lower case";

/// Whether `text` is meant as a [`Reference`], well formed or not.
pub fn is_reference(text: &str) -> bool {
    text.starts_with(SCHEME)
}

/// `oci://HOST/NAME`, with a tag, a digest or both. With neither, the tag is `latest`.
#[derive(Debug, Clone)]
pub struct Reference(pub(crate) oci_client::Reference);

impl Reference {
    /// The registry's host, without a port.
    pub(crate) fn host(&self) -> &str {
        let registry = self.0.registry();
        registry.split_once(':').map_or(registry, |(host, _)| host)
    }

    pub(crate) fn is_on_loopback(&self) -> bool {
        self.host() == "localhost" || self.host().parse().is_ok_and(|address: Ipv4Addr| address.is_loopback())
    }
}

impl FromStr for Reference {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let rest = text.strip_prefix(SCHEME).context(FORM)?;
        // Without this, a slip would be taken for a name on Docker Hub.
        let has_host = rest.split_once('/').is_some_and(|(host, _)| host.contains(['.', ':']) || host == "localhost");
        ensure!(has_host, "it names no registry; {FORM}");
        Ok(Self(rest.parse().context(FORM)?))
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{SCHEME}{}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machine_counts_as_loopback() {
        let is_on_loopback = |host| format!("oci://{host}/a").parse::<Reference>().unwrap().is_on_loopback();
        assert!(["localhost", "localhost:5000", "127.0.0.1:5000", "127.8.9.1"].into_iter().all(is_on_loopback));
        let others = ["localhost.example", "127.0.0.1.example:5000", "192.0.2.1:5000", "registry:5000"];
        assert!(!others.into_iter().any(is_on_loopback));
    }

    #[test]
    fn a_reference_names_its_registry() {
        for text in ["a.example/b", "oci://", "oci://b", "oci://team/b:1", "oci://a.example/B", "oci://a.example/b@c"] {
            assert!(text.parse::<Reference>().unwrap_err().to_string().contains(FORM), "{text}");
        }
        assert_eq!("oci://a.example/b".parse::<Reference>().unwrap().to_string(), "oci://a.example/b:latest");
    }
}
