//! Inputs, outputs and lists that are far larger than usual.

use std::fs;
use std::process::Command;

use apportion_proto::v1;
use serde_json::Value;
use tempfile::TempDir;
use tonic::Code;

use crate::fixture::{Cluster, address_of};
use crate::process::{Process, apportion};

/// Starts the binary in `dir`, with the `ulimit` that these flags set.
fn spawn_limited(limit: &str, dir: &TempDir, line: &str) -> Process {
    let (binary, mut shell) = (apportion(line), Command::new("sh"));
    shell.args(["-c", &format!(r#"ulimit {limit} && exec "$0" "$@""#)]).arg(binary.get_program());
    Process::spawn(shell.args(binary.get_args()).current_dir(dir))
}

#[test]
fn a_file_without_end_is_soon_refused() {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("empty"), "").unwrap();
    let too_large = "it is larger than 32 MiB";
    for (line, cause) in [
        ("restore /dev/zero --check", "it was not written by `apportion backup`"),
        ("config check /dev/zero", too_large),
        ("config check empty --principals /dev/zero", too_large),
        ("config check empty --tls-cert /dev/zero --tls-key empty", too_large),
        ("principal add ann --kind agent --principals /dev/zero", too_large),
        ("status --master 127.0.0.1:1 --tls-ca /dev/zero", too_large),
        ("agent --master 127.0.0.1:1 --work-dir agent --resources file:///dev/zero", too_large),
        ("backup copy --etcd http://127.0.0.1:1 --etcd-credentials /dev/zero", too_large),
        ("master --listen 127.0.0.1:0 --work-dir master --kubernetes --kubeconfig /dev/zero", too_large),
    ] {
        let exit = spawn_limited("-v 2000000", &dir, line).wait();
        assert!(exit.code != Some(0) && exit.stderr.contains(cause), "{line}: {exit:?}");
    }
}

#[test]
fn a_master_with_little_address_space_runs_jobs_and_swaps_policies() {
    let dir = TempDir::new().unwrap();
    let mut master = spawn_limited("-v 8000000", &dir, "master --listen 127.0.0.1:0 --work-dir m --log-format json");
    let cluster = Cluster { agents: Vec::new(), address: address_of(&mut master), master, dir };
    let _agent = cluster.start_agent(0, "cpus:1");
    cluster.run("policy swap placer spread").success();
    assert_eq!(cluster.run("run -- echo hello").success(), "hello\n");
    assert!(cluster.logged("policy failed").is_empty());
}

#[test]
fn logs_as_json_can_be_larger_than_the_commands_memory() {
    const LINES: usize = 400_000;
    let cluster = Cluster::start(&["cpus:1"]);
    let line = "€".repeat(33);
    let script = format!("yes {line} | head -n {LINES} | tee -a stderr");
    cluster.run(&format!("run --detach --name loud -- sh -c {script}")).success();
    cluster.run("wait loud").success();
    let logs = format!("logs loud --json --master {}", cluster.address);
    let report: Value = serde_json::from_str(&spawn_limited("-d 60000", &cluster.dir, &logs).wait().success()).unwrap();
    let (log, expected) = (&report["logs"][0], format!("{line}\n").repeat(LINES));
    assert!(log["stdout"] == expected && log["stderr"] == expected && log["error"].is_null());
}

fn waiting_job(constraints: Vec<String>, argument: &str) -> v1::SubmitJobRequest {
    v1::SubmitJobRequest {
        demand: Some(v1::Demand { size: [("cpus".into(), 1.0)].into(), count: 1, constraints, ..Default::default() }),
        command: Some(v1::Command { argv: vec!["echo".into(), argument.into()], ..Default::default() }),
        ..Default::default()
    }
}

#[tokio::test]
async fn a_constraint_may_name_thousands_of_hosts_but_not_megabytes_of_them() {
    let cluster = Cluster::start(&[]);
    let on_any_of = |hosts: usize| {
        let names = Vec::from_iter((0..hosts).map(|index| format!("node-{index}")));
        waiting_job(vec![format!("hostname={}", names.join(","))], "")
    };
    cluster.operator().await.submit_job(on_any_of(10_000)).await.unwrap();
    let refusal = cluster.operator().await.submit_job(on_any_of(250_000)).await.map(drop).unwrap_err();
    assert!(refusal.message().contains("longer than 128 KiB"), "{refusal}");
}

#[tokio::test]
async fn jobs_that_pass_what_a_stock_client_takes_come_in_pages() {
    let cluster = Cluster::start(&[]);
    let (mut operator, mut submitted) = (cluster.operator().await, Vec::new());
    for _ in 0..70 {
        let job = operator.submit_job(waiting_job(Vec::new(), &"x".repeat(100_000))).await.unwrap();
        submitted.push(job.into_inner().id);
    }
    let whole = operator.list_jobs(v1::ListJobsRequest::default()).await.map(drop);
    assert_eq!(whole.unwrap_err().code(), Code::OutOfRange);

    let (mut request, mut pages) = (v1::ListJobsRequest { page_size: 1000, ..Default::default() }, Vec::new());
    while pages.is_empty() || !request.page_token.is_empty() {
        let page = operator.list_jobs(request.clone()).await.unwrap().into_inner();
        pages.push(Vec::from_iter(page.jobs.into_iter().map(|job| job.id)));
        request.page_token = page.next_page_token;
    }
    assert_eq!((pages.len(), &pages.concat()), (3, &submitted));
    assert!(cluster.list("jobs").iter().map(|job| &job["id"]).eq(&submitted));

    let page_token = operator.list_jobs(request.clone()).await.unwrap().into_inner().next_page_token;
    let of_another_list = operator.list_agents(v1::ListAgentsRequest { page_token, ..Default::default() }).await;
    assert_eq!(of_another_list.map(drop).unwrap_err().code(), Code::InvalidArgument);
    request.page_token = "page 2".into();
    assert_eq!(operator.list_jobs(request).await.map(drop).unwrap_err().code(), Code::InvalidArgument);
}
