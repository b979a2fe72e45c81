//! A capture whose checksum is made to fit: it is refused, or the default policies make a round of it or fault.

#![no_main]

use std::fs;
use std::sync::LazyLock;

use apportion_core::{Policy, PolicyKind, RoundInput};
use apportion_runtime::{Capture, Choice, Limits, Plugin, Policies, Runtime};
use libfuzzer_sys::fuzz_target;
use sha2::{Digest, Sha256};

static DEFAULTS: LazyLock<[Plugin; 3]> = LazyLock::new(|| {
    let runtime = Runtime::new(Limits::default()).unwrap();
    PolicyKind::ALL.map(|kind| runtime.load(kind, &Choice::default_for(kind)).unwrap())
});

fuzz_target!(|json: &str| {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("apportion-capture 1 {}\n{json}", hex::encode(Sha256::digest(json)))).unwrap();
    match Capture::read(file.path()) {
        Ok(capture) => {
            let [allocator, placer, reclaimer] = DEFAULTS.clone();
            let input = RoundInput::first(capture.now(), capture.snapshot().to_vec());
            Policies::new(allocator, placer, reclaimer, 0).propose(input);
        }
        Err(error) => assert!(!error.to_string().contains(char::is_control), "{error:?}"),
    }
});
