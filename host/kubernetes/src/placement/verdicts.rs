//! Keeps the set of nodes that pass each filter in use, and works out again only what a change can affect.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::census::Census;
use super::filter::{Cluster, Counts, Filter};
use super::storage::Squeeze;
use super::topology::{Domains, Tally, Topology};
use crate::NodeId;
use crate::collections::{Interner, MultiMap, NodeSet, Slot};
use crate::objection::Ground;

/// How many of the newest filters are kept even if no class has them. Making a filter takes a look at every node and at
/// every pod that it selects. Replicas that come one at a time, each placed before the next, would each pay for that.
pub(super) const KEPT_FILTERS: usize = 128;

/// The state of one filter.
#[derive(Default)]
struct Verdict {
    /// The crowd that the filter follows.
    crowd: Option<Slot>,
    /// The crowd's counts in each of the filter's topologies. They are always up to date.
    tallies: Vec<(Slot, Tally)>,
    passing: NodeSet,
    /// Whether `passing` is known to agree with `tallies`.
    is_fresh: bool,
    classes: BTreeSet<Slot>,
}

#[derive(Default)]
pub(super) struct Verdicts {
    filters: Interner<Filter, Verdict>,
    topologies: Interner<Topology, Domains>,
    newest: VecDeque<Slot>,
    /// The filters for each driver's limit, by the most volumes that they add to a node.
    by_driver: MultiMap<Arc<str>, (usize, Slot)>,
    /// The filters that have gone stale since the last `refresh`.
    stale: BTreeSet<Slot>,
    /// The classes with a filter whose `passing` has changed since the last `refresh`.
    affected: BTreeSet<Slot>,
}

impl Verdicts {
    /// Holds a filter until [`Self::release`].
    pub(super) fn acquire(&mut self, filter: &Filter, census: &mut Census, cluster: &Cluster) -> Slot {
        let known = self.filters.len();
        let slot = self.filters.acquire(filter, |_| Verdict::default());
        if self.filters.len() > known {
            self.start(slot, filter, census, cluster);
            self.filters.hold(slot);
            self.newest.push_back(slot);
            if self.newest.len() > KEPT_FILTERS
                && let Some(oldest) = self.newest.pop_front()
            {
                self.release(oldest, census);
            }
        }
        slot
    }

    /// Has a new filter hear of the changes that concern it.
    fn start(&mut self, slot: Slot, filter: &Filter, census: &mut Census, cluster: &Cluster) {
        if let Filter::Attach(need) = filter {
            self.by_driver.insert(need.driver.clone(), (need.most(), slot));
        }
        let Some((shared, topologies)) = filter.counted() else { return };
        let (crowd_slot, crowd) = census.follow(&shared, slot, &cluster.facts);
        let tally = |topology: &Topology| {
            let domains = self.topologies.acquire(topology, |_| Domains::new(topology, &cluster.nodes));
            (domains, Tally::default())
        };
        self.filters[slot].tallies = topologies.iter().map(tally).collect();
        self.filters[slot].crowd = Some(crowd_slot);
        crowd.members.iter().for_each(|(node, pods)| self.count(slot, *node, pods as i32));
    }

    pub(super) fn release(&mut self, slot: Slot, census: &mut Census) {
        let Some((filter, verdict)) = self.filters.release(slot) else { return };
        if let Filter::Attach(need) = &filter {
            self.by_driver.remove(&need.driver, &(need.most(), slot));
        }
        if let Some(crowd) = verdict.crowd {
            census.unfollow(crowd, slot);
        }
        for (topology, _) in verdict.tallies {
            self.topologies.release(topology);
        }
        self.stale.remove(&slot);
    }

    /// Has [`Self::refresh`] name a class whenever the nodes that pass one of these filters have changed.
    pub(super) fn subscribe(&mut self, class: Slot, filters: &[Slot], cluster: &Cluster) {
        for &slot in filters {
            self.freshen(slot, cluster);
            self.filters.hold(slot);
            self.filters[slot].classes.insert(class);
        }
    }

    pub(super) fn unsubscribe(&mut self, class: Slot, filters: &[Slot], census: &mut Census) {
        for &slot in filters {
            self.filters[slot].classes.remove(&class);
            self.release(slot, census);
        }
        self.affected.remove(&class);
    }

    /// Notes that the crowd of a filter has grown or shrunk on a node.
    pub(super) fn count(&mut self, slot: Slot, node: NodeId, by: i32) {
        // Other filters ask only whether a domain is empty.
        let every_pod_matters = matches!(self.filters.key(slot), Filter::Spread { .. });
        let verdict = &mut self.filters[slot];
        for (topology, tally) in &mut verdict.tallies {
            if let Some(domain) = self.topologies[*topology].of(node)
                && (tally.add(domain, by) || every_pod_matters)
            {
                verdict.is_fresh = false;
                self.stale.insert(slot);
            }
        }
    }

    /// Judges a node anew that has been added, changed or removed. No pod on the node may be counted meanwhile, unless
    /// its labels and taints are as they were.
    pub(super) fn update_node(&mut self, id: NodeId, cluster: &Cluster) {
        let mut resized = BTreeSet::new();
        for (slot, topology, domains) in self.topologies.iter_mut() {
            let before = domains.len();
            domains.update(topology, id, cluster.nodes.get(id));
            if domains.len() != before {
                resized.insert(slot);
            }
        }
        for slot in self.filters.slots() {
            // A domain that comes or goes can change which is the emptiest, and with that the verdict on any node.
            if matches!(self.filters.key(slot), Filter::Spread { .. })
                && self.filters[slot].tallies.iter().any(|(topology, _)| resized.contains(topology))
            {
                self.filters[slot].is_fresh = false;
                self.stale.insert(slot);
            }
            self.judge(slot, id, cluster);
        }
    }

    /// Judges a node anew whose volumes have changed, for the filters that need more than it is sure to have had free.
    pub(super) fn update_volumes(&mut self, squeeze: &Squeeze, cluster: &Cluster) {
        let Some(node) = cluster.nodes.find(&squeeze.node) else { return };
        let at_risk = self.by_driver.get(&squeeze.driver).rev().take_while(|(most, _)| *most > squeeze.least_free);
        for (_, slot) in at_risk.copied().collect::<Vec<_>>() {
            self.judge(slot, node, cluster);
        }
    }

    /// Brings up to date every filter that a class has, and returns the classes whose nodes may have changed.
    pub(super) fn refresh(&mut self, cluster: &Cluster) -> BTreeSet<Slot> {
        for slot in std::mem::take(&mut self.stale) {
            if !self.filters[slot].classes.is_empty() {
                self.freshen(slot, cluster);
            }
        }
        std::mem::take(&mut self.affected)
    }

    /// Returns the nodes that pass all the filters, which must be fresh.
    pub(super) fn passing(&self, filters: &[Slot], cluster: &Cluster) -> NodeSet {
        let mut nodes = cluster.nodes.all().clone();
        filters.iter().for_each(|slot| nodes.intersect(&self.filters[*slot].passing));
        nodes
    }

    /// Says why a node fails a filter, if it does. The filter need not be fresh.
    pub(super) fn ground(&self, slot: Slot, node: NodeId, cluster: &Cluster) -> Option<Ground> {
        let passes = self.test(slot, cluster)(node);
        (!passes).then(|| self.filters.key(slot).ground(node, &cluster.nodes[node], &self.counts(slot)))
    }

    fn freshen(&mut self, slot: Slot, cluster: &Cluster) {
        if self.filters[slot].is_fresh {
            return;
        }
        let passing = cluster.nodes.all().filtered(self.test(slot, cluster));
        let verdict = &mut self.filters[slot];
        verdict.is_fresh = true;
        if passing != verdict.passing {
            verdict.passing = passing;
            self.affected.extend(&verdict.classes);
        }
    }

    fn judge(&mut self, slot: Slot, node: NodeId, cluster: &Cluster) {
        let passes = cluster.nodes.get(node).is_some() && self.test(slot, cluster)(node);
        let verdict = &mut self.filters[slot];
        if verdict.passing.set(node, passes) {
            self.affected.extend(&verdict.classes);
        }
    }

    fn test<'a>(&'a self, slot: Slot, cluster: &'a Cluster) -> Box<dyn Fn(NodeId) -> bool + 'a> {
        self.filters.key(slot).test(self.counts(slot), cluster)
    }

    fn counts(&self, slot: Slot) -> Vec<Counts<'_>> {
        self.filters[slot].tallies.iter().map(|(topology, tally)| (&self.topologies[*topology], tally)).collect()
    }
}
