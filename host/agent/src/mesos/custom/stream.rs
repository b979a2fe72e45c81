//! The stream of events to one executor.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use apportion_mesos::v1::executor::Event;
use apportion_mesos::{Encoding, http};
use axum::body::Bytes;
use axum::response::Response;
use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;

/// An executor that leaves this much unread is disconnected.
const MAX_UNREAD_BYTES: usize = 64 << 20;

/// Dropping this ends the stream, after what has been sent.
pub(super) struct Stream {
    encoding: Encoding,
    records: mpsc::UnboundedSender<Bytes>,
    unread: Arc<AtomicUsize>,
}

impl Stream {
    pub(super) fn open(encoding: Encoding) -> (Self, Response) {
        let (records, queue) = mpsc::unbounded_channel();
        let stream = Self { encoding, records, unread: Arc::default() };
        let unread = stream.unread.clone();
        let body = UnboundedReceiverStream::new(queue).map(move |record: Bytes| {
            unread.fetch_sub(record.len(), Ordering::Relaxed);
            record
        });
        (stream, http::stream(encoding, body))
    }

    /// Returns false if the executor has gone or does not read.
    pub(super) fn send(&self, event: &Event) -> bool {
        let record = http::record(self.encoding, event);
        self.unread.fetch_add(record.len(), Ordering::Relaxed) < MAX_UNREAD_BYTES && self.records.send(record).is_ok()
    }
}
