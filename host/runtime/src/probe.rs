//! Finding out whether an allocator honours guarantees, which nothing in the WIT says.

use std::sync::Arc;

use apportion_core::{AgentSpec, Cluster, Config, Demand, JobSpec, Policy, PolicyKind, Quota, Registration, Time};
use apportion_types::{Command, Role};

use crate::{Choice, Plugin, Policies};

impl Plugin {
    /// The same plugin, knowing whether it [ignores guarantees](crate::PluginInfo::ignores_guarantees). This blocks.
    pub fn probed(mut self) -> Self {
        let ignores_guarantees =
            self.info.kind == PolicyKind::Allocator && self.serves_past_a_guarantee() == Some(true);
        Arc::make_mut(&mut self.info).ignores_guarantees = ignores_guarantees;
        self
    }

    /// One role is guaranteed the whole of a tiny cluster, and asks for it just after another role has.
    fn serves_past_a_guarantee(&self) -> Option<bool> {
        let mut cluster = Cluster::new(Config::default(), Time::default()).ok()?;
        let spec = AgentSpec { id: "probe".into(), hostname: "probe".into(), ..AgentSpec::default() };
        cluster.register_agent(Registration::new(spec, "cpus:2".parse().ok()?)).ok()?;
        let [other, owner]: [Role; 2] = ["a".parse().ok()?, "z".parse().ok()?];
        cluster.set_quota(&owner, &Quota { guarantee: "cpus:2".parse().ok()?, ..Quota::default() }, false).ok()?;
        for role in [other.clone(), owner] {
            let demand = Demand { role, size: "cpus:1".parse().ok()?, count: 2, ..Demand::default() };
            cluster
                .submit_job(JobSpec { demand, command: Arc::new(Command::new(["true"])), ..JobSpec::default() })
                .ok()?;
        }
        let placer = self.runtime.load(PolicyKind::Placer, &Choice::default_for(PolicyKind::Placer)).ok()?;
        let policies: &mut dyn Policy = &mut Policies::without_reclaimer(self.clone(), placer, 0);
        cluster.run_round(policies);
        Some(cluster.view().tasks(|_| true).iter().any(|task| task.launch.role == other))
    }
}
