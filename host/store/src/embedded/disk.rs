//! How much of its disk the embedded store takes.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::space::Gauge;
use crate::{Contents, Space};

const MEASURING_INTERVAL: Duration = Duration::from_secs(1);
/// Pages may be half empty, and a large value's is a power of two.
const MAX_BYTES_PER_BYTE: u64 = 2;

/// The size of all keys and values. The file's own would not do: it keeps the room of what has been deleted.
pub(super) struct ContentSize(Arc<AtomicI64>);

impl ContentSize {
    pub(super) fn of(contents: &Contents) -> Self {
        let bytes: i64 = contents.iter().map(|(key, value)| (key.len() + value.len()) as i64).sum();
        Self(Arc::new(bytes.into()))
    }

    pub(super) fn add(&self, growth: i64) {
        self.0.fetch_add(growth, Relaxed);
    }

    /// Measures the store in `file` now, and then again and again until this is dropped.
    pub(super) async fn watch(&self, file: PathBuf) -> Gauge {
        let (gauge, size) = (Gauge::default(), Arc::downgrade(&self.0));
        gauge.measure(measure(file.clone(), self.0.load(Relaxed))).await;
        let watched = gauge.clone();
        tokio::spawn(async move {
            loop {
                sleep(MEASURING_INTERVAL).await;
                let Some(size) = size.upgrade() else { return };
                watched.measure(measure(file.clone(), size.load(Relaxed))).await;
            }
        });
        gauge
    }
}

async fn measure(file: PathBuf, content_bytes: i64) -> Result<Space, String> {
    let measured = async { spawn_blocking(move || space_of(&file, content_bytes.unsigned_abs())).await? };
    measured.await.map_err(|cause: io::Error| cause.to_string())
}

fn space_of(file: &Path, content_bytes: u64) -> io::Result<Space> {
    let (disk, file_bytes) = (rustix::fs::statvfs(file)?, file.metadata()?.blocks() * 512);
    let used_bytes = file_bytes.min(content_bytes * MAX_BYTES_PER_BYTE);
    Ok(Space { used_bytes, capacity_bytes: file_bytes + disk.f_bavail * disk.f_frsize })
}
