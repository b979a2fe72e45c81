//! Constraints, worked out once for each agent and kept as bit sets.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use apportion_abi::{AgentId, Id, SelectorId};
use apportion_types::Constraint;
use rustc_hash::FxHashMap;

use crate::agents::Agent;
use crate::arena::Arena;
use crate::tracking::INFO;
use crate::volumes::NeededVolumes;
use crate::{AgentSpec, Cluster, Error, Screen};

const MAX_CONSTRAINTS: usize = 64;

/// A condition on agents that [`Constraint`]s cannot express.
#[derive(Clone)]
pub struct AgentTest {
    /// Tests with the same key must give the same answers, since only one of them is asked.
    pub key: Arc<[u8]>,
    /// What `explain` says is so on the agents that fail it.
    pub failure: &'static str,
    pub admits: Arc<dyn Fn(&AgentSpec) -> bool + Send + Sync>,
}

impl PartialEq for AgentTest {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl Eq for AgentTest {}

impl Hash for AgentTest {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key.hash(state);
    }
}

impl fmt::Debug for AgentTest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AgentTest").field("key", &self.key).finish_non_exhaustive()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Conditions {
    pub(crate) test: Option<AgentTest>,
    constraints: Vec<Constraint>,
    allow_gpu_agents: bool,
    pub(crate) volumes: Option<NeededVolumes>,
    /// Whether the agent must be able to run container images.
    pub(crate) needs_runtime: bool,
    /// If there is one, the agents are set from outside, and nothing else is asked of them.
    pub(crate) screen: Option<Screen>,
}

impl Conditions {
    pub(crate) fn new(constraints: &[Constraint], allow_gpu_agents: bool) -> Result<Self, Error> {
        if constraints.len() > MAX_CONSTRAINTS {
            return Err(Error::Invalid(format!("there are more than {MAX_CONSTRAINTS} constraints")));
        }
        let mut constraints = constraints.to_vec();
        constraints.sort_unstable();
        Ok(Self { constraints, allow_gpu_agents, ..Self::default() })
    }

    pub(crate) fn require(&mut self, more: Vec<Constraint>) {
        self.constraints.extend(more);
        self.constraints.sort_unstable();
    }

    fn unmet(&self, agent: &Agent) -> Option<Unmet<'_>> {
        if agent.has_gpus && !self.allow_gpu_agents {
            Some(Unmet::GpuAwareness)
        } else if self.needs_runtime && agent.spec.container_runtime.is_none() {
            Some(Unmet::Runtime)
        } else if let Some(test) = self.test.as_ref().filter(|test| !(test.admits)(&agent.spec)) {
            Some(Unmet::Test(test.failure))
        } else if self.volumes.as_ref().is_some_and(|volumes| !volumes.are_on(agent)) {
            Some(Unmet::Volumes)
        } else {
            let spec = &agent.spec;
            self.constraints.iter().find(|it| !it.admits(&spec.hostname, &spec.attributes)).map(Unmet::Constraint)
        }
    }
}

/// A condition that an agent fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unmet<'a> {
    GpuAwareness,
    Runtime,
    Test(&'static str),
    Volumes,
    Constraint(&'a Constraint),
}

#[derive(Debug)]
pub(crate) struct Selector {
    conditions: Conditions,
    pub(crate) words: Vec<u64>,
    users: u32,
}

impl Selector {
    fn evaluate(&mut self, id: AgentId, agent: &Agent) {
        self.words.resize(self.words.len().max(id.index() / 64 + 1), 0);
        if self.conditions.screen.is_none() {
            self.set(id, self.conditions.unmet(agent).is_none());
        }
    }

    #[inline]
    fn set(&mut self, id: AgentId, is_admitted: bool) {
        let (word, bit) = (id.index() / 64, id.index() % 64);
        self.words[word] = self.words[word] & !(1 << bit) | u64::from(is_admitted) << bit;
    }
}

#[derive(Debug, Default)]
pub(crate) struct Selectors {
    pub(crate) all: Arena<SelectorId, Selector>,
    by_conditions: FxHashMap<Conditions, SelectorId>,
}

impl Selectors {
    #[inline]
    pub(crate) fn admits(&self, selector: Option<SelectorId>, agent: AgentId) -> bool {
        selector.is_none_or(|id| self.all[id].words[agent.index() / 64] >> (agent.index() % 64) & 1 == 1)
    }

    /// The first condition that keeps the selector from admitting an agent.
    pub(crate) fn unmet(&self, selector: Option<SelectorId>, id: AgentId, agent: &Agent) -> Option<Unmet<'_>> {
        let conditions = &self.all[selector.filter(|_| !self.admits(selector, id))?].conditions;
        conditions.screen.map(|_| Unmet::Test("its rules of placement are not met")).or_else(|| conditions.unmet(agent))
    }

    /// For an agent that is new, or has changed.
    pub(crate) fn evaluate_agent(&mut self, id: AgentId, agent: &Agent) {
        self.all.values_mut().for_each(|selector| selector.evaluate(id, agent));
    }

    pub(crate) fn remove_agent(&mut self, id: AgentId) {
        self.all.values_mut().for_each(|selector| selector.set(id, false));
    }

    pub(crate) fn of_screen(&self, screen: Screen) -> Option<SelectorId> {
        let conditions = Conditions { screen: Some(screen), allow_gpu_agents: true, ..Conditions::default() };
        self.by_conditions.get(&conditions).copied()
    }

    /// Returns whether that is a change.
    pub(crate) fn replace_agents(&mut self, id: SelectorId, agents: impl Iterator<Item = AgentId>) -> bool {
        let selector = &mut self.all[id];
        let former = selector.words.clone();
        selector.words.fill(0);
        agents.for_each(|agent| selector.set(agent, true));
        let has_changed = selector.words != former;
        if has_changed {
            self.all.mark(id, INFO);
        }
        has_changed
    }

    /// The selector's constraints, if no agent passes them.
    pub(crate) fn unmatched(&self, selector: Option<SelectorId>) -> Option<String> {
        let conditions =
            &selector.map(|id| &self.all[id]).filter(|it| it.words.iter().all(|&word| word == 0))?.conditions;
        let volumes = conditions.volumes.iter().map(|_| "the job's volumes".to_owned());
        let runtime = conditions.needs_runtime.then(|| "the need to run a container image".to_owned());
        // Shaped demand has no other test.
        let rule = conditions.test.iter().map(|_| "the job's rule to be together or apart".to_owned());
        let screen = conditions.screen.map(|_| "its rules of placement".to_owned());
        let constraints = conditions.constraints.iter().map(Constraint::to_string);
        Some(Vec::from_iter(constraints.chain(volumes).chain(runtime).chain(rule).chain(screen)).join(" and "))
    }

    pub(crate) fn release(&mut self, selector: Option<SelectorId>) {
        let Some(id) = selector else { return };
        self.all[id].users -= 1;
        if self.all[id].users == 0 {
            self.by_conditions.remove(&self.all.remove(id).conditions);
        }
    }
}

impl Cluster {
    /// A selector to give back with [`Selectors::release`], or `None` if every agent will do.
    pub(crate) fn acquire_selector(&mut self, conditions: &Conditions) -> Option<SelectorId> {
        if *conditions == (Conditions { allow_gpu_agents: true, ..Conditions::default() }) {
            return None;
        }
        let id = *self.selectors.by_conditions.entry(conditions.clone()).or_insert_with(|| {
            let mut selector = Selector { conditions: conditions.clone(), words: Vec::new(), users: 0 };
            self.agents.iter().for_each(|(id, agent)| selector.evaluate(id, agent));
            self.selectors.all.insert(selector)
        });
        self.selectors.all[id].users += 1;
        Some(id)
    }
}
