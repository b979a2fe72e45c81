//! Agents coming and going, and operators taking them out of service.

use std::sync::Arc;
use std::time::Duration;

use apportion_core::{AgentState, Drain, Time};
use apportion_mesos::http::Error;
use apportion_mesos::v1;
use apportion_mesos::v1::master::call::DrainAgent;
use axum::http::StatusCode;

use super::{bad_request, refusal};
use crate::driver::{Driver, Maintenance};
use crate::mesos::Api;

/// What Mesos tells about an agent and the cluster does not keep.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Tenure {
    pub(crate) registered_at: Time,
    pub(crate) reregistered_at: Option<Time>,
    /// The latest drain, and when it began.
    pub(crate) drain: Option<(Drain, Time)>,
}

impl Driver {
    pub(crate) fn mesos_agent_registered(&mut self, agent: &Arc<str>) {
        let now = self.cluster.now();
        if let Some(tenure) = self.mesos.operator.tenures.get_mut(agent) {
            tenure.reregistered_at = Some(now);
        } else {
            let drain = self.cluster.drain_of(agent).map(|drain| (drain, now));
            let tenure = Tenure { registered_at: now, reregistered_at: None, drain };
            self.mesos.operator.tenures.insert(agent.clone(), tenure);
            self.publish_agent(agent);
        }
        self.apply_schedule_to(agent);
    }

    pub(crate) fn mesos_agent_maintained(&mut self, agent: &str, change: Maintenance) {
        if let (Maintenance::Drain(drain), Some(tenure)) = (change, self.mesos.operator.tenures.get_mut(agent)) {
            tenure.drain = Some((drain, self.cluster.now()));
        }
    }

    pub(super) fn end_tenure(&mut self, agent: &Arc<str>) {
        self.mesos.operator.tenures.remove(agent);
        self.withdraw_notice(agent);
        self.publish_agent_removal(agent);
        // One that comes back with other GPUs is removed and added in one step.
        if self.cluster.agent_spec(agent).is_some() {
            self.mesos_agent_registered(agent);
        }
    }
}

pub(super) async fn drain(api: &Api, call: DrainAgent) -> Result<StatusCode, Error> {
    let read = |seconds: i64, nanos: i32| match (u64::try_from(seconds), u64::try_from(nanos)) {
        (Ok(seconds), Ok(nanos)) => Ok(Duration::from_secs(seconds) + Duration::from_nanos(nanos)),
        _ => Err(Error::bad_request("drain_agent.max_grace_period: it is negative")),
    };
    let max_grace = call.max_grace_period.map(|period| read(period.seconds, period.nanos)).transpose()?;
    let drain = Drain { max_grace, mark_gone: call.mark_gone() };
    maintain(api, call.agent_id, Maintenance::Drain(drain)).await
}

pub(super) async fn maintain(api: &Api, agent: v1::AgentId, change: Maintenance) -> Result<StatusCode, Error> {
    let carry_out = move |driver: &mut Driver| {
        let id = agent.value;
        let refuse = |status, cause: &str| Err(refusal(status, format!("agent_id: the agent {id:?} {cause}")));
        match (change, driver.cluster.agent(&id).map(|agent| agent.state)) {
            (Maintenance::MarkGone, None) => refuse(StatusCode::NOT_FOUND, "is unknown"),
            (_, None) => refuse(StatusCode::BAD_REQUEST, "is unknown"),
            (Maintenance::Reactivate, Some(AgentState::Active)) => {
                refuse(StatusCode::BAD_REQUEST, "is not deactivated")
            }
            (Maintenance::Reactivate, Some(AgentState::Draining)) => {
                refuse(StatusCode::BAD_REQUEST, "is still draining")
            }
            _ => driver.maintain(&id, change).map(|_| StatusCode::OK).map_err(bad_request),
        }
    };
    api.driver.ask(carry_out).await?
}
