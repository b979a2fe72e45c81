//! `SandboxService`, which streams tasks' output from disk.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use apportion_proto::v1::output::Channel;
use apportion_proto::v1::sandbox_service_server::SandboxService;
use apportion_proto::v1::{Output, ReadOutputRequest};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, Take};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use crate::sandbox::{Run, STDERR, STDOUT, Sandboxes};
use crate::tasks::TaskKey;

const MAX_CHUNK_BYTES: usize = 64 * 1024;
const MAX_QUEUED_CHUNKS: usize = 4;

// A follower looks for more output at intervals that grow while there is none. Unlike inotify, this
// works on every file system and draws on no per-user limit.
const MIN_PAUSE: Duration = Duration::from_millis(1);
const MAX_PAUSE: Duration = Duration::from_millis(50);

type Reader = mpsc::Sender<Result<Output, Status>>;

pub(crate) struct OutputService(pub(crate) Arc<Sandboxes>);

#[tonic::async_trait]
impl SandboxService for OutputService {
    type ReadOutputStream = ReceiverStream<Result<Output, Status>>;

    async fn read_output(
        &self,
        request: Request<ReadOutputRequest>,
    ) -> Result<Response<Self::ReadOutputStream>, Status> {
        let ReadOutputRequest { framework_id, task_id, follow, .. } = request.into_inner();
        let key = TaskKey { framework_id, task_id };
        key.check().map_err(|error| Status::invalid_argument(error.to_string()))?;
        let run = self.0.open(&key).await.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Status::not_found(format!("this agent has no {key}")),
            _ => Status::failed_precondition(format!("cannot open the sandbox of {key}: {error}")),
        })?;
        let (reader, chunks) = mpsc::channel(MAX_QUEUED_CHUNKS);
        tokio::spawn(async move {
            tokio::select! {
                () = send_output(run, follow, &reader) => {}
                () = reader.closed() => {}
            }
        });
        Ok(Response::new(ReceiverStream::new(chunks)))
    }
}

async fn send_output(mut run: Run, follow: bool, reader: &Reader) {
    let mut sources = [
        Source::new(Channel::Stdout, STDOUT, run.stdout, follow).await,
        Source::new(Channel::Stderr, STDERR, run.stderr, follow).await,
    ];
    let mut buffer = vec![0; MAX_CHUNK_BYTES];
    let mut is_complete = !follow;
    let mut pause = MIN_PAUSE;
    loop {
        let mut is_idle = true;
        for source in &mut sources {
            if let Some(chunk) = source.next_chunk(&mut buffer).await {
                is_idle = false;
                let _ = reader.send(Ok(chunk)).await;
            }
        }
        if !is_idle {
            pause = MIN_PAUSE;
        } else if is_complete {
            break;
        } else {
            is_complete = timeout(pause, run.end.wait()).await.is_ok();
            pause = MAX_PAUSE.min(pause * 2);
        }
    }
    // An error ends the stream, so it waits until the other file has been sent.
    let stopped = || Status::unavailable("the agent has stopped, and the task is still running");
    let is_cut_short = follow && run.end.is_cut_short();
    if let Some(failure) = sources.iter().find_map(Source::failure).or_else(|| is_cut_short.then(stopped)) {
        let _ = reader.send(Err(failure)).await;
    }
}

struct Source {
    channel: Channel,
    name: &'static str,
    file: io::Result<Take<File>>,
}

impl Source {
    async fn new(channel: Channel, name: &'static str, file: io::Result<std::fs::File>, follow: bool) -> Self {
        let file = async {
            let file = File::from_std(file?);
            // A plain read must end even if the task writes faster than the reader reads.
            let limit = if follow { u64::MAX } else { file.metadata().await?.len() };
            Ok(file.take(limit))
        };
        Self { channel, name, file: file.await }
    }

    async fn next_chunk(&mut self, buffer: &mut [u8]) -> Option<Output> {
        match self.file.as_mut().ok()?.read(buffer).await {
            Ok(0) => None,
            Ok(length) => Some(Output { channel: self.channel.into(), data: buffer[..length].to_vec() }),
            Err(error) => {
                self.file = Err(error);
                None
            }
        }
    }

    fn failure(&self) -> Option<Status> {
        let error = self.file.as_ref().err()?;
        Some(Status::failed_precondition(format!("cannot read the task's {} file: {error}", self.name)))
    }
}
