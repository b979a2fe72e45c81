//! A cluster as policies see it at one moment, in a file.
//!
//! The first line is `apportion-capture`, the format's version, and the SHA-256 of the rest. The rest is JSON.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use apportion_abi::Update;
use apportion_abi::wire::Change;
use apportion_core::{PolicyKind, Time};
use apportion_types::printable;
use base64::prelude::*;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Code, Error, Plugin, Runtime, Settings};

const MAGIC: &str = "apportion-capture";
const VERSION: &str = "1";
const MAX_MIB: u64 = 1024;
/// The host indexes arrays by ids, so a made-up one must not be vast.
const MAX_ID: u32 = 1 << 26;
/// The year 2255, which still fits in 64 bits as nanoseconds.
const MAX_MILLIS: i64 = 9_000_000_000_000;

#[derive(Serialize, Deserialize)]
pub struct Capture {
    now: i64,
    /// In the order of [`PolicyKind::ALL`].
    policies: [InForce; 3],
    snapshot: Vec<Update>,
}

#[derive(Serialize, Deserialize)]
struct InForce {
    origin: String,
    settings: Settings,
    /// In base64. A shipped policy has none, and goes by its name.
    component: Option<String>,
}

impl Capture {
    /// `snapshot` should cover all topics, since any policy may be run on it.
    pub fn new(now: Time, snapshot: Vec<Update>, in_force: &[Plugin; 3]) -> Self {
        let policies = in_force.each_ref().map(|plugin| InForce {
            origin: plugin.code().origin().to_owned(),
            settings: plugin.settings().clone(),
            component: (!plugin.code().is_shipped()).then(|| BASE64_STANDARD.encode(plugin.code().bytes())),
        });
        Self { now: now.as_millis(), policies, snapshot }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = serde_json::to_vec(self).expect("its keys are all strings");
        let header = format!("{MAGIC} {VERSION} {}\n", hex::encode(Sha256::digest(&bytes)));
        bytes.splice(..0, header.into_bytes());
        bytes
    }

    pub fn read(path: &Path) -> Result<Self, Error> {
        let unusable = |cause: String| Error::Capture { path: path.to_owned(), cause: printable(&cause, 300) };
        let found = path.metadata().map_err(|error| unusable(error.to_string()))?;
        if !found.is_file() || found.len() > MAX_MIB << 20 {
            return Err(unusable(format!("it is not a regular file of at most {MAX_MIB} MiB")));
        }
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(found.len()).read_to_end(&mut bytes));
        read.map_err(|error| error.to_string()).and_then(|_| Self::decode(&bytes)).map_err(unusable)
    }

    fn decode(bytes: &[u8]) -> Result<Self, String> {
        let mut parts = bytes.splitn(4, |byte| matches!(byte, b' ' | b'\n'));
        let [magic, version, digest, json] = [(); 4].map(|()| parts.next().unwrap_or_default());
        if magic != MAGIC.as_bytes() {
            return Err("it is not a file that `apportion policy capture` has written".to_owned());
        }
        if digest != hex::encode(Sha256::digest(json)).as_bytes() {
            return Err("it is damaged or cut short".to_owned());
        }
        if version != VERSION.as_bytes() {
            return Err(format!("it is in a format other than {VERSION}, which is all that this release reads"));
        }
        let capture: Self = serde_json::from_slice(json).map_err(|error| format!("it is malformed: {error}"))?;
        let is_in_range = capture.snapshot.iter().filter_map(Update::change).all(|change| match change {
            Change::Resources(all) => all.iter().all(|it| it.id < MAX_ID),
            Change::Requests(all) => all.iter().all(|it| it.id < MAX_ID),
            Change::Agents(all) => all.iter().all(|it| it.id < MAX_ID),
            Change::Totals(rows) | Change::Tasks(rows) => rows.iter::<1>().all(|row| row.id::<u32>(0) < MAX_ID),
            Change::Removed(removal) => removal.ids.iter().all(|&id| id < MAX_ID),
            _ => true,
        });
        if !is_in_range || !(0..MAX_MILLIS).contains(&capture.now) {
            return Err("it is malformed: an id or the time is out of range".to_owned());
        }
        Ok(capture)
    }

    pub fn now(&self) -> Time {
        Time::from_millis(self.now)
    }

    pub fn snapshot(&self) -> &[Update] {
        &self.snapshot
    }

    /// Loads the policy of this kind that was in force, with its settings.
    pub fn in_force(&self, runtime: &Runtime, kind: PolicyKind) -> Result<Plugin, Error> {
        let InForce { origin, settings, component } = &self.policies[kind as usize];
        let code = match component.as_ref().map(|text| BASE64_STANDARD.decode(text)) {
            Some(bytes) => Code::new(origin, bytes.map_err(|error| Error::refused(kind, origin, &error.to_string()))?),
            None => runtime.shipped(kind, origin)?,
        };
        runtime.load_code(kind, &code, settings)
    }
}
