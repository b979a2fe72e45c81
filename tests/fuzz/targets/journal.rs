//! The agent's log of launches, as it is and with its checksums made to fit: what can be read survives a rewrite.

#![no_main]

// An agent would start what it finds in its journal, so only the readers are taken from it.
#[allow(dead_code)]
#[path = "../../../host/agent/src/journal/history.rs"]
mod history;
#[allow(dead_code)]
#[path = "../../../host/agent/src/journal/log.rs"]
mod log;

use std::fs;
use std::path::Path;

use apportion_execution::os::log::Format;
use libfuzzer_sys::fuzz_target;

use crate::log::{Histories, LaunchLog};

const FORMAT: Format = Format { magic: "apportion-launches", version: 1 };

fuzz_target!(|bytes: &[u8]| {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join(log::FILE);
    fs::write(&path, bytes).unwrap();
    let Ok((frames, _)) = FORMAT.salvage(&path) else { return };
    survives_a_rewrite(&path);

    let payloads = Vec::from_iter(frames.iter().map(|(Ok(payload) | Err(payload))| payload.as_slice()));
    FORMAT.create(&path, &payloads).unwrap();
    survives_a_rewrite(&path);
});

fn survives_a_rewrite(path: &Path) {
    let Ok((before, _)) = LaunchLog::read(path) else { return };
    LaunchLog::create(path, &before).unwrap();
    assert_eq!(gist(&LaunchLog::read(path).unwrap().0), gist(&before));
}

/// What each launch has come to, and which of its updates the master has yet to confirm.
fn gist(histories: &Histories) -> Vec<String> {
    let launched = histories.iter().filter(|(_, history)| history.launch.is_some());
    launched.map(|(id, it)| format!("{id} {:?} {:?}", it.state(), Vec::from_iter(it.unacknowledged()))).collect()
}
