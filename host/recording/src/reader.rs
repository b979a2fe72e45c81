//! Reading a recording, which may have been cut off at any byte.

use apportion_types::printable;
use serde_json::Value;

use crate::{Event, Record, VERSION};

/// Why a text cannot be read as a recording.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum ReadError {
    #[error("it is not a recording: its first line is not of the type \"recording\"")]
    NotARecording,

    #[error(
        "line {line}: the recording is of version {version}, and this release reads up to version {VERSION}; \
         upgrade Apportion"
    )]
    TooNew { line: usize, version: u64 },

    #[error("line {line}: {cause}")]
    Malformed { line: usize, cause: String },
}

/// The content of a file. Lines count from 1.
#[derive(Debug, Default)]
pub struct Recording {
    /// Each with its line.
    pub records: Vec<(usize, Record)>,
    /// The lines that a master did not finish writing.
    pub cut_off: Vec<usize>,
}

impl Recording {
    /// Reads the whole text of a file.
    pub fn parse(text: &str) -> Result<Self, ReadError> {
        let mut lines = (1..).zip(text.lines().map(str::trim)).filter(|(_, text)| !text.is_empty()).peekable();
        if lines.peek().is_none_or(|(_, first)| version_in(first).is_none()) {
            return Err(ReadError::NotARecording);
        }
        let mut recording = Self::default();
        while let Some((line, text)) = lines.next() {
            let record = serde_json::from_str::<Record>(text);
            // A later version's first line may have nothing in common with ours but its type and version.
            if matches!(record, Err(_) | Ok(Record { event: Event::Recording { .. }, .. }))
                && let Some(version) = version_in(text).filter(|&version| version > VERSION)
            {
                return Err(ReadError::TooNew { line, version });
            }
            match record {
                Ok(record) => recording.records.push((line, record)),
                // Only the last line that a master wrote can be cut off.
                Err(error) if !error.is_data() && lines.peek().is_none_or(|(_, next)| version_in(next).is_some()) => {
                    recording.cut_off.push(line);
                }
                Err(error) => {
                    let cause = printable(&error.to_string().replace(" at line 1 column ", " at column "), 500);
                    return Err(ReadError::Malformed { line, cause });
                }
            }
        }
        Ok(recording)
    }
}

/// The version, if this is the line with which a master starts.
fn version_in(line: &str) -> Option<u64> {
    serde_json::from_str::<Value>(line).ok().filter(|line| line["type"] == "recording")?["version"].as_u64()
}
