//! The directories of launches that have just been forgotten. Making one and removing it costs a short task a tenth of
//! its CPU time, so the next launch takes one over. Any that an agent leaves behind is a scrap to the next.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io, mem};

use apportion_execution::StateDir;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tracing::warn;

/// Clones share them.
#[derive(Debug, Clone, Default)]
pub(super) struct Spares(Arc<Mutex<Vec<PathBuf>>>);

impl Spares {
    pub(super) fn add(&self, dir: PathBuf) {
        self.0.lock().push(dir);
    }

    /// Makes the directory of a new launch, out of a spare if there is a sound one.
    pub(super) fn prepare(&self, dir: &Path) -> io::Result<()> {
        let (state_dir, spare) = (StateDir::new(dir), self.0.lock().pop());
        match spare {
            Some(spare) if state_dir.prepare_from(&StateDir::new(&spare)).is_ok() => Ok(()),
            unsound => {
                remove_later(Vec::from_iter(unsound));
                state_dir.prepare()
            }
        }
    }

    pub(super) fn clear(&self) {
        remove_later(mem::take(&mut self.0.lock()));
    }
}

/// Freeing blocks can mean waiting for the disk.
pub(super) fn remove_later(dirs: Vec<PathBuf>) {
    let remove = |dir: &PathBuf| match fs::remove_dir_all(dir) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            warn!(path = ?dir, %error, "cannot remove a launch's record; the next start will try again");
        }
        _ => {}
    };
    if !dirs.is_empty() {
        spawn_blocking(move || dirs.iter().for_each(remove));
    }
}
