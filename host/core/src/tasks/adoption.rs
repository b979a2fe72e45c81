//! Tasks that an agent reports and the master does not know: the master had given the agent up, or
//! has lost its records.

use std::sync::Arc;

use apportion_abi::AgentId;
use apportion_types::{Command, Resources, TaskReason, TaskState};
use rustc_hash::FxHashSet;

use super::{Loss, NewTask, UnreachableTask};
use crate::agents::Absentee;
use crate::frameworks::Presence;
use crate::ledger::{Draw, Held, Pick};
use crate::requests::Origin;
use crate::{Cluster, DrawOrder, Effect, GpuView, JOBS_FRAMEWORK, KnownTask, Launch, MAX_GPUS, TaskKind};

impl Cluster {
    /// Takes in what an agent reports, and settles what has become of the tasks that were unreachable with it.
    pub(crate) fn adopt_all(
        &mut self,
        agent: AgentId,
        mut reported: Vec<KnownTask>,
        absentee: Option<Absentee>,
        is_new: bool,
    ) {
        let listed: FxHashSet<_> = reported.iter().map(|task| task.launch_id).collect();
        let of_jobs: FxHashSet<_> = absentee.iter().flat_map(|absentee| &absentee.job_launches).copied().collect();
        // Running tasks get their resources first.
        reported.sort_by_key(|task| task.state.is_terminal());
        for task in reported {
            let is_given_up = of_jobs.contains(&task.launch_id);
            match self.take_awaited(agent, &task) {
                Some(former) => self.take_back(agent, task, former),
                // It ended while there was no master, so its framework has yet to hear of that.
                None if task.state.is_terminal() && is_new && !is_given_up && self.has_missed_end(&task) => {
                    self.adopt(
                        agent,
                        KnownTask { resources: Resources::default(), state: TaskState::Running, ..task },
                        false,
                    );
                }
                None if task.state.is_terminal() => {}
                None => self.adopt(agent, task, is_given_up),
            }
        }
        let Some(absentee) = absentee else { return };
        for launch in absentee.tasks.iter().filter(|launch| !listed.contains(&launch.id)) {
            if let Some(task) = self.take_unreachable(launch) {
                let loss = Loss::of_missing(launch, task.was_started, &absentee.spec, &self.agents[agent].spec);
                self.end_unreachable(task, loss.because(TaskReason::AgentRemoved));
            }
        }
    }

    fn take_awaited(&mut self, agent: AgentId, task: &KnownTask) -> Option<UnreachableTask> {
        let awaited = &self.tasks.find_unreachable(&task.framework, &task.id)?.launch;
        let is_same = awaited.id == task.launch_id && awaited.agent.id == self.agents[agent].spec.id;
        let launch = is_same.then(|| awaited.clone())?;
        self.take_unreachable(&launch)
    }

    /// One that has ended is taken back too, for the updates that say how.
    fn take_back(&mut self, agent: AgentId, task: KnownTask, former: UnreachableTask) {
        let has_ended = task.state.is_terminal();
        let (new, fits) = self.charge_known(agent, &task, former.origin);
        let Launch { command, payload, kind, at, .. } = Launch::clone(&former.launch);
        let stray = !fits && !has_ended && former.launch.job().is_none();
        let state = if has_ended { TaskState::Running } else { task.state };
        let id = self.insert_task(NewTask { command, payload, kind, ..new }, task.launch_id, state, stray, at);
        *self.tasks.live.edit(id, |task| &mut task.kill) = former.kill;
        if !has_ended {
            self.announce(id, TaskReason::AgentReturned, "its agent is back".to_owned());
            self.send_time_limit(id);
            // Its service may have a stand-in for it.
            former.launch.job().into_iter().for_each(|(job, _)| self.review_job_soon(job.serial));
        }
        match fits || has_ended {
            true => self.resend_kill(id),
            false if stray => self.kill(id),
            false => self.evict_misfit(id),
        }
    }

    /// Takes in a running task. One that nobody wants is killed.
    fn adopt(&mut self, agent: AgentId, task: KnownTask, is_given_up: bool) {
        let (new, fits) = self.charge_known(agent, &task, Origin::default());
        let is_orphan = self.frameworks[self.accounts[new.account].framework].presence == Presence::Removed;
        let stray =
            !fits || is_given_up || is_orphan || self.has_namesake(agent, &task) || self.is_counted_by_job(&task);
        let id = self.insert_task(new, task.launch_id, task.state, stray, self.now);
        if stray {
            self.kill(id);
        }
    }

    /// Charges a task to its role, whatever the role's limit. If it does not fit its agent, it holds nothing.
    pub(crate) fn charge_known(&mut self, agent: AgentId, task: &KnownTask, origin: Origin) -> (NewTask, bool) {
        let framework = self.framework_for_adoption(&task.framework);
        let account = self.ensure_account(framework, &task.role);
        let devices =
            task.gpus.iter().filter(|share| share.device < MAX_GPUS).fold(0, |mask, share| mask | 1 << share.device);
        let draw = Draw::new(&self.catalog, &self.roles, self.accounts[account].role);
        let draw = Draw { order: DrawOrder::UnreservedFirst, pick: Pick { devices, next_port: 0 }, ..draw };
        let drawn = draw.resources(self.agents.free_mut(agent), &task.resources);
        let (fits, bundle) = (drawn.is_ok(), drawn.unwrap_or_default());
        self.book(account, &bundle, Held::Used);
        self.count_grant(account);

        let shared = self.shared_for(agent, &task.role, |volume| task.resources.iter().any(|entry| entry == volume));
        let (id, name, payload) = (task.id.as_str().into(), task.name.as_str().into(), task.payload.clone());
        let mut command = Command::default();
        command.user.clone_from(&task.user);
        let (command, kind) = (Arc::new(command), TaskKind::of_id(&task.id, GpuView::default()));
        (NewTask { account, agent, bundle, shared, id, name, command, payload, origin, kind }, fits)
    }

    /// Whether its framework has another task with its id.
    pub(crate) fn has_namesake(&self, agent: AgentId, task: &KnownTask) -> bool {
        self.frameworks.find(&task.framework).map(|id| &self.frameworks[id]).is_some_and(|owner| {
            owner.tasks.contains_key(task.id.as_str())
                || owner.executors.contains_key(&(agent, task.id.as_str().into()))
                || self.tasks.find_unreachable(&task.framework, &task.id).is_some()
        })
    }

    /// Whether its job, which has no such live task, has counted it as ended or lost.
    fn is_counted_by_job(&self, task: &KnownTask) -> bool {
        let is_known = || task.id.rsplit_once('.').is_some_and(|(job, _)| self.job_with_id(job).is_some());
        task.framework == JOBS_FRAMEWORK && (task.id.starts_with(&self.job_id_prefix()) || is_known())
    }

    /// Whether this master has never heard how a task that has ended did so.
    fn has_missed_end(&self, task: &KnownTask) -> bool {
        let is_kept = self.unacknowledged_of(&task.framework, &task.id).iter().any(|it| it.launch_id == task.launch_id);
        task.launch_id <= self.serials.inherited_launch && !is_kept && !self.is_counted_by_job(task)
    }

    /// An earlier master may have acknowledged that a task has got going, and not have saved that.
    pub(crate) fn catch_up_with(&mut self, agent: AgentId, known: &KnownTask) {
        let Some(&id) = self.agents[agent].tasks.get(&known.launch_id) else { return };
        let task = &self.tasks[id];
        let is_inherited = known.launch_id <= self.serials.inherited_launch && task.sequence == 0;
        if is_inherited && known.state != *task.state && known.state != TaskState::Staging && !known.state.is_terminal()
        {
            self.tasks.set_state(id, known.state);
            self.effects.push(Effect::TaskChanged(self.tasks[id].info()));
        }
    }

    /// An agent that missed the last acknowledgement of a task still has its id in use. If the id has
    /// been launched there again since, the agent must forget the old task first.
    pub(crate) fn settle_superseded(&mut self, agent: AgentId, old: &KnownTask) {
        let new = self.frameworks.find(&old.framework).and_then(|id| self.frameworks[id].tasks.get(old.id.as_str()));
        if let Some(new) =
            new.map(|&id| &self.tasks[id]).filter(|new| new.agent == agent && new.launch.id != old.launch_id)
        {
            let (framework, task) = (new.launch.framework.clone(), new.launch.task.clone());
            self.effects.push(Effect::Acknowledge {
                agent: new.launch.agent.id.clone(),
                framework,
                task,
                sequence: u64::MAX,
            });
        }
    }
}
