//! Tasks that a reclaimer has run again on another agent.
//!
//! Nothing is killed until the placer has agreed to the other agent. A placer is asked only about requests, so for one
//! round the task has a stand-in there: a request with a full placeholder. Agreement marks the task as a victim.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use apportion_abi::{AgentId, Amounts, RequestId, TaskId};

use super::Task;
use crate::requests::{Origin, Owner};
use crate::{Breach, Cause, Cluster, JobSpec, RescindCause, Time};

/// How long a move that the placer has refused is not put to it again.
const REFUSAL_TIME: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(crate) struct Moves {
    /// By their stand-ins, the moves that wait for the placer's word.
    proposed: BTreeMap<RequestId, Move>,
    /// The victims that are being moved.
    pub(super) marked: BTreeSet<TaskId>,
    /// By launch id and agent, with when each refusal ends.
    refused: BTreeMap<(u64, AgentId), Time>,
}

#[derive(Debug)]
struct Move {
    task: TaskId,
    /// Tells the task from a later one with its id.
    launch: u64,
    to: AgentId,
    kill_at: Time,
    cause: Cause,
}

impl Task {
    pub(super) fn moving_to(&self) -> Option<&Arc<str>> {
        self.preemption.as_ref()?.moving_to.as_ref()
    }
}

impl Cluster {
    /// Checks that a task could run again on another agent, beside those that are being moved there already.
    pub(super) fn check_move(&self, id: TaskId, to: AgentId) -> Result<(), Breach> {
        let task = self.tasks.get(id).ok_or(Breach::UnknownVictim)?;
        let job = task.launch.job().map(|(job, _)| job).filter(|job| !job.no_requeue && !job.demand.gang);
        let job = job.filter(|job| job.command.volumes.is_empty() && !task.stray).ok_or(Breach::ImmovableTask)?;
        let agent = self.agents.get(to).filter(|agent| *agent.is_active && to != task.agent);
        let agent = agent.ok_or(Breach::NoRoomToMove)?;
        if !job.demand.constraints.iter().all(|it| it.admits(&agent.spec.hostname, &agent.spec.attributes)) {
            return Err(Breach::UnmatchedAgent);
        }
        if !self.may_move_beside_siblings(id, job, &agent.spec) {
            return Err(Breach::UnmatchedAgent);
        }
        let others = self.moves.marked.iter().filter(|&&other| other != id).map(|&other| &self.tasks[other]);
        let mut free = agent.free.clone();
        others.filter(|other| other.moving_to() == Some(&agent.spec.id)).chain([task]).try_for_each(|task| {
            let size: Amounts = task.bundle.iter().map(|lot| (lot.resource, lot.amount)).collect();
            let drawn = self.draw_for(self.accounts[task.account].role).size(&mut free, &Vec::from_iter(size.iter()));
            drawn.map(drop).map_err(|_| Breach::NoRoomToMove)
        })
    }

    pub(crate) fn propose_move(
        &mut self,
        task: TaskId,
        to: AgentId,
        kill_at: Time,
        cause: Cause,
    ) -> Result<(), Breach> {
        let is_doomed = self.tasks.get(task).is_some_and(|it| it.preemption.is_some() || it.kill.is_some());
        if is_doomed || self.moves.proposed.values().any(|it| it.task == task) {
            return Ok(());
        }
        self.check_move(task, to)?;
        self.check_preemption_rate(1 + self.moves.proposed.len())?;
        let (launch, account, origin) =
            (self.tasks[task].launch.clone(), self.tasks[task].account, *self.tasks[task].origin);
        self.moves.refused.retain(|_, until| *until > self.now);
        if self.moves.refused.contains_key(&(launch.id, to)) {
            return Err(Breach::RefusedMove);
        }
        let job = launch.job().map(|(job, _)| JobSpec::clone(job)).ok_or(Breach::ImmovableTask)?;
        let needs = self.needs_of(&job.demand).map_err(|_| Breach::ImmovableTask)?;
        let origin = Origin { serial: self.next_arrival(), ..origin };
        let stand_in = self.add_request(account, Owner::Trial(job.into()), 1, needs, origin);
        let held = self.hold(stand_in, to, true, self.now).map(|_| self.settle());
        if held.is_err() || self.requests[stand_in].full_placeholders() == 0 {
            self.cancel_request(stand_in, &RescindCause::Withdrawn);
            return Err(Breach::NoRoomToMove);
        }
        self.moves.proposed.insert(stand_in, Move { task, launch: launch.id, to, kill_at, cause });
        Ok(())
    }

    /// Takes the placer's word on a request. Returns how many tasks that marks, or `None` if it is no stand-in.
    pub(crate) fn decide_move(&mut self, stand_in: RequestId, is_agreed: bool) -> Option<usize> {
        let Move { task, launch, to, kill_at, cause } = self.moves.proposed.remove(&stand_in)?;
        self.cancel_request(stand_in, &RescindCause::Withdrawn);
        let is_there = self.tasks.get(task).is_some_and(|task| task.launch.id == launch);
        if !is_agreed {
            self.moves.refused.insert((launch, to), self.now + REFUSAL_TIME);
        } else if is_there && self.check_move(task, to).and_then(|()| self.check_preemption_rate(1)).is_ok() {
            self.mark_victim(task, kill_at.max(self.now), &cause, Some(to));
            return Some(1);
        }
        Some(0)
    }

    /// A stand-in that has lost its placeholder would look like a task that waits.
    #[inline]
    pub(crate) fn drop_lapsed_moves(&mut self) {
        let lapsed =
            self.moves.proposed.extract_if(.., |&stand_in, _| self.requests[stand_in].full_placeholders() == 0);
        Vec::from_iter(lapsed)
            .into_iter()
            .for_each(|(stand_in, _)| self.cancel_request(stand_in, &RescindCause::Withdrawn));
    }
}
