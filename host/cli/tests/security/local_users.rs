//! Daemons without principals, and the other Unix users of their machine. Only root can run these tests.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fixture::LINGER;
use crate::http::{Connection, JSON};
use crate::process::{Exit, Process, wait_until};
use crate::secured::Daemon;

/// Users, and their primary groups' ids. The first two are as the package makes them.
const USERS: [(&str, u32); 6] = [
    ("apportion-master", 61001),
    ("apportion-agent", 61002),
    ("ann", 61003),
    ("primary", 61000),
    ("eve", 61005),
    ("tenant", 61006),
];
const GROUPS: &str = "root:x:0:\napportion:x:61000:apportion-master,ann\napportion-agent:x:61002:\n";

/// A machine with users of its own. Each command gets a mount namespace, in which it sees this user database.
struct Machine(TempDir);

impl Machine {
    fn new() -> Option<Self> {
        let probe = Command::new("unshare").args(["--mount", "setpriv", "--reuid", "61001", "true"]).output();
        if !probe.is_ok_and(|probe| probe.status.success()) {
            eprintln!("skipped: it takes root, unshare and setpriv to be other users");
            return None;
        }
        let machine = Self(TempDir::new().unwrap());
        fs::set_permissions(machine.0.path(), Permissions::from_mode(0o777)).unwrap();
        let users = USERS.iter().zip(61001..).map(|((name, gid), uid)| format!("{name}:x:{uid}:{gid}::/:/bin/sh\n"));
        fs::write(machine.path("passwd"), format!("root:x:0:0::/:/bin/sh\n{}", users.collect::<String>())).unwrap();
        fs::write(machine.path("group"), GROUPS).unwrap();
        fs::write(machine.path("nsswitch.conf"), "passwd: files\ngroup: files\n").unwrap();
        fs::write(machine.path("apportion"), "").unwrap();
        Some(machine)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs a line of shell, in which the binary is `./apportion`.
    fn spawn(&self, user: &str, line: &str) -> Process {
        let script = r#"for file in passwd group nsswitch.conf; do mount --bind $file /etc/$file || exit; done
            mount --bind "$1" apportion &&
            exec setpriv --reuid "$2" --regid "$(id -g "$2")" --init-groups sh -c "exec $3""#;
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-c", script, "sh", env!("CARGO_BIN_EXE_apportion"), user, line]);
        let cache = self.path(&format!("cache-{user}"));
        Process::spawn(command.current_dir(&self.0).env_remove("SUDO_UID").env("XDG_CACHE_HOME", cache))
    }

    fn daemon(&self, user: &str, line: &str) -> Daemon {
        Daemon::listening(self.spawn(user, &format!("{line} --log-format json")))
    }

    fn master(&self, user: &str) -> Daemon {
        self.daemon(user, "./apportion master --listen 127.0.0.1:0 --work-dir master")
    }

    /// Starts an agent, and waits until it has logged `outcome`. `program` may set variables and flags.
    fn agent(&self, user: &str, program: &str, master: &Daemon, outcome: &str) -> Daemon {
        let dir = self.path(&format!("agent-{}", fs::read_dir(&self.0).unwrap().count()));
        let flags = "--listen 127.0.0.1:0 --no-detect --resources 'cpus:4;mem:1024' --recovery-timeout 0s";
        let line = format!("{program} {flags} --master {} --work-dir {}", master.address, dir.display());
        let mut agent = self.daemon(user, &line);
        agent.process.wait_for(outcome, |process| process.stderr().contains(outcome).then_some(()));
        agent
    }

    fn run(&self, user: &str, master: &Daemon, line: &str) -> Exit {
        self.spawn(user, &format!("env APPORTION_MASTER={} ./apportion {line}", master.address)).wait()
    }

    /// The status of a GET, or with a body of a POST. A stream is cut off after its headers.
    fn status(&self, user: &str, daemon: &Daemon, path: &str, body: Option<&Value>) -> u16 {
        let (host, port) = daemon.address.rsplit_once(':').unwrap();
        let (method, body) = body.map_or(("GET", String::new()), |body| ("POST", body.to_string()));
        let headers = format!("Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {}", body.len());
        fs::write(self.path("request"), format!("{method} {path} HTTP/1.1\r\n{headers}\r\n\r\n{body}")).unwrap();
        let line = format!("bash -c 'exec 3<>/dev/tcp/{host}/{port} && cat request >&3 && head -n 1 <&3'");
        self.spawn(user, &line).wait().success().split(' ').nth(1).unwrap().parse().unwrap()
    }
}

const AGENT: &str = "./apportion agent";
const REGISTERED: &str = r#""message":"registered""#;
const HOW_TO_GET_IN: &str = "usermod -aG apportion eve";

#[test]
fn the_packages_daemons_work_together_and_strangers_only_read() {
    let Some(machine) = Machine::new() else { return };
    let master = machine.master("apportion-master");
    let agent = machine.agent("apportion-agent", AGENT, &master, REGISTERED);
    machine.run("eve", &master, "run -- id").assert_error(HOW_TO_GET_IN);
    for user in ["root", "apportion-master", "ann", "primary"] {
        assert_eq!(machine.run(user, &master, "run --name hello -- id -un").success(), "apportion-agent\n", "{user}");
    }

    for line in ["status", "agents", "jobs", "tasks", "audit"] {
        machine.run("eve", &master, line).success();
    }
    for line in ["kill hello", "backup eve.backup", "quota set eng --limit cpus:1"] {
        machine.run("eve", &master, line).assert_error(HOW_TO_GET_IN);
    }
    let logs = machine.run("eve", &master, "logs hello");
    assert!(logs.stdout.is_empty() && logs.stderr.contains(HOW_TO_GET_IN), "{logs:?}");
    let get = |daemon, path| machine.status("eve", daemon, path, None);
    assert_eq!(["/", "/ui/data/overview", "/metrics", "/state"].map(|path| get(&master, path)), [200; 4]);
    assert_eq!([get(&master, "/ui/output"), get(&agent, "/files/debug"), get(&agent, "/state")], [403, 403, 200]);
    assert_eq!(machine.status("ann", &agent, "/files/debug", None), 200);
    let subscribe = json!({"type": "SUBSCRIBE", "subscribe": {"framework_info": {"name": "f", "user": ""}}});
    assert_eq!(machine.status("eve", &master, "/api/v1/scheduler", Some(&subscribe)), 403);
    machine.agent("eve", AGENT, &master, "usermod -aG apportion-agent eve");

    // Tasks run as this user.
    machine.run("apportion-agent", &master, "run -- id").assert_error("may only read");
}

#[test]
fn insecure_lets_everybody_in() {
    let Some(machine) = Machine::new() else { return };
    let dev = machine.daemon("root", "./apportion dev --insecure --listen 127.0.0.1:0 --work-dir dev");
    assert_eq!(machine.run("eve", &dev, "run --cpus 0.1 -- id -u").success(), "0\n");
}

#[test]
fn an_agent_obeys_no_stranger_on_loopback() {
    let Some(machine) = Machine::new() else { return };
    let master = machine.master("eve");
    let _refusing = machine.agent("root", AGENT, &master, "is run by the Unix user eve");
    assert!(machine.run("eve", &master, "agents --json").success().contains("\"agents\": []"));

    for program in [format!("env SUDO_UID=61005 {AGENT}"), format!("{AGENT} --insecure")] {
        let mut agent = machine.agent("root", &program, &master, REGISTERED);
        assert_eq!(machine.run("eve", &master, "run -- id -u").success(), "0\n");
        agent.process.stop(Signal::INT);
    }
}

#[test]
fn a_stranger_on_loopback_is_sent_no_token_and_no_job_but_an_operators() {
    let Some(machine) = Machine::new() else { return };
    let master = machine.master("eve");
    machine.run("apportion-agent", &master, "run --detach -- true").assert_error(HOW_TO_GET_IN);
    assert!(machine.run("apportion-agent", &master, "jobs --json").success().contains("\"jobs\": []"));
    for user in ["ann", "root"] {
        machine.run(user, &master, "run --detach -- true").success();
    }

    fs::write(machine.path("token"), "0123456789abcdef0123").unwrap();
    fs::set_permissions(machine.path("token"), fs::Permissions::from_mode(0o600)).unwrap();
    machine.run("root", &master, "status --token-file token").assert_error(HOW_TO_GET_IN);
    machine.run("root", &master, "status --token-file token --insecure").success();
    let with_sudo = format!("env SUDO_UID=61005 ./apportion status --token-file token --master {}", master.address);
    machine.spawn("root", &with_sudo).wait().success();
}

#[test]
fn a_command_that_outlives_its_master_tells_a_stranger_on_its_port_nothing() {
    let Some(machine) = Machine::new() else { return };
    // The command waits only so long, so eve's policies are compiled beforehand.
    drop(machine.daemon("eve", "./apportion master --listen 127.0.0.1:0 --work-dir eve"));
    let mut master = machine.master("ann");
    let mut agent = machine.agent("ann", AGENT, &master, REGISTERED);
    let address = master.address.clone();
    let script = format!("echo before; until [ -e {} ]; do sleep 0.1; done; echo after", machine.path("go").display());
    let mut run = machine.spawn("ann", &format!("./apportion run --master {address} -- timeout 600 sh -c '{script}'"));
    run.wait_to_print("before");

    let successor = |user| machine.daemon(user, &format!("./apportion master --listen {address} --work-dir {user}"));
    master.process.stop(Signal::KILL);
    let mut stranger = successor("eve");
    // The command would end on hearing that there is no such job.
    let is_refused = |agent: &Process| agent.stderr().contains("is run by the Unix user eve").then_some(());
    agent.process.wait_for("the agent to find the stranger", is_refused);
    // This is longer than the command waits between two tries.
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert!(machine.run("eve", &stranger, "jobs --json").success().contains("\"jobs\": []"));
    stranger.process.stop(Signal::KILL);

    fs::rename(machine.path("master"), machine.path("ann")).unwrap();
    let _master = successor("ann");
    fs::write(machine.path("go"), "").unwrap();
    assert_eq!(run.wait().success(), "before\nafter\n");
}

#[test]
fn a_task_waits_while_its_user_cannot_be_looked_up() {
    let Some(machine) = Machine::new() else { return };
    let master = machine.master("root");
    let _agent = machine.agent("apportion-agent", AGENT, &master, REGISTERED);
    let set_mode = |mode| fs::set_permissions(machine.path("passwd"), Permissions::from_mode(mode)).unwrap();
    set_mode(0o600);
    machine.run("root", &master, "run --detach --name patient --user apportion-agent -- echo ran").success();
    wait_until("the agent to tell of its trouble", || {
        assert!(!machine.run("root", &master, "jobs --json").success().contains(r#""state": "failed""#));
        machine.run("root", &master, "agents --json").success().contains("cannot look up")
    });
    set_mode(0o644);
    assert_eq!(machine.run("root", &master, "logs --follow patient").success(), "ran\n");

    let unknown = machine.run("root", &master, "run --user nemo -- true");
    assert!(unknown.code != Some(0) && unknown.stderr.contains("no such user"), "{unknown:?}");
}

#[test]
fn an_executor_without_a_token_is_known_by_its_unix_user() {
    let Some(machine) = Machine::new() else { return };
    let master = machine.master("root");
    let agent = machine.agent("root", AGENT, &master, REGISTERED);

    let mut stream = Connection::open(&master.address);
    let subscribe = json!({"type": "SUBSCRIBE", "subscribe": {"framework_info": {"name": "f", "user": "tenant"}}});
    let reply = stream.request("POST /api/v1/scheduler", &[JSON], subscribe.to_string().as_bytes());
    let events = std::iter::from_fn(|| serde_json::from_slice::<Value>(&stream.record()?).ok());
    let offer = events.take(12).find(|event| event["type"] == "OFFERS").unwrap()["offers"]["offers"][0].take();
    let task = json!({
        "name": "t", "task_id": {"value": "t"}, "agent_id": offer["agent_id"],
        "resources": [{"name": "cpus", "type": "SCALAR", "scalar": {"value": 1}}],
        "executor": {"executor_id": {"value": "e"}, "command": {"value": LINGER}},
    });
    let accept =
        json!({"offer_ids": [offer["id"]], "operations": [{"type": "LAUNCH", "launch": {"task_infos": [task]}}]});
    let accept = json!({"type": "ACCEPT", "framework_id": offer["framework_id"], "accept": accept}).to_string();
    let headers = [JSON, ("Mesos-Stream-Id", reply.header("Mesos-Stream-Id").unwrap())];
    assert_eq!(
        Connection::open(&master.address).request("POST /api/v1/scheduler", &headers, accept.as_bytes()).status,
        202
    );

    let call = json!({"type": "SUBSCRIBE", "framework_id": offer["framework_id"], "executor_id": {"value": "e"}, "subscribe": {}});
    let call_as = |user| machine.status(user, &agent, "/api/v1/executor", Some(&call));
    wait_until("the executor's own user to be let in", || call_as("tenant") == 200);
    assert_eq!(["eve", "apportion-agent"].map(call_as), [403, 403]);
}

#[test]
fn a_master_that_may_no_longer_read_its_principals_lets_in_only_agents() {
    let Some(machine) = Machine::new() else { return };
    let principal = |line: &str| {
        machine.spawn("root", &format!("./apportion principal {line} --principals principals.toml")).wait().success()
    };
    let set_mode = |mode| fs::set_permissions(machine.path("principals.toml"), Permissions::from_mode(mode)).unwrap();
    for line in ["add admin --kind operator", "add leaver --kind operator", "add nodes --kind agent"] {
        principal(line);
    }
    set_mode(0o644);
    let line = "./apportion master --listen 127.0.0.1:0 --work-dir master --principals principals.toml";
    let master = machine.daemon("apportion-master", line);
    let status_as = |name: &str| machine.run("root", &master, &format!("status --token-file {name}.token"));
    status_as("leaver").success();

    set_mode(0o600);
    principal("remove leaver");
    wait_until("the master to notice", || master.process.stderr().contains("only agents are let in"));
    status_as("leaver").assert_error("no permission to read its principals file");
    let _agent = machine.agent("root", &format!("{AGENT} --token-file nodes.token"), &master, REGISTERED);

    fs::rename(machine.path("principals.toml"), machine.path("aside")).unwrap();
    wait_until("the master to miss the file", || master.process.stderr().contains("No such file"));
    status_as("leaver").assert_error("no permission to read its principals file");

    fs::rename(machine.path("aside"), machine.path("principals.toml")).unwrap();
    set_mode(0o644);
    wait_until("the operator to be let in", || status_as("admin").code == Some(0));
    status_as("leaver").assert_error("the credentials are not valid");
}
