use std::fs;

use apportion_agent::{Agent, AgentOptions, Error};
use apportion_proto::convert::read_attributes;
use clap::Parser;

use crate::fixture::{Cluster, CommandLine, WorkDir, text};
use crate::master::Master;

trials![
    the_registration_says_what_the_flags_say,
    resources_are_detected_unless_listed,
    the_library_has_the_command_lines_defaults,
    a_work_dir_has_one_agent_and_keeps_its_id,
    a_bad_identity_is_refused_and_left_alone,
    bad_options_name_their_flag,
];

const NO_ADDRESS: &str = "is not a master's address; expected HOST, HOST:PORT or https://HOST:PORT";

async fn the_registration_says_what_the_flags_say() {
    let flags = ["--no-detect", "--resources", "cpus:4;mem(web):64", "--attributes", "rack:r1", "--hostname", "node1"];
    let Cluster { registration, agent: _agent, .. } = Cluster::spawn(|agent| agent.args(flags)).await;
    assert_eq!(text(&registration.report.unwrap().total), "cpus:4;mem(web):64");
    assert_eq!(read_attributes(&registration.attributes).unwrap().to_string(), "rack:r1");
    assert_eq!(registration.hostname, "node1");
}

async fn resources_are_detected_unless_listed() {
    let dir = WorkDir::new();
    let agent = Agent::start(AgentOptions { resources: None, ..dir.options(&Master::start()) }).await.unwrap();
    let names: Vec<_> = agent.resources().iter().map(|entry| &entry.name).filter(|name| *name != "gpus").collect();
    assert_eq!(names, ["cpus", "disk", "mem", "ports"]);
    assert!(agent.resources().to_string().ends_with("ports:[31000-32000]"));
}

async fn the_library_has_the_command_lines_defaults() {
    // The master is given because its default depends on the environment.
    let parsed = CommandLine::parse_from(["agent", "--work-dir", "dir", "--master", "a:1,b:2"]).options;
    let built = AgentOptions { masters: vec!["a:1".into(), "b:2".into()], ..AgentOptions::new("dir") };
    assert_eq!(format!("{parsed:?}"), format!("{built:?}"));
}

async fn a_work_dir_has_one_agent_and_keeps_its_id() {
    let dir = WorkDir::new();
    let options = dir.options(&Master::start());
    let first = Agent::start(options.clone()).await.unwrap();
    let id = first.id().to_owned();
    let digits = id.strip_prefix("agent-").unwrap();
    assert!(digits.len() == 12 && digits.chars().all(|c| c.is_ascii_hexdigit()), "{id}");

    assert!(matches!(Agent::start(options.clone()).await, Err(Error::WorkDirInUse { .. })));
    drop(first);
    assert_eq!(Agent::start(options).await.unwrap().id(), id);
}

async fn a_bad_identity_is_refused_and_left_alone() {
    let (dir, master) = (WorkDir::new(), Master::start());
    let path = dir.path().join("agent.json");
    for (json, expected) in [
        ("", "is damaged"),
        (r#"{"version": 1}"#, "is damaged: missing field `agent_id`"),
        (r#"{"version": 1, "agent_id": "../x"}"#, "contains a slash"),
        (r#"{"version": 2}"#, "has format version 2, which is too new"),
    ] {
        fs::write(&path, json).unwrap();
        let error = Agent::start(dir.options(&master)).await.unwrap_err().to_string();
        assert!(error.contains("agent.json") && error.contains(expected), "{error}");
        assert_eq!(fs::read_to_string(&path).unwrap(), json);
    }
}

async fn bad_options_name_their_flag() {
    let (dir, master) = (WorkDir::new(), Master::start());
    let good = || dir.options(&master);
    let listing = |text: &str| AgentOptions { resources: Some(text.parse().unwrap()), ..good() };
    let revocable = |text: &str| AgentOptions { revocable: Some(text.parse().unwrap()), ..good() };
    let storage = |size: &str| AgentOptions { storage_size: size.parse().ok(), ..good() };
    for (options, expected) in [
        (listing("cpus(a dynamic):1"), "cpus(a dynamic):1 is dynamically reserved, which only an operation can do"),
        (listing("disk(a)[volume=v]:1"), "is a volume, which only an operation can make"),
        (listing("cpus[revocable]:1"), "--resources: cpus[revocable]:1 is revocable; use --revocable"),
        (listing("disk[raw]:1"), "is not a mount disk; use --storage-size"),
        (listing("disk[mount=d]:1;disk(a)[mount=d]:1"), "has the id of another disk"),
        (revocable("cpus(a):1"), "--revocable: cpus(a):1 is not a plain amount, such as cpus:4"),
        (revocable("gpus:1"), "--revocable: GPUs, ranges and sets cannot be revocable"),
        (AgentOptions { revocable_interval: Default::default(), ..good() }, "it must be at least 10ms"),
        (AgentOptions { sandbox_min_free: 101, ..good() }, "--sandbox-min-free: it must be a percentage from 0 to 100"),
        (AgentOptions { sandbox_sweep_interval: Default::default(), ..good() }, "it must be at least 10ms"),
        (AgentOptions { storage_dir: Some(dir.path().join("sandboxes")), ..storage("1") }, "keep disks elsewhere"),
        (storage("0"), "--storage-size: it must be more than 0"),
        (AgentOptions { storage_profile: "".into(), ..storage("1") }, "--storage-profile: an id cannot be empty"),
        (AgentOptions { storage_dir: Some(dir.path().into()), ..good() }, "--storage-dir: it needs --storage-size"),
        (listing(""), "--resources: nothing is listed; leave the flag out to detect them"),
        (listing("gpus:1.5"), "--resources: gpus must be a whole number of devices, not 1.5"),
        (listing("gpus:{a}"), "--resources: gpus must be a whole number of devices, not {a}"),
        (listing("gpus:60;gpus(ml):5"), "--resources: gpus is 65, and an agent can have at most 64"),
        (AgentOptions { masters: vec![], ..good() }, NO_ADDRESS),
        (AgentOptions { masters: vec!["a:b".into()], ..good() }, NO_ADDRESS),
        (AgentOptions { hostname: Some(String::new()), ..good() }, "--hostname: the name is empty"),
        (AgentOptions { listen: master.address.clone(), ..good() }, "choose another address with --listen"),
    ] {
        let error = Agent::start(options).await.unwrap_err().to_string();
        assert!(error.ends_with(expected), "{error}");
    }
}
