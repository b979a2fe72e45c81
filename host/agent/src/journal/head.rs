//! What the journal holds besides launches: its own name, and which masters the agent has obeyed.

use std::io;
use std::path::{Path, PathBuf};

use apportion_execution::os::log::{Format, Unreadable};
use prost::Message;
use tokio::task::spawn_blocking;
use uuid::Uuid;

use crate::Error;
use crate::error::unusable;

/// The version is that of the whole journal. In the first, each launch had a log of its own.
const FORMAT: Format = Format { magic: "apportion-journal", version: 2 };

/// The last frame counts. Adding one takes no new space for over a hundred terms, so a full disk does not cut
/// the agent off from a new leader.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Head {
    #[prost(string, tag = "1")]
    pub(super) journal_id: String,
    #[prost(uint64, tag = "2")]
    pub(super) highest_epoch: u64,
    /// Empty until the agent has had a master.
    #[prost(string, tag = "3")]
    pub(super) cluster_id: String,
    #[prost(uint64, tag = "4")]
    pub(super) store_generation: u64,
}

#[derive(Debug)]
pub(super) struct HeadFile(PathBuf);

impl HeadFile {
    pub(super) fn within(root: &Path) -> Self {
        Self(root.join("head"))
    }

    /// Also returns the version.
    pub(super) fn load(&self) -> Result<Option<(Head, u64)>, Error> {
        if !self.0.try_exists().map_err(unusable(&self.0))? {
            return Ok(None);
        }
        let last = FORMAT.read(&self.0).and_then(|(frames, log)| {
            let frame = frames.last().ok_or_else(|| Unreadable::damaged(&self.0, "it is empty"))?;
            Ok((Head::decode(frame.as_slice()).map_err(|error| Unreadable::damaged(&self.0, error))?, log.version()))
        });
        Ok(Some(last?))
    }

    /// Starts afresh under a new name.
    pub(super) fn rename_journal(&self, old: Head) -> Result<Head, Error> {
        self.replace(Head { journal_id: Uuid::new_v4().to_string(), ..old })
    }

    /// Writes a new file, in the present version.
    pub(super) fn replace(&self, head: Head) -> Result<Head, Error> {
        let saved = FORMAT.draft(&self.0, &[&head.encode_to_vec()]).and_then(|log| log.replace(&self.0)?.sync());
        saved.map(|()| head).map_err(unusable(&self.0))
    }

    pub(super) async fn save(&self, head: &Head) -> io::Result<()> {
        let (path, frame) = (self.0.clone(), head.encode_to_vec());
        let write = move || {
            let mut log = FORMAT.read(&path).map_err(io::Error::other)?.1;
            log.append(&frame).and_then(|()| log.sync())
        };
        spawn_blocking(write).await?.map_err(|error| io::Error::other(format!("cannot write {:?}: {error}", self.0)))
    }
}
