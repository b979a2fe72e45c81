//! Where each record is kept. Numbers are in hexadecimal of a fixed width, so that keys sort as they do.

use std::fmt;

/// Every key of a cluster's records starts with this.
pub const RECORD_PREFIX: &str = "cluster/";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Key<'a> {
    Header,
    Role(&'a str),
    /// A role's past usage.
    Usage(&'a str),
    UserUsage(&'a str),
    Agent(&'a str),
    Framework(&'a str),
    Job(u64),
    Progress(u64),
    /// Only format 1 has these.
    Rerun {
        job: u64,
        index: u32,
    },
    Reruns {
        job: u64,
        first: u32,
    },
    /// The role is empty for those that the day had no room for.
    Total {
        day: i64,
        role: &'a str,
        owner: &'a str,
    },
    Task {
        launch: u64,
        agent: &'a str,
    },
}

impl<'a> Key<'a> {
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        let number = |text| u64::from_str_radix(text, 16).ok();
        let rest = text.strip_prefix(RECORD_PREFIX)?;
        Some(match rest.split_once('/').unwrap_or((rest, "")) {
            ("header", "") => Self::Header,
            ("role", name) => Self::Role(name),
            ("usage", name) => Self::Usage(name),
            ("user-usage", user) => Self::UserUsage(user),
            ("agent", id) => Self::Agent(id),
            ("framework", id) => Self::Framework(id),
            ("job", serial) => Self::Job(number(serial)?),
            ("progress", serial) => Self::Progress(number(serial)?),
            ("rerun", rest) => {
                let (job, index) = rest.split_once('/')?;
                Self::Rerun { job: number(job)?, index: number(index)?.try_into().ok()? }
            }
            ("reruns", rest) => {
                let (job, first) = rest.split_once('/')?;
                Self::Reruns { job: number(job)?, first: number(first)?.try_into().ok()? }
            }
            ("total", rest) => {
                let (day, (role, owner)) =
                    rest.split_once('/').and_then(|(day, rest)| Some((day, rest.split_once(' ')?)))?;
                Self::Total { day: u32::try_from(number(day)?).ok()?.into(), role, owner }
            }
            ("task", rest) => {
                let (launch, agent) = rest.split_once('/')?;
                Self::Task { launch: number(launch)?, agent }
            }
            _ => return None,
        })
    }
}

impl fmt::Display for Key<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(RECORD_PREFIX)?;
        match self {
            Self::Header => f.write_str("header"),
            Self::Role(name) => write!(f, "role/{name}"),
            Self::Usage(name) => write!(f, "usage/{name}"),
            Self::UserUsage(user) => write!(f, "user-usage/{user}"),
            Self::Agent(id) => write!(f, "agent/{id}"),
            Self::Framework(id) => write!(f, "framework/{id}"),
            Self::Job(serial) => write!(f, "job/{serial:016x}"),
            Self::Progress(serial) => write!(f, "progress/{serial:016x}"),
            Self::Rerun { job, index } => write!(f, "rerun/{job:016x}/{index:08x}"),
            Self::Reruns { job, first } => write!(f, "reruns/{job:016x}/{first:08x}"),
            Self::Total { day, role, owner } => write!(f, "total/{day:08x}/{role} {owner}"),
            Self::Task { launch, agent } => write!(f, "task/{launch:016x}/{agent}"),
        }
    }
}
