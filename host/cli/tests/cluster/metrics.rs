//! `/metrics` on master and agent. A full disk is in `bad_stores`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use apportion_client::{Filter, Subscription};
use apportion_core::PolicyKind::{Allocator, Placer};
use apportion_core_kit::rogue::{Rogue, rogue};
use apportion_types::TaskState;
use rustix::process::Signal;

use crate::fixture::{Cluster, LINGER, http, launch, next_offers, next_rescind, next_update, task};
use crate::misbehaving::swap_in;
use crate::process::{PATIENCE, wait_for, wait_until};

const MIB: f64 = 1_048_576.0;

pub(crate) struct Metrics(String);

impl Metrics {
    fn of(address: &str) -> Self {
        let answer = http(address, "GET /metrics");
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        assert!(head.starts_with("HTTP/1.1 200") && head.contains("text/plain; version=0.0.4"), "{answer}");
        Self(body.to_owned())
    }

    /// Each series, without `apportion_` and without quotes.
    fn series(&self) -> BTreeMap<String, f64> {
        let mut all = BTreeMap::new();
        for (series, value) in self.0.lines().filter_map(|line| line.strip_prefix("apportion_")?.rsplit_once(' ')) {
            assert_eq!(all.insert(series.replace('"', ""), value.parse().unwrap()), None, "{series} comes twice");
        }
        all
    }

    #[track_caller]
    pub(crate) fn get(&self, series: &str) -> f64 {
        *self.series().get(series).unwrap_or_else(|| panic!("there is no {series} in\n{}", self.0))
    }

    fn misses<'a>(&self, expected: &[(&'a str, f64)]) -> Vec<(&'a str, Option<f64>)> {
        let all = self.series();
        let missed = expected.iter().filter(|(series, value)| all.get(*series) != Some(value));
        missed.map(|&(series, _)| (series, all.get(series).copied())).collect()
    }

    #[track_caller]
    pub(crate) fn expect(&self, expected: &[(&str, f64)]) {
        assert_eq!(self.misses(expected), []);
    }

    /// The type of each metric, and the names of its labels.
    fn families(&self) -> BTreeMap<String, (String, BTreeSet<String>)> {
        let mut families = BTreeMap::new();
        for family in self.0.split("# TYPE ").skip(1) {
            let mut lines = family.lines();
            let (name, kind) = lines.next().unwrap().split_once(' ').unwrap();
            let labels = lines.filter_map(|line| line.split_once('{')).flat_map(|(_, labels)| labels.split(','));
            let labels = labels.map(|label| label.split_once('=').unwrap().0.to_owned()).filter(|name| name != "le");
            families.insert(name.to_owned(), (kind.to_owned(), labels.collect()));
        }
        families
    }
}

/// Waits until one scrape has all of these values.
#[track_caller]
fn await_values(address: &str, expected: &[(&str, f64)]) -> Metrics {
    let deadline = Instant::now() + PATIENCE / 2;
    let is_over = |it: &Metrics| it.misses(expected).is_empty() || Instant::now() > deadline;
    let metrics = wait_for("the metrics", || Some(Metrics::of(address)).filter(is_over));
    metrics.expect(expected);
    metrics
}

pub(crate) fn scrape(cluster: &Cluster) -> Metrics {
    Metrics::of(&cluster.address)
}

fn agent_address(cluster: &Cluster) -> String {
    cluster.list("agents")[0]["address"].as_str().unwrap().to_owned()
}

fn words_of(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').filter(|word| !word.is_empty())
}

#[test]
fn the_docs_and_the_alert_rules_name_what_is_served() {
    let cluster = Cluster::with_config("roles.r = { guarantee = 'cpus:1', limit = 'cpus:1' }", &["cpus:1", "cpus:1"]);
    cluster.break_sandboxes(1);
    cluster.run("run --detach --constraint hostname=agent-1 -- true").success();
    wait_until("an agent to be unhealthy", || cluster.json("status")["unhealthy_agents"] == 1);
    let mut served = scrape(&cluster).families();
    served.extend(Metrics::of(&agent_address(&cluster)).families());

    let docs = include_str!("../../../../docs/metrics.md");
    let rows = docs.lines().filter(|line| line.starts_with("| `apportion_")).map(|row| {
        let cells: Vec<_> = row.split('|').map(|cell| cell.trim().trim_matches('`')).collect();
        (cells[1].to_owned(), (cells[2].to_owned(), words_of(cells[3]).map(str::to_owned).collect()))
    });
    assert_eq!(BTreeMap::from_iter(rows), served);

    let rules = include_str!("../../../../docs/alerts.yml");
    let named = Vec::from_iter(words_of(rules).chain(words_of(docs)).filter(|word| word.starts_with("apportion_")));
    assert!(named.len() > served.len() + 10);
    for name in named {
        let histogram = name.strip_suffix("_bucket").and_then(|name| served.get(name));
        assert!(served.contains_key(name) || histogram.is_some_and(|it| it.0 == "histogram"), "{name} is not served");
    }
}

#[test]
fn tasks_and_resources_are_counted_alike_by_master_and_agent() {
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
    let config = "roles.'eng/web' = { weight = 2, limit = 'cpus:1' }\nroles.prod.guarantee = 'cpus:1;mem:8'";
    let (before, mut cluster) = (now().floor(), Cluster::with_config(config, &["cpus:4;mem:1024"]));
    cluster.run("run -- true").success();
    assert_eq!(cluster.run("run -- false").code, Some(1));
    assert_ne!(cluster.run("run -- /no/such/program").code, Some(0));
    cluster.run(&format!("run --detach --role eng/web --count 3 --cpus 1 --mem 64 -- sh -c {LINGER}")).success();

    let master = await_values(&cluster.address, &[("tasks{state=running}", 1.0), ("jobs", 1.0)]);
    master.expect(&[
        (concat!("build_info{version=", env!("CARGO_PKG_VERSION"), "}"), 1.0),
        ("master_leading", 1.0),
        ("master_terms_total", 1.0),
        ("agents{state=active,connected=true}", 1.0),
        ("tasks{state=staging}", 0.0),
        ("tasks_launched_total", 4.0),
        ("tasks_ended_total{state=finished}", 1.0),
        ("tasks_ended_total{state=failed}", 2.0),
        ("waiting_tasks", 2.0),
        ("resource_capacity{resource=cpus}", 4.0),
        ("resource_capacity{resource=mem}", 1024.0 * MIB),
        ("resource_allocated{resource=mem,state=used}", 64.0 * MIB),
        ("resource_waiting{resource=mem}", 128.0 * MIB),
        ("role_weight{role=eng/web}", 2.0),
        ("role_share_ratio{role=eng}", 0.25),
        ("role_waiting_tasks{role=eng}", 2.0),
        ("role_resource_allocated{role=eng,resource=cpus,state=used}", 1.0),
        ("role_resource_consumed{role=eng/web,resource=cpus}", 1.0),
        ("role_resource_waiting{role=eng,resource=cpus}", 2.0),
        ("role_resource_waiting{role=prod,resource=cpus}", 0.0),
        ("role_resource_limit{role=eng/web,resource=cpus}", 1.0),
        ("role_resource_guarantee{role=prod,resource=cpus}", 1.0),
        ("role_resource_owed{role=prod,resource=mem}", 8.0 * MIB),
        ("store_write_failures_total", 0.0),
    ]);
    assert!(!master.series().contains_key("role_resource_limit{role=eng/web,resource=mem}"));
    assert!((before..now()).contains(&master.get("start_time_seconds")));
    for histogram in ["round", "store_write"] {
        let [count, sum] = ["count", "sum"].map(|part| master.get(&format!("{histogram}_duration_seconds_{part}")));
        assert!(count >= 4.0 && sum > 0.0 && sum < now() - before, "{count} of {histogram} took {sum}");
        master.expect(&[(&format!("{histogram}_duration_seconds_bucket{{le=+Inf}}"), count)]);
    }
    assert!(http(&cluster.address, "GET /metrics/snapshot").contains(r#""master/tasks_failed":2"#));

    let address = agent_address(&cluster);
    let agent = await_values(&address, &[("agent_unacknowledged_updates", 0.0)]);
    agent.expect(&[
        ("agent_connected", 1.0),
        ("agent_tasks{state=running}", 1.0),
        ("agent_tasks_ended_total{state=finished}", 1.0),
        ("agent_tasks_ended_total{state=failed}", 2.0),
        ("agent_launch_failures_total", 1.0),
        ("agent_resource_capacity{resource=cpus}", 4.0),
        ("agent_resource_used{resource=mem}", 64.0 * MIB),
    ]);
    let disk = rustix::fs::statvfs(cluster.dir.path()).unwrap();
    let [size, free] = ["size", "available"].map(|it| agent.get(&format!("agent_sandbox_disk_{it}_bytes")));
    assert!(MIB < free && free < size && size <= (disk.f_blocks * disk.f_frsize) as f64, "{free} of {size}");

    cluster.run("run --detach --role prod --cpus 0.25 --mem 16 -- sleep 600").success();
    let owed =
        [("role_resource_owed{role=prod,resource=cpus}", 0.75), ("role_resource_owed{role=prod,resource=mem}", 0.0)];
    await_values(&cluster.address, &[owed[0], owed[1], ("tasks{state=running}", 2.0)]);
    cluster.master.stop(Signal::KILL);
    await_values(&address, &[("agent_connected", 0.0)]);
    cluster.restart_master();
    await_values(&cluster.address, &[("agents{state=active,connected=true}", 1.0)])
        .expect(&[("tasks{state=running}", 2.0), ("tasks_launched_total", 0.0)]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn offers_are_counted_by_how_they_end() {
    let mut cluster = Cluster::start(&["cpus:2"]);
    let mut framework = cluster.subscribe(Subscription::new("f").role("r".parse().unwrap())).await;
    let declined = next_offers(&mut framework).await;
    scrape(&cluster).expect(&[
        ("offers", 1.0),
        ("frameworks{connected=true}", 1.0),
        ("frameworks{connected=false}", 0.0),
        ("resource_allocated{resource=cpus,state=offered}", 2.0),
        ("role_resource_allocated{role=r,resource=cpus,state=offered}", 2.0),
    ]);
    for _ in 0..2 {
        framework.decline(declined.clone(), Filter::NONE).await.unwrap();
    }
    launch(&mut framework, task("t", LINGER)).await;
    await_values(&agent_address(&cluster), &[("agent_unacknowledged_updates", 1.0)]);
    await_values(&cluster.address, &[("offers_made_total", 3.0)]);
    cluster.run("quota set r --limit cpus:1").success();
    cluster.run("quota remove r").success();
    await_values(&cluster.address, &[("offers_made_total", 4.0)]);
    cluster.agents[0].stop(Signal::KILL);

    await_values(&cluster.address, &[("agents{state=active,connected=false}", 1.0)]).expect(&[
        ("offers", 0.0),
        ("unknown_offers_total", 1.0),
        ("offers_ended_total{outcome=declined}", 1.0),
        ("offers_ended_total{outcome=accepted}", 1.0),
        ("offers_ended_total{outcome=rescinded}", 2.0),
        ("offers_rescinded_total{cause=limit}", 1.0),
        ("offers_rescinded_total{cause=agent_lost}", 1.0),
    ]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_offer_that_expires_and_an_agent_that_stays_away_are_counted() {
    let mut cluster = Cluster::with_config("offers.timeout = '1s'\nagents.timeout = '1s'", &["cpus:2"]);
    let mut framework = cluster.subscribe(Subscription::new("f")).await;
    next_rescind(&mut framework).await;
    let metrics = scrape(&cluster);
    assert!(metrics.get("offers_ended_total{outcome=expired}") >= 1.0);
    metrics.expect(&[("offers_ended_total{outcome=rescinded}", 0.0)]);

    // An offer may expire on its way here.
    for attempt in 0..100 {
        let offers = next_offers(&mut framework).await;
        framework.accept(offers, [task(&format!("t{attempt}"), LINGER)], Filter::NONE).await.unwrap();
        if next_update(&mut framework).await.state == TaskState::Running {
            break;
        }
    }
    cluster.agents[0].stop(Signal::KILL);
    await_values(&cluster.address, &[("agents{state=unreachable,connected=false}", 1.0)])
        .expect(&[("tasks{state=unreachable}", 1.0), ("tasks{state=running}", 0.0)]);
}

#[test]
fn a_preemption_is_counted_once() {
    let config = "reclaimer = { policy = 'preempt', settings.grace = '50ms' }\nallocator.settings.lend = true\n\
                  roles.prod.guarantee = 'cpus:1'\npreemption.allow = true";
    let cluster = Cluster::with_config(config, &["cpus:1"]);
    cluster.first_line(&cluster.run(&format!("run --detach --role batch -- sh -c {LINGER}")).success());
    cluster.run("run --role prod -- true").success();
    await_values(&cluster.address, &[("tasks_launched_total", 3.0)])
        .expect(&[("tasks_preempted_total", 1.0), ("tasks_ended_total{state=killed}", 1.0)]);
}

#[test]
fn faults_outlast_the_policy_that_had_them() {
    let cluster = Cluster::with_config("watchdog = { faults = 2, stall_time = '200ms' }", &["cpus:1"]);
    swap_in(&cluster, rogue(Placer, "unreachable"));
    cluster.run("run -- true").success();
    let (metrics, placer) = (scrape(&cluster), cluster.policy("placer"));
    let [version, digest] = ["version", "digest"].map(|field| placer[field].as_str().unwrap());
    metrics.expect(&[
        ("policy_changes_total{kind=placer,action=swap}", 1.0),
        ("policy_changes_total{kind=placer,action=quarantine}", 1.0),
        ("policy_faults_total{kind=allocator}", 0.0),
        ("policy_faults_total{kind=placer}", cluster.logged("policy failed").len() as f64),
        ("policy_quarantined{kind=placer}", 1.0),
        ("policy_quarantined{kind=allocator}", 0.0),
        ("policy_stalled", 0.0),
        (&format!("policy_info{{kind=placer,name=pack,version={version},digest={digest}}}"), 1.0),
    ]);
    assert!(metrics.get("policy_faults_total{kind=placer}") >= 2.0);
    assert!(metrics.get("policy_memory_bytes{kind=placer}") >= 65536.0);
    // The reclaimer came through the rounds in which the placer failed.
    let rounds = |kind| metrics.get(&format!("policy_duration_seconds_count{{kind={kind}}}"));
    assert!(0.0 < rounds("placer") && rounds("placer") + 2.0 <= rounds("reclaimer"));

    cluster.run("policy swap placer spread").success();
    swap_in(&cluster, rogue(Allocator, ""));
    cluster.run("run --detach -- true").success();
    await_values(&cluster.address, &[("policy_stalled", 1.0)]).expect(&[
        ("policy_quarantined{kind=placer}", 0.0),
        ("policy_faults_total{kind=placer}", metrics.get("policy_faults_total{kind=placer}")),
        ("proposals_rejected_total", 0.0),
    ]);

    // It asks for a placeholder on an agent that is not there.
    let imports = r#"(import "apportion:policy/grants@1.1.0" "hold" (func $hold (param i32 i32)))"#;
    swap_in(&cluster, Rogue { imports, ..rogue(Allocator, "(call $hold (i32.const 0) (i32.const 99))") });
    wait_until("a rejection", || scrape(&cluster).get("proposals_rejected_total") >= 1.0);
}

#[test]
fn names_from_users_are_escaped_and_limited() {
    let mut config: String = (0..300).map(|index| format!("roles.r{index:03}.weight = 2\n")).collect();
    config += r#"roles.'z/"},\n'.limit = 'cpus:1'"#;
    let others: String = (0..20).map(|index| format!("a{index:02}:1;")).collect();
    let cluster = Cluster::with_config(&config, &[&format!("{others}cpus:1")]);
    let metrics = scrape(&cluster);
    assert!(metrics.0.contains(r#"apportion_role_resource_limit{role="z/\"},\\n",resource="cpus"} 1"#));

    let series = metrics.series();
    let count = |name: &str| series.keys().filter(|series| series.starts_with(name)).count();
    assert_eq!([count("role_weight{"), count("resource_capacity{"), count("role_resource_waiting{")], [250, 16, 4000]);
    metrics.expect(&[
        ("omitted_label_values{label=role}", 52.0),
        ("omitted_label_values{label=resource}", 5.0),
        ("role_weight{role=r248}", 2.0),
        ("resource_capacity{resource=a14}", 1.0),
    ]);
    Metrics::of(&agent_address(&cluster))
        .expect(&[("omitted_label_values{label=resource}", 5.0), ("agent_resource_capacity{resource=cpus}", 1.0)]);
}

mod etcd {
    use super::*;
    use crate::ensemble::Ensemble;
    use crate::fixture::address_of;

    #[test]
    #[ignore = "needs etcd"]
    fn each_master_speaks_for_itself_and_keeps_its_counts_between_terms() {
        let mut ensemble = Ensemble::start(2, "cpus:1");
        let (leader, follower) = (ensemble.find_leader(), address_of(&mut ensemble.others[0]));
        ensemble.cluster.run("run -- true").success();
        let counted = [("master_terms_total", 1.0), ("tasks_launched_total", 1.0)];
        await_values(&leader, &counted).expect(&[("master_leading", 1.0), ("master_knows_leader", 1.0)]);
        let metrics = await_values(&follower, &[("master_knows_leader", 1.0)]);
        metrics.expect(&[("master_leading", 0.0), ("master_terms_total", 0.0), ("tasks_launched_total", 0.0)]);
        assert!(!metrics.families().contains_key("apportion_agents"));

        ensemble.etcd.kill(0);
        let metrics = await_values(&leader, &[("master_leading", 0.0), ("master_knows_leader", 0.0)]);
        metrics.expect(&counted);
        assert!(!metrics.families().contains_key("apportion_agents"));
    }
}
