use std::mem;

use crate::output::escape;

/// A line that grows past this is passed on in pieces.
const MAX_LINE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lines {
    /// Bytes are passed on as they come, so that a prompt or a progress bar shows.
    AsTheyCome,
    /// A line is held until it is complete, so that no other task can tear it.
    Whole,
    /// The same, and each says whose it is.
    Prefixed,
}

impl Lines {
    pub(crate) fn for_tasks(count: usize, is_prefixed: bool) -> Self {
        match count {
            _ if is_prefixed => Self::Prefixed,
            0 | 1 => Self::AsTheyCome,
            _ => Self::Whole,
        }
    }
}

/// Holds back the unfinished last line of a stream, if its [`Lines`] call for that.
pub(super) struct LineBuffer {
    lines: Lines,
    prefix: String,
    held: Vec<u8>,
    /// Whether a piece of the held line has gone out, and with it the prefix.
    is_mid_line: bool,
}

impl LineBuffer {
    pub(super) fn new(lines: Lines, label: &str) -> Self {
        Self { lines, prefix: format!("{}: ", escape(label)), held: Vec::new(), is_mid_line: false }
    }

    /// Takes a chunk, and returns what is to be written now.
    pub(super) fn push(&mut self, chunk: Vec<u8>) -> Vec<u8> {
        if self.lines == Lines::AsTheyCome {
            return chunk;
        }
        self.held.extend_from_slice(&chunk);
        let unfinished = match chunk.iter().rev().position(|&byte| byte == b'\n') {
            Some(length) => length,
            None if self.held.len() > MAX_LINE_BYTES => 0,
            None => return Vec::new(),
        };
        let rest = self.held.split_off(self.held.len() - unfinished);
        self.release(rest)
    }

    pub(super) fn into_rest(mut self) -> Vec<u8> {
        self.release(Vec::new())
    }

    /// Returns what is held, and holds `rest` in its place.
    fn release(&mut self, rest: Vec<u8>) -> Vec<u8> {
        let text = mem::replace(&mut self.held, rest);
        if self.lines != Lines::Prefixed {
            return text;
        }
        let mut prefixed = Vec::new();
        for line in text.split_inclusive(|&byte| byte == b'\n') {
            if !mem::replace(&mut self.is_mid_line, !line.ends_with(b"\n")) {
                prefixed.extend_from_slice(self.prefix.as_bytes());
            }
            prefixed.extend_from_slice(line);
        }
        prefixed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_lines_come_out() {
        for (lines, first, rest) in [(Lines::Whole, "ab\nc\n", "d"), (Lines::Prefixed, "7: ab\n7: c\n", "7: d")] {
            let mut buffer = LineBuffer::new(lines, "7");
            assert_eq!(buffer.push("a".into()), b"");
            assert_eq!(buffer.push("b\nc\nd".into()), first.as_bytes());
            assert_eq!(buffer.into_rest(), rest.as_bytes());
        }
    }

    #[test]
    fn an_endless_line_is_not_hoarded_and_has_one_prefix() {
        let mut buffer = LineBuffer::new(Lines::Prefixed, "7");
        assert!(buffer.push(vec![b'x'; MAX_LINE_BYTES]).is_empty());
        assert_eq!(buffer.push("x".into()).len(), MAX_LINE_BYTES + 4);
        assert_eq!(buffer.push("x\n".into()), b"x\n");
    }
}
