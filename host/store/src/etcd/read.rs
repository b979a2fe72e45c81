//! Reading a store in pages, all at one revision.

use std::collections::BTreeSet;

use prost::Message;

use super::client::Client;
use super::keys::{Folder, Keys};
use crate::format::{Snapshot, check_format};
use crate::messages::etcd::{KeyValue, Range};
use crate::messages::stored::{Head, Journal, Record};
use crate::{Batch, Contents, Error};

const RECORDS_PER_PAGE: i64 = 1000;
const PARTS_PER_PAGE: i64 = 16;
/// For each page etcd walks all the keys that remain, so pages of a fixed size would take quadratic time.
const MAX_PAGES: i64 = 16;

/// A view of the store at the revision at which its head was read.
pub(super) struct Reader<'a> {
    client: &'a Client,
    keys: &'a Keys,
    revision: i64,
    /// The head of an empty prefix is all zeroes.
    pub(super) head: Head,
    pub(super) head_revision: i64,
}

pub(super) struct Loaded {
    pub(super) snapshot: Snapshot,
    /// The keys whose records say that they are in parts.
    pub(super) split: BTreeSet<String>,
}

impl<'a> Reader<'a> {
    pub(super) async fn begin(client: &'a Client, keys: &'a Keys) -> Result<Self, Error> {
        let (entry, revision) = client.get(keys.head()).await?;
        let mut reader = Self { client, keys, revision, head: Head::default(), head_revision: 0 };
        if let Some(entry) = entry {
            reader.head = reader.decode(&entry.value, "its head")?;
            reader.head_revision = entry.mod_revision;
            check_format(reader.head.format, client.place())?;
        }
        Ok(reader)
    }

    /// A batch that is committed but may be applied only in part.
    pub(super) async fn journal(&self) -> Result<Batch, Error> {
        if self.head.journal_parts == 0 {
            return Ok(Batch::default());
        }
        let bytes = self.join(&self.keys.journal(), self.head.journal_parts, "its journal").await?;
        let journal: Journal = self.decode(&bytes, "its journal")?;
        Ok(journal.changes.into_iter().map(|change| (change.key, change.value)).collect())
    }

    pub(super) async fn load(&self) -> Result<Loaded, Error> {
        let journal = self.journal().await?;
        let (mut contents, mut split) = (Contents::new(), BTreeSet::new());
        let data = self.keys.data();
        let skipped = data.key("").len();
        for entry in self.list(&data, RECORDS_PER_PAGE).await? {
            let key = entry.key.get(skipped..).and_then(|name| str::from_utf8(name).ok());
            let key = key.ok_or_else(|| self.damaged("a key is not text"))?.to_owned();
            if self.head_revision == 0 {
                return Err(self.damaged("it has records and no head"));
            }
            let what = format!("the record {key:?}");
            let Record { mut value, parts } = self.decode(&entry.value, &what)?;
            if parts > 0 {
                split.insert(key.clone());
                // The parts of a key in the journal may be half replaced.
                if !journal.touches(&key) {
                    value = self.join(&self.keys.parts_of(&key), parts, &what).await?;
                }
            }
            contents.insert(key, value);
        }
        journal.apply_to(&mut contents);
        Ok(Loaded { snapshot: Snapshot { epoch: self.head.epoch, contents }, split })
    }

    async fn join(&self, folder: &Folder, expected: u64, what: &str) -> Result<Vec<u8>, Error> {
        let parts: Vec<_> = self.list(folder, PARTS_PER_PAGE).await?.into_iter().map(|part| part.value).collect();
        if parts.len() as u64 != expected {
            return Err(self.damaged(&format!("{what} has {} parts and should have {expected}", parts.len())));
        }
        Ok(parts.concat())
    }

    /// `limit` is the size of the first page, and the least of any other.
    async fn list(&self, folder: &Folder, mut limit: i64) -> Result<Vec<KeyValue>, Error> {
        let mut entries: Vec<KeyValue> = Vec::new();
        loop {
            let key = entries.last().map_or_else(|| folder.key(""), |last| [last.key.as_slice(), &[0]].concat());
            let range = Range { key, end: folder.end(), limit, revision: self.revision, keys_only: false };
            let page = self.client.range(range).await?;
            limit = limit.max(page.count / MAX_PAGES + 1);
            entries.extend(page.entries);
            if !page.more {
                return Ok(entries);
            }
        }
    }

    fn decode<M: Message + Default>(&self, bytes: &[u8], what: &str) -> Result<M, Error> {
        M::decode(bytes).map_err(|_| self.damaged(&format!("{what} cannot be decoded")))
    }

    fn damaged(&self, cause: &str) -> Error {
        Error::damaged(self.client.place(), cause)
    }
}
