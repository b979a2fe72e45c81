//! Jobs whose tasks must all share the value of an attribute, or must all differ in it.
//!
//! A gang is placed at once, so whoever runs the placer is told its rule, and the commit checks it. Policies that plan
//! room for it may ask for the rule too. Any other job asks for one task at a time where that matters, on just the
//! agents that its running tasks leave.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use apportion_abi::wire::{Change, Property, Rows, Subject};
use apportion_abi::{AFFINITY_PROPERTIES, AgentId, GangRule, Id, RequestId, TaskId, headers};
use apportion_types::{Constraint, Invalid};
use rustc_hash::FxHashMap;

use super::{Job, JobSpec, SubmittedJob};
use crate::requests::Owner;
use crate::{AgentSpec, AgentTest, Cluster};

/// For a job that is no gang, room for more tasks than this is not looked for before the first starts.
const MAX_TRIED: u32 = 256;

/// Each is the name of an attribute, or `hostname`. An agent that lacks it is not used.
#[derive(Debug, Clone, Default)]
pub struct Affinity {
    pub together: Option<String>,
    pub apart: Option<String>,
}

/// The values that a job's running tasks have of the attributes of its [`Affinity`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Occupied {
    shared: Option<String>,
    taken: BTreeSet<String>,
}

fn value<'a>(agent: &'a AgentSpec, attribute: &Option<String>) -> Option<&'a str> {
    Constraint::value_of(attribute.as_ref()?, &agent.hostname, &agent.attributes)
}

impl Affinity {
    pub(crate) fn is_empty(&self) -> bool {
        self.together.is_none() && self.apart.is_none()
    }

    /// That an agent has the attributes.
    pub(super) fn constraints(&self) -> Result<Vec<Constraint>, Invalid> {
        if self.together.is_some() && self.together == self.apart {
            return Err(Invalid::new("tasks cannot be both together and apart by one attribute"));
        }
        let rules = [("together", &self.together), ("apart", &self.apart)].into_iter();
        rules.filter_map(|(rule, name)| Some(Constraint::has(name.as_ref()?).map_err(|error| error.at(rule)))).collect()
    }

    fn occupied_by<'a>(&self, agents: impl Iterator<Item = &'a AgentSpec>) -> Occupied {
        let mut occupied = Occupied::default();
        for agent in agents.take(if self.apart.is_some() { usize::MAX } else { 1 }) {
            occupied.shared = occupied.shared.or_else(|| value(agent, &self.together).map(str::to_owned));
            occupied.taken.extend(value(agent, &self.apart).map(str::to_owned));
        }
        occupied
    }

    fn admits(&self, occupied: &Occupied, agent: &AgentSpec) -> bool {
        occupied.shared.as_deref().is_none_or(|shared| value(agent, &self.together) == Some(shared))
            && value(agent, &self.apart).is_none_or(|own| !occupied.taken.contains(own))
    }
}

impl Job {
    /// How many tasks it may ask for before it knows where the next one goes.
    pub(super) fn most_asked_at_once(&self) -> u32 {
        let Affinity { together, apart } = &self.spec.affinity;
        let depends_on_next = apart.is_some() || (together.is_some() && self.running() == 0);
        if depends_on_next && self.gang.is_none() { 1 } else { u32::MAX }
    }

    /// The test that its next task's agent must pass, if its running tasks call for one.
    pub(super) fn affinity_test(&self) -> Option<AgentTest> {
        let (affinity, occupied) = (self.spec.affinity.clone(), self.occupied.clone()?);
        let key = format!("{affinity:?} {occupied:?}").into_bytes().into();
        let failure = "a task would break the job's rule to be together or apart";
        Some(AgentTest { key, failure, admits: Arc::new(move |agent| affinity.admits(&occupied, agent)) })
    }
}

impl Cluster {
    /// Withdraws a job's requests if its running tasks now leave it other agents than they were made for.
    pub(super) fn review_affinity(&mut self, serial: u64) {
        let job = &self.jobs[serial];
        if job.spec.affinity.is_empty() || job.gang.is_some() {
            return;
        }
        let unreachable = self.unreachable_launches(serial);
        let live = job.live.iter().map(|&task| &**self.agents[self.tasks[task].agent].spec);
        let occupied = job.spec.affinity.occupied_by(live.chain(unreachable.iter().map(|launch| &*launch.agent)));
        let occupied = (occupied != Occupied::default()).then(|| Box::new(occupied));
        if occupied != job.occupied {
            self.jobs[serial].occupied = occupied;
            self.withdraw_requests(serial);
        }
    }

    /// The job of a request whose tasks are placed by a rule. Besides gangs, that is a preview, which asks for all of
    /// its tasks at once, and the first task of a job that is to be together, which should leave room for the rest.
    fn ruled_job(&self, id: RequestId) -> Option<&JobSpec> {
        let (spec, is_ruled) = match &self.requests[id].owner {
            Owner::Job(serial) => {
                let job = &self.jobs[*serial];
                (&job.spec.asked, job.gang.is_some() || (job.spec.affinity.together.is_some() && job.running() == 0))
            }
            Owner::Trial(spec) => (&**spec, true),
            Owner::Framework(_) => return None,
        };
        (is_ruled && !spec.affinity.is_empty()).then_some(spec)
    }

    /// Whether a task could be on `to` instead, as far as its job's other tasks go.
    pub(crate) fn may_move_beside_siblings(&self, id: TaskId, job: &SubmittedJob, to: &AgentSpec) -> bool {
        let siblings = self.jobs[job.serial].live.iter().filter(|&&other| other != id);
        let has_attributes =
            [&job.affinity.together, &job.affinity.apart].into_iter().all(|it| it.is_some() == value(to, it).is_some());
        let agents = siblings.map(|&task| &**self.agents[self.tasks[task].agent].spec);
        has_attributes && job.affinity.admits(&job.affinity.occupied_by(agents), to)
    }

    /// Whether a gang's members may be on these agents. Any that are unknown are for another check to refuse.
    pub(crate) fn keeps_rules(&self, id: RequestId, agents: impl Iterator<Item = AgentId>) -> bool {
        let Some(JobSpec { affinity, .. }) = self.ruled_job(id) else { return true };
        let (mut shared, mut taken) = (None, BTreeSet::new());
        agents.filter_map(|agent| Some(&**self.agents.get(agent)?.spec)).all(|agent| {
            let own = value(agent, &affinity.together);
            *shared.get_or_insert(own) == own && value(agent, &affinity.apart).is_none_or(|own| taken.insert(own))
        })
    }

    /// The rules of those of `requests` that are gangs, as properties.
    pub(crate) fn describe_affinities(&self, requests: &[RequestId], out: &mut Vec<Change>) {
        let mut properties = BTreeMap::new();
        let gangs = self.requests.select(requests).filter(|(_, request)| request.origin.gang);
        for (id, JobSpec { affinity, .. }) in gangs.filter_map(|(id, _)| Some((id, self.ruled_job(id)?))) {
            for (prefix, attribute) in AFFINITY_PROPERTIES.into_iter().zip([&affinity.together, &affinity.apart]) {
                let Some(attribute) = attribute else { continue };
                let rows =
                    properties.entry(format!("{prefix}{attribute}")).or_insert_with(Rows::of::<headers::Property>);
                rows.add(headers::Property { id: id.0, value: 1 }, std::iter::empty::<(AgentId, i64)>());
            }
        }
        let property = |(name, values)| Change::Properties(Property { subject: Subject::Request, name, values });
        out.extend(properties.into_iter().map(property));
    }

    pub(crate) fn gang_rule(&self, id: RequestId) -> Option<GangRule> {
        let spec = self.ruled_job(id)?;
        let JobSpec { affinity, demand, .. } = spec;
        let numbered = |attribute: &Option<String>| {
            let (mut numbers, mut by_agent) = (FxHashMap::default(), Vec::new());
            for (id, agent) in self.agents.iter() {
                by_agent.resize(by_agent.len().max(id.index() + 1), u32::MAX);
                by_agent[id.index()] = *numbers.entry(value(&agent.spec, attribute)).or_insert(id.0);
            }
            by_agent
        };
        let [together, apart] = [&affinity.together, &affinity.apart].map(|it| it.is_some().then(|| numbered(it)));
        let members = if demand.gang { demand.count } else { demand.count.min(spec.max_running()).min(MAX_TRIED) };
        Some(GangRule { request: id.0, members, together, apart })
    }
}
