//! Changing the attributes of a running agent.

use apportion_client::Subscription;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::fixture::{Cluster, next_offers};

const AGENT: &str = "cpus:2;mem:1024 --attributes rack:r1;ssd:yes";

fn attributes(cluster: &Cluster) -> Value {
    cluster.list("agents")[0]["attributes"].clone()
}

#[test]
fn a_job_that_waits_for_an_attribute_starts_once_it_is_set() {
    let cluster = Cluster::start(&[AGENT]);
    cluster.run("run --name picky --constraint rack=r2 --detach -- true").success();
    assert!(cluster.run("explain picky").success().contains("rack=r2"));
    let said = cluster.run("attribute set agent-0 rack=r2 price=-0.5").success();
    assert!(said.lines().any(|line| line.contains("r2") && line.ends_with("set by an operator")), "{said}");
    cluster.run("wait picky").success();
    assert_eq!(cluster.logged("attributes changed")[0]["attributes"], "ssd:yes;price:-0.5;rack:r2");
    cluster.audit();
}

#[tokio::test]
async fn a_framework_is_offered_the_agent_afresh() {
    let cluster = Cluster::start(&[AGENT]);
    let mut framework = cluster.subscribe(Subscription::new("f")).await;
    assert_eq!(next_offers(&mut framework).await[0].attributes.get("rack"), Some("r1"));
    cluster.run("attribute set agent-0 rack=r2").success();
    assert_eq!(next_offers(&mut framework).await[0].attributes.get("rack"), Some("r2"));
}

#[test]
fn changes_outlast_a_stop_of_the_agent_and_a_crash_of_the_master() {
    let mut cluster = Cluster::start(&[AGENT]);
    cluster.run("attribute set agent-0 rack=r2").success();
    let agent = &cluster.json("attribute unset agent-0 ssd")["agent"];
    assert_eq!(agent["attribute_overrides"], json!({"rack": "r2", "ssd": null}));

    cluster.agents[0].stop(Signal::INT);
    cluster.master.stop(Signal::KILL);
    cluster.restart_master();
    cluster.agents[0] = cluster.start_agent(0, AGENT);
    cluster.wait_for_agent("connected", true);
    assert_eq!(attributes(&cluster), json!({"rack": "r2"}));

    cluster.run("attribute reset agent-0 ssd").success();
    let listed = cluster.json("attribute list agent-0")["attributes"].clone();
    let listed = listed.as_array().unwrap().iter().map(|it| json!([it["name"], it["value"], it["overridden"]]));
    assert_eq!(Value::from_iter(listed), json!([["rack", "r2", true], ["ssd", "yes", false]]));
}

#[test]
fn a_refusal_says_why_and_changes_nothing() {
    let cluster = Cluster::start(&[AGENT]);
    for (line, cause) in [
        ("set agent-9 a=1", "no agent has the id or host name"),
        ("list agent-9", "no agent has the id or host name"),
        ("set agent-0 a=1 a=2", "\"a\" is named twice"),
        ("set agent-0 a=1 b=", "the value is empty"),
        ("set agent-0 a:b=1", "contains ':'"),
    ] {
        cluster.run(&format!("attribute {line}")).assert_error(cause);
    }
    assert_eq!(attributes(&cluster), json!({"rack": "r1", "ssd": "yes"}));
}
