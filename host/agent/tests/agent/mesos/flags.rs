use std::fs;

use apportion_proto::convert::{read_attributes, read_resources, write_resources};
use apportion_proto::v1::Launch;
use apportion_types::{Operation, Resources, Volume};
use serde_json::json;

use super::script;
use crate::fixture::{Cluster, UNTIL_RELEASED, WorkDir, text};
use crate::master::with_command;

trials![what_is_not_named_is_detected, a_disk_with_a_root_keeps_its_volumes_there];

async fn what_is_not_named_is_detected() {
    let dir = WorkDir::new();
    fs::write(dir.path().join("attributes"), "rack:r1\nzone:east\n").unwrap();
    let attributes = format!("file://{}/attributes", dir.path().display());
    let flags = ["--resources", "cpus(web):3;disk:0", "--attributes", &attributes];
    let cluster = Cluster::spawn(|agent| agent.args(flags)).await;
    let total = text(&cluster.report().total);
    assert!(total.starts_with("cpus(web):3;mem:") && total.ends_with(";ports:[31000-32000]"), "{total}");
    assert_eq!(read_attributes(&cluster.registration.attributes).unwrap().to_string(), "rack:r1;zone:east");
}

async fn a_disk_with_a_root_keeps_its_volumes_there() {
    for kind in ["path", "mount"] {
        let root = WorkDir::new();
        let source = json!({"type": kind.to_uppercase(), kind: {"root": root.path()}});
        let listed = json!([{"name": "disk", "type": "SCALAR", "scalar": {"value": 8}, "role": "web", "disk": {"source": source}}]);
        let mut cluster = Cluster::spawn(|agent| agent.args(["--no-detect", "--resources", &listed.to_string()])).await;
        let mut volume = read_resources(&cluster.report().total).unwrap().iter().next().unwrap().clone();
        volume.terms.volume = Some(Volume::new("v", false));
        let mut held = Resources::default();
        held.add(volume.clone()).unwrap();
        cluster.finish(Operation::CreateVolume(volume)).await;

        let body = format!("printf kept > my/data/file; touch ready; {UNTIL_RELEASED}");
        let launch = Launch { resources: write_resources(&held), ..script("t", &body) };
        cluster.session.begin(with_command(launch, |it| it.volumes = [("v".into(), "my/data".into())].into())).await;
        cluster.until_exists("t", "ready").await;
        assert_eq!(fs::read_to_string(root.path().join("volumes/web/v/file")).unwrap(), "kept");

        // The volume is served only while the task holds it.
        let download = format!("/files/download?path={}/my/data/file", cluster.latest("t").display());
        assert_eq!(cluster.get(&download).await.body(), "kept");
        cluster.touch("t", "released");
        cluster.session.status("t", "FINISHED").await;
        assert_eq!(cluster.get(&download).await.status(), 404);
    }
}
