//! Jobs that accept one of several features, and nodes that offer several models of GPU.
//!
//! A constraint looks at one value of one attribute, so each choice becomes an attribute, and each mix a value.

use std::collections::BTreeSet;

use anyhow::Result;
use apportion_types::{Attributes, Constraint};

use super::{FEATURE, YES, feature_attribute};
use crate::compare::input::{MODEL, Reading};
use crate::compare::machine::Machine;
use crate::compare::workload::{Shape, Workload};

/// Joins the models of a node that has several.
pub(super) const AND: &str = "+";
/// Joins the features of a choice in the name of its attribute.
const OR: &str = ".or.";

/// Reads `a`, `a&b`, `a|b` or `(a|b)&c`. Gives nothing for counts, and for rules about the job's nodes as a whole.
pub(super) fn features(text: &str) -> Option<Vec<Constraint>> {
    let terms = Vec::from_iter(text.split(['&', ',']).filter(|term| !term.is_empty()));
    let constraint = |term: &&str| {
        let inner = term.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
        let choice = inner.or(Some(*term).filter(|term| terms.len() == 1 || !term.contains('|')))?;
        let choice = Some(choice).filter(|choice| !choice.contains(['[', ']', '(', ')', '*']))?;
        Constraint::has(&feature_attribute(&choice.replace('|', OR))).ok()
    };
    terms.iter().map(constraint).collect()
}

/// Gives the attribute of each choice that jobs make to the nodes that have one of its features.
pub(super) fn mark_nodes(workload: &Workload, machine: &mut Machine) -> Result<()> {
    let constraints = BTreeSet::from_iter(workload.shapes().into_keys().flat_map(|shape| &shape.constraints));
    for name in constraints.into_iter().map(ToString::to_string) {
        let Some(choice) = name.strip_prefix(FEATURE).filter(|choice| choice.contains(OR)) else { continue };
        let features = Vec::from_iter(choice.split(OR).map(feature_attribute));
        for group in &mut machine.groups {
            if features.iter().any(|feature| group.attributes.get(feature).is_some()) {
                group.attributes.push(&name, YES)?;
            }
        }
    }
    Ok(())
}

/// Lets a job that asks for a model run on the nodes that have it among others.
pub(in crate::compare::input) fn admit_mixed_nodes(workload: &mut Workload, machine: &Machine, reading: &mut Reading) {
    let models = machine.groups.iter().filter_map(|group| group.attributes.get(MODEL));
    let mixes = BTreeSet::from_iter(models.filter(|model| model.contains(AND)));
    let Some(example) = mixes.first() else { return };
    reading.notes.push(format!(
        "On a node with several models of GPU, such as {example}, a job that asks for one of them may take any of its GPUs."
    ));
    let widened = |constraint: &Constraint| {
        let text = Some(constraint.to_string()).filter(|text| text.starts_with(&format!("{MODEL}=")))?;
        let admits = |model: &str| {
            format!("{MODEL}:{model}").parse::<Attributes>().is_ok_and(|attributes| constraint.admits("", &attributes))
        };
        mixes.iter().filter(|mix| mix.split(AND).any(admits)).fold(text, |text, mix| text + "," + mix).parse().ok()
    };
    workload.reshape(|shape| {
        let constraints = shape.constraints.iter().map(|it| widened(it).unwrap_or_else(|| it.clone())).collect();
        Some(Shape { constraints, ..shape.clone() })
    });
}
