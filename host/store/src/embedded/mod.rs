//! The store in the work directory: one redb file.

mod directory;
mod disk;
mod offline;
mod tables;

use std::path::Path;
use std::sync::Arc;

use redb::Database;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use self::directory::Directory;
use self::disk::ContentSize;
pub use self::offline::WorkDir;
use crate::format::{Snapshot, epoch_after};
use crate::space::Gauge;
use crate::{Batch, Error};

#[derive(Clone)]
pub(crate) struct Embedded(Arc<Mutex<Writer>>);

struct Writer {
    /// Closed after a failure, because redb refuses all further work until it is opened again.
    database: Option<Database>,
    directory: Directory,
    epoch: u64,
    size: ContentSize,
}

impl Embedded {
    pub(crate) async fn open(work_dir: &Path) -> Result<(Self, Snapshot), Error> {
        let work_dir = work_dir.to_owned();
        blocking(move || {
            let directory = Directory::create(&work_dir)?;
            let stored = directory.read()?;
            if stored.is_none() {
                directory.replace(&Snapshot::default())?;
            }
            let mut snapshot = stored.unwrap_or_default();
            snapshot.epoch = epoch_after(snapshot.epoch);
            let size = ContentSize::of(&snapshot.contents);
            let mut writer = Writer { database: None, directory, epoch: snapshot.epoch, size };
            writer.commit(&Batch::default())?;
            Ok((Self(Arc::new(Mutex::new(writer))), snapshot))
        })
        .await
    }

    pub(crate) async fn watch_space(&self, work_dir: &Path) -> Gauge {
        self.0.lock().await.size.watch(WorkDir(work_dir).file()).await
    }

    pub(crate) async fn commit(&self, batch: Batch) -> Result<(), Error> {
        // The lock goes with the work, so a commit that nobody waits for any more is not overtaken.
        let mut writer = self.0.clone().lock_owned().await;
        blocking(move || writer.commit(&batch)).await
    }

    pub(crate) async fn snapshot(&self) -> Result<Snapshot, Error> {
        let mut writer = self.0.clone().lock_owned().await;
        blocking(move || writer.with_database(tables::read)).await
    }
}

impl Writer {
    fn commit(&mut self, batch: &Batch) -> Result<(), Error> {
        let epoch = self.epoch;
        self.with_database(|database| tables::write(database, epoch, batch.iter())).map(|growth| self.size.add(growth))
    }

    fn with_database<T>(&mut self, work: impl FnOnce(&Database) -> Result<T, redb::Error>) -> Result<T, Error> {
        let database = self.database.take().map_or_else(|| self.directory.open(), Ok)?;
        let outcome = work(&database).map_err(|cause| self.directory.unavailable(cause))?;
        self.database = Some(database);
        Ok(outcome)
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Error> + Send + 'static) -> Result<T, Error> {
    spawn_blocking(work).await.map_err(|cause| Error::unavailable("the embedded store", cause))?
}
