//! A cluster under real components, with played agents and frameworks.

mod stepping;

use std::sync::Arc;
use std::time::Duration;

use apportion_core::{Config, Demand, Effect, JobSpec, Launch, OfferInfo, RescindCause, Subscription};
use apportion_runtime::Policies;
use apportion_types::TaskState;

use crate::*;

/// A cluster under real policies. The books must be right after each round.
pub struct Rig {
    pub cluster: Audited,
    pub policies: Policies,
    /// The agent and the cause of each offer that has been rescinded.
    pub rescinded: Vec<String>,
    /// The tasks that agents were told to kill, which they do at once.
    pub killed: Vec<Arc<Launch>>,
    /// What the host has turned down, if the test expects it to. Otherwise that fails the test.
    pub rejected: Option<Vec<String>>,
}

impl Default for Rig {
    fn default() -> Self {
        Self::configured(eager_config(), policies("drf", "pack", "limits"))
    }
}

impl Rig {
    pub fn new(allocator: &str, placer: &str) -> Self {
        Self::under(policies(allocator, placer, "limits"))
    }

    pub fn reclaiming(allocator: &str, reclaimer: &str) -> Self {
        Self::under(policies(allocator, "pack", reclaimer))
    }

    pub fn under(policies: Policies) -> Self {
        Self::configured(Config { preemptions_per_minute: 10_000, ..eager_config() }, policies)
    }

    pub fn configured(config: Config, policies: Policies) -> Self {
        Self { cluster: Audited::new(config), policies, rescinded: Vec::new(), killed: Vec::new(), rejected: None }
    }

    pub fn agent(&mut self, name: &str, resources: &str) -> &mut Self {
        self.agent_with(name, resources, "")
    }

    pub fn agent_with(&mut self, name: &str, resources: &str, attributes: &str) -> &mut Self {
        self.cluster.register_agent(registration(name, resources, attributes)).unwrap();
        self
    }

    pub fn framework(&mut self, id: &str, role: &str) -> &mut Self {
        self.subscribe(Subscription { gpu_aware: true, ..subscription(id, role) })
    }

    pub fn subscribe(&mut self, subscription: Subscription) -> &mut Self {
        self.cluster.subscribe(subscription).unwrap();
        self
    }

    /// A framework with no open demand, which asks for `demand`.
    pub fn request(&mut self, framework: &str, demand: Demand) -> &mut Self {
        self.framework(framework, &demand.role.to_string()).suppress(framework);
        self.cluster.request(framework, "q", &demand).unwrap();
        self
    }

    pub fn suppress(&mut self, framework: &str) -> &mut Self {
        self.cluster.suppress(framework, &[]).unwrap();
        self
    }

    pub fn job(&mut self, name: &str, role: &str, size: &str, count: u32) -> &mut Self {
        self.submit(name, demand(role, size, count))
    }

    pub fn submit(&mut self, name: &str, demand: Demand) -> &mut Self {
        self.cluster.submit_job(named_job(name, demand)).unwrap();
        self
    }

    pub fn submit_job(&mut self, spec: JobSpec) -> &mut Self {
        self.cluster.submit_job(spec).unwrap();
        self
    }

    pub fn quota(&mut self, role: &str, guarantee: &str, limit: &str) -> &mut Self {
        self.cluster.set_quota(&role.parse().unwrap(), &quota(guarantee, limit), true).unwrap();
        self
    }

    pub fn weigh(&mut self, role: &str, weight: f64) -> &mut Self {
        self.cluster.set_weight(&role.parse().unwrap(), weight).unwrap();
        self
    }

    /// Runs one round. Every proposal must be valid, unless the reclaimer got in its way.
    #[track_caller]
    fn round(&mut self) {
        let outcome = self.cluster.run_round(&mut self.policies);
        assert_eq!(outcome.faults, []);
        if let Some(rejection) = outcome.first_rejection.filter(|_| !outcome.stale) {
            self.rejected.as_mut().unwrap_or_else(|| panic!("{rejection}")).push(rejection.to_string());
        }
        self.cluster.assert_balanced();
    }

    /// Runs a round, and more until none is due. Agents do at once as they are told.
    #[track_caller]
    pub fn settle(&mut self) -> &mut Self {
        for _ in 0..30 {
            self.round();
            self.play_effects();
            if !self.cluster.wants_round() {
                return self;
            }
        }
        panic!("the policies do not come to rest");
    }

    fn play_effects(&mut self) {
        for effect in self.cluster.take_effects() {
            match effect {
                Effect::Rescinded { offer, cause: RescindCause::Reclaimed { cause, .. } } => {
                    self.rescinded.push(format!("{}: {cause}", offer.agent.id));
                }
                Effect::Kill { launch, .. } => {
                    self.cluster.update_task(status(&launch, 1, TaskState::Killed)).unwrap();
                    self.killed.push(launch);
                }
                _ => {}
            }
        }
    }

    /// Lets time pass, with a round only when the cluster wants one.
    pub fn wait(&mut self, seconds: u64) -> &mut Self {
        let end = self.cluster.now() + Duration::from_secs(seconds);
        loop {
            self.play_effects();
            if self.cluster.wants_round() {
                self.settle();
            }
            if self.cluster.now() == end {
                return self;
            }
            let next = self.cluster.next_deadline().map_or(end, |next| next.min(end));
            self.cluster.advance(next);
        }
    }

    /// The jobs of the tasks that were killed, sorted.
    pub fn victims(&self) -> Vec<&str> {
        let mut jobs: Vec<_> = self.killed.iter().map(|launch| &*launch.name).collect();
        jobs.sort_unstable();
        jobs
    }

    /// What placeholders hold on each agent where they hold anything.
    pub fn held(&self) -> Vec<String> {
        let agents = self.cluster.view().agents().into_iter().filter(|agent| !agent.held.is_empty());
        agents.map(|agent| format!("{} {}", agent.spec.id, agent.held)).collect()
    }

    pub fn launches(&self, job: &str) -> Vec<Arc<Launch>> {
        self.cluster.live_tasks(|launch| &*launch.name == job)
    }

    /// The agents of a job's live tasks, in order of launch.
    pub fn placed(&self, job: &str) -> Vec<String> {
        self.launches(job).iter().map(|launch| launch.agent.id.to_string()).collect()
    }

    pub fn finish(&mut self, job: &str, tasks: usize) -> &mut Self {
        self.launches(job)[..tasks].iter().for_each(|launch| self.cluster.update_task(finished(launch)).unwrap());
        self
    }

    pub fn offers(&self) -> Vec<String> {
        self.cluster.view().offers().iter().map(describe).collect()
    }

    pub fn decline_all(&mut self, seconds: u64) -> &mut Self {
        for offer in self.cluster.view().offers() {
            self.cluster.decline(&offer.framework, &[offer.id], Some(Duration::from_secs(seconds))).unwrap();
        }
        self
    }

    pub fn reason(&self, job: &str) -> String {
        self.cluster.job(job).unwrap().waiting_for.map(|cause| cause.to_string()).unwrap_or_default()
    }
}

/// An offer as tests write it: `FRAMEWORK AGENT RESOURCES`.
fn describe(offer: &OfferInfo) -> String {
    format!("{} {} {}", offer.framework, offer.agent.id, offer.resources)
}
