//! Holds back the tasks of a group until all have come, since they start together or not at all.
//!
//! The agent does not know them yet. If the session ends first they are forgotten, and the master
//! sends them again.

use std::collections::BTreeMap;

use super::Assignment;
use crate::task_key::TaskKey;

/// The members that have come, by their framework's id and the ids of their whole group.
#[derive(Default)]
pub(crate) struct Groups(BTreeMap<(String, Vec<String>), BTreeMap<String, Assignment>>);

impl Groups {
    /// Returns what can start now: nothing, this alone, or its whole group in order.
    pub(crate) fn gather(&mut self, assignment: Assignment) -> Vec<Assignment> {
        if !assignment.group.contains(&assignment.launch.task_id) {
            return vec![assignment];
        }
        let name = (assignment.launch.framework_id.clone(), assignment.group.clone());
        let mut members = self.0.remove(&name).unwrap_or_default();
        members.insert(assignment.launch.task_id.clone(), assignment);
        if members.len() < name.1.len() {
            self.0.insert(name, members);
            return Vec::new();
        }
        name.1.iter().filter_map(|id| members.remove(id)).collect()
    }

    /// Gives up on the group of this task, and returns the members that have come.
    pub(crate) fn abandon(&mut self, key: &TaskKey) -> Vec<Assignment> {
        let groups =
            self.0.extract_if(.., |(framework, ids), _| *framework == key.framework_id && ids.contains(&key.wire_id()));
        groups.flat_map(|(_, members)| members.into_values()).collect()
    }
}
