//! Every rescind for a limit or a guarantee is enough, and no offer in it could have been spared.
//!
//! The check works from what operators are shown, and adds everything up afresh for each set of offers.

use apportion_core::{Cluster, OfferInfo};
use apportion_core_kit::{Rig, seeds};
use apportion_types::Resources;
use fastrand::Rng;

use crate::amounts::{amount, is_within};

const ROLES: [&str; 7] = ["a", "a/x", "a/y", "a/y/deep", "b", "b/x", "c"];
const RESOURCES: [&str; 2] = ["cpus", "mem"];

/// One resource, as it was just after a quota changed.
struct Books {
    /// By role: the guarantee, the limit, and the subtree's consumption without its offers.
    roles: Vec<(i64, Option<i64>, i64)>,
    free: i64,
    /// The role and the unreserved amount of each offer.
    offers: Vec<(String, i64)>,
}

impl Books {
    fn of(cluster: &Cluster, offers: &[OfferInfo], name: &str) -> Self {
        let reserved_for = |resources: &Resources, counts: &dyn Fn(Option<String>) -> bool| {
            amount(&resources.filtered(|it| counts(it.reserved_for().map(ToString::to_string))).quantities(), name)
        };
        let unreserved = |resources: &Resources| reserved_for(resources, &|owner| owner.is_none());
        let (agents, tasks) = (cluster.view().agents(), cluster.view().tasks(|_| true));
        let role = |role: &str| {
            let quota = cluster.quota(&role.parse().unwrap());
            let is_own = |owner: Option<String>| owner.is_some_and(|owner| is_within(&owner, role));
            let reserved: i64 = agents.iter().map(|agent| reserved_for(&agent.total, &is_own)).sum();
            let own = tasks.iter().filter(|it| !it.state.is_terminal() && is_within(&it.launch.role.to_string(), role));
            let used: i64 = own.map(|task| unreserved(&task.launch.resources)).sum();
            (amount(&quota.guarantee, name), quota.limit.get(name).map(|_| amount(&quota.limit, name)), reserved + used)
        };
        Self {
            roles: ROLES.map(role).into(),
            free: agents.iter().map(|agent| unreserved(&agent.free)).sum(),
            offers: offers.iter().map(|offer| (offer.role.to_string(), unreserved(&offer.resources))).collect(),
        }
    }

    fn consumed(&self, role: usize, gone: &[bool]) -> i64 {
        let kept = self.offers.iter().zip(gone).filter(|(offer, gone)| !**gone && is_within(&offer.0, ROLES[role]));
        self.roles[role].2 + kept.map(|(offer, _)| offer.1).sum::<i64>()
    }

    fn need_below(&self, parent: &str, gone: &[bool]) -> i64 {
        let children = (0..ROLES.len()).filter(|&role| ROLES[role].rsplit_once('/').map_or("", |it| it.0) == parent);
        children
            .map(|role| (self.roles[role].0 - self.consumed(role, gone)).max(self.need_below(ROLES[role], gone)))
            .sum()
    }

    /// By how much each rule is broken without the offers that are `gone`.
    fn excesses(&self, gone: &[bool]) -> Vec<i64> {
        let freed: i64 = self.offers.iter().zip(gone).filter(|(_, gone)| **gone).map(|(offer, _)| offer.1).sum();
        let mut excesses = vec![self.need_below("", gone) - self.free - freed];
        for (role, limit) in self.roles.iter().enumerate().filter_map(|(role, it)| Some((role, it.1?))) {
            let over = self.consumed(role, gone) - limit;
            excesses.extend([over, over + self.need_below(ROLES[role], gone)]);
        }
        excesses.into_iter().map(|excess| excess.max(0)).collect()
    }
}

fn grow(rig: &mut Rig, rng: &mut Rng) {
    let [owner, user] = [(); 2].map(|()| ROLES[rng.usize(..ROLES.len())]);
    let mut resources = format!("cpus:{};mem:{}", rng.u32(1..7), rng.u32(1..7) * 100);
    if rng.u32(..4) == 0 {
        resources += &format!(";cpus({owner}):{}", rng.u32(1..4));
    }
    if rng.u32(..3) == 0 {
        rig.job("", user, "cpus:1;mem:100", rng.u32(1..3));
    }
    rig.agent(&format!("n{}", rng.u64(..)), &resources).settle();
}

/// Returns false if the master refuses it, or it is no change.
fn change_quota(cluster: &mut Cluster, rng: &mut Rng) -> bool {
    let role = ROLES[rng.usize(..ROLES.len())].parse().unwrap();
    let mut amounts = |most: u32| {
        let entries = [format!("cpus:{}", rng.u32(1..most)), format!("mem:{}", rng.u32(1..most) * 100)];
        entries.into_iter().filter(|_| rng.bool()).collect::<Vec<_>>().join(";").parse().unwrap()
    };
    let quota = apportion_core::Quota { guarantee: amounts(12), limit: amounts(20) };
    cluster.quota(&role) != quota && cluster.set_quota(&role, &quota, true).is_ok()
}

#[test]
fn every_rescind_is_enough_and_none_could_be_spared() {
    let mut rescinds = 0;
    for seed in seeds(60) {
        // The books here know nothing of placeholders.
        let allocator = [r#"drf {"gather": false}"#, "fifo"][seed as usize % 2];
        let (mut rng, mut rig) = (Rng::with_seed(seed), Rig::new(allocator, "pack"));
        ROLES.iter().filter(|_| rng.u32(..4) > 0).for_each(|role| _ = rig.framework(&role.replace('/', "-"), role));
        (0..6).for_each(|_| grow(&mut rig, &mut rng));
        for step in 0..15 {
            if rng.u32(..3) == 0 {
                grow(&mut rig, &mut rng);
            }
            if !change_quota(&mut rig.cluster, &mut rng) {
                continue;
            }
            let offers = rig.cluster.view().offers();
            let books = RESOURCES.map(|name| Books::of(&rig.cluster, &offers, name));
            let excesses = |gone: &[bool]| books.each_ref().map(|books| books.excesses(gone));

            let left = rig.settle().cluster.view().offers();
            let mut gone: Vec<_> = offers.iter().map(|offer| left.iter().all(|it| it.id != offer.id)).collect();
            let best = excesses(&vec![true; offers.len()]);
            assert_eq!(excesses(&gone), best, "seed {seed}, step {step}: too little was rescinded");
            for index in 0..offers.len() {
                if std::mem::take(&mut gone[index]) {
                    assert_ne!(excesses(&gone), best, "seed {seed}, step {step}: {:?} was spare", offers[index]);
                    gone[index] = true;
                    rescinds += 1;
                }
            }
        }
    }
    assert!(rescinds > 300, "only {rescinds} rescinds were checked");
}
