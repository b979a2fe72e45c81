use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::thread;

use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::output::escape;

/// Readers wait once this many chunks are queued, so a slow pipe slows them and costs no memory.
const MAX_QUEUED_CHUNKS: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stream {
    Stdout,
    Stderr,
}

/// Stdout and stderr, shared by many tasks.
///
/// A thread of its own does the writing, so that a full pipe holds up neither signals nor exit.
#[derive(Clone)]
pub(crate) struct Console {
    queue: mpsc::Sender<Message>,
    stdout_failed: CancellationToken,
    line_end: &'static str,
}

enum Message {
    Write(Author, Stream, Vec<u8>),
    Flush(oneshot::Sender<io::Result<()>>),
}

#[derive(Clone, Copy, PartialEq)]
enum Author {
    Task(usize),
    Apportion,
}

impl Console {
    pub(crate) fn new(stdout: impl Write + Send + 'static, stderr: impl Write + Send + 'static) -> Self {
        let (queue, messages) = mpsc::channel(MAX_QUEUED_CHUNKS);
        let stdout_failed = CancellationToken::new();
        let failed = stdout_failed.clone();
        thread::spawn(move || serve(messages, Sink::new(stdout), Sink::new(stderr), &failed));
        Self { queue, stdout_failed, line_end: "\n" }
    }

    /// A terminal in raw mode goes back to the start of the line only when it is told to.
    pub(crate) fn with_raw_terminal(self) -> Self {
        Self { line_end: if io::stderr().is_terminal() { "\r\n" } else { "\n" }, ..self }
    }

    /// Queues output of the task with this number, as it is.
    pub(crate) async fn write(&self, task: usize, stream: Stream, data: Vec<u8>) {
        if !data.is_empty() {
            self.send(Message::Write(Author::Task(task), stream, data)).await;
        }
    }

    /// Queues one line of our own for stderr.
    pub(crate) async fn note(&self, text: impl Display) {
        let line = format!("apportion: {}{}", escape(&text.to_string()), self.line_end);
        self.send(Message::Write(Author::Apportion, Stream::Stderr, line.into())).await;
    }

    /// Waits until all that is queued has been written, and reports any failure to write the tasks' output.
    pub(crate) async fn flush(&self) -> io::Result<()> {
        let (reply, flushed) = oneshot::channel();
        self.send(Message::Flush(reply)).await;
        flushed.await.map_err(io::Error::other)?
    }

    /// Resolves once stdout has refused a write.
    pub(crate) async fn stdout_failed(&self) {
        self.stdout_failed.cancelled().await;
    }

    async fn send(&self, message: Message) {
        // The thread lives for as long as any sender does.
        let _ = self.queue.send(message).await;
    }
}

fn serve(
    mut messages: mpsc::Receiver<Message>,
    mut stdout: Sink<impl Write>,
    mut stderr: Sink<impl Write>,
    stdout_failed: &CancellationToken,
) {
    let mut failure = None;
    while let Some(message) = messages.blocking_recv() {
        match message {
            Message::Write(author, Stream::Stdout, data) => {
                if let Err(error) = stdout.write(author, &data) {
                    failure = Some(error);
                    stdout_failed.cancel();
                }
            }
            Message::Write(author, Stream::Stderr, data) => {
                // Nobody wants what goes to a closed pipe, but what a full disk refuses is lost.
                let error = stderr.write(author, &data).err().filter(|it| it.kind() != io::ErrorKind::BrokenPipe);
                failure = failure.or(error.filter(|_| author != Author::Apportion));
            }
            Message::Flush(reply) => _ = reply.send(failure.take().map_or(Ok(()), Err)),
        }
    }
}

/// A writer on which no line has two authors.
struct Sink<W> {
    writer: W,
    /// Who left the last line unfinished.
    mid_line: Option<Author>,
}

impl<W: Write> Sink<W> {
    fn new(writer: W) -> Self {
        Self { writer, mid_line: None }
    }

    fn write(&mut self, author: Author, data: &[u8]) -> io::Result<()> {
        if self.mid_line.is_some_and(|previous| previous != author) {
            self.writer.write_all(b"\n")?;
        }
        self.mid_line = (!data.ends_with(b"\n")).then_some(author);
        self.writer.write_all(data)?;
        self.writer.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newline_is_added_only_between_authors() {
        let mut sink = Sink::new(Vec::new());
        for (task, data) in [(0, "a"), (0, "b"), (1, "c\n"), (0, "d")] {
            sink.write(Author::Task(task), data.as_bytes()).unwrap();
        }
        assert_eq!(sink.writer, b"ab\nc\nd");
    }
}
