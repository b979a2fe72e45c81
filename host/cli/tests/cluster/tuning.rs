//! Changing the settings of the policies in force.

use apportion_core::PolicyKind::Placer;
use apportion_core_kit::rogue::rogue;
use rustix::process::Signal;
use serde_json::json;

use crate::fixture::Cluster;
use crate::misbehaving::swap_in;
use crate::process::wait_until;
use crate::swapping::history;

const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/released/components/1.0.0-allocator.wasm");

/// Starts a job that fits only if what another role is guaranteed may be lent.
fn borrow(cluster: &Cluster) {
    cluster.run("quota set owner --guarantee cpus:2").success();
    cluster.run("run --name borrower --role other --cpus 1 --detach -- true").success();
    wait_until("a reason", || cluster.list("jobs")[0]["waiting_reason"].to_string().contains("guarantee"));
}

#[test]
fn a_running_policy_takes_a_setting_and_acts_on_it() {
    let cluster = Cluster::start(&["cpus:2;mem:1024"]);
    borrow(&cluster);
    assert_eq!(cluster.json("policy set allocator lend=true")["restarted"], false);
    cluster.run("wait borrower").success();
    assert_eq!(cluster.policy("allocator")["faults"], 0);
    cluster.audit();
}

#[test]
fn a_component_that_cannot_be_tuned_is_started_again() {
    let cluster = Cluster::start(&["cpus:2;mem:1024"]);
    cluster.run(&format!("policy swap allocator {RELEASED}")).success();
    borrow(&cluster);
    assert!(cluster.run("policy set allocator lend=true").success().contains("started again from the ledger"));
    cluster.run("wait borrower").success();
    assert!(cluster.run("policy set allocator lend=true").success().ends_with("already.\n"));
}

#[test]
fn settings_add_up_outlast_a_crash_and_are_no_step_for_a_rollback() {
    let mut cluster = Cluster::start(&[]);
    cluster.run("policy set reclaimer idle=5s").success();
    cluster.run("policy swap reclaimer preempt --set idle=off").success();
    cluster.run("policy set reclaimer grace=1s").success();
    cluster.run("policy set allocator lend=true patience=5m").success();
    cluster.run("policy set allocator gather=false --reset lend").success();
    cluster.master.stop(Signal::KILL);
    cluster.restart_master();
    assert_eq!(cluster.policy("reclaimer")["settings"], json!({"idle": "off", "grace": "1s"}));
    assert_eq!(cluster.policy("allocator")["settings"], json!({"patience": "5m", "gather": false}));

    cluster.run("policy rollback allocator").assert_error("there is no earlier allocator");
    assert_eq!(cluster.json("policy rollback reclaimer")["policy"]["settings"], json!({"idle": "5s"}));
    assert_eq!(history(&cluster)[..3], ["set limits", "swap preempt", "set preempt"]);
}

#[test]
fn a_refusal_says_why_and_changes_nothing() {
    let cluster = Cluster::start(&[]);
    for (line, cause) in [
        ("lend=true patience=soon", "it refused its settings: patience"),
        ("lent=true", "unknown field"),
        ("--reset lent", "drf has no setting \"lent\""),
        ("lend=true --reset lend", "both set and reset"),
    ] {
        cluster.run(&format!("policy set allocator {line}")).assert_error(cause);
    }
    assert_eq!((&cluster.policy("allocator")["settings"], history(&cluster).len()), (&json!({}), 0));
}

#[test]
fn a_quarantine_goes_back_to_the_policy_before_and_its_warning_stays() {
    let cluster = Cluster::start(&["cpus:2;mem:1024"]);
    cluster.run("policy swap placer spread").success();
    swap_in(&cluster, rogue(Placer, "unreachable"));
    cluster.run("policy set placer any=1").success();
    cluster.run("run -- true").success();
    let placer = &cluster.json("policy set placer attribute=rack")["policy"];
    assert!(placer["warnings"].to_string().contains("quarantine"), "{placer}");
    assert_eq!(history(&cluster)[2..], ["set rogue", "quarantine spread", "set spread"]);
}
