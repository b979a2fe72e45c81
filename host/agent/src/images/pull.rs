//! Gets an image into the cache.

use std::fs::{self, File};
use std::io::{self, BufReader, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use apportion_execution::container::apply_layer;
use apportion_execution::os::on_own_thread;
use apportion_execution::os::trouble::{is_trouble, trouble};
use apportion_registry::{
    Credentials, Image, ImageConfig, LayerSink, check_access, is_outage, pull_image, resolve_image,
};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::cache::{Cache, Description, FailedPull, ROOT};
use super::puller::Puller;

/// The cache is asked for this much room at a time.
const STEP_BYTES: u64 = 1 << 20;

/// The digest that a name stands for now.
pub(super) async fn resolve(image: &Image, puller: &Puller) -> io::Result<String> {
    let (image, puller) = (image.clone(), puller.clone());
    on_own_thread(move |_| resolve_image(&image, &puller.credentials()?).map_err(failure)).await?
}

/// Claims an image, which must have a digest, for a launch. It is pulled unless it is there or another launch is pulling
/// it, and even then the registry is asked about each new puller. Cancelling this stops the pull, which a launch that
/// has waited then begins anew.
pub(super) async fn obtain(
    cache: &Arc<Cache>,
    launch: &str,
    image: &Image,
    puller: &Puller,
) -> io::Result<Description> {
    let asked_at = Instant::now();
    let turn = cache.turn_to_pull(image).lock_owned().await;
    let claim = {
        let (cache, launch, image) = (cache.clone(), launch.to_owned(), image.clone());
        move || cache.claim(&launch, &image)
    };
    let cached = spawn_blocking(claim).await??;
    if cached.is_none()
        && let Some(failed) = turn.as_ref().filter(|failed| failed.at > asked_at && failed.puller == puller.name())
    {
        return Err(if failed.is_trouble { trouble(&failed.cause) } else { io::Error::other(failed.cause.clone()) });
    }
    // A pull that is cancelled late still replaces the image, so the next one has to wait for that.
    let turn = cached.is_none().then_some(turn);
    let (cache, image, puller, cancel) = (cache.clone(), image.clone(), puller.clone(), CancellationToken::default());
    let _cancel_when_dropped = cancel.clone().drop_guard();
    on_own_thread(move |_| {
        let mut turn = turn;
        let description = match cached {
            Some(description) if cache.allows(&image, &puller) => return Ok(description),
            Some(description) => check_access(&image, &puller.credentials()?).map(|()| description).map_err(failure)?,
            None => {
                info!(%image, "pulling an image");
                let credentials = puller.credentials()?;
                let pulled = cache.add(&image, |dir| unpack(&image, &credentials, dir, Room::new(&cache, &cancel)));
                if let (Err(error), Some(turn), false) = (&pulled, &mut turn, cancel.is_cancelled()) {
                    let (cause, is_trouble) = (error.to_string(), is_trouble(error));
                    **turn = Some(FailedPull { at: Instant::now(), puller: puller.name(), cause, is_trouble });
                }
                pulled?
            }
        };
        cache.allow(&image, &puller).map(|()| description)
    })
    .await?
}

/// A registry's outage is trouble, like the machine's own, and no fault of the task's.
fn failure(error: anyhow::Error) -> io::Error {
    if is_outage(&error) { trouble(error) } else { io::Error::other(error) }
}

fn unpack(image: &Image, credentials: &Credentials, dir: &Path, room: Room) -> io::Result<Description> {
    let (root, spool) = (dir.join(ROOT), dir.join("layer"));
    fs::create_dir(&root)?;
    let mut sink = Unpacker { root, spool: File::create_new(&spool)?, room, has_met_trouble: false };
    fs::remove_file(spool)?;
    let pulled = pull_image(image, credentials, &mut sink);
    let ImageConfig { env, entrypoint, cmd, working_dir } =
        pulled.map_err(|error| if sink.has_met_trouble { trouble(error) } else { failure(error) })?;
    let working_dir = working_dir.map(|dir| Path::new("/").join(dir));
    Ok(Description { bytes: sink.room.unpacked, env, entrypoint, cmd, working_dir })
}

/// Keeps each layer in a file until it has been verified.
struct Unpacker<'a> {
    root: PathBuf,
    spool: File,
    room: Room<'a>,
    /// Whether the machine is to blame for an error, which the registry's client turns into text.
    has_met_trouble: bool,
}

impl Unpacker<'_> {
    fn note(&mut self, outcome: io::Result<()>) -> io::Result<()> {
        outcome.inspect_err(|error| self.has_met_trouble = is_trouble(error))
    }
}

impl LayerSink for Unpacker<'_> {
    fn begin(&mut self) -> io::Result<()> {
        self.room.spooled = 0;
        let emptied = self.spool.set_len(0).and_then(|()| self.spool.rewind());
        self.note(emptied)
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.room.spooled += bytes.len() as u64;
        let written = self.room.take(bytes.len() as u64).and_then(|()| self.spool.write_all(bytes));
        self.note(written)
    }

    fn apply(&mut self) -> io::Result<()> {
        self.spool.rewind()?;
        let applied = apply_layer(&self.root, BufReader::new(&self.spool), |bytes| {
            self.room.unpacked = self.room.unpacked.saturating_add(bytes);
            self.room.take(bytes)
        });
        self.note(applied)
    }
}

/// What one pull takes of the cache. The image must fit, and so must each layer as it is downloaded.
struct Room<'a> {
    cache: &'a Cache,
    cancel: &'a CancellationToken,
    unpacked: u64,
    spooled: u64,
    /// What has been taken since the cache was last asked.
    unasked: u64,
}

impl<'a> Room<'a> {
    fn new(cache: &'a Cache, cancel: &'a CancellationToken) -> Self {
        Self { cache, cancel, unpacked: 0, spooled: 0, unasked: 0 }
    }

    fn take(&mut self, bytes: u64) -> io::Result<()> {
        if self.cancel.is_cancelled() {
            return Err(io::Error::other("no task is waiting for it"));
        }
        self.unasked = self.unasked.saturating_add(bytes);
        if self.unasked < STEP_BYTES {
            return Ok(());
        }
        self.unasked = 0;
        self.cache.make_room(self.unpacked.max(self.spooled), bytes)
    }
}
