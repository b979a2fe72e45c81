//! Listing and watching every kind of object that scheduling depends on.

use std::fmt::Debug;
use std::mem::take;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::{self, BoxStream, select_all};
use futures_util::{Stream, StreamExt};
use k8s_openapi::api::core::v1::{Namespace, PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::{CSINode, StorageClass, VolumeAttachment};
use kube::api::{ApiResource, GroupVersionKind};
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use tokio::time::sleep;
use tracing::{info, warn};

use super::causes;
use crate::objects::{Change, News, Object};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// The one kind that a cluster need not have.
const POD_GROUPS: &str = "podgroups";

/// The first list of each kind, once all are there, and the changes that follow.
pub(super) async fn everything(client: &Client) -> (Vec<Change>, impl Stream<Item = Change> + use<>) {
    let client = || client.clone();
    // Pods come last, so that the first lists bring what they depend on before them.
    let mut watches = [
        watch("namespaces", Api::<Namespace>::all(client()), Object::of_fact),
        watch("storageclasses", Api::<StorageClass>::all(client()), Object::of_fact),
        watch("persistentvolumes", Api::<PersistentVolume>::all(client()), Object::of_fact),
        watch("persistentvolumeclaims", Api::<PersistentVolumeClaim>::all(client()), Object::of_fact),
        watch("csinodes", Api::<CSINode>::all(client()), Object::of_fact),
        watch("volumeattachments", Api::<VolumeAttachment>::all(client()), Object::of_fact),
        watch("poddisruptionbudgets", Api::all(client()), Object::of_budget),
        watch(POD_GROUPS, Api::all_with(client(), &pod_group()), Object::of_pod_group),
        watch("nodes", Api::all(client()), Object::of_node),
        watch("pods", Api::all(client()), Object::of_pod),
    ];
    let lists = join_all(watches.iter_mut().map(StreamExt::next)).await;
    (lists.into_iter().flatten().collect(), select_all(watches))
}

fn pod_group() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("scheduling.x-k8s.io", "v1alpha1", "PodGroup"))
}

/// A list, and then changes. After any trouble that resuming does not cure, a list comes again. It never ends.
fn watch<K>(kind: &'static str, api: Api<K>, convert: fn(K) -> Object) -> BoxStream<'static, Change>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let watch = Watch { kind, events: start(&api), api, convert, listed: Vec::new(), trouble: None };
    stream::unfold(watch, move |mut watch| async move { Some((Change { kind, news: watch.next().await }, watch)) })
        .boxed()
}

fn start<K>(api: &Api<K>) -> BoxStream<'static, watcher::Result<Event<K>>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    watcher(api.clone(), watcher::Config::default()).boxed()
}

struct Watch<K> {
    kind: &'static str,
    api: Api<K>,
    convert: fn(K) -> Object,
    events: BoxStream<'static, watcher::Result<Event<K>>>,
    /// The list that is under way.
    listed: Vec<Object>,
    /// What has gone wrong since the last list, and how long to wait before the next try.
    trouble: Option<(String, Duration)>,
}

impl<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static> Watch<K> {
    async fn next(&mut self) -> News {
        loop {
            match self.events.next().await {
                Some(Ok(Event::Apply(object))) => return News::Applied((self.convert)(object)),
                Some(Ok(Event::Delete(object))) => return News::Deleted((self.convert)(object).key()),
                Some(Ok(Event::Init)) => self.listed.clear(),
                Some(Ok(Event::InitApply(object))) => self.listed.push((self.convert)(object)),
                Some(Ok(Event::InitDone)) => {
                    if self.trouble.take().is_some() {
                        info!(kind = self.kind, "watching again");
                    }
                    return News::Listed(take(&mut self.listed));
                }
                // The connection broke, and the watcher resumes from the last version that it saw.
                Some(Err(watcher::Error::WatchFailed(kube::Error::ReadEvents(_)))) => sleep(FIRST_PAUSE).await,
                Some(Err(error)) if self.recover(&error).await => return News::Listed(Vec::new()),
                Some(Err(_)) | None => self.events = start(&self.api),
            }
        }
    }

    /// Logs an error that is new, and pauses after one that repeats. Returns whether the kind has turned out to be absent.
    async fn recover(&mut self, error: &watcher::Error) -> bool {
        let is_absent = self.kind == POD_GROUPS && self.is_undefined(error).await;
        let cause = if is_absent { "the cluster does not define the kind".to_owned() } else { causes(error) };
        let former = self.trouble.take();
        let is_new = former.as_ref().is_none_or(|(former, _)| *former != cause);
        match (is_new, is_absent) {
            (true, true) => info!(kind = self.kind, cause, "taken to have none"),
            (true, false) => warn!(kind = self.kind, cause, "cannot watch"),
            (false, _) => {}
        }
        let pause = former.map_or(Duration::ZERO, |(_, pause)| (2 * pause).clamp(FIRST_PAUSE, LONGEST_PAUSE));
        self.trouble = Some((cause, pause));
        sleep(pause).await;
        is_new && is_absent
    }

    /// A 403 alone does not tell, since rights are checked first and a server that has just restarted grants none.
    async fn is_undefined(&mut self, error: &watcher::Error) -> bool {
        let has_code = |error: &kube::Error, code| matches!(error, kube::Error::Api(status) if status.code == code);
        let watcher::Error::InitialListFailed(error) = error else { return false };
        if !has_code(error, 403) {
            return has_code(error, 404);
        }
        let (client, version) = (self.api.clone().into_client(), pod_group().api_version);
        client.list_api_group_resources(&version).await.is_err_and(|error| has_code(&error, 404))
    }
}
