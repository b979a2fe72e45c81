//! Trying a job out on a snapshot.

use std::collections::BTreeMap;
use std::sync::Arc;

use apportion_abi::reclaiming::Action;
use apportion_abi::wire::{self, Waiter};
use apportion_abi::{AccountId, AgentId, RequestId, ShapeId, Topics, Update};
use rustc_hash::FxHashMap;

use super::verdict::without_stop;
use super::words::counted;
use super::{Finding, ServingOrder};
use crate::frameworks::Frameworks;
use crate::requests::{Origin, Owner};
use crate::round::Decider;
use crate::{AgentSpec, Blocker, Cause, Cluster, Error, Grant, JobSpec, PolicyKind, Proposal, RescindCause, Time};

/// The cluster as it would be with another job.
#[derive(Debug)]
pub struct JobPreview {
    /// For policies that know nothing yet.
    pub snapshot: Vec<Update>,
    pub now: Time,
    spec: JobSpec,
    /// The job's ids and the agents, as in the snapshot. The cluster may give the ids to others meanwhile.
    request: RequestId,
    account: AccountId,
    shape: ShapeId,
    agents: FxHashMap<AgentId, Arc<AgentSpec>>,
    last_request: u64,
}

/// What the first round would do with a job.
#[derive(Debug, Clone)]
pub struct DryRun {
    /// By host name.
    pub landings: Vec<Landing>,
    /// How many tasks would have to wait.
    pub waiting: u32,
    /// Why they would.
    pub findings: Vec<Finding>,
}

#[derive(Debug, Clone)]
pub struct Landing {
    pub agent: Arc<AgentSpec>,
    pub tasks: u32,
}

impl Cluster {
    /// Refuses what [`Cluster::submit_job`] would, and changes nothing.
    pub fn preview_job(&mut self, spec: JobSpec, topics: Topics) -> Result<JobPreview, Error> {
        self.with_trial(&spec, |cluster, request| JobPreview {
            snapshot: cluster.snapshot(topics),
            now: cluster.now,
            spec: spec.clone(),
            request,
            account: cluster.requests[request].account,
            shape: cluster.requests[request].shape,
            agents: cluster.agents.iter().map(|(id, agent)| (id, agent.spec.clone())).collect(),
            last_request: cluster.serials.request,
        })
    }

    /// Reads the policies' answer to a preview, and changes nothing.
    pub fn previewed_job(
        &mut self,
        preview: &JobPreview,
        proposal: &Proposal,
        order: &ServingOrder,
    ) -> Result<DryRun, Error> {
        let (spec, _) = self.admit_job(preview.spec.clone())?;
        self.check_dependencies(&spec)?;
        let (blocker, max_running) = (self.blocker_at_start(&spec, true), spec.max_running());
        let landings = if blocker.is_some() { Vec::new() } else { preview.landings(proposal) };
        let waiting = preview.spec.demand.count - landings.iter().map(|it| it.tasks).sum::<u32>();
        if waiting == 0 {
            return Ok(DryRun { landings, waiting, findings: Vec::new() });
        }
        let is_at_max = spec.demand.count - waiting == max_running;
        if let Some(blocker) = blocker.or(is_at_max.then_some(Blocker::MaxRunning(max_running))) {
            return Ok(DryRun { landings, waiting, findings: vec![self.view().blocker_finding(&blocker)] });
        }
        let verdict = self.previewed_verdict(preview, proposal);
        let opening = match &verdict {
            Some((cause, by)) => {
                let text = format!("The {} {} would say: {}.", by.kind, by.name, without_stop(cause));
                Finding { policy: Some(by.clone()), ..self.view().cause_finding(cause, text) }
            }
            None => Finding::new("no_reason", "The policies would give no reason in the first round."),
        };
        let cause = verdict.as_ref().map(|(cause, _)| cause);
        let (opening, mut facts) = self.with_trial(&preview.spec, |cluster, id| {
            (cluster.view().without_vain_advice(opening, id), cluster.view().facts_of_request(id, cause, order))
        })?;
        // The books do not have the tasks that would start, so the room may be what those would take.
        for room in facts.iter_mut().filter(|it| it.code == "agents_with_room" && !landings.is_empty()) {
            room.text.push_str(" That is before any of its tasks has started.");
        }
        let findings = [opening].into_iter().chain(preview.next_steps(proposal)).chain(facts).collect();
        Ok(DryRun { landings, waiting, findings })
    }

    /// The most specific reason counts, and of two such the later, as at a commit.
    fn previewed_verdict(&self, preview: &JobPreview, proposal: &Proposal) -> Option<(Cause, Decider)> {
        let closeness = |about: &Waiter| match *about {
            Waiter::Request(id) => (id == preview.request.0).then_some(4),
            Waiter::Line(line) => (line == (preview.account.0, preview.shape.0)).then_some(3),
            Waiter::Shape(id) => (id == preview.shape.0).then_some(2),
            Waiter::Account(id) => (id == preview.account.0).then_some(1),
            Waiter::Everyone => Some(0),
        };
        let is_as_it_was = |id: u32| {
            id != preview.request.0
                && self.requests.get(id.into()).is_some_and(|it| it.origin.serial <= preview.last_request)
        };
        let reasons = proposal.reasons.iter().filter_map(|(kind, reason)| {
            let is_taken_back = matches!(&reason.cause, wire::Cause::Other(text) if text.is_empty());
            let closeness = closeness(&reason.about).filter(|_| *kind != PolicyKind::Reclaimer && !is_taken_back)?;
            if matches!(reason.cause, wire::Cause::Behind(first) if !is_as_it_was(first)) {
                return None;
            }
            Some((closeness, self.look_up(reason.cause.clone())?, *kind))
        });
        reasons.max_by_key(|it| it.0).map(|(_, cause, kind)| (cause, self.deciders.of(kind)))
    }

    /// Has the job's demand in the books for the length of `look`. No job is made, so no id is used up.
    fn with_trial<T>(&mut self, spec: &JobSpec, look: impl FnOnce(&Self, RequestId) -> T) -> Result<T, Error> {
        let (spec, needs) = self.admit_job(spec.clone())?;
        let account = self.ensure_account(Frameworks::JOBS, &spec.demand.role);
        let (count, estimate) = (spec.demand.count.min(spec.max_running()), spec.estimate().unwrap_or_default());
        let origin =
            Origin { serial: self.next_arrival(), priority: spec.demand.priority, estimate, gang: spec.demand.gang };
        let request = self.add_request(account, Owner::Trial(spec.into()), count, needs, origin);
        let seen = look(self, request);
        self.cancel_request(request, &RescindCause::Withdrawn);
        Ok(seen)
    }
}

impl JobPreview {
    fn landings(&self, proposal: &Proposal) -> Vec<Landing> {
        let placed = proposal.grants().iter().filter_map(|grant| match grant {
            Grant::Shaped { request, agent, .. } if *request == self.request => self.agents.get(agent),
            _ => None,
        });
        let demand = &self.spec.demand;
        if demand.gang && placed.clone().count() < demand.count as usize {
            return Vec::new();
        }
        let mut landings = BTreeMap::new();
        for agent in placed.take(demand.count.min(self.spec.max_running()) as usize) {
            let landing = || Landing { agent: agent.clone(), tasks: 0 };
            landings.entry((&agent.hostname, &agent.id)).or_insert_with(landing).tasks += 1;
        }
        landings.into_values().collect()
    }

    /// What the policies would do for the tasks that they do not place.
    fn next_steps(&self, proposal: &Proposal) -> impl Iterator<Item = Finding> + use<> {
        let is_hold = |grant: &&Grant| matches!(grant, Grant::Hold { request, .. } if *request == self.request);
        let holds = proposal.grants().iter().filter(is_hold).count();
        let victims = proposal.actions().iter().map(|action| match action {
            Action::Preempt(it) if it.request == self.request.0 => it.victims.len(),
            _ => 0,
        });
        let steps = [
            ("gathering", holds, "The allocator would start to gather room for"),
            ("preempting", victims.sum(), "To make room, the reclaimer would ask to preempt"),
        ];
        let steps = steps.into_iter().filter(|step| step.1 > 0);
        steps.map(|(code, tasks, what)| Finding::new(code, format!("{what} {}.", counted(tasks, "task"))))
    }
}
