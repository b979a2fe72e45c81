//! Random things for users to ask for. They come from small sets, so that they often collide.

use std::sync::LazyLock;

use apportion_core::{Demand, Quota};
use apportion_types::{
    DISK, DiskKind, GPUS, Operation, Quantities, Quantity, Ranges, Reservation, Resource, Resources, Role, Value,
    Volume,
};

use crate::dice::Dice;

pub(crate) static ROLES: LazyLock<[Role; 7]> =
    LazyLock::new(|| ["*", "a", "a/x", "a/x/deep", "a/y", "b", "c"].map(|name| name.parse().unwrap()));

pub(crate) fn role(dice: &mut Dice) -> Role {
    dice.pick(&*ROLES)
}

/// Any but `*`.
pub(crate) fn named_role(dice: &mut Dice) -> Role {
    dice.pick(&ROLES[1..])
}

pub(crate) fn volume_id(dice: &mut Dice) -> String {
    dice.pick(&["v1", "v2", "v3"]).to_owned()
}

pub(crate) fn machine(dice: &mut Dice) -> Resources {
    let mut text = dice.pick(&["cpus:2;mem:1024", "cpus:4;mem:2048", "cpus:6;mem:2048"]).to_owned();
    let extras = [
        (50, ";ports:[1-6]"),
        (20, ";zones:{p,q,r}"),
        (35, ";gpus:2"),
        (25, ";cpus(a):1;mem(a):256"),
        (50, ";disk(a):60;disk:40"),
        (60, ";disk[raw]:100"),
    ];
    text.extend(extras.into_iter().filter(|&(chance, _)| dice.percent(chance)).map(|(_, extra)| extra));
    text.parse().unwrap()
}

pub(crate) fn estimate(dice: &mut Dice) -> Resources {
    dice.pick(&["", "cpus[revocable]:0.5", "cpus[revocable]:2", "cpus[revocable]:3"]).parse().unwrap()
}

pub(crate) fn demand(dice: &mut Dice, role: Role) -> Demand {
    let size = dice.weighted(&[
        ("cpus:0.5;mem:128", 4),
        ("cpus:1;mem:256", 8),
        ("cpus:2;mem:512", 5),
        ("cpus:1;mem:128;ports:2", 2),
        ("cpus:0.5;gpus:0.5", 1),
        ("cpus:1;gpus:1", 1),
        ("cpus:1;disk:20;zones:1", 1),
    ]);
    let gang = dice.percent(35);
    Demand {
        role,
        size: size.parse().unwrap(),
        count: dice.roll(1 + u32::from(gang)..=4),
        priority: dice.pick(&[-1, 0, 0, 1]),
        constraints: Vec::from_iter(dice.percent(10).then(|| "rack=1".parse().unwrap())),
        estimate: None,
        gang,
        revocable: dice.percent(8).then(|| "cpus".to_owned()).into_iter().collect(),
    }
}

pub(crate) fn quota(dice: &mut Dice) -> Quota {
    let guarantees = ["", "", "cpus:1", "cpus:2;mem:512", "cpus:2;mem:1024", "cpus:4;mem:1024", "gpus:1"];
    let limits = ["", "", "", "", "cpus:1;disk:0", "cpus:2;mem:1024", "cpus:4", "mem:512;ports:2", "disk:30;gpus:1"];
    let parse = |text: &str| text.parse::<Quantities>().unwrap();
    Quota { guarantee: parse(dice.pick(&guarantees)), limit: parse(dice.pick(&limits)) }
}

/// Some or all of an entry.
fn part(dice: &mut Dice, entry: &Resource) -> Resource {
    let value = match &entry.value {
        _ if entry.terms.is_indivisible() => entry.value.clone(),
        Value::Scalar(all) => {
            let usual = match entry.name.as_str() {
                "mem" => [128_000, 256_000, 512_000],
                DISK => [10_000, 20_000, 40_000],
                GPUS => [500, 1000, 1000],
                _ => [500, 1000, 2000],
            };
            Value::Scalar(Quantity::from_thousandths(dice.pick(&usual)).min(*all))
        }
        Value::Ranges(all) => Value::Ranges(all.intersection(&Ranges::span(dice.pick(all.intervals()).1 - 1, 2))),
        Value::Set(all) => Value::Set(all.iter().skip(dice.index(all.len())).take(1).cloned().collect()),
    };
    Resource::new(&entry.name, value).on(entry.terms.clone())
}

/// A task's share of `room`. It may leave the master to choose among reservations.
pub(crate) fn task(dice: &mut Dice, room: &Resources) -> Resources {
    let (mut task, is_flexible) = (Resources::default(), dice.percent(40));
    for entry in room {
        let is_taken = task.iter().any(|it| it.name == entry.name && it.terms.revocable != entry.terms.revocable);
        if !is_taken && dice.percent(if entry.name == "cpus" { 75 } else { 50 }) {
            let mut part = part(dice, entry);
            if is_flexible && part.terms.is_general() {
                part.terms.reservations.clear();
            }
            task.add(part).unwrap();
        }
    }
    task
}

/// An operation on something in `room`, which is usually valid.
pub(crate) fn operation(dice: &mut Dice, room: &Resources, role: &Role) -> Option<Operation> {
    // Disks have the most that can be done to them.
    let on_disk = dice.percent(60) && room.iter().any(|entry| entry.name == DISK);
    let entries = Vec::from_iter(room.iter().filter(|it| !it.terms.revocable && (it.name == DISK) == on_disk));
    let entry = *dice.any(&entries)?;
    let mut entry = part(dice, entry);
    let source = entry.terms.source.as_ref().map(|source| source.kind);
    let may_be_volume = on_disk && entry.reserved_for().is_some() && matches!(source, None | Some(DiskKind::Mount));
    let only = |entry| {
        let mut resources = Resources::default();
        resources.add(entry).ok().map(|()| resources)
    };
    Some(if entry.terms.volume.is_some() {
        match dice.roll(0..=3) {
            0 => Operation::GrowVolume(entry, Quantity::whole(10)),
            1 => Operation::ShrinkVolume(entry, Quantity::whole(5)),
            _ => Operation::DestroyVolume(entry),
        }
    } else if may_be_volume && dice.percent(60) {
        entry.terms.volume = Some(Volume::new(volume_id(dice), dice.percent(40)));
        Operation::CreateVolume(entry)
    } else if source == Some(DiskKind::Raw) && dice.percent(75) {
        Operation::CreateDisk(entry, dice.pick(&[DiskKind::Mount, DiskKind::Block]))
    } else if entry.terms.is_indivisible() && dice.percent(75) {
        Operation::DestroyDisk(entry)
    } else if entry.terms.reservations.last().is_some_and(|top| top.dynamic) && dice.percent(80) {
        Operation::Unreserve(only(entry)?)
    } else {
        entry.terms.reservations.push(Reservation::dynamic(role.clone()));
        Operation::Reserve(only(entry)?)
    })
}
