//! From nothing to a policy that decides on a live master.

use apportion_client::Subscription;
use serde_json::Value;

use super::{Project, assert_passes};
use crate::fixture::{Cluster, LINGER, next_offers, next_rescind};
use crate::process::{apportion, wait_for};

fn make(kind: &str, lang: &str) -> (Project, String) {
    let project = Project::new(&format!("{lang}-{kind}"), kind, lang);
    project.test();
    let file = project.build();
    assert_passes(&file);
    (project, file)
}

fn swap_in(cluster: &Cluster, kind: &str, lang: &str, settings: &str) {
    let (_project, file) = make(kind, lang);
    cluster.run(&format!("policy swap {kind} {file} {settings}")).success();
    assert!(cluster.run("policy list").success().contains(&format!("{lang}-{kind}")));
}

fn task_of(cluster: &Cluster, job: &str) -> Option<Value> {
    cluster.json(&format!("tasks {job}"))["tasks"].get(0).cloned()
}

fn wait_for_task_of(cluster: &Cluster, job: &str) -> Value {
    wait_for("a task", || task_of(cluster, job))
}

/// The default would take the smallest agent, and the default setting the one with the most CPUs.
fn the_placer_finds_the_most_memory(lang: &str) {
    let cluster = Cluster::start(&["cpus:1;mem:128", "cpus:8;mem:512", "cpus:2;mem:4096"]);
    swap_in(&cluster, "placer", lang, "");
    assert_eq!(cluster.json("policy set placer resource=mem")["restarted"], false);
    cluster.run("run --name job --cpus 1 --mem 64 -- true").success();
    assert_eq!(wait_for_task_of(&cluster, "job")["hostname"], "agent-2");
    cluster.audit();
}

/// The default would serve them in order of arrival.
fn the_allocator_lets_a_short_job_pass(lang: &str) {
    let cluster = Cluster::start(&["cpus:1;mem:128"]);
    swap_in(&cluster, "allocator", lang, "");
    for (name, estimate) in [("first", "1s"), ("long", "1h"), ("short", "1m")] {
        let line = format!("run --detach --name {name} --estimate {estimate} --cpus 1 --mem 64 -- sh -c {LINGER}");
        cluster.run(&line).success();
    }
    wait_for_task_of(&cluster, "first");
    cluster.run("kill first").success();
    wait_for_task_of(&cluster, "short");
    assert_eq!(task_of(&cluster, "long"), None);
    cluster.audit();
}

/// The default would leave the offer, since nobody else waits.
async fn the_reclaimer_takes_back_an_old_offer(lang: &str, settings: &str) {
    let cluster = Cluster::start(&["cpus:1;mem:128"]);
    swap_in(&cluster, "reclaimer", lang, settings);
    let mut framework = cluster.subscribe(Subscription::new("idler")).await;
    next_offers(&mut framework).await;
    let (_, reason) = next_rescind(&mut framework).await;
    assert!(reason.contains("it went unanswered for too long"), "{reason}");
    cluster.audit();
}

/// The code blocks of a language in the tutorial.
fn tutorial(lang: &str) -> Vec<&'static str> {
    let blocks = include_str!("../../../../../docs/writing-a-policy.md").split("```").skip(1).step_by(2);
    blocks.filter_map(|block| block.strip_prefix(lang)?.strip_prefix('\n')).collect()
}

#[test]
#[ignore = "needs a WebAssembly toolchain"]
fn a_rust_placer() {
    the_placer_finds_the_most_memory("rust");
}

#[test]
#[ignore = "needs a WebAssembly toolchain"]
fn a_rust_allocator() {
    the_allocator_lets_a_short_job_pass("rust");
}

#[tokio::test]
#[ignore = "needs a WebAssembly toolchain"]
async fn a_rust_reclaimer() {
    the_reclaimer_takes_back_an_old_offer("rust", "--set max_age=1s").await;
}

#[test]
#[ignore = "needs Python"]
fn a_python_placer() {
    the_placer_finds_the_most_memory("python");
}

#[test]
#[ignore = "needs Python"]
fn a_python_allocator_in_the_long_run() {
    the_allocator_lets_a_short_job_pass("python");
}

#[tokio::test]
#[ignore = "needs Python"]
async fn a_python_reclaimer_in_the_long_run() {
    the_reclaimer_takes_back_an_old_offer("python", "--set max_age_s=1").await;
}

#[test]
#[ignore = "needs Node.js"]
fn a_javascript_placer() {
    the_placer_finds_the_most_memory("js");
}

#[test]
fn a_javascript_projects_interface_is_updated() {
    let project = Project::new("old", "placer", "js");
    project.write("wit/scoring.wit", "");
    project.run(apportion("plugin update .")).success();
    assert!(std::fs::read_to_string(project.dir.join("wit/scoring.wit")).unwrap().contains("world scorer"));
}

#[test]
#[ignore = "needs Node.js"]
fn a_javascript_build_checks_types() {
    let project = Project::new("mistyped", "placer", "js");
    let source = std::fs::read_to_string(project.dir.join("policy.js")).unwrap();
    project.write("policy.js", &source.replace("agent.free", "agent.spare"));
    let exit = project.run(apportion("plugin build . -o built.wasm"));
    assert!(exit.code == Some(1) && exit.stderr.contains("'spare' does not exist on type 'Agent'"), "{exit:?}");
}

#[test]
#[ignore = "needs a WebAssembly toolchain"]
fn the_tutorial_in_rust() {
    let project = Project::new("cheapest", "placer", "rust");
    project.write("src/lib.rs", &tutorial("rust").concat());
    let manifest = std::fs::read_to_string(project.dir.join("Cargo.toml")).unwrap();
    project.write("Cargo.toml", &manifest.replace("[package]", "[package]\nlicense = 'MIT-0'"));
    project.test();
    let file = project.build();
    assert_passes(&file);
    assert!(project.run(apportion(&format!("plugin inspect {file}"))).success().contains("MIT-0"));
}

#[test]
#[ignore = "needs Python"]
fn the_tutorial_in_python() {
    let (project, blocks) = (Project::new("cheapest", "placer", "python"), tutorial("python"));
    project.write("policy.py", blocks[0]);
    project.write("test_policy.py", blocks[1]);
    project.test();
    project.build();
}
