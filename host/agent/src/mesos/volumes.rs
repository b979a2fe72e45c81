//! A container's `volumes`. Those at a relative path are links to directories in a sandbox.

use std::path::Path;

use apportion_mesos::v1::volume::source::{self, sandbox_path};
use apportion_mesos::v1::{Volume, volume};
use apportion_types::{Invalid, check_id, check_label};

use super::container::Container;
use crate::sandboxes::Mounts;
use crate::work_dir::NESTED_SANDBOXES;

const MAX_VOLUMES: usize = 256;

/// Adds the volumes to the mounts that the container has from its resources.
pub(super) fn mount(
    volumes: &[Volume],
    container: &Container,
    has_image: bool,
    mounts: &mut Mounts,
) -> Result<(), Invalid> {
    if volumes.len() > MAX_VOLUMES {
        return Err(Invalid::new(format!("there are more than {MAX_VOLUMES}")).at("volumes"));
    }
    let is_link = |(_, volume): &(_, &Volume)| !has_image || !volume.container_path.starts_with('/');
    volumes.iter().enumerate().filter(is_link).try_for_each(|(index, volume)| {
        mount_one(volume, container, mounts).map_err(|error| error.at(format!("volumes[{index}]")))
    })
}

fn mount_one(volume: &Volume, container: &Container, mounts: &mut Mounts) -> Result<(), Invalid> {
    let source = volume.source.as_ref().filter(|source| source.r#type() == source::Type::SandboxPath);
    let source = source.and_then(|source| source.sandbox_path.as_ref());
    let Some(source) = source.filter(|_| volume.host_path.is_none() && volume.image.is_none()) else {
        return Err(Invalid::new("only SANDBOX_PATH is supported").at("source"));
    };
    if volume.mode() == volume::Mode::Ro {
        return Err(Invalid::new("read-only volumes are not supported").at("mode"));
    }
    let link = plain_path("container_path", &volume.container_path)?;
    let path = plain_path("source.sandbox_path.path", &source.path)?;
    let target = match source.r#type() {
        sandbox_path::Type::Unknown => {
            return Err(Invalid::new("it must be SELF or PARENT").at("source.sandbox_path.type"));
        }
        sandbox_path::Type::Parent if container.id.parent.is_some() && path.starts_with(NESTED_SANDBOXES) => {
            return Err(Invalid::new("the tasks' sandboxes are there").at("source.sandbox_path.path"));
        }
        sandbox_path::Type::Parent => container.executor_mounts.locate(&container.executor_sandbox, path).shared(),
        sandbox_path::Type::Self_ => mounts.locate(&container.sandbox, path),
    };
    mounts.add(link, target).map_err(|error| error.at("container_path"))
}

fn plain_path<'a>(field: &str, path: &'a str) -> Result<&'a Path, Invalid> {
    let checked = check_label(path).and_then(|()| path.split('/').try_for_each(check_id));
    checked.map(|()| Path::new(path)).map_err(|_| Invalid::new("it is not a plain path inside the sandbox").at(field))
}
