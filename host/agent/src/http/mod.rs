//! What the agent serves: `SandboxService` over gRPC, `/metrics`, and whatever a Mesos agent would.

mod admission;
mod fetch;
mod input;
mod output;
mod prometheus;
mod service;

use std::sync::Arc;

use apportion_access::is_grpc;
use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};

pub(crate) use self::admission::Admission;
use crate::mesos::{self, AgentConfig};
use crate::sandboxes::Sandboxes;
use crate::tasks::TaskTable;

#[derive(Clone)]
pub(crate) struct Endpoints {
    pub(crate) agent: Arc<AgentConfig>,
    pub(crate) admission: Arc<Admission>,
    pub(crate) tasks: TaskTable,
    pub(crate) sandboxes: Arc<Sandboxes>,
}

impl Endpoints {
    /// Answers whatever no other route has taken.
    async fn answer(self, request: Request) -> Response {
        let request = request.into_parts();
        if is_grpc(&request.0) {
            return tonic::Status::unimplemented("").into_http::<Body>();
        }
        let caller = |head: &_| self.admission.executor_caller(head);
        mesos::http::answer(&self.agent, &self.tasks, caller, request).await.into_response()
    }
}
