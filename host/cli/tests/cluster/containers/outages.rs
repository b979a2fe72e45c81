//! A registry's trouble is no task's failure.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::symlink;
use std::thread;

use apportion_process_kit::images::can_contain;
use apportion_process_kit::registry::{Registry, installed};
use serde_json::Value;

use super::start;
use crate::fixture::Cluster;
use crate::process::wait_for;

const MAX_REQUESTS: usize = 500;

/// Returns the job once it has failed, or waits for this cause.
fn settled(cluster: &Cluster, name: &str, cause: &str) -> Value {
    let is_settled = |job: &Value| job["state"] == "failed" || job["waiting_reason"].to_string().contains(cause);
    wait_for("a pull to end", || cluster.find("jobs", name).filter(is_settled))
}

/// A registry that gives this answer at `path`. All else is refused for want of a token, which is at `/token`.
fn answering(path: &'static str, status: &'static str, body: &'static str) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut client in listener.incoming().take(MAX_REQUESTS).flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head = String::from_iter(lines.take_while(|line| !line.is_empty()));
            let challenge = format!("401 Unauthorized\r\nWWW-Authenticate: Bearer realm=\"http://{address}/token\"");
            let (status, body) = if head.contains(&format!(" {path}")) { (status, body) } else { (&*challenge, "") };
            let _ = write!(client, "HTTP/1.1 {status}\r\nConnection: close\r\n\r\n{body}");
        }
    });
    address
}

#[test]
#[ignore = "needs tests/registry/install"]
fn jobs_wait_for_a_registry_that_is_down_and_say_so() {
    if !can_contain() {
        return;
    }
    let (mut registry, cluster, image) = start("");
    registry.stop();
    let jobs = [("array", "--count 2"), ("gang", "--gang --count 2 --no-requeue")];
    for (name, flags) in jobs {
        cluster.run(&format!("run --detach --name {name} {flags} --image {image} -- echo")).success();
    }
    for (name, _) in jobs {
        assert_eq!(settled(&cluster, name, "cannot reach")["state"], "waiting");
        assert_eq!(cluster.json("status")["unhealthy_agents"], 0);
    }
    registry.resume();
    assert_eq!(cluster.run("wait array gang").code, Some(0));
    cluster.audit();
}

#[test]
#[ignore = "needs tests/registry/install"]
fn only_a_definite_answer_fails_a_job() {
    if !can_contain() {
        return;
    }
    let (_registry, cluster, _) = start("");
    let limited = r#"{"errors": [{"code": "TOOMANYREQUESTS", "message": "slow down"}]}"#;
    let cases = [
        (answering("/v2/", "503 Service Unavailable", "back soon"), "waiting", "back soon"),
        (answering("/v2/", "429 Too Many Requests", limited), "waiting", "slow down"),
        (answering("/token", "502 Bad Gateway", "<h1>no upstream</h1>"), "waiting", "no upstream"),
        (answering("/token", "401 Unauthorized", r#"{"details": "who?"}"#), "failed", "wants credentials"),
        (answering("/token", "403 Forbidden", ""), "failed", "wants credentials"),
        (answering("/token", "503 Service Unavailable", r#"{"message": "Unavailable"}"#), "waiting", "Unavailable"),
    ];
    for (index, (address, ..)) in cases.iter().enumerate() {
        cluster.run(&format!("run --detach --name {index} --image {address}/a -- echo")).success();
    }
    for (index, (_, state, cause)) in cases.into_iter().enumerate() {
        let job = settled(&cluster, &index.to_string(), cause);
        assert!(job["state"] == state && job.to_string().contains(cause), "{job}");
    }
}

#[test]
#[ignore = "needs tests/registry/install"]
fn a_job_waits_while_the_runtime_is_gone() {
    if !can_contain() {
        return;
    }
    let (registry, dir) = (Registry::open(), tempfile::tempdir().unwrap());
    let (image, runtime) = (registry.push_busybox("busybox:1", "one"), dir.path().join("runc"));
    fs::copy(installed("runc"), &runtime).unwrap();
    let cluster = Cluster::start(&[&format!("cpus:4 --container-runtime {}", runtime.display())]);
    fs::remove_file(&runtime).unwrap();
    cluster.run(&format!("run --detach --name waits --image {image} -- echo")).success();
    assert_eq!(settled(&cluster, "waits", "cannot run")["state"], "waiting");

    symlink(installed("runc"), &runtime).unwrap();
    assert_eq!(cluster.run("wait waits").code, Some(0));
}
