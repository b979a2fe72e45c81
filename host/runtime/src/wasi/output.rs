//! Standard output and standard error, which go to the log line by line.

use std::mem::take;

use wasmtime::component::{ComponentType, Lower, Resource};
use wasmtime::{Result, ensure};

use super::Handle;
use crate::bindings::host::Level;
use crate::imports::{MAX_LOG_CHARS, State};

pub(super) const STDOUT: u32 = 0;
pub(super) const STDERR: u32 = 1;
/// The number of every handle but those two.
pub(super) const NOWHERE: u32 = 2;

/// No deadline interrupts the host, so the work of one write is bounded.
pub(super) const MAX_WRITE_BYTES: usize = 64 << 10;
/// The log would cut what is beyond this.
const MAX_LINE_BYTES: usize = MAX_LOG_CHARS * char::MAX.len_utf8();
/// Leaves room in a fault's cause for what is said around the last words.
const MAX_LAST_WORDS_BYTES: usize = 900;

#[derive(ComponentType, Lower)]
#[component(variant)]
pub(super) enum StreamError {
    #[allow(dead_code, reason = "the type must match WASI's")]
    #[component(name = "last-operation-failed")]
    LastOperationFailed(Resource<Handle>),
    #[component(name = "closed")]
    Closed,
}

impl State {
    pub(super) fn print(&mut self, stream: u32, bytes: &[u8]) -> Result<Result<(), StreamError>> {
        ensure!(bytes.len() <= MAX_WRITE_BYTES, "it wrote more at once than `check-write` allows");
        if stream == NOWHERE {
            return Ok(Err(StreamError::Closed));
        }
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let line = &mut self.wasi.unfinished[stream as usize];
            line.extend(piece.iter().take(MAX_LINE_BYTES - line.len()));
            if piece.ends_with(b"\n") {
                self.end_line(stream);
            }
        }
        Ok(Ok(()))
    }

    /// What a call that has failed said of its failure.
    pub(crate) fn take_last_words(&mut self) -> Option<String> {
        self.end_line(STDOUT);
        self.end_line(STDERR);
        self.last_error.take()
    }

    fn end_line(&mut self, stream: u32) {
        let line = take(&mut self.wasi.unfinished[stream as usize]);
        let line = String::from_utf8_lossy(line.trim_ascii_end());
        if line.is_empty() {
            return;
        }
        let line = self.write_log(if stream == STDERR { Level::Warn } else { Level::Info }, &line);
        if stream == STDERR {
            // Runtimes spread a panic or an exception over several lines, of which the last seldom says most.
            let mut words = self.last_error.take().map_or(String::new(), |earlier| earlier + " ") + line.trim_start();
            words.drain(..words.ceil_char_boundary(words.len().saturating_sub(MAX_LAST_WORDS_BYTES)));
            self.last_error = Some(words);
        }
    }
}
