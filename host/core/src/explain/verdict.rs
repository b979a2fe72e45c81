//! The policies' reasons, and the master's own, as findings.

use super::Finding;
use crate::round::Verdict;
use crate::{Blocker, Cause, Dependency, View};

impl View<'_> {
    pub(super) fn verdict_finding(&self, verdict: &Verdict) -> Finding {
        let Verdict { cause, by, at } = verdict;
        let text = format!("The {} {} said {} ago: {}.", by.kind, by.name, self.time_since(*at), without_stop(cause));
        Finding { policy: Some(by.clone()), ..self.cause_finding(cause, text) }
    }

    /// For a cause that rules out today's agents.
    pub(super) fn impossibility_finding(&self, cause: &Cause) -> Finding {
        let finding = self.cause_finding(cause, format!("It cannot start on today's agents: {cause}."));
        match cause {
            Cause::NoAgents => finding.remedy("Start an agent."),
            Cause::Unmatched(_) => finding.remedy("Change the constraints, or add an agent that matches them."),
            _ => finding.remedy("Ask for less, or add agents that have more."),
        }
    }

    pub(super) fn blocker_finding(&self, blocker: &Blocker) -> Finding {
        self.cause_finding(&Cause::Blocked(blocker.clone()), format!("It asks for nothing more now: {blocker}."))
    }

    pub(super) fn cause_finding(&self, cause: &Cause, text: String) -> Finding {
        let finding = Finding::new(code_of(cause), text);
        match cause {
            Cause::Behind(first) if self.job_with_id(first).is_some() => {
                finding.remedy("See what that job is waiting for, or kill it.").command(&["explain", first])
            }
            Cause::Blocked(Blocker::Dependency(Dependency { job, .. })) => {
                finding.remedy("See how far that job is.").command(&["explain", job])
            }
            Cause::TooSmall => finding.remedy("Wait for more to be freed, or lower the master's offers.minimum."),
            _ => finding,
        }
    }
}

/// A policy's own words may be a whole sentence.
pub(super) fn without_stop(cause: &impl ToString) -> String {
    cause.to_string().trim_end_matches('.').to_owned()
}

fn code_of(cause: &Cause) -> &'static str {
    match cause {
        Cause::Limit { .. } => "limit",
        Cause::Headroom { .. } => "headroom",
        Cause::NoRoom => "no_room",
        Cause::Filtered => "filtered",
        Cause::TooSmall => "below_minimum",
        Cause::Behind(_) => "behind",
        Cause::Idle(_) => "idle",
        Cause::Guarantee { .. } => "guarantee",
        Cause::Preempting => "preempting",
        Cause::NoAgents => "no_agents",
        Cause::TooLarge { .. } => "too_large",
        Cause::GangTooLarge { .. } => "gang_too_large",
        Cause::Unmatched(_) => "unmatched",
        Cause::Blocked(Blocker::OnHold) => "on_hold",
        Cause::Blocked(Blocker::Dependency(_)) => "dependency",
        Cause::Blocked(Blocker::Backoff(_)) => "backing_off",
        Cause::Blocked(Blocker::MaxRunning(_)) => "max_running",
        Cause::Blocked(Blocker::Image) => "pulling_image",
        Cause::Blocked(Blocker::ImageOutage(_)) => "image_outage",
        Cause::Other(_) => "other",
    }
}
