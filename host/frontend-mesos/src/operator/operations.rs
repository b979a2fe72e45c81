//! Operators' reservations and volumes.

use apportion_core::{AgentInfo, Error as Refused, OperationStatus};
use apportion_driver::Driver;
use apportion_mesos::convert::{read_create, read_destroy, read_grow, read_reserve, read_shrink, read_unreserve};
use apportion_mesos::http::Error;
use apportion_mesos::v1;
use apportion_mesos::v1::master::call;
use apportion_types::{Invalid, Operation, OperationState, Resources};
use axum::http::StatusCode;

use crate::api::{Api, bad_request, bad_request_or_conflict, refusal, unavailable};

/// Each step is checked against all that the agent has, on the driver's thread.
const MAX_STEPS: usize = 1000;

#[allow(clippy::large_enum_variant, reason = "one is made for each call, and moved once")]
pub(crate) enum Change {
    Reserve(call::ReserveResources),
    Unreserve(call::UnreserveResources),
    Create(call::CreateVolumes),
    Destroy(call::DestroyVolumes),
    Grow(call::GrowVolume),
    Shrink(call::ShrinkVolume),
}

impl Change {
    fn agent(&self) -> Option<&v1::AgentId> {
        match self {
            Self::Reserve(call) => Some(&call.agent_id),
            Self::Unreserve(call) => Some(&call.agent_id),
            Self::Create(call) => Some(&call.agent_id),
            Self::Destroy(call) => Some(&call.agent_id),
            Self::Grow(call) => call.agent_id.as_ref(),
            Self::Shrink(call) => call.agent_id.as_ref(),
        }
    }

    fn steps(&self, total: &Resources) -> Result<Vec<Operation>, Invalid> {
        match self {
            Self::Reserve(call) => read_reserve(&call.source, &call.resources),
            Self::Unreserve(call) => read_unreserve(&call.resources),
            Self::Create(call) => read_create(&call.volumes),
            Self::Destroy(call) => read_destroy(&call.volumes, total),
            Self::Grow(call) => read_grow(&call.volume, &call.addition, total),
            Self::Shrink(call) => read_shrink(&call.volume, &call.subtract, total),
        }
    }
}

/// Returns once the agent has made the change. Mesos answers earlier, and so may lose what it has accepted.
pub(crate) async fn apply(api: &Api, change: Change) -> Result<StatusCode, Error> {
    let id = change.agent().ok_or_else(|| Error::bad_request("agent_id: this field is required"))?.value.clone();
    let agent = api.ask(move |driver| find(driver, &id)).await?.map_err(bad_request)?;
    let steps = change.steps(&agent.total)?;
    if steps.len() > MAX_STEPS {
        return Err(bad_request(format!("volumes: one call takes at most {MAX_STEPS}")));
    }
    let operate = move |driver: &mut Driver| {
        let id = &agent.spec.id;
        rehearse(find(driver, id)?, &steps)?;
        // By force, because Mesos does not consult quota here.
        steps.into_iter().map(|step| driver.operate(id, step, true)).collect::<Result<Vec<_>, _>>()
    };
    for step in api.ask(operate).await?.map_err(bad_request_or_conflict)? {
        require_finished(step.status().await.map_err(unavailable)?)?;
    }
    Ok(StatusCode::ACCEPTED)
}

fn require_finished(OperationStatus { state, message, .. }: OperationStatus) -> Result<(), Error> {
    match state {
        OperationState::Finished => Ok(()),
        OperationState::Failed | OperationState::Error => {
            Err(refusal(StatusCode::CONFLICT, format!("the operation failed on its agent: {message}")))
        }
        OperationState::Pending => Err(unavailable("the agent has not answered; it may yet make the change")),
        _ => Err(unavailable(format!("the operation is {state}: {message}"))),
    }
}

fn find(driver: &Driver, id: &str) -> Result<AgentInfo, Refused> {
    let agent = driver.cluster.agent_spec(id).and_then(|_| driver.cluster.view().agent(id));
    agent.ok_or_else(|| Refused::NotFound(format!("agent_id: the agent {id:?} is unknown")))
}

/// Tries the steps on a copy, so that none is taken unless all can be. To Mesos, a volume that is
/// missing or in use and an id that is taken make a call invalid, where the cluster sees a conflict.
fn rehearse(agent: AgentInfo, steps: &[Operation]) -> Result<(), Refused> {
    let AgentInfo { mut total, mut free, used, offered, .. } = agent;
    offered.iter().try_for_each(|entry| free.add(entry.clone()))?;
    for step in steps {
        let conversion = step.conversion()?;
        let (consumed, produced) = (conversion.consumed, conversion.produced.unwrap_or_default());
        let exists = total.checked_sub(&consumed).is_some();
        match step {
            Operation::DestroyVolume(volume) if !exists => {
                return Err(Refused::Invalid(format!("volumes: the agent has no {volume}")));
            }
            Operation::DestroyVolume(volume) if used.iter().any(|entry| entry.terms == volume.terms) => {
                return Err(Refused::Invalid(format!("volumes: {volume} is in use")));
            }
            _ if !exists => return Err(Refused::Conflict(format!("it needs {consumed}, which the agent lacks"))),
            _ => total = total.convert(&consumed, &produced)?,
        }
        let is_taken = |_| Refused::Conflict(format!("it needs {consumed}, which is neither free nor on offer"));
        free = free.convert(&consumed, &produced).map_err(is_taken)?;
    }
    Ok(())
}
