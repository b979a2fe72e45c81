//! Each stated limit on requests and connections, and its refusal.

use std::io::{Read, Write};
use std::net::TcpStream;

use apportion_client::{Subscription, open_channel};
use apportion_proto::v1;
use apportion_proto::v1::operator_service_client::OperatorServiceClient;

use crate::http::{Connection, JSON};
use crate::process::{PATIENCE, wait_until};
use crate::secured::{Dir, SecuredCluster};

#[tokio::test]
async fn requests_beyond_a_limit_are_refused_with_the_limit() {
    let dir = Dir::new();
    let master = &dir.daemon("master", "");
    let mut operator = OperatorServiceClient::new(open_channel(&master.address).await.unwrap());
    for (name, role, count, cause) in [
        ("n".repeat(256), "r".to_owned(), 1, "the most allowed is 255"),
        ("n".repeat(9 << 20), "r".to_owned(), 1, "the limit is: 8388608 bytes"),
        ("n".to_owned(), ["r"; 33].join("/"), 1, "nested more than 32 deep"),
        ("n".to_owned(), "r".to_owned(), 1_000_001, "1000000"),
    ] {
        let demand = v1::Demand { role, count, size: [("cpus".to_owned(), 1.0)].into(), ..Default::default() };
        let command = v1::Command { argv: vec!["true".into()], ..Default::default() };
        let request = v1::SubmitJobRequest { name, demand: Some(demand), command: Some(command), ..Default::default() };
        let status = operator.submit_job(request).await.unwrap_err();
        assert!(status.message().contains(cause), "{status}");
    }

    let roles = (0..10_001).fold(Subscription::new("f"), |it, number| it.role(format!("r{number}").parse().unwrap()));
    let error = apportion_client::Framework::connect(&master.address, roles).await.unwrap_err().to_string();
    assert!(error.contains("more than 10000 roles"), "{error}");

    let nested = master.request(None, "POST /api/v1", &format!(r#"{{"x": {}"#, "[".repeat(100_000)));
    assert!(nested.status == 400 && nested.body.contains("this is not JSON"), "{nested:?}");
    let large = master.request(None, "POST /api/v1", &" ".repeat((16 << 20) + 1));
    assert!(large.status == 413 && large.body.contains("16777216 bytes"), "{large:?}");

    let mut socket = TcpStream::connect(&master.address).unwrap();
    let _ = socket.write_all(format!("GET /health HTTP/1.1\r\nLong: {}", "x".repeat(200 << 10)).as_bytes());
    let mut start = [0; 12];
    socket.read_exact(&mut start).unwrap();
    assert_eq!(&start, b"HTTP/1.1 431");
}

#[test]
fn a_connection_too_many_is_told_so() {
    let cluster = SecuredCluster::in_dir(Dir::new(), "--max-connections 2");
    let mut held = [(); 2].map(|()| Connection::open(&cluster.master.address));
    held.iter_mut().for_each(|connection| assert_eq!(connection.request("GET /health", &[], b"").status, 200));
    let reply = cluster.master.request(None, "GET /health", "");
    assert!(reply.status == 503 && reply.body.contains("--max-connections"), "{reply:?}");
    cluster.run("admin", "status").assert_error("there are 2 connections already");
    drop(held);
    wait_until("there to be room", || cluster.run("admin", "status").code == Some(0));
}

#[test]
fn strangers_are_sent_away_in_time_and_an_idle_client_is_not() {
    let cluster = SecuredCluster::start();
    let login = [JSON, ("Authorization", &cluster.dir.basic("viewer"))];
    let mut idle = Connection::open(&cluster.master.address);
    assert_eq!(idle.request("GET /flags", &login, b"").status, 200);

    let strangers = ["", "GET /state HTTP/1.1\r\nHo", "GET /health HTTP/1.1\r\n\r\n"].map(|said| {
        let mut socket = TcpStream::connect(&cluster.master.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(said.as_bytes()).unwrap();
        socket
    });
    for mut socket in strangers {
        socket.read_to_end(&mut Vec::new()).expect("the connection stayed open");
    }
    assert!(idle.request("GET /flags", &login, b"").body.contains(r#""authenticate_agents":"true""#));
}
