//! Node selectors and required node affinity.

use k8s_openapi::api::core::v1 as api;

use crate::labels::{Requirement, Test};
use crate::{Labels, Node, canonical};

/// The only field of a node that a selector can test.
const NAME_FIELD: &str = "metadata.name";

/// A test of one label of a node, or of its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rule {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    Absent,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Term {
    labels: Vec<Requirement>,
    name: Vec<Test>,
}

impl Term {
    /// Reads a term, unless it is empty or unparsable and so matches nothing.
    fn parse(term: api::NodeSelectorTerm) -> Option<Self> {
        let label = |it: api::NodeSelectorRequirement| Requirement::parse(it.key, &it.operator, it.values);
        let field = |it: api::NodeSelectorRequirement| {
            let values = it.values.filter(|values| it.key == NAME_FIELD && values.len() == 1)?;
            Test::parse(&it.operator, values).filter(|test| matches!(test, Test::In(_) | Test::NotIn(_)))
        };
        let labels: Vec<_> = term.match_expressions.into_iter().flatten().map(label).collect::<Option<_>>()?;
        let name: Vec<_> = term.match_fields.into_iter().flatten().map(field).collect::<Option<_>>()?;
        (!labels.is_empty() || !name.is_empty()).then(|| Self { labels: canonical(labels), name })
    }

    fn matches_labels(&self, labels: &Labels) -> bool {
        self.labels.iter().all(|requirement| requirement.matches(labels))
    }
}

/// The required node affinity of a pod or a volume: terms, of which one must hold.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NodeAffinity(Vec<Term>);

impl NodeAffinity {
    fn matches(&self, node: &Node) -> bool {
        let matches_name = |term: &Term| term.name.iter().all(|test| test.passes(Some(&node.name)));
        self.0.iter().any(|term| matches_name(term) && term.matches_labels(&node.labels))
    }

    /// Matches as Kubernetes does for a volume, which is without regard to `matchFields`.
    pub(crate) fn matches_labels(&self, labels: &Labels) -> bool {
        self.0.iter().any(|term| term.matches_labels(labels))
    }
}

impl From<api::NodeSelector> for NodeAffinity {
    fn from(selector: api::NodeSelector) -> Self {
        Self(canonical(selector.node_selector_terms.into_iter().filter_map(Term::parse)))
    }
}

/// The nodes that a pod asks for.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NodeChoice {
    selector: Vec<Requirement>,
    affinity: Option<NodeAffinity>,
}

impl NodeChoice {
    /// Returns `None` if any node will do.
    pub(crate) fn new(selector: Option<Labels>, affinity: Option<api::NodeAffinity>) -> Option<Self> {
        let selector: Vec<_> = selector.into_iter().flatten().map(Requirement::equal).collect();
        let affinity = affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution).map(Into::into);
        (!selector.is_empty() || affinity.is_some()).then_some(Self { selector, affinity })
    }

    pub(crate) fn matches(&self, node: &Node) -> bool {
        self.selector.iter().all(|requirement| requirement.matches(&node.labels))
            && self.affinity.as_ref().is_none_or(|affinity| affinity.matches(node))
    }

    /// Returns the tests that every chosen node passes, as far as a [`Rule`] can state them.
    pub(crate) fn simple_rules(&self) -> Vec<(String, Rule)> {
        let (labels, name): (&[_], &[_]) = match self.affinity.as_ref().map(|affinity| affinity.0.as_slice()) {
            Some([]) => return vec![(NAME_FIELD.into(), Rule::In(Vec::new()))],
            Some([term]) => (&term.labels, &term.name),
            _ => (&[], &[]),
        };
        let labels = self.selector.iter().chain(labels).map(|it| (it.key.as_str(), &it.test));
        let rules = labels.chain(name.iter().map(|test| (NAME_FIELD, test))).filter_map(|(key, test)| {
            let rule = match test {
                Test::In(values) => Rule::In(values.clone()),
                Test::NotIn(values) => Rule::NotIn(values.clone()),
                Test::Exists => Rule::Exists,
                Test::Absent => Rule::Absent,
                Test::Above(_) | Test::Below(_) => return None,
            };
            Some((key.to_owned(), rule))
        });
        rules.collect()
    }
}
