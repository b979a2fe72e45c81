//! A policy's picture of the cluster.

mod changes;
mod facts;
mod fit;
mod history;
mod holdings;
mod load;
mod lots;
mod minimums;
mod refusals;
mod room;
mod seating;
mod shares;
mod things;
mod update;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Index;

use apportion_abi::facts::Ending;
use apportion_abi::wire::Subject;
use apportion_abi::{
    AccountId, AgentId, Amounts, FilterId, Id, OfferId, PlaceholderId, PoolId, RequestId, ResourceId, RoleId,
    SelectorId, ShapeId, TaskId, Topics,
};
use rustc_hash::FxHashMap;

pub use self::changes::Changes;
pub use self::facts::Job;
pub(crate) use self::fit::Taken;
pub use self::history::History;
pub use self::holdings::Holding;
pub use self::load::Load;
pub use self::lots::{Lot, Lots};
use self::refusals::Refusals;
pub(crate) use self::room::Room;
pub use self::room::Seats;
pub use self::seating::Seating;
pub use self::shares::Shares;
pub use self::things::{Account, Agent, Device, Fate, Offer, Placeholder, Pool, Request, Resource, Role, Shape, Task};
use crate::Slots;

/// The cluster as the host last described it, with this round's proposals counted in.
///
/// Index it with any id, as in `cluster[agent].free()`. That panics if the thing has gone, so look up
/// an id from [`Changes`] or an earlier round in its table, as in `cluster.agents().get(agent)`.
/// A table is empty unless the policy has the [`Topics`] for it.
#[derive(Debug, Default)]
pub struct Cluster {
    resources: Slots<ResourceId, Resource>,
    pools: Slots<PoolId, Pool>,
    roles: Slots<RoleId, Role>,
    agents: Slots<AgentId, Agent>,
    accounts: Slots<AccountId, Account>,
    shapes: Slots<ShapeId, Shape>,
    requests: Slots<RequestId, Request>,
    offers: Slots<OfferId, Offer>,
    tasks: Slots<TaskId, Task>,
    placeholders: Slots<PlaceholderId, Placeholder>,
    placeholders_by_request: BTreeSet<(RequestId, PlaceholderId)>,
    doomed: BTreeSet<TaskId>,
    /// Only an allocator keeps it.
    tasks_by_end: Option<BTreeSet<((i64, i64), TaskId)>>,
    /// The agent of each filter.
    filters: Slots<FilterId, AgentId>,
    selectors: Slots<SelectorId, Bits>,
    properties: FxHashMap<String, FxHashMap<(u8, u32), i64>>,
    users: FxHashMap<String, History>,
    endings: VecDeque<Ending>,

    gpus: Option<ResourceId>,
    agent_count: u32,
    task_count: usize,
    reserved_pools: u32,
    untouched_gpus: i64,
    grants: u64,
    total: Amounts,
    unreserved_free: Amounts,
    minimum_offer: Vec<Amounts>,
    own_minimums: BTreeMap<AccountId, Vec<Amounts>>,
    /// In order of pool.
    plain_pools: Vec<(PoolId, ResourceId)>,
    /// The plain pools that need capabilities, by resource.
    pub(crate) gated: Vec<(ResourceId, u32)>,
    /// Each revocable resource, and the one that it is a part of.
    revocable: Vec<(ResourceId, ResourceId)>,
    /// The agents whose free resources would make a minimum offer.
    pub(crate) offerable: Bits,
    /// The selectors of open demand, each with the number of accounts that use it.
    open_selectors: Vec<(Option<SelectorId>, u32)>,
    /// For each request's serial, how many of its tasks and offers are on each agent.
    siblings: FxHashMap<u64, FxHashMap<AgentId, u32>>,
    tracks_siblings: bool,
    tracks_offerable: bool,
    tracks_holdings: bool,
}

macro_rules! tables {
    ($($(#[$doc:meta])* $table:ident: $id:ty => $thing:ty,)+) => {$(
        impl Cluster {
            $(#[$doc])*
            #[inline]
            pub fn $table(&self) -> &Slots<$id, $thing> {
                &self.$table
            }
        }

        impl Index<$id> for Cluster {
            type Output = $thing;

            #[inline]
            fn index(&self, id: $id) -> &$thing {
                &self.$table[id]
            }
        }
    )+};
}

tables! {
    /// Every resource name that the master has met.
    resources: ResourceId => Resource,
    /// The pools that some agent has.
    pools: PoolId => Pool,
    /// The role tree.
    roles: RoleId => Role,
    /// The agents, including any that are away.
    agents: AgentId => Agent,
    /// Each framework in each of its roles.
    accounts: AccountId => Account,
    /// The shapes of the requests.
    shapes: ShapeId => Shape,
    /// The requests that have tasks waiting or offered.
    requests: RequestId => Request,
    /// The outstanding offers.
    offers: OfferId => Offer,
    /// The tasks that hold resources.
    tasks: TaskId => Task,
    /// The room that is held for waiting tasks. Those proposed in this round are not among them.
    placeholders: PlaceholderId => Placeholder,
}

impl Cluster {
    pub(crate) fn with_topics(topics: Topics) -> Self {
        Self {
            tracks_siblings: topics.contains(Topics::TASKS | Topics::OFFERS),
            tracks_offerable: topics.contains(Topics::FILTERS),
            ..Self::default()
        }
    }

    pub(crate) fn for_allocator(topics: Topics) -> Self {
        Self {
            tracks_holdings: topics.contains(Topics::TASKS),
            tasks_by_end: Some(BTreeSet::new()),
            ..Self::with_topics(topics)
        }
    }

    pub(crate) fn for_reclaimer(topics: Topics) -> Self {
        Self { tracks_holdings: topics.contains(Topics::TASKS), ..Self::default() }
    }

    /// The id of a resource, if the master has met it.
    pub fn resource_named(&self, name: &str) -> Option<ResourceId> {
        self.resources.iter().find(|(_, resource)| resource.name == name).map(|(id, _)| id)
    }

    /// How much of the resource called `name` is in `lots`. A loop that must be fast looks the id up once instead.
    pub fn amount_named(&self, lots: &Lots, name: &str) -> i64 {
        self.resource_named(name).map_or(0, |resource| lots.amount_of(resource))
    }

    /// The resource that is counted in devices, if the master has met it.
    #[inline]
    pub fn gpus(&self) -> Option<ResourceId> {
        self.gpus
    }

    /// What all agents have together.
    #[inline]
    pub fn total(&self) -> &Amounts {
        &self.total
    }

    /// What is free and unreserved on all agents together.
    #[inline]
    pub fn unreserved_free(&self) -> &Amounts {
        &self.unreserved_free
    }

    /// How many unreserved GPUs are wholly free.
    #[inline]
    pub(crate) fn untouched_gpus(&self) -> i64 {
        self.untouched_gpus
    }

    /// How many agents and tasks there are.
    pub(crate) fn size(&self) -> usize {
        self.agent_count as usize + self.task_count
    }

    #[inline]
    pub(crate) fn has_any_reservations(&self) -> bool {
        self.reserved_pools > 0
    }

    /// Where to start going round the agents, so that the same account is not always first at the same
    /// agent, only to have declined it last time. It moves with each grant.
    pub fn first_agent(&self) -> AgentId {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        AgentId((((self.grants.wrapping_mul(GOLDEN_RATIO) >> 32) * u64::from(self.agent_count)) >> 32) as u32)
    }

    /// A role and then its ancestors.
    #[inline]
    pub fn path(&self, role: RoleId) -> impl Iterator<Item = (RoleId, &Role)> {
        std::iter::successors(Some((role, &self[role])), |(_, role)| role.parent.map(|id| (id, &self[id])))
    }

    /// Whether `role` is `ancestor` or below it.
    #[inline]
    pub fn is_within(&self, role: RoleId, ancestor: RoleId) -> bool {
        self.path(role).any(|(id, _)| id == ancestor)
    }

    /// Whether anything at all is reserved for `role` or one of its ancestors.
    #[inline]
    pub fn has_reservations(&self, role: RoleId) -> bool {
        self.path(role).any(|(_, role)| role.reserved_pools > 0)
    }

    /// Whether `agent` passes the constraints of `shape`.
    #[inline]
    pub fn admits(&self, shape: ShapeId, agent: AgentId) -> bool {
        self.selects(self[shape].selector, agent)
    }

    /// Whether a task of `request` may go on `agent` if there is room: it is active, passes the
    /// constraints, and is not avoided.
    pub fn may_go(&self, request: RequestId, agent: AgentId) -> bool {
        let request = &self[request];
        self.admits(request.shape, agent) && self[agent].is_active() && !request.avoided.contains(&agent)
    }

    #[inline]
    pub(crate) fn selects(&self, selector: Option<SelectorId>, agent: AgentId) -> bool {
        selector.is_none_or(|selector| self.selectors[selector].contains(agent))
    }

    /// The agents that pass the constraints of `shape`, if it has any.
    pub(crate) fn selection(&self, shape: &Shape) -> Option<&Bits> {
        shape.selector.map(|selector| &self.selectors[selector])
    }

    /// The amounts with each revocable one added to the resource that it is a part of.
    #[inline(always)]
    pub fn fold_revocable<'a>(&self, amounts: &'a Amounts) -> Cow<'a, Amounts> {
        if self.revocable.is_empty() { Cow::Borrowed(amounts) } else { Cow::Owned(self.folded(amounts)) }
    }

    #[cold]
    fn folded(&self, amounts: &Amounts) -> Amounts {
        let mut folded = amounts.clone();
        for &(revocable, base) in &self.revocable {
            folded[base] = folded[base].saturating_add(std::mem::take(&mut folded[revocable]));
        }
        folded
    }

    /// Adds an amount of a pool, which may be negative.
    #[inline(always)]
    pub(crate) fn add_lot(&self, lots: &mut Lots, pool: PoolId, amount: i64) {
        let terms = &self[pool];
        if terms.is_plain() { lots.plain[terms.resource] += amount } else { lots.add_special(pool, terms, amount) }
    }

    /// The amounts of `lots` as the host takes them.
    #[inline]
    pub(crate) fn by_pool<'a>(&'a self, lots: &'a Lots) -> impl Iterator<Item = (PoolId, i64)> + 'a {
        let plain = self.plain_pools.iter().map(|&(pool, resource)| (pool, lots.plain[resource]));
        plain.filter(|&(_, amount)| amount != 0).chain(lots.special.iter().map(|lot| (lot.pool, lot.amount)))
    }

    /// Whether `agent` has enough free for an offer, and some open demand does not rule it out. Only
    /// allocators can tell.
    #[inline]
    pub fn is_offerable(&self, agent: AgentId) -> bool {
        self.offerable.contains(agent) && self.open_selectors.iter().any(|&(selector, _)| self.selects(selector, agent))
    }

    /// Whether no role holds anything.
    pub fn is_idle(&self) -> bool {
        self.roles.iter().all(|(_, role)| role.held.is_zero())
    }

    /// How many tasks and offers of `request` each agent has. It takes the topics for both, and a
    /// reclaimer is not told.
    pub fn siblings(&self, request: RequestId) -> impl Iterator<Item = (AgentId, u32)> + '_ {
        self.siblings.get(&self[request].serial).into_iter().flatten().map(|(&agent, &count)| (agent, count))
    }

    /// A named number about an agent, from a host that is newer than this SDK.
    pub fn agent_property(&self, agent: AgentId, name: &str) -> Option<i64> {
        self.property(Subject::Agent, agent.0, name)
    }

    /// A named number about a role, from a host that is newer than this SDK.
    pub fn role_property(&self, role: RoleId, name: &str) -> Option<i64> {
        self.property(Subject::Role, role.0, name)
    }

    fn property(&self, subject: Subject, id: u32, name: &str) -> Option<i64> {
        self.properties.get(name)?.get(&(subject as u8, id)).copied()
    }
}

/// A set of agents.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Bits(Vec<u64>);

impl Bits {
    #[inline]
    pub(crate) fn contains(&self, agent: AgentId) -> bool {
        self.0.get(agent.index() / 64).is_some_and(|word| word >> (agent.0 % 64) & 1 == 1)
    }

    #[inline]
    fn word_mut(&mut self, index: usize) -> &mut u64 {
        if index >= self.0.len() {
            self.0.resize(index + 1, 0);
        }
        &mut self.0[index]
    }

    #[inline]
    pub(crate) fn set(&mut self, agent: AgentId, present: bool) {
        let (word, bit) = (self.word_mut(agent.index() / 64), agent.0 % 64);
        *word = *word & !(1 << bit) | u64::from(present) << bit;
    }

    /// The lowest member that is at least `from`.
    pub(crate) fn next(&self, from: u32) -> Option<AgentId> {
        let first = from / 64;
        let mut words = (first..).zip(self.0.get(first as usize..)?);
        words.find_map(|(index, &word)| {
            let word = if index == first { word >> (from % 64) << (from % 64) } else { word };
            (word != 0).then(|| AgentId(index * 64 + word.trailing_zeros()))
        })
    }
}
