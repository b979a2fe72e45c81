use apportion_kubernetes::Uid;
use serde_json::json;

use crate::kit::*;

/// Whether pods of these CPUs are packed onto nodes of those. A packing must hold them all, and overfill no node.
fn packs(pods: &[u32], nodes: &[u32]) -> bool {
    let mut cluster = Cluster::default();
    for (index, cpus) in nodes.iter().enumerate() {
        cluster.node(&index.to_string(), json!({"status": {"allocatable": {"cpu": cpus.to_string()}}}));
    }
    let uids = Vec::from_iter((0..pods.len()).map(|index| Uid::from(index.to_string())));
    for (uid, cpus) in uids.iter().zip(pods) {
        cluster.wait(uid, requesting(json!({"cpu": cpus.to_string()})));
    }
    let Some(seats) = cluster.placement.pack(&uids) else { return false };
    let (mut pods, mut free) = (pods.to_vec(), nodes.to_vec());
    for (uid, node) in seats {
        let free = &mut free[cluster.placement.node(node).name.parse::<usize>().unwrap()];
        *free = free.checked_sub(std::mem::take(&mut pods[uid.parse::<usize>().unwrap()])).unwrap();
    }
    assert!(pods.iter().all(|&cpus| cpus == 0), "{pods:?} have no node");
    true
}

fn fits_in_some_way(pods: &[u32], nodes: &[u32]) -> bool {
    let Some((first, rest)) = pods.split_first() else { return true };
    (0..nodes.len()).filter(|&index| nodes[index] >= *first).any(|index| {
        let mut nodes = nodes.to_vec();
        nodes[index] -= first;
        fits_in_some_way(rest, &nodes)
    })
}

#[test]
fn pods_are_packed_just_if_they_fit_in_some_way() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut packed = 0;
    for _ in 0..300 {
        let pods = Vec::from_iter((0..random.usize(1..8)).map(|_| random.u32(1..6)));
        let nodes = Vec::from_iter((0..random.usize(1..4)).map(|_| random.u32(3..10)));
        assert_eq!(packs(&pods, &nodes), fits_in_some_way(&pods, &nodes), "{pods:?} on {nodes:?}");
        packed += usize::from(fits_in_some_way(&pods, &nodes));
    }
    assert!((50..250).contains(&packed), "{packed}");
}

#[test]
fn a_large_gang_of_few_kinds_is_packed_though_it_leaves_no_room() {
    let pods = [[3; 100], [2; 100], [2; 100]].concat();
    assert!(packs(&pods, &[7; 100]) && !packs(&pods, &[7; 99]));
}

#[test]
fn roomy_nodes_do_not_exhaust_the_search() {
    assert!(packs(&[[2; 8], [3; 8], [4; 8], [5; 8]].concat(), &[64; 2]));
    assert!(packs(&[[1; 25], [2; 25], [3; 25]].concat(), &[96; 2]));
}

#[test]
fn a_packing_keeps_to_the_rules_and_to_the_room_that_is_free() {
    let mut cluster = Cluster::zoned();
    let in_zone_a = |cpu| merged(requesting(json!({"cpu": cpu})), spec(json!({"nodeSelector": {"zone": "a"}})));
    cluster.wait("large", in_zone_a("4"));
    cluster.wait("small", in_zone_a("3"));
    cluster.place("first", "a1", requesting(json!({"cpu": "1"})));
    let pods = ["large", "small"].map(Uid::from);
    let seats = cluster.placement.pack(&pods).unwrap();
    let mut seats = Vec::from_iter(seats.iter().map(|(uid, node)| (&**uid, &*cluster.placement.node(*node).name)));
    seats.sort_unstable();
    assert_eq!(seats, [("large", "a2"), ("small", "a1")]);

    cluster.place("second", "a1", requesting(json!({"cpu": "1"})));
    assert_eq!(cluster.placement.pack(&pods), None);
}
