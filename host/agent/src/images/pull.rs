//! Gets an image into the cache.

use std::fs::{self, File};
use std::io::{self, BufReader, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use apportion_execution::container::apply_layer;
use apportion_execution::os::on_own_thread;
use apportion_registry::{Image, ImageConfig, LayerSink, pull_image};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::cache::{Cache, Description, ROOT};

/// The cache is asked for this much room at a time.
const STEP_BYTES: u64 = 1 << 20;

/// Claims an image for a launch, and pulls it unless it is there or another launch is pulling it. The image must have
/// a digest. Cancelling this stops the pull, which a launch that has waited then begins anew.
pub(super) async fn obtain(cache: &Arc<Cache>, launch: &str, image: &Image) -> io::Result<Description> {
    let digest = image.digest().ok_or(io::ErrorKind::InvalidInput)?.to_owned();
    let turn = cache.turn_to_pull(&digest).lock_owned().await;
    let claim = {
        let (cache, launch, digest) = (cache.clone(), launch.to_owned(), digest.clone());
        move || cache.claim(&launch, &digest)
    };
    if let Some(description) = spawn_blocking(claim).await?? {
        return Ok(description);
    }
    info!(%image, "pulling an image");
    let (cache, image, cancel) = (cache.clone(), image.clone(), CancellationToken::default());
    let _cancel_when_dropped = cancel.clone().drop_guard();
    on_own_thread(move |_| {
        // A pull that is cancelled late still replaces the image, so the next one has to wait for that.
        let _turn = turn;
        cache.add(&digest, |dir| unpack(&image, dir, Room::new(&cache, &cancel)))
    })
    .await?
}

fn unpack(image: &Image, dir: &Path, room: Room) -> io::Result<Description> {
    let (root, spool) = (dir.join(ROOT), dir.join("layer"));
    fs::create_dir(&root)?;
    let mut sink = Unpacker { root, spool: File::create_new(&spool)?, room };
    fs::remove_file(spool)?;
    let ImageConfig { env, entrypoint, cmd, working_dir } = pull_image(image, &mut sink).map_err(io::Error::other)?;
    let working_dir = working_dir.map(|dir| Path::new("/").join(dir));
    Ok(Description { bytes: sink.room.unpacked, env, entrypoint, cmd, working_dir })
}

/// Keeps each layer in a file until it has been verified.
struct Unpacker<'a> {
    root: PathBuf,
    spool: File,
    room: Room<'a>,
}

impl LayerSink for Unpacker<'_> {
    fn begin(&mut self) -> io::Result<()> {
        self.room.spooled = 0;
        self.spool.set_len(0).and_then(|()| self.spool.rewind())
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.room.spooled += bytes.len() as u64;
        self.room.take(bytes.len() as u64).and_then(|()| self.spool.write_all(bytes))
    }

    fn apply(&mut self) -> io::Result<()> {
        self.spool.rewind()?;
        apply_layer(&self.root, BufReader::new(&self.spool), |bytes| {
            self.room.unpacked = self.room.unpacked.saturating_add(bytes);
            self.room.take(bytes)
        })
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
