use std::collections::BTreeMap;

/// Everything that a store holds.
pub type Contents = BTreeMap<String, Vec<u8>>;

/// Changes that take effect together or not at all. Of two changes to one key, the later counts.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Batch {
    changes: BTreeMap<String, Option<Vec<u8>>>,
}

impl Batch {
    /// Sets a key. A value may have any size.
    pub fn put(&mut self, key: impl Into<String>, value: Vec<u8>) {
        self.changes.insert(key.into(), Some(value));
    }

    /// Removes a key, if it is there.
    pub fn delete(&mut self, key: impl Into<String>) {
        self.changes.insert(key.into(), None);
    }

    /// Adds changes that were made after these.
    pub fn append(&mut self, later: Self) {
        self.changes.extend(later.changes);
    }

    /// How many keys it changes.
    pub fn len(&self) -> usize {
        self.changes.len()
    }

    /// Whether it changes nothing.
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    /// Each key in order, with its new value or `None` if it is deleted.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Option<&[u8]>)> {
        self.changes.iter().map(|(key, value)| (key.as_str(), value.as_deref()))
    }

    pub(crate) fn touches(&self, key: &str) -> bool {
        self.changes.contains_key(key)
    }

    /// Makes the changes to a map.
    pub fn apply_to(&self, contents: &mut Contents) {
        for (key, value) in self.iter() {
            match value {
                Some(value) => contents.insert(key.to_owned(), value.to_vec()),
                None => contents.remove(key),
            };
        }
    }
}

impl FromIterator<(String, Option<Vec<u8>>)> for Batch {
    fn from_iter<I: IntoIterator<Item = (String, Option<Vec<u8>>)>>(changes: I) -> Self {
        Self { changes: changes.into_iter().collect() }
    }
}
