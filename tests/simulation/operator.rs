//! An operator, who also submits the jobs. Many of these calls are refused, which is part of the test.

use std::collections::BTreeMap;
use std::sync::Arc;

use apportion_core::{
    AgentState, AttributeChange, Cluster, Demand, Dependency, Drain, Expected, JobChange, JobInfo, JobSpec, Quota,
};
use apportion_runtime::Plugin;
use apportion_types::{Command, JobState, Resources, Role};

use crate::counts::Seen;
use crate::dice::Dice;
use crate::recount::Restraint;
use crate::stage::Stage;
use crate::wishes;

/// With more, the cluster would never be anything but full.
const MOST_LIVE_JOBS: usize = 6;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Whim {
    Submit,
    KillJob,
    ChangeJob,
    RetryJob,
    SetQuota,
    /// Limits a role that has an offer outstanding.
    Squeeze,
    DryRun,
    SetWeight,
    Operate,
    ChangeRack,
    Deactivate,
    Drain,
    Reactivate,
    MarkGone,
}

pub(crate) const WHIMS: [(Whim, u32); 14] = [
    (Whim::Submit, 60),
    (Whim::KillJob, 6),
    (Whim::ChangeJob, 12),
    (Whim::RetryJob, 8),
    (Whim::SetQuota, 40),
    (Whim::Squeeze, 12),
    (Whim::DryRun, 3),
    (Whim::SetWeight, 4),
    (Whim::Operate, 20),
    (Whim::ChangeRack, 6),
    (Whim::Deactivate, 2),
    (Whim::Drain, 3),
    (Whim::Reactivate, 40),
    (Whim::MarkGone, 1),
];

pub(crate) struct Operator {
    /// As the master has confirmed them.
    pub(crate) quotas: BTreeMap<Role, Quota>,
    reclaimer: Option<Plugin>,
}

pub(crate) fn job(name: &str, demand: Demand) -> JobSpec {
    JobSpec { name: name.into(), demand, command: Arc::new(Command::new(["true"])), ..JobSpec::default() }
}

/// Gives a job some of the options that decide when it runs, and how often.
fn give_a_course(spec: &mut JobSpec, others: &[JobInfo], dice: &mut Dice) {
    match dice.pick(&[0, 0, 0, 1, 2, 2, 2, 3]) {
        1 => spec.no_requeue = true,
        2 => spec.retries = dice.pick(&[1, 3]),
        3 => spec.service = !spec.demand.gang,
        _ => {}
    }
    // A gang or a service with such a rule might never fit.
    if !spec.demand.gang && !spec.service && dice.percent(10) {
        let rule = if dice.percent(50) { &mut spec.affinity.together } else { &mut spec.affinity.apart };
        *rule = Some("hostname".to_owned());
    }
    if !spec.demand.gang && !spec.service && dice.percent(30) {
        spec.array = Some(format!("10-{}%{}", 9 + spec.demand.count, dice.pick(&[1, 2])).parse().unwrap());
    }
    if dice.percent(20) {
        Arc::make_mut(&mut spec.command).time_limit = Some(dice.seconds(&[5, 60]));
    }
    while dice.percent(20)
        && let Some(other) = dice.any(others)
    {
        let expected = dice.pick(&[Expected::Completed, Expected::Any, Expected::Any, Expected::Failed]);
        spec.after.push(Dependency { job: other.job.id.clone(), expected });
    }
}

fn job_change(dice: &mut Dice) -> JobChange {
    let none = JobChange::default();
    match dice.pick(&[0, 1, 2, 3]) {
        0 => JobChange { on_hold: Some(dice.percent(30)), ..none },
        1 => JobChange { priority: Some(dice.pick(&[-1, 0, 5])), on_hold: Some(false), ..none },
        2 => JobChange { time_limit: Some(dice.seconds(&[10, 600])), ..none },
        _ => JobChange { count: Some(dice.pick(&[0, 1, 3])), ..none },
    }
}

impl Operator {
    pub(crate) fn new(reclaimer: Option<Plugin>) -> Self {
        Self { quotas: BTreeMap::new(), reclaimer }
    }

    pub(crate) fn act(&mut self, whim: Whim, agent: &str, cluster: &mut Cluster, stage: &mut Stage) -> Restraint {
        let dice = &mut stage.dice;
        match whim {
            Whim::Submit if cluster.view().summary().live_jobs < MOST_LIVE_JOBS => {
                let role = self.busy_role(stage);
                let mut spec = job("job", wishes::demand(&mut stage.dice, role));
                give_a_course(&mut spec, &cluster.view().jobs(), &mut stage.dice);
                if stage.dice.percent(10) {
                    Arc::make_mut(&mut spec.command).volumes.insert(wishes::volume_id(&mut stage.dice), "data".into());
                }
                _ = cluster.submit_job(spec);
            }
            Whim::Submit if dice.percent(80) => {}
            Whim::Submit | Whim::KillJob => {
                dice.any(&cluster.view().jobs()).into_iter().for_each(|it| cluster.kill_job(&it.job.id).unwrap());
            }
            Whim::ChangeJob => {
                let (change, jobs) = (job_change(dice), cluster.view().jobs());
                let is_changed = dice.any(&jobs).is_some_and(|it| cluster.update_job(&it.job.id, change).is_ok());
                stage.counts.note_if(is_changed, Seen::ChangedJobs);
            }
            Whim::RetryJob => {
                let mut jobs = cluster.view().jobs();
                jobs.retain(|it| it.failed > 0 || it.state == JobState::Killed);
                jobs.retain(|it| !it.job.no_requeue && !stage.doubtful_jobs.contains(&it.job.id));
                let is_retried = dice.any(&jobs).is_some_and(|it| cluster.retry_job(&it.job.id).is_ok());
                stage.counts.note_if(is_retried, Seen::RetriedJobs);
            }
            Whim::SetQuota => self.set_quota(&wishes::role(dice), wishes::quota(dice), dice.percent(60), cluster),
            Whim::Squeeze => {
                let quota = Quota { limit: "cpus:0.5;disk:10".parse().unwrap(), ..Quota::default() };
                dice.any(&cluster.view().offers())
                    .into_iter()
                    .for_each(|it| self.set_quota(&it.role, quota.clone(), true, cluster));
            }
            Whim::DryRun => self.dry_run(cluster, stage),
            Whim::SetWeight => _ = cluster.set_weight(&wishes::role(dice), dice.pick(&[0.0, 0.5, 1.0, 1.0, 3.0])),
            Whim::Operate => {
                let room = cluster.view().agent(agent).map_or_else(Resources::default, |agent| agent.total);
                let (role, force) = (wishes::named_role(dice), dice.percent(20));
                wishes::operation(dice, &room, &role).into_iter().for_each(|it| _ = cluster.operate(agent, it, force));
                return if force { Restraint::None } else { Restraint::Commitments };
            }
            Whim::ChangeRack => {
                let change = match dice.pick(&[0, 1, 2, 3]) {
                    2 => AttributeChange::Unset,
                    3 => AttributeChange::Reset,
                    rack => AttributeChange::Set(rack.to_string()),
                };
                _ = cluster.change_attributes(agent, &[("rack".to_owned(), change)].into());
            }
            Whim::Deactivate => _ = cluster.deactivate_agent(agent),
            Whim::Drain => {
                _ = cluster
                    .drain_agent(agent, Drain { max_grace: None, mark_gone: dice.percent(25), ..Drain::default() })
            }
            Whim::Reactivate => _ = cluster.reactivate_agent(agent),
            Whim::MarkGone => _ = cluster.mark_agent_gone(agent),
        }
        Restraint::Everything
    }

    /// Often one with a guarantee, since only work that a guarantee covers can preempt.
    fn busy_role(&self, stage: &mut Stage) -> Role {
        let guaranteed = Vec::from_iter(self.quotas.iter().filter(|(_, quota)| !quota.guarantee.is_empty()));
        match stage.dice.any(&guaranteed) {
            Some((role, _)) if stage.dice.percent(40) => Role::clone(role),
            _ => wishes::role(&mut stage.dice),
        }
    }

    pub(crate) fn set_quota(&mut self, role: &Role, quota: Quota, force: bool, cluster: &mut Cluster) {
        if cluster.set_quota(role, &quota, force).is_ok() {
            self.quotas.insert(role.clone(), quota);
        }
    }

    /// That it changes no quota is for the recount to see.
    fn dry_run(&self, cluster: &mut Cluster, stage: &mut Stage) {
        let Some(reclaimer) = &self.reclaimer else { return };
        let (role, quota) = (wishes::named_role(&mut stage.dice), wishes::quota(&mut stage.dice));
        let Ok(preview) = cluster.preview_quota(&role, &quota, true, reclaimer.topics()) else { return };
        let proposal = reclaimer.preview(preview.snapshot.clone(), stage.now).expect("no policy faults");
        let outstanding = cluster.view().offers();
        for offer in cluster.previewed_rescinds(&preview, &proposal) {
            assert!(outstanding.iter().any(|it| it.id == offer.id), "a dry run lists {}, which has ended", offer.id);
        }
        stage.counts.note(Seen::DryRuns);
    }
}

/// Whether an agent will never be taken back.
pub(crate) fn is_gone(cluster: &Cluster, agent: &str) -> bool {
    cluster.view().agent(agent).is_some_and(|agent| agent.state == AgentState::Gone)
}
