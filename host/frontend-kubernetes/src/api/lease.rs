//! The Lease that lets one master bind at a time. The times are those of kube-scheduler.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{self as coordination, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{info, warn};

use super::causes;
use crate::Settings;

/// How long others wait after the last renewal that they have seen.
const DURATION_SECONDS: i32 = 15;
/// How long after a renewal its holder stops. The difference is the margin for bindings that are under way.
const HOLD_TIME: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_secs(2);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// A master that is stopping waits this long to give the Lease back.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Lease {
    api: Api<coordination::Lease>,
    name: String,
    identity: String,
    /// The Lease as it was last seen, and since when it has been so. No other machine's clock is trusted.
    seen: Option<(coordination::Lease, Instant)>,
    held_until: Instant,
    /// The last reason that was logged for not holding it.
    logged: String,
}

impl Lease {
    pub(super) fn new(client: Client, settings: &Settings, identity: String) -> Self {
        let (api, name) = (Api::namespaced(client, &settings.lease_namespace), settings.scheduler_name.clone());
        Self { api, name, identity, seen: None, held_until: Instant::now(), logged: String::new() }
    }

    pub(super) async fn acquire(&mut self) {
        sleep(RETRY_PAUSE).await;
        while !self.try_to_hold().await {
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Renews it, and returns once that has failed for too long.
    pub(super) async fn keep(&mut self) {
        loop {
            tokio::select! {
                biased;
                () = sleep_until(self.held_until) => return,
                () = self.acquire() => {}
            }
        }
    }

    pub(super) async fn try_to_hold(&mut self) -> bool {
        let began = Instant::now();
        let (is_fault, why_not) = match timeout(REQUEST_TIMEOUT, self.claim()).await {
            Ok(Ok(None)) => {
                self.held_until = began + HOLD_TIME;
                self.logged.clear();
                return true;
            }
            Ok(Ok(Some(holder))) => (false, holder),
            Ok(Err(error)) => (true, causes(&error)),
            Err(_) => (true, "the API server does not answer".to_owned()),
        };
        match is_fault {
            _ if why_not == self.logged => {}
            true => warn!(cause = why_not, "cannot take or renew the Lease"),
            false => info!(holder = why_not, "standing by, since another holds the Lease"),
        }
        self.logged = why_not;
        false
    }

    /// Takes or renews it, or else returns its holder. A write names the version that was read, so only one can win.
    async fn claim(&mut self) -> kube::Result<Option<String>> {
        let found = self.api.get_opt(&self.name).await?;
        let (exists, metadata) = (found.is_some(), ObjectMeta { name: Some(self.name.clone()), ..Default::default() });
        let mut lease = found.unwrap_or(coordination::Lease { metadata, spec: None });
        // A Lease that has been deleted may still have a holder who does not know that yet.
        let former = self.seen.take().filter(|(seen, _)| !exists || seen.spec == lease.spec);
        let (seen, since) = self.seen.insert(former.unwrap_or_else(|| (lease.clone(), Instant::now())));
        let spec = seen.spec.clone().unwrap_or_default();

        let duration = Duration::from_secs(spec.lease_duration_seconds.unwrap_or(0).try_into().unwrap_or(0));
        let is_own = spec.holder_identity.as_ref() == Some(&self.identity);
        if let Some(holder) = spec.holder_identity.filter(|it| !it.is_empty() && !is_own && since.elapsed() < duration)
        {
            return Ok(Some(holder));
        }
        let now = Some(MicroTime(Timestamp::now()));
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(DURATION_SECONDS),
            acquire_time: if is_own { spec.acquire_time } else { now.clone() },
            renew_time: now,
            lease_transitions: Some(spec.lease_transitions.map_or(0, |count| count.saturating_add((!is_own).into()))),
            ..LeaseSpec::default()
        });
        let written = match exists {
            true => self.api.replace(&self.name, &PostParams::default(), &lease).await?,
            false => self.api.create(&PostParams::default(), &lease).await?,
        };
        self.seen = Some((written, Instant::now()));
        Ok(None)
    }

    /// Spares the next master the wait. Nothing may be written after this.
    pub(super) async fn release(self) {
        let Some((mut lease, _)) = self.seen else { return };
        if lease.spec.as_mut().and_then(|spec| spec.holder_identity.take()) == Some(self.identity) {
            let _ = timeout(RELEASE_TIMEOUT, self.api.replace(&self.name, &PostParams::default(), &lease)).await;
        }
    }
}
