//! A container's image, and the volumes that only a container with an image can have.

use std::path::{Component, Path};

use apportion_types::{Invalid, check_image, check_label, printable};

use super::{At, refuse, required};
use crate::v1::container_info::{self, DockerInfo, docker_info};
use crate::v1::volume::source::{self, sandbox_path};
use crate::v1::{ContainerInfo, Image, Volume, image, volume};

/// A volume that is mounted at an absolute path of an image's file system.
#[derive(Debug, PartialEq, Eq)]
pub struct AbsoluteVolume<'a> {
    /// A path of the host if it is absolute, and else one in the container's own sandbox.
    pub source: &'a Path,
    /// The path in the container.
    pub destination: &'a Path,
    /// Whether its mode is RO.
    pub is_read_only: bool,
}

/// The name of a container's image, if it has one. A field that would change how the image runs is refused.
pub fn read_image(container: &ContainerInfo) -> Result<Option<&str>, Invalid> {
    if container.r#type() == container_info::Type::Docker {
        return read_docker(required("docker", &container.docker)?).map(Some).at("docker");
    }
    if container.docker.is_some() {
        return refuse("docker", "the container's type is not DOCKER");
    }
    container.mesos.as_ref().and_then(|mesos| mesos.image.as_ref()).map(read_mesos).transpose().at("mesos.image")
}

fn read_docker(docker: &DockerInfo) -> Result<&str, Invalid> {
    let asked = [
        ("network", docker.network() != docker_info::Network::Host, "only HOST is supported"),
        ("port_mappings", !docker.port_mappings.is_empty(), "containers are on the host's network"),
        ("privileged", docker.privileged(), "an image gives a task no more rights than it has without"),
        ("parameters", !docker.parameters.is_empty(), "there is no Docker daemon to pass them to"),
        ("volume_driver", docker.volume_driver.is_some(), "it is not supported"),
    ];
    match asked.into_iter().find(|&(_, is_asked, _)| is_asked) {
        Some((field, _, cause)) => refuse(field, cause),
        None => check_image(&docker.image).map(|()| docker.image.as_str()).at("image"),
    }
}

fn read_mesos(image: &Image) -> Result<&str, Invalid> {
    if image.r#type() != image::Type::Docker {
        return refuse("type", "only DOCKER is supported");
    }
    let docker = required("docker", &image.docker)?;
    if docker.credential.is_some() || docker.config.is_some() {
        return refuse("docker", "a task cannot bring credentials; the agent uses its own");
    }
    check_image(&docker.name).map(|()| docker.name.as_str()).at("docker.name")
}

/// Returns nothing if the volume's `container_path` is relative, and so in the sandbox.
pub fn read_absolute_volume(volume: &Volume) -> Result<Option<AbsoluteVolume<'_>>, Invalid> {
    if !volume.container_path.starts_with('/') {
        return Ok(None);
    }
    let source = match (&volume.host_path, &volume.source, &volume.image) {
        (Some(path), None, None) => path,
        (None, Some(from), None) if from.r#type() == source::Type::HostPath => {
            &required("source.host_path", &from.host_path)?.path
        }
        (None, Some(from), None) if from.r#type() == source::Type::SandboxPath => {
            let from = required("source.sandbox_path", &from.sandbox_path)?;
            if from.r#type() != sandbox_path::Type::Self_ || from.path.starts_with('/') {
                return refuse("source.sandbox_path", "it must be a relative path of the type SELF");
            }
            &from.path
        }
        _ => return refuse("source", "it must be one of host_path, HOST_PATH and SANDBOX_PATH"),
    };
    Ok(Some(AbsoluteVolume {
        source: plain_path(source).at("source")?,
        destination: plain_path(&volume.container_path).at("container_path")?,
        is_read_only: volume.mode() == volume::Mode::Ro,
    }))
}

fn plain_path(text: &str) -> Result<&Path, Invalid> {
    check_label(text)?;
    let path = Path::new(text);
    if text.is_empty() || path.components().any(|part| part == Component::ParentDir) {
        return Err(Invalid::new(format!("{:?} is not a plain path", printable(text, 60))));
    }
    Ok(path)
}
