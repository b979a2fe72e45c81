use std::fs;
use std::time::{Duration, Instant};

use apportion_process_kit::etcd::EtcdServer;
use apportion_process_kit::process::wait_until;
use apportion_store::{Batch, Compaction, Contents, Error, Etcd, EtcdOptions, Sighting, Snapshot, Store, Term};
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::proxy::{Fault, MARK, Proxy, await_answer};
use crate::{noise, put};

const PATIENCE: Duration = Duration::from_secs(120);

/// With a lease that no test loses by being slow.
fn options(server: &EtcdServer) -> EtcdOptions {
    EtcdOptions { lease: PATIENCE, ..EtcdOptions::new(server.urls()) }
}

fn through(proxy: &Proxy, server: &EtcdServer) -> EtcdOptions {
    EtcdOptions { urls: vec![format!("http://{}", proxy.address)], ..options(server) }
}

async fn elect(options: &EtcdOptions) -> Term {
    timeout(PATIENCE, Etcd::new(options).unwrap().campaign("first:1", drop)).await.unwrap()
}

async fn lead(options: &EtcdOptions) -> (Term, Store, Contents) {
    let term = elect(options).await;
    let (store, contents) = term.open().await.unwrap();
    (term, store, contents)
}

async fn read(options: &EtcdOptions) -> Result<Contents, Error> {
    Ok(Etcd::new(options)?.snapshot().await?.contents)
}

fn count_keys(server: &EtcdServer, prefix: &str) -> usize {
    server.ctl(&format!("get --prefix --keys-only {prefix}")).split_whitespace().count()
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn values_and_batches_beyond_etcds_limits_are_kept_and_cleared_away() {
    let (server, mut rng) = (EtcdServer::start(1), fastrand::Rng::with_seed(1));
    let (term, store, mut expected) = lead(&options(&server)).await;
    let mut batch: Batch = (0..2500).map(|key| (format!("job/{key}"), Some(noise(&mut rng, key % 700)))).collect();
    batch.put("plugin", noise(&mut rng, 18_000_000));
    for (key, bytes) in [("", 1), ("a\0/é", 250_000), ("two parts", 250_001), ("shrinks", 900_000)] {
        batch.put(key, noise(&mut rng, bytes));
    }
    for batch in [batch, put("shrinks", &noise(&mut rng, 300_000))] {
        store.commit(&batch).await.unwrap();
        batch.apply_to(&mut expected);
    }
    term.resign().await;

    let (_term, next, contents) = lead(&options(&server)).await;
    assert!(contents == expected && next.epoch() > store.epoch());
    next.commit(&put("plugin", b"small now")).await.unwrap();
    next.commit(&expected.into_keys().filter(|key| key != "plugin").map(|key| (key, None)).collect()).await.unwrap();
    assert_eq!(next.snapshot().await.unwrap().contents, Contents::from([("plugin".into(), b"small now".into())]));
    assert_eq!(count_keys(&server, "/apportion"), 3, "the leader, the head and one record");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_large_commit_that_is_cut_off_anywhere_is_made_whole_or_not_at_all() {
    let (server, mut rng) = (EtcdServer::start(1), fastrand::Rng::with_seed(2));
    let proxy = Proxy::to(server.address()).await;
    let (mut expected, mut outcomes) = (Contents::new(), Vec::new());
    for round in 0..10 {
        let (_term, store, contents) = lead(&through(&proxy, &server)).await;
        assert!(contents == expected);
        let mut batch: Batch = (0..200).map(|key| (format!("small/{key}"), Some(vec![round]))).collect();
        batch.put(format!("large/{}", round % 3), noise(&mut rng, 1_600_000));
        batch.delete(format!("large/{}", (round + 1) % 3));
        // The batch is sent twice: as a journal, and to apply it.
        proxy.set(Fault::CutAfter(usize::from(round * 7 % 10) * 355_000));
        assert!(matches!(store.commit(&batch).await, Err(Error::Unavailable { .. })));

        let found = read(&options(&server)).await.unwrap();
        outcomes.push(found != expected);
        if found != expected {
            batch.apply_to(&mut expected);
        }
        assert!(found == expected, "round {round}");
        proxy.set(Fault::None);
        // Either the same leader or the next one has to clear up.
        if round % 2 == 0 {
            let later = put("small/199", b"later");
            store.commit(&later).await.unwrap();
            later.apply_to(&mut expected);
        }
        server.ctl("del /apportion/_leader");
    }
    assert!(outcomes.contains(&true) && outcomes.contains(&false), "{outcomes:?}");
    assert!(lead(&options(&server)).await.2 == expected);
    assert_eq!(count_keys(&server, "/apportion/_journal"), 0);
    assert_eq!(count_keys(&server, "/apportion/_parts"), 7 * expected.range("large".to_owned().."m".into()).count());
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_write_whose_answer_is_lost_or_that_arrives_late_does_no_harm() {
    let server = EtcdServer::start(1);
    let proxy = Proxy::to(server.address()).await;
    let (_term, store, _) = lead(&through(&proxy, &server)).await;
    proxy.set(Fault::LoseAnswer);
    store.commit(&put("lost", MARK)).await.unwrap();
    assert!(matches!(proxy.set(Fault::Delay), Fault::None), "no answer was lost");

    store.commit(&put("late", MARK)).await.unwrap();
    store.commit(&put("late", b"newer")).await.unwrap();
    let Fault::Delayed(request, mut connection) = proxy.set(Fault::None) else { panic!("nothing was delayed") };
    connection.write_all(&request).await.unwrap();
    await_answer(&mut connection).await;
    let expected = Contents::from([("late".into(), b"newer".into()), ("lost".into(), MARK.into())]);
    assert_eq!(read(&options(&server)).await.unwrap(), expected);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_deposed_leader_that_does_not_know_it_changes_nothing() {
    let server = EtcdServer::start(1);
    let (first, old, _) = lead(&options(&server)).await;
    old.commit(&put("key", b"first")).await.unwrap();
    let (etcd, (report, mut sightings)) = (Etcd::new(&options(&server)).unwrap(), mpsc::unbounded_channel());
    let second = tokio::spawn(async move { etcd.campaign("second:1", |seen| drop(report.send(seen))).await });
    assert!(matches!(sightings.recv().await, Some(Sighting::Leader(leader)) if leader == "first:1"));

    server.ctl("del /apportion/_leader");
    let second = second.await.unwrap();
    // The successor has not written yet, so it is the election alone that fences.
    assert!(matches!(old.commit(&put("key", b"stale")).await, Err(Error::Deposed { .. })));
    assert!(old.check_term().is_err() && matches!(first.ended().await, Error::Deposed { .. }));
    assert_eq!(second.open().await.unwrap().1["key"], b"first");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_term_ends_by_its_own_clock_when_etcd_is_silent() {
    let server = EtcdServer::start(1);
    let (term, store, _) = lead(&EtcdOptions::new(server.urls())).await;
    sleep(Duration::from_secs(4)).await;
    store.check_term().unwrap();
    server.freeze(0);
    assert!(matches!(store.commit(&put("key", b"")).await, Err(Error::Deposed { .. })));
    assert!(term.ended().await.to_string().contains("could not renew its lease"));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_term_outlives_each_member_in_turn() {
    let mut server = EtcdServer::start(3);
    let (_term, store, _) = lead(&options(&server)).await;
    let deadline = Instant::now() + PATIENCE;
    for member in 0..3 {
        server.kill(member);
        // Commits may fail while etcd elects a leader of its own.
        while let Err(error) = store.commit(&put(&member.to_string(), b"")).await {
            assert!(matches!(error, Error::Unavailable { .. }) && Instant::now() < deadline, "{error}");
            sleep(Duration::from_millis(100)).await;
        }
        server.resume();
    }
    assert_eq!(read(&options(&server)).await.unwrap().len(), 3);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn clusters_share_an_etcd() {
    let server = EtcdServer::start(1);
    let outer = EtcdOptions { prefix: "/a/".into(), ..options(&server) };
    let inner = EtcdOptions { prefix: "/a/data".into(), ..options(&server) };
    let (first, second) = (lead(&outer).await, lead(&inner).await);
    first.1.commit(&put("outer", b"")).await.unwrap();
    second.1.commit(&put("inner", b"")).await.unwrap();
    assert!(read(&outer).await.unwrap().keys().eq(["outer"]) && read(&inner).await.unwrap().keys().eq(["inner"]));
    assert!(matches!(read(&options(&server)).await, Err(Error::Missing { .. })));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn history_is_compacted_unless_others_use_etcd_too() {
    const HISTORY: Duration = Duration::from_secs(1);
    let server = EtcdServer::start(1);
    let is_compacted = |revision: u64| {
        String::from_utf8_lossy(&server.try_ctl(&format!("get --rev {revision} any")).stderr).contains("compacted")
    };
    for (compaction, other_key, compacts) in [
        (Compaction::Never, None, false),
        (Compaction::Auto, Some("/apportio"), false),
        (Compaction::Auto, Some("/apportion/second/_head"), false),
        (Compaction::Auto, None, true),
        (Compaction::Always, Some("/apportio"), true),
    ] {
        let key = other_key.unwrap_or("/apportion/_unused");
        let written = server.ctl(&format!("put {key} value -w fields"));
        let revision = written.lines().find_map(|line| line.strip_prefix("\"Revision\" : ")).unwrap().parse().unwrap();
        let term = elect(&EtcdOptions { compaction, history: HISTORY, ..options(&server) }).await;
        let deadline = Instant::now() + if compacts { PATIENCE } else { HISTORY * 2 };
        while !is_compacted(revision) && Instant::now() < deadline {
            sleep(HISTORY / 4).await;
        }
        assert_eq!(is_compacted(revision), compacts, "{compaction:?} with {other_key:?}");
        term.resign().await;
        server.ctl(&format!("del {key}"));
    }
}

/// These bytes stand for the stores that users have. They must never be edited to make the test pass.
#[tokio::test]
#[ignore = "needs etcd"]
async fn a_store_of_format_1_is_read_and_led() {
    let server = EtcdServer::start(1);
    let parts = "_parts/d35c416a85b807e9b5384915d6ebb4a9f7352713efd89857b45a242f473728a9";
    for (key, value) in [
        ("_head", &b"\x08\x01\x10\x07\x18\x01"[..]),
        ("_data/small", b"\x0a\x03one"),
        ("_data/deleted", b"\x0a\x03old"),
        ("_data/large", b"\x10\x02"),
        (&format!("{parts}/00000000"), b"in two "),
        (&format!("{parts}/00000001"), b"parts"),
        ("_journal/00000000", b"\x0a\x09\x0a\x07deleted\x0a\x0c\x0a\x05added\x12\x03new"),
    ] {
        server.put(&format!("/apportion/{key}"), value);
    }
    let expected = [("added", "new"), ("large", "in two parts"), ("small", "one")];
    let contents = Contents::from(expected.map(|(key, value)| (key.into(), value.into())));
    let found = Etcd::new(&options(&server)).unwrap().snapshot().await.unwrap();
    assert_eq!(found, Snapshot { epoch: 7, contents: contents.clone() });
    assert_eq!(lead(&options(&server)).await.2, contents);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_damaged_or_newer_store_is_refused_until_a_restore_is_forced() {
    let server = EtcdServer::start(1);
    let (options, large) = (options(&server), vec![7; 600_000]);
    let snapshot = Snapshot { epoch: 1, contents: [("large".into(), large)].into() };
    let etcd = Etcd::new(&options).unwrap();
    for (harm, cause) in [
        ("del --prefix /apportion/_parts", "has 0 parts and should have 3"),
        ("put /apportion/_data/other garbage", "the record \"other\" cannot be decoded"),
        ("del /apportion/_head", "it has records and no head"),
        ("put /apportion/_head \u{8}c", "has format 99"),
    ] {
        etcd.restore(snapshot.clone(), true).await.unwrap();
        assert!(read(&options).await.unwrap() == snapshot.contents);
        server.ctl(harm);
        let before = server.ctl("get --prefix /apportion");
        let term = elect(&options).await;
        let error = term.open().await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        term.resign().await;
        assert!(etcd.restore(snapshot.clone(), false).await.is_err());
        assert!(server.ctl("get --prefix /apportion") == before);
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_restore_replaces_a_cluster_only_if_forced() {
    let server = EtcdServer::start(1);
    let (etcd, options) = (Etcd::new(&options(&server)).unwrap(), options(&server));
    let (_term, store, _) = lead(&options).await;
    store.commit(&put("old", b"")).await.unwrap();
    let snapshot = Snapshot { epoch: store.epoch() * 2, contents: [("new".into(), vec![1])].into() };
    assert!(matches!(etcd.restore(snapshot.clone(), false).await, Err(Error::Led { .. })));
    etcd.restore(snapshot.clone(), true).await.unwrap();
    assert!(matches!(store.commit(&put("stale", b"")).await, Err(Error::Deposed { .. })));
    assert!(matches!(etcd.restore(Snapshot::default(), false).await, Err(Error::NotEmpty { .. })));
    let (_term, store, contents) = lead(&options).await;
    assert!(contents == snapshot.contents && store.epoch() > snapshot.epoch);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn certificates_and_passwords_are_checked() {
    let (server, stranger) = (EtcdServer::with_tls(), EtcdServer::with_tls());
    server.enable_auth();
    fs::write(server.file("right"), "master:se:cret\n").unwrap();
    fs::write(server.file("wrong"), "master:guess").unwrap();
    let good = EtcdOptions {
        ca_file: Some(server.file("ca.pem")),
        identity_files: Some((server.file("cert.pem"), server.file("key.pem"))),
        credentials_file: Some(server.file("right")),
        ..options(&server)
    };
    let (_term, store, _) = lead(&good).await;
    store.commit(&put("key", &[1; 2_000_000])).await.unwrap();
    // This revokes the user's tokens.
    server.ctl("--user root:root auth disable");
    server.ctl("auth enable");
    store.commit(&put("other", b"")).await.unwrap();
    assert_eq!(read(&good).await.unwrap().len(), 2);
    wait_until("etcd's quota to be known", || store.space().is_some_and(|space| space.capacity_bytes == 2 << 30));

    for (bad, cause) in [
        (EtcdOptions { ca_file: Some(stranger.file("ca.pem")), ..good.clone() }, "invalid peer certificate"),
        (EtcdOptions { identity_files: None, ..good.clone() }, "cannot use etcd"),
        (EtcdOptions { credentials_file: Some(server.file("wrong")), ..good.clone() }, "authentication failed"),
        (EtcdOptions { prefix: "/other".into(), ..good.clone() }, "all keys with this prefix"),
    ] {
        let error = read(&bad).await.unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("guess"), "{error}");
    }
}

#[test]
fn bad_options_are_explained() {
    let of = |url: &str| EtcdOptions::new(vec![url.to_owned()]);
    let (plain, tls) = (of("http://127.0.0.1:1"), of("https://127.0.0.1:1"));
    for (options, cause) in [
        (of("127.0.0.1:1"), "is not a URL of etcd"),
        (of("http://127.0.0.1:1/path"), "is not a URL of etcd"),
        (of(""), "is not a URL of etcd"),
        (of("http://user:guess@127.0.0.1:1"), "not in a URL"),
        (EtcdOptions { ca_file: Some("Cargo.toml".into()), ..plain.clone() }, "write https://"),
        (EtcdOptions { ca_file: Some("Cargo.toml".into()), ..tls.clone() }, "is not a PEM file"),
        (EtcdOptions { ca_file: Some("missing".into()), ..tls }, "cannot read \"missing\""),
        (EtcdOptions { credentials_file: Some("/dev/null".into()), ..plain.clone() }, "should hold USER:PASSWORD"),
        (EtcdOptions { prefix: "/a/_data".into(), ..plain.clone() }, "must not contain"),
        (EtcdOptions { lease: Duration::MAX, ..plain }, "between 2s and 1h"),
    ] {
        let error = Etcd::new(&options).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("guess"), "{error}");
    }
}

/// Nothing connects here.
#[test]
fn a_password_goes_in_plain_text_only_to_loopback_or_with_the_flag() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "master:secret").unwrap();
    let refusal = |url: &str, insecure| {
        let urls = vec!["http://127.0.0.1:1".to_owned(), url.to_owned()];
        Etcd::new(&EtcdOptions { credentials_file: Some(file.path().into()), insecure, ..EtcdOptions::new(urls) }).err()
    };
    assert!(["http://localhost:1", "http://[::1]:1"].iter().all(|url| refusal(url, false).is_none()));
    assert!(refusal("http://etcd.invalid:1", false).unwrap().to_string().contains("in plain text"));
    assert!(refusal("http://etcd.invalid:1", true).is_none());
}
