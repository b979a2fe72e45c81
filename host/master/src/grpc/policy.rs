//! `PolicyService`.

use std::sync::Arc;

use apportion_access::Caller;
use apportion_core::{Error, PolicyKind};
use apportion_proto::v1::policy_choice::{Source, Upload};
use apportion_proto::v1::{self, policy_service_server::PolicyService, shadow};
use apportion_runtime::{Code, Plugin, Settings};
use apportion_types::{Quantity, printable};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::spawn_blocking;
use tonic::{Request, Response, Status};
use tracing::warn;

use super::status::refusal;
use crate::driver::{Driver, Handle, Stopped};
use crate::policy::{Aim, Costs, Order, PolicyChange, PolicyStatus, ShadowStatus, Swapped};

/// Each may take `sandbox.compile_memory_mib`.
const MAX_LOADS: usize = 2;
const MAX_SETTINGS_BYTES: usize = 64 << 10;
const MIN_DIGEST_DIGITS: usize = 8;

type Reply<T> = Result<Response<T>, Status>;

#[derive(Clone)]
pub(super) struct Service {
    driver: Handle,
    loads: Arc<Semaphore>,
}

impl Service {
    pub(super) fn new(driver: Handle) -> Self {
        Self { driver, loads: Arc::new(Semaphore::new(MAX_LOADS)) }
    }

    async fn load(&self, choice: Option<v1::PolicyChoice>, by: &str) -> Result<Plugin, Status> {
        let v1::PolicyChoice { kind, source, settings } = choice.unwrap_or_default();
        let (kind, settings) = (read_kind(&kind)?, read_settings(&settings).map_err(refusal)?);
        let loader = self.driver.ask(|driver| driver.supervisor().loader().clone()).await?;
        let held = match &source {
            Some(Source::Digest(digits)) if digits.len() >= MIN_DIGEST_DIGITS => {
                let digits = digits.to_ascii_lowercase();
                Some(self.driver.ask(move |driver| driver.supervisor().find(kind, &digits)).await?.map_err(refusal)?)
            }
            _ => None,
        };
        let turn = self.loads.clone().acquire_owned().await.map_err(|_| Stopped)?;
        let load = move || {
            // Held here, because the work goes on even if the caller has given up.
            let _turn = turn;
            let code = match source {
                Some(Source::Shipped(name)) => {
                    loader.runtime.shipped(kind, &name).map_err(|error| error.to_string())?
                }
                Some(Source::Upload(Upload { name, component })) => Code::new(&name, component),
                _ => held.ok_or(format!("give a name, a file, or at least {MIN_DIGEST_DIGITS} digits of a digest"))?,
            };
            loader.load(kind, &code, &settings).map_err(|error| error.to_string())
        };
        spawn_blocking(load).await.unwrap_or_else(|error| Err(error.to_string())).map_err(|cause| {
            warn!(kind = %kind, by, cause, "policy refused");
            refusal(Error::Invalid(cause))
        })
    }

    async fn change(&self, kind: PolicyKind, aim: Aim, by: String) -> Reply<v1::SwapPolicyResponse> {
        let (reply, answer) = oneshot::channel();
        let order = Order { kind, aim, by, reply: Some(reply) };
        self.driver.ask(move |driver| driver.change_policy(order)).await?;
        let Swapped { former, new } = answer.await.map_err(|_| Stopped)?.map_err(refusal)?;
        self.driver.saved().await?;
        Ok(Response::new(v1::SwapPolicyResponse { policy: Some(policy(new)), former: Some(policy(former)) }))
    }
}

#[tonic::async_trait]
impl PolicyService for Service {
    async fn list_policies(&self, _: Request<v1::ListPoliciesRequest>) -> Reply<v1::ListPoliciesResponse> {
        let (policies, shadows) = self.driver.look(|driver| (driver.policies(), driver.supervisor().shadows())).await?;
        let (policies, shadows) =
            (policies.into_iter().map(policy).collect(), shadows.into_iter().map(shadow).collect());
        Ok(Response::new(v1::ListPoliciesResponse { policies, shadows }))
    }

    async fn list_policy_changes(
        &self,
        _: Request<v1::ListPolicyChangesRequest>,
    ) -> Reply<v1::ListPolicyChangesResponse> {
        let changes = self.driver.look(|driver| driver.supervisor().changes()).await?;
        Ok(Response::new(v1::ListPolicyChangesResponse { changes: changes.into_iter().map(change).collect() }))
    }

    async fn swap_policy(&self, request: Request<v1::SwapPolicyRequest>) -> Reply<v1::SwapPolicyResponse> {
        let by = caller(&request);
        let plugin = self.load(request.into_inner().choice, &by).await?;
        self.change(plugin.info().kind, Aim::Swap(plugin), by).await
    }

    async fn roll_back_policy(&self, request: Request<v1::RollBackPolicyRequest>) -> Reply<v1::SwapPolicyResponse> {
        self.change(read_kind(&request.get_ref().kind)?, Aim::Rollback, caller(&request)).await
    }

    async fn start_shadow(&self, request: Request<v1::StartShadowRequest>) -> Reply<v1::StartShadowResponse> {
        let by = caller(&request);
        let plugin = self.load(request.into_inner().choice, &by).await?;
        let start = move |driver: &mut Driver| {
            let replaced = driver.stop_shadow(plugin.info().kind, &by).ok();
            (driver.start_shadow(plugin, &by), replaced)
        };
        let (started, replaced) = self.driver.ask(start).await?;
        Ok(Response::new(v1::StartShadowResponse { shadow: Some(shadow(started)), replaced: replaced.map(shadow) }))
    }

    async fn stop_shadow(&self, request: Request<v1::StopShadowRequest>) -> Reply<v1::Shadow> {
        let (kind, by) = (read_kind(&request.get_ref().kind)?, caller(&request));
        let stop = move |driver: &mut Driver| driver.stop_shadow(kind, &by);
        Ok(Response::new(shadow(self.driver.ask(stop).await?.map_err(refusal)?)))
    }
}

fn caller<T>(request: &Request<T>) -> String {
    let name = Caller::of(request.extensions()).name().to_owned();
    request.remote_addr().map(|address| format!("{name} at {}", address.ip())).unwrap_or(name)
}

fn read_kind(kind: &str) -> Result<PolicyKind, Status> {
    kind.parse().map_err(refusal)
}

fn read_settings(text: &str) -> Result<Settings, Error> {
    match text.len() {
        0 => Ok(Settings::new()),
        1..=MAX_SETTINGS_BYTES => serde_json::from_str(text).map_err(|error| {
            Error::Invalid(format!("the settings are not a JSON object: {}", printable(&error.to_string(), 200)))
        }),
        _ => Err(Error::Invalid(format!("the settings are larger than {} KiB", MAX_SETTINGS_BYTES >> 10))),
    }
}

pub(super) fn policy(PolicyStatus { plugin, faults, last_fault, costs, warnings }: PolicyStatus) -> v1::Policy {
    let info = plugin.info().clone();
    v1::Policy {
        kind: info.kind.to_string(),
        name: info.name,
        version: info.version,
        digest: info.digest,
        settings: info.settings,
        faults,
        last_fault: last_fault.unwrap_or_default(),
        shipped: plugin.code().is_shipped(),
        cost: Some(cost(&costs)),
        warnings,
    }
}

fn cost(costs: &Costs) -> v1::PolicyCost {
    v1::PolicyCost {
        rounds: costs.rounds,
        median_seconds: costs.percentile(50).as_secs_f64(),
        p99_seconds: costs.percentile(99).as_secs_f64(),
        max_seconds: costs.longest.as_secs_f64(),
        memory_bytes: costs.memory_bytes as u64,
    }
}

fn change(PolicyChange { at_ms, kind, action, by, name, digest, settings, detail }: PolicyChange) -> v1::PolicyChange {
    v1::PolicyChange { at: at_ms as f64 / 1000.0, kind, action: action.to_string(), by, name, digest, settings, detail }
}

fn shadow(ShadowStatus { candidate, started_at, missed_rounds, report }: ShadowStatus) -> v1::Shadow {
    let units =
        |(resource, thousandths): (String, i64)| (resource, thousandths as f64 / Quantity::ONE.thousandths() as f64);
    let roles = report.roles.into_iter().filter(|(_, effect)| !effect.gain.is_empty() || effect.tasks_moved > 0);
    let roles = roles.map(|(role, it)| shadow::RoleEffect {
        role,
        gain: it.gain.into_iter().map(units).collect(),
        tasks_moved: it.tasks_moved,
    });
    let differences = report.differences.into_iter().map(|it| shadow::Difference {
        at: it.at.as_secs_f64(),
        only_live: it.only_live,
        only_candidate: it.only_candidate,
    });
    v1::Shadow {
        candidate: Some(policy(candidate)),
        started_at: started_at.as_secs_f64(),
        rounds: report.rounds,
        differing_rounds: report.differing_rounds,
        missed_rounds,
        roles: roles.collect(),
        differences: differences.collect(),
    }
}
