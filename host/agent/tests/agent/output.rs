use std::fs;

use apportion_proto::v1::output::Channel;
use apportion_proto::v1::sandbox_service_client::SandboxServiceClient;
use apportion_proto::v1::{Output, ReadOutputRequest, TaskState};
use tonic::transport::Endpoint;
use tonic::{Code, Status, Streaming};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;

use crate::fixture::{Cluster, UNTIL_RELEASED, eventually, soon};
use crate::master::{FRAMEWORK, shell};

trials![
    a_forgotten_tasks_output_comes_whole_and_in_chunks,
    following_lasts_until_the_task_ends,
    a_follower_is_told_when_the_agent_leaves_and_can_follow_the_next,
    a_plain_read_does_not_wait_for_the_task,
    the_newest_run_is_read,
    unknown_and_invalid_ids_are_refused,
    a_replaced_file_is_not_read,
    a_replaced_sandbox_is_not_read,
    health_and_reflection_are_served,
];

async fn connect(cluster: &Cluster) -> tonic::transport::Channel {
    Endpoint::new(format!("http://{}", cluster.registration.address)).unwrap().connect().await.unwrap()
}

async fn open(cluster: &Cluster, task_id: &str, follow: bool) -> Result<Streaming<Output>, Status> {
    let request =
        ReadOutputRequest { framework_id: FRAMEWORK.into(), task_id: task_id.into(), follow, ..Default::default() };
    let mut client = SandboxServiceClient::new(connect(cluster).await);
    Ok(soon("the output", client.read_output(request)).await?.into_inner())
}

#[derive(Default)]
struct Transcript {
    stdout: String,
    stderr: String,
    failure: Option<Code>,
}

async fn transcribe(mut stream: Streaming<Output>) -> Transcript {
    let mut transcript = Transcript::default();
    loop {
        let chunk = match soon("more output", stream.message()).await {
            Ok(Some(chunk)) => chunk,
            end => return Transcript { failure: end.err().map(|status| status.code()), ..transcript },
        };
        assert!(chunk.data.len() <= 64 * 1024);
        let text = if chunk.channel() == Channel::Stdout { &mut transcript.stdout } else { &mut transcript.stderr };
        text.push_str(str::from_utf8(&chunk.data).unwrap());
    }
}

async fn read(cluster: &Cluster, task_id: &str, follow: bool) -> Transcript {
    transcribe(open(cluster, task_id, follow).await.unwrap()).await
}

async fn a_forgotten_tasks_output_comes_whole_and_in_chunks() {
    let mut cluster = Cluster::start().await;
    cluster.session.run(shell("t", "seq 100000; echo done >&2")).await;
    assert_eq!(cluster.reconnect().await.tasks, []);
    let expected: String = (1..=100_000).map(|line| format!("{line}\n")).collect();
    for follow in [false, true] {
        let Transcript { stdout, stderr, failure } = read(&cluster, "t", follow).await;
        assert!(stdout == expected, "{} bytes of {} arrived", stdout.len(), expected.len());
        assert_eq!((stderr.as_str(), failure), ("done\n", None));
    }
}

async fn following_lasts_until_the_task_ends() {
    let mut cluster = Cluster::start().await;
    cluster.session.start(shell("t", &format!("echo first; {UNTIL_RELEASED}; echo last"))).await;
    let mut stream = open(&cluster, "t", true).await.unwrap();
    assert_eq!(soon("the first line", stream.message()).await.unwrap().unwrap().data, b"first\n");
    cluster.dir.release("t");
    let rest = transcribe(stream).await;
    assert_eq!((rest.stdout.as_str(), rest.failure), ("last\n", None));
}

async fn a_plain_read_does_not_wait_for_the_task() {
    let mut cluster = Cluster::start().await;
    cluster.session.start(shell("t", "echo first; exec sleep 100")).await;
    eventually("the first line", || cluster.dir.read("t", "stdout").pop()).await;
    assert_eq!(read(&cluster, "t", false).await.stdout, "first\n");
}

async fn the_newest_run_is_read() {
    let mut cluster = Cluster::start().await;
    // Run 10 sorts before run 9 as text.
    for run in 1..=10 {
        cluster.session.run(shell("t", &format!("echo {run}"))).await;
    }
    assert_eq!(read(&cluster, "t", false).await.stdout, "10\n");
    assert_eq!(cluster.dir.read("t", "stdout"), "1\n");
}

async fn unknown_and_invalid_ids_are_refused() {
    let cluster = Cluster::start().await;
    assert_eq!(open(&cluster, "unknown", true).await.unwrap_err().code(), Code::NotFound);
    assert_eq!(open(&cluster, "..", true).await.unwrap_err().code(), Code::InvalidArgument);
}

async fn a_replaced_file_is_not_read() {
    let mut cluster = Cluster::start().await;
    for replace in ["ln -s other stdout", "mkfifo stdout", "mkdir stdout", "true"] {
        let script = format!("echo kept >&2; echo private > other; rm stdout; {replace}");
        assert_eq!(cluster.session.run(shell("t", &script)).await.state(), TaskState::Finished);
        let Transcript { stdout, stderr, failure } = read(&cluster, "t", true).await;
        assert_eq!((stdout.as_str(), stderr.as_str(), failure), ("", "kept\n", Some(Code::FailedPrecondition)));
    }
}

async fn a_replaced_sandbox_is_not_read() {
    let mut cluster = Cluster::start().await;
    cluster.session.run(shell("t", "echo private")).await;
    let (sandbox, elsewhere) = (cluster.dir.sandbox("t"), cluster.dir.path().join("elsewhere"));
    fs::rename(&sandbox, &elsewhere).unwrap();
    std::os::unix::fs::symlink(elsewhere, sandbox).unwrap();
    assert_eq!(open(&cluster, "t", false).await.unwrap_err().code(), Code::FailedPrecondition);
}

async fn health_and_reflection_are_served() {
    let cluster = Cluster::start().await;
    let channel = connect(&cluster).await;
    let health = HealthClient::new(channel.clone()).check(HealthCheckRequest::default()).await.unwrap();
    assert_eq!(health.get_ref().status(), ServingStatus::Serving);

    let message_request = Some(MessageRequest::ListServices(String::new()));
    let requests = tokio_stream::once(ServerReflectionRequest { host: String::new(), message_request });
    let mut answers = ServerReflectionClient::new(channel).server_reflection_info(requests).await.unwrap();
    let answer = answers.get_mut().message().await.unwrap().unwrap().message_response;
    let Some(MessageResponse::ListServicesResponse(list)) = answer else { panic!("unexpected answer {answer:?}") };
    let names: Vec<_> = list.service.iter().map(|service| service.name.as_str()).collect();
    assert_eq!(names, ["apportion.v1.SandboxService", "grpc.health.v1.Health"]);
}

async fn a_follower_is_told_when_the_agent_leaves_and_can_follow_the_next() {
    let mut cluster = Cluster::start().await;
    cluster.session.start(shell("t", &format!("echo first; {UNTIL_RELEASED}; echo last"))).await;
    let stream = open(&cluster, "t", true).await.unwrap();
    let (away, cut_short) = tokio::join!(cluster.detach(), transcribe(stream));
    assert!(cut_short.failure.is_some(), "the output would pass for complete");

    let cluster = away.resume().await;
    let stream = open(&cluster, "t", true).await.unwrap();
    cluster.dir.release("t");
    let whole = transcribe(stream).await;
    assert_eq!((whole.stdout.as_str(), whole.failure), ("first\nlast\n", None));
}
