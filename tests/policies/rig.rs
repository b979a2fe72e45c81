//! A cluster under real components, with played agents and frameworks.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::time::Duration;

use apportion_core::{
    AgentSpec, Cluster, Config, Demand, Effect, JobSpec, Launch, PolicyKind, Quota, Registration, Subscription,
    TaskStatus, Time,
};
use apportion_runtime::{Choice, Limits, Plugin, Policies, Runtime};
use apportion_types::{Command, TaskState};

/// With time enough that a busy machine never cuts a round short.
pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let plenty = Duration::from_secs(600);
    Runtime::new(Limits { call_timeout: plenty, round_slice: plenty, ..Limits::default() }).unwrap()
});

pub(crate) fn choice(source: &str, settings: &str) -> Choice {
    Choice { settings: serde_json::from_str(settings).unwrap(), ..Choice::named(source) }
}

/// A shipped policy, written as its name and perhaps its settings. Each is compiled once.
pub(crate) fn shipped(kind: PolicyKind, text: &str) -> Plugin {
    static LOADED: LazyLock<Mutex<HashMap<String, Arc<OnceLock<Plugin>>>>> = LazyLock::new(Mutex::default);
    let slot = LOADED.lock().unwrap().entry(text.to_owned()).or_default().clone();
    let (name, settings) = text.split_once(' ').unwrap_or((text, "{}"));
    slot.get_or_init(|| RUNTIME.load(kind, &choice(name, settings)).unwrap()).clone()
}

pub(crate) fn policies(allocator: &str, placer: &str) -> Policies {
    let reclaimer = shipped(PolicyKind::Reclaimer, "limits");
    Policies::new(shipped(PolicyKind::Allocator, allocator), shipped(PolicyKind::Placer, placer), reclaimer, 0)
}

pub(crate) fn empty_cluster() -> Cluster {
    Cluster::new(Config { max_decline_pause: Duration::ZERO, ..Config::default() }, Time::default()).unwrap()
}

pub(crate) fn registration(name: &str, resources: &str, attributes: &str) -> Registration {
    let spec = AgentSpec {
        id: name.into(),
        hostname: name.into(),
        attributes: attributes.parse().unwrap(),
        ..AgentSpec::default()
    };
    Registration { spec, resources: resources.parse().unwrap(), tasks: Vec::new() }
}

pub(crate) fn demand(role: &str, size: &str, count: u32) -> Demand {
    Demand { role: role.parse().unwrap(), size: size.parse().unwrap(), count, ..Demand::default() }
}

pub(crate) fn finished(launch: &Launch) -> TaskStatus {
    TaskStatus { sequence: 1, ..TaskStatus::of(launch, TaskState::Finished, String::new()) }
}

pub(crate) struct Rig {
    pub(crate) cluster: Cluster,
    pub(crate) policies: Policies,
    /// The agent and the cause of each offer that has been rescinded.
    pub(crate) rescinded: Vec<String>,
}

impl Rig {
    pub(crate) fn new(allocator: &str, placer: &str) -> Self {
        Self::under(policies(allocator, placer))
    }

    pub(crate) fn under(policies: Policies) -> Self {
        Self { cluster: empty_cluster(), policies, rescinded: Vec::new() }
    }

    pub(crate) fn agent(&mut self, name: &str, resources: &str) -> &mut Self {
        self.agent_with(name, resources, "")
    }

    pub(crate) fn agent_with(&mut self, name: &str, resources: &str, attributes: &str) -> &mut Self {
        self.cluster.register_agent(registration(name, resources, attributes)).unwrap();
        self
    }

    pub(crate) fn framework(&mut self, id: &str, role: &str) -> &mut Self {
        let subscription = Subscription {
            id: Some(id.into()),
            roles: vec![role.parse().unwrap()],
            gpu_aware: true,
            ..Subscription::default()
        };
        self.cluster.subscribe(subscription).unwrap();
        self
    }

    pub(crate) fn job(&mut self, name: &str, role: &str, size: &str, count: u32) -> &mut Self {
        self.submit(name, demand(role, size, count))
    }

    pub(crate) fn submit(&mut self, name: &str, demand: Demand) -> &mut Self {
        self.cluster
            .submit_job(JobSpec { name: name.into(), demand, command: Arc::new(Command::new(["true"])) })
            .unwrap();
        self
    }

    pub(crate) fn quota(&mut self, role: &str, guarantee: &str, limit: &str) -> &mut Self {
        let quota = Quota { guarantee: guarantee.parse().unwrap(), limit: limit.parse().unwrap() };
        self.cluster.set_quota(&role.parse().unwrap(), &quota, true).unwrap();
        self
    }

    /// Runs rounds until none is due. Every proposal must be valid.
    pub(crate) fn settle(&mut self) -> &mut Self {
        for _ in 0..10 {
            let outcome = self.cluster.run_round(&mut self.policies);
            assert_eq!((outcome.faults, outcome.first_rejection), (Vec::new(), None));
            for effect in self.cluster.take_effects() {
                if let Effect::Rescinded { offer, cause } = effect {
                    self.rescinded.push(format!("{}: {cause}", offer.agent.id));
                }
            }
            if !self.cluster.wants_round() {
                assert_eq!(self.cluster.audit().discrepancies, [""; 0]);
                return self;
            }
        }
        panic!("the policies do not come to rest");
    }

    pub(crate) fn launches(&self, job: &str) -> Vec<Arc<Launch>> {
        let tasks = self.cluster.tasks(|launch| &*launch.name == job);
        tasks.into_iter().filter(|task| !task.state.is_terminal()).map(|task| task.launch).collect()
    }

    /// The agents of a job's live tasks, in order of launch.
    pub(crate) fn placed(&self, job: &str) -> Vec<String> {
        self.launches(job).iter().map(|launch| launch.agent.id.to_string()).collect()
    }

    pub(crate) fn finish(&mut self, job: &str, tasks: usize) -> &mut Self {
        self.launches(job)[..tasks].iter().for_each(|launch| self.cluster.update_task(finished(launch)).unwrap());
        self
    }

    pub(crate) fn offers(&self) -> Vec<String> {
        self.cluster
            .offers()
            .iter()
            .map(|offer| format!("{} {} {}", offer.framework, offer.agent.id, offer.resources))
            .collect()
    }

    pub(crate) fn decline_all(&mut self, seconds: u64) -> &mut Self {
        for offer in self.cluster.offers() {
            self.cluster.decline(&offer.framework, &[offer.id], Some(Duration::from_secs(seconds))).unwrap();
        }
        self
    }

    pub(crate) fn reason(&self, job: &str) -> String {
        self.cluster.job(job).unwrap().waiting_for.map(|cause| cause.to_string()).unwrap_or_default()
    }
}
