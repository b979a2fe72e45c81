//! A copy of the cluster for listings. The driver only copies: sorting and writing are left to other threads.

use std::sync::Arc;

use apportion_access::Caller;
use apportion_core::{AgentInfo, AgentState, JOBS_FRAMEWORK, Launch, OfferInfo, TaskInfo, Time};
use apportion_mesos::http::AGENT_PREFIX;
use apportion_mesos::secrets::Secrets;
use apportion_mesos::v1;
use apportion_types::{Resource, TaskState};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::frameworks::Framework;

const COMPLETED_TASKS_PER_FRAMEWORK: usize = 1000;

/// What Mesos tells about an agent and the cluster does not keep.
#[derive(Debug, Clone, Copy)]
pub(crate) struct AgentRecord {
    pub(crate) registered_at: Time,
    pub(crate) reregistered_at: Option<Time>,
    /// When the latest drain began.
    pub(crate) drain_began: Option<Time>,
}

/// An agent that is in the books.
#[derive(Clone)]
pub(crate) struct Agent {
    pub(crate) info: AgentInfo,
    pub(crate) record: AgentRecord,
}

#[derive(Clone)]
pub(crate) struct Task {
    pub(crate) info: TaskInfo,
    pub(crate) statuses: Vec<v1::TaskStatus>,
}

/// A framework and all that it has. Tasks are oldest first.
#[derive(Clone)]
pub(crate) struct FrameworkState {
    pub(crate) known: Framework,
    pub(crate) connected: bool,
    /// What the listing's reader sees of its tasks and executors.
    pub(crate) secrets: Secrets,
    pub(crate) tasks: Vec<Task>,
    pub(crate) unreachable_tasks: Vec<Task>,
    pub(crate) completed_tasks: Vec<Task>,
    pub(crate) executors: Vec<Arc<Launch>>,
    pub(crate) offers: Vec<OfferInfo>,
    pub(crate) inverse_offers: Vec<v1::InverseOffer>,
}

pub(crate) struct Snapshot {
    pub(crate) agents: Vec<Agent>,
    pub(crate) unreachable_agents: usize,
    /// This includes the completed frameworks.
    pub(crate) frameworks: Vec<FrameworkState>,
}

/// A snapshot whose tasks and offers have yet to be dealt out to their frameworks.
pub(crate) struct Unsorted {
    pub(crate) snapshot: Snapshot,
    pub(crate) tasks: Vec<Task>,
    pub(crate) offers: Vec<OfferInfo>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Statuses {
    Included,
    Omitted,
}

impl Unsorted {
    /// Like [`sort`](Self::sort), and shows the secrets of the frameworks that are the reader's.
    pub(crate) fn sort_for(mut self, reader: &Caller) -> Snapshot {
        for framework in &mut self.snapshot.frameworks {
            framework.secrets = Secrets::shown_if(reader.speaks_for(framework.known.info.principal()));
        }
        self.sort()
    }

    pub(crate) fn sort(self) -> Snapshot {
        let Self { mut snapshot, tasks, offers } = self;
        let mut frameworks: FxHashMap<_, _> =
            snapshot.frameworks.iter_mut().map(|it| (it.id().to_owned(), it)).collect();
        for offer in offers {
            if let Some(framework) = frameworks.get_mut(&*offer.framework) {
                framework.offers.push(offer);
            }
        }
        // A task that was unreachable for a while is listed twice, and the later entry stands.
        let mut seen = FxHashSet::default();
        for task in tasks.into_iter().rev() {
            let launch = &task.info.launch;
            if seen.insert((launch.agent.id.clone(), launch.id, launch.task.clone()))
                && let Some(framework) = frameworks.get_mut(&*launch.framework)
            {
                framework.add_older(task);
            }
        }
        frameworks.into_values().for_each(FrameworkState::finish);
        snapshot
    }
}

impl Snapshot {
    pub(crate) fn frameworks(&self) -> impl Iterator<Item = &FrameworkState> {
        self.frameworks.iter().filter(|framework| framework.known.removed_at.is_none())
    }

    pub(crate) fn completed_frameworks(&self) -> impl Iterator<Item = &FrameworkState> {
        self.frameworks.iter().filter(|framework| framework.known.removed_at.is_some())
    }

    pub(crate) fn all_frameworks(&self) -> impl Iterator<Item = &FrameworkState> {
        self.frameworks.iter()
    }
}

impl Agent {
    pub(crate) fn is_active(&self) -> bool {
        self.info.connected && !self.is_deactivated()
    }

    pub(crate) fn is_deactivated(&self) -> bool {
        self.info.state != AgentState::Active
    }

    /// Clients take the agent's address from this.
    pub(crate) fn pid(&self) -> String {
        format!("{AGENT_PREFIX}@{}", self.info.spec.address)
    }
}

impl FrameworkState {
    /// A framework with no tasks or offers.
    pub(crate) fn new(known: Framework, connected: bool) -> Self {
        let [tasks, unreachable_tasks, completed_tasks] = Default::default();
        let (executors, offers, inverse_offers) = Default::default();
        let secrets = Secrets::Hidden;
        Self { known, connected, secrets, tasks, unreachable_tasks, completed_tasks, executors, offers, inverse_offers }
    }

    pub(crate) fn id(&self) -> &str {
        self.known.info.id.as_ref().map_or("", |id| &id.value)
    }

    pub(crate) fn all_tasks(&self) -> impl Iterator<Item = &Task> {
        self.tasks.iter().chain(&self.unreachable_tasks).chain(&self.completed_tasks)
    }

    /// The launches of its live tasks and executors.
    pub(crate) fn launches(&self) -> impl Iterator<Item = &Arc<Launch>> {
        self.tasks.iter().map(|task| &task.info.launch).chain(&self.executors)
    }

    pub(crate) fn used(&self) -> impl Iterator<Item = &Resource> {
        self.launches().flat_map(|launch| &launch.resources)
    }

    pub(crate) fn offered(&self) -> impl Iterator<Item = &Resource> {
        self.offers.iter().flat_map(|offer| &offer.resources)
    }

    fn add_older(&mut self, task: Task) {
        let is_live = task.info.ended_at.is_none();
        if task.info.launch.executor_id().is_some() {
            self.executors.extend(is_live.then_some(task.info.launch));
        } else if is_live {
            self.tasks.push(task);
        } else if task.info.state == TaskState::Unreachable && self.known.removed_at.is_none() {
            self.unreachable_tasks.push(task);
        } else if self.completed_tasks.len() < COMPLETED_TASKS_PER_FRAMEWORK {
            self.completed_tasks.push(task);
        }
    }

    fn finish(&mut self) {
        for tasks in [&mut self.tasks, &mut self.unreachable_tasks, &mut self.completed_tasks] {
            tasks.reverse();
        }
        // It subscribes to no role, and runs jobs in any.
        if self.id() == JOBS_FRAMEWORK {
            let mut roles: Vec<_> = self.launches().map(|launch| launch.role.to_string()).collect();
            roles.sort_unstable();
            roles.dedup();
            self.known.info.roles = roles;
        }
    }
}
