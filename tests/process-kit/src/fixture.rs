//! A cluster of processes, and the ways to talk to it.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};

use apportion_client::{Event, Framework, Offer, OperationUpdate, Subscription, Task, Update, open_channel};
use apportion_proto::v1::operator_service_client::OperatorServiceClient;
use apportion_types::{Command, Resource, Resources, TaskState};
use serde_json::Value;
use tempfile::TempDir;
use tonic::transport::Channel;

use crate::process::{Exit, PATIENCE, Process, apportion, wait_for, wait_until};

/// A script that prints its process id, and then outlasts the test.
pub const LINGER: &str = "echo $$; exec sleep 600";

pub struct Cluster {
    pub agents: Vec<Process>,
    pub master: Process,
    pub address: String,
    pub dir: TempDir,
}

impl Cluster {
    /// A master with the default config, and an agent for each of `resources`, which other flags may follow.
    pub fn start(resources: &[&str]) -> Self {
        Self::with_config("", resources)
    }

    pub fn with_config(config: &str, resources: &[&str]) -> Self {
        Self::in_dir(TempDir::new().unwrap(), config, resources)
    }

    /// A master on whatever store the directory has.
    pub fn master_in(dir: TempDir, config: &str) -> Self {
        fs::write(dir.path().join("config.toml"), config).unwrap();
        let (master, address) = start_master(dir.path(), "127.0.0.1:0");
        Self { agents: Vec::new(), master, address, dir }
    }

    pub fn in_dir(dir: TempDir, config: &str, resources: &[&str]) -> Self {
        let mut cluster = Self::master_in(dir, config);
        for (index, resources) in resources.iter().enumerate() {
            let agent = cluster.start_agent(index, resources);
            cluster.agents.push(agent);
        }
        wait_until("the agents to register", || cluster.list("agents").len() == resources.len());
        cluster
    }

    /// An agent named `agent-INDEX`, with the id of any earlier one of that name.
    pub fn start_agent(&self, index: usize, resources: &str) -> Process {
        self.start_agent_via(&self.address, index, resources)
    }

    pub fn start_agent_via(&self, master: &str, index: usize, resources: &str) -> Process {
        let line = format!("agent --no-detect --listen 127.0.0.1:0 --hostname agent-{index} --resources {resources}");
        let work_dir = self.dir.path().join(format!("agent-{index}"));
        Process::spawn(apportion(&line).args(["--master", master, "--work-dir"]).arg(work_dir))
    }

    /// Keeps an agent from making sandboxes, until the file that this returns is removed.
    pub fn break_sandboxes(&self, index: usize) -> PathBuf {
        let sandboxes = self.dir.path().join(format!("agent-{index}/sandboxes"));
        let _ = fs::remove_dir(&sandboxes);
        fs::write(&sandboxes, "in the way").unwrap();
        sandboxes
    }

    /// Starts a master where the last one, which must have ended, was.
    pub fn restart_master(&mut self) {
        self.master = start_master(self.dir.path(), &self.address).0;
    }

    /// Starts a client command.
    pub fn spawn(&self, line: &str) -> Process {
        Process::spawn(apportion(line).env("APPORTION_MASTER", &self.address))
    }

    /// Where a user keeps files. It is made on demand.
    pub fn home(&self) -> PathBuf {
        let home = self.dir.path().join("home");
        fs::create_dir_all(&home).unwrap();
        home
    }

    /// Writes a file in [`Cluster::home`].
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.home().join(path);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, content)).unwrap();
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.home().join(path)).unwrap()
    }

    /// Runs a client command in [`Cluster::home`].
    #[track_caller]
    pub fn run_at_home(&self, line: &str) -> Exit {
        Process::spawn(apportion(line).env("APPORTION_MASTER", &self.address).current_dir(self.home())).wait()
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Exit {
        self.spawn(line).wait()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --json")).success()).unwrap()
    }

    /// The items of a report, such as `tasks`.
    #[track_caller]
    pub fn list(&self, report: &str) -> Vec<Value> {
        self.json(report)[report].as_array().unwrap().clone()
    }

    /// The item of a report that has this name or host name.
    #[track_caller]
    pub fn find(&self, report: &str, name: &str) -> Option<Value> {
        self.list(report).into_iter().find(|item| item["name"] == name || item["hostname"] == name)
    }

    /// Waits until a field of that item has this value, and returns the item.
    #[track_caller]
    pub fn wait_for(&self, report: &str, name: &str, field: &str, value: impl Into<Value>) -> Value {
        let value = value.into();
        wait_for(&format!("{field} of {name} to be {value}"), || {
            self.find(report, name).filter(|it| it[field] == value)
        })
    }

    #[track_caller]
    pub fn role(&self, name: &str) -> Value {
        self.find("roles", name).unwrap()
    }

    /// Waits until the master and the first agent have both said why they do not go together.
    #[track_caller]
    pub fn wait_for_objection(&mut self, cause: &str) {
        for daemon in [&mut self.master, &mut self.agents[0]] {
            daemon.wait_for(cause, |daemon| daemon.stderr().contains(cause).then_some(()));
        }
    }

    /// The policy of this kind that is in force.
    #[track_caller]
    pub fn policy(&self, kind: &str) -> Value {
        self.json("policy list")["policies"].as_array().unwrap().iter().find(|it| it["kind"] == kind).unwrap().clone()
    }

    /// All that the first agent has, as resource text.
    #[track_caller]
    pub fn total(&self) -> String {
        self.list("agents")[0]["total_text"].as_str().unwrap().to_owned()
    }

    /// The lines of the master's log that have this message.
    pub fn logged(&self, message: &str) -> Vec<Value> {
        log_of(&self.master).into_iter().filter(|line| line["message"] == message).collect()
    }

    /// Waits until a field of the first agent has this value.
    #[track_caller]
    pub fn wait_for_agent(&self, field: &str, value: impl Into<Value>) {
        let value = value.into();
        wait_until(&format!("the agent's {field} to be {value}"), || self.list("agents")[0][field] == value);
    }

    /// Waits until there are `count` tasks, all in `state`.
    #[track_caller]
    pub fn wait_for_tasks(&self, count: usize, state: &str) -> Vec<Value> {
        wait_for(&format!("{count} {state} tasks"), || {
            let tasks = self.list("tasks");
            (tasks.len() == count && tasks.iter().all(|task| task["state"] == state)).then_some(tasks)
        })
    }

    /// The first line that a job or task prints.
    #[track_caller]
    pub fn first_line(&self, id: &str) -> String {
        wait_for("a line of output", || Some(self.run(&format!("logs {id}")).stdout.split_once('\n')?.0.to_owned()))
    }

    #[track_caller]
    pub fn audit(&self) {
        self.run("audit").success();
    }

    pub async fn subscribe(&self, subscription: Subscription) -> Framework {
        Framework::connect(&self.address, subscription).await.unwrap()
    }

    pub async fn channel(&self) -> Channel {
        open_channel(&self.address).await.unwrap()
    }

    pub async fn operator(&self) -> OperatorServiceClient<Channel> {
        OperatorServiceClient::new(self.channel().await)
    }
}

fn start_master(dir: &Path, listen: &str) -> (Process, String) {
    let mut command = apportion(&format!("master --listen {listen} --log-format json"));
    command.arg("--work-dir").arg(dir.join("master")).arg("--config").arg(dir.join("config.toml"));
    let mut master = Process::spawn(&mut command);
    let address = address_of(&mut master);
    (master, address)
}

/// Waits until a master or an agent that logs in JSON listens.
pub fn address_of(daemon: &mut Process) -> String {
    daemon.wait_for("the daemon to listen", |daemon| {
        let is_start = |line: &Value| line["message"] == "listening" || line["message"] == "started";
        Some(log_of(daemon).into_iter().find(is_start)?["address"].as_str()?.to_owned())
    })
}

/// The whole answer to a request with no body.
pub fn http(address: &str, request: &str) -> String {
    let (mut socket, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    write!(socket, "{request} HTTP/1.1\r\nHost: {address}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").unwrap();
    socket.read_to_string(&mut answer).unwrap();
    answer
}

/// The complete lines of a log in JSON.
pub fn log_of(daemon: &Process) -> Vec<Value> {
    daemon.stderr().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("gave up waiting")
}

/// Skips events until `pick` takes one.
pub async fn next_event<T>(framework: &mut Framework, pick: impl Fn(Event) -> Option<T>) -> T {
    soon(async {
        loop {
            if let Some(picked) = pick(framework.next().await.unwrap()) {
                return picked;
            }
        }
    })
    .await
}

pub async fn next_offers(framework: &mut Framework) -> Vec<Offer> {
    next_event(framework, |event| if let Event::Offers(offers) = event { Some(offers) } else { None }).await
}

pub async fn next_update(framework: &mut Framework) -> Update {
    next_event(framework, |event| if let Event::Update(update) = event { Some(update) } else { None }).await
}

/// The next update that is terminal.
pub async fn next_ending(framework: &mut Framework) -> Update {
    next_event(framework, |event| match event {
        Event::Update(update) if update.state.is_terminal() => Some(update),
        _ => None,
    })
    .await
}

pub async fn next_operation_update(framework: &mut Framework) -> OperationUpdate {
    next_event(framework, |event| if let Event::OperationUpdate(update) = event { Some(update) } else { None }).await
}

/// The id of the next offer that is rescinded, and the reason.
pub async fn next_rescind(framework: &mut Framework) -> (String, String) {
    next_event(framework, |event| match event {
        Event::Rescinded { offer_id, reason, .. } => Some((offer_id, reason)),
        _ => None,
    })
    .await
}

pub fn task(id: &str, script: &str) -> Task {
    sized_task(id, "cpus:1", script)
}

pub fn sized_task(id: &str, resources: &str, script: &str) -> Task {
    Task::new(id, resources.parse().unwrap(), Command::new(["sh", "-c", script]))
}

/// The first entry of some resource text.
pub fn entry(text: &str) -> Resource {
    text.parse::<Resources>().unwrap().iter().next().unwrap().clone()
}

/// Launches a task on the next offer and waits until it runs. That update is not yet acknowledged.
pub async fn launch(framework: &mut Framework, task: Task) {
    let offers = next_offers(framework).await;
    framework.accept(offers, [task], apportion_client::Filter::NONE).await.unwrap();
    assert_eq!(next_update(framework).await.state, TaskState::Running);
}
