//! Policies in OCI registries. The tests that need a real one are left to `tests/run`.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use apportion_core::PolicyKind::Placer;
use apportion_core_kit::rogue::rogue;
use apportion_process_kit::registry::{PASSWORD, Registry, USER};
use apportion_proto::v1::policy_service_client::PolicyServiceClient;
use apportion_proto::v1::{self, policy_choice::Source};
use base64::prelude::*;
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use crate::fixture::Cluster;
use crate::process::{Exit, Process, apportion, run};

fn json_of(line: &str) -> Value {
    serde_json::from_str(&run(&format!("{line} --json")).success()).unwrap()
}

/// The component's SHA-256, and the reference to it by digest.
fn push(source: &str, reference: &str) -> (String, String) {
    let pushed = json_of(&format!("plugin push {source} {reference}"));
    (pushed["digest"].as_str().unwrap().to_owned(), pushed["pinned_reference"].as_str().unwrap().to_owned())
}

/// A placer with these custom sections, each of less than 100 bytes.
fn placer_with(sections: &[(&str, &str)]) -> NamedTempFile {
    let file = rogue(Placer, "").file();
    let mut bytes = fs::read(&file).unwrap();
    for (name, text) in sections {
        bytes.extend([0, (1 + name.len() + text.len()) as u8, name.len() as u8]);
        bytes.extend([name.as_bytes(), text.as_bytes()].concat());
    }
    fs::write(&file, bytes).unwrap();
    file
}

fn check_config(text: &str) -> Exit {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    run(&format!("config check {}", file.path().display()))
}

#[test]
#[ignore = "needs a registry"]
fn a_push_has_the_standard_layout_and_says_who_wrote_it() {
    let registry = Registry::open();
    let provenance = [("authors", "Ada <ada@a.example>"), ("licenses", "MIT"), ("source", "https://a.example/p")];
    let (file, reference) = (placer_with(&provenance), registry.reference("team/rogue:1"));
    let (digest, pinned) = push(file.path().to_str().unwrap(), &reference);

    let (manifest, digest) = (registry.get("team/rogue/manifests/1"), format!("sha256:{digest}"));
    assert_eq!(manifest["config"]["mediaType"], "application/vnd.wasm.config.v0+json");
    let [layer] = manifest["layers"].as_array().unwrap().as_slice() else { panic!("{manifest}") };
    assert_eq!([&layer["mediaType"], &layer["digest"]], ["application/wasm", &digest]);
    let config = registry.get(&format!("team/rogue/blobs/{}", manifest["config"]["digest"].as_str().unwrap()));
    assert_eq!([&config["architecture"], &config["os"], &config["layerDigests"][0]], ["wasm", "wasip2", &digest]);
    let exports = config["component"]["exports"].as_array().unwrap();
    assert!(exports.len() == 2 && exports.iter().all(|it| it.to_string().contains("apportion:policy/")), "{config}");

    let inspected = json_of(&format!("plugin inspect {pinned}"));
    assert_eq!(inspected, json_of(&format!("plugin inspect {}", file.path().display())));
    let text = run(&format!("plugin inspect {reference}")).success();
    for (key, value) in provenance {
        assert_eq!(manifest["annotations"][format!("org.opencontainers.image.{key}")], value);
        assert!(inspected[key] == value && text.contains(value), "{inspected} {text}");
    }
}

#[test]
#[ignore = "needs a registry"]
fn every_command_takes_a_reference_by_tag_or_digest() {
    let (registry, cluster) = (Registry::open(), Cluster::start(&[]));
    let tagged = registry.reference("placer:1");
    let (spread, pinned) = push("spread", &tagged);
    let (best_fit, _) = push("best-fit", &tagged);

    assert_eq!(cluster.json(&format!("policy swap placer {tagged}"))["policy"]["digest"], best_fit);
    assert_eq!(cluster.json(&format!("policy swap placer {pinned}"))["policy"]["digest"], spread);
    assert_eq!(cluster.json(&format!("policy shadow placer {tagged}"))["candidate"]["digest"], best_fit);
    assert_eq!(json_of(&format!("plugin check {tagged} --seeds 1 --agents 10"))["passed"], true);
    let compare = |placers: &str| run(&format!("compare --jobs 10 --seeds 1 --allocator drf --placer {placers}"));
    assert!(compare(&format!("{tagged},{pinned}:attribute=rack")).success().contains(&tagged));
    compare(&format!("{pinned}:atribute=rack")).assert_error("it refused its settings");
    assert!(check_config(&format!("placer.policy = '{pinned}'")).success().contains(&spread));
}

#[test]
#[ignore = "needs a registry"]
fn the_list_of_digests_binds_what_is_pulled() {
    let registry = Registry::open();
    let (listed, other) = (registry.reference("placer:listed"), registry.reference("placer:other"));
    let digests = format!("placer.digests = ['{}']", push("spread", &listed).0);
    push("pack", &other);

    let (cluster, refusal) = (Cluster::with_config(&digests, &[]), "the config does not list in placer.digests");
    cluster.run(&format!("policy swap placer {listed}")).success();
    cluster.run(&format!("policy swap placer {other}")).assert_error(refusal);
    cluster.run(&format!("policy shadow placer {other}")).assert_error(refusal);
    check_config(&format!("{digests}\nplacer.policy = '{other}'")).assert_error(refusal);
}

#[test]
#[ignore = "needs a registry"]
fn a_master_keeps_its_policies_whatever_becomes_of_the_registry() {
    let mut registry = Registry::open();
    let (placer, allocator) = (registry.reference("placer:1"), registry.reference("allocator:1"));
    push("best-fit", &placer);
    push("fifo", &allocator);
    let mut cluster = Cluster::with_config(&format!("placer.policy = '{placer}'"), &[]);
    cluster.run(&format!("policy swap allocator {allocator}")).success();
    let mut restart = || {
        cluster.master.stop(Signal::KILL);
        cluster.restart_master();
        let names = ["allocator", "placer"].map(|kind| cluster.policy(kind)["name"].clone());
        (json!(names), cluster.logged("using the policy as it was last pulled").len())
    };
    push("spread", &placer);
    assert_eq!(restart(), (json!(["fifo", "spread"]), 0));
    push("drf", &placer);
    assert_eq!(restart(), (json!(["fifo", "spread"]), 1), "the tag has moved to something that is no placer");
    registry.stop();
    assert_eq!(restart(), (json!(["fifo", "spread"]), 1));

    // The copy does not stand in for another reference, nor get round the list of digests.
    cluster.master.stop(Signal::KILL);
    for config in [format!("placer.policy = '{placer}1'"), format!("placer = {{policy = '{placer}', digests = []}}")] {
        fs::write(cluster.dir.path().join("config.toml"), config).unwrap();
        let mut master = apportion("master --listen 127.0.0.1:0 --work-dir master --config config.toml");
        Process::spawn(master.current_dir(&cluster.dir)).wait().assert_error("cannot reach");
    }
}

#[test]
#[ignore = "needs a registry"]
fn what_is_damaged_too_large_or_no_component_is_refused() {
    let registry = Registry::open();
    let tagged = registry.reference("placer:1");
    let (digest, pinned) = push("spread", &tagged);
    let inspect = |name: &str| run(&format!("plugin inspect {}", registry.reference(name)));
    inspect("placer:2").assert_error("manifest unknown");

    let manifest = registry.get("placer/manifests/1");
    for (key, value, cause) in [
        ("size", json!(65 << 20), "it is larger than 64 MiB"),
        ("size", json!(100), "more than the 100 bytes it stated"),
        ("mediaType", json!("application/vnd.oci.image.layer.v1.tar"), "it is not a WebAssembly component"),
    ] {
        let mut manifest = manifest.clone();
        manifest["layers"][0][key] = value;
        registry.put_manifest("placer/manifests/odd", &manifest);
        inspect("placer:odd").assert_error(cause);
    }

    let mut bytes = fs::read(registry.file_of(&digest)).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(registry.file_of(&digest), bytes).unwrap();
    inspect("placer:1").assert_error("the download is damaged");

    let (other, _) = push("pack", &registry.reference("placer:other"));
    let stored = registry.file_of(pinned.rsplit(':').next().unwrap());
    fs::write(&stored, fs::read_to_string(&stored).unwrap().replace(&digest, &other)).unwrap();
    run(&format!("plugin inspect {pinned}")).assert_error("the manifest is damaged");

    run(&format!("plugin push Cargo.toml {tagged}")).assert_error("no shipped policy has that name");
    run(&format!("plugin push ./Cargo.toml {tagged}")).assert_error("it is not a WebAssembly file");
    run(&format!("plugin push pack {pinned}")).assert_error("give a tag");
}

#[test]
#[ignore = "needs a registry"]
fn credentials_come_from_dockers_config_or_its_helpers() {
    let (registry, docker) = (Registry::with_password(), TempDir::new().unwrap());
    let (reference, address) = (registry.reference("placer:1"), registry.address.as_str());
    let helper = docker.path().join("docker-credential-tests");
    let answer = json!({"Username": USER, "Secret": PASSWORD});
    fs::write(&helper, format!("#!/bin/sh\nread -r host\n[ \"$host\" = {address} ] && echo '{answer}'")).unwrap();
    fs::set_permissions(&helper, fs::Permissions::from_mode(0o755)).unwrap();
    // The password is in plain HTTP, so it must not go to a proxy.
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();

    let push_and_pull = |config: Value| {
        fs::write(docker.path().join("config.json"), config.to_string()).unwrap();
        [format!("plugin push spread {reference}"), format!("plugin inspect {reference}")].map(|line| {
            let mut command = apportion(&line);
            command.env("DOCKER_CONFIG", docker.path()).env("PATH", docker.path());
            command.env("HTTP_PROXY", format!("http://{}", proxy.local_addr().unwrap()));
            Process::spawn(command.env_remove("NO_PROXY").env_remove("no_proxy")).wait()
        })
    };
    let login = |password| json!({"auths": {address: {"auth": BASE64_STANDARD.encode(format!("{USER}:{password}"))}}});
    for config in [login(PASSWORD), json!({"credsStore": "tests"}), json!({"credHelpers": {address: "tests"}})] {
        assert!(push_and_pull(config).map(Exit::success)[1].contains("spread"));
    }
    for (config, cause) in [
        (login("wrong"), "refused the credentials"),
        (json!({}), "wants credentials, and Docker's config.json has none for it"),
        (json!("damaged"), "cannot be read"),
    ] {
        push_and_pull(config).iter().for_each(|exit| exit.assert_error(cause));
    }
    assert_not_called(&proxy);
}

#[tokio::test]
async fn a_caller_cannot_make_the_master_pull() {
    let (cluster, registry) = (Cluster::start(&[]), TcpListener::bind("127.0.0.1:0").unwrap());
    let source = Some(Source::Shipped(format!("oci://{}/placer:1", registry.local_addr().unwrap())));
    let choice = Some(v1::PolicyChoice { kind: "placer".into(), source, settings: String::new() });
    let refusal = PolicyServiceClient::new(cluster.channel().await).swap_policy(v1::SwapPolicyRequest { choice }).await;
    assert!(refusal.unwrap_err().message().contains("no shipped policy has that name"));
    assert_not_called(&registry);
}

#[track_caller]
fn assert_not_called(listener: &TcpListener) {
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}
