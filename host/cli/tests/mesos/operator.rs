//! The operator API: its rules, reservations and volumes, agents, and the event stream.

use std::thread;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::fixture::Cluster;
use crate::http::{Connection, JSON, PROTOBUF, Reply};
use crate::process::{wait_for, wait_until};
use crate::scheduler::{Scheduler, scalar, task, with};

const ENDPOINT: &str = "POST /api/v1";

pub(crate) fn request(cluster: &Cluster, target: &str, body: &str) -> Reply {
    Connection::open(&cluster.address).request(target, &[], body.as_bytes())
}

pub(crate) fn call(cluster: &Cluster, kind: &str, member: Value) -> Reply {
    let call = json!({"type": kind, kind.to_lowercase(): member});
    Connection::open(&cluster.address).request(ENDPOINT, &[JSON], call.to_string().as_bytes())
}

/// Makes a call that must succeed with this status and no body.
#[track_caller]
pub(crate) fn expect(cluster: &Cluster, status: u16, kind: &str, member: Value) {
    let reply = call(cluster, kind, member);
    assert_eq!((reply.status, reply.body.as_str(), reply.header("Content-Type")), (status, "", None));
}

#[track_caller]
pub(crate) fn assert_refused(reply: Reply, status: u16, cause: &str) {
    assert!(reply.status == status && reply.body.contains(cause), "expected {status} with {cause:?}, got {reply:?}");
}

/// The member of a read's reply.
#[track_caller]
pub(crate) fn get(cluster: &Cluster, kind: &str) -> Value {
    let reply = call(cluster, kind, json!({}));
    assert_eq!((reply.status, reply.header("Content-Type")), (200, Some("application/json")), "{reply:?}");
    let mut answer: Value = serde_json::from_str(&reply.body).unwrap();
    assert_eq!(answer["type"], kind);
    answer[kind.to_lowercase()].take()
}

/// The elements of a list, which is absent if there are none.
pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The member that names an agent, which are in order of host name.
pub(crate) fn agent(cluster: &Cluster, index: usize) -> Value {
    json!({"agent_id": get(cluster, "GET_AGENTS")["agents"][index]["agent_info"]["id"]})
}

pub(crate) fn reserved(name: &str, value: f64) -> Value {
    with(scalar(name, value), json!({"reservations": [{"type": "DYNAMIC", "role": "db"}]}))
}

pub(crate) fn volume(id: &str, size: f64) -> Value {
    let disk = json!({"persistence": {"id": id}, "volume": {"container_path": "data", "mode": "RW"}});
    with(reserved("disk", size), json!({"disk": disk}))
}

struct Events(Connection);

impl Events {
    /// Also returns the state that the events go on from.
    fn subscribe(cluster: &Cluster) -> (Self, Value) {
        let mut events = Self(Connection::open(&cluster.address));
        assert_eq!(events.0.request("POST /api/v1/operator", &[JSON], br#"{"type": "SUBSCRIBE"}"#).status, 200);
        let mut subscribed = events.read()["subscribed"].take();
        assert_eq!(subscribed["heartbeat_interval_seconds"], 15.0);
        assert_eq!(events.read(), json!({"type": "HEARTBEAT"}));
        (events, subscribed["get_state"].take())
    }

    fn read(&mut self) -> Value {
        serde_json::from_slice(&self.0.record().unwrap()).unwrap()
    }

    /// The member of the next event other than a heartbeat, which must be of this type.
    #[track_caller]
    fn next(&mut self, kind: &str) -> Value {
        let mut event = (0..8).map(|_| self.read()).find(|event| event["type"] != "HEARTBEAT").unwrap();
        assert_eq!(event["type"], kind, "{event}");
        event[kind.to_lowercase()].take()
    }

    #[track_caller]
    fn reach(&mut self, state: &str) -> Value {
        (0..4).map(|_| self.next("TASK_UPDATED")).find(|updated| updated["state"] == state).unwrap()
    }
}

#[test]
fn operators_read_and_change_the_cluster() {
    let cluster = Cluster::start(&["cpus:2;mem:256;disk:100"]);
    malformed_calls_are_refused(&cluster);
    protobuf_is_read_and_written(&cluster);
    weights_change_together(&cluster);
    reservations_and_volumes_change_together(&cluster);
    the_stream_follows_frameworks_and_jobs(&cluster);
    agents_are_taken_out_of_service(&cluster);
    cluster.audit();
}

#[test]
fn a_reservation_is_accepted_only_once_its_agent_has_made_it() {
    let mut cluster = Cluster::start(&["cpus:2"]);
    let reserve = with(agent(&cluster, 0), json!({"resources": [reserved("cpus", 1.0)]}));
    let mut frozen = cluster.agents.remove(0);
    frozen.signal(Signal::STOP);
    let (reply, mut restarted) = thread::scope(|scope| {
        let reply = scope.spawn(|| call(&cluster, "RESERVE_RESOURCES", reserve.clone()));
        wait_until("the operation to be sent", || cluster.list("operations").len() == 1);
        frozen.stop(Signal::KILL);
        let restarted = cluster.start_agent(0, "cpus:2");
        (reply.join().unwrap(), restarted)
    });
    assert_refused(reply, 503, "it did not reach its agent");
    assert_eq!(cluster.total(), "cpus:2");

    expect(&cluster, 202, "RESERVE_RESOURCES", reserve);
    cluster.master.stop(Signal::KILL);
    restarted.stop(Signal::KILL);
    cluster.restart_master();
    let _agent = cluster.start_agent(0, "cpus:2");
    cluster.wait_for_agent("connected", true);
    assert_eq!(cluster.total(), "cpus:1;cpus(db dynamic):1");
}

fn malformed_calls_are_refused(cluster: &Cluster) {
    assert_refused(request(cluster, "GET /api/v1", ""), 405, "POST");
    assert_refused(request(cluster, ENDPOINT, "{}"), 400, "Content-Type");
    assert_refused(call(cluster, "NO_SUCH_CALL", json!({})), 400, "type");
    assert_refused(call(cluster, "GET_METRICS", Value::Null), 400, "get_metrics");
    assert_refused(call(cluster, "TEARDOWN", json!({})), 400, "framework_id");
    assert_refused(call(cluster, "TEARDOWN", json!({"framework_id": {"value": "jobs"}})), 400, "no framework");
    assert_refused(call(cluster, "GET_LOGGING_LEVEL", json!({})), 501, "GET_LOGGING_LEVEL");
    assert_refused(call(cluster, "LIST_FILES", json!({"path": "/"})), 404, "no file");
    let headers = [JSON, ("Accept", "text/html")];
    let reply = Connection::open(&cluster.address).request(ENDPOINT, &headers, br#"{"type": "GET_HEALTH"}"#);
    assert_refused(reply, 406, "Accept");
}

fn protobuf_is_read_and_written(cluster: &Cluster) {
    let (headers, mut connection) = ([PROTOBUF, ("Accept", PROTOBUF.1)], Connection::open(&cluster.address));
    let health = connection.request(ENDPOINT, &headers, b"\x08\x01");
    assert_eq!((health.header("Content-Type"), &*health.body), (Some(PROTOBUF.1), "\x08\x01\x12\x02\x08\x01"));
    assert_eq!(connection.request(ENDPOINT, &headers, b"\x08\x12").header("Content-Type"), Some(PROTOBUF.1));
    assert!(connection.record().unwrap().starts_with(b"\x08\x01\x12"), "SUBSCRIBED is first");
    assert_eq!(connection.record().unwrap(), b"\x08\x09", "then a HEARTBEAT");

    assert_eq!(get(cluster, "GET_VERSION")["version_info"]["version"], "1.11.0");
    assert_eq!(get(cluster, "GET_MASTER")["master_info"]["pid"], format!("master@{}", cluster.address));
    assert!(items(&get(cluster, "GET_FLAGS")["flags"]).contains(&json!({"name": "ip", "value": "127.0.0.1"})));
    assert!(
        items(&get(cluster, "GET_METRICS")["metrics"]).contains(&json!({"name": "master/cpus_total", "value": 2.0}))
    );
}

fn weights_change_together(cluster: &Cluster) {
    let weights = |a: f64, b: f64| json!({"weight_infos": [{"role": "a", "weight": a}, {"role": "b", "weight": b}]});
    expect(cluster, 200, "UPDATE_WEIGHTS", weights(2.0, 3.0));
    assert_refused(call(cluster, "UPDATE_WEIGHTS", weights(5.0, 0.0)), 400, "weight_infos[1].weight");
    assert_eq!(get(cluster, "GET_WEIGHTS"), weights(2.0, 3.0));
    assert!(items(&get(cluster, "GET_ROLES")["roles"]).contains(&json!({"name": "b", "weight": 3.0})));
}

fn reservations_and_volumes_change_together(cluster: &Cluster) {
    let on_agent = |member| with(agent(cluster, 0), member);
    let (before, disk) = (cluster.total(), json!({"resources": [reserved("disk", 50.0)]}));
    let nothing = json!({"quota_configs": [{"role": "db", "limits": {"disk": {"value": 0}}}]});
    expect(cluster, 200, "UPDATE_QUOTA", nothing);
    expect(cluster, 202, "RESERVE_RESOURCES", on_agent(disk.clone()));

    let elsewhere = with(disk.clone(), json!({"agent_id": {"value": "agent-0"}}));
    assert_refused(call(cluster, "RESERVE_RESOURCES", elsewhere), 400, "agent_id");
    let too_much = on_agent(json!({"resources": [reserved("disk", 51.0)]}));
    assert_refused(call(cluster, "RESERVE_RESOURCES", too_much), 409, "disk");
    let volumes = |volumes: &[Value]| on_agent(json!({"volumes": volumes}));
    assert_refused(call(cluster, "CREATE_VOLUMES", volumes(&[volume("a", 30.0), volume("b", 30.0)])), 409, "disk");
    assert_refused(call(cluster, "DESTROY_VOLUMES", volumes(&[volume("a", 30.0)])), 400, "has no");

    expect(cluster, 202, "CREATE_VOLUMES", volumes(&[volume("a", 10.0), volume("b", 10.0)]));
    assert_eq!(call(cluster, "CREATE_VOLUMES", volumes(&[volume("a", 5.0)])).status, 400);
    let grow = json!({"volume": volume("a", 10.0), "addition": reserved("disk", 10.0)});
    expect(cluster, 202, "GROW_VOLUME", on_agent(grow));
    expect(cluster, 202, "SHRINK_VOLUME", on_agent(json!({"volume": volume("a", 20.0), "subtract": {"value": 5}})));
    expect(cluster, 202, "DESTROY_VOLUMES", volumes(&[volume("a", 15.0), volume("b", 10.0)]));
    expect(cluster, 202, "UNRESERVE_RESOURCES", on_agent(disk));
    wait_until("the operations to end", || get(cluster, "GET_OPERATIONS") == json!({}));
    assert_eq!(cluster.total(), before);
}

fn the_stream_follows_frameworks_and_jobs(cluster: &Cluster) {
    let (mut events, state) = Events::subscribe(cluster);
    assert_eq!(state, get(cluster, "GET_STATE"));
    assert_eq!(state["get_agents"]["agents"][0]["agent_info"]["hostname"], "agent-0");

    cluster.run("run --cpus 1 -- true").success();
    assert_eq!(events.next("TASK_ADDED")["task"]["framework_id"]["value"], "jobs");
    events.reach("TASK_FINISHED");

    let mut scheduler = Scheduler::subscribe(cluster, json!({"failover_timeout": 600}));
    let id = scheduler.id.clone();
    assert_eq!(events.next("FRAMEWORK_ADDED")["framework"]["framework_info"]["id"], id);
    let offer = scheduler.offer();
    scheduler.launch(&offer, &[task(&offer, "followed", "sleep 600")]);
    assert_eq!(events.next("TASK_ADDED")["task"]["state"], "TASK_STAGING");
    scheduler.reach("TASK_RUNNING");
    let running = events.reach("TASK_RUNNING");
    assert_eq!((&running["framework_id"], &running["status"]["task_id"]["value"]), (&id, &json!("followed")));
    let tasks = get(cluster, "GET_TASKS");
    assert_eq!((&tasks["tasks"][0]["name"], items(&tasks["completed_tasks"]).len()), (&json!("followed"), 1));

    drop(scheduler);
    assert_eq!(events.next("FRAMEWORK_UPDATED")["framework"]["connected"], false);
    expect(cluster, 200, "TEARDOWN", json!({"framework_id": id}));
    assert_eq!(events.next("FRAMEWORK_REMOVED")["framework_info"]["id"], id);
    events.reach("TASK_KILLED");
    assert_eq!(get(cluster, "GET_FRAMEWORKS")["completed_frameworks"][0]["framework_info"]["id"], id);
}

fn agents_are_taken_out_of_service(cluster: &Cluster) {
    let (mut events, _) = Events::subscribe(cluster);
    let mut second = cluster.start_agent(1, "cpus:1");
    let named = json!({"agent_id": events.next("AGENT_ADDED")["agent"]["agent_info"]["id"]});
    let listed = || get(cluster, "GET_AGENTS")["agents"][1].clone();

    assert_refused(call(cluster, "REACTIVATE_AGENT", named.clone()), 400, "not deactivated");
    expect(cluster, 200, "DEACTIVATE_AGENT", named.clone());
    assert_eq!((&listed()["active"], &listed()["deactivated"]), (&json!(false), &json!(true)));
    let drain = |seconds: i64| with(named.clone(), json!({"max_grace_period": {"seconds": seconds}}));
    assert_refused(call(cluster, "DRAIN_AGENT", drain(-1)), 400, "max_grace_period");
    expect(cluster, 200, "DRAIN_AGENT", drain(2));
    let drained = wait_for("the drain", || Some(listed()["drain_info"].take()).filter(|it| it["state"] == "DRAINED"));
    assert_eq!(drained["config"]["max_grace_period"]["nanoseconds"], 2_000_000_000);
    expect(cluster, 200, "REACTIVATE_AGENT", named.clone());
    assert_eq!((&listed()["active"], &listed()["drain_info"]), (&json!(true), &Value::Null));

    assert_refused(call(cluster, "MARK_AGENT_GONE", json!({"agent_id": {"value": "none"}})), 404, "agent_id");
    expect(cluster, 200, "MARK_AGENT_GONE", named.clone());
    expect(cluster, 200, "MARK_AGENT_GONE", named.clone());
    assert_eq!(events.next("AGENT_REMOVED"), named);
    assert_eq!((listed(), second.wait().code), (Value::Null, Some(1)));
}
