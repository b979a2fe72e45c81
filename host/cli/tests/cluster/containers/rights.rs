//! An image gives nobody more rights than they have without one.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;

use apportion_process_kit::images::{busybox, can_contain, can_contain_as, layer};
use apportion_process_kit::registry::{Registry, installed};
use serde_json::json;

use super::{count_on_disk, start};
use crate::fixture::{Cluster, address_of};
use crate::process::{Process, wait_until};

const NOBODY: u32 = 65534;

fn can_switch_users() -> bool {
    let is_root = rustix::process::geteuid().is_root();
    if !is_root {
        eprintln!("skipped: only root can switch users");
    }
    is_root
}

#[test]
#[ignore = "needs tests/registry/install"]
fn a_container_is_walled_in_and_has_no_cgroup_of_its_own() {
    if !can_contain() {
        return;
    }
    let (_registry, cluster, image) = start("");
    let run = |script: &str| cluster.run(&format!("run --image {image} -- sh -c {script}"));
    assert_eq!(run("grep -E '^(NoNewPrivs|Seccomp):' /proc/self/status").success(), "NoNewPrivs:\t1\nSeccomp:\t2\n");
    assert_eq!(run("cat /proc/1/comm").success(), "init\n");
    assert!(run("unshare -U echo").stderr.contains("Operation not permitted"));
    assert!(run("ls /proc/1/root/").stderr.contains("Permission denied"));
    assert_eq!(run("grep cgroup /proc/mounts | cut -d ' ' -f 4 | grep -c ^rw").stdout, "0\n");
    assert_eq!(run("cat /proc/self/cgroup").success(), fs::read_to_string("/proc/self/cgroup").unwrap());
}

#[test]
#[ignore = "needs tests/registry/install"]
fn a_task_runs_as_its_user_and_sees_only_the_paths_that_the_operator_allows() {
    if !can_switch_users() || !can_contain() {
        return;
    }
    let host = tempfile::tempdir().unwrap();
    for (name, mode) in
        [("", 0o755), ("open", 0o777), ("fixed", 0o777), ("open/closed", 0o700), ("open/closed/in", 0o777)]
    {
        fs::create_dir_all(host.path().join(name)).unwrap();
        fs::set_permissions(host.path().join(name), Permissions::from_mode(mode)).unwrap();
    }
    let dir = host.path().display();
    let (registry, cluster, image) = start(&format!("--container-mount {dir}/open --container-mount {dir}/fixed:ro"));
    let run = |image: &str, rest: &str| cluster.run(&format!("run --user nobody --image {image} {rest}"));

    let who = run(&image, "-- sh -c id -un; grep ^CapPrm /proc/self/status; touch /tmp/a ~/b; ! touch /version");
    assert_eq!(who.success(), "nobody\nCapPrm:\t0000000000000000\n");
    run(&image, &format!("--chdir {dir}/open -- touch made")).success();
    assert_eq!(host.path().join("open/made").metadata().unwrap().uid(), NOBODY);
    assert!(run(&image, &format!("-- touch {dir}/fixed/made")).stderr.contains("Read-only file system"));

    // The runtime is root, and would follow these.
    let link = format!("-> {dir}/open/closed");
    let links =
        layer(&[("door", link.as_bytes()), ("dev", link.as_bytes()), (&format!("{dir}/open/closed/in/a")[1..], b"")]);
    let linked = registry.push_image("linked:1", &[busybox(), links], json!({}));
    // The last is only on the way to a mount.
    for (image, directory) in [
        (&image, "/var/empty"),
        (&image, &format!("{dir}/open/closed/in")),
        (&linked, "/door/in"),
        (&image, &dir.to_string()),
    ] {
        let refused = run(image, &format!("--chdir {directory} -- ls"));
        assert!(refused.code == Some(125) && refused.stderr.contains("cannot start in"), "{refused:?}");
    }
    run(&linked, "-- ls /dev/null").success();
    assert_eq!(fs::read_dir(host.path().join("open/closed")).unwrap().count(), 1);
}

#[test]
#[ignore = "needs tests/registry/install"]
fn an_image_cannot_add_to_its_users_groups() {
    if !can_switch_users() || !can_contain() {
        return;
    }
    let (registry, cluster, _) = start("");
    // runc looks a group's id up as a name first.
    let group = format!("{NOBODY}:x:6:\n");
    let push = |name, content| registry.push_image(name, &[busybox(), layer(&[("etc/group", content)])], json!({}));
    let refused = cluster.run(&format!("run --user nobody --image {} -- id -G", push("file:1", group.as_bytes())));
    assert!(refused.code == Some(125) && refused.stderr.contains("would change the groups"), "{refused:?}");

    // A task can also write the file once it runs, for its checks to find.
    let flags = format!("--detach --name late --user nobody --image {}", push("link:1", b"-> /tmp/group"));
    let script = format!("echo '{group}' >/tmp/group; echo 'id -G >>stdout' >a; busybox chmod +x a; exec sleep 600");
    cluster.run(&format!("run {flags} --health-cmd ./a --health-interval 100ms -- sh -c {script}")).success();
    assert_eq!(cluster.first_line("late"), NOBODY.to_string());
    cluster.run("kill late").success();
    cluster.wait_for("tasks", "late", "state", "killed");
}

#[test]
#[ignore = "needs tests/registry/install"]
fn an_agent_that_is_not_root_runs_images_as_its_own_user() {
    if !can_switch_users() || !can_contain_as(NOBODY, NOBODY) {
        return;
    }
    let (registry, dir) = (Registry::open(), tempfile::tempdir().unwrap());
    let (image, home) = (registry.push_busybox("busybox:1", "one"), dir.path().to_owned());
    // The build directory may be closed to other users.
    for (name, program) in [("apportion", env!("CARGO_BIN_EXE_apportion").into()), ("runc", installed("runc"))] {
        fs::hard_link(&program, home.join(name)).or_else(|_| fs::copy(&program, home.join(name)).map(drop)).unwrap();
    }
    chown(&home, Some(NOBODY), None).unwrap();
    let spawn = |line: &str| {
        let mut command = Command::new(home.join("apportion"));
        command.args(line.split(' ')).args(["--listen=127.0.0.1:0", "--log-format=json"]);
        Process::spawn(command.env_clear().current_dir(&home).uid(NOBODY).gid(NOBODY))
    };
    let mut master = spawn("master --work-dir=master");
    let address = address_of(&mut master);
    let mut agent = spawn(&format!("agent --master={address} --work-dir=agent-0 --container-runtime=./runc"));
    address_of(&mut agent);
    let cluster = Cluster { agents: vec![agent], master, address, dir };

    let flags = format!("--detach --name own --image {image} --health-cmd /tmp/check --health-interval 100ms");
    let script =
        "echo >/tmp/check; busybox chmod +x /tmp/check; echo $(cat /version /proc/self/uid_map); exec sleep 600";
    cluster.run(&format!("run {flags} -- sh -c {script}")).success();
    assert_eq!(cluster.first_line("own"), "one 0 65534 1");
    cluster.wait_for("tasks", "own", "healthy", true);
    cluster.run("kill own").success();
    assert_eq!(cluster.wait_for("tasks", "own", "state", "killed")["exit_code"], 143);
    wait_until("the container to be removed", || count_on_disk(&cluster, "containers") == 0);
}
