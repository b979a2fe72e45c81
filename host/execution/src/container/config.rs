//! What the runtime is told: the `config.json` of the OCI runtime specification.

use std::collections::BTreeMap;
use std::path::Path;

use nix::errno::Errno;
use nix::sched::CloneFlags;
use serde_json::{Value, json};

use super::Plan;
use super::cdi::Hook;
use super::mounts::ROOT;
use crate::os::user::User;
use crate::spec::Program;

/// What root may do in a container, which is Docker's choice less making devices. Other users have no capabilities.
const CAPABILITIES: [&str; 12] = [
    "CAP_AUDIT_WRITE",
    "CAP_CHOWN",
    "CAP_DAC_OVERRIDE",
    "CAP_FOWNER",
    "CAP_FSETID",
    "CAP_KILL",
    "CAP_NET_BIND_SERVICE",
    "CAP_NET_RAW",
    "CAP_SETGID",
    "CAP_SETPCAP",
    "CAP_SETUID",
    "CAP_SYS_CHROOT",
];

/// The calls that change the machine or the container's walls, and those parts of the kernel that are most often
/// exploited and seldom needed. Debuggers, profilers and NUMA placement are left alone.
const REFUSED_CALLS: &str = "\
    acct add_key bpf clock_settime delete_module finit_module fsconfig fsmount fsopen fspick init_module \
    io_uring_enter io_uring_register io_uring_setup ioperm iopl kexec_file_load kexec_load keyctl lookup_dcookie \
    mount mount_setattr move_mount nfsservctl open_by_handle_at open_tree pivot_root quotactl quotactl_fd reboot \
    request_key setdomainname sethostname setns settimeofday swapoff swapon syslog umount umount2 unshare uselib \
    userfaultfd vhangup vm86 vm86old";

const MASKED_PATHS: [&str; 6] =
    ["/proc/acpi", "/proc/kcore", "/proc/keys", "/proc/scsi", "/proc/timer_list", "/sys/firmware"];
const READ_ONLY_PATHS: [&str; 5] = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];
/// How long a device's hook may take, unless it says otherwise.
const HOOK_SECONDS: u32 = 60;

/// The container has no cgroups, no network of its own and no namespace of processes, which the keeper has made already.
pub(super) fn container(plan: &Plan) -> Value {
    let devices = &plan.container.devices;
    // Polling does not see files in memory, so only this size bounds them.
    let shm_size = plan.container.memory_mib.map_or("size=50%".into(), |mib| format!("size={}m", mib.ceil()));
    let mut mounts = vec![
        mount("proc", "proc", "/proc", &["nosuid", "noexec", "nodev"]),
        mount("tmpfs", "tmpfs", "/dev", &["nosuid", "mode=755", "size=65536k"]),
        mount("devpts", "devpts", "/dev/pts", &["nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620"]),
        mount("tmpfs", "tmpfs", "/dev/shm", &["nosuid", "nodev", "mode=1777", &shm_size]),
        mount("mqueue", "mqueue", "/dev/mqueue", &["nosuid", "noexec", "nodev"]),
    ];
    // The host's own nodes, so that the host's permissions hold.
    mounts.extend(devices.nodes().map(|(source, destination)| mount("bind", source, destination, &["bind"])));

    let mut hooks = BTreeMap::<_, Vec<_>>::new();
    for Hook { hook_name, path, args, env, timeout } in &devices.hooks {
        let hook = json!({"path": path, "args": args, "env": env, "timeout": timeout.unwrap_or(HOOK_SECONDS)});
        hooks.entry(hook_name).or_default().push(hook);
    }
    let groups = plan.user.as_ref().map(User::groups).unwrap_or_default();
    json!({
        "ociVersion": "1.0.2",
        "root": {"path": ROOT},
        "process": process(plan, &plan.program, &plan.directory, groups, plan.has_terminal),
        "mounts": mounts,
        "hooks": hooks,
        "linux": {
            "namespaces": [{"type": "mount"}, {"type": "ipc"}],
            "maskedPaths": MASKED_PATHS,
            "readonlyPaths": READ_ONLY_PATHS,
            "seccomp": seccomp(),
        },
    })
}

/// A command beside the container's program. The runtime starts it in one step, so nothing can be checked first, and
/// it must not depend on what the task can change. So it starts in the sandbox, which cannot be replaced with a link,
/// and without supplementary groups, which the runtime would look up in the container.
pub(super) fn command(plan: &Plan, program: &Program) -> Value {
    process(plan, program, &plan.sandbox, &[], false)
}

/// The program's variables go over those of the container's own, and those of its devices over both.
fn process(plan: &Plan, program: &Program, directory: &Path, groups: &[u32], has_terminal: bool) -> Value {
    let of_devices = plan.container.devices.env.iter().filter_map(|variable| variable.split_once('='));
    let mut env = plan.program.env.clone();
    env.extend(program.env.clone());
    env.extend(of_devices.map(|(name, value)| (name.into(), value.into())));
    let (uid, gid) = plan.user.as_ref().map_or((0, 0), |user| (user.uid().as_raw(), user.gid().as_raw()));
    let capabilities = if uid == 0 { &CAPABILITIES[..] } else { &[] };
    json!({
        "args": program.argv,
        "env": Vec::from_iter(env.iter().map(|(name, value)| format!("{name}={value}"))),
        "cwd": directory,
        "terminal": has_terminal,
        "user": {"uid": uid, "gid": gid, "additionalGids": groups},
        "capabilities": {"bounding": capabilities, "effective": capabilities, "permitted": capabilities},
        "noNewPrivileges": true,
    })
}

fn mount(kind: &str, source: impl AsRef<Path>, destination: impl AsRef<Path>, options: &[&str]) -> Value {
    json!({"type": kind, "source": source.as_ref(), "destination": destination.as_ref(), "options": options})
}

fn seccomp() -> Value {
    let refuse = |names: &str, errno: Errno, arguments: Value| {
        let names = Vec::from_iter(names.split_whitespace());
        json!({"names": names, "action": "SCMP_ACT_ERRNO", "errnoRet": errno as i32, "args": arguments})
    };
    let new_user = CloneFlags::CLONE_NEWUSER.bits();
    let makes_user_namespace =
        json!([{"index": 0, "op": "SCMP_CMP_MASKED_EQ", "value": new_user, "valueTwo": new_user}]);
    // A call from any other architecture kills its thread.
    let architectures: &[&str] = match std::env::consts::ARCH {
        "x86_64" => &["SCMP_ARCH_X86_64", "SCMP_ARCH_X86"],
        "aarch64" => &["SCMP_ARCH_AARCH64", "SCMP_ARCH_ARM"],
        _ => &[],
    };
    json!({
        "defaultAction": "SCMP_ACT_ALLOW",
        "architectures": architectures,
        "syscalls": [
            refuse(REFUSED_CALLS, Errno::EPERM, json!([])),
            refuse("clone", Errno::EPERM, makes_user_namespace),
            // A filter cannot see its flags. This answer has the C library use `clone`.
            refuse("clone3", Errno::ENOSYS, json!([])),
        ],
    })
}
