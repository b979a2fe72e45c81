//! Planned maintenance: a schedule of machines, which are announced to frameworks and then taken down.

mod notices;
mod schedule;

use std::collections::BTreeMap;
use std::sync::Arc;

use apportion_core::AgentSpec;
use apportion_mesos::http::Error;
use apportion_mesos::v1;
use apportion_mesos::v1::maintenance::ClusterStatus;
use apportion_mesos::v1::maintenance::cluster_status::DrainingMachine;
use apportion_types::Invalid;
use axum::http::StatusCode;
use tracing::info;

use self::notices::Notices;
use self::schedule::{Machine, Schedule};
use super::Api;
use super::saving::ScheduleRecord;
use crate::driver::Driver;

#[derive(Default)]
pub(super) struct Maintenance {
    schedule: Schedule,
    notices: Notices,
}

impl Maintenance {
    pub(super) fn record(&self) -> ScheduleRecord {
        let down = self.schedule.machines.values().filter(|entry| entry.is_down).map(|entry| entry.id.clone());
        ScheduleRecord { schedule: self.schedule.written.clone(), down: down.collect() }
    }

    pub(super) fn restore(&mut self, ScheduleRecord { schedule, down }: ScheduleRecord) -> Result<(), Invalid> {
        self.schedule = Schedule::read(schedule)?;
        if down.is_empty() { Ok(()) } else { self.schedule.take_down(&Machine::read_all("down", &down)?) }
    }
}

pub(super) async fn schedule(api: &Api) -> Result<v1::maintenance::Schedule, Error> {
    Ok(api.driver.look(|driver| driver.mesos.maintenance.schedule.written.clone()).await?)
}

pub(super) async fn status(api: &Api) -> Result<ClusterStatus, Error> {
    Ok(api.driver.look(|driver| driver.maintenance_status()).await?)
}

pub(super) async fn update_schedule(api: &Api, written: v1::maintenance::Schedule) -> Result<StatusCode, Error> {
    let new = Schedule::read(written)?;
    let machines = new.machines.len();
    change(api, move |schedule| schedule.replace(new).inspect(|()| info!(machines, "maintenance schedule set"))).await
}

pub(super) async fn start(api: &Api, ids: &[v1::MachineId]) -> Result<StatusCode, Error> {
    let machines = Machine::read_all("machines", ids)?;
    change(api, move |schedule| schedule.take_down(&machines).inspect(|()| log_mode(&machines, "down"))).await
}

pub(super) async fn stop(api: &Api, ids: &[v1::MachineId]) -> Result<StatusCode, Error> {
    let machines = Machine::read_all("machines", ids)?;
    change(api, move |schedule| schedule.bring_up(&machines).inspect(|()| log_mode(&machines, "up"))).await
}

fn log_mode(machines: &[Machine], mode: &str) {
    machines.iter().for_each(|machine| info!(machine = machine.to_string(), "machine {mode}"));
}

async fn change(
    api: &Api,
    change: impl FnOnce(&mut Schedule) -> Result<(), Invalid> + Send + 'static,
) -> Result<StatusCode, Error> {
    let carry_out = |driver: &mut Driver| {
        change(&mut driver.mesos.maintenance.schedule)?;
        driver.save_schedule();
        for agent in Vec::from_iter(driver.mesos.operator.tenures.keys().cloned()) {
            driver.apply_schedule_to(&agent);
            driver.carry_out_effects();
        }
        Ok(StatusCode::OK)
    };
    api.driver.ask(carry_out).await?
}

impl Driver {
    /// Why this agent may not be in the cluster, if its machine is down.
    pub(crate) fn machine_down(&self, agent: &AgentSpec) -> Option<String> {
        let machines = self.mesos.maintenance.schedule.machines_of(agent);
        let (machine, _) = machines.into_iter().find(|(_, entry)| entry.is_down)?;
        Some(format!("the machine {machine} is down for maintenance; start its agent again once it is up"))
    }

    /// Brings an agent in line with its machine's mode and window.
    pub(super) fn apply_schedule_to(&mut self, agent: &Arc<str>) {
        let Some(spec) = self.cluster.agent_spec(agent).cloned() else { return };
        if let Some(cause) = self.machine_down(&spec) {
            return self.expel_agent(agent, cause);
        }
        let maintenance = &self.mesos.maintenance;
        let window = maintenance.schedule.machines_of(&spec).first().map(|(_, entry)| entry.unavailability);
        if window != maintenance.unavailability(agent) {
            self.withdraw_notice(agent);
            if let Some(window) = window {
                self.mesos.maintenance.notices.post(spec, window);
            }
            // This fails only for an agent that is not in the books.
            let _ = self.cluster.renew_offers(agent);
        } else {
            self.mesos.maintenance.notices.update_agent(spec);
        }
    }

    fn maintenance_status(&self) -> ClusterStatus {
        let Maintenance { schedule, notices } = &self.mesos.maintenance;
        // Of a framework's answers for one machine's agents, the latest stands.
        let mut answers = BTreeMap::<_, BTreeMap<_, v1::allocator::InverseOfferStatus>>::new();
        for (agent, status) in notices.answers() {
            for (machine, _) in schedule.machines_of(agent) {
                let known = answers.entry(machine).or_default().entry(status.framework_id.value.clone());
                let known = known.or_insert_with(|| status.clone());
                if known.timestamp.nanoseconds < status.timestamp.nanoseconds {
                    *known = status.clone();
                }
            }
        }
        let mut status = ClusterStatus::default();
        for (machine, entry) in &schedule.machines {
            if entry.is_down {
                status.down_machines.push(entry.id.clone());
            } else {
                let statuses = answers.remove(machine).unwrap_or_default().into_values().collect();
                status.draining_machines.push(DrainingMachine { id: entry.id.clone(), statuses });
            }
        }
        status
    }
}
