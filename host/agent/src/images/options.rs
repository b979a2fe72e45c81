//! The agent's flags for container images.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use apportion_execution::container::{IfMissing, Mount};
use apportion_registry::Image;
use apportion_types::{Invalid, Quantity};
use clap::Args;

const HEADING: &str = "Containers";

/// How an agent runs container images.
#[derive(Debug, Clone, Args)]
pub struct ImageOptions {
    /// The OCI runtime, by name or path; 'auto' for crun or else runc, whichever works; or 'none' to run no images
    #[arg(long, value_name = "PROGRAM", default_value = "auto", help_heading = HEADING)]
    pub container_runtime: String,

    /// A path of this machine that jobs' containers get, and that Mesos tasks may mount. May be repeated
    #[arg(long = "container-mount", value_name = "PATH[:ro]", help_heading = HEADING)]
    pub container_mounts: Vec<HostPath>,

    /// A registry, or a path in one, whose images any user may run with this agent's credentials. May be repeated
    #[arg(long, value_name = "HOST[/PATH]", help_heading = HEADING)]
    pub share_images: Vec<RegistryPath>,

    /// How much disk unpacked images may take; the least recently used go first
    #[arg(long, value_name = "SIZE", value_parser = Quantity::from_size, default_value = "50GiB", help_heading = HEADING)]
    pub image_cache_size: Quantity,

    /// Where to find the CDI files that give containers their GPUs
    #[arg(
        long = "cdi-dir",
        value_name = "DIR[,DIR]",
        value_delimiter = ',',
        default_value = "/etc/cdi,/var/run/cdi",
        help_heading = HEADING
    )]
    pub cdi_dirs: Vec<PathBuf>,
}

/// A path of the agent's machine that containers may see, written `PATH` or `PATH:ro`.
#[derive(Debug, Clone)]
pub struct HostPath {
    path: PathBuf,
    is_read_only: bool,
}

/// The repositories of a registry that are at or below a path, written `HOST[/PATH]`.
#[derive(Debug, Clone)]
pub struct RegistryPath(String);

/// What a container gets of the paths that the operator allows.
pub(crate) enum HostMounts {
    /// Each that its user can reach, at the path that it has on the host.
    All,
    Listed(Vec<HostVolume>),
}

pub(crate) struct HostVolume {
    pub(crate) source: PathBuf,
    pub(crate) destination: PathBuf,
    pub(crate) is_read_only: bool,
}

impl FromStr for HostPath {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (path, is_read_only) = match text.rsplit_once(':') {
            None => (text, false),
            Some((path, mode @ ("ro" | "rw"))) => (path, mode == "ro"),
            Some(_) => {
                return Err(Invalid::new("only :ro or :rw can follow the path, which is the same in a container"));
            }
        };
        let path = Path::new(path);
        if !path.is_absolute() || path.file_name().is_none() || path.starts_with("/dev") || path.starts_with("/proc") {
            return Err(Invalid::new("it must be an absolute path other than /, and not in /dev or /proc"));
        }
        Ok(Self { path: path.components().collect(), is_read_only })
    }
}

impl FromStr for RegistryPath {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let path = Self(format!("{}/", text.trim_end_matches('/')));
        // This fails for a tag, and for a path with no host, which would be taken for one on Docker Hub.
        let is_sound = format!("{}any/image", path.0).parse().is_ok_and(|image| path.contains(&image));
        let rule = "it must be a registry's host, with or without a path, such as registry.example/team";
        if is_sound { Ok(path) } else { Err(Invalid::new(rule)) }
    }
}

impl HostPath {
    /// A container does without a path that its user cannot reach, so a typing error would go unnoticed there.
    pub(super) fn check(&self) -> Result<(), Invalid> {
        match self.path.try_exists() {
            Ok(false) => Err(Invalid::new(format!("{:?} does not exist", self.path))),
            Ok(true) | Err(_) => Ok(()),
        }
    }
}

impl RegistryPath {
    pub(super) fn contains(&self, image: &Image) -> bool {
        format!("{}/", image.repository()).starts_with(&self.0)
    }
}

impl HostMounts {
    pub(super) fn within(self, allowed: &[HostPath]) -> Result<Vec<Mount>, Invalid> {
        let whole = |it: &HostPath| Mount {
            is_read_only: it.is_read_only,
            if_missing: IfMissing::SkipIfDenied,
            ..Mount::in_place(&it.path)
        };
        match self {
            Self::All => Ok(allowed.iter().map(whole).collect()),
            Self::Listed(volumes) => volumes.into_iter().map(|volume| volume.within(allowed)).collect(),
        }
    }
}

impl HostVolume {
    fn within(self, allowed: &[HostPath]) -> Result<Mount, Invalid> {
        let Self { source, destination, is_read_only } = self;
        let around = allowed.iter().filter_map(|it| Some((it, source.strip_prefix(&it.path).ok()?)));
        match around.max_by_key(|(it, _)| &it.path) {
            None => Err(Invalid::new(format!("{source:?} is under no --container-mount path of this agent"))),
            Some((it, _)) if it.is_read_only && !is_read_only => {
                Err(Invalid::new(format!("this agent's --container-mount allows {source:?} only read-only")))
            }
            Some((it, inner)) => {
                Ok(Mount { inner: inner.into(), destination, is_read_only, ..Mount::in_place(&it.path) })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registry_path_is_matched_by_whole_parts() {
        let contains =
            |path: &str, image: &str| path.parse::<RegistryPath>().unwrap().contains(&image.parse().unwrap());
        assert!(contains("a.example", "a.example/b") && contains("docker.io/library/", "python:3"));
        assert!(contains("a.example/team", "a.example/team:1") && contains("a.example/team", "a.example/team/b"));
        assert!(!contains("a.example/team", "a.example/teams/b") && !contains("a.example", "a.example:5000/b"));
        assert!(
            ["", "team", "a.example/b:1", "https://a.example"].iter().all(|it| it.parse::<RegistryPath>().is_err())
        );
    }
}
