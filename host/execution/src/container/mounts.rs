//! A container's root file system: the image, a layer for changes over it, and what is mounted from the host.
//!
//! The keeper mounts all this itself, in a namespace of its own. A runtime would open the host's paths with root's
//! rights, and would follow an image's links into them to make its mount points.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use rustix::fs::{Mode, OFlags, ResolveFlags, StatVfsMountFlags, statvfs};
use rustix::io::Errno;
use rustix::process::{getegid, geteuid};
use serde::{Deserialize, Serialize};

use super::root::{Root, look_up, path_of};
use super::{CHANGES, IMAGE, Plan};
use crate::os::confined::Dir;
use crate::os::removal::mounts_in;
use crate::os::trouble::{failed_to, trouble};
use crate::os::user::{User, act_as};

/// Where the root file system is, in the container's directory.
pub(super) const ROOT: &str = "root";
/// The runtime fills these, with its own rights, so they must be the image's own directories.
const RUNTIMES_OWN: [&str; 2] = ["/dev", "/proc"];
const NETWORK_FILES: [&str; 3] = ["/etc/hostname", "/etc/hosts", "/etc/resolv.conf"];
const MAX_PASSWD_BYTES: u64 = 1 << 20;
const NONE: Option<&str> = None;

/// A file or directory of the host that a container sees. The container's user must be able to reach it on the host.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Mount {
    /// A path that no task can tamper with.
    pub root: PathBuf,
    /// A path below `root`, or empty. Its links must not lead out of `root`.
    pub inner: PathBuf,
    pub destination: PathBuf,
    pub is_read_only: bool,
    pub if_missing: IfMissing,
}

/// What becomes of a [`Mount`] whose source the user cannot reach.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub enum IfMissing {
    #[default]
    Fail,
    /// It is left out if the user is not allowed there. If it has gone, the machine is to blame: what the task wrote in
    /// its place would be lost.
    SkipIfDenied,
    /// The user makes a directory there.
    Create,
}

impl Mount {
    /// One with the same path in the container as on the host.
    pub fn in_place(path: &Path) -> Self {
        Self { root: path.into(), destination: path.into(), ..Self::default() }
    }

    fn open_source(&self) -> io::Result<Option<OwnedFd>> {
        let open = || {
            let root = rustix::fs::open(&self.root, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            if self.inner.file_name().is_none() { Ok(root) } else { look_up(root, &self.inner, ResolveFlags::BENEATH) }
        };
        match (open(), self.if_missing) {
            (Ok(source), _) => Ok(Some(source)),
            (Err(error), IfMissing::SkipIfDenied) if error.kind() == io::ErrorKind::PermissionDenied => Ok(None),
            (Err(error), IfMissing::SkipIfDenied) => Err(trouble(error)),
            (Err(error), _) if Errno::from_io_error(&error) == Some(Errno::XDEV) => {
                Err(io::Error::other(format!("a link in it leads out of {:?}", self.root)))
            }
            (Err(_), IfMissing::Create) => {
                Dir::open(&self.root)?.create_dirs(&self.inner, None).and_then(|_| open()).map(Some)
            }
            (Err(error), IfMissing::Fail) => Err(error),
        }
    }

    fn attach(&self, root: &Root, user: Option<&User>) -> io::Result<()> {
        let Some(source) = act_as(user, || self.open_source())?.map(File::from) else { return Ok(()) };
        let point = match root.find(&self.destination) {
            Ok(point) => point,
            Err(_) if source.metadata()?.is_dir() => root.create_dirs(&self.destination).map_err(in_a_mount)?,
            Err(_) => root.place(&self.destination).map_err(in_a_mount)?.create_file(0o644)?.into(),
        };
        let inside = root.locate(&point)?;
        if inside == Path::new("/") || RUNTIMES_OWN.iter().any(|dir| inside.starts_with(dir)) {
            return Err(io::Error::other(format!("nothing can be mounted at {inside:?}")));
        }
        mount(Some(&path_of(&source)), &path_of(&point), NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)?;
        if self.is_read_only { make_read_only(&fs::read_link(path_of(&point))?) } else { Ok(()) }
    }
}

/// Gives this process mounts of its own, in which the runtime can make no cgroup. Unless it is root, it first becomes
/// that in a user namespace which has no other user. It must have only one thread.
pub(super) fn detach_from_host() -> io::Result<()> {
    let (uid, gid) = (geteuid(), getegid());
    if !uid.is_root() {
        let become_root = || {
            unshare(CloneFlags::CLONE_NEWUSER)?;
            fs::write("/proc/self/setgroups", "deny")?;
            fs::write("/proc/self/uid_map", format!("0 {} 1", uid.as_raw()))?;
            fs::write("/proc/self/gid_map", format!("0 {} 1", gid.as_raw()))
        };
        become_root().map_err(failed_to("make a user namespace, which an agent needs unless it is root"))?;
    }
    unshare(CloneFlags::CLONE_NEWNS).map_err(|error| failed_to("make a mount namespace")(error.into()))?;
    mount(NONE, "/", NONE, MsFlags::MS_SLAVE | MsFlags::MS_REC, NONE)?;
    // runc has no switch for this. It makes cgroups wherever it can, and would move the task out of its own.
    let mounts = procfs::process::Process::myself().and_then(|it| it.mountinfo()).map_err(io::Error::other)?;
    let mut cgroups = mounts.into_iter().filter(|mount| mount.fs_type.starts_with("cgroup"));
    cgroups.try_for_each(|mount| make_read_only(&mount.mount_point)).map_err(failed_to("protect the cgroups"))
}

/// Returns the directory to start in.
pub(super) fn assemble(plan: &Plan, is_rootless: bool) -> io::Result<File> {
    let Plan { container, user, .. } = plan;
    mount_image(is_rootless).map_err(failed_to("mount the image with overlayfs"))?;
    let root = Root::open(Path::new(ROOT))?;
    furnish(&root, plan).map_err(failed_to("prepare the image"))?;
    let starts_in_image = root.find(&plan.directory).is_ok();

    let system = Mount { is_read_only: true, ..Mount::in_place(Path::new("/sys")) };
    let mut mounts =
        Vec::from_iter([system, Mount::in_place(&plan.sandbox)].into_iter().chain(container.mounts.clone()));
    mounts.extend(container.devices.files());
    mounts.sort_by(|one, other| one.destination.cmp(&other.destination));
    for mount in mounts {
        let source: PathBuf = mount.root.iter().chain(&mount.inner).collect();
        mount
            .attach(&root, user.as_ref())
            .map_err(failed_to(format!("mount {source:?} at {:?}", mount.destination)))?;
    }
    // What a task wrote in a directory that was made only for its container would vanish with it.
    let open_directory = || {
        let directory = File::from(act_as(user.as_ref(), || root.find(&plan.directory.join(".")))?);
        let is_mounted = directory.metadata()?.dev() != fs::metadata(ROOT)?.dev();
        if starts_in_image || is_mounted { Ok(directory) } else { Err(io::Error::from(Errno::NOENT)) }
    };
    let hint = "the image or one of the agent's --container-mount paths must have it";
    open_directory().map_err(|error| io::Error::other(format!("cannot start in {:?}: {error}; {hint}", plan.directory)))
}

fn mount_image(is_rootless: bool) -> io::Result<()> {
    [ROOT, "work"].into_iter().try_for_each(fs::create_dir)?;
    fs::set_permissions(CHANGES, fs::Permissions::from_mode(0o755))?;
    // Without `volatile`, each container's end would sync the whole disk.
    let mut options = format!("lowerdir={IMAGE},upperdir={CHANGES},workdir=work,volatile");
    options.extend(is_rootless.then_some(",userxattr"));
    Ok(mount(Some("overlay"), ROOT, Some("overlay"), MsFlags::MS_NODEV | MsFlags::MS_NOSUID, Some(options.as_str()))?)
}

/// Adds what programs expect of a machine, and images leave to their runtime.
fn furnish(root: &Root, plan: &Plan) -> io::Result<()> {
    RUNTIMES_OWN.iter().try_for_each(|dir| root.place(Path::new(dir))?.create_dir(0o755))?;
    if root.find(Path::new("/tmp")).is_err() {
        root.place(Path::new("/tmp"))?.create_dir(0o1777)?;
    }
    plan.container.working_dir.iter().try_for_each(|dir| root.create_dirs(dir).map(drop))?;
    let write = |path, content: &[u8]| root.place(Path::new(path))?.create_file(0o644)?.write_all(content);
    for path in NETWORK_FILES {
        fs::read(path).map_or(Ok(()), |content| write(path, &content))?;
    }
    let Some(user) = &plan.user else { return Ok(()) };
    // First, so that it wins over a user of the image's with the same name or id.
    let (name, uid, gid) = (user.name(), user.uid().as_raw(), user.gid().as_raw());
    let home = plan.program.env.get("HOME").filter(|home| !home.contains([':', '\n'])).map_or("/", String::as_str);
    let mut users = format!("{name}:x:{uid}:{gid}::{home}:/bin/sh\n").into_bytes();
    if let Ok(of_image) = root.find(Path::new("/etc/passwd")) {
        File::open(path_of(&of_image))?.take(MAX_PASSWD_BYTES).read_to_end(&mut users)?;
    }
    write("/etc/passwd", &users)
}

/// Makes the mount at `path` read-only, and each below it. Other namespaces are not affected.
fn make_read_only(path: &Path) -> io::Result<()> {
    let is_out_of_reach =
        |error: &io::Error| matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied);
    let points = mounts_in(path).or_else(|error| if is_out_of_reach(&error) { Ok(Vec::new()) } else { Err(error) })?;
    for point in points {
        // A file that is mounted takes no slash after its name.
        let point = point.components().as_path();
        let flags = match statvfs(point).map_err(io::Error::from) {
            Err(error) if is_out_of_reach(&error) => continue,
            found => found?.f_flag,
        };
        if !flags.contains(StatVfsMountFlags::RDONLY) {
            // A remount drops the flags that it does not name. These have the same numbers in both calls.
            let kept = flags & (StatVfsMountFlags::NOSUID | StatVfsMountFlags::NODEV | StatVfsMountFlags::NOEXEC);
            let flags = MsFlags::from_bits_truncate(kept.bits() as _) | MsFlags::MS_RDONLY;
            mount(NONE, point, NONE, flags | MsFlags::MS_REMOUNT | MsFlags::MS_BIND, NONE)?;
        }
    }
    Ok(())
}

fn in_a_mount(error: io::Error) -> io::Error {
    match Errno::from_io_error(&error) {
        Some(Errno::XDEV) => io::Error::other("that lies in another mount, which does not have it"),
        _ => error,
    }
}
