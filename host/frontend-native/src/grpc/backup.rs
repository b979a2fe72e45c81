//! A backup of a running master's store.

use apportion_proto::v1;
use apportion_store::{Backup, Store};
use apportion_types::printable;
use tokio::task::spawn_blocking;
use tonic::Status;
use tonic::codegen::BoxStream;
use tracing::info;

use super::status::MAX_MESSAGE_CHARS;

const CHUNK_BYTES: usize = 1 << 20;

/// A backup is read from the store, so it holds all that has been acknowledged, and the driver is not held up.
pub(super) async fn stream(store: &Store) -> Result<BoxStream<v1::BackupChunk>, Status> {
    let snapshot = store.snapshot().await;
    let snapshot = snapshot.map_err(|error| Status::unavailable(printable(&error.to_string(), MAX_MESSAGE_CHARS)))?;
    let encoded = spawn_blocking(|| Backup::new(snapshot).encode()).await;
    let bytes = encoded.map_err(|error| Status::internal(error.to_string()))?;
    info!(bytes = bytes.len(), "backup taken");
    Ok(in_chunks(bytes, |data| v1::BackupChunk { data }))
}

pub(super) fn in_chunks<T: 'static>(bytes: Vec<u8>, chunk: fn(Vec<u8>) -> T) -> BoxStream<T> {
    let starts = (0..bytes.len()).step_by(CHUNK_BYTES);
    let chunks = starts.map(move |start| Ok(chunk(bytes[start..bytes.len().min(start + CHUNK_BYTES)].to_vec())));
    Box::pin(tokio_stream::iter(chunks))
}
