//! The master's store, and what must come out of it again.

use std::collections::BTreeMap;
use std::sync::Arc;

use apportion_core::{AgentState, Cluster, Config, JobInfo, Launch, Quota, RoleInfo, Time};
use apportion_types::{Command, Role};

#[derive(Default)]
pub(crate) struct Disk {
    records: BTreeMap<String, Vec<u8>>,
    /// Once the store has stalled, which it does before every crash: what the master had said by then.
    said: Option<Said>,
}

#[derive(Default)]
struct Said {
    facts: Vec<String>,
    quotas: BTreeMap<Role, Quota>,
}

impl Disk {
    /// While it is, the master works on but nothing that it says reaches anybody.
    pub(crate) fn is_stalled(&self) -> bool {
        self.said.is_some()
    }

    pub(crate) fn save(&mut self, cluster: &mut Cluster) {
        if self.is_stalled() {
            return;
        }
        for (key, value) in cluster.take_writes() {
            match value {
                Some(value) => self.records.insert(key, value),
                None => self.records.remove(&key),
            };
        }
    }

    /// What has been said so far is durable, and nothing after it will be.
    pub(crate) fn stall(&mut self, cluster: &mut Cluster, quotas: &BTreeMap<Role, Quota>) {
        self.save(cluster);
        self.said = Some(Said { facts: facts(cluster), quotas: quotas.clone() });
    }

    /// A new master, and the quotas that the last one confirmed.
    pub(crate) fn restore(&mut self, config: Config, now: Time) -> (Cluster, BTreeMap<Role, Quota>) {
        let records = self.records.iter().map(|(key, value)| (key.as_str(), value.as_slice()));
        let cluster = Cluster::restore(config, BTreeMap::new(), now, records).expect("the records are sound");
        let (Said { facts: said, quotas }, known) = (self.said.take().unwrap_or_default(), facts(&cluster));
        let lost = Vec::from_iter(said.iter().filter(|fact| !known.contains(fact)));
        let invented = Vec::from_iter(known.iter().filter(|fact| !said.contains(fact)));
        assert!(lost.is_empty() && invented.is_empty(), "a restart has lost {lost:#?} and invented {invented:#?}");
        (cluster, quotas)
    }

    /// Of a cluster that has been torn down, only the history may be left.
    pub(crate) fn check_leftovers(&mut self, cluster: &mut Cluster) {
        self.save(cluster);
        let count = |kind| self.records.keys().filter(|key| key.split('/').nth(1) == Some(kind)).count();
        let (jobs, agents) = (cluster.view().jobs().len(), cluster.view().agents().len());
        assert_eq!(["job", "progress", "agent", "role"].map(count), [jobs, jobs, agents, 0]);
        assert!(count("reruns") <= jobs, "records of reruns leak");
        assert!(
            count("task") <= cluster.view().tasks(|launch| &*launch.framework == "jobs").len(),
            "records of tasks leak"
        );
    }
}

/// All that a master may have told anybody, and that neither ends with a connection nor comes back with an agent.
fn facts(cluster: &Cluster) -> Vec<String> {
    let mut facts = Vec::new();
    for RoleInfo { name, weight, quota, reserved, .. } in cluster.view().roles() {
        if weight != 1.0 || quota != Quota::default() || !reserved.is_empty() {
            facts.push(format!("{name} weighs {weight}, with {quota:?}, and has {reserved}"));
        }
    }
    for agent in cluster.view().agents() {
        // Operations keep a drain from ending, and an agent reports its health anew.
        let state = match agent.state {
            AgentState::Drained => AgentState::Draining,
            AgentState::Unhealthy => AgentState::Active,
            state => state,
        };
        facts.push(format!("{:?} is {state}, and has {}", agent.spec, agent.total));
    }
    for framework in cluster.view().frameworks() {
        facts.push(format!("{} is in {:?}", framework.id, framework.roles));
        let ends = cluster.unacknowledged(&framework.id).filter(|status| status.state.is_terminal());
        facts.extend(ends.map(|status| format!("{status:?}")));
    }
    // Placeholders and reasons end with the master.
    facts.extend(
        cluster.view().jobs().into_iter().map(|job| format!("{:?}", JobInfo { held: 0, waiting_for: None, ..job })),
    );
    // A stray, which is being killed and is not its framework's task by that id, comes back with its agent.
    let is_wanted =
        |it: &Arc<Launch>| cluster.task(&it.framework, &it.task).is_some_and(|own| Arc::ptr_eq(&own.launch, it));
    for task in
        cluster.view().tasks(|_| true).into_iter().filter(|task| task.ended_at.is_none() && is_wanted(&task.launch))
    {
        let it = &task.launch;
        let place = it.job().map(|(job, index)| (&job.id, index));
        // A job's time limit may have changed since the launch, and is among the job's own facts.
        let mut command = Command::clone(&it.command);
        command.time_limit.take_if(|_| place.is_some());
        let launch = (it.id, &it.framework, &it.task, &it.role, &it.agent.id, place, &it.gpus, command, it.at);
        facts.push(format!("{launch:?} has {}", it.resources));
    }
    facts
}
