//! `/api/v1/executor`: reads and checks a call, which the executor's session then answers.

use apportion_mesos::v1::executor::{Call, call};
use apportion_mesos::v1::task_status::Source;
use apportion_mesos::v1::{TaskState, TaskStatus};
use apportion_mesos::{Encoding, http};
use apportion_types::Invalid;
use axum::body::Body;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::Response;
use prost::Message;

use crate::mesos::executor::{ExecutorCaller, call_executor};
use crate::tasks::TaskTable;

/// An update or message has to fit in one message to the master.
const MAX_RELAYED_BYTES: usize = 12 << 20;

pub(super) async fn answer(
    caller: Option<ExecutorCaller>,
    tasks: &TaskTable,
    head: &Parts,
    body: Body,
) -> Result<Response, http::Error> {
    let unknown = || http::Error::new(StatusCode::FORBIDDEN, "cannot tell which Unix user this connection belongs to");
    let caller = caller.ok_or_else(unknown)?;
    let call: Call = http::read_call(head, body).await?;
    check(&call)?;
    let is_subscribe = call.r#type() == call::Type::Subscribe;
    let encoding = if is_subscribe { http::accepted(&head.headers)? } else { Encoding::Json };
    call_executor(tasks, caller, call, encoding).await
}

fn check(call: &Call) -> Result<(), Invalid> {
    let missing = |field| Invalid::new("this field is required").at(field);
    match call.r#type() {
        call::Type::Subscribe => {
            let replayed = &call.subscribe.as_ref().ok_or_else(|| missing("subscribe"))?.unacknowledged_updates;
            let checked = replayed.iter().try_for_each(|update| check_status(call, &update.status));
            checked.map_err(|error| error.at("subscribe.unacknowledged_updates"))
        }
        call::Type::Update => {
            let status = &call.update.as_ref().ok_or_else(|| missing("update"))?.status;
            check_status(call, status).map_err(|error| error.at("update"))
        }
        call::Type::Message => {
            let message = call.message.as_ref().ok_or_else(|| missing("message"))?;
            check_size(message).map_err(|error| error.at("message.data"))
        }
        call::Type::Heartbeat => Ok(()),
        call::Type::Unknown => Err(Invalid::new("it is missing or unknown").at("type")),
    }
}

fn check_status(call: &Call, status: &TaskStatus) -> Result<(), Invalid> {
    let (field, cause) = match status.state() {
        _ if status.uuid().len() != 16 => ("status.uuid", "it must be 16 bytes"),
        _ if status.source() != Source::Executor => ("status.source", "it must be SOURCE_EXECUTOR"),
        _ if status.executor_id.as_ref().is_some_and(|id| *id != call.executor_id) => {
            ("status.executor_id", "it is not the call's")
        }
        TaskState::TaskStaging | TaskState::TaskUnreachable | TaskState::TaskUnknown => {
            ("status.state", "an executor cannot report this state")
        }
        _ => return check_size(status).map_err(|error| error.at("status")),
    };
    Err(Invalid::new(cause).at(field))
}

fn check_size(message: &impl Message) -> Result<(), Invalid> {
    if message.encoded_len() > MAX_RELAYED_BYTES { Err(Invalid::new("it is larger than 12 MiB")) } else { Ok(()) }
}
