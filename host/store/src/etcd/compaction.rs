//! Left to itself, etcd keeps every old value until it is full. But it can only be compacted as a whole.

use std::str::FromStr;

use tokio::time::sleep;
use tracing::{debug, warn};

use super::Etcd;
use super::client::Client;
use crate::Error;
use crate::messages::etcd::Range;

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
    /// Returns only if it is never to compact.
    pub(super) async fn keep_compacted(self) -> Result<(), Error> {
        if self.0.compaction == Compaction::Never {
            return Ok(());
        }
        let (client, mut has_warned) = (self.patient_client().await, false);
        loop {
            let seen = client.get(self.0.keys.head()).await;
            sleep(self.0.history).await;
            let Ok((_, revision)) = seen else { continue };
            match self.reason_to_refrain(&client).await {
                None => match client.compact(revision).await {
                    Ok(()) => debug!(revision, "etcd's history compacted"),
                    Err(error) => warn!(cause = error.to_string(), "cannot compact etcd's history"),
                },
                Some(_) if has_warned => {}
                Some(cause) => {
                    has_warned = true;
                    warn!(
                        cause,
                        "etcd's history is left alone, and will fill it unless something else compacts it; \
                         choose with --etcd-compaction always or never"
                    );
                }
            }
        }
    }

    async fn reason_to_refrain(&self, client: &Client) -> Option<String> {
        if self.0.compaction == Compaction::Always {
            return None;
        }
        for (key, end) in self.0.keys.all_others() {
            match client.range(Range { key, end, limit: 1, keys_only: true, ..Range::default() }).await {
                Ok(found) if found.entries.is_empty() => {}
                Ok(_) => return Some("etcd has other keys than this cluster's".to_owned()),
                Err(_) => return Some("this master cannot see whether others use etcd too".to_owned()),
            }
        }
        None
    }
}
