//! The rules, each as a test of a node.

use std::sync::Arc;

use super::census::Trait;
use super::nodes::Nodes;
use super::storage::{Storage, VolumeNeed};
use super::topology::{Domains, Tally, Topology};
use crate::affinity::{Affinity, AntiAffinity, PodSelector};
use crate::disks::Disk;
use crate::facts::Facts;
use crate::node_choice::NodeChoice;
use crate::objection::Ground;
use crate::ports::HostPort;
use crate::taints::Tolerations;
use crate::volumes::Reach;
use crate::{Node, NodeId, Pod, canonical};

/// What filters read, besides their own tallies.
#[derive(Default)]
pub(super) struct Cluster {
    pub(super) nodes: Nodes,
    pub(super) facts: Facts,
    pub(super) storage: Storage,
}

/// One test that a node must pass for a pod. It has all that the verdict depends on and nothing else of the pod, so
/// that many pods share it. Objections are sought in the order of the variants.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Filter {
    Tolerate(Tolerations),
    Choose(Arc<NodeChoice>),
    Reach(Arc<Reach>),
    Attach(VolumeNeed),
    /// The node's domain must hold no pod with the trait. Without a key, the node is its own domain.
    Avoid {
        others: Trait,
        topology_key: Option<Arc<str>>,
    },
    Join {
        affinity: Affinity,
        matches_itself: bool,
    },
    Spread {
        pods: Arc<PodSelector>,
        topology: Topology,
        max_skew: u32,
        min_domains: u32,
        matches_itself: bool,
    },
}

/// The counts of a filter's crowd in one of the filter's topologies.
pub(super) type Counts<'a> = (&'a Domains, &'a Tally);

impl Filter {
    /// Returns the filters that follow from a pod's own spec, volume claims aside.
    pub(super) fn of_pod(pod: &Pod, facts: &Facts) -> Vec<Self> {
        let needs = &pod.needs;
        let mut filters = vec![Self::Tolerate(needs.tolerations.clone())];
        filters.extend(needs.choice.clone().map(Self::Choose));

        let ports = needs.ports.iter().flat_map(HostPort::clashes).map(Trait::Port);
        let disks = needs.disks.iter().flat_map(Disk::clashes).map(Trait::Disk);
        filters.extend(ports.chain(disks).map(|others| Self::Avoid { others, topology_key: None }));
        filters.extend(needs.anti_affinity.iter().map(|term| Self::Avoid {
            others: Trait::SelectedBy(term.pods.clone()),
            topology_key: Some(term.topology_key.clone()),
        }));
        filters.extend(needs.affinity.iter().map(|affinity| Self::Join {
            affinity: affinity.clone(),
            matches_itself: affinity.pods.matches(pod, facts),
        }));
        filters.extend(needs.spread.iter().map(|spread| Self::Spread {
            pods: spread.pods.clone(),
            topology: Topology {
                key: Some(spread.topology_key.clone()),
                required_labels: canonical(needs.spread.iter().map(|spread| spread.topology_key.clone())),
                choice: needs.choice.clone().filter(|_| spread.honors_choice),
                tolerations: spread.honors_taints.then(|| needs.tolerations.clone()),
            },
            max_skew: spread.max_skew,
            min_domains: spread.min_domains,
            matches_itself: spread.pods.matches(pod, facts),
        }));
        filters
    }

    /// Returns the filter for a pod that matches another's anti-affinity.
    pub(super) fn repelled_by(term: &AntiAffinity) -> Self {
        Self::Avoid { others: Trait::Repels(term.clone()), topology_key: Some(term.topology_key.clone()) }
    }

    /// Returns which placed pods the filter counts, and the topologies that it counts them in.
    pub(super) fn counted(&self) -> Option<(Trait, Vec<Topology>)> {
        match self {
            Self::Tolerate(_) | Self::Choose(_) | Self::Reach(_) | Self::Attach(_) => None,
            Self::Avoid { others, topology_key } => {
                Some((others.clone(), vec![topology_key.as_ref().map(Topology::by).unwrap_or_default()]))
            }
            Self::Join { affinity: Affinity { pods, topology_keys }, .. } => {
                Some((Trait::SelectedBy(pods.clone()), topology_keys.iter().map(Topology::by).collect()))
            }
            Self::Spread { pods, topology, .. } => Some((Trait::SelectedBy(pods.clone()), vec![topology.clone()])),
        }
    }

    /// Returns the test of a node. `counts` has an entry for each topology of [`Self::counted`].
    pub(super) fn test<'a>(
        &'a self,
        counts: Vec<Counts<'a>>,
        cluster: &'a Cluster,
    ) -> Box<dyn Fn(NodeId) -> bool + 'a> {
        let Cluster { nodes, facts, storage } = cluster;
        match self {
            Self::Tolerate(tolerations) => Box::new(|node| nodes[node].barriers().all(|it| tolerations.cover(it))),
            Self::Choose(choice) => Box::new(|node| choice.matches(&nodes[node])),
            Self::Reach(reach) => Box::new(|node| reach.includes(&nodes[node].labels)),
            Self::Attach(need) => Box::new(|node| storage.can_attach(need, &nodes[node].name, facts)),
            Self::Avoid { .. } => {
                let (domains, tally) = counts[0];
                Box::new(|node| domains.of(node).is_none_or(|domain| tally.get(domain) == 0))
            }
            Self::Join { matches_itself, .. } => {
                // Somebody must go first, or pods with affinity to each other would wait for ever.
                let is_first = *matches_itself && counts.iter().all(|(_, tally)| tally.is_empty());
                Box::new(move |node| {
                    let is_met =
                        |(domains, tally): &Counts| domains.of(node).is_some_and(|it| is_first || tally.get(it) > 0);
                    counts.iter().all(is_met)
                })
            }
            Self::Spread { max_skew, min_domains, matches_itself, .. } => {
                let (domains, tally) = counts[0];
                let fewest = if domains.len() < *min_domains as usize { 0 } else { tally.fewest(domains) };
                let (most, own) = (fewest + max_skew, u32::from(*matches_itself));
                Box::new(move |node| domains.of(node).is_some_and(|domain| tally.get(domain) + own <= most))
            }
        }
    }

    /// Says why a node failed the test.
    pub(super) fn ground(&self, id: NodeId, node: &Node, counts: &[Counts]) -> Ground {
        let or_empty = |key: &Option<Arc<str>>| key.clone().unwrap_or_default();
        match self {
            Self::Tolerate(tolerations) => match node.barriers().find(|taint| !tolerations.cover(taint)) {
                Some(taint) if node.cordon.as_ref() != Some(taint) => Ground::Taint(taint.clone()),
                _ => Ground::Cordon,
            },
            Self::Choose(_) => Ground::NotChosen,
            Self::Reach(_) => Ground::VolumeOutOfReach,
            Self::Attach(need) => Ground::VolumeLimit { driver: need.driver.clone() },
            Self::Avoid { others, topology_key } => match others {
                Trait::Port(port) => Ground::Port(port.to_string()),
                Trait::Disk(disk) => Ground::Disk(disk.name.clone()),
                Trait::SelectedBy(_) => Ground::OwnAntiAffinity { topology_key: or_empty(topology_key) },
                Trait::Repels(term) => Ground::OthersAntiAffinity { topology_key: term.topology_key.clone() },
            },
            Self::Join { affinity, .. } => {
                // A missing label sorts before an empty domain.
                let found = counts.iter().map(|(domains, tally)| domains.of(id).map(|domain| tally.get(domain)));
                match found.zip(affinity.topology_keys.iter().cloned()).min().expect("affinity has a term") {
                    (None, label) => Ground::MissingLabel(label),
                    (Some(_), topology_key) => Ground::Affinity { topology_key },
                }
            }
            Self::Spread { topology, .. } => match topology.missing_label(node) {
                Some(label) => Ground::MissingLabel(label.clone()),
                None => Ground::Skew { topology_key: or_empty(&topology.key) },
            },
        }
    }
}
