//! Nobody runs a private image that they could not pull.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use apportion_process_kit::images::{agent_with_runc, busybox, can_contain, digest};
use apportion_process_kit::registry::{PASSWORD, Registry, USER};
use serde_json::json;

use crate::fixture::Cluster;
use crate::process::{Process, apportion, with_mount};

/// Starts an agent that has the registry's password, on a machine where `ada` has it too, and `bob` has only a link to
/// the agent's file.
fn start(registry: &Registry, flags: &str) -> Option<Cluster> {
    let mut cluster = Cluster::start(&[]);
    let (dir, home) = (cluster.dir.path().to_owned(), cluster.home());
    let config = json!({"auths": {&registry.address: {"username": USER, "password": PASSWORD}}}).to_string();
    cluster.write("agent/config.json", &config);
    cluster.write("ada/.docker/config.json", &config);
    fs::create_dir_all(home.join("bob/.docker")).unwrap();
    symlink(home.join("agent/config.json"), home.join("bob/.docker/config.json")).unwrap();
    fs::set_permissions(home.join("agent"), Permissions::from_mode(0o700)).unwrap();
    fs::set_permissions(&dir, Permissions::from_mode(0o755)).unwrap();
    let (dir, home) = (dir.display(), home.display());
    let user = |name, id| format!("{name}:x:{id}:{id}::{home}/{name}:/bin/sh\n");
    cluster.write("passwd", user("root", 0) + &user("ada", 61001) + &user("bob", 61002));

    let (master, resources) = (&cluster.address, agent_with_runc());
    let mut agent = apportion(&format!(
        "agent --master {master} --listen 127.0.0.1:0 --work-dir {dir}/agent-0 --no-detect --resources {resources} {flags}"
    ));
    agent.env("DOCKER_CONFIG", format!("{home}/agent"));
    cluster.agents.push(Process::spawn(&mut with_mount(&format!("--bind {home}/passwd /etc/passwd"), &agent)?));
    Some(cluster)
}

#[test]
#[ignore = "needs tests/registry/install"]
fn a_private_image_runs_only_with_its_users_credentials_even_from_the_cache() {
    let (mut registry, mirror) = (Registry::open(), Registry::open());
    let image = registry.push_busybox("private:1", "secret");
    registry.lock();
    let Some(cluster) = can_contain().then(|| start(&registry, "")).flatten() else { return };
    let run =
        |user, image: &str| cluster.run(&format!("run --name {user} --user {user} --image {image} -- cat /version"));
    let assert_refused = |image: &str| {
        let refused = run("bob", image);
        assert!(refused.stdout.is_empty() && refused.stderr.contains("the registry wants credentials"), "{refused:?}");
    };
    assert_refused(&image);
    assert_eq!([run("ada", &image).success(), run("root", &image).success()], ["secret\n"; 2]);
    assert_eq!(registry.downloads_of(&digest(&busybox())), 1);

    let pinned = cluster.find("jobs", "ada").unwrap()["image_digest"].as_str().unwrap().to_owned();
    let by_digest = format!("{}/private@{pinned}", registry.address);
    assert_refused(&by_digest);
    // A registry that has only the manifests does not open the cache either.
    mirror.push_busybox("private:1", "secret");
    fs::remove_file(mirror.file_of(&digest(&busybox())[7..])).unwrap();
    let elsewhere = run("bob", &format!("{}/private@{pinned}", mirror.address));
    assert!(elsewhere.stdout.is_empty() && elsewhere.stderr.contains("cannot pull the image"), "{elsewhere:?}");

    registry.stop();
    assert_eq!(run("ada", &by_digest).success(), "secret\n");
}

#[test]
#[ignore = "needs tests/registry/install"]
fn the_agents_credentials_serve_everybody_where_the_operator_says_so() {
    let mut registry = Registry::open();
    let [shared, private] = ["team/a:1", "teams/a:1"].map(|name| registry.push_busybox(name, "one"));
    registry.lock();
    let flags = format!("--share-images {}/team", registry.address);
    let Some(cluster) = can_contain().then(|| start(&registry, &flags)).flatten() else { return };
    let run = |image| cluster.run(&format!("run --user bob --image {image} -- cat /version"));
    assert_eq!(run(shared).success(), "one\n");
    assert!(run(private).stderr.contains("the registry wants credentials"));
}
