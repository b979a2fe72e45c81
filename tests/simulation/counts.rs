//! How often each thing happened, so that a batch can show what it has exercised.

use std::fmt;

macro_rules! counted {
    ($($name:ident),* $(,)?) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(crate) enum Seen { $($name),* }

        const ALL: &[Seen] = &[$(Seen::$name),*];
    };
}

counted! {
    Seeds, Events, Recounts, Rounds, DelayedRounds, StaleRejections, MasterRestarts,
    UnsavedEffects, RestoredTasks, SurvivingTasks, PolicyFaults,
    Offers, LateAnswers, ExpiredOffers, LimitRescinds, GuaranteeRescinds, IdleRescinds, ChangedResourceRescinds,
    OperatorRescinds, BrokenGangRescinds, DryRuns,
    Launches, GpuLaunches, RevocableLaunches, VolumeLaunches, InvalidLaunches, LaunchesOverLimit,
    CompletedJobs, JobGangs, FrameworkGangs, PlaceholdersHeld, PlaceholderTimeouts, Victims, Preemptions,
    Reservations, Volumes, Disks, FailedOperations, DroppedOperations, Orphans,
    RepeatedMessages, OvertakenMessages, AgentRestarts, UnreachableAgents, ReturnedTasks, DrainedTasks, GoneAgents,
    LaunchesOnSickAgents, UnreachableJobTasks, LostJobTasks, RequeuesAfterCrashes, FailedGangs, RestartedGangs,
    CappedLaunches, DependentLaunches, GivenUpJobs, RetriedTasks, RetriedJobs, ChangedJobs, ServiceRestarts, TimedOutTasks,
    Failovers, RemovedFrameworks, JobsAwaited, GangsAwaitedInAStream,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Counts([u64; ALL.len()]);

impl Default for Counts {
    fn default() -> Self {
        Self([0; ALL.len()])
    }
}

impl Counts {
    pub(crate) fn note(&mut self, seen: Seen) {
        self.note_if(true, seen);
    }

    pub(crate) fn note_if(&mut self, has_happened: bool, seen: Seen) {
        self.0[seen as usize] += u64::from(has_happened);
    }

    pub(crate) fn of(&self, seen: Seen) -> u64 {
        self.0[seen as usize]
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, more)| *sum += more);
    }

    pub(crate) fn missing(&self) -> Vec<Seen> {
        ALL.iter().copied().filter(|&seen| self.of(seen) == 0).collect()
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        ALL.iter().try_for_each(|&seen| writeln!(f, "{:>10} {seen:?}", self.of(seen)))
    }
}
