//! Topology spread constraints with `DoNotSchedule`.

use std::sync::Arc;

use k8s_openapi::api::core::v1::TopologySpreadConstraint;

use crate::affinity::{Clause, PodSelector};
use crate::labels::Requirement;
use crate::{LabelSelector, Labels};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Spread {
    pub(crate) pods: Arc<PodSelector>,
    pub(crate) topology_key: Arc<str>,
    pub(crate) max_skew: u32,
    pub(crate) min_domains: u32,
    /// Whether only the nodes that pass the pod's node selector and affinity are counted.
    pub(crate) honors_choice: bool,
    /// Whether only the nodes whose taints the pod tolerates are counted.
    pub(crate) honors_taints: bool,
}

impl Spread {
    /// Reads the hard constraints of a pod that has the given namespace and labels.
    pub(crate) fn all(all: Option<Vec<TopologySpreadConstraint>>, namespace: &Arc<str>, own: &Labels) -> Box<[Self]> {
        let hard = all.into_iter().flatten().filter(|constraint| constraint.when_unsatisfiable == "DoNotSchedule");
        hard.map(|constraint| Self::new(constraint, namespace, own)).collect()
    }

    fn new(constraint: TopologySpreadConstraint, namespace: &Arc<str>, own: &Labels) -> Self {
        // Servers before 1.34 left `matchLabelKeys` to the scheduler, and their pods may still be waiting.
        let own_values = constraint.match_label_keys.into_iter().flatten().filter_map(|key| {
            let value = own.get(&key)?.clone();
            Some(Requirement::equal((key, value)))
        });
        let mut labels = LabelSelector::from(constraint.label_selector).and(own_values);
        // Here, unlike elsewhere, an empty selector counts nothing.
        if labels.requirements().is_some_and(<[_]>::is_empty) {
            labels = LabelSelector::NOTHING;
        }
        let clause = Clause { namespaces: vec![namespace.clone()], more_namespaces: LabelSelector::NOTHING, labels };
        Self {
            pods: Arc::new(PodSelector { clauses: vec![clause], skips_terminating: true }),
            topology_key: constraint.topology_key.into(),
            max_skew: constraint.max_skew.try_into().unwrap_or(0),
            min_domains: constraint.min_domains.unwrap_or(1).try_into().unwrap_or(0),
            honors_choice: constraint.node_affinity_policy.is_none_or(|policy| policy == "Honor"),
            honors_taints: constraint.node_taints_policy.is_some_and(|policy| policy == "Honor"),
        }
    }
}
