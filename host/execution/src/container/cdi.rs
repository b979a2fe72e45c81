//! The Container Device Interface: files in which a vendor says what a container needs to use one of its devices.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::Mount;
use crate::os::removal::children;

/// What is added to a container. Groups are left out, since they would be more than the user has without one.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Edits {
    pub(super) env: Vec<String>,
    device_nodes: Vec<Node>,
    mounts: Vec<Bind>,
    pub(super) hooks: Vec<Hook>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    path: PathBuf,
    host_path: Option<PathBuf>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Bind {
    host_path: PathBuf,
    container_path: PathBuf,
    #[serde(default)]
    options: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Hook {
    pub(super) hook_name: String,
    pub(super) path: PathBuf,
    #[serde(default)]
    pub(super) args: Vec<String>,
    #[serde(default)]
    pub(super) env: Vec<String>,
    pub(super) timeout: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    kind: String,
    devices: Vec<Device>,
    /// For a container that gets any of the devices.
    #[serde(default)]
    container_edits: Edits,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Device {
    name: String,
    container_edits: Edits,
}

impl Edits {
    /// What gives a container the devices of any kind `VENDOR/gpu` that have these names. A later directory wins over
    /// an earlier one. The files are read each time, since a driver's upgrade rewrites them.
    pub fn for_gpus(names: &[&str], dirs: &[PathBuf]) -> io::Result<Self> {
        let (specs, faults) = read_specs(if names.is_empty() { &[] } else { dirs });
        let (mut edits, mut used) = (Self::default(), BTreeSet::new());
        for name in names {
            let mut of_gpus = specs.iter().enumerate().rev().filter(|(_, spec)| spec.kind.ends_with("/gpu"));
            let found =
                of_gpus.find_map(|(index, spec)| Some((index, spec.devices.iter().find(|it| it.name == *name)?)));
            let Some((index, device)) = found else {
                let advice =
                    if faults.is_empty() { "`nvidia-ctk cdi generate` writes one".into() } else { faults.join("; ") };
                return Err(io::Error::other(format!("no CDI file in {dirs:?} has the GPU {name:?}; {advice}")));
            };
            if used.insert(index) {
                edits.add(specs[index].container_edits.clone());
            }
            edits.add(device.container_edits.clone());
        }
        Ok(edits)
    }

    fn add(&mut self, Self { env, device_nodes, mounts, hooks }: Self) {
        self.env.extend(env);
        self.device_nodes.extend(device_nodes);
        self.mounts.extend(mounts);
        self.hooks.extend(hooks);
    }

    /// What goes under `/dev`, as paths on the host and in the container.
    pub(super) fn nodes(&self) -> impl Iterator<Item = (&Path, &Path)> {
        let nodes = self.device_nodes.iter().map(|it| (it.host_path.as_deref().unwrap_or(&it.path), &*it.path));
        let mounts = self.mounts.iter().filter(|it| it.is_device()).map(|it| (&*it.host_path, &*it.container_path));
        nodes.chain(mounts)
    }

    /// The rest, such as a driver's libraries.
    pub(super) fn files(&self) -> impl Iterator<Item = Mount> {
        self.mounts.iter().filter(|it| !it.is_device()).map(|it| Mount {
            destination: it.container_path.clone(),
            is_read_only: it.options.iter().any(|option| option == "ro"),
            ..Mount::in_place(&it.host_path)
        })
    }
}

impl Bind {
    fn is_device(&self) -> bool {
        self.container_path.starts_with("/dev")
    }
}

/// Also returns what is wrong with the files that cannot be read. That matters only if no other has the device.
fn read_specs(dirs: &[PathBuf]) -> (Vec<Spec>, Vec<String>) {
    let (mut specs, mut faults) = (Vec::new(), Vec::new());
    let files = dirs.iter().flat_map(|dir| BTreeSet::from_iter(children(dir)));
    for path in files.filter(|path| path.extension().is_some_and(|it| it == "json" || it == "yaml")) {
        // JSON is also YAML.
        let parse = |text: String| yaml_serde::from_str(text.trim_start_matches('\u{feff}')).map_err(io::Error::other);
        match fs::read_to_string(&path).and_then(parse) {
            Ok(spec) => specs.push(spec),
            Err(error) => faults.push(format!("cannot read {path:?}: {error}")),
        }
    }
    (specs, faults)
}
