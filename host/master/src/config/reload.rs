//! Reading the config file and the certificate again while the master runs.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;

use apportion_access::Certificate;
use apportion_driver::{Driver, Unavailable};
use tokio::sync::{Mutex, Notify};
use tokio::task::spawn_blocking;
use toml::{Table, Value};
use tracing::{error, info};

use super::{Config, misfit};
use crate::Error;
use crate::dispatch::Dispatcher;

/// The tables and keys that are used only at start.
const NEED_A_RESTART: [&str; 7] =
    ["allocator", "placer", "reclaimer", "sandbox", "kubernetes", "offers.minimum", "jobs.completing_time"];

pub(crate) struct Reloader {
    /// A term that is starting holds the lock until it leads, so that no reload falls in between.
    pub(crate) config: Arc<Mutex<Config>>,
    pub(crate) certificate: Option<Certificate>,
    pub(crate) requests: Arc<Notify>,
}

impl Reloader {
    pub(crate) async fn run(&self, dispatcher: &Dispatcher) -> Infallible {
        loop {
            self.requests.notified().await;
            match self.reload(dispatcher).await {
                Ok(edited) => info!(edited = edited.join(", "), certificate = self.certificate.is_some(), "reloaded"),
                Err(cause) => error!(cause = cause.to_string(), "nothing was reloaded"),
            }
        }
    }

    /// Changes nothing unless all is well. Returns the keys that were edited.
    async fn reload(&self, dispatcher: &Dispatcher) -> Result<Vec<String>, Error> {
        let mut config = self.config.lock().await;
        let renewal = self.certificate.as_ref().map(Certificate::read_again).transpose()?;
        let path = Some(config.path.clone()).filter(|path| !path.as_os_str().is_empty());
        // A pipe would now read as an empty config, or block.
        if path.as_ref().is_some_and(|path| path.exists() && !path.is_file()) {
            return Err(config.error(None, "it is not a regular file, so it cannot be read again"));
        }
        let read = spawn_blocking(|| path.map_or_else(|| Ok(Config::default()), |path| Config::load(&path)));
        let file = read.await.map_err(|_| apportion_driver::Error::Panicked { thread: "loader" })??;
        let file = file.with_kubernetes(config.kubernetes.clone());

        let edited = edited_keys(&config.text, &file.text);
        file.check_needs_no_restart(&edited)?;
        if let Some(driver) = dispatcher.driver().filter(|_| !edited.is_empty()) {
            let (core, roles, watchdog) = (file.core(String::new()), file.roles(), file.watchdog());
            match driver.admit(move |driver: &mut Driver| driver.reconfigure(core, roles, watchdog)).await {
                // The next term starts from the file.
                Ok(Ok(())) | Err(Unavailable::Stopped) => {}
                Ok(Err(cause)) => return Err(file.error(None, misfit(cause))),
                Err(cause) => return Err(file.error(None, cause)),
            }
        }
        (config.tables, config.text) = (file.tables, file.text);
        if let Some(renewal) = renewal {
            renewal.apply();
        }
        Ok(edited)
    }
}

impl Config {
    fn check_needs_no_restart(&self, edited: &[String]) -> Result<(), Error> {
        let is_fixed = |key: &&str| NEED_A_RESTART.iter().any(|it| it == key || key.split('.').next() == Some(*it));
        let fixed = Vec::from_iter(edited.iter().map(String::as_str).filter(is_fixed)).join(", ");
        if fixed.is_empty() {
            return Ok(());
        }
        Err(self.error(None, format!("it takes a restart to change {fixed}; restart, or undo that and reload again")))
    }
}

/// Each as `TABLE.KEY`.
fn edited_keys(before: &str, after: &str) -> Vec<String> {
    let [before, after] = [before, after].map(values_by_key);
    let keys = BTreeSet::from_iter(before.keys().chain(after.keys()));
    keys.into_iter().filter(|&key| before.get(key) != after.get(key)).cloned().collect()
}

fn values_by_key(valid_file: &str) -> BTreeMap<String, Value> {
    let mut values = BTreeMap::new();
    for (name, table) in valid_file.parse::<Table>().unwrap_or_default() {
        match table {
            Value::Table(table) => {
                values.extend(table.into_iter().map(|(key, value)| (format!("{name}.{key}"), value)))
            }
            other => drop(values.insert(name, other)),
        }
    }
    values
}
