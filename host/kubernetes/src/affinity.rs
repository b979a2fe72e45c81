//! Required affinity and anti-affinity between pods.

use std::sync::Arc;

use k8s_openapi::api::core::v1 as api;

use crate::facts::Facts;
use crate::{LabelSelector, Pod, canonical};

/// Selects pods by their namespace and labels.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Clause {
    pub(crate) namespaces: Vec<Arc<str>>,
    /// Selects namespaces besides those listed.
    pub(crate) more_namespaces: LabelSelector,
    pub(crate) labels: LabelSelector,
}

impl Clause {
    /// Reads the selecting part of a term. The API server has already merged `matchLabelKeys` into it.
    fn new(term: api::PodAffinityTerm, own_namespace: &Arc<str>) -> Self {
        let mut namespaces = canonical(term.namespaces.into_iter().flatten().map(Arc::from));
        if namespaces.is_empty() && term.namespace_selector.is_none() {
            namespaces.push(own_namespace.clone());
        }
        Self { namespaces, more_namespaces: term.namespace_selector.into(), labels: term.label_selector.into() }
    }

    fn matches(&self, pod: &Pod, facts: &Facts) -> bool {
        self.labels.matches(&pod.labels)
            && (self.namespaces.contains(&pod.namespace)
                || self.more_namespaces.matches(facts.namespace_labels(&pod.namespace)))
    }
}

/// Selects the pods that match all of its clauses.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PodSelector {
    pub(crate) clauses: Vec<Clause>,
    pub(crate) skips_terminating: bool,
}

impl PodSelector {
    fn new(terms: impl IntoIterator<Item = api::PodAffinityTerm>, own_namespace: &Arc<str>) -> Arc<Self> {
        let clauses = canonical(terms.into_iter().map(|term| Clause::new(term, own_namespace)));
        Arc::new(Self { clauses, skips_terminating: false })
    }

    pub(crate) fn matches(&self, pod: &Pod, facts: &Facts) -> bool {
        !(self.skips_terminating && pod.is_terminating) && self.clauses.iter().all(|clause| clause.matches(pod, facts))
    }
}

/// All the terms of a pod's affinity. They stand together, since only a pod that matches every term counts for any.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Affinity {
    pub(crate) pods: Arc<PodSelector>,
    pub(crate) topology_keys: Arc<[Arc<str>]>,
}

impl Affinity {
    pub(crate) fn new(affinity: Option<api::PodAffinity>, own_namespace: &Arc<str>) -> Option<Self> {
        let terms = affinity?.required_during_scheduling_ignored_during_execution.filter(|terms| !terms.is_empty())?;
        let topology_keys = canonical(terms.iter().map(|term| Arc::from(term.topology_key.as_str()))).into();
        Some(Self { pods: PodSelector::new(terms, own_namespace), topology_keys })
    }
}

/// One term of a pod's anti-affinity. It keeps the pod from the selected pods, and them from it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct AntiAffinity {
    pub(crate) pods: Arc<PodSelector>,
    pub(crate) topology_key: Arc<str>,
}

impl AntiAffinity {
    pub(crate) fn all(affinity: Option<api::PodAntiAffinity>, own_namespace: &Arc<str>) -> Box<[Self]> {
        let terms = affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution);
        let read = |term: api::PodAffinityTerm| Self {
            topology_key: term.topology_key.as_str().into(),
            pods: PodSelector::new([term], own_namespace),
        };
        canonical(terms.into_iter().flatten().map(read)).into()
    }
}
