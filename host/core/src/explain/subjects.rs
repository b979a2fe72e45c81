//! What there is to say about each kind of subject.

use apportion_abi::{AccountId, RequestId, RoleId};
use apportion_types::{JobState, TaskReason, TaskState};
use rustc_hash::FxHashSet;

use super::verdict::without_stop;
use super::words::counted;
use super::{Finding, MAX_LISTED, ServingOrder};
use crate::frameworks::{FrameworkId, Presence};
use crate::jobs::Stage;
use crate::requests::Owner;
use crate::{Blocker, Cause, JOBS_FRAMEWORK, JobInfo, OfferEvent, OfferHistory, TaskInfo, View};

impl View<'_> {
    pub(super) fn explain_job(&self, info: &JobInfo, order: &ServingOrder) -> Vec<Finding> {
        let (id, tasks) = (&info.job.id, counted(info.job.demand.count as usize, "task"));
        let mut findings = match (self.jobs[info.job.serial].requests().next(), &info.waiting_for, info.ended_at) {
            (Some(request), ..) => self.explain_request(request, order),
            (_, Some(Cause::Blocked(blocker @ Blocker::OnHold)), _) => {
                vec![self.blocker_finding(blocker).remedy("Release it.").command(&["release", id])]
            }
            (_, Some(Cause::Blocked(blocker)), _) => vec![self.blocker_finding(blocker)],
            (.., Some(at)) => {
                let text = format!("It ended {} ago, with {} of {tasks} finished.", self.time_since(at), info.finished);
                let finding = Finding::new("ended", text);
                let may_retry = info.state == JobState::Failed && info.job.command.terminal.is_none();
                vec![if may_retry {
                    finding.remedy("Run what has failed again.").command(&["retry", id])
                } else {
                    finding
                }]
            }
            (.., None) if let (Some(image), None) = (&info.job.command.image, &info.job.image_digest) => {
                vec![Finding::new("pulling_image", format!("It is pulling the image {image}."))]
            }
            (.., None) => {
                let live = counted(info.live as usize, "live task");
                vec![Finding::new("running", format!("It has {live}, and none is waiting."))]
            }
        };
        findings.extend(info.end_reason.iter().map(|why| Finding::new("given_up", format!("It was given up: {why}."))));
        if matches!(info.state, JobState::Completing | JobState::Completed) {
            return findings;
        }
        findings.extend(self.stopped_indices(info));
        let is_own = |task: &&TaskInfo| task.launch.job().is_some_and(|(job, _)| job.serial == info.job.serial);
        let mut unfinished = self.tasks.ended().iter().filter(is_own).filter(|it| it.state != TaskState::Finished);
        // The other members of a gang were only stopped because of the one that failed.
        let culprit = info.first_failure.as_ref().filter(|_| info.job.demand.gang);
        let unfinished = unfinished.rfind(|task| culprit.is_none_or(|culprit| culprit.task == task.launch.task));
        let unreachable = self.jobs[info.job.serial].unreachable.first().and_then(|id| self.task(JOBS_FRAMEWORK, id));
        let about = |task: &TaskInfo| Finding {
            about: Some(format!("task {}", task.launch.task)),
            ..self.ending_finding(task)
        };
        findings.extend(unfinished.into_iter().chain(&unreachable).map(about));
        findings
    }

    /// The job remembers these for as long as it is kept, though the history may have dropped their tasks.
    fn stopped_indices(&self, JobInfo { job, .. }: &JobInfo) -> Option<Finding> {
        const MAX_LISTED: usize = 50;
        let mut stopped = self.jobs[job.serial].reruns.at(Stage::Stopped).map(|position| job.index_at(position));
        let listed = Vec::from_iter(stopped.by_ref().take(MAX_LISTED).map(|index| index.to_string())).join(", ");
        let more = Some(stopped.count()).filter(|&count| count > 0).map(|count| format!(" and {count} more"));
        let text = format!("These indices did not finish: {listed}{}.", more.unwrap_or_default());
        (!listed.is_empty() && job.demand.count > 1 && !job.service).then(|| Finding::new("unfinished_indices", text))
    }

    pub(super) fn explain_task(&self, info: &TaskInfo) -> Vec<Finding> {
        let framework = self.frameworks.find(&info.launch.framework).map(|id| &self.frameworks[id]);
        let Some(task) = framework.and_then(|it| it.tasks.get(&info.launch.task)).map(|&id| &self.tasks[id]) else {
            return vec![self.ending_finding(info)];
        };
        let (host, ago) = (&info.launch.agent.hostname, self.time_since(info.launch.at));
        let text = format!("It was launched on {host} {ago} ago, and is {}.", info.state);
        let mut findings = vec![Finding::new("running", text)];
        if task.kill.is_some() {
            let text = format!("Its agent has been told to kill it{}.", after_colon(&info.message));
            findings.push(Finding::new("being_killed", text));
        } else if let Some(preemption) = &*task.preemption {
            let text = format!("It will be killed in {}, {}.", self.time_until(preemption.kill_at), info.message);
            findings.push(Finding::new("being_preempted", text));
        }
        findings.extend(self.agents[task.agent].details.away_until.map(|until| {
            let left = self.time_until(until);
            Finding::new("agents_away", format!("Its agent is not connected, and counts as unreachable in {left}."))
        }));
        findings
    }

    fn ending_finding(&self, task: &TaskInfo) -> Finding {
        let (host, ago) = (&task.launch.agent.hostname, self.time_since(task.ended_at.unwrap_or(self.now)));
        if task.state == TaskState::Unreachable {
            let mut text = format!("Its agent {host} is unreachable. It may still be running, but counts for nothing.");
            let lost_at = self.absentees.deadline(&task.launch.agent.id).filter(|_| task.launch.job().is_some());
            text.extend(lost_at.map(|at| format!(" Its job waits for it for {} more.", self.time_until(at))));
            return Finding::new("agents_unreachable", text).remedy("Bring the agent back, or mark it gone.");
        }
        let code = task.exit_code.map(|code| format!(", with exit code {code}")).unwrap_or_default();
        let text = format!("It ended as {} on {host} {ago} ago{code}{}.", task.state, after_colon(&task.message));
        let finding = Finding::new("task_ended", text);
        if task.state == TaskState::TimedOut {
            return finding.remedy("Give it a longer time limit.");
        } else if task.state != TaskState::Failed || task.reason == Some(TaskReason::ImageUnavailable) {
            return finding;
        }
        let framework = format!("--framework={}", task.launch.framework);
        finding.remedy("Read its output.").command_on(&["logs", &framework], &task.launch.task)
    }

    pub(super) fn explain_offer(&self, history: &OfferHistory) -> Finding {
        let (offer, made) = (&history.offer, self.time_since(history.offer.made_at));
        let opening = format!("It was made {made} ago by {}", offer.decided_by);
        let Some((at, end)) = history.events.get(1) else {
            let text = format!("{opening}, and the framework {} has yet to answer it.", offer.framework);
            return Finding::new("unanswered", text);
        };
        let ago = self.time_since(*at);
        let text = match end {
            OfferEvent::Rescinded(cause) => format!("{opening}, and rescinded {ago} ago: {}.", without_stop(cause)),
            end => format!("{opening}, and {} {ago} ago {end}.", end.kind()),
        };
        Finding::new("ended", text)
    }

    pub(super) fn explain_framework(&self, id: FrameworkId, order: &ServingOrder) -> Vec<Finding> {
        let framework = &self.frameworks[id];
        if let Presence::Away { until } = framework.presence {
            let left = self.time_until(until);
            let text = format!("It is not connected, so it gets no offers. In {left} it is removed, with its tasks.");
            return vec![Finding::new("disconnected", text).remedy("Have it subscribe again under its id.")];
        }
        let mut accounts: Vec<_> = framework.accounts.values().copied().collect();
        accounts.sort_unstable_by_key(|&id| &self.roles[self.accounts[id].role].name);
        self.explain_accounts(&accounts, order)
    }

    pub(super) fn explain_role(&self, id: RoleId, order: &ServingOrder) -> Vec<Finding> {
        let within = self.accounts.iter().filter(|(_, it)| self.roles.path(it.role).any(|(above, _)| above == id));
        let mut findings = self.explain_accounts(&Vec::from_iter(within.map(|(id, _)| id)), order);
        if findings.iter().all(|it| it.code != "limit_use") {
            findings.extend(self.limit_findings(id, None, None));
        }
        findings.extend(self.guarantee_findings(id));
        findings
    }

    /// Goes into the oldest requests of these accounts, and then into their open demand.
    fn explain_accounts(&self, ids: &[AccountId], order: &ServingOrder) -> Vec<Finding> {
        let own = FxHashSet::from_iter(ids.iter().copied());
        let requests = self.requests.iter().filter(|(_, it)| *it.waiting > 0 && own.contains(&it.account));
        let mut requests: Vec<_> = requests.map(|(id, it)| (it.origin.serial, id)).collect();
        requests.sort_unstable();
        let (open, closed): (Vec<_>, Vec<_>) = ids.iter().copied().partition(|&id| *self.accounts[id].open);

        let shaped = requests.iter().map(|&(_, id)| (self.name_request(id), self.explain_request(id, order)));
        let unshaped = open.iter().map(|&id| (self.name_account(id), self.explain_open_demand(id, order)));
        let mut findings = Vec::new();
        for (about, part) in shaped.chain(unshaped).take(MAX_LISTED) {
            findings.extend(part.into_iter().map(|it| Finding { about: Some(about.clone()), ..it }));
        }
        match requests.len() + open.len() {
            0 => findings.push(Finding::new("no_demand", "It is asking for nothing.")),
            1..=MAX_LISTED => {}
            all => findings.push(Finding::new("more", format!("That is {MAX_LISTED} of the {all} that are waiting."))),
        }

        findings.extend(self.suppression_finding(&closed));
        let offers: Vec<_> = ids.iter().flat_map(|&id| &self.accounts[id].offers).copied().collect();
        if !offers.is_empty() {
            let text = format!("It has yet to answer {}.", self.describe_offers(&offers));
            findings.push(Finding::new("unanswered", text));
        }
        findings
    }

    fn suppression_finding(&self, closed: &[AccountId]) -> Option<Finding> {
        let is_connected = |id: AccountId| self.frameworks[self.accounts[id].framework].presence == Presence::Connected;
        let mut suppressed = closed.iter().copied().filter(|&id| self.accounts[id].subscribed && is_connected(id));
        let mut names: Vec<_> = suppressed.by_ref().take(MAX_LISTED).map(|id| self.name_account(id)).collect();
        names.extend(Some(suppressed.count()).filter(|&more| more > 0).map(|more| format!("{more} more")));
        let text = format!("Offers are suppressed for {}, so only requests are served there.", names.join(", "));
        (!names.is_empty()).then(|| Finding::new("suppressed", text).remedy("Have the framework revive the role."))
    }

    fn name_account(&self, id: AccountId) -> String {
        let account = &self.accounts[id];
        format!("framework {} in role {}", self.frameworks[account.framework].id, self.roles[account.role].name)
    }

    fn name_request(&self, id: RequestId) -> String {
        match &self.requests[id].owner {
            Owner::Job(job) => format!("job {} ({})", self.jobs[*job].id(), self.jobs[*job].spec.name),
            Owner::Framework(name) => format!("request {name} of {}", self.name_account(self.requests[id].account)),
            Owner::Trial(spec) => format!("job {}", spec.name),
        }
    }
}

fn after_colon(message: &str) -> String {
    if message.is_empty() { String::new() } else { format!(": {}", without_stop(&message)) }
}
