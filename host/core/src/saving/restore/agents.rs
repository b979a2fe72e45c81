use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use apportion_types::{Attributes, Invalid, Resources};

use super::RestoreError;
use super::tasks::SavedTask;
use crate::agents::{Absentee, Duty};
use crate::ledger::Bundle;
use crate::saving::convert::read_case;
use crate::saving::key::Key;
use crate::saving::records::{self, DEPARTURES};
use crate::{AgentSpec, Cluster, Drain, Error};

impl Cluster {
    pub(super) fn restore_agents(
        &mut self,
        saved: Vec<(&str, records::Agent)>,
        mut tasks: BTreeMap<&str, Vec<SavedTask>>,
    ) -> Result<(), RestoreError> {
        for (id, record) in saved {
            let restored = self.restore_agent(id, record, tasks.remove(id).unwrap_or_default());
            restored.map_err(|cause| RestoreError::damaged(Key::Agent(id), cause))?;
        }
        // These ended on agents that have been forgotten since.
        for (id, task) in tasks.into_iter().flat_map(|(id, tasks)| tasks.into_iter().map(move |task| (id, task))) {
            let spec = Arc::new(AgentSpec { id: id.into(), hostname: task.hostname().into(), ..AgentSpec::default() });
            self.restore_ended(&spec, task).map_err(|cause| RestoreError::damaged(Key::Agent(id), cause))?;
        }
        self.tasks.sort_ended();
        Ok(())
    }

    fn restore_agent(&mut self, id: &str, record: records::Agent, tasks: Vec<SavedTask>) -> Result<(), Error> {
        let mut attributes = Attributes::default();
        record.attributes.iter().try_for_each(|it| attributes.push(&it.name, &it.value))?;
        let records::Agent { incarnation, journal, boot, hostname, address, container_runtime, .. } = record;
        let spec = AgentSpec {
            id: id.into(),
            incarnation,
            journal,
            boot,
            container_runtime,
            hostname,
            address,
            attributes,
            ..AgentSpec::default()
        };
        let spec = spec.overridden(record.overrides.into_iter().map(|it| (it.name, it.value)).collect())?;
        let duty = match record.drain {
            Some(records::Drain { max_grace, mark_gone, lets_finish, reason }) => Duty::Draining(Drain {
                max_grace: max_grace.map(Duration::from_millis),
                mark_gone,
                lets_finish,
                reason,
            }),
            None if record.is_deactivated => Duty::Deactivated,
            None => Duty::Active,
        };
        let (ended, others): (Vec<_>, Vec<_>) = tasks.into_iter().partition(SavedTask::has_ended);
        let spec = match record.absence {
            None => self.restore_present(spec, duty, record.total.parse()?, others)?,
            Some(records::Absence { order, departure, job_launches }) => {
                let (spec, departure) = (Arc::new(spec), read_case(DEPARTURES, departure)?);
                let tasks = others.into_iter().map(|task| self.restore_unreachable(&spec, task));
                let tasks = tasks.collect::<Result<_, Invalid>>()?;
                self.absentees.restore(
                    order,
                    Absentee { spec: spec.clone(), departure, duty, tasks, job_launches, lost_at: None },
                )?;
                self.await_absentee(id);
                spec
            }
        };
        Ok(ended.into_iter().try_for_each(|task| self.restore_ended(&spec, task))?)
    }

    fn restore_present(
        &mut self,
        spec: AgentSpec,
        duty: Duty,
        total: Resources,
        tasks: Vec<SavedTask>,
    ) -> Result<Arc<AgentSpec>, Error> {
        self.catalog.check_total(&total, &Bundle::default())?;
        let id = self.insert_agent(spec, &total, duty);
        self.set_total(id, total, &Vec::from_iter(tasks.iter().map(|task| task.known.clone())));
        tasks.into_iter().try_for_each(|task| self.restore_live(id, task))?;
        let spec = self.agents[id].spec.clone();
        self.disconnect_agent(&spec.id).map(|()| spec)
    }
}
