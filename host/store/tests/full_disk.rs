//! A limit on the size of files holds for the whole process, so this test has one to itself.

use apportion_store::{Batch, Error, Store};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

#[tokio::test]
async fn a_full_disk_gives_errors_until_there_is_room() {
    let _not_fatal = signal(SignalKind::from_raw(Signal::XFSZ.as_raw())).unwrap();
    let dir = tempfile::tempdir().unwrap();
    let (store, mut expected) = Store::open(dir.path()).await.unwrap();
    let unlimited = getrlimit(Resource::Fsize);
    setrlimit(Resource::Fsize, Rlimit { current: Some(4 << 20), ..unlimited }).unwrap();

    let mut refused = Batch::default();
    for key in 0..24 {
        let batch = Batch::from_iter([(key.to_string(), Some(vec![key; 250_000]))]);
        match store.commit(&batch).await {
            Ok(()) => batch.apply_to(&mut expected),
            Err(Error::Unavailable { .. }) => refused.append(batch),
            Err(error) => panic!("{error}"),
        }
    }
    assert!(!expected.is_empty() && refused.len() > 1);

    setrlimit(Resource::Fsize, unlimited).unwrap();
    store.commit(&refused).await.unwrap();
    refused.apply_to(&mut expected);
    drop(store);
    assert!(Store::open(dir.path()).await.unwrap().1 == expected);
}
