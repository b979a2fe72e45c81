//! Finds out what a machine has to offer.

use std::path::Path;
use std::{fs, io, thread};

use apportion_types::{GPUS, Quantity, Ranges, Resource, Resources, Value};

use super::cards;
use super::gpus::VisibleDevices;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

// Mesos's figures.
const SYSTEM_MEMORY: u64 = GIB;
const SYSTEM_DISK: u64 = 5 * GIB;
const FIRST_PORT: u64 = 31000;
const PORTS: u64 = 1001;

pub(crate) fn resources(work_dir: &Path, visible: &VisibleDevices, sibling: usize) -> io::Result<Resources> {
    let whole = |units: u64| Value::Scalar(Quantity::whole(units.try_into().unwrap_or(u32::MAX)));
    let disk = rustix::fs::statvfs(work_dir)?;
    let detected = [
        // This heeds the affinity mask and the cgroup's quota.
        ("cpus", whole(thread::available_parallelism()?.get() as u64)),
        ("mem", whole(memory_mib())),
        ("disk", whole(offered_mib(disk.f_blocks.saturating_mul(disk.f_frsize), SYSTEM_DISK))),
        ("ports", Value::Ranges(ports(sibling))),
        (GPUS, whole(visible.usable(cards::minors(Path::new("/dev"))?.len()) as u64)),
    ];
    let mut resources = Resources::default();
    for (name, value) in detected {
        resources.add(Resource::new(name, value)).map_err(io::Error::other)?;
    }
    Ok(resources)
}

/// Further agents on one machine go downwards, since the kernel hands out the ports from 32768. There is room for 29.
fn ports(sibling: usize) -> Ranges {
    Ranges::span(FIRST_PORT - PORTS * (sibling % 29) as u64, PORTS)
}

pub(crate) fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The memory that the machine has for tasks.
pub(crate) fn memory_mib() -> u64 {
    offered_mib(memory(), SYSTEM_MEMORY)
}

/// What is left once the system has its part, which is never more than half.
fn offered_mib(total: u64, for_system: u64) -> u64 {
    (total - for_system.min(total / 2)) / MIB
}

fn memory() -> u64 {
    let info = rustix::system::sysinfo();
    #[allow(clippy::useless_conversion, reason = "the field is narrower on 32-bit targets")]
    let installed = u64::from(info.totalram).saturating_mul(info.mem_unit.into());
    let cgroups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_memory_limit(Path::new("/sys/fs/cgroup"), &cgroups).map_or(installed, |limit| limit.min(installed))
}

/// The tightest limit on the listed cgroups and their ancestors, under version 2 or version 1.
fn cgroup_memory_limit(mount: &Path, cgroups: &str) -> Option<u64> {
    let limit = |line: &str| {
        let (controllers, cgroup) = line.split_once(':')?.1.split_once(":/")?;
        let file = match controllers {
            "" => "memory.max",
            "memory" => "memory.limit_in_bytes",
            _ => return None,
        };
        let read = |dir| fs::read_to_string(mount.join(controllers).join(dir).join(file)).ok()?.trim().parse().ok();
        Path::new(cgroup).ancestors().filter_map(read).min()
    };
    cgroups.lines().filter_map(limit).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        root
    }

    #[test]
    fn the_system_keeps_its_part_or_half() {
        assert_eq!(offered_mib(16 * GIB, SYSTEM_MEMORY), 15 * 1024);
        assert_eq!(offered_mib(GIB, SYSTEM_MEMORY), 512);
    }

    #[test]
    fn an_ancestors_memory_limit_counts() {
        let mount = tree(&[
            ("a/memory.max", "100\n"),
            ("a/b/memory.max", "max\n"),
            ("a/b/c/memory.max", "200\n"),
            ("memory/old/memory.limit_in_bytes", "300\n"),
        ]);
        assert_eq!(cgroup_memory_limit(mount.path(), "0::/a/b/c\n"), Some(100));
        assert_eq!(cgroup_memory_limit(mount.path(), "4:memory:/old\n1:cpu:/a\n0::/\n"), Some(300));
        assert_eq!(cgroup_memory_limit(mount.path(), "0::/\n"), None);
    }

    #[test]
    fn only_numbered_nvidia_devices_are_gpus() {
        let dev = tree(&[("nvidia0", ""), ("nvidia12", ""), ("nvidiactl", ""), ("nvidia-uvm", ""), ("tty1", "")]);
        assert_eq!(cards::minors(dev.path()).unwrap(), [0, 12]);
    }
}
