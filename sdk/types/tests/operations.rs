use apportion_types::{DiskKind, Operation, Quantity, Resource, Resources};

fn all(text: &str) -> Resources {
    text.parse().unwrap()
}

fn one(text: &str) -> Resource {
    all(text).iter().next().unwrap().clone()
}

fn apply(total: &str, operation: &Operation) -> Result<String, String> {
    let conversion = operation.conversion().map_err(|error| error.to_string())?;
    let converted = all(total).convert(&conversion.consumed, &conversion.produced.unwrap_or_default());
    converted.map(|total| total.to_string()).map_err(|error| error.to_string())
}

#[test]
fn terms_print_as_they_parse() {
    for text in [
        "cpus:1;cpus(a):1;cpus(a)(a/b dynamic principal=b%3Bob label.a%20b=%3D%5D):2;cpus[revocable]:3",
        "disk[raw profile=fast]:10;disk[block=b]:1;disk(a dynamic)[mount=m profile=fast volume=v shared]:5",
        "disk(a dynamic label.e= label.k)[path root=/mnt/a%20b volume=v principal=bob at=var/log]:5",
        "cpus(a%5B1%5D):1",
    ] {
        assert_eq!(all(text).to_string(), text);
    }
}

#[test]
fn impossible_terms_are_refused() {
    for (text, cause) in [
        ("cpus(a)(a/b):1", "must be dynamic"),
        ("cpus(a)(b dynamic):1", "only if it is for a role below"),
        ("cpus(a)(a dynamic):1", "only if it is for a role below"),
        ("cpus(* dynamic):1", "means no reservation"),
        ("cpus(a b):1", "no white space"),
        ("cpus(a dynamic)[revocable]:1", "cannot be dynamically reserved"),
        ("gpus[revocable]:1", "cannot be revocable"),
        ("cpus[spare]:1", "is not revocable, raw"),
        ("cpus[revocable:1", "']' is missing"),
        ("mem(a)[volume=v]:1", "only an amount of disk"),
        ("disk[volume=v]:1", "must be on reserved disk"),
        ("disk(a)[volume=..]:1", "volume id"),
        ("disk(a)[volume=a%2Fb]:1", "contains a slash"),
        ("disk(a)[raw volume=v]:1", "cannot be on raw"),
        ("disk[raw root=/a]:1", "only a path or mount disk"),
        ("disk[root=/a]:1", "`root` go with"),
        ("cpus(a label.k):1", "must be dynamic"),
        ("cpus(a dynamic label.k label.k=v):1", "both with and without"),
        ("disk[mount]:1", "needs an id"),
        ("disk[shared]:1", "`shared` with volume"),
        ("disk[mount=m]:1;disk[mount=m]:1", "would be there twice"),
    ] {
        let error = text.parse::<Resources>().unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn each_operation_is_undone_by_its_opposite() {
    use Operation::*;
    let (volume, larger, five) = (one("disk(a)[volume=v]:10"), one("disk(a)[volume=v]:15"), Quantity::whole(5));
    let refined = all("cpus(a)(a/b dynamic):1");
    for (before, there, after, back) in [
        ("cpus(a):3", Reserve(refined.clone()), "cpus(a):2;cpus(a)(a/b dynamic):1", Unreserve(refined)),
        ("disk(a):30", CreateVolume(volume.clone()), "disk(a):20;disk(a)[volume=v]:10", DestroyVolume(volume.clone())),
        (
            "disk(a):5;disk(a)[volume=v]:10",
            GrowVolume(volume, five),
            "disk(a)[volume=v]:15",
            ShrinkVolume(larger, five),
        ),
    ] {
        assert_eq!(apply(before, &there).as_deref(), Ok(after));
        assert_eq!(apply(after, &back).as_deref(), Ok(before));
    }
}

#[test]
fn a_bad_operation_names_its_cause() {
    use Operation::*;
    let total = "cpus(a):1;disk(a):9;disk(a)[volume=v]:10;disk(a)[mount=m]:10";
    for (operation, cause) in [
        (Reserve(Resources::default()), "names no resources"),
        (Reserve(all("cpus(a dynamic):1")), "cpus:1 is not there"),
        (Unreserve(all("cpus(a):1")), "no dynamic reservation on top"),
        (Unreserve(all("disk(a dynamic)[volume=v]:1")), "destroy it first"),
        (CreateVolume(one("disk(a)[volume=v shared]:1")), "id is taken"),
        (CreateVolume(one("disk(a)[mount=m volume=w]:5")), "is not there"),
        (DestroyVolume(one("disk(a)[volume=v]:5")), "is not there"),
        (GrowVolume(one("disk(a)[volume=v]:10"), Quantity::ZERO), "more than 0"),
        (GrowVolume(one("disk(a)[volume=v shared]:10"), Quantity::ONE), "cannot change its size"),
        (ShrinkVolume(one("disk(a)[volume=v]:10"), Quantity::whole(10)), "cannot shrink by 10"),
        (CreateDisk(one("disk(a):9"), DiskKind::Mount), "not from a storage provider"),
        (CreateDisk(one("disk(a)[mount=m]:10"), DiskKind::Block), "is not raw capacity"),
        (DestroyDisk(one("disk[raw]:1")), "not a disk with an id"),
    ] {
        let error = apply(total, &operation).unwrap_err();
        assert!(error.contains(cause), "{operation}: {error}");
    }
}
