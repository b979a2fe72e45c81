//! Following the principals file while a daemon runs.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use apportion_types::read_text_file;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tracing::{error, info};

use crate::Error;
use crate::principals::{Principals, Staleness};

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// The principals as the file last listed them validly.
#[derive(Debug)]
pub(crate) struct PrincipalsFile {
    path: PathBuf,
    text: Result<String, Fault>,
    current: watch::Sender<Principals>,
}

#[derive(Debug, Clone, PartialEq)]
struct Fault {
    staleness: Staleness,
    cause: String,
}

/// Tells whether a listener's principals are still those of its file.
#[derive(Debug, Clone)]
pub struct PrincipalsHealth(pub(crate) Option<watch::Receiver<Principals>>);

impl PrincipalsHealth {
    /// What an operator should know, if they are not.
    pub fn warning(&self) -> Option<String> {
        let warning =
            "it cannot use its principals file, so no change to that applies, a removal included; its log says why";
        self.0.as_ref()?.borrow().staleness.map(|_| warning.to_owned())
    }
}

impl PrincipalsFile {
    pub(crate) fn load(path: &Path) -> Result<Self, Error> {
        let text = read(path);
        let principals = parse(&text).map_err(|fault| Error::file("principals file", path, fault.cause))?;
        Ok(Self { path: path.to_owned(), text, current: watch::Sender::new(principals) })
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Principals> {
        self.current.subscribe()
    }

    pub(crate) async fn follow_changes(mut self) {
        let mut unsettled = None;
        loop {
            sleep(RELOAD_INTERVAL / 2).await;
            let path = self.path.clone();
            let Ok(text) = spawn_blocking(move || read(&path)).await else { return };
            // Half of a file that is being written can be valid, and would cut off those in the other half.
            if unsettled.replace(text.clone()).as_ref() != Some(&text) || text == self.text {
                continue;
            }
            self.text = text;
            match parse(&self.text) {
                Ok(principals) => {
                    self.current.send_replace(principals);
                    info!(path = ?self.path, "principals reloaded");
                }
                Err(Fault { staleness, cause }) => {
                    // A removal that was withheld is still unknown if the file then goes missing.
                    let staleness = self.current.borrow().staleness.map_or(staleness, |former| former.max(staleness));
                    self.current.send_modify(|principals| principals.staleness = Some(staleness));
                    let effect = match staleness {
                        Staleness::Unusable => "they stay as they were",
                        Staleness::Withheld => "only agents are let in",
                    };
                    error!(path = ?self.path, cause, "the principals file is unusable, so {effect}");
                }
            }
        }
    }
}

fn read(path: &Path) -> Result<String, Fault> {
    read_text_file(path).map_err(|error| {
        let staleness =
            if error.kind() == ErrorKind::PermissionDenied { Staleness::Withheld } else { Staleness::Unusable };
        Fault { staleness, cause: error.to_string() }
    })
}

fn parse(text: &Result<String, Fault>) -> Result<Principals, Fault> {
    Principals::parse(text.as_ref().map_err(Fault::clone)?)
        .map_err(|cause| Fault { staleness: Staleness::Unusable, cause })
}
