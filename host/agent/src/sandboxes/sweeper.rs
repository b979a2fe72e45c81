//! Removes the sandboxes of launches that the agent has forgotten, by age and for space.
//!
//! Its first sweep also closes the sandboxes that an earlier version left open, of which there can be too many to
//! wait for at the start.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use apportion_execution::os::on_own_thread;
use apportion_execution::os::removal::{children, delete_tree};
use apportion_execution::os::space::{FreeSpace, free_space};
use tokio::time::sleep;
use tracing::{info, warn};

use super::Sandboxes;
use crate::options::AgentOptions;
use crate::task_key::TaskKey;
use crate::work_dir::privacy::close_sandbox;
use crate::work_dir::{MESOS_SANDBOXES, SANDBOXES};

#[derive(Clone)]
pub(crate) struct Sweeper {
    pub(crate) work_dir: PathBuf,
    pub(crate) sandboxes: Arc<Sandboxes>,
    pub(crate) options: AgentOptions,
}

impl Sweeper {
    /// `claims` gives every launch that the agent knows, by the id of its record.
    pub(crate) async fn run(self, claims: impl Fn() -> BTreeMap<String, TaskKey> + Clone + Send + 'static) {
        let mut is_first = true;
        loop {
            let (this, claims) = (self.clone(), claims.clone());
            if let Err(error) = on_own_thread(move |is_cancelled| this.sweep(is_first, claims, is_cancelled)).await {
                warn!(%error, "cannot look for old sandboxes");
            }
            is_first = false;
            sleep(self.options.sandbox_sweep_interval).await;
        }
    }

    fn sweep(&self, is_first: bool, claims: impl Fn() -> BTreeMap<String, TaskKey>, is_cancelled: impl Fn() -> bool) {
        let (native_root, mesos_root) = (self.work_dir.join(SANDBOXES), self.work_dir.join(MESOS_SANDBOXES));
        let tasks = dirs_below(&native_root, &["*", "*"]);
        let executors = dirs_below(&mesos_root, &["*", "frameworks", "*", "executors", "*", "runs"]);
        let runs: Vec<_> = tasks.iter().chain(&executors).flat_map(|parent| children(parent)).collect();
        if is_first {
            runs.iter().filter(|run| !run.is_symlink()).for_each(|run| close_sandbox(run));
        }
        let (links, dirs) =
            self.sandboxes.unclaimed(runs, &claims()).into_iter().partition::<Vec<_>, _>(|run| run.is_symlink());

        let mut aged: Vec<_> = dirs.into_iter().filter_map(|dir| Some((age(&dir)?, dir))).collect();
        aged.sort_unstable();
        let AgentOptions { sandbox_max_age, sandbox_min_age, sandbox_min_free, .. } = self.options;
        let mut removed = 0;
        for (age, dir) in aged.iter().rev().take_while(|_| !is_cancelled()) {
            if *age >= sandbox_max_age || *age >= sandbox_min_age && is_short_of_space(dir, sandbox_min_free) {
                match delete_tree(dir) {
                    Ok(()) => removed += 1,
                    Err(error) => warn!(sandbox = ?dir, %error, "cannot remove an old sandbox"),
                }
            }
        }
        if removed > 0 {
            info!(sandboxes = removed, "removed old sandboxes");
        }

        let is_dangling = |link: &&PathBuf| link.is_symlink() && matches!(link.try_exists(), Ok(false));
        for link in links.iter().filter(is_dangling) {
            // Once the agent has stopped, the lock says nothing about the next one.
            let _frozen = self.sandboxes.tree_lock.write();
            if !is_cancelled() && is_dangling(&link) {
                let _ = fs::remove_file(link);
            }
        }
        for empty in tasks.iter().chain(&executors).filter(|dir| children(dir).next().is_none()) {
            let _frozen = self.sandboxes.tree_lock.write();
            let mut dirs = empty.ancestors().take_while(|&it| !is_cancelled() && it != native_root && it != mesos_root);
            let _ = dirs.try_for_each(fs::remove_dir);
        }
    }
}

/// The directories at a path in which `*` stands for any name. It follows no link below `root`.
fn dirs_below(root: &Path, pattern: &[&str]) -> Vec<PathBuf> {
    pattern.iter().fold(vec![root.to_owned()], |parents, &name| {
        let is_wanted = |path: &PathBuf| (name == "*" || path.ends_with(name)) && !path.is_symlink() && path.is_dir();
        parents.iter().flat_map(|parent| children(parent)).filter(is_wanted).collect()
    })
}

fn age(dir: &Path) -> Option<Duration> {
    let modified = dir.symlink_metadata().ok().filter(fs::Metadata::is_dir)?.modified().ok()?;
    Some(SystemTime::now().duration_since(modified).unwrap_or_default())
}

/// Counts inodes too, where the file system has a fixed number.
fn is_short_of_space(dir: &Path, min_free_percent: u8) -> bool {
    let is_short = |it: &FreeSpace| u128::from(it.free) * 100 < u128::from(it.size) * u128::from(min_free_percent);
    free_space(dir).is_ok_and(|space| space.iter().any(is_short))
}
