//! One bound on all the replies that wait for their peers to read them.
//!
//! A reply is made whole before it is sent, and a listing can have many megabytes. The later events of a stream are not
//! counted here, since each stream has a bound of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::body::Body;
use hyper::body::{Body as HttpBody, Bytes, Frame, SizeHint};
use parking_lot::Mutex;
use tracing::warn;

use crate::Line;

const MAX_BYTES: usize = 256 << 20;
/// There is room for this many of the largest reply, so that the readers of a huge cluster do not cut each other off.
const MIN_REPLIES: usize = 4;
/// A smaller reply takes no more than its connection or its stream does anyway.
const MIN_COUNTED_BYTES: usize = 4 << 10;

#[derive(Clone, Default)]
pub(crate) struct UnreadReplies(Arc<Mutex<Tally>>);

#[derive(Default)]
struct Tally {
    last_serial: u64,
    /// Each reply's size and connection, oldest first.
    by_serial: BTreeMap<u64, (usize, Line)>,
    by_size: BTreeSet<(usize, u64)>,
    bytes: usize,
}

impl UnreadReplies {
    /// The same body, of which what is ready now counts until it has been sent. If that passes the bound, the
    /// connections whose replies have waited longest are closed.
    pub(crate) async fn count(&self, mut body: Body, line: Line) -> Body {
        if body.is_end_stream() {
            return body;
        }
        // HTTP/2 would not ask for it while the peer has no room, and it would wait uncounted.
        match poll_fn(|context| Poll::Ready(Pin::new(&mut body).poll_frame(context))).await {
            Poll::Ready(Some(first)) => {
                let first = first.map(|frame| frame.map_data(|data| self.hold(data, line)));
                Body::new(Resumed { first: Some(first), rest: body })
            }
            Poll::Ready(None) => Body::empty(),
            Poll::Pending => body,
        }
    }

    fn hold(&self, data: Bytes, line: Line) -> Bytes {
        if data.len() < MIN_COUNTED_BYTES {
            return data;
        }
        let serial = self.0.lock().add(data.len(), line);
        Bytes::from_owner(Counted { data, serial, replies: self.clone() })
    }
}

impl Tally {
    fn add(&mut self, bytes: usize, line: Line) -> u64 {
        self.last_serial += 1;
        self.by_serial.insert(self.last_serial, (bytes, line));
        self.by_size.insert((bytes, self.last_serial));
        self.bytes += bytes;
        while let Some(&(largest, _)) = self.by_size.last()
            && self.bytes > MAX_BYTES.max(MIN_REPLIES * largest)
            && let Some((&oldest, (bytes, line))) = self.by_serial.first_key_value()
        {
            if !line.is_hung_up() {
                warn!(bytes, "connection closed, because too many replies are unread and its own has waited longest");
                line.hang_up();
            }
            self.remove(oldest);
        }
        self.last_serial
    }

    fn remove(&mut self, serial: u64) {
        if let Some((bytes, _)) = self.by_serial.remove(&serial) {
            self.by_size.remove(&(bytes, serial));
            self.bytes -= bytes;
        }
    }
}

/// A reply's bytes, which the connection drops once the last of them has been sent.
struct Counted {
    data: Bytes,
    serial: u64,
    replies: UnreadReplies,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.replies.0.lock().remove(self.serial);
    }
}

/// A body whose first frame has been taken from it already.
struct Resumed {
    first: Option<Result<Frame<Bytes>, axum::Error>>,
    rest: Body,
}

impl HttpBody for Resumed {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        match self.first.take() {
            Some(first) => Poll::Ready(Some(first)),
            None => Pin::new(&mut self.rest).poll_frame(context),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.first.is_none() && self.rest.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let first = self.first.iter().flatten().filter_map(Frame::data_ref).map(Bytes::len).sum::<usize>() as u64;
        self.rest.size_hint().exact().map_or_else(SizeHint::new, |rest| SizeHint::with_exact(first + rest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_replies_make_way_but_a_few_of_any_size_fit() {
        let cut_off = |sizes: &[usize]| {
            let (mut tally, lines) = (Tally::default(), Vec::from_iter(sizes.iter().map(|_| Line::default())));
            sizes.iter().zip(&lines).for_each(|(&bytes, line)| _ = tally.add(bytes, line.clone()));
            Vec::from_iter((0..lines.len()).filter(|&index| lines[index].is_hung_up()))
        };
        assert_eq!(cut_off(&[MAX_BYTES / 8; 10]), [0, 1]);
        assert_eq!(cut_off(&[MAX_BYTES * 2; 5]), [0]);
        assert!(cut_off(&[MAX_BYTES * 2, 1, 1, 1, 1, 1]).is_empty());
    }
}
