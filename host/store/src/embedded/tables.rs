//! What is inside the file.

use redb::{Database, Error, ReadableDatabase, ReadableTable, TableDefinition};

use crate::format::{FORMAT, Snapshot};

/// Every later format must keep this table and its key `format`, so that this version can refuse it by name.
const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
const DATA: TableDefinition<&str, &[u8]> = TableDefinition::new("data");

pub(super) fn format(database: &Database) -> Result<u64, Error> {
    Ok(database.begin_read()?.open_table(META)?.get("format")?.map_or(0, |format| format.value()))
}

pub(super) fn read(database: &Database) -> Result<Snapshot, Error> {
    let transaction = database.begin_read()?;
    let epoch = transaction.open_table(META)?.get("epoch")?.map_or(0, |epoch| epoch.value());
    let mut snapshot = Snapshot { epoch, ..Snapshot::default() };
    for entry in transaction.open_table(DATA)?.iter()? {
        let (key, value) = entry?;
        snapshot.contents.insert(key.value().to_owned(), value.value().to_vec());
    }
    Ok(snapshot)
}

/// Returns by how many bytes the keys and values have grown.
pub(super) fn write<'a>(
    database: &Database,
    epoch: u64,
    changes: impl Iterator<Item = (&'a str, Option<&'a [u8]>)>,
) -> Result<i64, Error> {
    let (mut transaction, mut growth) = (database.begin_write()?, 0);
    // With one phase, damage to the last commit looks like a crash during it, and redb silently rolls it back.
    transaction.set_two_phase_commit(true);
    {
        let mut meta = transaction.open_table(META)?;
        meta.insert("format", FORMAT)?;
        meta.insert("epoch", epoch)?;
        let mut data = transaction.open_table(DATA)?;
        for (key, value) in changes {
            let old = match value {
                Some(value) => data.insert(key, value)?,
                None => data.remove(key)?,
            };
            let size = |value: Option<&[u8]>| value.map_or(0, |value| (key.len() + value.len()) as i64);
            growth += size(value) - size(old.as_ref().map(|old| old.value()));
        }
    }
    transaction.commit()?;
    Ok(growth)
}
