//! Guarantees, limits, the headroom that is kept for guarantees, and the call that sets them.

use apportion_core::{Error, Quota};

use super::assert_goes_to;
use crate::world::*;

const ONE: &str = "cpus:1;mem:1024";

impl World {
    /// A guarantee with a limit of the same size.
    fn exact_quota(&mut self, role: &str, amounts: &str) -> &mut Self {
        self.force_quota(role, amounts, amounts)
    }
}

#[test]
fn case_13_a_reservation_uses_up_quota_even_when_it_is_idle() {
    for reservation in ["q", "q dynamic"] {
        let mut world = World::new();
        world.exact_quota("q", ONE).join("F1", "q");
        assert_goes_to(&mut world, "A1", &format!("cpus({reservation}):1;mem({reservation}):1024"), "F1");
        assert_eq!(world.decline_on("A1", A_DAY).add_agent("A2", ONE).offered(), NOTHING);
    }
}

#[test]
fn case_15_a_guarantee_comes_before_fairness_and_is_kept_free_while_it_is_declined() {
    let mut world = World::new();
    world.exact_quota("q", "cpus:2;mem:1024").join("F1", "q").join("F2", "other");
    assert_goes_to(&mut world, "A1", "cpus:1;mem:512", "F1");
    assert_goes_to(&mut world, "A2", "cpus:1;mem:512", "F1");
    assert_eq!(world.decline_on("A2", secs(2)).offered(), NOTHING);
    assert_eq!(world.wait(secs(1)).offered(), NOTHING);
    assert_eq!(world.wait(secs(1)).offered(), ["F1 A2 cpus:1;mem:512"]);
}

#[test]
fn case_16_an_offer_is_cut_to_the_quota_and_the_rest_goes_to_others() {
    let mut world = World::new();
    world.exact_quota("q", "cpus:0.5;mem:200").join("F1", "q");
    assert_eq!(world.add_agent("A1", "cpus:1;mem:512").offered(), ["F1 A1 cpus:0.5;mem:200"]);
    assert_eq!(world.join("F2", "other").offered(), ["F2 A1 cpus:0.5;mem:312"]);
}

#[test]
fn case_17_a_mount_disk_is_never_cut_to_fit_a_quota() {
    let (mut world, with_mount) = (World::new(), "cpus:0.5;mem:512;disk[mount=m]:100");
    world.exact_quota("q", "cpus:2;mem:2048;disk:150").join("F1", "q");
    assert_goes_to(&mut world, "A1", with_mount, "F1");
    assert_eq!(world.add_agent("A2", with_mount).offered(), ["F1 A2 cpus:0.5;mem:512"]);
    assert_eq!(world.add_agent("A3", "cpus:2;mem:2048;disk:150").offered(), ["F1 A3 cpus:1;disk:50;mem:1024"]);
}

#[test]
fn case_18_the_guarantee_of_a_role_with_no_framework_yields_to_that_of_one_with_demand() {
    let mut world = World::new();
    world.add_agent("A1", "cpus:2;mem:2048").exact_quota("q1", ONE).exact_quota("q2", "cpus:2;mem:2048").settle();
    assert_eq!(world.join("F1", "q2").offered(), ["F1 A1 cpus:2;mem:2048"]);
}

#[test]
fn case_19_a_limit_needs_no_guarantee_and_binds_the_default_role_too() {
    let (mut world, total) = (World::new(), "cpus:2;disk:1024;mem:1024");
    world.force_quota("*", "", "cpus:0;mem:0;disk:0").join("F1", "*");
    assert_eq!(world.add_agent("A1", total).offered(), NOTHING);
    assert_eq!(world.join("F2", "other").offered(), [format!("F2 A1 {total}")]);
    world.force_quota("*", "", "cpus:1;mem:512;disk:512").add_agent("A2", total);
    assert_eq!(world.offered(), ["F1 A2 cpus:1;disk:512;mem:512", "F2 A2 cpus:1;disk:512;mem:512"]);
}

#[test]
fn case_20_a_child_uses_up_its_parents_quota_and_is_bound_by_it() {
    let mut world = World::new();
    assert_goes_to(world.join("F1", "a/b"), "A1", ONE, "F1");
    world.exact_quota("a", ONE).join("F2", "a").settle();
    // Mesos offers A2 to F1, which takes the subtree past its limit. Here a limit binds the whole subtree.
    assert_eq!(world.add_agent("A2", ONE).offered(), NOTHING);
    assert_eq!(world.outstanding(), [format!("F1 A1 {ONE}")]);
}

#[test]
fn case_21_what_one_role_has_reserved_beyond_its_guarantee_is_no_headroom_for_another() {
    for reservation in ["q1", "q1 dynamic"] {
        let mut world = World::new();
        world.exact_quota("q1", ONE).exact_quota("q2", ONE);
        world.add_agent("A1", &format!("cpus({reservation}):2;mem({reservation}):2048")).add_agent("A2", ONE);
        assert_eq!(world.join("F1", "other").offered(), NOTHING);
        // Mesos looks at the new agent alone, and offers A3. We also look again at A2, which was held back.
        assert_eq!(world.add_agent("A3", ONE).offered(), [format!("F1 A2 {ONE}")]);
    }
}

#[test]
fn case_22_resources_outside_a_quota_come_with_it_unless_another_guarantee_needs_them() {
    let (mut world, total) = (World::new(), "cpus:1;mem:1024;ports:[31000-32000]");
    assert_goes_to(world.exact_quota("q1", "cpus:2").join("F1", "q1"), "A1", total, "F1");
    world.exact_quota("q2", "mem:1024").add_agent("A2", total);
    assert_eq!(world.offered(), ["F1 A2 cpus:1;ports:[31000-32000]"]);
    // Mesos looks at the new agent alone, and offers its memory and ports. We first find the memory held back on A2.
    assert_eq!(world.add_agent("A3", total).offered(), ["F1 A2 mem:1024"]);
}

#[test]
fn case_27_a_lower_limit_needs_no_force_to_rescind_offers_throughout_the_subtree() {
    let (mut world, total) = (World::new(), "cpus:1;disk:1024;mem:1024;ports:[31000-32000]");
    assert_goes_to(world.join("F1", "r1"), "A1", total, "F1");
    assert_goes_to(world.join("F2", "r1/child"), "A2", total, "F2");
    assert_eq!(world.call_set_quota("r1", "", "cpus:2;mem:2048"), NOTHING);
    assert_eq!(
        world.call_set_quota("r1", "", "cpus:0.5;mem:512"),
        [format!("F1 A1 {total}"), format!("F2 A2 {total}")]
    );
}

#[test]
fn case_28_a_new_guarantee_rescinds_what_another_role_is_offered() {
    let (mut world, total) = (World::new(), "cpus:1;disk:1024;mem:1024;ports:[31000-32000]");
    assert_goes_to(world.join("F1", "r1"), "A1", total, "F1");
    assert_eq!(world.call_set_quota("r2", ONE, ""), [format!("F1 A1 {total}")]);
}

#[test]
fn case_29_a_limit_below_what_tasks_use_must_be_forced() {
    let (mut world, r1) = (World::new(), role("r1"));
    world.join("F1", "r1").add_agent("A1", "cpus:2;mem:1024").launch_on("A1", "cpus:2;mem:1024").unwrap();
    assert!(matches!(world.set_quota(&r1, &quota("", "cpus:1"), false), Err(Error::Conflict(_))));
    assert_eq!(world.quota(&r1), Quota::default());
    assert_eq!(world.set_quota(&r1, &quota("", "cpus:2"), false), Ok(()));
    assert_eq!(world.set_quota(&r1, &quota("", "cpus:1"), true), Ok(()));
    assert_eq!(world.settle().role(&r1).used.to_string(), "cpus:2;mem:1024");
}

#[test]
fn case_30_a_guarantee_beyond_the_clusters_capacity_must_be_forced() {
    let (mut world, r1, too_much) = (World::new(), role("r1"), quota("cpus:3;mem:2048", "cpus:3;mem:2048"));
    world.add_agent("A1", "cpus:2;mem:1024;disk:1024;ports:[31000-32000]");
    // Mesos has two endpoints for this and the core has one call, which must answer the same after a removal.
    for _ in 0..2 {
        assert!(matches!(world.set_quota(&r1, &too_much, false), Err(Error::Conflict(_))));
        assert_eq!(world.quota(&r1), Quota::default());
        assert_eq!(world.set_quota(&r1, &too_much, true), Ok(()));
        assert_eq!(world.quota(&r1), too_much);
        assert_eq!(world.set_quota(&r1, &Quota::default(), false), Ok(()));
    }
}
