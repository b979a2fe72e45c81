//! A store that is large, or filling up.

use std::fs;

use tempfile::TempDir;

use crate::fixture::{Cluster, address_of};
use crate::metrics::scrape;
use crate::process::{Exit, Process, apportion, wait_until, with_mount};

fn cluster_of(mut master: Process, dir: TempDir) -> Cluster {
    let cluster = Cluster { agents: Vec::new(), address: address_of(&mut master), master, dir };
    cluster.write("data", vec![b'x'; 400_000]);
    wait_for_leader(&cluster);
    cluster
}

fn wait_for_leader(cluster: &Cluster) {
    wait_until("a leader", || cluster.run("status").code == Some(0));
}

fn submit(cluster: &Cluster) -> Exit {
    cluster.run_at_home("run --detach --input data -- true")
}

fn warnings(cluster: &Cluster) -> String {
    cluster.json("status")["store_warnings"].to_string()
}

/// Submits jobs that wait until they are steadily refused, and then kills them.
fn fill_and_empty(cluster: &Cluster) {
    assert_eq!(submit(cluster).code, Some(0));
    let mut refusals = 0;
    wait_until("the store to fill", || {
        let exit = submit(cluster);
        refusals = if exit.code == Some(0) { 0 } else { refusals + 1 };
        if refusals > 0 {
            exit.assert_error("the master's store is nearly full");
        }
        refusals == 20
    });
    wait_until("a warning", || cluster.run("status").success().contains("new jobs are refused from 80%"));
    let metrics = scrape(cluster);
    assert!(metrics.get("store_used_bytes") > metrics.get("store_capacity_bytes") / 2.0);

    wait_until("the store to refuse jobs", || submit(cluster).code != Some(0));
    cluster.run("kill --yes --state waiting").success();
    wait_until("the store to take jobs again", || submit(cluster).code == Some(0));
    assert_eq!(scrape(cluster).get("store_write_failures_total"), 0.0);
    cluster.audit();
}

#[test]
fn waiting_jobs_leave_room_on_the_disk_to_kill_them() {
    let dir = TempDir::new().unwrap();
    let work_dir = dir.path().join("master");
    fs::create_dir(&work_dir).unwrap();
    let master = apportion(&format!("master --listen 127.0.0.1:0 --log-format json --work-dir {}", work_dir.display()));
    let Some(mut master) = with_mount(&format!("-t tmpfs -o size=16m none {}", work_dir.display()), &master) else {
        return;
    };
    fill_and_empty(&cluster_of(Process::spawn(&mut master), dir));
}

mod etcd {
    use apportion_process_kit::etcd::EtcdServer;
    use apportion_store::{Etcd, EtcdOptions, Snapshot};

    use super::*;
    use crate::ensemble::{flags, start_master};
    use crate::fixture::http;
    use crate::process::run_in;

    const SMALL: &str = "--quota-backend-bytes 48000000";

    fn start(etcd: &EtcdServer, more_flags: &str) -> Cluster {
        let (dir, flags) = (TempDir::new().unwrap(), format!("{} --etcd-history 1s {more_flags}", flags(etcd)));
        cluster_of(start_master(&dir.path().join("master"), "127.0.0.1:0", &flags), dir)
    }

    fn credentials(etcd: &EtcdServer) -> String {
        fs::write(etcd.file("credentials"), "master:se:cret").unwrap();
        format!("--etcd-credentials {}", etcd.file("credentials").display())
    }

    fn metric(etcd: &EtcdServer, name: &str) -> f64 {
        let metrics = http(&etcd.address().to_string(), "GET /metrics");
        metrics.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
    }

    /// This is the set-up of the manual.
    #[test]
    #[ignore = "needs etcd"]
    fn waiting_jobs_leave_room_to_kill_them_under_a_user_who_has_only_the_prefix() {
        let etcd = EtcdServer::with_flags(&format!("{SMALL} --auto-compaction-retention=1s"));
        etcd.enable_auth();
        let cluster = start(&etcd, &format!("{} --etcd-compaction never --etcd-lease 60s", credentials(&etcd)));
        fill_and_empty(&cluster);
    }

    #[test]
    #[ignore = "needs etcd"]
    fn a_full_etcd_is_emptied_under_a_higher_quota() {
        let mut etcd = EtcdServer::with_flags("");
        let cluster = start(&etcd, "");
        (0..12).for_each(|_| drop(submit(&cluster).success()));
        etcd.restart_with("--quota-backend-bytes 4000000");
        wait_until("etcd to be full", || cluster.run("weight set a 2").stderr.contains("raise etcd's --quota"));
        wait_until("status to say so", || cluster.run("status").stdout.contains("it is full"));

        etcd.restart_with(SMALL);
        etcd.ctl("alarm disarm");
        wait_until("the jobs to be killed", || cluster.run("kill --yes --state waiting").code == Some(0));
        wait_for_leader(&cluster);
        assert_eq!(cluster.json("status")["live_jobs"], 0);
    }

    #[test]
    #[ignore = "needs etcd"]
    fn authentication_is_turned_on_under_a_leader_which_then_warns_of_its_history() {
        let etcd = EtcdServer::start(1);
        let cluster = start(&etcd, &format!("{} --etcd-lease 60s", credentials(&etcd)));
        let epoch = cluster.json("status")["epoch"].clone();
        etcd.enable_auth();
        submit(&cluster).success();
        assert_eq!(cluster.json("status")["epoch"], epoch);
        wait_until("a warning", || warnings(&cluster).contains("--auto-compaction-retention"));
    }

    #[test]
    #[ignore = "needs etcd"]
    fn a_user_who_may_not_compact_is_told_what_that_takes() {
        let etcd = EtcdServer::start(1);
        etcd.enable_auth();
        if etcd.try_ctl("--user master:se:cret compact 1").status.success() {
            return eprintln!("skipped: this release of etcd lets any user compact");
        }
        let cluster = start(&etcd, &format!("{} --etcd-compaction always", credentials(&etcd)));
        wait_until("a warning", || warnings(&cluster).contains("takes etcd's root role"));
    }

    #[tokio::test]
    #[ignore = "needs etcd"]
    async fn reading_takes_no_more_requests_as_the_store_grows() {
        let (etcd, dir) = (EtcdServer::start(1), TempDir::new().unwrap());
        let contents = (0..30_000).map(|key| (key.to_string(), vec![1])).collect();
        let options = EtcdOptions { lease: crate::process::PATIENCE, ..EtcdOptions::new(etcd.urls()) };
        Etcd::new(&options).unwrap().restore(Snapshot { epoch: 1, contents }, false).await.unwrap();
        let before = metric(&etcd, "etcd_mvcc_range_total");
        assert!(run_in(&dir, &format!("backup file {}", flags(&etcd))).success().contains("30000 records"));
        let requests = metric(&etcd, "etcd_mvcc_range_total") - before;
        assert!(requests <= 20.0, "{requests}");
    }
}
