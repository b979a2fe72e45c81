//! Setting principals up, changing them, and going without.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use apportion_client::{Error, Subscription};

use crate::fixture::soon;
use crate::process::wait_until;
use crate::secured::{Dir, SecuredCluster};

#[test]
fn adding_a_principal_keeps_its_token_private_and_a_refusal_changes_nothing() {
    let dir = Dir::new();
    let before = fs::read_to_string(dir.path("principals.toml")).unwrap();
    dir.assert_no_token_in(&before);
    assert_eq!(dir.path("ann.token").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    fs::write(dir.path("short"), "hunter2").unwrap();
    for (flags, cause) in [
        ("ann --kind operator", "it has ann already"),
        ("eve --kind user --role eng", "a user needs either users or any_user"),
        ("eve --kind agent --role eng", "only the kind user takes roles"),
        ("e/ve --kind agent", "a name is 1 to 64 letters"),
        ("eve --kind agent --token-file short", "shorter than 16 characters"),
        ("eve --kind agent --token-file ann.token", "ann has the same token"),
    ] {
        dir.run(&format!("principal add --principals principals.toml {flags}")).assert_error(cause);
    }
    assert_eq!(fs::read_to_string(dir.path("principals.toml")).unwrap(), before);
    assert!(!dir.path("eve.token").exists());
}

#[test]
fn a_principal_is_listed_until_it_is_removed_which_leaves_the_file_as_it_was() {
    let dir = Dir::new();
    let (run, text) = (
        |line| dir.run(&format!("principal {line} --principals principals.toml")),
        || fs::read_to_string(dir.path("principals.toml")).unwrap(),
    );
    let before = text();
    run("add eve@eng --kind user --role eng --role ml --any-user").success();
    let table = run("list").success();
    assert!(table.lines().any(|row| row.split_whitespace().eq(["eve@eng", "user", "eng,ml", "(any)", "1"])), "{table}");
    let report: serde_json::Value = serde_json::from_str(&run("list --json").success()).unwrap();
    assert_eq!(report["principals"][5]["roles"], serde_json::json!(["eng", "ml"]));

    run("remove eve@eng").success();
    run("remove eve@eng").assert_error("it has no principal \"eve@eng\"");
    run("add eve@eng --kind read-only").assert_error("delete it to get a new token");
    assert_eq!(text(), before);
}

#[tokio::test]
async fn changes_apply_to_a_running_master_and_to_open_streams() {
    let cluster = SecuredCluster::start();
    let subscribe = |name| cluster.subscribe(name, Subscription::new("f").role("eng".parse().unwrap()));
    let (mut ann, bob) = (subscribe("ann").await.unwrap(), subscribe("bob").await.unwrap());
    cluster.dir.run("principal add eve@eng --principals principals.toml --kind read-only").success();
    wait_until("eve to be let in", || cluster.run("eve@eng", "status").code == Some(0));

    let path = cluster.dir.path("principals.toml");
    let listed = fs::read_to_string(&path).unwrap();
    fs::write(&path, format!("{listed}\n{}", cluster.dir.token("ann"))).unwrap();
    wait_until("the mistake to be logged", || cluster.master.process.stderr().contains("principals file is unusable"));
    assert!(cluster.run("ann", "status").success().contains("WARNING: it cannot use its principals file"));

    fs::write(&path, listed).unwrap();
    cluster.dir.run("principal remove ann --principals principals.toml").success();
    ann.next().await.unwrap();
    assert!(matches!(soon(ann.next()).await, Err(Error::Disconnected(_))));
    cluster.run("ann", "status").assert_error("the credentials are not valid");
    assert!(!cluster.run("bob", "status").success().contains("WARNING"));
    soon(bob.teardown()).await.unwrap();
    cluster.dir.assert_no_token_in(&cluster.master.process.stderr());
}

#[test]
fn going_beyond_loopback_takes_principals_or_the_flag() {
    let dir = Dir::new();
    // With the port taken on loopback, a daemon that gets past the check still cannot listen.
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let master = format!("--master 127.0.0.1:{port}");
    for daemon in ["master".to_owned(), format!("agent {master}"), "dev".to_owned()] {
        let line = format!("{daemon} --listen 0.0.0.0:{port} --work-dir work-{}", &daemon[..3]);
        dir.run(&line).assert_error("is beyond loopback");
        dir.run(&format!("{line} --insecure")).assert_error("Address already in use");
        if daemon != "dev" {
            dir.run(&format!("{line} --principals principals.toml")).assert_error("Address already in use");
        }
    }
}

#[test]
fn a_token_goes_in_plain_text_only_to_loopback_or_with_the_flag() {
    let cluster = SecuredCluster::start();
    // It leads to this master, and is not written as loopback is.
    let address = cluster.master.address.replace("127.0.0.1", "127.1");
    cluster.run("ann", &format!("status --master {address}")).assert_error("in plain text");
    cluster
        .dir
        .run(&format!("agent --work-dir a --master {address} --token-file nodes.token"))
        .assert_error("in plain text");
    cluster.run("ann", &format!("status --master {address} --insecure")).assert_error("--allow-host");
}
