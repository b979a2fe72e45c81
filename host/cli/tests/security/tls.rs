//! TLS on both ports, and what is said when it goes wrong.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustix::process::Signal;

use crate::frameworks::Scheduler;
use crate::process::{Process, apportion, wait_until};
use crate::secured::{Dir, SecuredCluster};

/// Writes `NAME.pem`, `NAME.key`, and the authority of that one certificate in `NAME-ca.pem`.
fn certify(dir: &Dir, name: &str, host: &str) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, name);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new([host.to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    for (suffix, pem) in [(".pem", certificate.pem()), (".key", key.serialize_pem()), ("-ca.pem", authority.pem())] {
        fs::write(dir.path(format!("{name}{suffix}")), pem).unwrap();
    }
}

#[test]
fn a_job_runs_with_tls_on_every_hop_and_nothing_gets_by_without() {
    let dir = Dir::new();
    certify(&dir, "master", "127.0.0.1");
    // The master knows an agent by its very certificate, whoever signed it and whatever name it bears.
    certify(&dir, "agent", "node.invalid");
    let cluster = SecuredCluster::in_dir(dir, "--tls-cert master.pem --tls-key master.key");
    let agent = cluster.agent("--tls-ca master-ca.pem --tls-cert agent.pem --tls-key agent.key");
    assert_eq!(cluster.run("ann", "run --tls-ca master-ca.pem --role eng -- echo hello").success(), "hello\n");

    cluster.run("ann", "status").assert_error("this port takes only TLS");
    cluster.run("ann", "status --tls-ca agent-ca.pem").assert_error("name the authority that signed it with --tls-ca");
    cluster
        .run("ann", &format!("status --tls-ca agent-ca.pem --master {}", agent.address))
        .assert_error("not valid for name");
    cluster.run("ann", "status --tls-ca master.key").assert_error("it holds no certificate");
    for daemon in [&cluster.master, &agent] {
        let reply = daemon.request(Some(&cluster.dir.basic("admin")), "GET /state", "");
        assert!(reply.status == 400 && reply.body.contains("only TLS"), "{reply:?}");
    }
    assert_eq!(agent.request(None, "POST /api/v1/executor", "").status, 401, "executors know no TLS");

    let mut by_system = apportion(&format!("status --master https://{}", cluster.master.address));
    by_system
        .arg("--token-file")
        .arg(cluster.dir.path("ann.token"))
        .env("SSL_CERT_FILE", cluster.dir.path("master-ca.pem"));
    Process::spawn(&mut by_system).wait().success();
}

#[test]
fn sighup_renews_the_certificate_unless_its_key_or_the_config_is_unusable() {
    let dir = Dir::new();
    ["master", "new"].into_iter().for_each(|name| certify(&dir, name, "127.0.0.1"));
    fs::rename(dir.path("master-ca.pem"), dir.path("old-ca.pem")).unwrap();
    fs::write(dir.path("config.toml"), "").unwrap();
    let mut cluster = SecuredCluster::in_dir(dir, "--tls-cert master.pem --tls-key master.key --config config.toml");
    for (install, config, logged, authority) in [
        ("pem", "roles.eng.weight = 2", "it is not that of the first certificate", "old"),
        ("key", "roles.eng.wait = 2", "unknown field `wait`", "old"),
        ("key", "", r#""message":"reloaded""#, "new"),
    ] {
        let [new, used] = ["new", "master"].map(|name| cluster.dir.path(format!("{name}.{install}")));
        fs::copy(new, used).and_then(|_| fs::write(cluster.dir.path("config.toml"), config)).unwrap();
        cluster.master.process.signal(Signal::HUP);
        cluster.master.process.wait_for(logged, |master| master.stderr().contains(logged).then_some(()));
        assert!(!cluster.run("ann", &format!("roles --tls-ca {authority}-ca.pem")).success().contains("eng"));
    }
}

#[test]
fn mesos_clients_are_told_the_name_and_the_scheme_that_a_certificate_calls_for() {
    let dir = Dir::new();
    certify(&dir, "agent", "node.invalid");
    let mut cluster = SecuredCluster::in_dir(dir, "");
    cluster.master.process.stop(Signal::TERM).success();
    let listen = cluster.master.address.replace("127.0.0.1", "localhost");
    cluster.master.process =
        cluster.dir.spawn(&format!("master --listen {listen} --work-dir m --principals principals.toml"));
    for (flags, scheme) in [("", "http"), ("--tls-cert agent.pem --tls-key agent.key", "https")] {
        let mut agent = cluster.agent(flags);
        let mut scheduler = Scheduler::subscribe(&cluster);
        assert_eq!(scheduler.next("OFFERS")["offers"][0]["url"]["scheme"], scheme);
        agent.process.stop(Signal::INT).success();
    }
    let state = cluster.master.request(Some(&cluster.dir.basic("viewer")), "GET /state", "").body;
    assert_eq!(serde_json::from_str::<serde_json::Value>(&state).unwrap()["leader_info"]["hostname"], "localhost");
}

#[test]
fn a_restarted_master_calls_no_agent_until_it_knows_its_certificate() {
    let dir = Dir::new();
    certify(&dir, "agent", "node.invalid");
    let mut cluster = SecuredCluster::in_dir(dir, "");
    let mut agent = cluster.agent("--tls-cert agent.pem --tls-key agent.key");
    cluster.run("ann", "run --name work --role eng -- echo hello").success();

    agent.process.signal(Signal::STOP);
    cluster.master.process.stop(Signal::KILL);
    let flags = format!("--listen {} --work-dir master --principals principals.toml", cluster.master.address);
    cluster.master.process = cluster.dir.spawn(&format!("master {flags}"));
    wait_until("the master to be back", || cluster.run("ann", "status").code == Some(0));
    let early = cluster.run("ann", "logs work");
    agent.process.signal(Signal::CONT);
    assert!(early.code == Some(1) && early.stderr.contains("it is not connected to this master"), "{early:?}");
    wait_until("the output to be back", || cluster.run("ann", "logs work").stdout == "hello\n");
}

#[test]
fn bad_certificates_and_keys_are_explained() {
    let cluster = SecuredCluster::start();
    let dir = &cluster.dir;
    certify(dir, "one", "localhost");
    certify(dir, "other", "localhost");
    cluster.run("ann", "status --tls-ca one-ca.pem").assert_error("the master does not seem to use TLS");
    for (certificate, key, cause) in [
        ("missing.pem", "one.key", "cannot use the TLS certificate \"missing.pem\": No such file"),
        ("one.key", "one.key", "it holds no certificate in PEM form"),
        ("one.pem", "one.pem", "it holds no unencrypted private key"),
        ("one.pem", "other.key", "it is not that of the first certificate in \"one.pem\""),
    ] {
        let flags = format!("--listen 127.0.0.1:0 --work-dir spare --tls-cert {certificate} --tls-key {key}");
        dir.run(&format!("master {flags}")).assert_error(cause);
    }
}
