//! Takes a cluster through the steps of one scenario, playing its agents and frameworks.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use apportion_core::{
    Accept, Cluster, Config, DrawOrder, Effect, KnownTask, Launch, Policy, Quota, Subscription, Time,
};
use apportion_types::{Attributes, Resources, Role, TaskState};
use serde::Serialize;

use super::format::{Finish, Offer, Step, UsedTask};
use crate::{play, round};

/// The error of an `allocate` step whose offers are not those expected.
#[derive(Debug, Default, Serialize)]
pub(super) struct Mismatch {
    /// Expected, but not made.
    pub(super) missing: Vec<Offer>,
    /// Made, but not expected.
    pub(super) unexpected: Vec<Offer>,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the offers are not those expected")
    }
}

impl std::error::Error for Mismatch {}

pub(super) struct Runner<P> {
    cluster: Cluster,
    policy: P,
    elapsed: Duration,
    /// By task id, which is unique in a scenario.
    running: HashMap<Arc<str>, Arc<Launch>>,
}

impl<P: Policy> Runner<P> {
    pub(super) fn new(policy: P) -> Self {
        // With rounds only where the file says, a framework that declines for no time cannot spin.
        let config = Config { max_decline_pause: Duration::ZERO, ..play::config() };
        let cluster = Cluster::new(config, Time::default()).expect("the default minimum offer is valid");
        Self { cluster, policy, elapsed: Duration::ZERO, running: HashMap::new() }
    }

    pub(super) fn take(&mut self, step: &Step) -> Result<()> {
        match step {
            Step::AddFramework { id, roles, suppressed } => self.add_framework(id, &roles.0, suppressed)?,
            Step::AddAgent { id, resources, used } => self.add_agent(id, resources, used)?,
            Step::SetWeight { role, weight } => self.cluster.set_weight(role, *weight)?,
            Step::SetQuota { role, guarantees, limits } => {
                self.cluster.set_quota(role, &Quota { guarantee: guarantees.clone(), limit: limits.clone() }, true)?;
            }
            Step::Allocate { expect } => self.allocate(expect)?,
            Step::Keep { framework, role, agent, task, resources } => {
                self.keep(framework, role, self.outstanding(framework, role, agent)?, task, resources)?;
            }
            Step::Decline { framework, role, agent, refuse_seconds } => {
                self.cluster.decline(framework, &self.outstanding(framework, role, agent)?, Some(refuse_seconds.0))?;
            }
            Step::Finish(finish) => self.finish(finish)?,
            Step::Suppress { framework, roles } => self.cluster.suppress(framework, &roles.0)?,
            Step::Revive { framework, roles } => self.cluster.revive(framework, &roles.0)?,
            Step::RemoveAgent { id } => self.cluster.remove_agent(id)?,
            Step::RemoveFramework { id } => self.cluster.teardown(id)?,
            Step::Advance { seconds } => {
                self.elapsed = self.elapsed.saturating_add(seconds.0);
                self.cluster.advance(Time::default() + self.elapsed);
            }
        }
        self.carry_out_effects()?;
        round::check_books(&self.cluster)
    }

    fn add_framework(&mut self, id: &str, roles: &[Role], suppressed: &[Role]) -> Result<()> {
        ensure!(self.roles_of(id).is_none(), "there is already a framework {id:?}");
        self.cluster.subscribe(Subscription {
            id: Some(id.to_owned()),
            roles: roles.to_vec(),
            suppressed: suppressed.to_vec(),
            gpu_aware: true,
            ..Subscription::default()
        })?;
        Ok(())
    }

    fn roles_of(&self, framework: &str) -> Option<Vec<Role>> {
        self.cluster.view().frameworks().into_iter().find(|known| *known.id == *framework).map(|known| known.roles)
    }

    fn add_agent(&mut self, id: &str, resources: &Resources, used: &[UsedTask]) -> Result<()> {
        ensure!(self.cluster.agent_spec(id).is_none(), "there is already an agent {id:?}");
        let mut registration = play::registration(id, id, resources.clone(), Attributes::default());
        for (launch_id, UsedTask { task, framework, role, resources }) in (1..).zip(used) {
            let is_subscribed = self.roles_of(framework).is_some_and(|roles| roles.contains(role));
            ensure!(is_subscribed, "no framework {framework:?} is subscribed to the role {role}");
            let is_listed = registration.tasks.iter().any(|earlier| earlier.id == *task);
            ensure!(!is_listed && !self.running.contains_key(task.as_str()), "there is already a task {task:?}");
            registration.tasks.push(KnownTask {
                payload: None,
                user: None,
                launch_id,
                framework: framework.clone(),
                id: task.clone(),
                name: String::new(),
                role: role.clone(),
                resources: resources.clone(),
                gpus: Vec::new(),
                state: TaskState::Running,
            });
        }
        Ok(self.cluster.register_agent(registration)?)
    }

    fn allocate(&mut self, expected: &[Offer]) -> Result<()> {
        let earlier = self.cluster.view().offers().len();
        round::run_faultless(&mut self.cluster, &mut self.policy)?;
        let mut mismatch = Mismatch { missing: expected.to_vec(), unexpected: Vec::new() };
        for made in self.cluster.view().offers().into_iter().skip(earlier) {
            let (framework, agent) = (made.framework.to_string(), made.agent.id.to_string());
            let made = Offer { framework, role: made.role, agent, resources: made.resources };
            match mismatch.missing.iter().position(|offer| *offer == made) {
                Some(index) => _ = mismatch.missing.remove(index),
                None => mismatch.unexpected.push(made),
            }
        }
        ensure!(mismatch.missing.is_empty() && mismatch.unexpected.is_empty(), mismatch);
        Ok(())
    }

    /// The ids of the offers that a step names. There is at least one.
    fn outstanding(&self, framework: &str, role: &Role, agent: &str) -> Result<Vec<String>> {
        let offers = self.cluster.view().offers().into_iter();
        let named =
            offers.filter(|offer| (&*offer.framework, &offer.role, &*offer.agent.id) == (framework, role, agent));
        let ids: Vec<_> = named.map(|offer| offer.id).collect();
        ensure!(!ids.is_empty(), "no offer to {framework:?} in {role} on {agent:?} is outstanding");
        Ok(ids)
    }

    fn keep(&mut self, framework: &str, role: &Role, offers: Vec<String>, task: &str, used: &Resources) -> Result<()> {
        ensure!(!self.running.contains_key(task), "there is already a task {task:?}");
        let accept = play::launch(offers, task.to_owned(), used.clone());
        let accept = Accept { refuse_for: Some(Duration::ZERO), order: DrawOrder::UnreservedFirst, ..accept };

        // An agent's `used` tasks may have taken the role past a limit since the offer was made. The core
        // would then drop the launch, but in a scenario an offer is never taken back.
        let lineage = std::iter::successors(Some(role.clone()), Role::parent);
        let quotas = lineage.map(|role| (self.cluster.quota(&role), role));
        let limited: Vec<_> = quotas.filter(|(quota, _)| !quota.limit.is_empty()).collect();
        for (quota, role) in &limited {
            self.cluster.set_quota(role, &Quota { guarantee: quota.guarantee.clone(), ..Quota::default() }, true)?;
        }
        if let Some(apportion_core::Refusal::Task(status)) = self.cluster.accept(framework, accept)?.pop() {
            bail!("the task {:?} was not launched: {}", status.task, status.message);
        }
        for (quota, role) in &limited {
            self.cluster.set_quota(role, quota, true)?;
        }
        Ok(())
    }

    fn finish(&mut self, Finish { task, framework, role, agent, resources }: &Finish) -> Result<()> {
        let launch = self.running.get(task.as_str()).with_context(|| format!("no task {task:?} is running"))?;
        let is_as_described = framework.as_ref().is_none_or(|framework| **framework == *launch.framework)
            && role.as_ref().is_none_or(|role| *role == launch.role)
            && agent.as_ref().is_none_or(|agent| **agent == *launch.agent.id)
            && resources.as_ref().is_none_or(|resources| resources.quantities() == launch.resources.quantities());
        let Launch { framework, role, agent, resources, .. } = &**launch;
        ensure!(is_as_described, "the task {task:?} belongs to {framework} in {role} on {}: {resources}", agent.id);
        Ok(play::end_task(&mut self.cluster, launch, TaskState::Finished)?)
    }

    /// Agents kill at once and frameworks acknowledge at once, so a step leaves nothing under way.
    fn carry_out_effects(&mut self) -> Result<()> {
        loop {
            let effects = self.cluster.take_effects();
            if effects.is_empty() {
                return Ok(());
            }
            effects.into_iter().try_for_each(|effect| self.carry_out(effect))?;
        }
    }

    fn carry_out(&mut self, effect: Effect) -> Result<()> {
        match effect {
            Effect::Kill { launch, .. } => play::end_task(&mut self.cluster, &launch, TaskState::Killed)?,
            Effect::Status(status) => self.cluster.acknowledge(&status.framework, &status.task, status.sequence)?,
            Effect::TaskChanged(task) if task.state.is_terminal() => _ = self.running.remove(&task.launch.task),
            Effect::TaskChanged(task) => _ = self.running.insert(task.launch.task.clone(), task.launch),
            _ => {}
        }
        Ok(())
    }
}
