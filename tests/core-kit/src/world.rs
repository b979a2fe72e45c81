//! A cluster whose proposals the test makes by hand.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use apportion_abi::Topics;
use apportion_abi::reclaiming::{Action, Preemption, Rescind};
use apportion_abi::wire::{self, Placement, Rows};
use apportion_core::{
    Cluster, Config, Effect, Launch, Outcome, Proposal, RestoreError, RoleSettings, TaskStatus, Time, Wanted,
};
use apportion_types::{Resources, Role, TaskState};

use crate::picture::Picture;
use crate::{Audited, NOTHING, accept, agent, framework, millis, status, task};

/// A cluster with hand-made proposals. At each round, the changes sent so far must add up to a fresh snapshot.
pub struct World {
    pub cluster: Audited,
    picture: Picture,
    records: Records,
}

type Records = BTreeMap<String, Vec<u8>>;

/// A round that has begun. Its methods take names and propose ids.
pub struct Round {
    pub picture: Picture,
    pub proposal: Proposal,
}

impl Deref for World {
    type Target = Audited;

    fn deref(&self) -> &Audited {
        &self.cluster
    }
}

impl DerefMut for World {
    fn deref_mut(&mut self) -> &mut Audited {
        &mut self.cluster
    }
}

impl World {
    fn around(mut cluster: Audited, records: Records) -> Self {
        cluster.name_policies(["drf", "pack", "limits"]);
        cluster.take_effects();
        Self { cluster, picture: Picture::default(), records }
    }

    pub fn wait(&mut self, duration: Duration) -> &mut Self {
        self.cluster.pass(duration);
        self
    }

    pub fn empty(config: Config) -> Self {
        Self::around(Audited::new(config), Records::new())
    }

    /// An empty cluster that can be restarted.
    pub fn saved(config: Config) -> Self {
        Self::around(
            Audited(Cluster::restore(config, BTreeMap::new(), Time::default(), []).unwrap(), Vec::new()),
            Records::new(),
        )
    }

    pub fn save(&mut self) -> &Records {
        for (key, value) in self.cluster.take_writes() {
            self.records.remove(&key);
            self.records.extend(value.map(|value| (key, value)));
        }
        &self.records
    }

    /// The next master, with the default config.
    pub fn restart(&mut self) -> Self {
        self.restart_with(BTreeMap::new()).unwrap()
    }

    /// The next master, on records that `change` has edited.
    pub fn restart_edited(&mut self, change: impl FnOnce(&mut Records)) -> Self {
        self.save();
        change(&mut self.records);
        self.restart()
    }

    pub fn restart_with(&mut self, roles: BTreeMap<Role, RoleSettings>) -> Result<Self, RestoreError> {
        let (records, now) = (self.save().clone(), self.now() + millis(1));
        let config = Config { instance: now.as_millis().to_string(), ..Config::default() };
        let cluster = Cluster::restore(config, roles, now, records.iter().map(|(key, it)| (key.as_str(), &it[..])))?;
        Ok(Self::around(Audited(cluster, Vec::new()), records))
    }

    /// An agent `a` with these resources, and a framework `f` in the role `eng/web`.
    pub fn new(resources: &str) -> Self {
        Self::configured(Config::default(), resources)
    }

    pub fn configured(config: Config, resources: &str) -> Self {
        let mut world = Self::empty(config);
        world.register_agent(agent("a", resources)).unwrap();
        world.subscribe(framework("f", &["eng/web"])).unwrap();
        world
    }

    /// Its placer agrees to whatever is ready to start.
    pub fn begin(&mut self) -> Round {
        let input = self.begin_round(Wanted { changes: Some(Topics::all()), snapshot: Some(Topics::all()) });
        let mut picture = Picture::default();
        picture.apply(input.snapshot.unwrap());
        self.picture.apply(input.changes);
        assert_eq!(self.picture, picture, "the changes do not add up to the snapshot");
        let mut proposal = Proposal::default();
        input.ready.into_iter().flat_map(|ready| ready.starts).for_each(|start| proposal.start(start));
        Round { picture, proposal }
    }

    pub fn round(&mut self, propose: impl FnOnce(&mut Round)) -> Outcome {
        let mut round = self.begin();
        propose(&mut round);
        self.commit(round.proposal)
    }

    /// Commits a round that must be rejected whole and leave no trace, and returns the complaint.
    #[track_caller]
    pub fn reject(&mut self, round: Round) -> String {
        self.take_effects();
        let before = self.books();
        let outcome = self.commit(round.proposal);
        assert_eq!((outcome.granted, outcome.rescinded), (0, 0));
        assert_eq!(self.books(), before);
        assert_eq!(self.events(), NOTHING);
        outcome.first_rejection.expect("nothing was proposed").to_string()
    }

    #[track_caller]
    pub fn rejected(&mut self, propose: impl FnOnce(&mut Round)) -> String {
        let mut round = self.begin();
        propose(&mut round);
        self.reject(round)
    }

    /// Runs a round that must be taken whole, and returns the ids of its offers. Its effects are dropped.
    #[track_caller]
    pub fn granted(&mut self, propose: impl FnOnce(&mut Round)) -> Vec<String> {
        let earlier = self.view().offers().len();
        assert_eq!(self.round(propose).first_rejection, None);
        self.take_effects();
        self.view().offers().into_iter().skip(earlier).map(|offer| offer.id).collect()
    }

    /// Offers these resources of `a` to `f`.
    #[track_caller]
    pub fn make_offer(&mut self, resources: &str) -> String {
        self.granted(|round| round.offer("f", "a", resources)).remove(0)
    }

    /// Offers all that is free on `a` to `f`.
    #[track_caller]
    pub fn offer_all(&mut self) -> String {
        self.granted(|round| round.offer_all("f", "a")).remove(0)
    }

    /// Has `f` launch a task on `a`. The effects are dropped.
    #[track_caller]
    pub fn start(&mut self, id: &str, resources: &str) -> Arc<Launch> {
        let offer = self.make_offer(resources);
        self.accept("f", accept(&offer, [task(id, resources)])).unwrap();
        self.launches().remove(0)
    }

    pub fn report(&mut self, launch: &Launch, sequence: u64, state: TaskState) {
        self.update_task(status(launch, sequence, state)).unwrap();
    }

    /// The launches among the effects since the last look.
    pub fn launches(&mut self) -> Vec<Arc<Launch>> {
        let launch = |effect| if let Effect::Launch(launch) = effect { Some(launch) } else { None };
        self.take_effects().into_iter().filter_map(launch).collect()
    }

    /// Has a round place all that jobs are asking for on this agent, and returns the launches.
    pub fn place_all(&mut self, agent: &str) -> Vec<Arc<Launch>> {
        self.round(|round| {
            for request in round.requests() {
                (0..round.picture.waiting(request)).for_each(|_| round.place_ids(request, round.agent(agent), 0));
            }
        });
        self.launches()
    }

    /// The messages to agents and frameworks since the last look.
    pub fn events(&mut self) -> Vec<String> {
        let describe = |effect| match effect {
            Effect::Offered(keys) => Some(format!("offer {}", keys.len())),
            Effect::Rescinded { offer, cause } => Some(format!("rescind {}: {cause}", offer.resources)),
            Effect::Status(TaskStatus { task, state, message, .. }) if message.is_empty() => {
                Some(format!("{task} {state}"))
            }
            Effect::Status(TaskStatus { task, state, message, .. }) => Some(format!("{task} {state}: {message}")),
            Effect::AgentLost { agent, .. } => Some(format!("lost {agent}")),
            Effect::FrameworkRemoved { framework } => Some(format!("removed {framework}")),
            Effect::Launch(launch) => Some(format!("launch {} with {}", launch.task, launch.resources)),
            Effect::Kill { launch, .. } => Some(format!("kill {}", launch.task)),
            Effect::TimeLimit { launch, limit } => Some(format!("limit {} to {limit:?}", launch.task)),
            Effect::Acknowledge { task, sequence, .. } => Some(format!("acknowledge {task} {sequence}")),
            Effect::Apply { apply, .. } => Some(format!("apply {}: {}", apply.number, apply.operation)),
            Effect::AcknowledgeOperation { number, .. } => Some(format!("acknowledge operation {number}")),
            Effect::OperationStatus(it) => {
                Some(format!("{} {}: {}", it.id, it.state, it.message).trim_end_matches(": ").to_owned())
            }
            _ => None,
        };
        self.take_effects().into_iter().filter_map(describe).collect()
    }

    /// What is free on `a`.
    pub fn free(&self) -> String {
        self.view().agents()[0].free.to_string()
    }

    pub fn role_names(&self) -> Vec<String> {
        self.view().roles().iter().map(|role| role.name.to_string()).collect()
    }
}

impl Round {
    pub fn agent(&self, name: &str) -> u32 {
        self.picture.agents.values().find(|agent| agent.hostname == name).unwrap().id
    }

    /// The account of `framework`, or of `framework@role` if it has several.
    pub fn account(&self, name: &str) -> u32 {
        let mut accounts = self.picture.accounts.values();
        let in_full = |framework, role| format!("{framework}@{}", self.picture.roles[role].name);
        accounts.find(|it| it.framework == name || in_full(&it.framework, &it.role) == name).unwrap().id
    }

    pub fn pool(&self, resource: &str, reserved_for: Option<&str>) -> u32 {
        let Picture { pools, resources, roles, .. } = &self.picture;
        let owner = |role: Option<u32>| role.map(|role| roles[&role].name.as_str());
        let mut pools = pools.values();
        pools
            .find(|it| !it.named && resources[&it.resource].name == resource && owner(it.reserved_for) == reserved_for)
            .unwrap()
            .id
    }

    /// The requests, oldest first.
    pub fn requests(&self) -> Vec<u32> {
        let by_age: BTreeMap<_, _> = self.picture.requests.values().map(|it| (it.serial, it.id)).collect();
        by_age.into_values().collect()
    }

    /// The request that has waited longest.
    pub fn request(&self) -> u32 {
        self.requests()[0]
    }

    pub fn offer(&mut self, framework: &str, agent: &str, resources: &str) {
        let resources: Resources = resources.parse().unwrap();
        let lots = resources.iter().map(|entry| {
            (self.pool(&entry.name, entry.reserved_for().map(Role::as_str)), entry.value.quantity().thousandths())
        });
        self.offer_ids(self.account(framework).into(), self.agent(agent).into(), &lots.collect::<Vec<_>>());
    }

    pub fn offer_ids(&mut self, account: i64, agent: i64, lots: &[(u32, i64)]) {
        let mut rows = Rows::new(2);
        rows.push([account, agent], lots.iter().copied());
        self.proposal.offer(&rows);
    }

    /// Offers all that is free on an agent.
    pub fn offer_all(&mut self, framework: &str, agent: &str) {
        let agent = self.agent(agent);
        self.offer_ids(self.account(framework).into(), agent.into(), &self.picture.free(agent));
    }

    pub fn rescind(&mut self, offer: u32, cause: wire::Cause) {
        self.proposal.reclaim(Action::Rescind(Rescind { offer, cause, refuse_for: 0 }));
    }

    /// Gives the oldest request a placeholder on each of these agents.
    pub fn hold(&mut self, agents: &[&str]) {
        agents.iter().for_each(|agent| self.proposal.hold(self.request().into(), self.agent(agent).into()));
    }

    /// Makes room for the oldest request, by killing these tasks at this second.
    pub fn preempt(&mut self, agent: &str, victims: &[u32], at: i64) {
        self.preempt_for(self.request(), agent, victims, at);
    }

    pub fn preempt_for(&mut self, request: u32, agent: &str, victims: &[u32], at: i64) {
        let (agent, victims) = (self.agent(agent), victims.to_vec());
        let cause = wire::Cause::Other("room is needed".into());
        self.proposal.reclaim(Action::Preempt(Preemption { request, agent, victims, kill_at: at * 1000, cause }));
    }

    /// Places a task of the oldest request on each of these agents.
    pub fn place(&mut self, agents: &[&str]) {
        agents.iter().for_each(|agent| self.place_ids(self.request(), self.agent(agent), 0));
    }

    pub fn place_ids(&mut self, request: u32, agent: u32, devices: u64) {
        self.proposal.place(request.into(), Placement { agent, devices });
    }
}
