//! Filtering and scoring only the agents that have changed.
//!
//! Agents are the leaves of binary trees. One tree has the most that is free below each node, and each kind of task
//! has a tree of the best score below each node. A search skips whatever lacks room or cannot win.

use apportion_abi::{AgentId, Amounts, Id, ResourceId};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{Pick, Placer, Placing};

/// With more scores than this, which take 32 MiB, all are forgotten.
const MAX_SCORES: usize = 4 << 20;
/// The rank of an agent that is filtered out or has nothing free. Every score ranks higher.
const UNRANKED: u64 = 0;

/// What a placer's filter and score look at. The less that is, the more of their answers can be kept.
///
/// The agent is all that [`Agent`](crate::Agent) has, and its properties. None of these but the first allows for other
/// agents, running tasks, the time or random numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum DependsOn {
    /// They are called for every task, on every agent that it fits.
    Anything,
    /// The agent alone. They may be called with a task that does not fit it.
    Agent,
    /// The agent, and the task's size.
    Size,
    /// The agent, and the task's size, role, priority and estimate, and its job's user, name, labels and time limit.
    Task,
}

/// What tasks have in common that are scored alike.
#[derive(Default, PartialEq, Eq, Hash)]
struct Kind {
    size: SmallVec<[(ResourceId, i64); 4]>,
    numbers: (i32, Option<i64>, Option<i64>),
    names: [String; 3],
    labels: Vec<(String, String)>,
}

#[derive(Default)]
pub(super) struct Rankings {
    /// In both kinds of tree the root is at 1, and the children of node N are at 2N and 2N + 1.
    room: Vec<Amounts>,
    /// The agents that have changed, in order, less the first `forgotten`.
    log: Vec<AgentId>,
    forgotten: usize,
    by_kind: FxHashMap<Kind, Ranking>,
}

struct Ranking {
    ranks: Vec<u64>,
    /// How much of the log it has taken in.
    seen: usize,
}

impl Kind {
    fn of(task: &Placing<'_>, depends_on: DependsOn) -> Self {
        let mut kind = Self::default();
        if depends_on != DependsOn::Agent {
            kind.size = task.shape().size.iter().collect();
        }
        if depends_on == DependsOn::Task {
            let (cluster, request, job) = (task.cluster, &task.cluster[task.request], task.job());
            kind.numbers = (request.priority, request.estimate, job.time_limit);
            kind.names = [&cluster[cluster[request.account].role].name, &job.user, &job.name].map(String::clone);
            kind.labels.clone_from(&job.labels);
        }
        kind
    }
}

impl Rankings {
    /// Picks what the default [`Placer::place`] would.
    pub(super) fn best<P: Placer>(&mut self, task: &Placing<'_>, policy: &mut P) -> Pick {
        self.catch_up(task);
        let (leaves, end) = (self.room.len() / 2, self.forgotten + self.log.len());
        if !self.room.get(1).is_some_and(|most| most.covers(&task.shape().size)) {
            return Pick::NoRoom;
        }
        if self.by_kind.len() * self.room.len() > MAX_SCORES {
            self.by_kind.clear();
        }
        let (room, depends_on) = (&self.room, policy.depends_on());
        let mut rank = |agent: AgentId| {
            let free = &room[leaves + agent.index()];
            let has_room =
                if depends_on == DependsOn::Agent { !free.is_zero() } else { free.covers(&task.shape().size) };
            if has_room && policy.filter(task, agent) { rank_of(policy.score(task, agent)) } else { UNRANKED }
        };
        let ranking = self.by_kind.entry(Kind::of(task, depends_on)).or_insert(Ranking { ranks: Vec::new(), seen: 0 });
        let unseen = ranking.seen.checked_sub(self.forgotten).map(|from| &self.log[from..]);
        match unseen.filter(|unseen| unseen.len() < leaves && !ranking.ranks.is_empty()) {
            Some(unseen) => {
                unseen.iter().for_each(|&agent| set(&mut ranking.ranks, agent, rank(agent), |a, b| *a.max(b)))
            }
            None => ranking.ranks = build(leaves, rank, |a, b| *a.max(b)),
        }
        ranking.seen = end;

        let mut search = Search { task, size: &task.shape().size, room, ranks: &ranking.ranks, best: None };
        search.visit(1, leaves);
        match search.best {
            None if task.candidates().next().is_some() => Pick::filtered_out(),
            best => best.map(|(_, agent)| agent).into(),
        }
    }

    fn catch_up(&mut self, task: &Placing<'_>) {
        let free = |agent| task.cluster.agents().get(agent).map(|agent| agent.free().amounts()).unwrap_or_default();
        let leaves = self.room.len() / 2;
        if leaves == 0 || task.changes.agents.iter().any(|agent| agent.index() >= leaves) {
            let ids = task.cluster.agents().iter().map(|(id, _)| id).chain(task.changes.agents.iter().copied());
            let leaves = ids.map(|id| id.index() + 1).max().unwrap_or(1).next_power_of_two();
            *self = Self { room: build(leaves, free, most_of), ..Self::default() };
            return;
        }
        task.changes.agents.iter().for_each(|&agent| set(&mut self.room, agent, free(agent), most_of));
        self.log.extend_from_slice(&task.changes.agents);
        // A ranking that is further behind than there are agents is cheaper to build again.
        if self.log.len() > 2 * leaves {
            self.forgotten += self.log.drain(..self.log.len() - leaves).len();
        }
    }
}

struct Search<'a> {
    task: &'a Placing<'a>,
    size: &'a Amounts,
    room: &'a [Amounts],
    ranks: &'a [u64],
    best: Option<(u64, AgentId)>,
}

impl Search<'_> {
    /// Looks among the `width` agents below `node`.
    fn visit(&mut self, node: usize, width: usize) {
        let (rank, first) = (self.ranks[node], AgentId((node * width - self.ranks.len() / 2) as u32));
        let may_win = self.best.map_or(rank > UNRANKED, |(best, agent)| rank > best || rank == best && first < agent);
        if !may_win || !self.room[node].covers(self.size) {
            return;
        }
        if width > 1 {
            let better = 2 * node + usize::from(self.ranks[2 * node + 1] > self.ranks[2 * node]);
            self.visit(better, width / 2);
            self.visit(better ^ 1, width / 2);
        } else if self.task.fits(first) {
            self.best = Some((rank, first));
        }
    }
}

/// A number that is ordered as scores are. NaN is the worst score, and the two zeros are equal.
pub(super) fn rank_of(score: f64) -> u64 {
    let bits = (score.max(f64::NEG_INFINITY) + 0.0).to_bits();
    if bits >> 63 == 0 { bits | 1 << 63 } else { !bits }
}

fn most_of(one: &Amounts, other: &Amounts) -> Amounts {
    let mut most = one.clone();
    most.merge(other, i64::max);
    most
}

fn build<T: Default>(leaves: usize, leaf: impl FnMut(AgentId) -> T, join: impl Fn(&T, &T) -> T) -> Vec<T> {
    let mut tree = Vec::with_capacity(2 * leaves);
    tree.resize_with(leaves, T::default);
    tree.extend((0..leaves as u32).map(AgentId).map(leaf));
    (1..leaves).rev().for_each(|node| tree[node] = join(&tree[2 * node], &tree[2 * node + 1]));
    tree
}

#[inline]
fn set<T: PartialEq>(tree: &mut [T], agent: AgentId, mut value: T, join: impl Fn(&T, &T) -> T) {
    let mut node = tree.len() / 2 + agent.index();
    while node > 0 && tree[node] != value {
        tree[node] = value;
        value = join(&tree[node], &tree[node ^ 1]);
        node /= 2;
    }
}
