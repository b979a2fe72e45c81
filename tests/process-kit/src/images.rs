//! Container images made of a static busybox, and agents that can run them.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{getegid, geteuid};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

use crate::fixture::Cluster;
use crate::http::Connection;
use crate::registry::{Registry, installed};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const PROGRAMS: &str = "cat cut dd echo grep head id kill ls mkdir sh sleep stty tee test touch unshare wc";

/// Whether the kernel gives this process what a container needs. If not, it says why the test is skipped.
pub fn can_contain() -> bool {
    can_contain_as(geteuid().as_raw(), getegid().as_raw())
}

/// The same for another user. The agent is not asked, so that a fault of its own does not pass for the machine's.
pub fn can_contain_as(uid: u32, gid: u32) -> bool {
    let dir = tempfile::tempdir().unwrap();
    chown(&dir, Some(uid), Some(gid)).unwrap();
    let (namespace, option) = if uid == 0 { (None, "") } else { (Some("--map-root-user"), ",userxattr") };
    let script = format!("mkdir l u w r && mount -t overlay -o lowerdir=l,upperdir=u,workdir=w,volatile{option} o r");
    let mut unshare = Command::new("unshare");
    unshare.args(namespace).args(["--ipc", "--pid", "--fork", "--mount-proc", "sh", "-c", &script]);
    let output = unshare.current_dir(&dir).uid(uid).gid(gid).output().unwrap();
    // overlayfs leaves a directory that nobody can enter.
    let _ = fs::set_permissions(dir.path().join("w/work"), fs::Permissions::from_mode(0o700));
    if !output.status.success() {
        eprintln!("skipped: user {uid} cannot make containers: {}", String::from_utf8_lossy(&output.stderr).trim());
    }
    output.status.success()
}

/// The flags of an agent with four CPUs and runc. Others may follow.
pub fn agent_with_runc() -> String {
    format!("cpus:4;mem:1024 --container-runtime {}", installed("runc").display())
}

/// A cluster with one such agent, whose directory any user can pass through.
pub fn cluster_with_runc(flags: &str) -> Cluster {
    let cluster = Cluster::start(&[&format!("{} {flags}", agent_with_runc())]);
    fs::set_permissions(cluster.dir.path(), fs::Permissions::from_mode(0o755)).unwrap();
    cluster
}

/// A layer of files that anyone can run, by path and content. A content of `-> TARGET` makes a link.
pub fn layer(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut builder = Builder::new(Vec::new());
    for (path, content) in files {
        let mut header = Header::new_gnu();
        header.set_mode(0o755);
        match content.strip_prefix(b"-> ") {
            Some(target) => {
                header.set_entry_type(EntryType::Symlink);
                header.set_size(0);
                builder.append_link(&mut header, path, str::from_utf8(target).unwrap()).unwrap();
            }
            None => {
                header.set_size(content.len() as u64);
                builder.append_data(&mut header, path, *content).unwrap();
            }
        }
    }
    builder.into_inner().unwrap()
}

/// A layer with the usual programs, and the file `/deleted`.
pub fn busybox() -> Vec<u8> {
    let program = fs::read(installed("busybox")).unwrap();
    let paths = Vec::from_iter(PROGRAMS.split(' ').map(|name| format!("bin/{name}")));
    let links = paths.iter().map(|path| (path.as_str(), &b"-> busybox"[..]));
    layer(&Vec::from_iter(links.chain([("bin/busybox", &program[..]), ("deleted", b"")])))
}

pub fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

impl Registry {
    /// Pushes busybox with `version` in `/version` and without `/deleted`, and returns the image's whole name.
    pub fn push_busybox(&self, name_and_tag: &str, version: &str) -> String {
        let top = layer(&[("version", format!("{version}\n").as_bytes()), (".wh.deleted", b"")]);
        self.push_image(name_and_tag, &[busybox(), top], json!({"Env": ["FROM_IMAGE=yes", "PATH=/bin"]}))
    }

    /// Pushes an index that has this image for this machine, and another before it. `config` is how to run it.
    pub fn push_image(&self, name_and_tag: &str, layers: &[Vec<u8>], config: Value) -> String {
        let (name, tag) = name_and_tag.split_once(':').unwrap();
        let here = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
        let manifest_for = |architecture: &str, layers: &[Vec<u8>]| {
            let rootfs = json!({"type": "layers", "diff_ids": Vec::from_iter(layers.iter().map(|it| digest(it)))});
            let config = json!({"architecture": architecture, "os": "linux", "config": config, "rootfs": rootfs});
            let config = self.put_blob(name, "application/vnd.oci.image.config.v1+json", config.to_string().as_bytes());
            let layers = layers.iter().map(|it| self.put_blob(name, "application/vnd.oci.image.layer.v1.tar", it));
            let manifest =
                json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": Vec::from_iter(layers)});
            self.put_manifest(&format!("{name}/manifests/{tag}-{architecture}"), &manifest);
            let (text, platform) = (manifest.to_string(), json!({"os": "linux", "architecture": architecture}));
            json!({"mediaType": MANIFEST, "digest": digest(text.as_bytes()), "size": text.len(), "platform": platform})
        };
        let manifests = [manifest_for("mips64le", &[layer(&[])]), manifest_for(here, layers)];
        let index =
            json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": manifests});
        self.put_manifest(&format!("{name}/manifests/{tag}"), &index);
        format!("{}/{name_and_tag}", self.address)
    }

    /// Returns its descriptor.
    fn put_blob(&self, name: &str, media_type: &str, bytes: &[u8]) -> Value {
        let request = |target: String, body| Connection::open(&self.address).request(&target, &[], body);
        let begun = request(format!("POST /v2/{name}/blobs/uploads/"), &b""[..]);
        let (_, path) = begun.header("Location").unwrap().split_once("/v2/").unwrap();
        let reply = request(format!("PUT /v2/{path}&digest={}", digest(bytes)), bytes);
        assert_eq!(reply.status, 201, "{reply:?}");
        json!({"mediaType": media_type, "digest": digest(bytes), "size": bytes.len()})
    }
}
