//! `PolicyService`.

use std::sync::Arc;

use apportion_access::Caller;
use apportion_core::{Error, PolicyKind};
use apportion_driver::policy::{MAX_SETTINGS_BYTES, SettingsChange, SwapGoal, SwapRequest, Swapped};
use apportion_driver::{Driver, Handle, Stopped};
use apportion_proto::v1::policy_choice::{Source, Upload};
use apportion_proto::v1::{self, policy_service_server::PolicyService};
use apportion_runtime::{Code, Plugin, Settings};
use apportion_types::printable;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::spawn_blocking;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status};
use tracing::{info, warn};

use super::backup::in_chunks;
use super::status::refusal;
use super::write::{policies, policy, policy_changes, shadow};

/// Each load may take `sandbox.compile_memory_mib`.
const MAX_LOADS: usize = 2;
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
        let loader = self.driver.ask(|driver| driver.policy_manager().loader().clone()).await.map_err(refusal)?;
        let held = match &source {
            Some(Source::Digest(digits)) if digits.len() >= MIN_DIGEST_DIGITS => {
                let digits = digits.to_ascii_lowercase();
                Some(
                    self.driver
                        .request(move |driver| driver.policy_manager().find(kind, &digits))
                        .await
                        .map_err(refusal)?,
                )
            }
            _ => None,
        };
        let turn = self.loads.clone().acquire_owned().await.map_err(|_| refusal(Stopped))?;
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

    async fn change(&self, kind: PolicyKind, goal: SwapGoal, by: String) -> Reply<v1::SwapPolicyResponse> {
        let Swapped { former, new, .. } = self.reach(kind, goal, by).await?;
        Ok(Response::new(v1::SwapPolicyResponse { policy: Some(policy(new)), former: Some(policy(former)) }))
    }

    /// Returns once the change is in force and durable.
    async fn reach(&self, kind: PolicyKind, goal: SwapGoal, by: String) -> Result<Swapped, Status> {
        let (reply, answer) = oneshot::channel();
        let swap = SwapRequest { kind, goal, by, reply: Some(reply) };
        self.driver.ask(move |driver| driver.change_policy(swap)).await.map_err(refusal)?;
        let swapped = answer.await.map_err(|_| refusal(Stopped))?.map_err(refusal)?;
        self.driver.saved().await.map_err(refusal)?;
        Ok(swapped)
    }
}

#[tonic::async_trait]
impl PolicyService for Service {
    async fn list_policies(&self, _: Request<v1::ListPoliciesRequest>) -> Reply<v1::ListPoliciesResponse> {
        let view = |driver: &Driver| (driver.policies(), driver.policy_manager().shadows());
        let (in_force, shadows) = self.driver.look(view).await.map_err(refusal)?;
        Ok(Response::new(policies(in_force, shadows)))
    }

    async fn list_policy_changes(
        &self,
        _: Request<v1::ListPolicyChangesRequest>,
    ) -> Reply<v1::ListPolicyChangesResponse> {
        let changes = self.driver.look(|driver| driver.policy_manager().changes()).await.map_err(refusal)?;
        Ok(Response::new(policy_changes(changes)))
    }

    async fn swap_policy(&self, request: Request<v1::SwapPolicyRequest>) -> Reply<v1::SwapPolicyResponse> {
        let by = caller(&request);
        let plugin = self.load(request.into_inner().choice, &by).await?;
        self.change(plugin.info().kind, SwapGoal::Swap(plugin), by).await
    }

    async fn set_policy_settings(
        &self,
        request: Request<v1::SetPolicySettingsRequest>,
    ) -> Reply<v1::SetPolicySettingsResponse> {
        let (by, v1::SetPolicySettingsRequest { kind, settings, reset }) = (caller(&request), request.into_inner());
        let change = SettingsChange { set: read_settings(&settings).map_err(refusal)?, reset };
        let Swapped { former, new, restarted } = self.reach(read_kind(&kind)?, SwapGoal::Set(change), by).await?;
        let (policy, former) = (Some(policy(new)), Some(policy(former)));
        Ok(Response::new(v1::SetPolicySettingsResponse { policy, former, restarted }))
    }

    async fn roll_back_policy(&self, request: Request<v1::RollBackPolicyRequest>) -> Reply<v1::SwapPolicyResponse> {
        self.change(read_kind(&request.get_ref().kind)?, SwapGoal::Rollback, caller(&request)).await
    }

    async fn start_shadow(&self, request: Request<v1::StartShadowRequest>) -> Reply<v1::StartShadowResponse> {
        let by = caller(&request);
        let plugin = self.load(request.into_inner().choice, &by).await?;
        let start = move |driver: &mut Driver| {
            let replaced = driver.stop_shadow(plugin.info().kind, &by).ok();
            (driver.start_shadow(plugin, &by), replaced)
        };
        let (started, replaced) = self.driver.ask(start).await.map_err(refusal)?;
        Ok(Response::new(v1::StartShadowResponse { shadow: Some(shadow(started)), replaced: replaced.map(shadow) }))
    }

    async fn stop_shadow(&self, request: Request<v1::StopShadowRequest>) -> Reply<v1::Shadow> {
        let (kind, by) = (read_kind(&request.get_ref().kind)?, caller(&request));
        let stop = move |driver: &mut Driver| driver.stop_shadow(kind, &by);
        Ok(Response::new(shadow(self.driver.request(stop).await.map_err(refusal)?)))
    }

    type CaptureClusterStream = BoxStream<v1::CaptureChunk>;

    async fn capture_cluster(&self, request: Request<v1::CaptureClusterRequest>) -> Reply<Self::CaptureClusterStream> {
        let capture = self.driver.look(Driver::capture).await.map_err(refusal)?;
        let bytes = spawn_blocking(|| capture().encode()).await.map_err(|error| Status::internal(error.to_string()))?;
        info!(bytes = bytes.len(), by = caller(&request), "cluster captured");
        Ok(Response::new(in_chunks(bytes, |data| v1::CaptureChunk { data })))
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
