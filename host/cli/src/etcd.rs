//! The flags that name a store in etcd.

use std::path::PathBuf;
use std::time::Duration;

use apportion_master::Election;
use apportion_store::{Compaction, EtcdOptions};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "etcd")]
pub(crate) struct Flags {
    /// Members of the etcd that holds the cluster's state, such as http://127.0.0.1:2379
    #[arg(long, value_name = "URL[,URL]", value_delimiter = ',')]
    etcd: Vec<String>,

    /// Where in etcd the cluster's keys are
    #[arg(long, value_name = "PREFIX", requires = "etcd", default_value = EtcdOptions::DEFAULT_PREFIX)]
    etcd_prefix: String,

    /// The authorities that etcd's certificate must come from, in place of the system's
    #[arg(long, value_name = "FILE", requires = "etcd")]
    etcd_ca: Option<PathBuf>,

    /// A certificate to present to etcd
    #[arg(long, value_name = "FILE", requires_all = ["etcd", "etcd_key"])]
    etcd_cert: Option<PathBuf>,

    /// That certificate's key
    #[arg(long, value_name = "FILE", requires = "etcd_cert")]
    etcd_key: Option<PathBuf>,

    /// A file that holds USER:PASSWORD for etcd
    #[arg(long, value_name = "FILE", requires = "etcd")]
    etcd_credentials: Option<PathBuf>,
}

impl Flags {
    /// `None` without `--etcd`.
    pub(crate) fn options(self, insecure: bool) -> Option<EtcdOptions> {
        (!self.etcd.is_empty()).then(|| EtcdOptions {
            prefix: self.etcd_prefix,
            ca_file: self.etcd_ca,
            identity_files: self.etcd_cert.zip(self.etcd_key),
            credentials_file: self.etcd_credentials,
            insecure,
            ..EtcdOptions::new(self.etcd)
        })
    }
}

/// A master's flags for its store in etcd, and for the election.
#[derive(Debug, clap::Args)]
pub(crate) struct ElectionFlags {
    #[command(flatten)]
    store: Flags,

    /// How long a leader that has gone silent keeps its place [default: 3s]
    #[arg(long, value_name = "DURATION", requires = "etcd", value_parser = apportion_types::parse_duration)]
    etcd_lease: Option<Duration>,

    /// How much history the leader leaves when it compacts etcd [default: 5m]
    #[arg(long, value_name = "DURATION", requires = "etcd", value_parser = apportion_types::parse_duration)]
    etcd_history: Option<Duration>,

    /// When the leader compacts all of etcd: 'always', 'never', or 'auto' for as long as nobody else has keys there
    #[arg(long, value_name = "WHEN", requires = "etcd", default_value = "auto")]
    etcd_compaction: Compaction,

    /// Where the other masters send clients while this one leads [default: as --listen]
    #[arg(long, value_name = "HOST:PORT", requires = "etcd")]
    advertise: Option<String>,
}

impl ElectionFlags {
    /// `None` without `--etcd`.
    pub(crate) fn election(self, insecure: bool) -> Option<Election> {
        let mut etcd = self.store.options(insecure)?;
        etcd.lease = self.etcd_lease.unwrap_or(etcd.lease);
        etcd.history = self.etcd_history.unwrap_or(etcd.history);
        etcd.compaction = self.etcd_compaction;
        Some(Election { etcd, advertise: self.advertise })
    }
}
