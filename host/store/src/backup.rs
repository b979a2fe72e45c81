//! A store as one file: `MAGIC`, the format as 8 bytes big-endian, the body, and the SHA-256 of all that.
//! Later formats may change only the body.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use prost::Message;
use sha2::{Digest, Sha256};

use crate::Error;
use crate::format::{FORMAT, Snapshot, check_format, unix_ms};
use crate::messages::stored;

/// The start of the year 9999. Later times cannot be printed.
const MAX_UNIX_MS: u64 = 253_370_764_800_000;

/// A snapshot that can be restored to either kind of store.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Backup {
    /// When it was taken.
    pub created_at: SystemTime,
    /// What the store held.
    pub snapshot: Snapshot,
}

impl Backup {
    /// How every backup starts.
    pub const MAGIC: &[u8] = b"apportion backup\n";

    /// A backup taken now.
    pub fn new(snapshot: Snapshot) -> Self {
        Self { created_at: SystemTime::now(), snapshot }
    }

    /// The bytes of the file.
    pub fn encode(self) -> Vec<u8> {
        let Snapshot { epoch, contents } = self.snapshot;
        let body = stored::Backup { created_at_unix_ms: unix_ms(self.created_at), epoch, contents };
        let mut bytes = [Self::MAGIC, &FORMAT.to_be_bytes(), &body.encode_to_vec()].concat();
        bytes.extend(Sha256::digest(&bytes));
        bytes
    }

    /// Checks and reads the bytes of a file, which errors call `name`.
    pub fn decode(bytes: &[u8], name: &str) -> Result<Self, Error> {
        let invalid = |cause| Error::BadBackup { name: name.to_owned(), cause };
        if !bytes.starts_with(Self::MAGIC) {
            return Err(invalid("it was not written by `apportion backup`"));
        }
        let checked = bytes.split_last_chunk::<32>().filter(|(signed, digest)| Sha256::digest(signed) == **digest);
        let (format, body) = checked
            .and_then(|(signed, _)| signed.strip_prefix(Self::MAGIC)?.split_first_chunk())
            .ok_or_else(|| invalid("its checksum does not match, so it is cut short or damaged"))?;
        check_format(u64::from_be_bytes(*format), name)?;
        let stored::Backup { created_at_unix_ms, epoch, contents } =
            Message::decode(body).map_err(|_| invalid("its contents cannot be decoded"))?;
        let created_at = UNIX_EPOCH + Duration::from_millis(created_at_unix_ms.min(MAX_UNIX_MS));
        Ok(Self { created_at, snapshot: Snapshot { epoch, contents } })
    }
}
