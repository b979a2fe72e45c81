//! Finds an OCI runtime that works on this machine.

use std::env;
use std::path::{Path, PathBuf, absolute};

use apportion_execution::Isolation;
use apportion_execution::container::{Container, Runtime};
use apportion_types::Invalid;
use tracing::{info, warn};
use uuid::Uuid;

use super::cache::Cache;

/// crun comes first, since it takes a quarter of the time.
const USUAL: [&str; 2] = ["crun", "runc"];

/// `wanted` is the flag's value. A runtime that the operator has named must work.
pub(super) async fn choose(wanted: &str, cache: &Cache, isolation: &dyn Isolation) -> Result<Option<Runtime>, Invalid> {
    let names = match wanted {
        "none" => &[][..],
        "auto" => &USUAL,
        name => {
            let runtime = find(name).ok_or_else(|| Invalid::new(format!("there is no program {name:?}")))?;
            return rehearse(&runtime, cache, isolation).await.map(|()| Some(runtime));
        }
    };
    for runtime in names.iter().filter_map(|name| find(name)) {
        match rehearse(&runtime, cache, isolation).await {
            Ok(()) => return Ok(Some(runtime)),
            Err(error) => warn!(%error, "passing over a container runtime"),
        }
    }
    Ok(None)
}

async fn rehearse(runtime: &Runtime, cache: &Cache, isolation: &dyn Isolation) -> Result<(), Invalid> {
    let id = Uuid::new_v4().to_string();
    let outcome = async { Container::rehearse(runtime, &cache.create_container_dir(&id)?, isolation).await }.await;
    cache.release(&id);
    outcome.map_err(|error| Invalid::new(format!("{:?} does not work here: {error}", runtime.0)))?;
    info!(runtime = ?runtime.0, "can run container images");
    Ok(())
}

/// Debian puts runc where only root's `PATH` leads.
fn find(name: &str) -> Option<Runtime> {
    let dirs = env::split_paths(&env::var_os("PATH").unwrap_or_default()).chain(["/usr/sbin".into()]).collect();
    let dirs: Vec<PathBuf> = if name.contains('/') { vec![".".into()] } else { dirs };
    let found = dirs.iter().map(|dir| dir.join(name)).find(|path| Path::is_file(path))?;
    absolute(found).ok().map(Runtime)
}
