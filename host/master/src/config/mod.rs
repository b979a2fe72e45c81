//! The config file, and the cluster and plugins that it describes.

#[cfg(test)]
mod manual_tests;
mod pulled;
mod reload;
mod schema;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::num::{NonZeroU32, NonZeroUsize};
use std::ops::Range;
use std::path::{Path, PathBuf};

use apportion_access::ServerOptions;
use apportion_core::{Cluster, PolicyKind, RestoreError, RoleSettings, Time};
use apportion_driver::policy::{Loader, PolicyConfig, Watchdog};
use apportion_frontend_kubernetes::{KUBERNETES, Settings};
use apportion_runtime::{Choice, Code, Plugin, PluginInfo, Runtime};
use apportion_store::Contents;
use apportion_types::{Role, printable, read_text_file};
use toml::de::DeTable;

use self::pulled::Pulled;
pub(crate) use self::reload::Reloader;
use self::schema::Tables;
use crate::{Error, Kubernetes};

/// A message can quote the file, which may be anything.
const MAX_CAUSE_CHARS: usize = 1000;
const DEFAULT_PREEMPTIONS_PER_MINUTE: u32 = 600;

/// How a master behaves. The default is what an empty config file gives.
#[derive(Debug, Default)]
pub struct Config {
    tables: Tables,
    /// Kept so that an error that shows only later can still name its line.
    path: PathBuf,
    text: String,
    pub(crate) access: ServerOptions,
    pub(crate) cluster_id: Option<String>,
    pub(crate) adopts: bool,
    kubernetes: Option<Kubernetes>,
}

impl Config {
    /// Reads a TOML file. The policies that it names are checked when the master starts.
    pub fn load(path: &Path) -> Result<Self, Error> {
        let text = read_text_file(path).map_err(|cause| Error::ReadConfig { path: path.to_owned(), cause })?;
        Self::parse(path, &text)
    }

    /// Adds what protects the port. Without it, whoever can connect may do everything.
    pub fn with_access(self, access: ServerOptions) -> Self {
        Self { access, ..self }
    }

    /// Does the rest of what a master does with this before it opens its store, and returns the policies. It blocks.
    pub fn check(&self) -> Result<[PluginInfo; 3], Error> {
        self.access.check()?;
        Ok(self.policies(None)?.plugins.map(|plugin| plugin.info().clone()))
    }

    /// Names the cluster that the store must hold. One that no agent has joined takes this id.
    pub fn with_cluster_id(self, cluster_id: Option<String>) -> Self {
        Self { cluster_id, ..self }
    }

    /// Whether the store is to take in agents of its cluster that have obeyed an earlier store. That is saved in it.
    pub fn with_adoption(self, adopts: bool) -> Self {
        Self { adopts, ..self }
    }

    /// Has the master schedule a Kubernetes cluster. It then takes no agents, jobs or frameworks.
    pub fn with_kubernetes(self, kubernetes: Option<Kubernetes>) -> Self {
        Self { kubernetes, ..self }
    }

    pub(crate) fn kubernetes(&self) -> Option<(&Kubernetes, &Settings)> {
        Some((self.kubernetes.as_ref()?, &self.tables.kubernetes))
    }

    fn parse(path: &Path, text: &str) -> Result<Self, Error> {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let mut config = Self { path: path.to_owned(), text: text.to_owned(), ..Self::default() };
        config.tables = toml::from_str(text).map_err(|error| config.error(error.span(), explain(text, &error)))?;
        // Only a cluster can tell whether the roles' quotas fit together.
        config.cluster(String::new(), Time::default())?;
        Ok(config)
    }

    /// The cluster that a store holds, with whatever has been edited in the file's roles since it was saved.
    pub(crate) fn restore(&self, instance: String, now: Time, contents: &Contents) -> Result<Cluster, Error> {
        let records = contents.iter().map(|(key, value)| (key.as_str(), value.as_slice()));
        Cluster::restore(self.core(instance), self.roles(), now, records).map_err(|error| match error {
            RestoreError::Role { role, cause } => self.blame(&["roles", role.as_str()])(misfit(cause)),
            RestoreError::Config(cause) => self.error(None, cause),
            error => error.into(),
        })
    }

    fn roles(&self) -> BTreeMap<Role, RoleSettings> {
        let roles = self.tables.roles.iter().map(|(role, settings)| {
            let weight = settings.weight.unwrap_or(RoleSettings::default().weight);
            (role.clone(), RoleSettings { weight, quota: settings.quota() })
        });
        roles.collect()
    }

    /// An empty cluster with the configured roles.
    pub(crate) fn cluster(&self, instance: String, now: Time) -> Result<Cluster, Error> {
        let mut cluster = Cluster::new(self.core(instance), now).map_err(|error| self.error(None, error))?;
        for (role, settings) in &self.tables.roles {
            if let Some(weight) = settings.weight {
                cluster.set_weight(role, weight).map_err(self.blame(&["roles", role.as_str(), "weight"]))?;
            }
            if settings.default_time.zip(settings.max_time).is_some_and(|(default, max)| default > max) {
                return Err(self.blame(&["roles", role.as_str(), "default_time"])(
                    "it is more than the role's max_time",
                ));
            }
            // By force, because there are no agents yet to cover any guarantee.
            cluster.set_quota(role, &settings.quota(), true).map_err(self.blame(&["roles", role.as_str()]))?;
        }
        Ok(cluster)
    }

    fn core(&self, instance: String) -> apportion_core::Config {
        let Tables { offers, agents, frameworks, placeholders, preemption, jobs, history, .. } = &self.tables;
        let default = apportion_core::Config::default();
        let minimum = offers.minimum.as_ref().map(|sizes| sizes.iter().map(|size| size.0.clone()).collect());
        let per_minute = preemption.per_minute.map_or(DEFAULT_PREEMPTIONS_PER_MINUTE, NonZeroU32::get);
        apportion_core::Config {
            instance,
            minimum_offer: minimum.unwrap_or(default.minimum_offer),
            offer_timeout: offers.timeout.or(default.offer_timeout),
            max_decline_pause: offers.max_decline_pause.unwrap_or(default.max_decline_pause),
            agent_timeout: agents.timeout.unwrap_or(default.agent_timeout),
            agent_lost_timeout: agents.lost_timeout.unwrap_or(default.agent_lost_timeout),
            unclaimed_task_timeout: frameworks.unclaimed_task_timeout.unwrap_or(default.unclaimed_task_timeout),
            placeholder_timeout: placeholders.timeout.unwrap_or(default.placeholder_timeout),
            preemptions_per_minute: if preemption.allow { per_minute } else { 0 },
            job_completing_time: jobs.completing_time.unwrap_or(default.job_completing_time),
            max_requeues: jobs.max_requeues.unwrap_or(default.max_requeues),
            job_rules: self.tables.job_rules(),
            policy_memory: (self.tables.sandbox.memory_mib as usize) << 20,
            ended_offers_kept: history.offers.map_or(default.ended_offers_kept, NonZeroUsize::get),
            ended_tasks_kept: history.tasks.map_or(default.ended_tasks_kept, NonZeroUsize::get),
            ended_jobs_kept: history.jobs.map_or(default.ended_jobs_kept, NonZeroUsize::get),
            mirrored: self.kubernetes.as_ref().map(|_| KUBERNETES),
        }
    }

    /// Compiles the configured policies, which blocks. A master's `work_dir` keeps copies of those from registries.
    pub(crate) fn policies(&self, work_dir: Option<&Path>) -> Result<PolicyConfig, Error> {
        let pins = PolicyKind::ALL.map(|kind| self.policy_table(kind).digests.clone());
        let loader = Loader { runtime: self.runtime()?, pins };
        let [allocator, placer, reclaimer] = PolicyKind::ALL.map(|kind| self.plugin(&loader, kind, work_dir));
        let (watchdog, allows_preemption) = (self.watchdog(), self.tables.preemption.allow);
        Ok(PolicyConfig { loader, plugins: [allocator?, placer?, reclaimer?], watchdog, allows_preemption })
    }

    /// Policies that were compiled for an earlier form of this file, with what a reload may have changed since.
    pub(crate) fn refresh(&self, policies: PolicyConfig) -> PolicyConfig {
        PolicyConfig { watchdog: self.watchdog(), allows_preemption: self.tables.preemption.allow, ..policies }
    }

    fn watchdog(&self) -> Watchdog {
        let (table, default) = (&self.tables.watchdog, Watchdog::default());
        Watchdog {
            faults: table.faults.unwrap_or(default.faults),
            fault_window: table.fault_window.unwrap_or(default.fault_window),
            stall_time: table.stall_time.unwrap_or(default.stall_time),
        }
    }

    fn runtime(&self) -> Result<Runtime, Error> {
        Runtime::new(self.tables.sandbox.clone()).map_err(|error| match error {
            apportion_runtime::Error::Limits { key, .. } => self.blame(&["sandbox", key])(error),
            _ => self.blame(&["sandbox"])(error),
        })
    }

    fn plugin(&self, loader: &Loader, kind: PolicyKind, work_dir: Option<&Path>) -> Result<Plugin, Error> {
        let choice = self.choice(kind);
        let load = |code: &Code| {
            loader.load(kind, code, &choice.settings).map_err(|error| {
                // The settings are at fault if the policy does without them.
                let loads_plain = !choice.settings.is_empty() && loader.load(kind, code, &Default::default()).is_ok();
                self.blame(&[kind.as_str(), if loads_plain { "settings" } else { "policy" }])(error)
            })
        };
        let code = loader.runtime.find(kind, &choice.source).map_err(self.blame(&[kind.as_str(), "policy"]));
        let plugin = code.and_then(|code| load(&code));
        match work_dir.filter(|_| choice.is_in_registry()) {
            Some(work_dir) => Pulled::new(work_dir, kind, &choice.source).keep_or_recall(plugin, load),
            None => plugin,
        }
    }

    fn policy_table(&self, kind: PolicyKind) -> &schema::Policy {
        match kind {
            PolicyKind::Allocator => &self.tables.allocator,
            PolicyKind::Placer => &self.tables.placer,
            PolicyKind::Reclaimer => &self.tables.reclaimer,
        }
    }

    fn choice(&self, kind: PolicyKind) -> Choice {
        let table = self.policy_table(kind);
        let mut choice = table.policy.as_deref().map_or_else(|| Choice::default_for(kind), Choice::named);
        choice.settings = table.settings.clone();
        if choice.is_file()
            && let Some(directory) = self.path.parent()
        {
            choice.source = directory.join(&choice.source).display().to_string();
        }
        choice
    }

    /// Makes errors about the key at `path`, or else about the last key on the way to it that the file has.
    fn blame<E: Display>(&self, path: &[&str]) -> impl FnOnce(E) -> Error {
        move |cause| {
            let root = DeTable::parse(&self.text).ok();
            let (mut table, mut span) = (root.as_ref().map(|root| root.get_ref()), None);
            for &name in path {
                let Some((key, value)) = table.and_then(|table| table.get_key_value(name)) else { break };
                (table, span) = (value.get_ref().as_table(), Some(key.span()));
            }
            self.error(span, cause)
        }
    }

    /// An error about the part of the file that `span` covers.
    fn error(&self, span: Option<Range<usize>>, cause: impl Display) -> Error {
        let cause = printable(&cause.to_string(), MAX_CAUSE_CHARS);
        match span {
            Some(span) => {
                let line = self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1;
                Error::ConfigLine { path: self.path.clone(), line, cause }
            }
            None if self.path.as_os_str().is_empty() => Error::Config { place: "the default config".to_owned(), cause },
            None => Error::Config { place: self.path.display().to_string(), cause },
        }
    }
}

fn misfit(cause: apportion_core::Error) -> String {
    format!("with the quota that operators have set, {cause}; undo the edit, and use `apportion quota set`")
}

/// The parser's message, with the right form where the mistake is a common one.
fn explain(text: &str, error: &toml::de::Error) -> String {
    let message = error.message();
    let line = error.span().and_then(|span| {
        let start = text.get(..span.start)?.rfind('\n').map_or(0, |newline| newline + 1);
        text[start..].lines().next()
    });
    match line.and_then(unquoted_sub_role) {
        Some(role) => format!("{message}; a sub-role is written as [roles.\"{role}\"]"),
        None => format!("{message}{}", apportion_typo::suggestion_in::<Tables>(toml::from_str(text).ok())),
    }
}

/// The role that a header such as `[roles.eng.web]` or `[roles.eng/web]` is meant for.
fn unquoted_sub_role(line: &str) -> Option<Role> {
    let (path, _) = line.trim_start().strip_prefix("[roles.")?.split_once(']')?;
    let (_, last) = path.trim().rsplit_once(['.', '/'])?;
    let is_other_mistake = path.contains(['"', '\'']) || ["weight", "guarantee", "limit"].contains(&last);
    path.trim().replace('.', "/").parse().ok().filter(|_| !is_other_mistake)
}
