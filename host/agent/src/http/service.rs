//! `SandboxService`, through which the master reaches tasks' output, input and files.

use std::io;

use apportion_execution::os::confined::Dir;
use apportion_proto::v1::input::Part;
use apportion_proto::v1::sandbox_service_server::{SandboxService, SandboxServiceServer};
use apportion_proto::v1::{FetchRequest, FileChunk, Input, InputReceipt, Output, ReadOutputRequest};
use axum::Router;
use axum::routing::get;
use tokio::task::spawn_blocking;
use tokio_stream::wrappers::ReceiverStream;
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

use super::{Endpoints, fetch, input, output, prometheus};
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

    /// Does something with the sandbox of a task's newest run, on a thread that may block.
    pub(super) async fn in_sandbox<T: Send + 'static>(
        &self,
        key: TaskKey,
        work: impl FnOnce(Dir) -> T + Send + 'static,
    ) -> tonic::Result<T> {
        // Until a live task has its sandbox, the newest run is an older one.
        if let Some(task) = self.tasks.live(&key) {
            task.wait_until(|progress| progress.sandbox.is_some() || !progress.is_watched()).await;
        }
        let (sandboxes, to_open) = (self.sandboxes.clone(), key.clone());
        let done = spawn_blocking(move || sandboxes.open_newest_run(&to_open).map(work)).await;
        done.unwrap_or_else(|error| Err(error.into())).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Status::not_found(format!("this agent has no {key}")),
            _ => Status::failed_precondition(format!("cannot open the sandbox of {key}: {error}")),
        })
    }
}

#[tonic::async_trait]
impl SandboxService for Endpoints {
    type ReadOutputStream = ReceiverStream<Result<Output, Status>>;
    type WriteInputStream = ReceiverStream<Result<InputReceipt, Status>>;
    type FetchFilesStream = ReceiverStream<Result<FileChunk, Status>>;

    async fn fetch_files(&self, request: Request<FetchRequest>) -> tonic::Result<Response<Self::FetchFilesStream>> {
        let FetchRequest { task, path } = request.into_inner();
        let key = task.map(|task| checked_key(&task.framework_id, &task.task_id));
        let key = key.unwrap_or_else(|| Err(Status::invalid_argument("no task is named")))?;
        fetch::start(self.in_sandbox(key, |sandbox| sandbox).await?, path.into()).map(Response::new)
    }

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
