//! The keys of the config file. What is left out is `None`, and gets its default elsewhere.

use std::collections::BTreeMap;
use std::fmt;
use std::num::{NonZeroU32, NonZeroUsize};
use std::time::Duration;

use apportion_core::{JobCaps, JobRules, Quota, RoleJobRules};
use apportion_driver::policy::Digest;
use apportion_runtime::Limits;
use apportion_types::{Quantities, Role, deserialize_duration};
use serde::{Deserialize, Deserializer, de};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Tables {
    pub(super) allocator: Policy,
    pub(super) placer: Policy,
    pub(super) reclaimer: Policy,
    pub(super) sandbox: Limits,
    pub(super) watchdog: Watchdog,
    pub(super) offers: Offers,
    pub(super) agents: Agents,
    pub(super) frameworks: Frameworks,
    pub(super) placeholders: Placeholders,
    pub(super) preemption: Preemption,
    pub(super) jobs: Jobs,
    pub(super) history: History,
    pub(super) kubernetes: apportion_frontend_kubernetes::Settings,
    /// Parents sort before their children.
    pub(super) roles: BTreeMap<Role, RoleSettings>,
    pub(super) users: BTreeMap<String, UserSettings>,
}

impl Tables {
    pub(super) fn job_rules(&self) -> JobRules {
        let (jobs, default) = (&self.jobs, JobRules::default());
        let of_user = |&UserSettings { max_jobs, max_priority }| JobCaps { max_jobs, max_priority };
        let of_role = |&RoleSettings { max_jobs, max_priority, default_time, max_time, .. }| RoleJobRules {
            caps: JobCaps { max_jobs, max_priority },
            default_time,
            max_time,
        };
        let roles = self.roles.iter().map(|(role, settings)| (role.clone(), of_role(settings)));
        JobRules {
            max_per_user: jobs.max_per_user.unwrap_or(default.max_per_user),
            max_per_role: jobs.max_per_role.unwrap_or(default.max_per_role),
            max_priority: jobs.max_priority.unwrap_or(default.max_priority),
            max_bytes_per_user: jobs.max_mib_per_user.map_or(default.max_bytes_per_user, |mib| (mib as usize) << 20),
            users: self.users.iter().map(|(user, settings)| (user.clone(), of_user(settings))).collect(),
            roles: roles.filter(|(_, rules)| *rules != RoleJobRules::default()).collect(),
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with `policy`, `settings` and `digests`")]
pub(super) struct Policy {
    pub(super) policy: Option<String>,
    pub(super) settings: serde_json::Map<String, serde_json::Value>,
    pub(super) digests: Option<Vec<Digest>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct Watchdog {
    pub(super) faults: Option<NonZeroUsize>,
    #[serde(deserialize_with = "timeout")]
    pub(super) fault_window: Option<Duration>,
    #[serde(deserialize_with = "timeout")]
    pub(super) stall_time: Option<Duration>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct Offers {
    #[serde(deserialize_with = "timeout")]
    pub(super) timeout: Option<Duration>,
    pub(super) minimum: Option<Vec<ResourceText>>,
    #[serde(deserialize_with = "deserialize_duration")]
    pub(super) max_decline_pause: Option<Duration>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct Agents {
    #[serde(deserialize_with = "timeout")]
    pub(super) timeout: Option<Duration>,
    #[serde(deserialize_with = "timeout")]
    pub(super) lost_timeout: Option<Duration>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct Frameworks {
    #[serde(deserialize_with = "timeout")]
    pub(super) unclaimed_task_timeout: Option<Duration>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct Placeholders {
    #[serde(deserialize_with = "timeout")]
    pub(super) timeout: Option<Duration>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with `allow` and `per_minute`")]
pub(super) struct Preemption {
    pub(super) allow: bool,
    pub(super) per_minute: Option<NonZeroU32>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct Jobs {
    #[serde(deserialize_with = "deserialize_duration")]
    pub(super) completing_time: Option<Duration>,
    pub(super) max_requeues: Option<u32>,
    pub(super) max_per_user: Option<u32>,
    pub(super) max_per_role: Option<u32>,
    pub(super) max_priority: Option<i32>,
    pub(super) max_mib_per_user: Option<u32>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with `max_jobs` and `max_priority`")]
pub(super) struct UserSettings {
    max_jobs: Option<u32>,
    max_priority: Option<i32>,
}

/// With no history at all, a client could never learn how a quick job ended.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct History {
    pub(super) offers: Option<NonZeroUsize>,
    pub(super) tasks: Option<NonZeroUsize>,
    pub(super) jobs: Option<NonZeroUsize>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with `weight`, `guarantee` and `limit`")]
pub(super) struct RoleSettings {
    pub(super) weight: Option<f64>,
    pub(super) guarantee: ResourceText,
    pub(super) limit: ResourceText,
    max_jobs: Option<u32>,
    max_priority: Option<i32>,
    #[serde(deserialize_with = "timeout")]
    pub(super) default_time: Option<Duration>,
    #[serde(deserialize_with = "timeout")]
    pub(super) max_time: Option<Duration>,
}

impl RoleSettings {
    pub(super) fn quota(&self) -> Quota {
        Quota { guarantee: self.guarantee.0.clone(), limit: self.limit.0.clone() }
    }
}

/// Amounts that show their form when they are given as a table or a number.
#[derive(Debug, Default)]
pub(super) struct ResourceText(pub(super) Quantities);

impl<'de> Deserialize<'de> for ResourceText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl de::Visitor<'_> for Visitor {
            type Value = ResourceText;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(r#"a string such as "cpus:4;mem:8192""#)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<ResourceText, E> {
                let amounts: Quantities = text.parse().map_err(E::custom)?;
                // It is what a template leaves of a variable that is not set, and would lift a limit unnoticed.
                if amounts.is_empty() {
                    return Err(E::custom(r#"it names no resource; write amounts such as "cpus:4", or leave it out"#));
                }
                Ok(ResourceText(amounts))
            }
        }

        deserializer.deserialize_str(Visitor)
    }
}

fn timeout<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let timeout: Duration = deserialize_duration(deserializer)?;
    // The cluster's clock counts milliseconds.
    if timeout.as_millis() == 0 {
        return Err(de::Error::custom("a timeout must be at least 1ms"));
    }
    Ok(Some(timeout))
}
