//! Launches that run in a container image. Getting the image is a step before the start, and from then on the
//! container is a process like any other.

mod cache;
mod options;
mod pull;
mod puller;
mod runtime;

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use apportion_execution::container::cdi::Edits;
use apportion_execution::container::{Container, Mount, Runtime};
use apportion_execution::os::on_own_thread;
use apportion_execution::os::trouble::{failed_to, is_trouble};
use apportion_execution::os::user::User;
use apportion_execution::{Ending, Isolation, KillSwitch, Outcome, ProcessSpec};
use apportion_registry::Image;
use apportion_types::Invalid;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use self::cache::{Cache, Description};
pub(crate) use self::options::{HostMounts, HostVolume};
pub use self::options::{HostPath, ImageOptions, RegistryPath};
use self::puller::Puller;
use crate::journal::Found;
use crate::resources::gpus::CUDA_VISIBLE_DEVICES;
use crate::sandboxes::Mounts;
use crate::tasks::{Environment, Progress, Task};

/// How long the master has to say which digest is to run, before it is asked again.
const PIN_INTERVAL: Duration = Duration::from_secs(2);

/// How a launch runs in its image.
pub(crate) struct ImagePlan {
    pub(crate) name: String,
    pub(crate) version: Version,
    /// If set, the image's entrypoint runs in place of the workload's program: with these, or else with its own.
    pub(crate) entrypoint_arguments: Option<Vec<String>>,
    /// Whether it starts in the image's working directory, if there is one, and not in the sandbox.
    pub(crate) uses_working_dir: bool,
    /// Besides the sandbox, and what its links lead to.
    pub(crate) mounts: Vec<Mount>,
    pub(crate) host_mounts: HostMounts,
}

/// Which digest of an image is to run.
pub(crate) enum Version {
    /// The one that the name stands for now.
    Current,
    /// The one that the name stood for when this agent last asked, if that is still in the cache.
    Cached,
    Pinned(String),
    /// The master has the last word, so that a job's tasks all run the same.
    ToBePinned,
}

impl ImagePlan {
    /// `digest` is empty if the master has yet to settle on one.
    pub(crate) fn native(name: String, digest: String) -> Self {
        Self {
            name,
            version: if digest.is_empty() { Version::ToBePinned } else { Version::Pinned(digest) },
            entrypoint_arguments: None,
            uses_working_dir: false,
            mounts: Vec::new(),
            host_mounts: HostMounts::All,
        }
    }
}

pub(crate) struct Images {
    runtime: Option<Runtime>,
    cache: Arc<Cache>,
    options: ImageOptions,
}

impl Images {
    /// `found` are the launches that the last agent left.
    pub(crate) async fn open(
        options: &ImageOptions,
        work_dir: &Path,
        found: &[Found],
        isolation: &dyn Isolation,
    ) -> Result<Self, Invalid> {
        options
            .container_mounts
            .iter()
            .try_for_each(|path| path.check().map_err(|error| error.at("--container-mount")))?;
        let records = found.iter().map(|(_, record)| record);
        let live = records.filter(|it| it.was_under_way() && !it.past().state().is_terminal()).map(|it| it.id());
        let max_bytes = (options.image_cache_size.to_f64() * f64::from(1 << 20)) as u64;
        let cache = Cache::open(work_dir, max_bytes, &live.collect());
        let runtime = runtime::choose(&options.container_runtime, &cache, isolation).await;
        let runtime = runtime.map_err(|error| error.at("--container-runtime"))?;
        Ok(Self { runtime, cache: Arc::new(cache), options: options.clone() })
    }

    /// Empty if this agent cannot run images.
    pub(crate) fn runtime_name(&self) -> String {
        self.runtime.as_ref().map(Runtime::name).unwrap_or_default()
    }

    /// Takes over the container that an earlier agent made.
    pub(crate) fn resume(&self, task: &Task, process: &mut ProcessSpec) {
        process.container = Some(self.cache.container_dir(task.record.id()));
        self.release_at_end(task);
    }

    /// Gets the image, and has `process` run in it with the volumes and the MiB of memory that are `held` for it.
    /// `switch` and the task's own cut that short.
    pub(crate) async fn contain(
        &self,
        task: &Task,
        plan: ImagePlan,
        held: (&Mounts, Option<f64>),
        process: &mut ProcessSpec,
        switch: &KillSwitch,
    ) -> Result<(), Outcome> {
        self.release_at_end(task);
        let (mut orders, mut own_orders) = (switch.orders(), task.switch.orders());
        let order = tokio::select! {
            prepared = self.prepare(task, plan, held, process) => return prepared,
            order = orders.next() => order,
            order = own_orders.next() => order,
        };
        let ending = Ending { message: "its image was still being pulled".into(), ..Ending::default() };
        Err(Outcome { ending, has_started: false, killed_for: Some(order.cause) })
    }

    async fn prepare(
        &self,
        task: &Task,
        plan: ImagePlan,
        (links, memory_mib): (&Mounts, Option<f64>),
        process: &mut ProcessSpec,
    ) -> Result<(), Outcome> {
        let ImagePlan { name, version, entrypoint_arguments, uses_working_dir, mut mounts, host_mounts } = plan;
        let runtime = self.runtime.clone().ok_or_else(|| io::Error::other("this agent cannot run container images"))?;
        mounts.extend(host_mounts.within(&self.options.container_mounts).map_err(io::Error::other)?);
        let linked = BTreeSet::from_iter(links.roots().filter(|root| *root != process.sandbox));
        mounts.extend(linked.into_iter().map(Mount::in_place));
        let devices = self.give_gpus(process).await?;

        let image = self.obtain(task, &name, version, process.user.as_ref()).await.map_err(|error| {
            let (message, is_trouble) = (format!("cannot pull the image {name}: {error}"), is_trouble(&error));
            Outcome {
                ending: Ending { message, is_trouble, lacks_image: true, ..Ending::default() },
                ..Outcome::default()
            }
        })?;
        if let Some(arguments) = entrypoint_arguments {
            process.program.argv =
                [image.entrypoint, if arguments.is_empty() { image.cmd } else { arguments }].concat();
        }
        if process.program.argv.is_empty() {
            return Err(io::Error::other("neither the command nor the image names a program").into());
        }
        Environment::add_base_of_image(process, image.env);
        let (dir, working_dir) =
            (self.cache.container_dir(task.record.id()), image.working_dir.filter(|_| uses_working_dir));
        Ok(Container { runtime, dir, mounts, devices, working_dir, memory_mib }
            .wrap(process)
            .map_err(failed_to("prepare the container"))?)
    }

    async fn obtain(&self, task: &Task, name: &str, version: Version, user: Option<&User>) -> io::Result<Description> {
        let named: Image = name.parse().map_err(io::Error::other)?;
        let is_shared = self.options.share_images.iter().any(|path| path.contains(&named));
        let puller = Puller(user.filter(|_| !is_shared).cloned());
        let (launch, whole_name) = (task.record.id(), named.to_string());
        let at = |digest: &str| named.at(digest).map_err(io::Error::other);
        let obtain_at = async |digest: &str| pull::obtain(&self.cache, launch, &at(digest)?, &puller).await;
        let known = match &version {
            Version::Pinned(digest) => Some(digest.clone()),
            Version::Cached => {
                let (cache, name) = (self.cache.clone(), whole_name.clone());
                spawn_blocking(move || cache.recall(&name)).await?
            }
            Version::Current | Version::ToBePinned => None,
        };
        if let Some(digest) = known {
            return obtain_at(&digest).await;
        }
        let current = pull::resolve(&named, &puller).await?;
        let description = obtain_at(&current).await?;
        let (cache, image) = (self.cache.clone(), at(&current)?);
        spawn_blocking(move || cache.remember(&whole_name, &image)).await??;
        match version {
            Version::ToBePinned => obtain_at(&ask_master(task, &current).await).await,
            _ => Ok(description),
        }
    }

    /// A container has no other GPUs than its own, so CUDA numbers them from 0.
    async fn give_gpus(&self, process: &mut ProcessSpec) -> io::Result<Edits> {
        let Some(visible) = process.program.env.get_mut(CUDA_VISIBLE_DEVICES).filter(|it| !it.is_empty()) else {
            return Ok(Edits::default());
        };
        let (names, dirs) = (visible.clone(), self.options.cdi_dirs.clone());
        let inside =
            |(position, name): (usize, &str)| name.parse::<u32>().map_or(name.into(), |_| position.to_string());
        *visible = Vec::from_iter(names.split(',').enumerate().map(inside)).join(",");
        spawn_blocking(move || Edits::for_gpus(&Vec::from_iter(names.split(',')), &dirs)).await?
    }

    fn release_at_end(&self, task: &Task) {
        let (cache, launch, mut progress) =
            (self.cache.clone(), task.record.id().to_owned(), task.progress.subscribe());
        tokio::spawn(async move {
            if progress.wait_for(Progress::has_ended).await.is_ok() {
                let _ = on_own_thread(move |_| cache.release(&launch)).await;
            }
        });
    }
}

/// Reports the digest that has been pulled, and returns the one to run. It waits for as long as there is no master.
async fn ask_master(task: &Task, pulled: &str) -> String {
    let mut answers = task.pinned_image.subscribe();
    loop {
        task.report_image(pulled.into());
        if let Ok(Ok(answer)) = timeout(PIN_INTERVAL, answers.wait_for(Option::is_some)).await {
            return answer.clone().unwrap_or_default();
        }
    }
}
