//! Commits of any size, out of transactions of limited size.
//!
//! Each transaction has two conditions. That the leader's key is still this term's fences a deposed leader.
//! That the head, which each one writes, is as this writer last saw it makes them a chain: one that timed out
//! and is still on its way cannot land after a later one.
//!
//! A batch that fits in a transaction is that transaction. A larger one is first written as a journal. It is
//! committed when the head points to the journal, and whoever reads or leads next honours that.

use std::collections::BTreeSet;
use std::mem;

use prost::Message;

use super::client::Client;
use super::keys::{self, Keys};
use super::lease::superseded;
use super::read::Reader;
use crate::format::FORMAT;
use crate::messages::etcd::{Operation, Transaction};
use crate::messages::stored::{Change, Head, Journal, Record};
use crate::store::MAX_KEY_BYTES;
use crate::{Batch, Error};

/// By default etcd allows 128, and one is the head's.
const MAX_OPERATIONS: usize = 127;
/// By default etcd allows 1.5 MiB.
const MAX_TRANSACTION_BYTES: usize = 1 << 20;
const PART_BYTES: usize = 250_000;
const _: () = assert!(PART_BYTES + 2 * MAX_KEY_BYTES < MAX_TRANSACTION_BYTES);
/// A transaction that is sent twice finds its own first copy in the way, and the commit has to start again.
const ATTEMPTS: usize = 3;

pub(super) struct Writer {
    client: Client,
    keys: Keys,
    /// The revision at which this term wrote the leader's key.
    fence: i64,
    epoch: u64,
    /// Unknown after a commit that failed or was dropped.
    head_revision: Option<i64>,
    /// At least the keys that have parts.
    split: BTreeSet<String>,
}

enum Failure {
    HeadMoved,
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl Writer {
    pub(super) fn new(client: Client, keys: Keys, fence: i64, epoch: u64, split: BTreeSet<String>) -> Self {
        Self { client, keys, fence, epoch, head_revision: None, split }
    }

    pub(super) async fn commit(&mut self, batch: &Batch) -> Result<(), Error> {
        for _ in 0..ATTEMPTS {
            match self.attempt(batch).await {
                Ok(()) => return Ok(()),
                Err(Failure::HeadMoved) => {}
                Err(Failure::Other(error)) => return Err(error),
            }
        }
        Err(Error::unavailable(self.client.place(), "its answers keep being lost, or something else writes there"))
    }

    async fn attempt(&mut self, batch: &Batch) -> Result<(), Failure> {
        let head = match self.head_revision.take() {
            Some(revision) => revision,
            None => self.settle().await?,
        };
        let mut transactions = pack(self.operations(batch));
        let head = if transactions.len() > 1 {
            self.apply_journal(self.write_journal(head, batch).await?, transactions).await?
        } else {
            self.write(head, transactions.pop().unwrap_or_default(), 0).await?
        };
        for (key, _) in batch.iter().filter(|(_, value)| value.is_none_or(|value| value.len() <= PART_BYTES)) {
            self.split.remove(key);
        }
        self.head_revision = Some(head);
        Ok(())
    }

    /// Finishes or discards whatever an earlier commit or leader has left.
    async fn settle(&mut self) -> Result<i64, Failure> {
        let reader = Reader::begin(&self.client, &self.keys).await?;
        let (head, parts, journal) = (reader.head_revision, reader.head.journal_parts, reader.journal().await?);
        let transactions = pack(self.operations(&journal));
        self.apply_journal(Journalled { head, parts }, transactions).await
    }

    async fn write_journal(&self, mut head: i64, batch: &Batch) -> Result<Journalled, Failure> {
        let changes = batch.iter().map(|(key, value)| Change { key: key.to_owned(), value: value.map(Vec::from) });
        let bytes = Journal { changes: changes.collect() }.encode_to_vec();
        let (folder, parts) = (self.keys.journal(), bytes.len().div_ceil(PART_BYTES) as u64);
        let puts = bytes.chunks(PART_BYTES).enumerate().map(|(index, part)| keys::put(folder.part(index), part.into()));
        let mut transactions = pack(puts);
        let last = transactions.pop().unwrap_or_default();
        for operations in transactions {
            head = self.write(head, operations, 0).await?;
        }
        Ok(Journalled { head: self.write(head, last, parts).await?, parts })
    }

    async fn apply_journal(&self, journal: Journalled, transactions: Vec<Vec<Operation>>) -> Result<i64, Failure> {
        let Journalled { mut head, parts } = journal;
        for operations in transactions {
            head = self.write(head, operations, parts).await?;
        }
        self.write(head, vec![self.keys.journal().clear()], 0).await
    }

    /// A key's record comes after its parts, so while it has parts that the journal would not write again,
    /// its record says so.
    fn operations(&mut self, batch: &Batch) -> Vec<Operation> {
        let (mut operations, data) = (Vec::new(), self.keys.data());
        for (key, value) in batch.iter() {
            let large = value.filter(|value| value.len() > PART_BYTES).unwrap_or_default();
            let parts = large.len().div_ceil(PART_BYTES);
            if parts > 0 {
                self.split.insert(key.to_owned());
            }
            if self.split.contains(key) {
                let folder = self.keys.parts_of(key);
                let pieces = large.chunks(PART_BYTES).enumerate();
                operations.extend(pieces.map(|(index, part)| keys::put(folder.part(index), part.into())));
                operations.push(folder.clear_from_part(parts));
            }
            operations.push(match value {
                Some(value) => {
                    let value = if parts > 0 { Vec::new() } else { value.into() };
                    keys::put(data.key(key), Record { value, parts: parts as u64 }.encode_to_vec())
                }
                None => keys::delete(data.key(key)),
            });
        }
        operations
    }

    /// Takes the head's revision, and returns its new one.
    async fn write(&self, head: i64, mut then: Vec<Operation>, journal_parts: u64) -> Result<i64, Failure> {
        let value = Head { format: FORMAT, epoch: self.epoch, journal_parts }.encode_to_vec();
        then.push(keys::put(self.keys.head(), value));
        let conditions =
            vec![keys::modified_at(self.keys.leader(), self.fence), keys::modified_at(self.keys.head(), head)];
        let otherwise = vec![keys::get(self.keys.leader())];
        let reply = self.client.transact(Transaction { conditions, then, otherwise }).await?;
        if reply.succeeded {
            return Ok(reply.header.unwrap_or_default().revision);
        }
        let mut leader = reply.replies.iter().flat_map(|reply| &reply.range).flat_map(|range| &range.entries);
        if leader.any(|entry| entry.mod_revision == self.fence) {
            Err(Failure::HeadMoved)
        } else {
            Err(superseded().into())
        }
    }
}

struct Journalled {
    head: i64,
    parts: u64,
}

/// Divides operations among as few transactions as etcd's limits allow, in order.
fn pack(operations: impl IntoIterator<Item = Operation>) -> Vec<Vec<Operation>> {
    let (mut full, mut current, mut bytes) = (Vec::new(), Vec::new(), 0);
    for operation in operations {
        let size = operation.encoded_len();
        if current.len() == MAX_OPERATIONS || bytes + size > MAX_TRANSACTION_BYTES {
            full.push(mem::take(&mut current));
            bytes = 0;
        }
        bytes += size;
        current.push(operation);
    }
    full.extend((!current.is_empty()).then_some(current));
    full
}
