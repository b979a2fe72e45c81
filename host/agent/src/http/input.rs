//! Passes a task's input from the master to its supervisor, and receipts back.

use std::io;

use apportion_execution::stdin::{ABANDONED, CLOSED, END, RESIZE};
use apportion_proto::convert::read_terminal_size;
use apportion_proto::v1::input::Part;
use apportion_proto::v1::{Input, InputReceipt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use crate::task_key::TaskKey;
use crate::tasks::TaskTable;

const MAX_QUEUED_RECEIPTS: usize = 16;

type Receipts = mpsc::Sender<Result<InputReceipt, Status>>;

pub(super) async fn write(
    tasks: &TaskTable,
    key: &TaskKey,
    input: Streaming<Input>,
) -> Result<ReceiverStream<Result<InputReceipt, Status>>, Status> {
    let unknown = || Status::not_found(format!("this agent runs no {key} that takes input"));
    let task = tasks.live(key).filter(|task| task.progress.borrow().takes_input).ok_or_else(unknown)?;
    let (from_supervisor, to_supervisor) = task.record.state_dir().connect_input().await.map_err(broken)?.into_split();
    let (receipts, stream) = mpsc::channel(MAX_QUEUED_RECEIPTS);
    tokio::spawn(async move {
        let outcome = tokio::select! {
        outcome = send_receipts(from_supervisor, &receipts) => outcome.map_err(broken),
        Err(status) = send_input(input, to_supervisor) => Err(status),
        () = task.wait_until(|progress| !progress.is_watched()) => {
            Err(Status::unavailable("the task has ended, or the agent has stopped"))
        }
        };
        if let Err(status) = outcome {
            let _ = receipts.send(Err(status)).await;
        }
    });
    Ok(ReceiverStream::new(stream))
}

/// Returns once the task takes no more input.
async fn send_receipts(mut supervisor: OwnedReadHalf, receipts: &Receipts) -> io::Result<()> {
    loop {
        match supervisor.read_u64().await? {
            CLOSED => return Ok(()),
            // With the writer gone, the supervisor must still get to the frame that says so.
            received_bytes => _ = receipts.send(Ok(InputReceipt { received_bytes })).await,
        }
    }
}

/// If the supervisor hangs up, its last receipt says whether that is a failure.
async fn send_input(mut input: Streaming<Input>, mut supervisor: OwnedWriteHalf) -> Result<(), Status> {
    while let Some(Input { part }) = input.message().await? {
        let (header, data) = match part {
            Some(Part::Data(data)) if data.is_empty() => continue,
            // The limit on a message's size keeps the length far below the other headers.
            Some(Part::Data(data)) => (data.len() as u32, data),
            Some(Part::End(_)) => (END, Vec::new()),
            Some(Part::Abandon(_)) => (ABANDONED, Vec::new()),
            Some(Part::Resize(size)) => {
                let size = read_terminal_size(size);
                (RESIZE, [size.rows.to_be_bytes(), size.columns.to_be_bytes()].concat())
            }
            Some(Part::Target(_)) | None => return Err(Status::invalid_argument("expected data or the end")),
        };
        if supervisor.write_all(&[&header.to_be_bytes()[..], &data].concat()).await.is_err() {
            break;
        }
    }
    Ok(())
}

fn broken(error: io::Error) -> Status {
    Status::unavailable(format!("cannot reach the task's supervisor: {error}"))
}
