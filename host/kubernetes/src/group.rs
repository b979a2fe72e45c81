//! The gang and the queue that a pod's labels and annotations name.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;

use crate::Labels;

const POD_GROUP: &str = "scheduling.x-k8s.io/pod-group";
const QUEUE: &str = "yunikorn.apache.org/queue";
const APPLICATION: &str = "yunikorn.apache.org/app-id";
const TASK_GROUP: &str = "yunikorn.apache.org/task-group-name";
const TASK_GROUPS: &str = "yunikorn.apache.org/task-groups";
const PARAMETERS: &str = "yunikorn.apache.org/schedulingPolicyParameters";

/// The gang that a pod belongs to, within its namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Group {
    /// The name of a `PodGroup` of scheduler-plugins.
    PodGroup(String),
    /// An application in YuniKorn's convention.
    Application {
        id: String,
        /// The fewest members of each task group. It is empty if the pod leaves it to another to state them.
        minimums: BTreeMap<String, u32>,
        /// The pod's own task group. It is empty if the pod only states the minimums.
        task_group: String,
        /// How long room may be held for the gang.
        timeout: Option<Duration>,
    },
    /// Why the pod's annotations cannot be read.
    Invalid(String),
}

/// The labels and annotations of a pod.
#[derive(Clone, Copy)]
pub(crate) struct Tags<'a> {
    pub(crate) labels: &'a Labels,
    pub(crate) annotations: &'a Labels,
}

impl<'a> Tags<'a> {
    pub(crate) fn queue(self) -> Option<String> {
        self.label(QUEUE).or(self.annotation(QUEUE)).or(self.label("queue")).map(str::to_owned)
    }

    pub(crate) fn group(self, namespace: &str) -> Option<Group> {
        if let Some(name) = self.label(POD_GROUP) {
            return Some(Group::PodGroup(name.to_owned()));
        }
        self.annotation(TASK_GROUP).or(self.annotation(TASK_GROUPS))?;
        Some(self.application(namespace).unwrap_or_else(Group::Invalid))
    }

    fn application(self, namespace: &str) -> Result<Group, String> {
        let id = self.label(APPLICATION).or(self.annotation(APPLICATION));
        let id = id.or(self.label("applicationId")).or(self.label("spark-app-selector"));
        let minimums = self.annotation(TASK_GROUPS).map(minimums).transpose()?.unwrap_or_default();
        let task_group = self.annotation(TASK_GROUP).unwrap_or_default();
        if !task_group.is_empty() && !minimums.is_empty() && !minimums.contains_key(task_group) {
            return Err(format!("the annotation {TASK_GROUPS} does not list the pod's task group {task_group:?}"));
        }
        Ok(Group::Application {
            id: id.map_or_else(|| format!("yunikorn-{namespace}-autogen"), str::to_owned),
            minimums,
            task_group: task_group.to_owned(),
            timeout: timeout(self.annotation(PARAMETERS).unwrap_or_default())?,
        })
    }

    fn label(self, key: &str) -> Option<&'a str> {
        self.labels.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn annotation(self, key: &str) -> Option<&'a str> {
        self.annotations.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }
}

fn minimums(task_groups: &str) -> Result<BTreeMap<String, u32>, String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct TaskGroup {
        name: String,
        min_member: u32,
    }

    let groups: Vec<TaskGroup> = serde_json::from_str(task_groups)
        .map_err(|error| format!("the annotation {TASK_GROUPS} is not a list of task groups: {error}"))?;
    let mut minimums = BTreeMap::new();
    for TaskGroup { name, min_member } in groups {
        if minimums.contains_key(&name) {
            return Err(format!("the annotation {TASK_GROUPS} lists the task group {name:?} twice"));
        }
        minimums.insert(name, min_member);
    }
    Ok(minimums)
}

/// Finds the timeout among parameters of the form `KEY=VALUE`. To YuniKorn, zero means that none was set.
fn timeout(parameters: &str) -> Result<Option<Duration>, String> {
    const KEY: &str = "placeholderTimeoutInSeconds=";
    let Some(value) = parameters.split_whitespace().find_map(|it| it.strip_prefix(KEY)) else { return Ok(None) };
    match value.parse::<u32>() {
        Ok(seconds) => Ok((seconds > 0).then(|| Duration::from_secs(seconds.into()))),
        Err(_) => Err(format!("the annotation {PARAMETERS} has {KEY}{value}, which is not a number of seconds")),
    }
}
