//! A scheduler that speaks JSON, and the messages that it is made to send.

use std::collections::VecDeque;
use std::time::Instant;

use serde_json::{Value, json};

use crate::fixture::Cluster;
use crate::http::{Connection, JSON, Reply};
use crate::process::PATIENCE;

pub(crate) const ENDPOINT: &str = "POST /api/v1/scheduler";

pub(crate) struct Scheduler {
    pub(crate) id: Value,
    pub(crate) stream_id: String,
    pub(crate) stream: Connection,
    address: String,
    /// The events that came while another kind was awaited.
    unread: VecDeque<Value>,
}

impl Scheduler {
    /// `info` is added to a FrameworkInfo with a name and a user.
    pub(crate) fn subscribe(cluster: &Cluster, info: Value) -> Self {
        Self::subscribe_with(cluster, info, json!({}))
    }

    /// `rest` is added to the `subscribe` member.
    pub(crate) fn subscribe_with(cluster: &Cluster, info: Value, rest: Value) -> Self {
        let mut scheduler = Self::attempt(cluster, info, rest);
        let first = scheduler.read().unwrap();
        assert_eq!(first["type"], "SUBSCRIBED", "{first}");
        scheduler.id = first["subscribed"]["framework_id"].clone();
        scheduler
    }

    /// Opens a stream and reads nothing from it.
    pub(crate) fn attempt(cluster: &Cluster, info: Value, rest: Value) -> Self {
        let id = info["id"].clone();
        let subscribe = with(json!({"framework_info": framework_info(info)}), rest);
        let call = json!({"type": "SUBSCRIBE", "framework_id": id, "subscribe": subscribe});
        let mut stream = Connection::open(&cluster.address);
        let reply = stream.request(ENDPOINT, &[JSON, ("Connection", "close")], call.to_string().as_bytes());
        assert_eq!((reply.status, reply.header("Content-Type")), (200, Some("application/json")), "{reply:?}");
        let stream_id = reply.header("Mesos-Stream-Id").unwrap().to_owned();
        Self { id, stream_id, stream, address: cluster.address.clone(), unread: VecDeque::new() }
    }

    /// The very next event, or `None` at the stream's end.
    pub(crate) fn read(&mut self) -> Option<Value> {
        self.stream.record().map(|record| serde_json::from_slice(&record).unwrap())
    }

    /// The member of the oldest unread event of this type.
    #[track_caller]
    pub(crate) fn next(&mut self, kind: &str) -> Value {
        let started = Instant::now();
        loop {
            if let Some(index) = self.unread.iter().position(|event| event["type"] == kind) {
                return self.unread.remove(index).unwrap()[kind.to_lowercase()].take();
            }
            assert!(started.elapsed() < PATIENCE, "no {kind} among {:?}", self.unread);
            let event = self.read().expect("the stream ended");
            self.unread.push_back(event);
        }
    }

    pub(crate) fn try_call(&self, kind: &str, member: Value) -> Reply {
        let call = json!({"type": kind, "framework_id": self.id, kind.to_lowercase(): member});
        let headers = [JSON, ("Mesos-Stream-Id", &self.stream_id)];
        Connection::open(&self.address).request(ENDPOINT, &headers, call.to_string().as_bytes())
    }

    #[track_caller]
    pub(crate) fn call(&self, kind: &str, member: Value) {
        let reply = self.try_call(kind, member);
        assert_eq!((reply.status, reply.body.as_str(), reply.header("Content-Type")), (202, "", None));
    }

    /// The next event's only offer.
    #[track_caller]
    pub(crate) fn offer(&mut self) -> Value {
        let mut offers = self.next("OFFERS")["offers"].take();
        assert_eq!(offers.as_array().unwrap().len(), 1, "{offers}");
        offers[0].take()
    }

    /// What is left of the offer is offered again.
    pub(crate) fn accept(&self, offer: &Value, operations: Value) {
        self.call(
            "ACCEPT",
            json!({"offer_ids": [offer["id"]], "operations": operations, "filters": {"refuse_seconds": 0}}),
        );
    }

    pub(crate) fn launch(&self, offer: &Value, tasks: &[Value]) {
        self.accept(offer, json!([{"type": "LAUNCH", "launch": {"task_infos": tasks}}]));
    }

    #[track_caller]
    pub(crate) fn update(&mut self) -> Value {
        self.next("UPDATE")["status"].take()
    }

    pub(crate) fn acknowledge(&self, status: &Value) {
        self.call(
            "ACKNOWLEDGE",
            json!({"agent_id": status["agent_id"], "task_id": status["task_id"], "uuid": status["uuid"]}),
        );
    }

    /// Acknowledges updates up to one in `state`, which it returns. None before it may be terminal.
    #[track_caller]
    pub(crate) fn reach(&mut self, state: &str) -> Value {
        loop {
            let status = self.update();
            if status.get("uuid").is_some() {
                self.acknowledge(&status);
            }
            if status["state"] == state {
                return status;
            }
            assert!(status["state"] == "TASK_STARTING" || status["state"] == "TASK_RUNNING", "{status}");
        }
    }

    /// The answer about one task, which must be the next update.
    #[track_caller]
    pub(crate) fn reconcile(&mut self, task: &str, agent: &Value) -> Value {
        self.call("RECONCILE", json!({"tasks": [{"task_id": {"value": task}, "agent_id": agent}]}));
        let answer = self.update();
        assert!(answer["reason"] == "REASON_RECONCILIATION" && answer.get("uuid").is_none(), "{answer}");
        answer
    }
}

/// `object` with the members of `more`.
pub(crate) fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

/// With no user, tasks run as the agent's.
pub(crate) fn framework_info(more: Value) -> Value {
    with(json!({"name": "test", "user": ""}), more)
}

pub(crate) fn capabilities(names: &[&str]) -> Value {
    names.iter().map(|name| json!({"type": name})).collect()
}

pub(crate) fn scalar(name: &str, value: f64) -> Value {
    json!({"name": name, "type": "SCALAR", "scalar": {"value": value}})
}

pub(crate) fn task(offer: &Value, id: &str, script: &str) -> Value {
    json!({
        "name": id,
        "task_id": {"value": id},
        "agent_id": offer["agent_id"],
        "resources": [scalar("cpus", 1.0), scalar("mem", 64.0)],
        "command": {"value": script},
    })
}
