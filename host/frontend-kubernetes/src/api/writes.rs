//! Bindings, evictions and pods' conditions, on their way to the API server.

use std::sync::Arc;
use std::time::Duration;

use apportion_driver::Handle;
use apportion_kubernetes::Pod;
use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use kube::core::{Request, Status};
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, warn};

use super::{causes, tell};

/// Requests at a time. More would only queue in the API server.
const MAX_ORDERS_IN_FLIGHT: usize = 64;
const MAX_REPORTS_IN_FLIGHT: usize = 4;
const MAX_QUEUED_REPORTS: usize = 256;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// How long after it was sent a request can still be carried out, by the API server's default.
const LANDING_TIME: Duration = Duration::from_secs(60);
const BINDING: &str = "binding";
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// The scheduler's end. There is at most one order for each pod, so their queue needs no bound of its own.
pub(crate) struct Writer {
    orders: mpsc::UnboundedSender<Order>,
    reports: mpsc::Sender<Report>,
}

enum Order {
    Bind { pod: Arc<Pod>, node: Arc<str> },
    Evict(Eviction),
}

pub(crate) struct Eviction {
    pub(crate) pod: Arc<Pod>,
    pub(crate) message: String,
}

/// Why a pod waits.
pub(crate) struct Report {
    pub(crate) pod: Arc<Pod>,
    /// The pod's version. If it has changed since, it may be bound, and must not be called unscheduled.
    pub(crate) version: String,
    pub(crate) reason: &'static str,
    pub(crate) message: String,
    pub(crate) nominated: Option<Arc<str>>,
}

impl Writer {
    /// It is tried until the API server gives an answer. A refusal goes to the scheduler.
    pub(crate) fn bind(&self, pod: Arc<Pod>, node: Arc<str>) {
        let _ = self.orders.send(Order::Bind { pod, node });
    }

    /// It is tried for some seconds. The scheduler hears if it has come to nothing.
    pub(crate) fn evict(&self, eviction: Eviction) {
        let _ = self.orders.send(Order::Evict(eviction));
    }

    /// It is tried once. Returns false if too many are waiting.
    pub(crate) fn report(&self, report: Report) -> bool {
        self.reports.try_send(report).is_ok()
    }
}

/// A writer, and the work that carries out its writes. Dropping that work ends them all.
pub(super) fn start(client: Client, driver: Handle) -> (Writer, impl Future<Output = ()>) {
    let ((orders, mut queued_orders), (reports, mut queued_reports)) =
        (mpsc::unbounded_channel(), mpsc::channel(MAX_QUEUED_REPORTS));
    let writing = async move {
        let server = Server { client, driver, slots: Semaphore::new(MAX_ORDERS_IN_FLIGHT) };
        let orders = stream::poll_fn(|context| queued_orders.poll_recv(context));
        let reports = stream::poll_fn(|context| queued_reports.poll_recv(context));
        // An order that pauses between tries holds no slot, so those that keep failing cannot stall the rest.
        let orders = orders.for_each_concurrent(None, |order| server.carry_out(order));
        tokio::join!(orders, reports.for_each_concurrent(MAX_REPORTS_IN_FLIGHT, |report| server.report(report)));
    };
    (Writer { orders, reports }, writing)
}

struct Server {
    client: Client,
    driver: Handle,
    slots: Semaphore,
}

struct Failure {
    kind: FailureKind,
    cause: String,
    /// How long the server has asked us to wait.
    retry_after: Duration,
}

#[derive(PartialEq)]
enum FailureKind {
    /// The server says that the pod is gone, or is not as we knew it.
    Conflict,
    Refused,
    /// The server has an internal error, which a broken admission webhook causes for as long as it is broken.
    Broken,
    /// It may or may not have been done, and may be done yet.
    Unknown,
}

impl Failure {
    fn new(kind: FailureKind, cause: String) -> Self {
        Self { kind, cause, retry_after: Duration::ZERO }
    }

    fn of(error: &kube::Error) -> Self {
        let kube::Error::Api(status) = error else { return Self::new(FailureKind::Unknown, causes(error)) };
        let Status { code, message, details, .. } = &**status;
        let is_for_budget = details.iter().flat_map(|it| &it.causes).any(|cause| cause.reason == "DisruptionBudget");
        let kind = match code {
            404 | 409 => FailureKind::Conflict,
            500 => FailureKind::Broken,
            401 | 408 | 429 | 501.. if !is_for_budget => FailureKind::Unknown,
            _ => FailureKind::Refused,
        };
        let seconds = details.as_ref().map_or(0, |details| details.retry_after_seconds);
        Self { kind, cause: message.clone(), retry_after: Duration::from_secs(seconds.into()) }
    }
}

/// How an order has ended.
enum Outcome {
    Done,
    /// The pod has changed, perhaps through an earlier try. The watch will tell the scheduler.
    Overtaken,
    /// It has not been carried out, for this cause.
    Refused(String),
}

impl Server {
    async fn carry_out(&self, order: Order) {
        match order {
            Order::Bind { pod, node } => {
                let metadata = json!({ "name": &*pod.name, "uid": &*pod.uid });
                let binding = || json!({ "apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": { "kind": "Node", "name": &*node } });
                if let Outcome::Refused(cause) = self.insist(&pod, BINDING, binding).await {
                    let _ = tell(&self.driver, move |it, driver| it.binding_refused(driver, &pod.uid, &cause)).await;
                }
            }
            Order::Evict(eviction) => Box::pin(self.evict(eviction)).await,
        }
    }

    /// The eviction API, unlike a deletion, holds to disruption budgets even where our view of them is stale.
    async fn evict(&self, Eviction { pod, message }: Eviction) {
        let eviction = || {
            let (metadata, options) = (json!({ "name": &*pod.name }), json!({ "preconditions": { "uid": &*pod.uid } }));
            json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options })
        };
        match self.insist(&pod, "eviction", eviction).await {
            Outcome::Done => {
                // The server has set this condition already, with a reason that does not say who wanted it.
                let reason = "PreemptionByScheduler";
                let condition =
                    json!({ "type": "DisruptionTarget", "status": "True", "reason": reason, "message": message });
                self.patch_status(&pod, json!({ "uid": &*pod.uid }), json!({ "conditions": [condition] })).await;
                self.post_event(&pod, "Normal", "Preempted", &message).await;
            }
            Outcome::Refused(cause) => {
                let _ = tell(&self.driver, move |it, driver| it.eviction_refused(driver, &pod.uid, &cause)).await;
            }
            Outcome::Overtaken => {}
        }
    }

    async fn report(&self, Report { pod, version, reason, message, nominated }: Report) {
        // Bindings go first.
        drop(self.slots.acquire().await);
        let mut condition = json!({ "type": "PodScheduled", "status": "False", "reason": reason, "message": message });
        let has_new_reason = pod.unscheduled.as_ref().is_none_or(|(former, _)| former != reason);
        if has_new_reason {
            condition["lastTransitionTime"] = now().into();
        }
        let status = json!({ "conditions": [condition], "nominatedNodeName": nominated.as_deref() });
        if self.patch_status(&pod, json!({ "resourceVersion": version }), status).await && has_new_reason {
            self.post_event(&pod, "Warning", "FailedScheduling", &message).await;
        }
    }

    /// Posts to one of a pod's subresources until the outcome is known.
    ///
    /// A refusal alone does not make it known: an earlier try may have landed unanswered, and a server that has just
    /// restarted refuses everything. So the pod is read. Trouble that lasts counts as a refusal, so that no decision is
    /// carried out long after it was made. Only a binding that may yet land is never given up, since its room would go
    /// to another pod.
    async fn insist(&self, pod: &Pod, subresource: &str, body: impl Fn() -> Value) -> Outcome {
        let (mut pause, mut in_doubt_until) = (FIRST_PAUSE, Instant::now());
        loop {
            let slot = self.slots.acquire().await;
            let request = pods(pod).create_subresource(subresource, &pod.name, &PostParams::default(), bytes(&body()));
            // Thousands of these may wait for a slot, and each stays small until it has one.
            let Err(Failure { kind, cause, retry_after }) = Box::pin(self.send(request)).await else {
                return Outcome::Done;
            };
            drop(slot);
            if kind == FailureKind::Unknown && subresource == BINDING {
                in_doubt_until = Instant::now() + LANDING_TIME;
            } else if matches!(kind, FailureKind::Conflict | FailureKind::Refused) || pause == LONGEST_PAUSE {
                let is_final = Instant::now() >= in_doubt_until;
                match Box::pin(self.still_needs(pod, subresource)).await {
                    false => return Outcome::Overtaken,
                    true if is_final => return Outcome::Refused(cause),
                    true => {}
                }
            }
            if pause < LONGEST_PAUSE && 2 * pause >= LONGEST_PAUSE {
                warn!(namespace = &*pod.namespace, pod = &*pod.name, cause, "the {subresource} keeps failing");
            }
            sleep(pause.max(retry_after)).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    /// Whether the pod exists, is not terminating and, for a binding, has no node. It tries until the server says.
    async fn still_needs(&self, pod: &Pod, subresource: &str) -> bool {
        // A list needs no right beyond those of the watch.
        let unbound = if subresource == BINDING { ",spec.nodeName=" } else { "" };
        let selector = format!("metadata.name={}{unbound}", pod.name);
        let (pods, query) =
            (Api::<v1::Pod>::namespaced(self.client.clone(), &pod.namespace), ListParams::default().fields(&selector));
        let mut pause = FIRST_PAUSE;
        loop {
            let slot = self.slots.acquire().await;
            if let Ok(Ok(found)) = timeout(REQUEST_TIMEOUT, pods.list_metadata(&query)).await {
                let mut found = found.iter().map(|it| &it.metadata);
                return found.any(|it| it.uid.as_deref() == Some(&*pod.uid) && it.deletion_timestamp.is_none());
            }
            drop(slot);
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    /// Returns whether it was done. `metadata` holds the preconditions.
    async fn patch_status(&self, pod: &Pod, metadata: Value, status: Value) -> bool {
        let patch = Patch::Strategic(json!({ "metadata": metadata, "status": status }));
        let outcome =
            self.send(pods(pod).patch_subresource("status", &pod.name, &PatchParams::default(), &patch)).await;
        if let Err(Failure { kind: FailureKind::Refused, cause, .. }) = &outcome {
            warn!(namespace = &*pod.namespace, pod = &*pod.name, cause, "cannot write the pod's condition");
        }
        outcome.is_ok()
    }

    async fn post_event(&self, pod: &Pod, kind: &str, reason: &str, message: &str) {
        let (namespace, name, now) = (&*pod.namespace, &*pod.name, now());
        let event = json!({
            "metadata": { "generateName": format!("{name:.200}-") },
            "involvedObject": { "apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": &*pod.uid },
            "source": { "component": pod.scheduler },
            "type": kind, "reason": reason, "message": message,
            "firstTimestamp": now, "lastTimestamp": now, "count": 1,
        });
        let events = Request::new(format!("/api/v1/namespaces/{namespace}/events"));
        if let Err(Failure { cause, .. }) = self.send(events.create(&PostParams::default(), bytes(&event))).await {
            debug!(namespace, pod = name, cause, "cannot write an event");
        }
    }

    async fn send(&self, request: Result<http::Request<Vec<u8>>, kube::core::request::Error>) -> Result<(), Failure> {
        let request = request.map_err(|error| Failure::new(FailureKind::Refused, error.to_string()))?;
        match timeout(REQUEST_TIMEOUT, self.client.request_text(request)).await {
            Ok(answer) => answer.map(drop).map_err(|error| Failure::of(&error)),
            Err(_) => Err(Failure::new(FailureKind::Unknown, "the API server does not answer".to_owned())),
        }
    }
}

fn pods(pod: &Pod) -> Request {
    Request::new(format!("/api/v1/namespaces/{}/pods", pod.namespace))
}

fn bytes(body: &Value) -> Vec<u8> {
    body.to_string().into_bytes()
}

fn now() -> String {
    format!("{:.0}", Timestamp::now())
}
