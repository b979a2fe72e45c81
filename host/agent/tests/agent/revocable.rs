use std::time::Duration;

use apportion_proto::convert::read_resources;
use apportion_proto::v1::TaskState;
use apportion_proto::v1::agent_call::Call;
use apportion_types::Operation::Reserve;
use apportion_types::Resources;

use crate::fixture::{Cluster, resources, text};
use crate::master::{Session, holding, shell};

trials![a_fixed_amount_is_in_every_report_and_is_not_kept, an_idle_task_lends_what_it_holds];

async fn a_fixed_amount_is_in_every_report_and_is_not_kept() {
    let mut cluster = Cluster::with(|options| options.revocable = Some("cpus:4".parse().unwrap())).await;
    assert_eq!(text(&cluster.report().total), "cpus:1;cpus[revocable]:4");
    let report = cluster.finish(Reserve(resources("cpus(web dynamic):1"))).await;
    assert_eq!(text(&report.total), "cpus(web dynamic):1;cpus[revocable]:4");
    let cluster = Cluster::start_in(cluster.stop().await.0, |_| {}).await;
    assert_eq!(text(&cluster.report().total), "cpus(web dynamic):1");
}

/// Waits for a report with another estimate, which each one must have.
async fn next_estimate(session: &mut Session, last: &Resources) -> Resources {
    loop {
        if let Call::Report(report) = session.call().await.unwrap() {
            let estimate = read_resources(&report.total).unwrap().filtered(|entry| entry.terms.revocable);
            assert_ne!(&estimate, last);
            return estimate;
        }
    }
}

async fn an_idle_task_lends_what_it_holds() {
    let mut cluster = Cluster::with(|options| {
        options.resources = Some(resources("cpus:8;mem:8192"));
        (options.revocable, options.revocable_interval) = ("measured".parse().ok(), Duration::from_millis(20));
    })
    .await;
    assert_eq!(text(&cluster.report().total), "cpus:8;mem:8192");
    cluster.session.start(holding("cpus[revocable]:4;mem:4096", shell("borrower", "exec sleep 100"))).await;
    cluster.session.start(holding("cpus:2;mem:1024", shell("idle", "exec sleep 100"))).await;

    let mut estimate = Resources::default();
    while estimate.checked_sub(&resources("cpus[revocable]:1.5;mem[revocable]:768")).is_none() {
        estimate = next_estimate(&mut cluster.session, &estimate).await;
        let most = resources("cpus[revocable]:1.8;mem[revocable]:921");
        assert!(most.checked_sub(&estimate).is_some(), "{estimate}");
    }
    cluster.session.kill("idle");
    while !estimate.is_empty() {
        estimate = next_estimate(&mut cluster.session, &estimate).await;
    }
    let registration = cluster.reconnect().await;
    let borrower = &registration.tasks[0];
    assert_eq!(borrower.state(), TaskState::Running, "{borrower:?}");
}
