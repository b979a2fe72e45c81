use crate::rig::Rig;

/// One agent offered to `r` and one to `r/child`.
fn rig() -> Rig {
    let mut rig = Rig::new("drf", "pack");
    rig.framework("f1", "r").agent("a", "cpus:1;mem:1024").settle();
    rig.framework("f2", "r/child").agent("b", "cpus:1;mem:1024").settle();
    rig
}

#[test]
fn a_lower_limit_rescinds_across_the_subtree_and_no_more_than_it_must() {
    for (limit, rescinds) in [("cpus:2;mem:2048", 0), ("cpus:1;mem:1024", 1), ("cpus:0.5;mem:512", 2), ("gpus:0", 0)] {
        assert_eq!(rig().quota("r", "", limit).settle().rescinded.len(), rescinds, "with a limit of {limit}");
    }
}

#[test]
fn the_framework_is_told_which_limit() {
    let mut rig = rig();
    rig.quota("r/child", "", "mem:0").settle();
    assert_eq!(rig.rescinded, ["b: it was taken back: role r/child would be over its limit on mem"]);
    assert_eq!(rig.offers()[1..], ["f2 b cpus:1", "f1 b mem:1024"], "what is freed is offered again at once");
}

#[test]
fn one_large_offer_goes_rather_than_two_small_ones() {
    let mut rig = rig();
    rig.agent("large", "cpus:2").settle().quota("r", "", "cpus:2").settle();
    assert_eq!(rig.rescinded, ["large: it was taken back: role r would be over its limit on cpus"]);
}

#[test]
fn an_offer_of_a_reservation_is_spared_since_it_counts_either_way() {
    let mut rig = rig();
    rig.agent("own", "cpus(r):5").settle().quota("r", "", "cpus:1").settle();
    let agents: Vec<_> = rig.rescinded.iter().map(|line| &line[..1]).collect();
    assert_eq!(agents, ["a", "b"]);
}
