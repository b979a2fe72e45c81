//! Whose store this is, and which copy of it.

use prost::Message;

use crate::Contents;
use crate::format::{Snapshot, epoch_after};
pub use crate::messages::stored::Identity;

impl Identity {
    /// Its key among the contents.
    pub const KEY: &str = "identity";

    /// `None` until a master has led on the store.
    pub fn read(contents: &Contents) -> Result<Option<Self>, prost::DecodeError> {
        contents.get(Self::KEY).map(|value| Self::decode(value.as_slice())).transpose()
    }
}

impl Snapshot {
    /// Makes it outrank the store that it was taken from, which may still exist.
    pub(crate) fn begin_generation(&mut self) {
        if let Ok(Some(mut identity)) = Identity::read(&self.contents) {
            identity.generation = epoch_after(identity.generation.max(self.epoch));
            self.contents.insert(Identity::KEY.to_owned(), identity.encode_to_vec());
        }
    }
}
