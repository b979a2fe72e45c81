//! Streams files out of a sandbox. The agent may be root, so it follows no link and sends only the task's own files.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::thread;

use apportion_execution::os::confined::{Dir, split};
use apportion_proto::v1::FileChunk;
use rustix::io::Errno;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

const MAX_CHUNK_BYTES: u64 = 1 << 20;
const MAX_QUEUED_CHUNKS: usize = 2;
/// What Linux allows, and so the most that the caller could write.
const MAX_PATH_BYTES: usize = 4095;

struct Fetch {
    sandbox: Dir,
    chunks: mpsc::Sender<Result<FileChunk, Status>>,
}

/// What is at a path.
enum Entry {
    File(File),
    Directory(Vec<PathBuf>),
    /// With the reason.
    Skipped(&'static str),
}

pub(super) fn start(sandbox: Dir, path: PathBuf) -> Result<ReceiverStream<Result<FileChunk, Status>>, Status> {
    let (chunks, stream) = mpsc::channel(MAX_QUEUED_CHUNKS);
    let (fetch, path) = (Fetch { sandbox, chunks }, path.components().filter(|it| *it != Component::CurDir).collect());
    // A slow reader holds this thread for long, so it is none of those that launches need.
    thread::Builder::new()
        .spawn(move || fetch.send_tree(path).or_else(|it| fetch.chunks.blocking_send(Err(it))).ok())?;
    Ok(ReceiverStream::new(stream))
}

impl Fetch {
    fn send_tree(&self, root: PathBuf) -> Result<(), Status> {
        let mut unsent = vec![root.clone()];
        while let Some(path) = unsent.pop() {
            let refusal =
                |cause: &dyn std::fmt::Display| Status::failed_precondition(format!("cannot read {path:?}: {cause}"));
            match self.open(&path) {
                Ok(Entry::File(file)) => self.send_file(&path, file).map_err(|error| refusal(&error))?,
                Ok(Entry::Directory(children)) => unsent.extend(children.into_iter().rev()),
                Ok(Entry::Skipped(why)) if path == root => return Err(refusal(&why)),
                Ok(Entry::Skipped(why)) => {
                    let chunk =
                        FileChunk { path: path.display().to_string(), skipped: why.into(), ..FileChunk::default() };
                    self.send(chunk).map_err(|error| refusal(&error))?;
                }
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(refusal(&error)),
                Err(_) if path == root => return Err(Status::not_found(format!("its sandbox has no {path:?}"))),
                // A running task has just removed it.
                Err(_) => {}
            }
        }
        Ok(())
    }

    fn open(&self, path: &Path) -> io::Result<Entry> {
        if path.to_str().is_none_or(|text| text.len() > MAX_PATH_BYTES) {
            return Ok(Entry::Skipped("its name is not UTF-8, or is too long"));
        }
        if path.as_os_str().is_empty() {
            return self.list(path);
        }
        let (parent, name) = split(path)?;
        let file = match self.sandbox.descend(parent)?.open_entry(name) {
            Ok(file) => file,
            Err(error) => match Errno::from_io_error(&error) {
                Some(Errno::LOOP) => return Ok(Entry::Skipped("it is a symbolic link")),
                Some(Errno::NXIO) => return Ok(Entry::Skipped("it is not a regular file")),
                _ => return Err(error),
            },
        };
        match file.metadata()? {
            it if it.is_dir() => self.list(path),
            it if !it.is_file() => Ok(Entry::Skipped("it is not a regular file")),
            // A hard link can lead to a file that the task could not read.
            it if it.uid() != self.sandbox.path().metadata()?.uid() && it.mode() & 0o004 == 0 => {
                Ok(Entry::Skipped("it is another user's"))
            }
            _ => Ok(Entry::File(file)),
        }
    }

    fn list(&self, path: &Path) -> io::Result<Entry> {
        let directory = self.sandbox.descend(path)?;
        let children = fs::read_dir(directory.path())?.map(|child| Ok(path.join(child?.file_name())));
        let mut children = children.collect::<io::Result<Vec<_>>>()?;
        children.sort_unstable();
        Ok(Entry::Directory(children))
    }

    /// Only as much as it has now, since a running task may write faster than the caller reads.
    fn send_file(&self, path: &Path, file: File) -> io::Result<()> {
        let metadata = file.metadata()?;
        let mut rest = file.take(metadata.len());
        let (executable, private) = (metadata.mode() & 0o100 != 0, metadata.mode() & 0o044 == 0);
        let mut chunk = FileChunk { path: path.display().to_string(), executable, private, ..FileChunk::default() };
        loop {
            chunk.data.reserve(rest.limit().min(MAX_CHUNK_BYTES) as usize);
            let length = rest.by_ref().take(MAX_CHUNK_BYTES).read_to_end(&mut chunk.data)?;
            self.send(std::mem::take(&mut chunk))?;
            if (length as u64) < MAX_CHUNK_BYTES {
                return Ok(());
            }
        }
    }

    fn send(&self, chunk: FileChunk) -> io::Result<()> {
        self.chunks.blocking_send(Ok(chunk)).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}
