//! Unpacked images, and the directories of the containers that use them.
//!
//! ```text
//! WORK/images/KEY/root           the root file system, with all layers applied
//! WORK/images/KEY/image.json     its size and configuration; the file's time is that of its last use
//! WORK/images/KEY/name-HASH      its digest; the file's time is when that name last stood for it
//! WORK/images/KEY/for-PULLER     an empty file: the registry has let that puller have the image
//! WORK/containers/LAUNCH/image   a link to that root, which keeps the image in the cache across restarts
//! ```
//!
//! The key is a hash of the repository and the digest. With the digest alone, a registry of one's own could vouch for
//! somebody else's image.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Instant, SystemTime};

use apportion_execution::Variables;
use apportion_execution::container::IMAGE;
use apportion_execution::os::removal::{children, delete_tree};
use apportion_execution::os::space::free_space;
use apportion_execution::os::trouble::trouble;
use apportion_registry::Image;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::Mutex as Turn;
use tracing::{info, warn};
use uuid::Uuid;

use super::puller::Puller;
use crate::work_dir::SCRAP;

const IMAGES: &str = "images";
const CONTAINERS: &str = "containers";
pub(super) const ROOT: &str = "root";
const DESCRIPTION: &str = "image.json";
/// Images leave this many of the disk's reserves free. With fewer, the agent would end tasks that write.
const RESERVES: u64 = 3;

#[derive(Serialize, Deserialize)]
pub(super) struct Description {
    pub(super) bytes: u64,
    pub(super) env: Variables,
    pub(super) entrypoint: Vec<String>,
    pub(super) cmd: Vec<String>,
    pub(super) working_dir: Option<PathBuf>,
}

/// The last pull of an image, if it failed. Those who were waiting for it share its fate, and do not each repeat it.
pub(super) struct FailedPull {
    pub(super) at: Instant,
    /// Somebody else's credentials may do better.
    pub(super) puller: String,
    pub(super) cause: String,
    pub(super) is_trouble: bool,
}

/// Its methods may block.
pub(super) struct Cache {
    images: PathBuf,
    containers: PathBuf,
    max_bytes: u64,
    /// Keeps an image from being evicted just as it is claimed.
    claiming: Mutex<()>,
    /// By key, so that of the tasks which need one image, one pulls it and the others wait.
    turns: Mutex<HashMap<String, Weak<Turn<Option<FailedPull>>>>>,
}

impl Cache {
    /// Removes half-pulled images, and the containers of all launches but the `live` ones.
    pub(super) fn open(work_dir: &Path, max_bytes: u64, live: &BTreeSet<&str>) -> Self {
        let (images, containers) = (work_dir.join(IMAGES), work_dir.join(CONTAINERS));
        let is_live = |dir: &PathBuf| dir.file_name().and_then(|id| id.to_str()).is_some_and(|id| live.contains(id));
        children(&containers).filter(|dir| !is_live(dir)).for_each(|dir| remove(&dir));
        children(&images).filter(|dir| is_scrap(dir)).for_each(|dir| remove(&dir));
        let cache = Self { images, containers, max_bytes, claiming: Mutex::default(), turns: Mutex::default() };
        cache.evict(0);
        cache
    }

    pub(super) fn container_dir(&self, launch: &str) -> PathBuf {
        self.containers.join(launch)
    }

    pub(super) fn create_container_dir(&self, launch: &str) -> io::Result<PathBuf> {
        let dir = self.container_dir(launch);
        create_private(&dir).map(|()| dir)
    }

    /// Keeps an image for a launch, in place of any other, even if it has yet to be pulled. Returns it if it is here.
    pub(super) fn claim(&self, launch: &str, image: &Image) -> io::Result<Option<Description>> {
        let _claiming = self.claiming.lock();
        let (link, dir) = (self.create_container_dir(launch)?.join(IMAGE), self.image_dir(image));
        let _ = fs::remove_file(&link);
        symlink(Path::new("../..").join(IMAGES).join(key_of(image)).join(ROOT), link)?;
        let _ = File::open(dir.join(DESCRIPTION)).and_then(|file| file.set_modified(SystemTime::now()));
        Ok(describe(&dir).filter(|_| dir.join(ROOT).is_dir()).map(|(_, description)| description))
    }

    /// Notes that `name` stands for an image that is here.
    pub(super) fn remember(&self, name: &str, image: &Image) -> io::Result<()> {
        fs::write(self.image_dir(image).join(marker_of(name)), image.digest().unwrap_or_default())
    }

    /// Notes that the registry has let `puller` have an image that is here.
    pub(super) fn allow(&self, image: &Image, puller: &Puller) -> io::Result<()> {
        File::create(self.permit(image, puller)).map(drop)
    }

    pub(super) fn allows(&self, image: &Image, puller: &Puller) -> bool {
        self.permit(image, puller).exists()
    }

    /// The digest of the image here that `name` has stood for most recently.
    pub(super) fn recall(&self, name: &str) -> Option<String> {
        let (marker, images) = (marker_of(name), children(&self.images).filter(|dir| !is_scrap(dir)));
        let (_, image) =
            images.filter_map(|dir| Some((dir.join(&marker).metadata().ok()?.modified().ok()?, dir))).max()?;
        fs::read_to_string(image.join(marker)).ok().filter(|digest| !digest.is_empty())
    }

    /// Removes a container that has ended, and lets go of its image.
    pub(super) fn release(&self, launch: &str) {
        remove(&self.container_dir(launch));
        self.evict(0);
    }

    pub(super) fn turn_to_pull(&self, image: &Image) -> Arc<Turn<Option<FailedPull>>> {
        let (key, mut turns) = (key_of(image), self.turns.lock());
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(key, Arc::downgrade(&turn));
        turn
    }

    /// Has `fill` make an image in an empty directory. Not even a power cut leaves half of one in the cache.
    pub(super) fn add(
        &self,
        image: &Image,
        fill: impl FnOnce(&Path) -> io::Result<Description>,
    ) -> io::Result<Description> {
        let (draft, image) = (self.scrap(), self.image_dir(image));
        let make = || {
            create_private(&draft)?;
            let description = fill(&draft)?;
            fs::write(draft.join(DESCRIPTION), serde_json::to_vec(&description)?)?;
            rustix::fs::syncfs(File::open(&draft)?)?;
            // One that is there already has lost its description or its files.
            remove(&image);
            fs::rename(&draft, &image).map(|()| description)
        };
        let outcome = make().inspect_err(|_| remove(&draft));
        self.evict(0);
        outcome
    }

    /// Makes room for an image that is being unpacked, of which `unwritten` bytes are not on the disk yet. It does not
    /// count towards the bound until it is whole, or one that turns out too large would have emptied the cache.
    pub(super) fn make_room(&self, bytes: u64, unwritten: u64) -> io::Result<()> {
        if bytes > self.max_bytes {
            let mib = self.max_bytes >> 20;
            return Err(io::Error::other(format!(
                "the image is larger than the agent's --image-cache-size, {mib} MiB"
            )));
        }
        self.evict(unwritten);
        if self.is_disk_short(unwritten) {
            return Err(trouble("the agent's disk has no room for the image"));
        }
        Ok(())
    }

    /// Removes the images that no container uses, the least recently used first, until the rest fit the bound, and the
    /// disk has room for `unwritten` more bytes.
    fn evict(&self, unwritten: u64) {
        let images = children(&self.images).filter(|dir| !is_scrap(dir));
        let mut images =
            Vec::from_iter(images.filter_map(|dir| describe(&dir).map(|(used, it)| (used, it.bytes, dir))));
        images.sort_unstable();
        let mut total: u64 = images.iter().map(|(_, bytes, _)| bytes).sum();
        for (_, bytes, dir) in images {
            if total <= self.max_bytes && !self.is_disk_short(unwritten) {
                break;
            }
            if let Some(scrap) = self.retire(&dir) {
                info!(image = ?dir.file_name().unwrap_or_default(), bytes, "removing an image from the cache");
                remove(&scrap);
                total -= bytes;
            }
        }
    }

    /// Moves an image out of the way, unless a container has claimed it.
    fn retire(&self, image: &Path) -> Option<PathBuf> {
        let (_claiming, root) = (self.claiming.lock(), Path::new(image.file_name()?).join(ROOT));
        if children(&self.containers).any(|dir| fs::read_link(dir.join(IMAGE)).is_ok_and(|it| it.ends_with(&root))) {
            return None;
        }
        Some(self.scrap()).filter(|scrap| fs::rename(image, scrap).is_ok())
    }

    fn is_disk_short(&self, unwritten: u64) -> bool {
        free_space(&self.images).is_ok_and(|[bytes, inodes]| {
            bytes.free < (bytes.reserve * RESERVES).saturating_add(unwritten) || inodes.free < inodes.reserve * RESERVES
        })
    }

    fn image_dir(&self, image: &Image) -> PathBuf {
        self.images.join(key_of(image))
    }

    fn permit(&self, image: &Image, puller: &Puller) -> PathBuf {
        self.image_dir(image).join(format!("for-{}", puller.name()))
    }

    fn scrap(&self) -> PathBuf {
        self.images.join(Uuid::new_v4().to_string()).with_extension(SCRAP)
    }
}

fn key_of(image: &Image) -> String {
    hex::encode(Sha256::digest(format!("{}@{}", image.repository(), image.digest().unwrap_or_default())))
}

fn marker_of(name: &str) -> String {
    format!("name-{}", hex::encode(Sha256::digest(name)))
}

fn is_scrap(dir: &Path) -> bool {
    dir.extension().is_some_and(|extension| extension == SCRAP)
}

/// When an image was last used, and what it is.
fn describe(image: &Path) -> Option<(SystemTime, Description)> {
    let path = image.join(DESCRIPTION);
    Some((path.metadata().ok()?.modified().ok()?, serde_json::from_slice(&fs::read(path).ok()?).ok()?))
}

/// An image's files may be private, or belong to any user.
fn create_private(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

fn remove(dir: &Path) {
    if let Some(error) = delete_tree(dir).err().filter(|error| error.kind() != io::ErrorKind::NotFound) {
        warn!(path = ?dir, %error, "cannot remove a directory; the next start will try again");
    }
}
