//! Where things are in etcd, and the operations that put them there. `proto/stored.proto` has the values.

use sha2::{Digest, Sha256};

use crate::Error;
use crate::messages::etcd::condition::{Revision, Target};
use crate::messages::etcd::operation::Kind;
use crate::messages::etcd::{Condition, Delete, Operation, Put, Range};

const MAX_PREFIX_BYTES: usize = 256;

#[derive(Debug, Clone)]
pub(super) struct Keys {
    prefix: String,
}

/// All keys that start with a path and a slash.
pub(super) struct Folder(String);

impl Keys {
    pub(super) fn new(prefix: &str) -> Result<Self, Error> {
        // Our own names start with `_`, so that `/a` and `/a/b` can be two clusters.
        if prefix.contains("/_") || prefix.len() > MAX_PREFIX_BYTES {
            let rule = format!("--etcd-prefix must not contain \"/_\", and may have up to {MAX_PREFIX_BYTES} bytes");
            return Err(Error::Options(rule));
        }
        Ok(Self { prefix: prefix.trim_end_matches('/').to_owned() })
    }

    /// The ranges before and after this cluster's keys. `` ` `` follows `_`, and an end of 0 is no end.
    pub(super) fn all_others(&self) -> [(Vec<u8>, Vec<u8>); 2] {
        [(vec![0], format!("{}/_", self.prefix).into()), (format!("{}/`", self.prefix).into(), vec![0])]
    }

    /// Holds the leader's address as text, and goes with its lease.
    pub(super) fn leader(&self) -> Vec<u8> {
        format!("{}/_leader", self.prefix).into()
    }

    pub(super) fn head(&self) -> Vec<u8> {
        format!("{}/_head", self.prefix).into()
    }

    pub(super) fn data(&self) -> Folder {
        Folder(format!("{}/_data", self.prefix))
    }

    pub(super) fn journal(&self) -> Folder {
        Folder(format!("{}/_journal", self.prefix))
    }

    pub(super) fn parts(&self) -> Folder {
        Folder(format!("{}/_parts", self.prefix))
    }

    pub(super) fn parts_of(&self, key: &str) -> Folder {
        let digest = hex::encode(Sha256::digest(key));
        Folder(format!("{}/{digest}", self.parts().0))
    }
}

impl Folder {
    pub(super) fn key(&self, name: &str) -> Vec<u8> {
        format!("{}/{name}", self.0).into()
    }

    pub(super) fn part(&self, index: usize) -> Vec<u8> {
        self.key(&format!("{index:08}"))
    }

    /// The first key after all of these: `0` follows `/`.
    pub(super) fn end(&self) -> Vec<u8> {
        format!("{}0", self.0).into()
    }

    pub(super) fn clear(&self) -> Operation {
        Operation { kind: Some(Kind::Delete(Delete { key: self.key(""), end: self.end() })) }
    }

    pub(super) fn clear_from_part(&self, index: usize) -> Operation {
        Operation { kind: Some(Kind::Delete(Delete { key: self.part(index), end: self.end() })) }
    }
}

pub(super) fn get(key: Vec<u8>) -> Operation {
    Operation { kind: Some(Kind::Range(Range { key, ..Range::default() })) }
}

pub(super) fn put(key: Vec<u8>, value: Vec<u8>) -> Operation {
    put_leased(key, value, 0)
}

pub(super) fn put_leased(key: Vec<u8>, value: Vec<u8>, lease: i64) -> Operation {
    Operation { kind: Some(Kind::Put(Put { key, value, lease })) }
}

pub(super) fn delete(key: Vec<u8>) -> Operation {
    Operation { kind: Some(Kind::Delete(Delete { key, end: Vec::new() })) }
}

pub(super) fn modified_at(key: Vec<u8>, revision: i64) -> Condition {
    Condition { target: Target::Modified.into(), key, revision: Some(Revision::Modified(revision)) }
}
