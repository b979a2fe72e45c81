use apportion_mesos::Encoding::{Json, Protobuf};
use apportion_mesos::http::{self, AGENT_PREFIX};
use apportion_mesos::v1::scheduler::{Call, Event};
use axum::body::Body;
use axum::http::{HeaderMap, Request};
use axum::response::IntoResponse;
use http_body_util::BodyExt;
use serde_json::json;

use crate::message;

#[test]
fn accept_prefers_json() {
    assert_eq!(http::accepted(&HeaderMap::new()), Ok(Json));
    for (accept, expected) in [
        ("*/*", Ok(Json)),
        ("application/*", Ok(Json)),
        ("application/x-protobuf, application/json;q=0.5", Ok(Json)),
        ("application/x-protobuf", Ok(Protobuf)),
        ("application/json; q=0, */*", Ok(Protobuf)),
        ("text/html", Err(406)),
    ] {
        let headers = HeaderMap::from_iter([(axum::http::header::ACCEPT, accept.parse().unwrap())]);
        assert_eq!(http::accepted(&headers).map_err(|error| error.status.as_u16()), expected, "{accept}");
    }
}

#[tokio::test]
async fn a_call_is_refused_with_the_status_that_mesos_gives() {
    let too_large = " ".repeat(http::MAX_CALL_BYTES + 1);
    for (method, content_type, body, expected) in [
        ("POST", Some("application/json; charset=utf-8"), "{}", Ok(())),
        ("POST", Some("application/x-protobuf"), "", Ok(())),
        ("GET", None, "{}", Err(405)),
        ("POST", None, "{}", Err(400)),
        ("POST", Some("text/plain"), "{}", Err(415)),
        ("POST", Some("application/json"), "", Err(400)),
        ("POST", Some("application/json"), &too_large, Err(413)),
    ] {
        let request = content_type.into_iter().fold(Request::builder(), |it, value| it.header("content-type", value));
        let (head, body) = request.method(method).body(Body::from(body.to_owned())).unwrap().into_parts();
        let read = http::read_call::<Call>(&head, body).await;
        assert_eq!(read.map(drop).map_err(|error| error.status.as_u16()), expected, "{method} {content_type:?}");
    }
}

#[test]
fn errors_are_plain_text_and_replies_have_the_bare_media_type() {
    let refusal = http::Error::method_not_allowed("POST").into_response();
    assert_eq!(refusal.headers()["allow"], "POST");
    assert_eq!(refusal.headers()["content-type"], "text/plain; charset=utf-8");
    assert_eq!(http::reply(Protobuf, &Event::default()).headers()["content-type"], "application/x-protobuf");
}

#[tokio::test]
async fn each_record_is_one_chunk() {
    let record = http::record(Json, &message::<Event>(json!({"type": "HEARTBEAT"})));
    let mut response = http::stream(Json, tokio_stream::iter([record.clone(), record]));
    assert_eq!(response.headers()["content-type"], "application/json");
    for _ in 0..2 {
        assert_eq!(response.frame().await.unwrap().unwrap().into_data().unwrap(), "20\n{\"type\":\"HEARTBEAT\"}");
    }
    assert!(response.frame().await.is_none());
}

#[test]
fn a_path_finds_its_longest_route() {
    let routes = [("/state", 1), ("/api/v1/executor", 2), ("/api/v1", 3)];
    for (path, expected) in [
        ("/state//", Some(1)),
        ("/slave(1)/state", Some(1)),
        ("/slave%281%29/api/v1/executor/", Some(2)),
        ("/api/v1/executors", Some(3)),
        ("/state-summary", None),
        ("/master/state", None),
        ("/%ff", None),
        ("", None),
    ] {
        assert_eq!(http::route(path, AGENT_PREFIX, &routes).copied(), expected, "{path}");
    }
}
