use apportion_mesos::convert::{Form, PROVIDER_ID, read_claim, read_resources, summarize_resources, write_resources};
use apportion_mesos::json::to_value;
use apportion_mesos::v1;
use serde_json::{Value, json};

use crate::{all, assert_refused, message};

pub(crate) const VARIED: &str = "cpus:0.1;cpus[revocable]:1;mem(a):64;ports:[1-2,9-9];zones:{a,b};\
    cpus(a dynamic):1;cpus(a)(a/b dynamic principal=p label.k=v label.empty= label.bare):1;\
    disk[raw profile=fast]:9;disk[block=b profile=fast]:1;disk[path root=/mnt/a]:3;\
    disk(a)[mount=m root=/mnt/b volume=v shared principal=p at=data]:5";

/// One mebibyte of disk, with `more`.
fn disk(more: Value) -> Value {
    let mut disk = json!({"name": "disk", "type": "SCALAR", "scalar": {"value": 1.0}});
    disk.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    disk
}

fn volume(path: &str, mode: &str) -> Value {
    json!({"persistence": {"id": "v"}, "volume": {"container_path": path, "mode": mode}})
}

#[test]
fn every_form_reads_back_as_it_was() {
    for form in [Form::Legacy, Form::Stack, Form::Endpoint] {
        assert_eq!(read_resources("r", &write_resources(&all(VARIED), form, None)), Ok(all(VARIED)));
    }
}

#[test]
fn each_form_has_its_own_fields() {
    let stack = json!([{"type": "DYNAMIC", "role": "a"}]);
    let provided = json!({"provider_id": {"value": PROVIDER_ID}, "disk": {"source": {"type": "RAW", "profile": "f"}}});
    for (terms, form, fields) in [
        ("", Form::Legacy, json!({"role": "*"})),
        ("", Form::Stack, json!({})),
        ("(a)", Form::Legacy, json!({"role": "a"})),
        ("(a dynamic)", Form::Legacy, json!({"role": "a", "reservation": {}})),
        ("(a dynamic)", Form::Stack, json!({"reservations": stack})),
        ("(a dynamic)", Form::Endpoint, json!({"role": "a", "reservation": {}, "reservations": stack})),
        ("(a)[volume=v]", Form::Legacy, json!({"role": "a", "disk": volume("v", "RW")})),
        ("[raw profile=f]", Form::Stack, provided),
    ] {
        assert_eq!(to_value(&write_resources(&all(&format!("disk{terms}:1")), form, None)[0]), disk(fields));
    }
}

#[test]
fn a_mount_disk_known_by_its_root_comes_back_with_no_id() {
    let given = disk(json!({"disk": {"source": {"type": "MOUNT", "mount": {"root": "/mnt/a"}}}}));
    let read = read_resources("r", &[message(given.clone())]).unwrap();
    assert!(read.iter().all(|entry| entry.terms.is_indivisible()));
    assert_eq!(to_value(&write_resources(&read, Form::Stack, None)[0]), given);
}

#[test]
fn a_malformed_resource_is_refused_by_field() {
    let (fixed, dynamic) = (json!({"type": "STATIC", "role": "a"}), json!({"type": "DYNAMIC", "role": "a"}));
    let overlapping = json!({"range": [{"begin": 5, "end": 6}, {"begin": 1, "end": 5}]});
    let twice = json!({"labels": {"labels": [{"key": "k"}, {"key": "k", "value": "v"}]}});
    for (more, start) in [
        (json!({"scalar": {"value": -1}}), "scalar: -1 is negative"),
        (json!({"type": "SET"}), "type: SET needs the member set"),
        (json!({"type": "TEXT"}), "type: a resource cannot be TEXT"),
        (json!({"type": "RANGES", "scalar": null, "ranges": overlapping}), "ranges: two ranges overlap at 5"),
        (json!({"type": "SET", "scalar": null, "set": {"item": ["a", "a"]}}), "set: an item is repeated"),
        (json!({"role": "a b"}), "role: "),
        (json!({"reservation": {}}), "reservation: it needs a role"),
        (json!({"role": "a", "reservation": dynamic}), "reservation: type and role"),
        (json!({"role": "a", "reservation": twice}), "reservation: labels: the key k is repeated"),
        (json!({"reservations": {"role": "a"}}), "reservations[0]: type"),
        (json!({"role": "*", "reservations": fixed}), "reservations: they must agree"),
        (json!({"role": "a", "reservations": dynamic}), "reservations: they must agree"),
        (json!({"shared": {}}), "shared: "),
        (json!({"provider_id": {"value": "other"}}), "provider_id: "),
        (json!({"role": "a", "disk": {"persistence": {"id": "v"}}}), "disk.volume: this field is required"),
        (json!({"disk": volume("p", "RW")}), "a volume must be on reserved disk"),
        (json!({"disk": {"source": {"type": "RAW", "path": {}}}}), "disk.source: type: path goes only"),
    ] {
        assert_refused(read_resources("r", &[message(disk(more))]), &format!("r[0]: {start}"));
    }
}

#[test]
fn a_task_may_name_a_volume_with_its_own_path() {
    let known = all("disk(a)[volume=v principal=p at=data]:1");
    let asked = disk(json!({"role": "a", "allocation_info": {"role": "a/b"}, "disk": volume("other", "RO")}));
    let claim = read_claim("r", &[message(asked)], &known).unwrap();
    assert_eq!((claim.resources, claim.role), (known, "a/b".parse().ok()));
    assert_eq!((claim.mounts["v"].path.as_str(), claim.mounts["v"].read_only), ("other", true));
}

#[test]
fn a_task_cannot_mix_allocation_roles() {
    let of = |role: &str| write_resources(&all("cpus:1"), Form::Stack, Some(&role.parse().unwrap()));
    let mixed: Vec<v1::Resource> = [of("a"), of("b")].concat();
    assert_refused(read_claim("r", &mixed, &all("")), "r[1]: allocation_info.role: b cannot be mixed with a");
}

#[test]
fn a_summary_adds_up_each_name() {
    let expected = json!({
        "cpus": 2.1, "cpus_revocable": 1.0, "mem": 64.0, "disk": 18.0, "gpus": 0.0, "ports": "[1-2, 9-9]", "zones": "{a, b}",
    });
    assert_eq!(summarize_resources(&all(VARIED)), expected);
}
