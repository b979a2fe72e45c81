//! How a Mesos task or executor runs in its image.

use std::path::Path;

use apportion_execution::container::{IfMissing, Mount};
use apportion_mesos::convert::{AbsoluteVolume, read_absolute_volume};
use apportion_mesos::v1::{CommandInfo, ContainerInfo, container_info};
use apportion_types::Invalid;

use crate::images::{HostMounts, HostVolume, ImagePlan, Version};
use crate::sandboxes::Mounts;

/// Where Mesos mounts the sandbox.
pub(super) const SANDBOX: &str = "/mnt/mesos/sandbox";

pub(super) fn plan(
    name: &str,
    info: &ContainerInfo,
    command: &CommandInfo,
    sandbox: &Path,
    links: &Mounts,
) -> Result<ImagePlan, Invalid> {
    let mut mounts = vec![Mount { destination: SANDBOX.into(), ..Mount::in_place(sandbox) }];
    let mut of_host = Vec::new();
    for (index, volume) in info.volumes.iter().enumerate() {
        let volume = read_absolute_volume(volume).map_err(|error| error.at(format!("volumes[{index}]")))?;
        let Some(AbsoluteVolume { source, destination, is_read_only }) = volume else { continue };
        let destination = destination.into();
        if source.is_absolute() {
            of_host.push(HostVolume { source: source.into(), destination, is_read_only });
        } else {
            let (root, inner) = links.locate(sandbox, source).into_parts();
            mounts.push(Mount { root, inner, destination, is_read_only, if_missing: IfMissing::Create });
        }
    }
    Ok(ImagePlan {
        name: name.into(),
        version: if wants_pull(info) { Version::Current } else { Version::Cached },
        entrypoint_arguments: entrypoint_arguments(info, command),
        uses_working_dir: true,
        mounts,
        host_mounts: HostMounts::Listed(of_host),
    })
}

fn wants_pull(info: &ContainerInfo) -> bool {
    let mesos_image = info.mesos.as_ref().and_then(|mesos| mesos.image.as_ref());
    info.docker.as_ref().is_some_and(|docker| docker.force_pull_image()) || mesos_image.is_some_and(|it| !it.cached())
}

/// Mesos's two containerizers differ: Docker's passes `value` to the entrypoint, and the other runs it in its place.
fn entrypoint_arguments(info: &ContainerInfo, command: &CommandInfo) -> Option<Vec<String>> {
    let value = command.value.clone().filter(|value| !value.is_empty());
    let uses_entrypoint = !command.shell() && (value.is_none() || info.r#type() == container_info::Type::Docker);
    uses_entrypoint.then(|| value.into_iter().chain(command.arguments.clone()).collect())
}
