//! What occupies agents, and the indexes over it.

use apportion_abi::{AgentId, OfferId, PlaceholderId, RequestId, RoleId, TaskId};

use super::{Cluster, Lots, Placeholder, Task};

/// Something that keeps resources from being free.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs, reason = "each is its id")]
pub enum Holding {
    Offer(OfferId),
    Task(TaskId),
    Placeholder(PlaceholderId),
}

impl Holding {
    /// What it holds.
    pub fn lots(self, cluster: &Cluster) -> &Lots {
        match self {
            Self::Offer(id) => &cluster[id].lots,
            Self::Task(id) => &cluster[id].lots,
            Self::Placeholder(id) => &cluster[id].lots,
        }
    }

    /// The role that is charged for it.
    pub fn role(self, cluster: &Cluster) -> RoleId {
        let account = match self {
            Self::Offer(id) => cluster[id].account,
            Self::Task(id) => cluster[id].account,
            Self::Placeholder(id) => cluster[cluster[id].request].account,
        };
        cluster[account].role
    }

    /// Where it is.
    pub fn agent(self, cluster: &Cluster) -> AgentId {
        match self {
            Self::Offer(id) => cluster[id].agent,
            Self::Task(id) => cluster[id].agent,
            Self::Placeholder(id) => cluster[id].agent,
        }
    }
}

impl Cluster {
    /// The offers and tasks on `agent`. It takes the topic for tasks, and a placer is not told.
    pub fn holdings_on(&self, agent: AgentId) -> &[Holding] {
        &self[agent].details.holdings
    }

    /// The tasks among the [holdings](Self::holdings_on) of `agent`.
    pub fn tasks_on(&self, agent: AgentId) -> impl Iterator<Item = &Task> {
        self.holdings_on(agent).iter().filter_map(|&it| if let Holding::Task(id) = it { Some(&self[id]) } else { None })
    }

    /// The tasks, in the order in which they are expected to end. Only allocators can tell.
    pub(crate) fn tasks_by_end(&self) -> impl Iterator<Item = &Task> {
        self.tasks_by_end.iter().flatten().map(|&(_, id)| &self[id])
    }

    /// The tasks that are marked for preemption or are being killed.
    pub fn doomed_tasks(&self) -> impl Iterator<Item = TaskId> + '_ {
        self.doomed.iter().copied()
    }

    /// The requests that have placeholders.
    pub fn requests_with_placeholders(&self) -> impl Iterator<Item = RequestId> + '_ {
        let from = |id| self.placeholders_by_request.range((RequestId(id), PlaceholderId(0))..).next().map(|it| it.0);
        std::iter::successors(from(0), move |last| from(last.0 + 1))
    }

    /// The placeholders of `request`.
    pub fn placeholders_of(&self, request: RequestId) -> impl Iterator<Item = (PlaceholderId, &Placeholder)> {
        let own = self.placeholders_by_request.range((request, PlaceholderId(0))..=(request, PlaceholderId(u32::MAX)));
        own.map(|&(_, id)| (id, &self[id]))
    }

    /// Enters an offer or a task in the indexes with a `sign` of 1, or takes it out with -1.
    #[cold]
    pub(super) fn index_holding(&mut self, holding: Holding, sign: i64) {
        let agent = holding.agent(self);
        let holdings = &mut self.agents[agent].details.holdings;
        if sign > 0 {
            holdings.push(holding)
        } else {
            holdings.retain(|&other| other != holding)
        }
        if let Holding::Offer(id) = holding {
            let mut next = Some(holding.role(self));
            while let Some(role) = next {
                self.offers[id].lots.count_unreserved(&mut self.roles[role].offered, sign);
                next = self[role].parent;
            }
        }
    }
}
