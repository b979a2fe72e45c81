//! A store's records, in a backup whose checksum is made to fit: they are refused, or give books that add up.

#![no_main]

use std::collections::BTreeMap;

use apportion_core::{Cluster, Config, Time};
use apportion_store::Backup;
use libfuzzer_sys::fuzz_target;
use sha2::{Digest, Sha256};

fuzz_target!(|file: &[u8]| {
    let Some((signed, _)) = file.split_last_chunk::<32>() else { return };
    let Ok(Backup { snapshot, .. }) = Backup::decode(&[signed, &Sha256::digest(signed)].concat(), "") else { return };
    let records = snapshot.contents.iter().map(|(key, value)| (key.as_str(), value.as_slice()));
    if let Ok(cluster) = Cluster::restore(Config::default(), BTreeMap::new(), Time::default(), records) {
        assert_eq!(cluster.audit().discrepancies, [""; 0]);
    }
});
