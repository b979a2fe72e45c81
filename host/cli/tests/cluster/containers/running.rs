//! A task in a container lives and ends as any other does.

use std::fs;
use std::process::Command;

use apportion_process_kit::images::{agent_with_runc, can_contain};
use apportion_process_kit::registry::{Registry, installed};
use rustix::process::Signal;

use super::{count_on_disk, start};
use crate::fixture::Cluster;
use crate::process::{Process, apportion, wait_until};
use crate::terminal::TYPIST;

#[test]
#[ignore = "needs tests/registry/install"]
fn a_job_sees_its_image_and_its_sandbox_and_leaves_the_image_as_it_was() {
    if !can_contain() {
        return;
    }
    let (_registry, cluster, image) = start("");
    cluster
        .write("script", "cat /version; test ! -e /deleted -a ! -e /usr && echo $FROM_IMAGE $MINE; echo 2 >/version");
    for _ in 0..2 {
        let run = cluster.run_at_home(&format!("run --image {image} --env MINE=too -- ./script"));
        assert_eq!(run.success(), "one\nyes too\n");
    }
    cluster.write(
        "job.toml",
        format!("name = 'filed'\nimage = '{image}'\ncommand = ['sh', '-c', 'cat /version >result']"),
    );
    cluster.run_at_home("run --file job.toml").success();
    cluster.run_at_home("fetch filed result").success();
    assert_eq!(cluster.read("result"), "one\n");

    let job = cluster.find("jobs", "filed").unwrap();
    assert!(job["image"] == *image && job["image_digest"].as_str().unwrap().starts_with("sha256:"), "{job}");
    assert_eq!(cluster.list("agents")[0]["container_runtime"], "runc");
    wait_until("the containers to be removed", || count_on_disk(&cluster, "containers") == 0);
}

#[test]
#[ignore = "needs tests/registry/install"]
fn a_task_ends_as_its_program_does() {
    if !can_contain() {
        return;
    }
    let (_registry, cluster, image) = start("");
    for (command, code, message) in [
        ("sh -c exit 125", 125, "exited with code 125"),
        ("sh -c kill -USR1 $$", 138, "died of SIGUSR1"),
        ("sh -c kill -KILL $$", 137, "died of SIGKILL"),
        ("sh -c kill -TERM 1; exec sleep 600", 143, "died of SIGTERM"),
        ("missing", 127, "cannot start the program in its image"),
        ("/etc/hosts", 126, "permission denied"),
    ] {
        let run = cluster.run(&format!("run --image {image} -- {command}"));
        let tasks = cluster.list("tasks");
        assert_eq!(run.code, Some(code), "{run:?}");
        let is_it =
            |task: &serde_json::Value| task["exit_code"] == code && task["message"].as_str().unwrap().contains(message);
        assert!(tasks.iter().any(is_it), "{command}: {tasks:?}");
    }
    let late = cluster.run(&format!("run --image {image} -- sh -c (sleep 0.3; echo late) & echo early"));
    assert_eq!(late.success(), "early\nlate\n");

    cluster.write("script", "#!/bin/bash -e\necho");
    let script = cluster.run_at_home(&format!("run --image {image} -- ./script"));
    assert!(script.code == Some(127) && script.stderr.contains("\"/bin/bash\", is not in the image"), "{script:?}");
}

#[test]
#[ignore = "needs tests/registry/install"]
fn files_in_memory_are_bounded_by_the_memory_that_a_task_holds() {
    if !can_contain() {
        return;
    }
    let (_registry, cluster, image) = start("");
    let write =
        |mib| cluster.run(&format!("run --mem 64 --image {image} -- dd if=/dev/zero of=/dev/shm/a bs=1M count={mib}"));
    write(16).success();
    assert_ne!(write(80).code, Some(0));
}

#[test]
#[ignore = "needs tests/registry/install"]
fn a_job_waits_for_a_host_path_that_has_gone() {
    if !can_contain() {
        return;
    }
    let host = tempfile::tempdir().unwrap();
    let data = host.path().join("data");
    fs::create_dir(&data).unwrap();
    let (_registry, cluster, image) = start(&format!("--container-mount {}", data.display()));
    fs::remove_dir(&data).unwrap();
    let script = format!("mkdir -p {0} && touch {0}/result", data.display());
    cluster.run(&format!("run --detach --name saves --image {image} -- sh -c {script}")).success();
    let is_dropped = |task: &serde_json::Value| task["message"].as_str().is_some_and(|it| it.contains("cannot mount"));
    wait_until("a launch to be dropped", || cluster.list("tasks").iter().any(is_dropped));
    fs::create_dir(&data).unwrap();
    cluster.run("wait saves").success();
    assert!(data.join("result").exists());
}

#[test]
#[ignore = "needs tests/registry/install"]
fn a_container_outlives_its_agent_and_gets_one_sigterm_and_its_grace() {
    if !can_contain() {
        return;
    }
    let (mut registry, mut cluster, image) = start("");
    // Only a check that runs in this very container finds the file.
    let script = "trap 'echo term; left=10' TERM; left=-1; touch /tmp/up; echo up; \
        while [ $left != 0 ]; do sleep 0.05; left=$((left - 1)); done; cat /version";
    let mut run =
        apportion(&format!("run --detach --name long --image {image} --kill-grace 10m --health-interval 100ms"));
    run.args(["--health-cmd", "test -e /tmp/up && echo checked >>stdout", "--", "sh", "-c", script]);
    Process::spawn(run.env("APPORTION_MASTER", &cluster.address)).wait().success();
    let checks = |cluster: &Cluster| cluster.run("logs long").stdout.matches("checked").count();
    cluster.wait_for("tasks", "long", "healthy", true);

    registry.stop();
    cluster.agents[0].stop(Signal::KILL);
    cluster.agents[0] = cluster.start_agent(0, &format!("{} --image-cache-size 0", agent_with_runc()));
    wait_until("the agent to be back", || cluster.agents[0].stderr().contains("registered"));
    let before = checks(&cluster);
    wait_until("two more checks", || checks(&cluster) >= before + 2);
    assert_eq!(count_on_disk(&cluster, "images"), 1);

    cluster.run("kill long").success();
    let task = cluster.wait_for("tasks", "long", "state", "killed");
    assert_eq!(task["exit_code"], 0, "{task}");
    assert_eq!(cluster.run("logs long").stdout.replace("checked\n", ""), "up\nterm\none\n");
    wait_until("the image to go", || count_on_disk(&cluster, "images") + count_on_disk(&cluster, "containers") == 0);
}

#[test]
#[ignore = "needs tests/registry/install"]
fn a_program_without_a_handler_dies_of_sigterm_and_a_deaf_one_after_its_grace() {
    if !can_contain() {
        return;
    }
    let (_registry, cluster, image) = start("");
    for (name, grace, trap, code) in [("plain", "10m", "", 143), ("deaf", "200ms", "trap '' TERM;", 137)] {
        let flags = format!("--detach --name {name} --image {image} --kill-grace {grace}");
        cluster.run(&format!("run {flags} -- sh -c {trap} echo up; exec sleep 600")).success();
        cluster.first_line(name);
        cluster.run(&format!("kill {name}")).success();
        assert_eq!(cluster.wait_for("tasks", name, "state", "killed")["exit_code"], code);
    }
}

#[test]
#[ignore = "needs tests/registry/install"]
fn a_shell_in_a_container_has_job_control() {
    if !can_contain() {
        return;
    }
    let (_registry, cluster, image) = start("");
    let mut python = Command::new("python3");
    python.args(["-c", TYPIST, env!("CARGO_BIN_EXE_apportion"), "run", "--tty", "--env", "PS1=ready> "]);
    python.args(["--image", &image, "--", "sh"]).env("APPORTION_MASTER", &cluster.address).env("TERM", "vt220");
    assert_eq!(Process::spawn(&mut python).wait().success(), "7 True\n");
}

#[test]
#[ignore = "needs tests/registry/install"]
fn a_job_waits_for_an_agent_that_can_run_images() {
    if !can_contain() {
        return;
    }
    let registry = Registry::open();
    let image = registry.push_busybox("busybox:1", "one");
    let mut cluster = Cluster::start(&["cpus:4 --container-runtime none"]);
    cluster.run(&format!("run --detach --name waits --image {image} -- cat /version")).success();
    let explanation = cluster.run("explain waits").success();
    assert!(explanation.contains("container images cannot be run"), "{explanation}");

    cluster.agents[0].stop(Signal::KILL);
    cluster.start_agent(0, "cpus:4 --container-runtime /bin/false").wait().assert_error("does not work here");
    cluster.start_agent(0, "cpus:4 --container-mount /no/such").wait().assert_error("\"/no/such\" does not exist");
    assert_eq!(cluster.find("jobs", "waits").unwrap()["launched_tasks"], 0);
    cluster.agents[0] = cluster.start_agent(0, &agent_with_runc());
    assert_eq!(cluster.first_line("waits"), "one");
}

#[test]
#[ignore = "needs tests/registry/install"]
fn a_container_gets_the_gpus_that_it_holds_and_no_others() {
    if !can_contain() {
        return;
    }
    let (registry, files) = (Registry::open(), tempfile::tempdir().unwrap());
    let (image, dir) = (registry.push_busybox("busybox:1", "one"), files.path().display());
    fs::write(files.path().join("libcuda.so"), "driver\n").unwrap();
    let flags = format!("cpus:4;gpus:2 --cdi-dir {dir} --container-runtime {}", installed("runc").display());
    let cluster = Cluster::start(&[&flags]);
    let script = "echo $CUDA_VISIBLE_DEVICES $CARD $(ls /dev | grep card) $(cat /usr/lib/libcuda.so)";
    let line = format!("run --gpus 1 --image {image} -- sh -c {script}");
    let without = cluster.run(&line);
    assert!(without.code != Some(0) && without.stderr.contains("no CDI file"), "{without:?}");

    let device = |n| {
        format!(
            "- name: \"{n}\"\n  containerEdits:\n    env: [CARD={n}]\n    deviceNodes:\n    - {{path: /dev/card{n}, hostPath: /dev/zero}}\n"
        )
    };
    let mount = format!("mounts: [{{hostPath: {dir}/libcuda.so, containerPath: /usr/lib/libcuda.so, options: [ro]}}]");
    let hook = format!("hooks: [{{hookName: createContainer, path: /bin/sh, args: [sh, -c, ': >{dir}/hooked']}}]");
    let devices = device(0) + &device(1);
    let spec =
        format!("cdiVersion: 0.5.0\nkind: a.example/gpu\ndevices:\n{devices}containerEdits:\n  {mount}\n  {hook}\n");
    fs::write(files.path().join("gpus.yaml"), spec).unwrap();
    cluster
        .run(&format!("run --detach --name first --gpus 1 --image {image} -- sh -c {script}; exec sleep 600"))
        .success();
    let mut seen = [cluster.first_line("first") + "\n", cluster.run(&line).success()];
    seen.sort();
    assert_eq!(seen, ["0 0 card0 driver\n", "0 1 card1 driver\n"]);
    assert!(files.path().join("hooked").exists());
    cluster.run("kill first").success();
    cluster.wait_for("tasks", "first", "state", "killed");
}
