//! Offer constraints: which agents a framework wants to be offered in each role.

use std::collections::BTreeMap;
use std::sync::Arc;

use apportion_core::{AgentSpec, AgentTest};
use apportion_mesos::convert::write_attributes;
use apportion_mesos::v1;
use apportion_mesos::v1::scheduler::attribute_constraint::predicate::Predicate;
use apportion_mesos::v1::scheduler::attribute_constraint::selector::{PseudoattributeType, Selector};
use apportion_mesos::v1::scheduler::offer_constraints::RoleConstraints;
use apportion_mesos::v1::scheduler::{AttributeConstraint, OfferConstraints};
use apportion_types::{Invalid, Role};
use prost::Message;
use regex::{Regex, RegexBuilder};

/// Every agent is tested against every constraint, on the driver's thread.
const MAX_CONSTRAINTS: usize = 4096;
const MAX_REGEXES: usize = 256;
const MAX_PATTERN_BYTES: usize = 1024;
const MAX_COMPILED_BYTES: usize = 256 << 10;

struct Constraint {
    subject: Subject,
    test: Test,
    is_negated: bool,
}

enum Subject {
    Attribute(String),
    Hostname,
    /// A region or a zone, which no agent has.
    Domain,
}

enum Test {
    Exists,
    Equals(String),
    Matches(Regex),
}

pub(super) fn read(constraints: OfferConstraints, roles: &[Role]) -> Result<BTreeMap<Role, AgentTest>, Invalid> {
    let groups = constraints.role_constraints.values().flat_map(|role| &role.groups);
    let all = groups.flat_map(|group| &group.attribute_constraints);
    let is_regex = |it: &&AttributeConstraint| {
        matches!(it.predicate.predicate, Some(Predicate::TextMatches(_) | Predicate::TextNotMatches(_)))
    };
    if all.clone().count() > MAX_CONSTRAINTS || all.filter(is_regex).count() > MAX_REGEXES {
        return Err(Invalid::new(format!("there may be {MAX_CONSTRAINTS} constraints, {MAX_REGEXES} with a regex")));
    }
    let read_entry = |(role, constraints): (String, RoleConstraints)| {
        let role: Role = role.parse()?;
        if !roles.contains(&role) {
            return Err(Invalid::new(format!("{role} is not one of the framework's roles")));
        }
        let test = read_role(constraints).map_err(|error| error.at(&role))?;
        Ok((role, test))
    };
    constraints.role_constraints.into_iter().map(read_entry).collect()
}

fn read_role(constraints: RoleConstraints) -> Result<AgentTest, Invalid> {
    if constraints.groups.is_empty() || constraints.groups.iter().any(|group| group.attribute_constraints.is_empty()) {
        return Err(Invalid::new("there must be at least one, and none may be empty").at("groups"));
    }
    let key = constraints.encode_to_vec().into();
    let groups = constraints.groups.into_iter().map(|it| it.attribute_constraints.into_iter().map(Constraint::read));
    let groups: Vec<Vec<_>> = groups.map(Iterator::collect).collect::<Result<_, _>>()?;
    let admits = move |agent: &AgentSpec| {
        let attributes = write_attributes(&agent.attributes);
        groups.iter().any(|group| group.iter().all(|constraint| constraint.holds(&agent.hostname, &attributes)))
    };
    Ok(AgentTest { key, failure: "the framework's offer constraints fail", admits: Arc::new(admits) })
}

impl Constraint {
    fn read(constraint: AttributeConstraint) -> Result<Self, Invalid> {
        let subject = match constraint.selector.selector {
            Some(Selector::AttributeName(name)) => Some(Subject::Attribute(name)),
            Some(Selector::PseudoattributeType(kind)) => match kind.try_into() {
                Ok(PseudoattributeType::Hostname) => Some(Subject::Hostname),
                Ok(PseudoattributeType::Region | PseudoattributeType::Zone) => Some(Subject::Domain),
                _ => None,
            },
            None => None,
        };
        let missing = |field| Invalid::new("it is empty or unknown").at(field);
        let (test, is_negated) = match constraint.predicate.predicate.ok_or_else(|| missing("predicate"))? {
            Predicate::Exists(_) => (Test::Exists, false),
            Predicate::NotExists(_) => (Test::Exists, true),
            Predicate::TextEquals(text) => (Test::Equals(text.value), false),
            Predicate::TextNotEquals(text) => (Test::Equals(text.value), true),
            Predicate::TextMatches(text) => (Test::Matches(compile(&text.regex)?), false),
            Predicate::TextNotMatches(text) => (Test::Matches(compile(&text.regex)?), true),
        };
        Ok(Self { subject: subject.ok_or_else(|| missing("selector"))?, test, is_negated })
    }

    fn holds(&self, hostname: &str, attributes: &[v1::Attribute]) -> bool {
        let found = match &self.subject {
            Subject::Attribute(name) => {
                let attribute = attributes.iter().find(|attribute| attribute.name == *name);
                attribute.map(|attribute| attribute.text.as_ref().map(|text| text.value.as_str()))
            }
            Subject::Hostname => Some(Some(hostname)),
            Subject::Domain => None,
        };
        match (found, &self.test) {
            (None, _) => self.is_negated,
            (Some(_), Test::Exists) => !self.is_negated,
            // What is not text is left for the framework to judge.
            (Some(None), _) => true,
            (Some(Some(text)), Test::Equals(wanted)) => (text == wanted) != self.is_negated,
            (Some(Some(text)), Test::Matches(regex)) => regex.is_match(text) != self.is_negated,
        }
    }
}

/// A regex that must match the whole text.
fn compile(pattern: &str) -> Result<Regex, Invalid> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(Invalid::new(format!("it is longer than {MAX_PATTERN_BYTES} bytes")).at("regex"));
    }
    let build =
        |it: &str| RegexBuilder::new(it).size_limit(MAX_COMPILED_BYTES).dfa_size_limit(MAX_COMPILED_BYTES).build();
    // It is tried alone first, because `a)|(b` would escape from the anchors.
    let anchored = build(pattern).and_then(|_| build(&format!("^(?:{pattern})$")));
    anchored.map_err(|error| Invalid::new(error.to_string()).at("regex"))
}

#[cfg(test)]
mod tests {
    use apportion_mesos::Encoding;
    use serde_json::{Value, json};

    use super::*;

    fn admits(selector: Value, predicate: Value) -> Result<bool, Invalid> {
        let wire = json!({"groups": [{"attribute_constraints": [{"selector": selector, "predicate": predicate}]}]});
        let test = read_role(Encoding::Json.decode(wire.to_string().as_bytes())?)?;
        let mut agent = AgentSpec { hostname: "node-7".into(), ..AgentSpec::default() };
        agent.attributes.push("rack", "east")?;
        agent.attributes.push("level", "3")?;
        Ok((test.admits)(&agent))
    }

    #[test]
    fn each_predicate_treats_absent_text_and_other_attributes_as_mesos_does() {
        for (predicate, expected) in [
            (json!({"exists": {}}), [false, true, true]),
            (json!({"not_exists": {}}), [true, false, false]),
            (json!({"text_equals": {"value": "east"}}), [false, true, true]),
            (json!({"text_not_equals": {"value": "east"}}), [true, false, true]),
            (json!({"text_matches": {"regex": "ea|st"}}), [false, false, true]),
            (json!({"text_not_matches": {"regex": "e\\w+"}}), [true, false, true]),
        ] {
            let found =
                ["none", "rack", "level"].map(|name| admits(json!({"attribute_name": name}), predicate.clone()));
            assert_eq!(found, expected.map(Ok), "{predicate}");
        }
    }

    #[test]
    fn a_regex_must_be_small_and_whole() {
        let on_host =
            |regex| admits(json!({"pseudoattribute_type": "HOSTNAME"}), json!({"text_matches": {"regex": regex}}));
        assert_eq!(on_host("node-[0-9]+"), Ok(true));
        assert!(on_host("n)|(x").is_err() && on_host("(a{1000}){1000}").is_err());
    }
}
