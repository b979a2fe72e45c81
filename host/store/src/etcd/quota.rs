//! How near etcd is to its quota.
//!
//! This reads etcd's `/metrics`. Its `Status` call needs the root role in some releases, and tells the quota only from 3.6.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::sleep;
use ureq::Agent;
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, parse_pem};

use super::options::read_pem;
use super::{Etcd, EtcdOptions};
use crate::space::Gauge;
use crate::{Error, Space};

const MEASURING_INTERVAL: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(5);
const FILE: &str = "etcd_mvcc_db_total_size_in_bytes";
const IN_USE: &str = "etcd_mvcc_db_total_size_in_use_in_bytes";
const QUOTA: &str = "etcd_server_quota_backend_bytes";

#[derive(Clone)]
pub(super) struct Scraper {
    agent: Agent,
    urls: Vec<String>,
}

impl Scraper {
    pub(super) fn new(options: &EtcdOptions) -> Result<Self, Error> {
        let config = Agent::config_builder().tls_config(tls(options)?).proxy(None).timeout_global(Some(TIMEOUT));
        let urls = options.urls.iter().map(|url| format!("{}/metrics", url.trim().trim_end_matches('/')));
        Ok(Self { agent: config.max_redirects(0).build().into(), urls: urls.collect() })
    }

    /// Members hold the same data, so the first that answers will do.
    fn measure(&self) -> Result<Space, String> {
        let mut outcomes = self.urls.iter().map(|url| self.scrape(url));
        let first = outcomes.next().ok_or("etcd has no members")?;
        first.or_else(|cause| outcomes.find_map(Result::ok).ok_or(cause))
    }

    fn scrape(&self, url: &str) -> Result<Space, String> {
        let text = self.agent.get(url).call().and_then(|mut reply| reply.body_mut().read_to_string());
        let text = text.map_err(|cause| format!("cannot read {url}: {cause}"))?;
        let value = |name: &str| {
            let number = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse::<f64>().ok());
            number
                .filter(|&bytes| bytes > 0.0)
                .map(|bytes| bytes as u64)
                .ok_or_else(|| format!("{url} gives no {name}"))
        };
        // The quota bounds the file. Its free pages are used again, but many lie too scattered for a large value, and
        // etcd takes no write at all once the file has reached the quota.
        let (file, quota) = (value(FILE)?, value(QUOTA)?);
        let used_bytes = if file < quota { value(IN_USE)?.midpoint(file) } else { file };
        Ok(Space { used_bytes, capacity_bytes: quota })
    }
}

impl Etcd {
    /// It never returns.
    pub(super) async fn watch_space(self, gauge: Gauge) -> Result<(), Error> {
        let client = self.patient_client().await;
        loop {
            // etcd counts the pages that a compaction has freed only at its next write, and with new jobs refused there
            // may be none. A lease that is left to lapse is a write that needs no rights and leaves no history.
            if gauge.space().is_some_and(Space::is_filling) {
                let _ = client.grant(1).await;
            }
            let scraper = self.0.scraper.clone();
            let scrape = async { spawn_blocking(move || scraper.measure()).await.map_err(|cause| cause.to_string())? };
            gauge.measure(scrape).await;
            sleep(MEASURING_INTERVAL.min(self.0.history)).await;
        }
    }
}

fn tls(options: &EtcdOptions) -> Result<TlsConfig, Error> {
    let system = || rustls_native_certs::load_native_certs().certs;
    let roots = match &options.ca_file {
        Some(path) => certificates(&read_pem(path)?),
        None => system().iter().map(|der| Certificate::from_der(der).to_owned()).collect(),
    };
    let identity = options.identity_files.as_ref().map(|(certificate, key)| {
        let key = PrivateKey::from_pem(read_pem(key)?.as_bytes());
        let key = key.map_err(|cause| Error::Options(format!("cannot use the key for etcd: {cause}")))?;
        Ok::<_, Error>(ClientCert::new_with_certs(&certificates(&read_pem(certificate)?), key))
    });
    Ok(TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .root_certs(RootCerts::new_with_certs(&roots))
        .client_cert(identity.transpose()?)
        .build())
}

fn certificates(pem: &str) -> Vec<Certificate<'static>> {
    let items = parse_pem(pem.as_bytes()).flatten();
    items.filter_map(|item| if let PemItem::Certificate(it) = item { Some(it) } else { None }).collect()
}
