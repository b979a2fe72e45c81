//! Attributes that operators change while an agent runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use apportion_abi::AgentId;
use apportion_types::{Attributes, Invalid};

use super::AgentSpec;
use crate::{Cluster, Error, RescindCause};

/// For one agent. A name and a value have at most 255 bytes each.
const MAX_OVERRIDES: usize = 64;

/// What an operator wants of one attribute.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum AttributeChange {
    Set(String),
    /// Takes the attribute away, even if the agent was started with it.
    Unset,
    /// Goes back to what the agent was started with.
    Reset,
}

/// What operators have made of an agent's attributes. It outlasts the agent's connection and its restarts.
#[derive(Debug, Clone, Default)]
pub struct Overrides {
    /// `None` hides an attribute.
    values: BTreeMap<String, Option<String>>,
    /// The attributes that the agent was started with. They are kept here only while there are `values`.
    original: Attributes,
}

impl Overrides {
    /// Names in order, each with its value or with `None` if the attribute has been taken away.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.values.iter().map(|(name, value)| (name.as_str(), value.as_deref()))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.values.is_empty()
    }
}

impl AgentSpec {
    /// The attributes that the agent was started with.
    pub(crate) fn original_attributes(&self) -> &Attributes {
        if self.overrides.is_empty() { &self.attributes } else { &self.overrides.original }
    }

    /// Lays `values` over the attributes that the agent was started with, in place of any earlier overrides.
    pub(crate) fn overridden(self, values: BTreeMap<String, Option<String>>) -> Result<Self, Invalid> {
        let original = self.original_attributes().clone();
        let kept = original.iter().filter(|(name, _)| !values.contains_key(*name));
        let set = values.iter().filter_map(|(name, value)| Some((name.as_str(), value.as_deref()?)));
        let mut attributes = Attributes::default();
        kept.chain(set).try_for_each(|(name, value)| attributes.push(name, value))?;
        let overrides = if values.is_empty() { Overrides::default() } else { Overrides { values, original } };
        Ok(Self { attributes, overrides, ..self })
    }

    fn changed(&self, changes: &BTreeMap<String, AttributeChange>) -> Result<Self, Error> {
        let mut values = self.overrides.values.clone();
        for (name, change) in changes {
            let is_original = self.original_attributes().get(name).is_some();
            match change {
                AttributeChange::Set(value) => values.insert(name.clone(), Some(value.trim().to_owned())),
                AttributeChange::Unset if is_original => values.insert(name.clone(), None),
                AttributeChange::Unset | AttributeChange::Reset => values.remove(name),
            };
        }
        if values.len() > MAX_OVERRIDES {
            return Err(Error::Invalid(format!("at most {MAX_OVERRIDES} attributes of one agent can be overridden")));
        }
        Ok(self.clone().overridden(values)?)
    }
}

impl Cluster {
    /// Changes attributes of an agent, whether it is there or not: all of them, or none. Its tasks carry on.
    pub fn change_attributes(
        &mut self,
        agent: &str,
        changes: &BTreeMap<String, AttributeChange>,
    ) -> Result<Arc<AgentSpec>, Error> {
        let Some(&id) = self.agents_by_id.get(agent) else {
            return self.absentees.change(agent, |absentee| {
                absentee.spec = Arc::new(absentee.spec.changed(changes)?);
                Ok(absentee.spec.clone())
            });
        };
        self.alter_agent(id, self.agents[id].spec.changed(changes)?);
        Ok(self.agents[id].spec.clone())
    }

    /// Gives an agent exactly these attributes, as if it had been started with them. A replay has no operator.
    pub fn replace_attributes(&mut self, agent: &str, attributes: Attributes) -> Result<(), Error> {
        let id = self.find_agent(agent)?;
        let former = AgentSpec::clone(&self.agents[id].spec);
        self.alter_agent(id, AgentSpec { attributes, overrides: Overrides::default(), ..former });
        Ok(())
    }

    fn alter_agent(&mut self, id: AgentId, spec: AgentSpec) {
        if spec.attributes != self.agents[id].spec.attributes {
            // An offer lists its agent's attributes, and frameworks choose by them.
            self.rescind_offers_on(id, &RescindCause::AttributesChanged);
        }
        self.replace_spec(id, spec);
    }

    /// Gives an agent that registers the overrides that it had before.
    pub(super) fn with_overrides(&self, spec: AgentSpec) -> Result<AgentSpec, Invalid> {
        let former = self.agent_spec(&spec.id).or_else(|| self.absentees.spec(&spec.id));
        spec.overridden(former.map(|former| former.overrides.values.clone()).unwrap_or_default())
    }
}
