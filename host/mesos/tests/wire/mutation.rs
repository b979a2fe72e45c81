//! Valid input is damaged at random. Nothing may panic, and whatever is still accepted must be stable.

use apportion_mesos::convert::{self, Form};
use apportion_mesos::v1::scheduler::{Call, call};
use apportion_mesos::{Encoding, http};
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderValue};
use fastrand::Rng;

use crate::all;
use crate::operations::one_of_each;
use crate::resources::VARIED;

const ROUNDS: usize = 3000;

fn damaged(rng: &mut Rng, valid: &[u8]) -> Vec<u8> {
    let mut bytes = valid.to_vec();
    for _ in 0..rng.usize(1..=2) {
        let (at, from) = (rng.usize(..bytes.len()), rng.usize(..bytes.len()));
        match rng.u8(..4) {
            0 => bytes[at] = rng.u8(..),
            1 => bytes[at] = bytes[from],
            2 => bytes.insert(at, bytes[from]),
            _ => drop(bytes.remove(at)),
        }
    }
    bytes
}

#[test]
fn damaged_calls_are_refused_or_stable() {
    let calls = one_of_each().map(|operation| {
        let operations = vec![convert::write_operation(&operation, Form::Endpoint, None)];
        Call { accept: Some(call::Accept { operations, ..Default::default() }), ..Default::default() }
    });
    let (mut rng, known) = (Rng::with_seed(1), all(VARIED));
    for encoding in [Encoding::Json, Encoding::Protobuf] {
        let mut accepted = 0;
        for valid in calls.iter().cycle().take(ROUNDS) {
            let Ok(call) = encoding.decode::<Call>(&damaged(&mut rng, &encoding.encode(valid))) else { continue };
            accepted += 1;
            let json = Encoding::Json.encode(&call);
            assert!(json.is_ascii() && Encoding::Json.decode::<Call>(&json).is_ok(), "{call:?}");
            let operations = call.accept.iter().flat_map(|accept| &accept.operations);
            for step in operations.flat_map(|operation| convert::read_operation(operation, &known)).flatten() {
                let written = convert::write_operation(&step, Form::Stack, None);
                assert_eq!(convert::read_operation(&written, &known), Ok(vec![step]));
            }
        }
        assert!(accepted > ROUNDS / 50, "only {accepted} got past the decoder");
    }
}

#[test]
fn damaged_flags_are_refused_or_stable() {
    let mut rng = Rng::with_seed(2);
    let mut text = |valid: &str| String::from_utf8_lossy(&damaged(&mut rng, valid.as_bytes())).into_owned();
    for _ in 0..ROUNDS {
        if let Ok(flag) = convert::parse_resources(&text("cpus(a):1.5;ports:[1-2,7-9];z:{a,b};disk[path root=/a]:1")) {
            let written = convert::write_resources(&flag.resources, Form::Legacy, None);
            assert_eq!(convert::read_resources("r", &written), Ok(flag.resources));
        }
        if let Ok(attributes) = convert::parse_attributes(&text("a:1e3;b:[1-2,4-5];c:{x,y};d:é")) {
            assert_eq!(convert::write_attributes(&attributes).len(), attributes.iter().count());
        }
    }
}

#[test]
fn damaged_headers_and_paths_choose_only_what_they_name() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..ROUNDS {
        let bytes = damaged(&mut rng, b"application/x-protobuf;q=0.5, text/html");
        if let Ok(value) = HeaderValue::from_bytes(&bytes) {
            let headers = HeaderMap::from_iter([(ACCEPT, value.clone()), (CONTENT_TYPE, value.clone())]);
            // An `Accept` that is not ASCII counts as none.
            let chosen = http::accepted(&headers).into_iter().filter(|_| bytes.is_ascii());
            for encoding in chosen.chain(http::content_type(&headers)) {
                assert!(value.to_str().unwrap().to_lowercase().contains(encoding.media_type()), "{value:?}");
            }
        }
        let path = String::from_utf8_lossy(&damaged(&mut rng, b"/master/api/v1/%73cheduler/")).into_owned();
        if http::route(&path, http::MASTER_PREFIX, &[("/api/v1/scheduler", ())]).is_some() {
            assert!(["api/", "v1/", "cheduler"].iter().all(|part| path.contains(part)), "{path}");
        }
    }
}
