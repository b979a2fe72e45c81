use serde_json::{Value, json};

use crate::kit::*;

/// Returns a claim that is bound to the volume of the same name.
fn claim(name: &str, patch: Value) -> Value {
    let metadata =
        json!({"name": name, "namespace": "default", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}});
    merged(json!({"kind": "PersistentVolumeClaim", "metadata": metadata, "spec": {"volumeName": name}}), patch)
}

fn volume(name: &str, patch: Value) -> Value {
    let csi = json!({"driver": "disks", "volumeHandle": name});
    merged(json!({"kind": "PersistentVolume", "metadata": {"name": name}, "spec": {"csi": csi}}), patch)
}

fn class(name: &str, mode: &str) -> Value {
    json!({"kind": "StorageClass", "metadata": {"name": name}, "provisioner": "disks", "volumeBindingMode": mode})
}

fn limit(driver: &str, count: u32) -> Value {
    let driver = json!({"name": driver, "nodeID": "n", "allocatable": {"count": count}});
    json!({"kind": "CSINode", "metadata": {"name": "n"}, "spec": {"drivers": [driver]}})
}

/// Returns a cluster with the node `n` and the bound claims `a`, `b` and `c`.
fn cluster() -> Cluster {
    let mut cluster = Cluster::default();
    cluster.node("n", json!({}));
    for name in ["a", "b", "c"] {
        cluster.fact(claim(name, json!({})));
        cluster.fact(volume(name, json!({})));
    }
    cluster
}

#[test]
fn a_claim_that_cannot_be_used_is_named_with_the_reason() {
    let mut cluster = cluster();
    cluster.fact(class("now", "Immediate"));
    cluster.fact(class("late", "WaitForFirstConsumer"));
    let unbound = |class| spec(json!({"volumeName": "", "storageClassName": class}));
    let named_only = json!({"metadata": {"annotations": null}, "spec": {"storageClassName": "late"}});
    let cases = [
        (terminating(), "is being deleted."),
        (json!({"status": {"phase": "Lost"}}), "has lost its volume."),
        (unbound("now"), "is not bound to a volume yet."),
        (unbound("unknown"), "is not bound to a volume yet."),
        (named_only, "is not bound to a volume yet."),
        (spec(json!({"volumeName": "z"})), "is bound to the volume z, which does not exist."),
    ];
    for (patch, expected) in cases {
        cluster.fact(claim("a", patch));
        assert_eq!(cluster.allowed(claiming(&["b", "a"])), format!("WaitingForVolume: The volume claim a {expected}"));
    }
    assert_eq!(cluster.allowed(claiming(&["z"])), "WaitingForVolume: The volume claim z does not exist.");
    cluster.fact(claim("a", unbound("late")));
    assert!(cluster.allowed(claiming(&["a"])).starts_with("Unsupported: The volume claim a is unbound in a WaitFor"));
}

#[test]
fn device_claims_are_unsupported() {
    let devices = spec(json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}));
    assert!(cluster().allowed(devices.clone()).starts_with("Unsupported: The pod has resourceClaims"));
    assert_eq!(cluster().objection("n", devices), "a claim of the pod cannot be met");
}

#[test]
fn the_claim_of_an_ephemeral_volume_must_be_owned_by_the_pod() {
    let mut cluster = cluster();
    let scratch = spec(json!({"volumes": [{"name": "scratch", "ephemeral": {}}]}));
    let owned_by = |uid| {
        let owner = json!({"kind": "Pod", "name": "new", "uid": uid, "controller": true});
        claim("new-scratch", json!({"metadata": {"ownerReferences": [owner]}, "spec": {"volumeName": "a"}}))
    };
    cluster.fact(owned_by("predecessor"));
    assert!(cluster.allowed(scratch.clone()).ends_with("but was not made for it."));
    cluster.fact(owned_by("new"));
    assert_eq!(cluster.allowed(scratch), "n");
}

#[test]
fn a_bound_volume_limits_the_nodes_by_affinity_and_by_zone() {
    let mut cluster = cluster();
    cluster.node("east", labelled(json!({"topology.kubernetes.io/zone": "east"})));
    cluster.node("west", labelled(json!({"topology.kubernetes.io/zone": "west"})));
    cluster.node("regional", labelled(json!({"topology.kubernetes.io/region": "earth"})));
    let term = json!({"matchExpressions": [{"key": "host", "operator": "In", "values": ["west"]}]});
    let cases = [
        (spec(json!({"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}})), "west"),
        (labelled(json!({"topology.kubernetes.io/zone": "east"})), "n east"),
        (labelled(json!({"failure-domain.beta.kubernetes.io/zone": "east__west"})), "n east west"),
        (labelled(json!({"topology.kubernetes.io/zone": "east____west"})), "n east west regional"),
        (labelled(json!({"topology.kubernetes.io/region": "earth"})), "n regional"),
    ];
    for (patch, expected) in cases {
        cluster.fact(volume("a", patch.clone()));
        assert_eq!(cluster.allowed(claiming(&["a"])), expected, "{patch}");
    }
    assert_eq!(cluster.objection("east", claiming(&["a"])), "a volume of the pod is out of reach");
}

#[test]
fn distinct_volumes_count_towards_the_limit_of_their_driver() {
    let mut cluster = cluster();
    cluster.fact(limit("disks", 2));
    cluster.place("first", "n", claiming(&["a"]));
    cluster.place("second", "n", claiming(&["a"]));
    assert_eq!(cluster.allowed(claiming(&["a", "b"])), "n");
    assert_eq!(cluster.objection("n", claiming(&["b", "c"])), "too many volumes of disks are attached");
    cluster.fact(limit("disks", 0));
    assert_eq!(cluster.allowed(claiming(&["a"])), "n");
    cluster.fact(limit("tapes", 0));
    assert_eq!(cluster.allowed(claiming(&["b", "c"])), "n");
}

#[test]
fn a_leftover_attachment_counts_until_it_is_gone() {
    let mut cluster = cluster();
    cluster.fact(limit("disks", 2));
    let attachment = |volume| {
        let spec = json!({"attacher": "disks", "nodeName": "n", "source": {"persistentVolumeName": volume}});
        json!({"kind": "VolumeAttachment", "metadata": {"name": volume}, "spec": spec})
    };
    cluster.place("first", "n", claiming(&["a"]));
    cluster.fact(attachment("a"));
    assert_eq!(cluster.allowed(claiming(&["c"])), "n");
    cluster.fact(attachment("b"));
    assert_eq!(cluster.allowed(claiming(&["c"])), "");
    cluster.placement.remove_fact(&to_fact(attachment("b")).key());
    assert_eq!(cluster.allowed(claiming(&["c"])), "n");
}

#[test]
fn volumes_of_built_in_plugins_count_for_the_driver_that_took_over() {
    let mut cluster = cluster();
    cluster.fact(limit("ebs.csi.aws.com", 1));
    cluster.fact(volume("a", spec(json!({"csi": null, "awsElasticBlockStore": {"volumeID": "aws://east/vol-1"}}))));
    cluster.place("first", "n", claiming(&["a"]));
    let inline = |id| spec(json!({"volumes": [{"name": "v", "awsElasticBlockStore": {"volumeID": id}}]}));
    assert_eq!(cluster.allowed(inline("vol-1")), "n");
    assert_eq!(cluster.allowed(inline("vol-2")), "");
}

#[test]
fn a_read_write_once_pod_claim_serves_one_pod_in_the_cluster() {
    let mut cluster = cluster();
    cluster.fact(claim("a", spec(json!({"accessModes": ["ReadWriteOncePod"]}))));
    cluster.place("new", "n", claiming(&["a"]));
    assert_eq!(cluster.allowed(claiming(&["a"])), "n");
    cluster.placement.unplace(&"new".into());
    cluster.place("rival", "elsewhere", claiming(&["a"]));
    assert!(cluster.allowed(claiming(&["a"])).ends_with("is ReadWriteOncePod, and another pod is using it."));
    cluster.placement.unplace(&"rival".into());
    assert_eq!(cluster.allowed(claiming(&["a"])), "n");
}

#[test]
fn an_inline_disk_is_shared_on_a_node_only_to_read_and_never_on_ebs() {
    let clash = |kind: &str, first: Value, second: Value| {
        let mounting = |source| spec(json!({"volumes": [{"name": "v", kind: source}]}));
        let mut cluster = cluster();
        cluster.place("first", "n", mounting(first));
        cluster.objection("n", mounting(second)) == "the disk d is in use"
    };
    let rbd = |pool, monitors: &[&str]| json!({"image": "d", "pool": pool, "monitors": monitors});
    let disks = [
        ("gcePersistentDisk", json!({"pdName": "d"})),
        ("iscsi", json!({"iqn": "d", "lun": 0, "targetPortal": "p"})),
        ("rbd", rbd("p", &["m"])),
        ("awsElasticBlockStore", json!({"volumeID": "d"})),
    ];
    for (kind, writing) in disks {
        let reading = merged(writing.clone(), json!({"readOnly": true}));
        assert!(clash(kind, writing.clone(), reading.clone()) && clash(kind, reading.clone(), writing), "{kind}");
        assert_eq!(clash(kind, reading.clone(), reading), kind == "awsElasticBlockStore", "{kind}");
    }
    assert!(clash("rbd", rbd("p", &["l", "m"]), rbd("p", &["m", "n"])));
    assert!(!clash("rbd", rbd("p", &["l"]), rbd("p", &["m"])));
    assert!(!clash("rbd", rbd("p", &["m"]), rbd("q", &["m"])));
}

#[test]
fn pods_with_a_like_volume_each_are_of_one_class() {
    let mut cluster = cluster();
    cluster.fact(limit("disks", 8));
    assert_eq!(cluster.wait("db-0", claiming(&["a"])), cluster.wait("db-1", claiming(&["b"])));
}
