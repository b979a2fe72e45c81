//! Scripts and inputs that travel with a job, shared directories, job files, and fetching results.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use crate::fixture::Cluster;

#[test]
fn a_script_travels_however_it_is_named_and_is_run_as_it_was_at_submission() {
    let cluster = Cluster::start(&["cpus:1"]);
    cluster.write("bin/go.sh", "#!/bin/sh\necho \"$@\"\n");
    cluster.write("plain.sh", "echo \"$@\"");
    cluster.write("train.py", "import sys; print(*sys.argv[1:])");
    for command in
        ["./bin/go.sh", "bin/go.sh", "../home/bin/go.sh", "plain.sh", "sh -e plain.sh", "python3 -u train.py"]
    {
        assert_eq!(cluster.run_at_home(&format!("run -- {command} a b")).success(), "a b\n", "{command}");
    }
    cluster.run_at_home("run --name later --hold --detach -- ./plain.sh before").success();
    cluster.run_at_home("run --name shared --hold --detach --chdir . -- plain.sh before").success();
    cluster.write("plain.sh", "echo after");
    cluster.run("release later").success();
    assert_eq!(cluster.run("logs --follow later").success(), "before\n");
    cluster.run("release shared").success();
    assert_eq!(cluster.run("logs --follow shared").success(), "before\n");

    cluster.run_at_home("fetch later .").assert_error("plain.sh is here already, and differs");
    assert_eq!(cluster.read("plain.sh"), "echo after");
    cluster.run_at_home("fetch later . --force").success();
    assert_eq!(cluster.read("plain.sh"), "echo \"$@\"");
}

#[test]
fn a_private_file_stays_private_and_a_small_task_is_not_charged_for_its_supervisor() {
    let cluster = Cluster::start(&["cpus:1"]);
    cluster.write("large", vec![1; 4_000_000]);
    cluster.write("go.sh", "umask 077; echo secret >key");
    cluster.run_at_home("run --name go --input large -- ./go.sh").success();
    cluster.run_at_home("fetch go key").success();
    assert_eq!(fs::metadata(cluster.home().join("key")).unwrap().permissions().mode() & 0o777, 0o600);
    let task = cluster.list("tasks").remove(0);
    assert!(task["peak_mem"].as_f64().unwrap() < 4.0, "{task}");
}

#[test]
fn inputs_keep_their_paths_and_bytes_and_come_back_with_fetch() {
    let cluster = Cluster::start(&["cpus:2"]);
    let bytes = Vec::from_iter((0..3_000_000u32).map(|n| (n % 251) as u8));
    cluster.write("data/deep/big.bin", &bytes);
    cluster.write("data/é.txt", "");
    let script = "cp -r data out; echo $APPORTION_TASK_INDEX > out/index; ln -s /etc/passwd out/link; mkfifo out/fifo";
    cluster.run_at_home(&format!("run --name copy --array 4,7 --input data -- sh -c {script}")).success();

    let fetched = cluster.run_at_home("fetch copy out --to results");
    assert!(
        fetched.code == Some(0) && fetched.stderr.contains("out/link is left out: it is a symbolic link"),
        "{fetched:?}"
    );
    assert_eq!(
        ["4/out/index", "7/out/index", "7/out/é.txt"].map(|it| cluster.read(&format!("results/{it}"))),
        ["4\n", "7\n", ""]
    );
    assert!(fs::read(cluster.home().join("results/4/out/deep/big.bin")).unwrap() == bytes);

    let task = cluster.list("tasks")[0]["id"].as_str().unwrap().to_owned();
    assert_eq!(cluster.run_at_home(&format!("fetch {task} out/index")).success(), "index\n");
    assert_eq!(cluster.run("fetch copy out/index --to -").success(), "4\n7\n");
    for (path, cause) in
        [("../x", "not inside"), ("/etc/passwd", "not inside"), ("out/link", "symbolic link"), ("no", "has no \"no\"")]
    {
        cluster.run_at_home(&format!("fetch {task} {path}")).assert_error(cause);
    }
}

#[test]
fn what_cannot_travel_is_refused_with_its_cause_and_nothing_is_submitted() {
    let cluster = Cluster::start(&[]);
    cluster.write("crlf.sh", "#!/bin/sh\r\necho hi\r\n");
    cluster.write("bom.sh", "\u{feff}#!/bin/sh\n");
    cluster.write("big", vec![0; (4 << 20) + 1]);
    cluster.write("stdout", "");
    cluster.write("loop/file", "");
    symlink(".", cluster.home().join("loop/again")).unwrap();
    for (line, cause) in [
        ("-- ./missing.sh", "there is no file ./missing.sh"),
        ("-- ./crlf.sh", "Windows line ends"),
        ("-- ./bom.sh", "byte order mark"),
        ("--input big -- true", "limit of 4 MiB"),
        ("--input /dev/zero -- true", "not a regular file"),
        ("--input missing -- true", "No such file"),
        ("--input loop -- true", "loop"),
        ("--input stdout -- true", "an output file"),
        ("--output out-%q -- true", "is none of %j"),
        ("--after nothing -- true", "there is no job \"nothing\""),
        ("--health-tcp -- true", "names no port"),
        ("--tty --count 2 -- sh", "only a job of one task"),
    ] {
        cluster.run_at_home(&format!("run {line}")).assert_error(cause);
    }
    assert!(cluster.list("jobs").is_empty());
}

#[test]
fn a_task_starts_in_a_shared_directory_and_writes_its_output_there_too() {
    let cluster = Cluster::start(&["cpus:2"]);
    cluster.write("project/name", "here\n");
    cluster.write("go.sh", "#!/bin/sh\necho oops >&2; cat name; echo again >&2");
    let run = cluster.run_at_home("run --name a/b --array 3-4 --chdir project --output logs/%x-%2a.out -- ./go.sh");
    assert_eq!(run.success().lines().count(), 6);
    assert_eq!(cluster.read("project/logs/a_b-04.out"), "oops\nhere\nagain\n");

    for (flags, cause) in [
        ("--chdir missing", "cannot start in"),
        ("--output project", "cannot write its output"),
        ("--output /dev/stdout", "no file of its own"),
        ("--output /dev/full", "not all of its output"),
    ] {
        let run = cluster.run_at_home(&format!("run {flags} -- echo hi"));
        assert!(run.code == Some(1) && run.stderr.contains(cause), "{run:?}");
    }
    assert_eq!(cluster.list("agents")[0]["state"], "active");
}

#[test]
fn a_task_touches_shared_paths_only_with_its_users_rights() {
    if !rustix::process::geteuid().is_root() {
        return println!("skipped: only root can run tasks as another user");
    }
    let cluster = Cluster::start(&["cpus:1"]);
    fs::set_permissions(cluster.dir.path(), fs::Permissions::from_mode(0o755)).unwrap();
    cluster.write("private/kept", "mine");
    fs::set_permissions(cluster.home().join("private"), fs::Permissions::from_mode(0o700)).unwrap();
    for flags in ["--chdir private", "--output private/kept", "--output new"] {
        let run = cluster.run_at_home(&format!("run --user nobody {flags} -- echo hi"));
        assert!(run.code == Some(1) && run.stderr.contains("Permission denied"), "{run:?}");
    }
    assert_eq!(cluster.read("private/kept"), "mine");
    assert_eq!(
        cluster.run_at_home("run --user nobody --input private -- stat -c %U private/kept").success(),
        "nobody\n"
    );
}

#[test]
fn a_job_file_holds_the_flags_and_flags_override_it() {
    let cluster = Cluster::start(&[]);
    let text = "name = 'one'\ncpus = 0.5\ntime = '1:30:00'\nno_requeue = true\ngang = false\ndetach = true\npriority = -3\n\
                command = ['echo', '--json']\n[label]\nexp = 7\n";
    for saved in [text.to_owned(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
        cluster.write("job.toml", saved);
        cluster.run_at_home("run --file job.toml --name two --label by=me").success();
        let job = cluster.list("jobs").pop().unwrap();
        let fields = ["name", "size", "time_limit_seconds", "no_requeue", "gang", "priority", "command", "labels"];
        let expected =
            json!(["two", {"cpus": 0.5}, 5400.0, true, false, -3, ["echo", "--json"], {"by": "me", "exp": "7"}]);
        assert_eq!(json!(fields.map(|field| &job[field])), expected);
    }
    for (text, cause) in [
        ("cpu = 1", "\"cpu\" is no option of a job; did you mean \"cpus\"?"),
        ("command = ['x']\ntime = 'soon'", "\"soon\" is not a duration"),
        ("command = 'echo hi'", "must be a list"),
        ("gang = 'yes'", "gang: it must be true or false"),
        ("cpus = 1", "it has no command"),
        ("\n\ncpus = ", "line 3"),
    ] {
        cluster.write("job.toml", text);
        cluster.run_at_home("run --file job.toml").assert_error(cause);
    }
    cluster.run("run --file /dev/zero").assert_error("larger than 2 MiB");
}
