//! What the master's effects have told of offers and tasks. Each must make sense after those before it.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::take;
use std::sync::Arc;

use apportion_core::{Cause, Demand, Effect, Launch, OfferEvent, OfferInfo, OperationInfo, RescindCause, TaskInfo};
use apportion_types::{JobState, Operation, OperationState, TaskReason, TaskState};

use crate::attempts::Gangs;
use crate::counts::{Counts, Seen};
use crate::courses::Courses;

pub(crate) struct LiveTask {
    pub(crate) launch: Arc<Launch>,
    pub(crate) state: TaskState,
    pub(crate) is_victim: bool,
}

/// A framework's id and a request's.
type RequestKey = (Arc<str>, Arc<str>);

#[derive(Default)]
pub(crate) struct Witness {
    pub(crate) offers: BTreeMap<String, OfferInfo>,
    /// By launch id and agent.
    pub(crate) tasks: BTreeMap<(u64, Arc<str>), LiveTask>,
    /// The sizes of the frameworks' gangs of which nothing has been launched.
    unstarted_gangs: BTreeMap<RequestKey, u32>,
    job_gangs: Gangs,
    courses: Courses,
    /// In the present event.
    accepted_requests: Vec<RequestKey>,
    digest: DefaultHasher,
}

impl Witness {
    pub(crate) fn digest(&self) -> u64 {
        self.digest.finish()
    }

    pub(crate) fn lose_master(&mut self) {
        self.job_gangs.lose_master();
        self.courses.lose_master();
        let Self { digest, job_gangs, courses, .. } = take(self);
        *self = Self { digest, job_gangs, courses, ..Self::default() };
    }

    pub(crate) fn note_request(&mut self, framework: &Arc<str>, request: &str, demand: &Demand) {
        if demand.gang {
            self.unstarted_gangs.insert((framework.clone(), request.into()), demand.count);
        }
    }

    pub(crate) fn note_offer(&mut self, offer: &OfferInfo, counts: &mut Counts) {
        counts.note(Seen::Offers);
        (&offer.id, &offer.framework, &offer.agent.id, offer.made_at).hash(&mut self.digest);
        offer.resources.iter().for_each(|entry| entry.value.quantity().hash(&mut self.digest));
        assert!(self.offers.insert(offer.id.clone(), offer.clone()).is_none(), "{} was made twice", offer.id);
    }

    fn end_offer(&mut self, id: &str) -> OfferInfo {
        self.offers.remove(id).unwrap_or_else(|| panic!("{id} has ended before it was made, or twice"))
    }

    pub(crate) fn note(&mut self, effect: &Effect, counts: &mut Counts) {
        match effect {
            Effect::Rescinded { offer, cause } => {
                let made = self.end_offer(&offer.id);
                assert_eq!(made.resources, offer.resources, "{} has changed since it was made", offer.id);
                kind_of_rescind(cause).into_iter().for_each(|seen| counts.note(seen));
            }
            Effect::Answered { offer, event } => {
                let OfferInfo { framework, request, .. } = self.end_offer(offer);
                let accepted = request.filter(|_| matches!(event, OfferEvent::Accepted(_)));
                self.accepted_requests.extend(accepted.map(|request| (framework, request)));
            }
            Effect::Launch(_) => {
                for request in take(&mut self.accepted_requests) {
                    counts.note_if(self.unstarted_gangs.remove(&request).is_some(), Seen::FrameworkGangs);
                }
            }
            Effect::Kill { launch, .. } => self.job_gangs.note_kill(launch),
            Effect::TaskChanged(task) => self.note_task(task, counts),
            Effect::OperationEnded(operation) => count_operation(operation, counts),
            Effect::JobChanged(job) => {
                self.courses.note_job(job, counts);
                counts.note_if(job.state == JobState::Completed, Seen::CompletedJobs);
                counts
                    .note_if(job.state == JobState::Failed && job.job.demand.gang && job.killed > 0, Seen::FailedGangs);
                let counted = job.waiting + job.live + job.finished + job.failed;
                let is_whole = counted == job.job.demand.count || job.state == JobState::Killed || job.job.service;
                assert!(is_whole, "the tasks of a job do not add up: {job:?}");
            }
            Effect::UnknownOffers { .. } => counts.note(Seen::LateAnswers),
            Effect::FrameworkRemoved { .. } => counts.note(Seen::RemovedFrameworks),
            _ => {}
        }
    }

    fn note_task(&mut self, task: &TaskInfo, counts: &mut Counts) {
        let launch = &task.launch;
        (&launch.task, &launch.agent.id, launch.at, task.state, task.ended_at).hash(&mut self.digest);
        let key = (launch.id, launch.agent.id.clone());
        self.job_gangs.note_task(task);
        self.courses.note_task(task, self.tasks.values().map(|task| &*task.launch), counts);
        if task.ended_at.is_some() || task.state == TaskState::Unreachable {
            let is_lost = launch.job().is_some() && task.state == TaskState::Lost;
            counts.note_if(launch.job().is_some() && task.state == TaskState::Unreachable, Seen::UnreachableJobTasks);
            counts.note_if(is_lost, if task.requeued { Seen::RequeuesAfterCrashes } else { Seen::LostJobTasks });
            counts.note_if(task.reason == Some(TaskReason::Preempted), Seen::Preemptions);
            counts.note_if(task.reason == Some(TaskReason::AgentDraining), Seen::DrainedTasks);
            self.tasks.remove(&key);
            return;
        }
        let live = self.tasks.entry(key).or_insert_with(|| {
            count_launch(launch, counts);
            LiveTask { launch: launch.clone(), state: task.state, is_victim: false }
        });
        (live.launch, live.state) = (launch.clone(), task.state);
        match task.reason {
            // A victim that is being killed already may have lost its mark, with its master or while it was unreachable.
            Some(TaskReason::Preempted) if task.state == TaskState::Killing || !task.is_victim => {}
            Some(TaskReason::Preempted) => counts.note_if(!std::mem::replace(&mut live.is_victim, true), Seen::Victims),
            Some(TaskReason::Spared) => assert!(take(&mut live.is_victim), "{} was spared, but no victim", launch.task),
            Some(TaskReason::AgentReturned) => counts.note(Seen::ReturnedTasks),
            _ => {}
        }
    }

    /// A framework's gang has all of its offers or none until it launches.
    pub(crate) fn check_gangs(&mut self, counts: &mut Counts) {
        self.accepted_requests.clear();
        self.job_gangs.check(self.tasks.values().map(|task| &*task.launch), counts);
        let requests = || self.offers.values().filter_map(|it| Some((it.framework.clone(), it.request.clone()?)));
        for (request, &size) in requests().filter_map(|request| self.unstarted_gangs.get_key_value(&request)) {
            let offered = requests().filter(|other| other == request).count();
            assert_eq!(offered, size as usize, "only a part of the gang {request:?} is on offer");
        }
    }
}

fn kind_of_rescind(cause: &RescindCause) -> Option<Seen> {
    Some(match cause {
        RescindCause::TimedOut => Seen::ExpiredOffers,
        RescindCause::ResourcesChanged => Seen::ChangedResourceRescinds,
        RescindCause::Operation => Seen::OperatorRescinds,
        RescindCause::GangBroken => Seen::BrokenGangRescinds,
        RescindCause::Reclaimed { cause: Cause::Limit { .. }, .. } => Seen::LimitRescinds,
        RescindCause::Reclaimed { cause: Cause::Guarantee { .. }, .. } => Seen::GuaranteeRescinds,
        RescindCause::Reclaimed { cause: Cause::Idle(_), .. } => Seen::IdleRescinds,
        _ => return None,
    })
}

fn count_launch(launch: &Launch, counts: &mut Counts) {
    counts.note(Seen::Launches);
    counts.note_if(!launch.gpus.is_empty(), Seen::GpuLaunches);
    counts.note_if(launch.resources.iter().any(|entry| entry.terms.revocable), Seen::RevocableLaunches);
    counts.note_if(launch.resources.iter().any(|entry| entry.terms.volume.is_some()), Seen::VolumeLaunches);
}

fn count_operation(operation: &OperationInfo, counts: &mut Counts) {
    counts.note_if(operation.is_orphan, Seen::Orphans);
    counts.note(match (operation.status.state, &operation.apply.operation) {
        (OperationState::Finished, Operation::Reserve(_)) => Seen::Reservations,
        (OperationState::Finished, Operation::CreateVolume(_)) => Seen::Volumes,
        (OperationState::Finished, Operation::CreateDisk(..)) => Seen::Disks,
        (OperationState::Failed, _) => Seen::FailedOperations,
        (OperationState::Dropped, _) => Seen::DroppedOperations,
        _ => return,
    });
}
