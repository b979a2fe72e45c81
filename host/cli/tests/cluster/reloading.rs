//! SIGHUP, and a config file that is edited while its master runs.

use std::fs;

use apportion_client::Subscription;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::fixture::{Cluster, log_of, next_offers, next_rescind};
use crate::process::wait_for;

/// Returns the line that the master logs about it.
fn reload(cluster: &mut Cluster, config: &str) -> Value {
    let outcomes = |cluster: &Cluster| {
        let lines = log_of(&cluster.master).into_iter();
        Vec::from_iter(lines.filter(|line| line["message"].as_str().is_some_and(|it| it.ends_with("reloaded"))))
    };
    let earlier = outcomes(cluster).len();
    fs::write(cluster.dir.path().join("config.toml"), config).unwrap();
    cluster.master.signal(Signal::HUP);
    wait_for("the reload", || outcomes(cluster).into_iter().nth(earlier))
}

fn settings(cluster: &Cluster) -> Value {
    let role = cluster.role("eng");
    json!([role["weight"], role["limit"]["cpus"]])
}

#[test]
fn only_what_was_edited_overrides_an_operator_now_and_after_a_restart() {
    let mut cluster = Cluster::with_config("roles.eng.limit = 'cpus:8'\nroles.old.weight = 5", &[]);
    cluster.run("quota set eng --limit cpus:6").success();
    let outcome = reload(&mut cluster, "roles.eng = { limit = 'cpus:8', weight = 2 }\njobs.max_per_user = 1");
    assert_eq!(outcome["edited"], "jobs.max_per_user, roles.eng, roles.old");
    assert_eq!((settings(&cluster), cluster.find("roles", "old")), (json!([2.0, 6]), None));
    cluster.run("run --detach -- true").success();
    cluster.run("run --detach -- true").assert_error("the limit is 1");

    cluster.run("weight set eng 3").success();
    cluster.master.stop(Signal::KILL);
    cluster.restart_master();
    assert_eq!(settings(&cluster), json!([3.0, 6]));
}

#[test]
fn one_edit_that_cannot_be_applied_keeps_all_the_others_out() {
    let mut cluster = Cluster::with_config("roles.eng.weight = 2", &[]);
    cluster.run("quota set ml --limit cpus:1").success();
    let valid = "roles.eng = { limit = 'cpus:8', weight = 4 }\njobs.max_per_user = 0\n";
    for (edit, cause) in [
        ("agents.timeout = 'soon'", "config.toml:3: "),
        (
            "placer.policy = 'spread'\noffers.minimum = []",
            "it takes a restart to change offers.minimum, placer.policy;",
        ),
        ("roles.ml.guarantee = 'cpus:2'", "with the quota that operators have set"),
    ] {
        let outcome = reload(&mut cluster, &format!("{valid}{edit}"));
        assert!(outcome["cause"].as_str().is_some_and(|it| it.contains(cause)), "{outcome}");
        assert_eq!(settings(&cluster), json!([2.0, null]));
        cluster.run("run --detach -- true").success();
    }
    assert_eq!(reload(&mut cluster, valid)["message"], "reloaded");
    assert_eq!(settings(&cluster), json!([4.0, 8]));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_new_timeout_holds_for_the_offers_that_are_out() {
    let mut cluster = Cluster::start(&["cpus:1"]);
    let mut framework = cluster.subscribe(Subscription::new("f")).await;
    let offer = next_offers(&mut framework).await.remove(0);
    reload(&mut cluster, "offers.timeout = '200ms'");
    assert_eq!(next_rescind(&mut framework).await.0, offer.id);
    cluster.audit();
}

#[test]
fn a_config_that_is_no_regular_file_is_not_taken_for_an_empty_one() {
    let mut cluster = Cluster::with_config("roles.eng.weight = 2", &[]);
    let path = cluster.dir.path().join("config.toml");
    fs::remove_file(&path).and_then(|()| std::os::unix::fs::symlink("/dev/null", &path)).unwrap();
    let outcome = reload(&mut cluster, "");
    assert!(outcome["cause"].as_str().is_some_and(|it| it.contains("not a regular file")), "{outcome}");
    assert_eq!(settings(&cluster), json!([2.0, null]));
}

#[test]
fn an_agent_outlives_sighup() {
    let mut cluster = Cluster::start(&["cpus:1"]);
    cluster.agents[0].signal(Signal::HUP);
    cluster.agents[0].wait_for("a warning", |agent| agent.stderr().contains("SIGHUP ignored").then_some(()));
    assert_eq!(cluster.run("run -- echo hello").success(), "hello\n");
}
