//! Tasks that an agent reports and the master does not know: the master has restarted, or had given
//! the agent up.

use std::sync::Arc;

use apportion_abi::AgentId;

use super::NewTask;
use crate::frameworks::{Frameworks, Presence};
use crate::ledger::{Draw, Held};
use crate::requests::Origin;
use crate::{Cluster, DrawOrder, Effect, KnownTask, MAX_GPUS};

impl Cluster {
    /// Charges a running task to its role, whatever the role's limit. One that nobody wants is killed.
    pub(crate) fn adopt(&mut self, agent: AgentId, task: KnownTask) {
        let framework = self.framework_for_adoption(&task.framework);
        let account = self.ensure_account(framework, &task.role);
        let devices =
            task.gpus.iter().filter(|share| share.device < MAX_GPUS).fold(0, |mask, share| mask | 1 << share.device);
        let (role, order) = (self.accounts[account].role, DrawOrder::UnreservedFirst);
        let draw = Draw { catalog: &self.catalog, roles: &self.roles, role, order, devices };
        let drawn = draw.resources(&mut self.agents[agent].free, &task.resources);

        let is_unwanted = self.frameworks[framework].presence == Presence::Removed
            || self.frameworks[framework].tasks.contains_key(task.id.as_str())
            // Its job has already counted it as lost.
            || (framework == Frameworks::JOBS && task.id.starts_with(&self.job_id_prefix()));
        let stray = is_unwanted || drawn.is_err();
        let bundle = drawn.unwrap_or_default();
        self.book(account, &bundle, Held::Used);
        self.count_grant(account);
        self.feed.mark().free.insert(agent);

        let (id, name) = (task.id.into(), task.name.into());
        let new =
            NewTask { account, agent, bundle, id, name, command: Arc::default(), origin: Origin::default(), job: None };
        let id = self.insert_task(new, task.launch_id, task.state, stray);
        if stray {
            self.kill(id);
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
