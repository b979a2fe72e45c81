//! Making `sacct`'s jobs and the nodes agree, when one tells more than the other.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use apportion_core::{MAX_GPUS, Time};
use apportion_types::{Attributes, Constraint, GPUS, Quantity, Role};
use rustc_hash::FxHashMap;

use super::{PARTITION, SINFO_COMMAND, YES, choices};
use crate::compare::input::Reading;
use crate::compare::machine::{MAX_NODES, Machine, NodeGroup};
use crate::compare::workload::{CPUS, MEM, Shape, Workload};

const RESOURCES: [&str; 3] = [CPUS, MEM, GPUS];
const MAX_NAMES_LISTED: usize = 5;

/// In thousandths, in the order of [`RESOURCES`].
type Amounts = [f64; 3];

/// Whether the nodes are known by name only.
pub(in crate::compare::input) fn lacks_sizes(machine: &Machine) -> bool {
    !machine.groups.is_empty() && machine.groups.iter().all(|group| group.resources.is_empty())
}

/// Guesses what is not known of the nodes, and frees the jobs from needs that the nodes say nothing about.
pub(in crate::compare::input) fn match_up(
    workload: &mut Workload,
    machine: Option<Machine>,
    reading: &mut Reading,
) -> Result<Machine> {
    let mut warn = |guess: &str| reading.warnings.push(format!("{guess} Give --nodes the output of {SINFO_COMMAND}."));
    let mut machine = match machine {
        None => {
            warn("The nodes are a guess: enough for each partition's busiest moment, each fit for its largest job.");
            guess_nodes(workload)?
        }
        Some(machine) if lacks_sizes(&machine) => {
            warn("The nodes' sizes are a guess: each is fit for the largest job of its partitions.");
            guess_sizes(workload, machine)?
        }
        Some(machine) => machine,
    };
    let wanted = |resource: &&str| workload.jobs.iter().any(|job| job.shape.amount(resource) > 0.0);
    let unlisted = Vec::from_iter([MEM, GPUS].into_iter().filter(|it| machine.total(it) == 0.0).filter(wanted));
    unlisted.iter().for_each(|name| warn(&format!("No node has any {name}, so what jobs need of that is ignored.")));

    choices::mark_nodes(workload, &mut machine)?;
    choices::admit_mixed_nodes(workload, &machine, reading);
    let (mut admitting, mut unknown, mut is_any_uneven) = (FxHashMap::default(), BTreeSet::new(), false);
    workload.reshape(|shape| {
        let mut constraints = shape.constraints.clone();
        // One that every node passes would only slow the replay down.
        constraints.retain(|constraint| {
            let groups = *admitting.entry(constraint.clone()).or_insert_with(|| groups_admitted(&machine, constraint));
            unknown.extend((groups == 0).then(|| constraint.to_string()));
            (1..machine.groups.len()).contains(&groups)
        });
        let size = Shape::of(shape.size.iter().filter(|(name, _)| !unlisted.contains(name))).size;
        let mut shape = Shape { size, constraints, ..shape.clone() };
        let could_share = machine.groups.iter().any(|group| group.room_on_each(&shape, &Role::default()) > 1);
        shape.apart.take_if(|_| !could_share);
        Some(machine.split_unevenly(&shape).inspect(|_| is_any_uneven = true).unwrap_or(shape))
    });
    if is_any_uneven {
        reading.notes.push(
            "Jobs that fit their nodes only in unequal parts run as gangs whose members may share a node.".into(),
        );
    }
    if !unknown.is_empty() {
        let more = if unknown.len() > MAX_NAMES_LISTED { " and more" } else { "" };
        let names = Vec::from_iter(unknown.into_iter().take(MAX_NAMES_LISTED)).join(", ");
        reading.notes.push(format!("No node has {names}{more}, so jobs are not held to that."));
    }
    Ok(machine)
}

fn groups_admitted(machine: &Machine, constraint: &Constraint) -> usize {
    machine.groups.iter().filter(|group| constraint.admits("", &group.attributes)).count()
}

/// The attribute of the job's partition, which is empty if that is not known.
fn partition_of(shape: &Shape) -> String {
    shape.constraints.iter().map(ToString::to_string).find(|name| name.starts_with(PARTITION)).unwrap_or_default()
}

fn larger(a: Amounts, b: Amounts) -> Amounts {
    std::array::from_fn(|resource| a[resource].max(b[resource]))
}

/// For each partition, the most of each resource that a job had on one node.
fn largest_tasks(workload: &Workload) -> BTreeMap<String, Amounts> {
    let mut largest = BTreeMap::<_, Amounts>::new();
    for shape in workload.shapes().into_keys() {
        let size = largest.entry(partition_of(shape)).or_default();
        *size = larger(*size, RESOURCES.map(|resource| shape.amount(resource)));
    }
    largest
}

fn sized(group: NodeGroup, size: Amounts) -> Result<NodeGroup> {
    let [cpus, mem, gpus] = size.map(|amount| Quantity::whole((amount / 1000.0).ceil() as u32));
    Ok(NodeGroup { resources: NodeGroup::resources_of([cpus, mem, gpus.min(Quantity::whole(MAX_GPUS))])?, ..group })
}

fn guess_sizes(workload: &Workload, machine: Machine) -> Result<Machine> {
    let largest = largest_tasks(workload);
    let is_listed = |partition: &str| machine.groups.iter().any(|group| group.attributes.get(partition).is_some());
    let groups = machine.groups.iter().map(|group| {
        let own = largest.iter().filter(|(name, _)| group.attributes.get(name).is_some() || !is_listed(name));
        sized(group.clone(), own.map(|(_, &size)| size).fold([1000.0, 0.0, 0.0], larger))
    });
    Ok(Machine::of(groups.collect::<Result<Vec<_>>>()?))
}

fn guess_nodes(workload: &Workload) -> Result<Machine> {
    let has_starts = workload.jobs.iter().any(|job| !job.stints.is_empty());
    ensure!(has_starts, "the jobs do not describe the nodes; give --nodes the output of {SINFO_COMMAND}");
    let partitions: FxHashMap<_, _> = workload.shapes().into_keys().map(|it| (it, partition_of(it))).collect();
    let mut changes = BTreeMap::<&str, Vec<(Time, f64, &Shape)>>::new();
    for job in &workload.jobs {
        let (changes, tasks) = (changes.entry(&partitions[&*job.shape]).or_default(), f64::from(job.shape.count));
        for stint in &job.stints {
            changes.extend([(stint.start, tasks, &*job.shape), (stint.start + stint.length, -tasks, &job.shape)]);
        }
    }
    let (mut groups, mut nodes) = (Vec::new(), 0);
    for (partition, size) in largest_tasks(workload) {
        let count = nodes_needed(changes.remove(partition.as_str()).unwrap_or_default(), size);
        ensure!(count <= MAX_NODES - nodes, "the jobs would take more than {MAX_NODES} nodes; give --nodes");
        let mut attributes = Attributes::default();
        if !partition.is_empty() {
            attributes.push(&partition, YES)?;
        }
        let hostnames = (nodes + 1..=nodes + count).map(|number| format!("node-{number}")).collect();
        groups.push(sized(NodeGroup { hostnames, attributes, ..NodeGroup::default() }, size)?);
        nodes += count;
    }
    Ok(Machine::of(groups))
}

/// How many nodes of this size it takes to hold the widest gang, and all that was ever held at once.
fn nodes_needed(mut changes: Vec<(Time, f64, &Shape)>, size: Amounts) -> usize {
    changes.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    let (mut held, mut most) = (Amounts::default(), 1.0_f64);
    for (_, tasks, shape) in changes {
        for ((held, resource), each) in held.iter_mut().zip(RESOURCES).zip(size) {
            *held += tasks * shape.amount(resource);
            most = most.max(tasks).max(*held / each.max(1.0));
        }
    }
    most.ceil() as usize
}
