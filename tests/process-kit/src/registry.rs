//! A real OCI registry on loopback, as `tests/registry/install` leaves it.

use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::etcd::free_address;
use crate::http::Connection;
use crate::process::Process;

pub const USER: &str = "ada";
pub const PASSWORD: &str = "sesame";
const PASSWORD_HASH: &str = "$2b$04$tVSkaJ4DkYVpjy4STzcfVun62xIfgmWbZeQucsImjag09VQ1WkGKG";

/// A program that `tests/registry/install` has left.
pub fn installed(name: &str) -> PathBuf {
    let program = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/registry/bin").join(name);
    program.canonicalize().expect("run tests/registry/install")
}

pub struct Registry {
    pub address: String,
    process: Option<Process>,
    dir: TempDir,
}

impl Registry {
    pub fn open() -> Self {
        let mut registry = Self { address: free_address().to_string(), process: None, dir: TempDir::new().unwrap() };
        registry.resume();
        registry
    }

    /// One that serves only [`USER`], with [`PASSWORD`].
    pub fn with_password() -> Self {
        let mut registry = Self::open();
        registry.lock();
        registry
    }

    /// From now on it asks for that password.
    pub fn lock(&mut self) {
        self.restart(json!({"auth": {"htpasswd": {"realm": "tests", "path": "htpasswd"}}}));
    }

    /// Undoes [`stop`](Self::stop) and [`lock`](Self::lock).
    pub fn resume(&mut self) {
        self.restart(json!({}));
    }

    fn restart(&mut self, mut config: Value) {
        self.stop();
        let (program, Self { dir, address, .. }) = (installed("docker-registry"), &*self);
        config["version"] = json!("0.1");
        config["http"] = json!({"addr": address});
        config["storage"] = json!({"filesystem": {"rootdirectory": dir.path()}});
        // JSON is also YAML.
        fs::write(dir.path().join("config.yml"), config.to_string()).unwrap();
        fs::write(dir.path().join("htpasswd"), format!("{USER}:{PASSWORD_HASH}\n")).unwrap();
        let mut process =
            Process::spawn(Command::new(program).args(["serve", "config.yml"]).current_dir(dir).env_clear());
        process.wait_for("the registry to listen", |_| TcpStream::connect(address).ok());
        self.process = Some(process);
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    pub fn reference(&self, name: &str) -> String {
        format!("oci://{}/{name}", self.address)
    }

    /// A manifest or a config, by its path after `/v2/`.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let accept = ("Accept", "application/vnd.oci.image.manifest.v1+json");
        let reply = Connection::open(&self.address).request(&format!("GET /v2/{path}"), &[accept], b"");
        assert_eq!(reply.status, 200, "{reply:?}");
        serde_json::from_str(&reply.body).unwrap()
    }

    #[track_caller]
    pub fn put_manifest(&self, path: &str, manifest: &Value) {
        let content_type = ("Content-Type", manifest["mediaType"].as_str().unwrap());
        let (target, body) = (format!("PUT /v2/{path}"), manifest.to_string());
        let reply = Connection::open(&self.address).request(&target, &[content_type], body.as_bytes());
        assert_eq!(reply.status, 201, "{reply:?}");
    }

    /// How often the registry has been asked for the content of a blob.
    pub fn downloads_of(&self, digest: &str) -> usize {
        let log = self.process.as_ref().unwrap().stdout();
        log.lines().filter(|line| line.contains("\"GET ") && line.contains(&format!("/blobs/{digest} "))).count()
    }

    /// Where the registry stores the blob or manifest whose SHA-256 has these digits.
    pub fn file_of(&self, digits: &str) -> PathBuf {
        self.dir.path().join(format!("docker/registry/v2/blobs/sha256/{}/{digits}/data", &digits[..2]))
    }
}
