//! Making a cluster from records.
//!
//! It is the saved one as it would be had every connection broken at once: agents are away, with their tasks
//! still charged, and so are frameworks. Whatever happens from there happens after any disconnection.

mod agents;
mod jobs;
mod tasks;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use apportion_types::{Invalid, Quantity, Role};
use prost::Message;

use self::jobs::SavedJob;
use self::tasks::SavedTask;
use super::key::Key;
use super::records::{self, FORMAT};
use super::roles::SavedRole;
use super::{RECORD_PREFIX, RoleSettings};
use crate::ledger::PastUsage;
use crate::usage::UsageTotals;
use crate::{Cluster, Config, Effect, Error, Subscription, Time, Usage};

/// Why records do not make a cluster.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RestoreError {
    #[error("its records have format {found}, and this version of Apportion reads only up to {FORMAT}")]
    Newer { found: u32 },
    #[error("its record {key:?} is damaged: {cause}")]
    Damaged { key: String, cause: String },
    #[error("it holds agents or work of its own, which a scheduler for {of} cannot have")]
    NotAMirror { of: &'static str },
    /// What the config now says about this role does not fit with what operators have set.
    #[error("{cause}")]
    Role { role: Role, cause: Error },
    #[error(transparent)]
    Config(Error),
}

impl RestoreError {
    pub fn damaged(key: impl Display, cause: impl Display) -> Self {
        Self::Damaged { key: key.to_string(), cause: cause.to_string() }
    }
}

#[derive(Default)]
struct Contents<'a> {
    roles: BTreeMap<Role, SavedRole>,
    usage: Vec<(Role, records::Usage)>,
    user_usage: Vec<(String, records::Usage)>,
    agents: Vec<(&'a str, records::Agent)>,
    frameworks: Vec<(&'a str, records::Framework)>,
    jobs: BTreeMap<u64, SavedJob>,
    /// By agent, oldest first.
    tasks: BTreeMap<&'a str, Vec<SavedTask>>,
    totals: UsageTotals,
    /// The keys of records that are written in another form now.
    obsolete: Vec<String>,
}

fn decode<M: Message + Default>(value: &[u8]) -> Result<M, Invalid> {
    M::decode(value).map_err(|error| Invalid::new(error.to_string()))
}

impl<'a> Contents<'a> {
    fn add(&mut self, key: &'a str, value: &[u8]) -> Result<(), Invalid> {
        match Key::parse(key).ok_or_else(|| Invalid::new("there is no such kind of record"))? {
            Key::Header => {}
            Key::Role(name) => drop(self.roles.insert(name.parse()?, SavedRole::read(decode(value)?)?)),
            Key::UserUsage(user) => self.user_usage.push((user.to_owned(), decode(value)?)),
            Key::Usage(name) => self.usage.push((name.parse()?, decode(value)?)),
            Key::Agent(id) => self.agents.push((id, decode(value)?)),
            Key::Framework(id) => self.frameworks.push((id, decode(value)?)),
            Key::Job(serial) => self.jobs.entry(serial).or_default().job = Some(decode(value)?),
            Key::Progress(serial) => self.jobs.entry(serial).or_default().progress = Some(decode(value)?),
            Key::Reruns { job, .. } => {
                self.jobs.entry(job).or_default().reruns.extend(decode::<records::Reruns>(value)?.tasks);
            }
            Key::Rerun { job, index } => {
                self.jobs.entry(job).or_default().add_requeued(index, &decode(value)?);
                self.obsolete.push(key.to_owned());
            }
            Key::Total { day, role, owner } => {
                let records::Total { seconds, ended_tasks, cpu_seconds } = decode(value)?;
                let payer = (owner.into(), (!role.is_empty()).then(|| role.parse()).transpose()?);
                self.totals.days.entry(day).or_default().insert(payer, Usage { seconds, ended_tasks, cpu_seconds });
            }
            Key::Task { launch, agent } => {
                self.tasks.entry(agent).or_default().push(SavedTask::read(launch, decode(value)?)?);
            }
        }
        Ok(())
    }
}

fn read_header(records: &BTreeMap<&str, &[u8]>) -> Result<records::Header, RestoreError> {
    let damaged = |cause: &dyn Display| RestoreError::damaged(Key::Header, cause);
    let header: records::Header = match records.get(Key::Header.to_string().as_str()) {
        Some(value) => decode(value).map_err(|error| damaged(&error))?,
        None if records.is_empty() => return Ok(records::Header::default()),
        None => return Err(damaged(&"it is missing")),
    };
    match header.format {
        found if found > FORMAT => Err(RestoreError::Newer { found }),
        // They are counted up from.
        _ if header.launch.max(header.job).max(header.request) > u64::MAX / 2 => {
            Err(damaged(&"a count is out of range"))
        }
        _ => Ok(header),
    }
}

impl Cluster {
    /// A cluster that reports its writes, made from those of an earlier one, or from none. Records whose keys
    /// do not start with [`RECORD_PREFIX`] are passed over. `roles` is what the config file says.
    ///
    /// Its first effects announce the tasks that are live.
    pub fn restore<'a>(
        config: Config,
        roles: BTreeMap<Role, RoleSettings>,
        now: Time,
        records: impl IntoIterator<Item = (&'a str, &'a [u8])>,
    ) -> Result<Self, RestoreError> {
        let records: BTreeMap<_, _> = records.into_iter().filter(|(key, _)| key.starts_with(RECORD_PREFIX)).collect();
        let header = read_header(&records)?;
        let mut contents = Contents::default();
        for (key, value) in records {
            contents.add(key, value).map_err(|cause| RestoreError::damaged(key, cause))?;
        }

        let has_own_work = !(contents.agents.is_empty() && contents.jobs.is_empty() && contents.frameworks.is_empty());
        if let Some(mirrored) = config.mirrored.filter(|_| has_own_work) {
            return Err(RestoreError::NotAMirror { of: mirrored.framework });
        }

        let mut cluster = Self::new(config, now).map_err(RestoreError::Config)?;
        let serials = &mut cluster.serials;
        serials.launch = serials.launch.max(header.launch);
        (serials.inherited_launch, serials.job, serials.request) = (serials.launch, header.job, header.request);
        cluster.usage = contents.totals;
        cluster.restore_frameworks(contents.frameworks)?;
        cluster.restore_jobs(contents.jobs)?;
        // Before quota and demand, which may name only so many resources that no agent has.
        cluster.restore_agents(contents.agents, contents.tasks)?;
        let edited = cluster.restore_roles(contents.roles, &roles)?;
        cluster.effects.retain(|effect| matches!(effect, Effect::TaskChanged(_)));

        cluster.resume_jobs();

        // From here on the cluster differs from its records.
        cluster.start_saving(roles, contents.obsolete);
        edited.iter().for_each(|role| cluster.roles.unsaved.note(role));
        if header.format == 1 {
            cluster.migrate_jobs();
        }
        cluster.review_resumed_jobs();
        cluster.tasks.trim_ended(cluster.config.ended_tasks_kept);
        cluster.restore_usage(contents.usage, contents.user_usage)?;
        Ok(cluster)
    }

    fn restore_frameworks(&mut self, mut saved: Vec<(&str, records::Framework)>) -> Result<(), RestoreError> {
        saved.sort_by_key(|(_, record)| record.removal);
        for (id, records::Framework { name, roles, failover, removal, owner }) in saved {
            let restored = match removal {
                Some(order) => self.frameworks.restore_removed(id, order, owner),
                None => roles.iter().map(|role| Ok(role.parse()?)).collect::<Result<_, Error>>().and_then(|roles| {
                    let (id, failover) = (Some(id.to_owned()), Duration::from_millis(failover));
                    self.await_framework(Subscription { id, name, owner, roles, failover, ..Subscription::default() })
                }),
            };
            restored.map_err(|cause| RestoreError::damaged(Key::Framework(id), cause))?;
        }
        Ok(())
    }

    fn restore_usage(
        &mut self,
        of_roles: Vec<(Role, records::Usage)>,
        of_users: Vec<(String, records::Usage)>,
    ) -> Result<(), RestoreError> {
        self.history.start_saving();
        for (role, record) in of_roles {
            let usage = self.read_usage(Key::Usage(role.as_str()), record)?;
            self.history.restore(role, usage, self.now);
        }
        self.user_history.start_saving();
        for (user, record) in of_users {
            let usage = self.read_usage(Key::UserUsage(&user), record)?;
            self.user_history.restore(&user.into(), usage);
        }
        Ok(())
    }

    fn read_usage(&mut self, key: Key<'_>, record: records::Usage) -> Result<PastUsage, RestoreError> {
        let mut usage = PastUsage::new(Time::from_millis(record.as_of));
        for records::ResourceUsage { name, in_use, averages } in record.resources {
            let averages = averages.try_into().ok().filter(|all: &[f64; _]| all.iter().all(|it| it.is_finite()));
            let averages = averages.ok_or_else(|| RestoreError::damaged(key, "its averages are not nine numbers"))?;
            // With no room for the name, no agent has the resource, and so its past matters to nobody.
            let interned = self.catalog.intern_amounts(&[(name, Quantity::ZERO)].into_iter().collect());
            for (resource, _) in interned.unwrap_or_default() {
                usage.in_use[resource] = in_use;
                usage.averages.push((resource, averages));
            }
        }
        Ok(usage)
    }
}
