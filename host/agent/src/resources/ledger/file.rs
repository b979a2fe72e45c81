//! The ledger's file: the line `apportion-resources VERSION SHA256`, and then a protobuf message.

use std::path::{Path, PathBuf};
use std::{fs, io};

use apportion_execution::os::durable;
use apportion_proto::v1::Resource;
use apportion_proto::v1::agent_call::KnownOperation;
use prost::Message;
use sha2::{Digest, Sha256};
use tokio::task::spawn_blocking;

use crate::Error;

const NAME: &str = "resources.state";
const MAGIC: &str = "apportion-resources";
const VERSION: u64 = 1;

/// The net effect of all operations is kept, and not the total, so that the flags can change under it.
#[derive(Message)]
pub(super) struct Saved {
    #[prost(message, repeated, tag = "1")]
    pub(super) consumed: Vec<Resource>,
    #[prost(message, repeated, tag = "2")]
    pub(super) produced: Vec<Resource>,
    #[prost(uint64, tag = "3")]
    pub(super) last_operation: u64,
    /// In a pending operation, `converted` is what it is going to produce.
    #[prost(message, repeated, tag = "4")]
    pub(super) operations: Vec<KnownOperation>,
}

#[derive(Debug)]
pub(super) struct StateFile {
    pub(super) path: PathBuf,
}

impl StateFile {
    pub(super) fn within(work_dir: &Path) -> Self {
        Self { path: work_dir.join(NAME) }
    }

    pub(super) fn load(&self) -> Result<Saved, Error> {
        match fs::read(&self.path) {
            Ok(bytes) => self.parse(&bytes),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Saved::default()),
            Err(cause) => Err(Error::WorkDir { path: self.path.clone(), cause }),
        }
    }

    pub(super) async fn save(&self, saved: Saved) -> io::Result<()> {
        let path = self.path.clone();
        let write = move || {
            let body = saved.encode_to_vec();
            durable::write(&path, &[format!("{MAGIC} {VERSION} {}\n", checksum(&body)).into_bytes(), body].concat())
        };
        spawn_blocking(write).await?.map_err(|error| io::Error::other(format!("cannot write {:?}: {error}", self.path)))
    }

    pub(super) fn damaged(&self, cause: impl ToString) -> Error {
        Error::DamagedState { path: self.path.clone(), cause: cause.to_string() }
    }

    fn parse(&self, bytes: &[u8]) -> Result<Saved, Error> {
        let mut parts = bytes.splitn(2, |&byte| byte == b'\n');
        let header = String::from_utf8_lossy(parts.next().unwrap_or_default());
        let body = parts.next().unwrap_or_default();
        let mut words = header.split(' ');
        match (words.next(), words.next().and_then(|version| version.parse().ok()), words.next()) {
            (Some(MAGIC), Some(version), _) if version > VERSION => {
                Err(Error::NewerFormat { path: self.path.clone(), version })
            }
            (Some(MAGIC), Some(VERSION), Some(sum)) if sum == checksum(body) => {
                Saved::decode(body).map_err(|error| self.damaged(error))
            }
            (Some(MAGIC), Some(VERSION), _) => Err(self.damaged("its checksum is wrong")),
            _ => Err(self.damaged("its first line is not a header")),
        }
    }
}

fn checksum(body: &[u8]) -> String {
    hex::encode(Sha256::digest(body))
}
