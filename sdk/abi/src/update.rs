//! What the host tells policies, and which of them it concerns.

use crate::facts::News;
use crate::wire::{self, Change, Subject};

/// The agents' properties that [`Topics::LOAD`] brings: the load average for each CPU, and the fraction of memory in
/// use. Both are in thousandths, or -1 once they are no longer known.
pub const LOAD_PROPERTIES: [&str; 2] = ["load.cpu", "load.memory"];

/// The accounts' property that [`Topics::MINIMUMS`] brings. Each row's pairs are one size that an offer may meet.
pub const MINIMUM_PROPERTY: &str = "minimum-offer";

/// How the names of the requests' properties begin that [`Topics::AFFINITY`] brings. An attribute's name follows.
pub const AFFINITY_PROPERTIES: [&str; 2] = ["together:", "apart:"];

bitflags::bitflags! {
    /// The optional parts of the picture. A policy is sent only those that it asks for.
    ///
    /// The low eight bits are the WIT's `topics`. The others are asked for by name, with `facts.subscribe`.
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub struct Topics: u16 {
        /// What is free on each agent and GPU.
        const FREE = 1;
        /// Shapes and requests.
        const REQUESTS = 1 << 1;
        /// How many tasks of each request wait, and their placeholders.
        const WAITING = 1 << 2;
        /// What accounts and roles hold now.
        const USAGE = 1 << 3;
        /// What frameworks have declined.
        const FILTERS = 1 << 4;
        /// The outstanding offers.
        const OFFERS = 1 << 5;
        /// The tasks that hold resources.
        const TASKS = 1 << 6;
        /// What roles have used in the past.
        const HISTORY = 1 << 7;
        /// The job of each request and task, with its user, name, labels and time limit.
        const JOBS = 1 << 8;
        /// What users have used in the past.
        const USERS = 1 << 9;
        /// The tasks that have ended lately.
        const ENDINGS = 1 << 10;
        /// Agents' measured load. A change of it starts no round.
        const LOAD = 1 << 11;
        /// The minimum offer of each account that has its own. The SDK asks for it wherever offers are weighed.
        const MINIMUMS = 1 << 12;
        /// The rules of gangs that are to be together or apart. The SDK asks for it wherever room is planned.
        const AFFINITY = 1 << 13;
    }
}

impl Topics {
    /// The topics that come as [`Update::Facts`].
    pub const FACTS: Self = Self::JOBS.union(Self::USERS).union(Self::ENDINGS);

    /// The part that `lifecycle.configure` returns.
    pub const fn flags(self) -> wire::Topics {
        wire::Topics::from_bits_truncate(self.bits() as u8)
    }

    /// The part that `facts.subscribe` takes.
    pub const fn by_name(self) -> Self {
        Self::from_bits_truncate(self.bits() >> 8 << 8)
    }
}

/// One step in keeping a policy's picture current. A list of them is applied in order.
#[derive(Debug, Clone, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Update {
    Change(Change),
    /// More about what the changes before it describe.
    Facts(Box<News>),
    /// No policy is sent this. It lets whoever runs the placer keep it to the rule.
    Rule(Box<GangRule>),
    /// Nor is any sent this. Placing one of these requests changes where others may go, and so ends the round.
    Entangled(Vec<u32>),
}

/// Where the members of a gang may be, next to each other. It replaces the request's former rule.
#[derive(Debug, Clone, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct GangRule {
    pub request: u32,
    pub members: u32,
    /// By agent id, a number for each value of the attribute that all members must share.
    pub together: Option<Vec<u32>>,
    /// The same, for the attribute that no two may share.
    pub apart: Option<Vec<u32>>,
}

impl Update {
    #[inline]
    pub fn change(&self) -> Option<&Change> {
        if let Self::Change(change) = self { Some(change) } else { None }
    }
}

impl News {
    /// The part that a policy with these topics is told.
    pub fn select(&self, topics: Topics) -> Self {
        fn wanted<T: Clone>(list: &[T], is_wanted: bool) -> Vec<T> {
            if is_wanted { list.to_vec() } else { Vec::new() }
        }
        Self {
            jobs: wanted(&self.jobs, topics.contains(Topics::JOBS)),
            users: wanted(&self.users, topics.contains(Topics::USERS)),
            endings: wanted(&self.endings, topics.contains(Topics::ENDINGS)),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty() && self.users.is_empty() && self.endings.is_empty()
    }
}

impl Change {
    /// What a policy must have asked for to be sent this change.
    pub fn topics(&self) -> Topics {
        let of_subject = |subject| match subject {
            Subject::Shape | Subject::Request => Topics::REQUESTS,
            Subject::Filter => Topics::FILTERS,
            Subject::Offer => Topics::OFFERS,
            Subject::Task => Topics::TASKS,
            Subject::Placeholder => Topics::WAITING,
            Subject::Pool | Subject::Role | Subject::Agent | Subject::Account | Subject::Selector => Topics::empty(),
        };
        match self {
            Self::Removed(removal) => of_subject(removal.subject),
            Self::Properties(property) if LOAD_PROPERTIES.contains(&property.name.as_str()) => Topics::LOAD,
            Self::Properties(property) if property.name == MINIMUM_PROPERTY => Topics::MINIMUMS,
            Self::Properties(property) if AFFINITY_PROPERTIES.iter().any(|it| property.name.starts_with(it)) => {
                Topics::AFFINITY.union(Topics::REQUESTS)
            }
            Self::Properties(property) => of_subject(property.subject),
            Self::Free(_) | Self::Devices(_) | Self::Taken(_) => Topics::FREE,
            Self::Shapes(_) | Self::Requests(_) | Self::Avoided(_) => Topics::REQUESTS,
            Self::Waiting(_) | Self::Placeholders(_) => Topics::WAITING,
            Self::AccountUsage(_) | Self::RoleUsage(_) => Topics::USAGE,
            Self::Filters(_) => Topics::FILTERS,
            Self::Offers(_) => Topics::OFFERS,
            Self::Tasks(_) => Topics::TASKS,
            Self::History(_) => Topics::HISTORY,
            Self::Resources(_)
            | Self::Roles(_)
            | Self::Pools(_)
            | Self::Agents(_)
            | Self::Totals(_)
            | Self::Selectors(_)
            | Self::Accounts(_)
            | Self::MinimumOffer(_) => Topics::empty(),
        }
    }
}
