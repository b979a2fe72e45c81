//! Passing the cluster's effects on to the peers that they concern.

use std::sync::Arc;

use apportion_core::{Effect, OfferInfo, OfferKey, RescindCause, TaskStatus};
use rustc_hash::FxHashMap;
use tracing::{debug, info};

use super::{AgentEvent, Driver, FrameworkEvent};
use crate::outbox::Ending;

/// Lets a framework start on a large round's offers while the rest are being described.
const MAX_OFFERS_PER_EVENT: usize = 1024;

impl Driver {
    /// Must follow every change to the cluster, before the next one.
    pub(super) fn carry_out_effects(&mut self) {
        for effect in self.cluster.take_effects() {
            match effect {
                Effect::Offered(offers) => self.send_offers(&offers),
                Effect::Rescinded { offer, cause } => self.send_rescind(*offer, cause),
                Effect::Status(status) => self.report(status),
                Effect::AgentLost { agent } => {
                    info!(agent = agent.as_ref(), "agent removed");
                    self.frameworks.send_to_all(|| FrameworkEvent::AgentLost { agent: agent.clone() });
                }
                Effect::FrameworkRemoved { framework } => {
                    info!(framework = framework.as_ref(), "framework removed");
                    self.frameworks.close(&framework, Ending::Done);
                }
                Effect::Launch(launch) => self.agents.send(&launch.agent.id, AgentEvent::Launch(launch.clone())),
                Effect::Kill(launch) => self.agents.send(&launch.agent.id, AgentEvent::Kill(launch.clone())),
                Effect::Acknowledge { agent, framework, task, sequence } => {
                    self.agents.send(&agent, AgentEvent::Acknowledge { framework, task, sequence });
                }
                Effect::TaskChanged(task) => self.watchers.task_changed(&task),
                Effect::JobChanged(job) => {
                    info!(job = job.job.id, state = %job.state, exit_code = job.exit_code, "job changed");
                    self.watchers.job_changed(&job);
                }
            }
        }
    }

    fn send_offers(&self, keys: &[OfferKey]) {
        let mut batches = FxHashMap::<Arc<str>, Vec<OfferInfo>>::default();
        for offer in keys.iter().filter_map(|&key| self.cluster.offer(key)) {
            debug!(
                offer = offer.id,
                framework = offer.framework.as_ref(),
                role = offer.role.as_str(),
                agent = offer.agent.id.as_ref(),
                resources = offer.resources.to_string(),
                "offer made"
            );
            let batch = batches.entry(offer.framework.clone()).or_default();
            batch.push(offer);
            if batch.len() == MAX_OFFERS_PER_EVENT {
                let framework = batch[0].framework.clone();
                self.frameworks.send(&framework, FrameworkEvent::Offers(std::mem::take(batch)));
            }
        }
        for (framework, batch) in batches.into_iter().filter(|(_, batch)| !batch.is_empty()) {
            self.frameworks.send(&framework, FrameworkEvent::Offers(batch));
        }
    }

    fn send_rescind(&mut self, offer: OfferInfo, cause: RescindCause) {
        info!(offer = offer.id, framework = offer.framework.as_ref(), cause = cause.to_string(), "offer rescinded");
        if matches!(cause, RescindCause::Reclaimed(_)) {
            self.rounds.note_reclaimed(&offer);
        }
        self.frameworks.send(&offer.framework, FrameworkEvent::Rescinded { offer: offer.id, cause });
    }

    /// Tells a task's framework.
    pub(super) fn report(&self, status: TaskStatus) {
        let framework = status.framework.clone();
        debug!(
            framework = framework.as_ref(),
            task = status.task.as_ref(),
            state = %status.state,
            detail = status.message,
            "task update"
        );
        self.frameworks.send(&framework, FrameworkEvent::Update(status));
    }
}
