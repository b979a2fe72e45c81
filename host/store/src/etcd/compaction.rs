//! Left to itself, etcd keeps every old value until it is full. But it can only be compacted as a whole.

use std::str::FromStr;

use tokio::time::sleep;
use tracing::{debug, warn};

use super::Etcd;
use super::client::{Client, Refusal};
use crate::Error;
use crate::messages::etcd::Range;
use crate::space::Gauge;

const LEAVE_IT_TO_ETCD: &str =
    "run etcd with --auto-compaction-retention=5m, and the masters with --etcd-compaction never";

/// When the leader compacts etcd's history.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Compaction {
    /// For as long as it can see that etcd holds no keys but this cluster's.
    #[default]
    Auto,
    /// Even if that costs others their history.
    Always,
    /// Others see to it.
    Never,
}

impl FromStr for Compaction {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "auto" => Ok(Self::Auto),
            "always" => Ok(Self::Always),
            "never" => Ok(Self::Never),
            _ => Err("choose from auto, always and never"),
        }
    }
}

impl Etcd {
    /// Returns only if it is never to compact. Whatever keeps it from compacting becomes a warning in `gauge`.
    pub(super) async fn keep_compacted(self, gauge: Gauge) -> Result<(), Error> {
        if self.0.compaction == Compaction::Never {
            return Ok(());
        }
        let client = self.patient_client().await;
        loop {
            let seen = client.get(self.0.keys.head()).await;
            sleep(self.0.history).await;
            let Ok((_, revision)) = seen else { continue };
            let obstacle = self.compact(&client, revision).await.err();
            let warning = obstacle.map(|cause| format!("etcd's history is not compacted, and will fill it: {cause}"));
            if gauge.note_uncompacted(warning.clone()) {
                warning.inspect(|warning| warn!("{warning}"));
            }
        }
    }

    /// An error says why not, and what to do.
    async fn compact(&self, client: &Client, revision: i64) -> Result<(), String> {
        if self.0.compaction == Compaction::Auto {
            self.check_sole_user(client).await?;
        }
        match client.compact(revision).await {
            Ok(()) => debug!(revision, "etcd's history compacted"),
            Err(Refusal::Denied) => return Err(format!("that takes etcd's root role; {LEAVE_IT_TO_ETCD}")),
            Err(Refusal::Other(error)) => return Err(error.to_string()),
        }
        Ok(())
    }

    async fn check_sole_user(&self, client: &Client) -> Result<(), String> {
        for (key, end) in self.0.keys.all_others() {
            let cause = match client.range(Range { key, end, limit: 1, keys_only: true, ..Range::default() }).await {
                Ok(found) if found.entries.is_empty() => continue,
                Ok(_) => "etcd has other keys than this cluster's",
                Err(_) => "this master cannot see whether others use etcd too",
            };
            return Err(format!("{cause}; {LEAVE_IT_TO_ETCD}"));
        }
        Ok(())
    }
}
