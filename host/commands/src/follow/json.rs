//! The report of `logs --json`, written as the output arrives, since there may be more of it than fits in memory.

use std::io::{Read, Seek, Write};

use anyhow::{Context, Result};
use apportion_proto::v1;
use tempfile::SpooledTempFile;

use super::{Console, Stream, TaskOutput};
use crate::output::to_json;

const CHUNK_BYTES: u64 = 64 << 10;
/// A task's stderr has to wait until its stdout is through. Past this much, it waits in a temporary file.
const MAX_STDERR_IN_MEMORY: usize = 1 << 20;
const CANNOT_SPOOL: &str = "cannot keep a task's stderr in a temporary file; name another directory in TMPDIR";

pub(crate) struct JsonLogs<'a> {
    console: &'a Console,
    is_empty: bool,
}

impl<'a> JsonLogs<'a> {
    pub(crate) async fn begin(console: &'a Console) -> Self {
        let logs = Self { console, is_empty: true };
        logs.write("{\n  \"logs\": [").await;
        logs
    }

    /// Returns whether all of the task's output could be read.
    pub(crate) async fn add(&mut self, task: &v1::Task, mut output: TaskOutput) -> Result<bool> {
        self.write(if self.is_empty { "\n    {" } else { ",\n    {" }).await;
        self.is_empty = false;
        self.member("task_id", &format!("{},", to_json(&task.id)?)).await;
        self.member("framework_id", &format!("{},", to_json(&task.framework_id)?)).await;

        self.member("stdout", "\"").await;
        let (mut text, mut stderr) = (Text::default(), SpooledTempFile::new(MAX_STDERR_IN_MEMORY));
        let error = loop {
            match output.next().await {
                Ok(Some((Stream::Stdout, data))) => self.write(text.push(&data)?).await,
                Ok(Some((Stream::Stderr, data))) => stderr.write_all(&data).context(CANNOT_SPOOL)?,
                end => break end.err().map(|error| format!("{error:#}")),
            }
        };
        self.write(text.finish()? + "\",").await;

        self.member("stderr", "\"").await;
        stderr.rewind().context(CANNOT_SPOOL)?;
        let mut chunk = Vec::new();
        while Read::by_ref(&mut stderr).take(CHUNK_BYTES).read_to_end(&mut chunk).context(CANNOT_SPOOL)? > 0 {
            self.write(text.push(&std::mem::take(&mut chunk))?).await;
        }
        self.write(text.finish()? + "\",").await;

        self.member("error", &format!("{}\n    }}", to_json(&error)?)).await;
        Ok(error.is_none())
    }

    pub(crate) async fn end(self, forgotten_tasks: u32) {
        let indent = if self.is_empty { "" } else { "\n  " };
        self.write(format!("{indent}],\n  \"forgotten_tasks\": {forgotten_tasks}\n}}\n")).await;
    }

    async fn member(&self, name: &str, json: &str) {
        self.write(format!("\n      \"{name}\": {json}")).await;
    }

    async fn write(&self, json: impl Into<Vec<u8>>) {
        self.console.write(0, Stream::Stdout, json.into()).await;
    }
}

/// Turns the chunks of a stream into the inside of a JSON string.
#[derive(Default)]
struct Text {
    /// The last bytes, if they may be the start of a character.
    partial: Vec<u8>,
}

impl Text {
    fn push(&mut self, chunk: &[u8]) -> Result<String> {
        let mut bytes = [&self.partial, chunk].concat();
        let undecided = bytes.utf8_chunks().last().map_or(0, |last| last.invalid().len());
        self.partial = bytes.split_off(bytes.len() - undecided);
        escaped(&bytes)
    }

    fn finish(&mut self) -> Result<String> {
        escaped(&std::mem::take(&mut self.partial))
    }
}

fn escaped(bytes: &[u8]) -> Result<String> {
    let quoted = to_json(&String::from_utf8_lossy(bytes))?;
    Ok(quoted[1..quoted.len() - 1].to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_the_same_wherever_its_chunks_end() {
        let bytes = ["a€😀\"\n\u{9b}".as_bytes(), b"\xff\xe2\x82z\xf0\x9f"].concat();
        for size in 1..=bytes.len() {
            let mut text = Text::default();
            let pushed: String = bytes.chunks(size).map(|chunk| text.push(chunk).unwrap()).collect();
            assert_eq!(pushed + &text.finish().unwrap(), "a€😀\\\"\\n\\u009b\u{fffd}\u{fffd}z\u{fffd}", "{size}");
        }
    }
}
