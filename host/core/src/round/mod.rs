//! A round: changes go out to the policies, and a proposal comes back.

mod commit;
mod consent;
mod describe;
mod facts;
mod feed;
mod proposal;
mod reasons;
mod reclaim;
mod rejection;
mod unserved;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use apportion_abi::wire::Change;
use apportion_abi::{Topics, Update};

pub use self::commit::Outcome;
pub use self::consent::{Ready, Start, Veto};
pub(crate) use self::feed::Feed;
pub use self::proposal::{Cost, Grant, Proposal};
pub use self::reasons::Cause;
pub(crate) use self::reasons::{Reason, Verdict};
pub use self::rejection::{Breach, Rejection};
use crate::{Cluster, Error, Time};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum PolicyKind {
    Allocator,
    Placer,
    Reclaimer,
}

impl PolicyKind {
    pub const ALL: [Self; 3] = [Self::Allocator, Self::Placer, Self::Reclaimer];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allocator => "allocator",
            Self::Placer => "placer",
            Self::Reclaimer => "reclaimer",
        }
    }
}

impl FromStr for PolicyKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let unknown =
            || Error::Invalid(format!("{text:?} is no kind of policy; those are allocator, placer and reclaimer"));
        Self::ALL.into_iter().find(|kind| kind.as_str() == text).ok_or_else(unknown)
    }
}

impl fmt::Display for PolicyKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// What the policies need to be told at the start of the next round.
#[derive(Debug, Clone, Copy, Default)]
pub struct Wanted {
    /// The topics of those that are up to date as of the last round, if there are any.
    pub changes: Option<Topics>,
    /// The topics of those that know nothing yet, if there are any.
    pub snapshot: Option<Topics>,
}

#[derive(Debug, Clone, Default)]
pub struct RoundInput {
    pub now: Time,
    /// What has changed since the last round.
    pub changes: Vec<Update>,
    /// Everything, as of the same moment.
    pub snapshot: Option<Vec<Update>>,
    /// If there is one, the round is for the placer to answer it, and the allocator has the next.
    pub ready: Option<Box<Ready>>,
}

impl RoundInput {
    /// For policies that know nothing yet.
    pub fn first(now: Time, snapshot: Vec<Update>) -> Self {
        Self { now, snapshot: Some(snapshot), ..Self::default() }
    }

    /// The changes of both lists, for one who keeps a picture that either may be the first to fill.
    pub fn all_changes(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().chain(self.snapshot.iter().flatten()).filter_map(Update::change)
    }
}

/// A call to a policy that did not return as it should.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the {kind} {policy} failed: {cause}")]
pub struct Fault {
    pub kind: PolicyKind,
    pub policy: String,
    pub cause: String,
    /// Whether the policy was stopped for taking too long.
    pub timed_out: bool,
}

/// An allocator, a placer and a reclaimer, working together.
pub trait Policy {
    fn wanted(&self, now: Time) -> Wanted;

    fn propose(&mut self, input: RoundInput) -> Proposal;
}

/// A policy, by the name that it had when it spoke.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Decider {
    pub kind: PolicyKind,
    pub name: Arc<str>,
}

/// The policies in force, as histories and causes name them.
#[derive(Debug)]
pub(crate) struct Deciders {
    pub(crate) of_open: Arc<str>,
    pub(crate) of_shaped: Arc<str>,
    pub(crate) allocator: Arc<str>,
    placer: Arc<str>,
    pub(crate) reclaimer: Arc<str>,
}

impl Deciders {
    fn new([allocator, placer, reclaimer]: [&str; 3]) -> Self {
        Self {
            of_open: format!("the allocator {allocator}").into(),
            of_shaped: format!("the allocator {allocator} and the placer {placer}").into(),
            allocator: allocator.into(),
            placer: placer.into(),
            reclaimer: reclaimer.into(),
        }
    }

    pub(crate) fn of(&self, kind: PolicyKind) -> Decider {
        Decider { kind, name: [&self.allocator, &self.placer, &self.reclaimer][kind as usize].clone() }
    }
}

impl Default for Deciders {
    fn default() -> Self {
        Self::new(["in force"; 3])
    }
}

impl Cluster {
    /// Says whose proposals are committed from now on, in the order of [`PolicyKind::ALL`].
    pub fn name_policies(&mut self, names: [&str; 3]) {
        self.deciders = Deciders::new(names);
    }

    /// Starts a round. Its proposal must be committed before the next one starts. This too may have
    /// effects, since placeholders get what has been freed before the policies see it.
    pub fn begin_round(&mut self, wanted: Wanted) -> RoundInput {
        self.drop_lapsed_moves();
        self.settle();
        self.serials.round += 1;
        let changes = self.take_changes(wanted.changes);
        let snapshot = wanted.snapshot.map(|topics| self.snapshot(topics));
        RoundInput { now: self.now, changes, snapshot, ready: self.ready() }
    }

    /// Runs a whole round on this thread.
    pub fn run_round(&mut self, policy: &mut (impl Policy + ?Sized)) -> Outcome {
        let input = self.begin_round(policy.wanted(self.now));
        self.commit(policy.propose(input))
    }
}
