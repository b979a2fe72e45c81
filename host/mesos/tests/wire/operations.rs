use apportion_mesos::convert::{Form, read_operation, read_reserve, write_operation, write_resources};
use apportion_mesos::v1;
use apportion_types::Operation::{self, *};
use apportion_types::{DiskKind, Quantity, Resource};
use serde_json::json;

use crate::{all, assert_refused, message};

const VOLUME: &str = "disk(a)[volume=v principal=p at=data]:5";

fn one(text: &str) -> Resource {
    all(text).iter().next().unwrap().clone()
}

fn wire(operation: Operation) -> v1::offer::Operation {
    write_operation(&operation, Form::Legacy, None)
}

pub(crate) fn one_of_each() -> [Operation; 8] {
    [
        Reserve(all("cpus(a dynamic label.k):1")),
        Unreserve(all("cpus(a)(a/b dynamic):1")),
        CreateVolume(one(VOLUME)),
        DestroyVolume(one(VOLUME)),
        GrowVolume(one(VOLUME), Quantity::ONE),
        ShrinkVolume(one(VOLUME), Quantity::ONE),
        CreateDisk(one("disk[raw profile=f]:1"), DiskKind::Mount),
        DestroyDisk(one("disk[block=b profile=f]:1")),
    ]
}

#[test]
fn every_operation_reads_back_as_it_was() {
    for operation in one_of_each() {
        assert_eq!(read_operation(&wire(operation.clone()), &all("")), Ok(vec![operation]));
    }
}

#[test]
fn a_volume_is_destroyed_under_any_path() {
    let destroy = wire(DestroyVolume(one("disk(a)[volume=v at=elsewhere]:5")));
    assert_eq!(read_operation(&destroy, &all(VOLUME)), Ok(vec![DestroyVolume(one(VOLUME))]));
}

#[test]
fn a_source_moves_a_reservation() {
    let list = |text| write_resources(&all(text), Form::Stack, None);
    let (from, to) = ("cpus(a)(a/b dynamic):1", "cpus(a)(a/c dynamic):1");
    assert_eq!(read_reserve(&list(from), &list(to)), Ok(vec![Unreserve(all(from)), Reserve(all(to))]));
    assert_refused(read_reserve(&list("cpus(a):2"), &list(to)), "source: it must differ");
}

#[test]
fn a_senseless_operation_is_refused_by_field() {
    let mut read_only = wire(CreateVolume(one(VOLUME)));
    let disk = read_only.create.as_mut().unwrap().volumes[0].disk.as_mut().unwrap();
    disk.volume.as_mut().unwrap().set_mode(v1::volume::Mode::Ro);
    let mut other_role = wire(GrowVolume(one(VOLUME), Quantity::ONE));
    other_role.grow_volume.as_mut().unwrap().addition.role = None;
    for (operation, start) in [
        (message(json!({})), "type: it is missing"),
        (message(json!({"type": "RESERVE"})), "reserve: this field is required"),
        (message(json!({"type": "CREATE", "create": {}})), "create: volumes: there are none"),
        (wire(Reserve(all("cpus(a):1"))), "reserve: resources: cpus(a):1 has no dynamic reservation"),
        (wire(CreateDisk(one("disk[raw]:1"), DiskKind::Path)), "create_disk: a new disk is a mount or a block disk"),
        (read_only, "create: volumes[0]: disk.volume.mode"),
        (other_role, "grow_volume: addition"),
    ] {
        assert_refused(read_operation(&operation, &all("")), start);
    }
}
