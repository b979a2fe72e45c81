//! Every gRPC method, Mesos call and route, tried by everybody. They are read from the definitions, and one
//! that is not named here is expected to be for operators alone.

use apportion_client::open_channel;
use apportion_mesos::v1::{executor, master, scheduler};
use prost::Message;
use prost_types::FileDescriptorSet;
use tonic::client::Grpc;
use tonic::{Code, Request};
use tonic_prost::ProstCodec;

use crate::fixture::soon;
use crate::secured::{Daemon, Dir, SecuredCluster, basic};

pub(crate) const MASTER_ROUTES: &str = include_str!("../../../frontend-mesos/src/legacy/mod.rs");
pub(crate) const AGENT_ROUTES: &str = include_str!("../../../agent/src/mesos/http/mod.rs");

const OPEN: Option<&[&str]> = None;
const NOBODY: Option<&[&str]> = Some(&[]);
const ALL: Option<&[&str]> = Some(&["admin", "ann", "viewer", "nodes"]);
const READERS: Option<&[&str]> = Some(&["admin", "ann", "viewer"]);
const USERS: Option<&[&str]> = Some(&["admin", "ann"]);
const OPERATORS: Option<&[&str]> = Some(&["admin"]);
const AGENTS: Option<&[&str]> = Some(&["nodes"]);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Outcome {
    Unauthenticated,
    Denied,
    LetThrough,
}

/// Each value of `Authorization` to try, with a label and with how it must fare.
fn attempts(dir: &Dir, admitted: Option<&[&str]>) -> Vec<(String, Option<String>, Outcome)> {
    let token = dir.token("admin");
    let wrong = [
        ("no credentials", None),
        ("an unknown token", Some("Bearer 0123456789abcdef".to_owned())),
        ("part of a token", Some(format!("Bearer {}", &token[..token.len() - 1]))),
        ("an empty password", Some(basic("admin", ""))),
        ("another's token", Some(basic("admin", &dir.token("viewer")))),
        ("another scheme", Some(format!("Digest {token}"))),
    ];
    let stranger = if admitted.is_some() { Outcome::Unauthenticated } else { Outcome::LetThrough };
    let mut attempts: Vec<_> = wrong.map(|(label, value)| (label.to_owned(), value, stranger)).into();
    for &name in ALL.unwrap() {
        let outcome = match admitted {
            Some([]) => Outcome::Unauthenticated,
            Some(admitted) if !admitted.contains(&name) => Outcome::Denied,
            _ => Outcome::LetThrough,
        };
        attempts.push((format!("{name} by Basic"), Some(dir.basic(name)), outcome));
        attempts.push((format!("{name} by Bearer"), Some(format!("Bearer {}", dir.token(name))), outcome));
    }
    attempts
}

/// Each as `/SERVICE/METHOD`, with one that does not exist.
fn grpc_methods() -> Vec<String> {
    let sets = [
        apportion_proto::FILE_DESCRIPTOR_SET,
        tonic_health::pb::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET,
    ];
    let mut paths = vec!["/apportion.v1.OperatorService/AddedLater".to_owned()];
    for file in sets.into_iter().flat_map(|set| FileDescriptorSet::decode(set).unwrap().file) {
        for service in &file.service {
            paths.extend(
                service.method.iter().map(|it| format!("/{}.{}/{}", file.package(), service.name(), it.name())),
            );
        }
    }
    assert!(paths.len() > 30, "{paths:?}");
    paths
}

async fn walk_grpc(dir: &Dir, daemon: &Daemon, admitted: impl Fn(&str, &str) -> Option<&'static [&'static str]>) {
    let mut client = Grpc::new(open_channel(&daemon.address).await.unwrap());
    for path in grpc_methods() {
        let admitted = match path.rsplit_once('.').unwrap().1.split_once('/').unwrap() {
            ("Health", _) => OPEN,
            ("ServerReflection", _) => ALL,
            (service, method) => admitted(service, method),
        };
        for (label, authorization, expected) in attempts(dir, admitted) {
            // An empty message is one of every type.
            let mut request = Request::new(tokio_stream::once(()));
            authorization.map(|value| request.metadata_mut().insert("authorization", value.parse().unwrap()));
            client.ready().await.unwrap();
            let answer = soon(client.streaming(request, path.parse().unwrap(), ProstCodec::<(), ()>::default())).await;
            let outcome = match answer.as_ref().map_err(|status| status.code()) {
                Err(Code::Unauthenticated) => Outcome::Unauthenticated,
                Err(Code::PermissionDenied) => Outcome::Denied,
                _ => Outcome::LetThrough,
            };
            assert_eq!(outcome, expected, "{path} with {label}: {answer:?}");
            dir.assert_no_token_in(&format!("{answer:?}"));
        }
    }
}

fn try_http(dir: &Dir, daemon: &Daemon, target: &str, body: &str, admitted: Option<&[&str]>) {
    for (label, authorization, expected) in attempts(dir, admitted) {
        let reply = daemon.request(authorization.as_deref(), target, body);
        let outcome = match reply.status {
            401 if reply.header("Www-Authenticate").is_some() => Outcome::Unauthenticated,
            403 => Outcome::Denied,
            _ => Outcome::LetThrough,
        };
        assert_eq!(outcome, expected, "{target} {body} with {label}: {reply:?}");
        dir.assert_no_token_in(&reply.body);
    }
}

/// The paths of a route table, whose lines are like `("/health", Route::Health),`.
pub(crate) fn paths_in(source: &str) -> Vec<&str> {
    let paths: Vec<_> =
        source.lines().filter_map(|line| Some(line.trim().strip_prefix("(\"/")?.split_once('"')?.0)).collect();
    assert!(paths.len() > 15, "the routes are no longer where they were: {paths:?}");
    paths
}

/// Tries the paths of a route table, and one that is not there.
fn walk_routes(
    dir: &Dir,
    daemon: &Daemon,
    (source, prefix): (&str, &str),
    admitted: impl Fn(&str, &str) -> Option<&'static [&'static str]>,
) {
    for path in paths_in(source).into_iter().chain(["added-later"]) {
        for method in ["GET", "POST", "PUT", "DELETE"] {
            try_http(dir, daemon, &format!("{method} /{path}"), "", admitted(method, path));
        }
        let disguised = format!("POST //{prefix}/%{:x}{}/", path.as_bytes()[0], &path[1..]);
        try_http(dir, daemon, &disguised, "", admitted("POST", path));
    }
}

/// The names of all the values of a protobuf enum.
pub(crate) fn names<T: TryFrom<i32>>(name: fn(&T) -> &'static str) -> impl Iterator<Item = &'static str> {
    (0..1000).filter_map(move |number| T::try_from(number).ok().as_ref().map(name))
}

fn call(kind: &str) -> String {
    format!(r#"{{"type": "{kind}"}}"#)
}

#[tokio::test]
async fn the_master_lets_each_caller_in_just_so_far() {
    let SecuredCluster { master, dir } = &SecuredCluster::start();
    walk_grpc(dir, master, |service, method| match (service, method) {
        ("AgentService", _) => AGENTS,
        ("FrameworkService", _)
        | (
            _,
            "SubmitJob" | "DryRunJob" | "UpdateJob" | "RetryJob" | "Kill" | "KillMany" | "ReadTaskOutput"
            | "WriteTaskInput" | "FetchTaskFiles",
        ) => USERS,
        (_, "GetStatus") => ALL,
        (_, "WatchJob" | "Explain" | "GetUsage" | "Audit") => READERS,
        _ if method.starts_with("List") => READERS,
        _ => OPERATORS,
    })
    .await;

    for kind in names(scheduler::call::Type::as_str_name) {
        try_http(dir, master, "POST /api/v1/scheduler", &call(kind), USERS);
    }
    for kind in names(master::call::Type::as_str_name) {
        let admitted = match kind {
            "SUBSCRIBE" | "LIST_FILES" | "READ_FILE" => READERS,
            "TEARDOWN" => USERS,
            _ if kind.starts_with("GET_") => READERS,
            _ => OPERATORS,
        };
        try_http(dir, master, "POST /api/v1", &call(kind), admitted);
    }
    walk_routes(dir, master, (MASTER_ROUTES, "master"), |method, path| match path.trim_end_matches(".json") {
        "health" | "version" | "redirect" => OPEN,
        "flags" | "metrics/snapshot" | "state" | "state-summary" | "slaves" | "frameworks" | "tasks" | "roles" => {
            READERS
        }
        "quota" | "weights" | "maintenance/schedule" | "maintenance/status" if method == "GET" => READERS,
        "teardown" => USERS,
        _ if path.starts_with("files/") => READERS,
        _ => OPERATORS,
    });
    for path in ["/metrics", "/", "/ui/main.js", "/ui/data/overview", "/ui/added-later"] {
        try_http(dir, master, &format!("GET {path}"), "", READERS);
    }
    try_http(dir, master, "GET /ui/output", "", USERS);
    assert!(master.process.stderr().contains("access refused"));
    dir.assert_no_token_in(&master.process.stderr());
}

#[tokio::test]
async fn the_agent_lets_each_caller_in_just_so_far() {
    let cluster = SecuredCluster::start();
    let (dir, agent) = (&cluster.dir, &cluster.agent(""));
    walk_grpc(dir, agent, |_, _| OPERATORS).await;

    for kind in names(executor::call::Type::as_str_name) {
        try_http(dir, agent, "POST /api/v1/executor", &call(kind), NOBODY);
    }
    walk_routes(dir, agent, (AGENT_ROUTES, "slave(1)"), |_, path| match path.trim_end_matches(".json") {
        "health" | "version" => OPEN,
        "api/v1/executor" => NOBODY,
        "state" | "flags" | "metrics/snapshot" | "monitor/statistics" => READERS,
        _ if path.starts_with("files/") => USERS,
        _ => OPERATORS,
    });
    try_http(dir, agent, "GET /metrics", "", READERS);
    dir.assert_no_token_in(&(agent.process.stderr() + &cluster.master.process.stderr()));
}
