//! `SandboxService`, through which the master reaches tasks' output and input.

use apportion_proto::v1::input::Part;
use apportion_proto::v1::sandbox_service_server::{SandboxService, SandboxServiceServer};
use apportion_proto::v1::{Input, InputReceipt, Output, ReadOutputRequest};
use axum::Router;
use axum::routing::get;
use tokio_stream::wrappers::ReceiverStream;
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

use super::{Endpoints, input, output, prometheus};
use crate::task_key::TaskKey;

impl Endpoints {
    /// Routes every service and endpoint.
    pub(crate) async fn router(self) -> Router {
        let (reporter, health) = tonic_health::server::health_reporter();
        reporter.set_serving::<SandboxServiceServer<Self>>().await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(apportion_proto::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                // The descriptors also hold the master's services, which must not be listed here.
                .with_service_name(apportion_proto::v1::sandbox_service_server::SERVICE_NAME)
                .with_service_name(tonic_health::pb::health_server::SERVICE_NAME)
        };
        let routes = Routes::new(SandboxServiceServer::new(self.clone()))
            .add_service(health)
            .add_service(reflection().build_v1().expect("the descriptors are built in"))
            .add_service(reflection().build_v1alpha().expect("the descriptors are built in"));
        let Self { agent, tasks, .. } = self.clone();
        let scrape = get(|| async move { prometheus::scrape(&agent, &tasks).await });
        routes.into_axum_router().route(prometheus::PATH, scrape).fallback(move |request| self.answer(request))
    }
}

#[tonic::async_trait]
impl SandboxService for Endpoints {
    type ReadOutputStream = ReceiverStream<Result<Output, Status>>;
    type WriteInputStream = ReceiverStream<Result<InputReceipt, Status>>;

    async fn read_output(
        &self,
        request: Request<ReadOutputRequest>,
    ) -> tonic::Result<Response<Self::ReadOutputStream>> {
        let request = request.into_inner();
        let key = checked_key(&request.framework_id, &request.task_id)?;
        output::read(self, key, request).await.map(Response::new)
    }

    async fn write_input(&self, request: Request<Streaming<Input>>) -> tonic::Result<Response<Self::WriteInputStream>> {
        let mut input = request.into_inner();
        let Some(Input { part: Some(Part::Target(target)) }) = input.message().await? else {
            return Err(Status::invalid_argument("the first message must name the task"));
        };
        input::write(&self.tasks, &checked_key(&target.framework_id, &target.task_id)?, input).await.map(Response::new)
    }
}

fn checked_key(framework_id: &str, task_id: &str) -> tonic::Result<TaskKey> {
    let key = TaskKey::from_wire(framework_id, task_id);
    key.check().map(|()| key).map_err(|error| Status::invalid_argument(error.to_string()))
}
