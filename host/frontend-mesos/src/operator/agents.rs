//! Operators taking agents out of service, and putting them back.

use std::time::Duration;

use apportion_core::{AgentState, Drain};
use apportion_driver::{Driver, Maintenance};
use apportion_mesos::http::Error;
use apportion_mesos::v1;
use apportion_mesos::v1::master::call::DrainAgent;
use axum::http::StatusCode;

use crate::api::{Api, bad_request, refusal};

pub(super) async fn drain(api: &Api, call: DrainAgent) -> Result<StatusCode, Error> {
    let read = |seconds: i64, nanos: i32| match (u64::try_from(seconds), u64::try_from(nanos)) {
        (Ok(seconds), Ok(nanos)) => Ok(Duration::from_secs(seconds) + Duration::from_nanos(nanos)),
        _ => Err(Error::bad_request("drain_agent.max_grace_period: it is negative")),
    };
    let max_grace = call.max_grace_period.map(|period| read(period.seconds, period.nanos)).transpose()?;
    let drain = Drain { max_grace, mark_gone: call.mark_gone(), ..Drain::default() };
    maintain(api, call.agent_id, Maintenance::Drain(drain)).await
}

pub(super) async fn maintain(api: &Api, agent: v1::AgentId, change: Maintenance) -> Result<StatusCode, Error> {
    let carry_out = move |driver: &mut Driver| {
        let id = agent.value;
        let refuse = |status, cause: &str| Err(refusal(status, format!("agent_id: the agent {id:?} {cause}")));
        match (&change, driver.cluster.view().agent(&id).map(|agent| agent.state)) {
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
    api.ask(carry_out).await?
}
