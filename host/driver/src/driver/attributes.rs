//! Operators changing agents' attributes.

use std::collections::BTreeMap;

use apportion_core::{AgentInfo, AttributeChange, Error};
use tracing::info;

use super::Driver;

impl Driver {
    /// `agent` is an id or a host name.
    pub fn change_attributes(
        &mut self,
        agent: &str,
        changes: &BTreeMap<String, AttributeChange>,
        by: &str,
    ) -> Result<AgentInfo, Error> {
        self.cluster.check_not_mirror()?;
        let id = self.cluster.resolve_agent(agent)?;
        let before =
            self.cluster.view().agent(&id).ok_or_else(|| Error::NotFound(format!("there is no agent {id:?}")))?;
        let spec = self.cluster.change_attributes(&id, changes)?;
        if spec.attributes != before.spec.attributes {
            let (from, attributes) = (before.spec.attributes.to_string(), spec.attributes.to_string());
            info!(agent = id.as_ref(), hostname = spec.hostname, from, attributes, by, "attributes changed");
            if self.cluster.agent_spec(&id).is_some() {
                self.record_agent(&id);
            }
        }
        // An agent that has stopped is forgotten with its last override.
        Ok(self.cluster.view().agent(&id).unwrap_or(AgentInfo { spec, ..before }))
    }
}
