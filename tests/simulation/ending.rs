//! After the storm: the calm, in which the cluster must converge, and the teardown.

use std::collections::BTreeSet;
use std::time::Duration;

use apportion_core::{AgentInfo, AgentState, Cluster, Demand, JobChange, JobInfo, Quota, SubmittedJob};
use apportion_types::{Constraint, Quantity, Resources, Role};

use crate::counts::Seen;
use crate::network::Machine;
use crate::operator::job;
use crate::recount::Restraint;
use crate::stage::{Event, Faults};
use crate::wishes::{self, ROLES};
use crate::world::World;

/// Far longer than any task or timeout, however often that has doubled.
const PATIENCE: Duration = Duration::from_secs(6 * 60 * 60);
const MOST_EVENTS_AWAITED: u64 = 50_000;

impl World {
    pub(crate) fn calm_down(&mut self) {
        (self.stage.is_calm, self.stage.faults) = (true, Faults::default());
        self.swap_policies(None);
        for index in 0..self.frameworks.len() {
            self.frameworks[index].catch_up(&self.cluster, &mut self.stage);
            self.frameworks[index].calm_down(self.setup.serves_in_order(), &mut self.cluster);
            self.follow_up(Restraint::Everything);
        }
        for index in 0..self.machines.len() {
            _ = self.cluster.reactivate_agent(&self.machines[index].agent.spec.id);
            self.follow_up(Restraint::Everything);
        }
        self.await_silence();
        self.machines.iter().for_each(|machine| check_agreement(machine, self));
        self.complete_jobs();
    }

    /// Waits until every agent is connected, and neither messages nor operations are under way.
    fn await_silence(&mut self) {
        self.await_that("messages drain", |world| {
            let is_message = |event: &Event| matches!(event, Event::Machine(_, event) if event.is_message());
            let is_settled = |machine: &Machine| {
                machine.is_connected() && !machine.agent.has_pending_operations() && !machine.agent.is_sick()
            };
            world.machines.iter().all(is_settled) && !world.stage.upcoming().any(is_message)
        });
    }

    fn await_that(&mut self, what: &str, mut has_happened: impl FnMut(&mut Self) -> bool) {
        let (deadline, last_event) = (self.stage.now + PATIENCE, self.events() + MOST_EVENTS_AWAITED);
        while !has_happened(self) {
            let may_go_on = self.next_time().is_some_and(|time| time <= deadline) && self.events() < last_event;
            assert!(may_go_on, "it never happens that {what}; live jobs: {:#?}", live_jobs(&self.cluster));
            self.step();
        }
    }

    fn complete_jobs(&mut self) {
        // A guarantee may keep room from a job for ever, and rightly.
        self.change_quotas(|quota| Quota { limit: quota.limit.clone(), ..Quota::default() });
        let (fitting, others): (Vec<_>, Vec<_>) =
            live_jobs(&self.cluster).into_iter().partition(|it| !it.job.service && surely_fits(&it.job, &self.cluster));
        let is_awaited = |id: &str| fitting.iter().flat_map(|it| &it.job.after).any(|dependency| dependency.job == id);
        for it in others.iter().filter(|it| it.job.service || is_awaited(&it.job.id)) {
            self.kill_job(&it.job.id);
        }
        if self.setup.serves_in_order() {
            others.iter().for_each(|it| self.kill_job(&it.job.id));
        }
        for it in &fitting {
            _ = self.cluster.update_job(&it.job.id, JobChange { on_hold: Some(false), ..JobChange::default() });
            self.follow_up(Restraint::Everything);
        }
        if self.stage.dice.percent(40) {
            self.start_a_gang_in_a_stream();
        }
        for it in fitting {
            self.stage.counts.note(Seen::JobsAwaited);
            self.await_that(&format!("{} ends", it.job.id), |world| has_ended(&world.cluster, &it.job.id));
        }
    }

    /// Small tasks take whatever is freed, for as long as a gang that needs much of the cluster has not started.
    fn start_a_gang_in_a_stream(&mut self) {
        let demand =
            |role: Role, size: &str, count| Demand { role, size: size.parse().unwrap(), count, ..Demand::default() };
        let small = demand(Role::default(), "cpus:1", 4);
        let gang =
            Demand { gang: true, ..demand(wishes::role(&mut self.stage.dice), "cpus:2", self.machines.len() as u32) };
        // Under `fifo`, a stream that its limit stops would rightly hold the gang up.
        if !has_room_for(&gang, &self.cluster) || !has_room_for(&small, &self.cluster) {
            return;
        }
        let mut newest = String::new();
        let mut flow = |world: &mut Self| {
            if world.cluster.job(&newest).is_none_or(|it| it.waiting == 0) {
                newest = world.submit("stream", small.clone());
            }
        };
        let start = self.stage.now + Duration::from_secs(5);
        // In a calm this does nothing but move the clock.
        self.stage.at(start, Event::Whim);
        self.await_that("time passes", |world| {
            flow(world);
            world.stage.now >= start
        });
        let gang = self.submit("gang", gang);
        self.await_that("a gang starts among small tasks", |world| {
            flow(world);
            world.cluster.job(&gang).is_none_or(|it| it.waiting == 0)
        });
        self.stage.counts.note(Seen::GangsAwaitedInAStream);
    }

    fn submit(&mut self, name: &str, demand: Demand) -> String {
        let id = self.cluster.submit_job(job(name, demand)).unwrap().job.id.clone();
        self.follow_up(Restraint::Everything);
        id
    }

    fn kill_job(&mut self, id: &str) {
        // Killing one job may have ended another, and had it forgotten.
        _ = self.cluster.kill_job(id);
        self.follow_up(Restraint::Everything);
    }

    fn change_quotas(&mut self, change: impl Fn(&Quota) -> Quota) {
        // Children first, since a parent's guarantee must cover theirs.
        for (role, quota) in self.operator.quotas.clone().into_iter().rev().filter(|(_, it)| change(it) != *it) {
            self.operator.set_quota(&role, change(&quota), true, &mut self.cluster);
            self.follow_up(Restraint::Everything);
        }
    }

    pub(crate) fn tear_down(&mut self) {
        live_jobs(&self.cluster).iter().for_each(|it| self.kill_job(&it.job.id));
        for index in 0..self.frameworks.len() {
            self.frameworks[index].leave(&mut self.cluster);
            self.follow_up(Restraint::Everything);
        }
        self.change_quotas(|_| Quota::default());
        ROLES.iter().for_each(|role| self.cluster.set_weight(role, 1.0).unwrap());
        self.follow_up(Restraint::Everything);
        self.await_that("the last timer has gone", |world| world.next_time().is_none());

        // With the agents still there, so that their removal cannot sweep up what has leaked.
        for machine in &self.machines {
            check_agreement(machine, self);
            assert_eq!(machine.agent.remembered(), [""; 0], "{} waits for acknowledgements", machine.agent.spec.id);
        }
        assert!(
            self.cluster.view().agents().iter().all(|agent| agent.free == agent.total),
            "an agent is not wholly free"
        );
        let summary = self.cluster.view().summary();
        let left = [summary.frameworks, summary.offers, summary.live_tasks, summary.live_jobs];
        assert_eq!((left, summary.waiting_tasks), ([0; 4], 0), "{summary:?}");
        assert_eq!((self.cluster.view().operations().len(), self.cluster.view().placeholders().len()), (0, 0));

        self.machines.iter().for_each(|machine| self.cluster.remove_agent(&machine.agent.spec.id).unwrap());
        self.follow_up(Restraint::Everything);
        self.await_that("the last timer has gone", |world| world.next_time().is_none());
        assert_eq!(Vec::from_iter(self.cluster.view().roles().into_iter().map(|role| role.name)), []);
        assert!(self.cluster.view().summary().total.is_empty(), "resources have outlived their agents");
        self.disk.check_leftovers(&mut self.cluster);
    }
}

/// The master must have an agent's own total, and its live tasks.
fn check_agreement(machine: &Machine, world: &World) {
    let (agent, id) = (&machine.agent, &machine.agent.spec.id);
    let known = world.witness.tasks.values().map(|task| &task.launch).filter(|launch| launch.agent.id == *id);
    let known = BTreeSet::from_iter(known.map(|launch| (launch.id, &launch.task)));
    let mut running = BTreeSet::from_iter(agent.live_tasks().map(|launch| (launch.id, &launch.task)));
    // A task that was built on a failed operation leaves the books as it is killed, not once it has ended.
    running.retain(|task| known.contains(task) || !agent.is_killing(task.0));
    assert_eq!(known, running, "the master and {id} disagree about its live tasks");

    let info = world.cluster.view().agent(id).unwrap();
    assert_eq!(info.total.filtered(|it| !it.terms.revocable), agent.total, "the master and {id} disagree on its total");
    let revocable = |resources: &Resources| resources.filtered(|it| it.terms.revocable).quantities().get("cpus");
    // The total follows a lower estimate only at the next round.
    if !world.cluster.wants_round() {
        assert_eq!(revocable(&info.total), revocable(&agent.estimate).max(revocable(&info.used)), "revocable on {id}");
    }
}

fn live_jobs(cluster: &Cluster) -> Vec<JobInfo> {
    cluster.view().jobs().into_iter().filter(|job| !job.state.has_ended()).collect()
}

fn has_ended(cluster: &Cluster, job: &str) -> bool {
    cluster.job(job).is_none_or(|job| job.state.has_ended())
}

fn surely_fits(job: &SubmittedJob, cluster: &Cluster) -> bool {
    job.command.volumes.is_empty() && job.demand.revocable.is_empty() && has_room_for(&job.demand, cluster)
}

/// Whether it could start on unreserved resources and within its limits, if nothing else were running.
fn has_room_for(demand: &Demand, cluster: &Cluster) -> bool {
    let together = if demand.gang { i64::from(demand.count) } else { 1 };
    let amount = |quantity: Option<Quantity>| quantity.unwrap_or_default().thousandths();
    let seats = |agent: &AgentInfo| {
        let plain = agent.total.filtered(|entry| entry.terms == Default::default()).quantities();
        demand.size.iter().map(|(name, each)| amount(plain.get(name)) / each.thousandths()).min().unwrap()
    };
    let is_suitable = |agent: &&AgentInfo| {
        let admits = |it: &Constraint| it.admits(&agent.spec.hostname, &agent.spec.attributes);
        agent.state == AgentState::Active && demand.constraints.iter().all(admits)
    };
    let is_within_limit = |role: Role| {
        let role = cluster.view().role(&role);
        let needed = |name| amount(role.reserved.get(name)) + together * amount(demand.size.get(name));
        role.quota
            .limit
            .iter()
            .all(|(name, limit)| demand.size.get(name).is_none() || needed(name) <= limit.thousandths())
    };
    cluster.view().agents().iter().filter(is_suitable).map(seats).sum::<i64>() >= together
        && std::iter::successors(Some(demand.role.clone()), Role::parent).all(is_within_limit)
}
