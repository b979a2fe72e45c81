//! A component's bytes, and where they came from.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use apportion_types::printable;
use sha2::{Digest, Sha256};

use crate::shipped;

/// The bytes of a component, not yet checked in any way. It is cheap to clone.
#[derive(Clone)]
pub struct Code {
    bytes: Arc<[u8]>,
    digest: String,
    origin: String,
    is_shipped: bool,
}

impl Code {
    /// `origin` is what errors call it, such as the name of its file.
    pub fn new(origin: &str, bytes: impl Into<Arc<[u8]>>) -> Self {
        let bytes = bytes.into();
        let digest = hex::encode(Sha256::digest(&bytes));
        Self { bytes, digest, origin: printable(origin, 300), is_shipped: false }
    }

    /// The shipped policy of this name.
    pub fn shipped(name: &str) -> Option<Self> {
        Some(Self::built_in(name, shipped::component(name)?))
    }

    pub(crate) fn built_in(name: &str, bytes: &'static [u8]) -> Self {
        Self { is_shipped: true, ..Self::new(name, bytes) }
    }

    /// Reads just enough of a file to tell if it has more than `most` bytes.
    pub(crate) fn read(path: &str, most: usize) -> Result<Self, String> {
        if !std::fs::metadata(path).map_err(|error| error.to_string())?.is_file() {
            return Err("it is not a regular file".to_owned());
        }
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(most as u64 + 1).read_to_end(&mut bytes));
        read.map(|_| Self::new(path, bytes)).map_err(|error| error.to_string())
    }

    /// Pulls a component from a registry, unless it has more than `most_mib`.
    pub(crate) fn pull(reference: &str, most_mib: u32) -> Result<Self, String> {
        let bytes = apportion_registry::pull_component(reference, most_mib).map_err(|error| format!("{error:#}"))?;
        Ok(Self::new(reference, bytes))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The SHA-256 of the bytes, in hexadecimal.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    pub fn origin(&self) -> &str {
        &self.origin
    }

    pub fn is_shipped(&self) -> bool {
        self.is_shipped
    }
}

impl std::fmt::Debug for Code {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({})", self.origin, self.digest)
    }
}
