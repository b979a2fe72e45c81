//! Every framework as Mesos would describe it, whichever API it uses.

use std::collections::VecDeque;
use std::sync::Arc;

use apportion_core::{JOBS_FRAMEWORK, Subscription, Time};
use apportion_mesos::convert::Capabilities;
use apportion_mesos::v1;
use apportion_mesos::v1::framework_info::Capability;
use apportion_mesos::v1::framework_info::capability::Type;
use apportion_types::Role;
use rustc_hash::FxHashMap;

use super::describe::framework_id;
use crate::driver::Driver;

const COMPLETED_KEPT: usize = 50;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Mesos,
    /// It uses gRPC, or is the one that runs jobs.
    Native,
    /// It has not subscribed since the master started.
    Recovered,
}

#[derive(Debug, Clone)]
pub(super) struct Framework {
    /// With its id.
    pub(super) info: v1::FrameworkInfo,
    pub(super) origin: Origin,
    /// Whether it may have tasks that the master has no record of.
    pub(super) is_inherited: bool,
    pub(super) registered_at: Time,
    pub(super) reregistered_at: Option<Time>,
    pub(super) removed_at: Option<Time>,
}

impl Framework {
    pub(super) fn new(info: v1::FrameworkInfo, origin: Origin, registered_at: Time) -> Self {
        Self {
            info,
            origin,
            is_inherited: origin == Origin::Recovered,
            registered_at,
            reregistered_at: None,
            removed_at: None,
        }
    }

    pub(super) fn capabilities(&self) -> Capabilities {
        Capabilities::of(&self.info)
    }
}

pub(super) struct Frameworks {
    present: FxHashMap<Arc<str>, Framework>,
    completed: VecDeque<Framework>,
}

impl Frameworks {
    pub(super) fn new(started_at: Time) -> Self {
        let jobs = Framework::new(described(JOBS_FRAMEWORK, JOBS_FRAMEWORK, &[]), Origin::Native, started_at);
        Self { present: FxHashMap::from_iter([(JOBS_FRAMEWORK.into(), jobs)]), completed: VecDeque::new() }
    }

    /// One that has not been removed.
    pub(super) fn get(&self, id: &str) -> Option<&Framework> {
        self.present.get(id)
    }

    pub(super) fn get_mut(&mut self, id: &str) -> Option<&mut Framework> {
        self.present.get_mut(id)
    }

    /// The most recently removed ones, oldest first.
    pub(super) fn completed(&self) -> impl DoubleEndedIterator<Item = &Framework> {
        self.completed.iter()
    }

    pub(super) fn insert(&mut self, id: Arc<str>, framework: Framework) {
        self.present.insert(id, framework);
    }

    pub(super) fn subscribed(&mut self, id: &Arc<str>, info: v1::FrameworkInfo, origin: Origin, now: Time) {
        match self.present.get_mut(id) {
            Some(known) => (known.info, known.origin, known.reregistered_at) = (info, origin, Some(now)),
            None => self.insert(id.clone(), Framework::new(info, origin, now)),
        }
    }

    pub(super) fn complete(&mut self, id: &str, now: Time) {
        self.completed.extend(self.present.remove(id).map(|it| Framework { removed_at: Some(now), ..it }));
        if self.completed.len() > COMPLETED_KEPT {
            self.completed.pop_front();
        }
    }
}

impl Driver {
    /// Who last subscribed as a framework that is present or was lately removed, on either API.
    pub(crate) fn mesos_principal_of(&self, id: &str) -> Option<&str> {
        let is_it = |it: &&Framework| it.info.id.as_ref().is_some_and(|own| own.value == id);
        let known = self.mesos.frameworks.get(id).or_else(|| self.mesos.frameworks.completed().rfind(is_it))?;
        known.info.principal.as_deref().filter(|principal| !principal.is_empty())
    }

    /// Those that have not been removed, each with whether it is connected. The one that runs jobs is first.
    pub(super) fn mesos_frameworks(&self) -> Vec<(Framework, bool)> {
        let known = |id: &str| self.mesos.frameworks.get(id).cloned();
        let listed = self.cluster.frameworks().into_iter().map(|it| {
            let adopted =
                || Framework::new(described(&it.id, &it.name, &it.roles), Origin::Recovered, self.started_at());
            (known(&it.id).unwrap_or_else(adopted), it.connected)
        });
        known(JOBS_FRAMEWORK).map(|jobs| (jobs, true)).into_iter().chain(listed).collect()
    }
}

/// What a framework on gRPC would have said to Mesos, but for its id.
pub(crate) fn native_info(subscription: &Subscription, principal: Option<&str>) -> v1::FrameworkInfo {
    let mut info = described("", &subscription.name, &subscription.roles);
    if info.roles.is_empty() {
        info.roles.push(Role::default().to_string());
    }
    let optional = [
        (subscription.gpu_aware, Type::GpuResources),
        (subscription.revocable_aware, Type::RevocableResources),
        (subscription.shared_aware, Type::SharedResources),
    ];
    info.capabilities.extend(optional.into_iter().filter(|&(has, _)| has).map(|(_, kind)| capability(kind)));
    let (failover_timeout, principal) = (Some(subscription.failover.as_secs_f64()), principal.map(str::to_owned));
    v1::FrameworkInfo { failover_timeout, principal, ..info }
}

fn described(id: &str, name: &str, roles: &[Role]) -> v1::FrameworkInfo {
    let always = [Type::MultiRole, Type::ReservationRefinement, Type::PartitionAware, Type::TaskKillingState];
    v1::FrameworkInfo {
        id: Some(framework_id(id)),
        name: name.to_owned(),
        roles: roles.iter().map(Role::to_string).collect(),
        capabilities: always.map(capability).into(),
        ..Default::default()
    }
}

fn capability(kind: Type) -> Capability {
    Capability { r#type: Some(kind.into()) }
}
