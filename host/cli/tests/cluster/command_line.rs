//! What must hold of every command of the real binary, those still to come included.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;
use tokio::net::TcpSocket;

use crate::fixture::Cluster;
use crate::process::{Process, apportion, run, wait_until};

const AGENT: &str = "cpus:2;mem:1GiB;disk:1GiB --storage-size 1GiB";

/// A call of each command that reports something, in an order in which all succeed.
const CALLS: &[&str] = &[
    "run --name job --mem 0.5GiB -- true",
    "status",
    "agents",
    "roles",
    "frameworks",
    "jobs",
    "tasks",
    "offers",
    "operations",
    "explain job",
    "logs job",
    "fetch job stdout",
    "wait job",
    "endpoints job",
    "usage",
    "hold held",
    "update held --priority 1",
    "release held",
    "kill held",
    "retry held",
    "quota set web --limit mem:4GiB",
    "quota remove web",
    "weight set web 2",
    "policy list",
    "policy shadow placer spread",
    "policy swap placer spread",
    "policy set placer attribute=rack",
    "policy rollback placer",
    "policy history",
    "policy capture cluster.capture",
    "reserve agent-0 disk(web):0.5GiB",
    "volume create agent-0 data --role web --size 10MiB",
    "volume grow agent-0 data --by 1",
    "volume shrink agent-0 data --by 1",
    "volume list",
    "volume destroy agent-0 data",
    "unreserve agent-0 disk(web):512",
    "disk create agent-0 --size 1MiB",
    "disk list",
    "disk destroy agent-0 DISK_ID",
    "attribute set agent-0 rack=r1",
    "attribute list",
    "attribute unset agent-0 rack",
    "attribute reset agent-0 rack",
    "deactivate agent-0",
    "drain agent-0",
    "reactivate agent-0",
    "audit",
    "mark-gone agent-0",
    "backup cluster.backup",
    "restore cluster.backup --check",
    "config check config.toml",
    "principal add ann --principals principals.toml --kind operator",
    "principal list --principals principals.toml",
    "principal remove ann --principals principals.toml",
    "plugin list",
    "plugin new mine --kind placer --lang python",
    "plugin update mine",
    "plugin inspect pack",
    "plugin replay pack cluster.capture",
    "plugin check pack --seeds 1 --agents 10",
    "compare --jobs 10 --seeds 1 --allocator drf",
    "scenario scenarios.jsonl",
    "bench --agents 10 --frameworks 2 --cycles 1",
];
/// These have no report.
const WITHOUT_JSON: [&str; 5] = ["agent", "completions", "demo", "dev", "master"];
/// These need a toolchain or a registry, and so are with the tests of authoring and sharing.
const TESTED_ELSEWHERE: [&str; 2] = ["plugin build", "plugin push"];

/// The commands under `path` that have none of their own, as `--help` lists them.
fn leaves(path: &str) -> Vec<String> {
    let help = run(&format!("{path} --help")).success();
    let Some((_, list)) = help.split_once("\nCommands:\n") else { return vec![path.trim().to_owned()] };
    let entries = list.lines().take_while(|line| !line.is_empty()).filter(|line| !line.starts_with("   "));
    let names = entries.filter_map(|line| line.split_whitespace().next()).filter(|&name| name != "help");
    names.flat_map(|name| leaves(&format!("{path} {name}"))).collect()
}

/// Hands each of [`CALLS`] to `call`, with a cluster and the files that it needs.
fn with_each_call(flags: &str, mut call: impl FnMut(&str, &mut Command)) -> Cluster {
    let cluster = Cluster::start(&[AGENT]);
    cluster.run("run --name held --cpus 64 --detach -- true").success();
    let scenario = r#"{"name": "s", "steps": [{"op": "allocate", "expect": []}]}"#;
    fs::write(cluster.dir.path().join("scenarios.jsonl"), scenario).unwrap();
    for line in CALLS {
        let mut line =
            line.split_once(" -- ").map_or(format!("{line} {flags}"), |it| format!("{} {flags} -- {}", it.0, it.1));
        if line.contains("DISK_ID") {
            let disks = cluster.json("disk list");
            let id = disks["disks"].as_array().unwrap().iter().find_map(|disk| disk["id"].as_str());
            line = line.replace("DISK_ID", id.unwrap());
        }
        call(&line, apportion(&line).env("APPORTION_MASTER", &cluster.address).current_dir(&cluster.dir));
    }
    cluster
}

#[test]
fn these_tests_leave_out_no_command() {
    let calls = || CALLS.iter().chain(&WITHOUT_JSON).chain(&TESTED_ELSEWHERE).map(|line| format!("{line} "));
    let leaves = leaves("");
    assert_eq!(leaves.len(), calls().count(), "{leaves:?}");
    for leaf in leaves {
        assert!(calls().any(|line| line.starts_with(&format!("{leaf} "))), "add a call of `{leaf}`");
    }
}

#[test]
fn json_is_one_object_with_names_in_snake_case() {
    with_each_call("--json", |line, command| {
        let report: Value = serde_json::from_str(&Process::spawn(command).wait().success()).expect(line);
        let mut names = report.as_object().expect(line).keys().flat_map(|name| name.chars());
        assert!(names.all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_')), "{line}: {report}");
    });
}

#[test]
fn nothing_minds_that_nobody_reads_its_output() {
    let succeed = |line: &str, command: &mut Command| {
        assert_eq!(Process::spawn_unread(command).wait().code, Some(0), "{line}");
    };
    let mut cluster = with_each_call("", succeed);
    for line in ["--help", "--version", "completions bash", "demo"] {
        succeed(line, &mut apportion(line));
    }
    assert_eq!(Process::spawn_unread(&mut apportion("nonsense")).wait().code, Some(2));
    assert_eq!(Process::spawn_unread(&mut apportion("config check /")).wait().code, Some(1));

    cluster.agents.clear();
    cluster.master.stop(Signal::TERM);
    let (address, dir) = (&cluster.address, TempDir::new().unwrap());
    for lines in [
        vec![format!("dev --listen {address} --resources cpus:1")],
        vec![
            format!("master --listen {address} --work-dir master"),
            format!("agent --master {address} --listen 127.0.0.1:0 --work-dir agent --resources cpus:1"),
        ],
    ] {
        let daemons = Vec::from_iter(lines.iter().map(|line| Process::spawn_unread(apportion(line).current_dir(&dir))));
        wait_until("the master to answer", || cluster.run("status").code == Some(0));
        cluster.run("run -- true").success();
        for mut daemon in daemons.into_iter().rev() {
            assert_eq!(daemon.stop(Signal::INT).code, Some(0), "{lines:?}");
        }
    }
}

#[test]
fn with_no_master_every_command_says_how_to_get_one() {
    // Bound and not listening, so that it is nobody else's.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let (address, dir) = (socket.local_addr().unwrap().to_string(), TempDir::new().unwrap());
    let takes_master = |line: &&&str| {
        let words = Vec::from_iter(line.split(' ').take_while(|&word| word != "--"));
        run(&format!("{} --help", words.join(" "))).success().contains("APPORTION_MASTER=")
    };
    let mut commands = BTreeSet::new();
    for line in CALLS.iter().filter(takes_master) {
        let exit = Process::spawn(apportion(line).env("APPORTION_MASTER", &address).current_dir(&dir)).wait();
        exit.assert_error(&format!("no master answers at {address}"));
        assert!(exit.stderr.contains("Start one with `apportion dev`") && exit.stdout.is_empty(), "{line}: {exit:?}");
        commands.extend(line.split(' ').next());
    }
    assert!(commands.is_superset(&["run", "volume", "backup"].into()), "{commands:?}");
}

/// Runs the arguments on a terminal, and prints their first line of output.
const ON_A_TERMINAL: &str = "
import os, subprocess, sys
ours, theirs = os.openpty()
child = subprocess.Popen(sys.argv[1:], stdout=theirs, stderr=theirs)
print(open(ours, errors='replace', closefd=False).readline())
child.kill()
child.wait()
";

#[test]
fn a_terminal_gets_colour_unless_no_color_is_set() {
    let dir = TempDir::new().unwrap();
    for line in ["nonsense", "master --listen 127.0.0.1:0 --work-dir master"] {
        let is_coloured = ["", "1"].map(|no_color| {
            let mut python = Command::new("python3");
            python.args(["-c", ON_A_TERMINAL, env!("CARGO_BIN_EXE_apportion")]).args(line.split(' ')).current_dir(&dir);
            python.env("NO_COLOR", no_color).env("TERM", "xterm").env_remove("CLICOLOR").env_remove("APPORTION_LOG");
            Process::spawn(&mut python).wait().success().contains('\u{1b}')
        });
        assert_eq!(is_coloured, [true, false], "{line}");
    }
}

#[test]
fn a_typo_in_a_name_or_a_key_gets_a_suggestion() {
    let cluster = Cluster::start(&["cpus:1"]);
    cluster.run("run --name train -- true").success();
    for (file, text) in [
        ("table.toml", "[offer]"),
        ("key.toml", "[offers]\ntimout = '1s'"),
        ("policy.toml", "[placer]\npolicy = 'spred'"),
        ("setting.toml", "[placer]\npolicy = 'spread'\nsettings.atribute = 'rack'"),
        ("role.toml", "[roles.eng]\nweight = 2\nlimti = 'cpus:1'"),
        ("principals.toml", "version = 1\n[principals.ann]\nkind = 'opertor'"),
        ("op.jsonl", r#"{"name": "n", "steps": [{"op": "alocate"}]}"#),
        ("outline.jsonl", r#"{"name": "n", "stpes": []}"#),
    ] {
        fs::write(cluster.dir.path().join(file), text).unwrap();
    }
    for (line, meant) in [
        ("config check table.toml", "offers"),
        ("config check key.toml", "timeout"),
        ("config check policy.toml", "spread"),
        ("config check setting.toml", "attribute"),
        ("config check config.toml --principals principals.toml", "operator"),
        ("config check role.toml", "limit"),
        ("scenario op.jsonl", "allocate"),
        ("scenario outline.jsonl", "steps"),
        ("policy swap allocator dfr", "drf"),
        ("policy shadow placer spread --set atribute=rack", "attribute"),
        ("plugin inspect pakc", "pack"),
        ("compare --allocator drf,fiffo", "fifo"),
        ("bench --reclaimer limit", "limits"),
        ("volume list agnet-0", "agent-0"),
        ("drain agnet-0", "agent-0"),
        ("logs trian", "train"),
        ("kill trian", "train"),
    ] {
        let mut command = apportion(line);
        let exit = Process::spawn(command.env("APPORTION_MASTER", &cluster.address).current_dir(&cluster.dir)).wait();
        assert!(exit.stderr.ends_with(&format!("did you mean {meant:?}?\n")), "{line}: {exit:?}");
    }
    assert!(!cluster.run("policy swap placer unheard-of").stderr.contains("did you mean"));
    assert!(run("plugin new mine --kind plcer").stderr.contains("a similar value exists: 'placer'"));
}

#[test]
fn bash_completes_commands_flags_and_values() {
    let script = run("completions bash").success();
    for (typed, completed) in
        [("mark", "mark-gone"), ("quota set --gua", "--guarantee"), ("plugin new --kind p", "placer")]
    {
        let ask = r#"COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
                     _apportion apportion "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, format!("{script}\nCOMP_WORDS=(apportion {typed})\n{ask}")).unwrap();
        assert_eq!(Process::spawn(Command::new("bash").arg(file.path())).wait().success().trim(), completed);
    }
}
