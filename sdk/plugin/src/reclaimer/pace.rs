use crate::Reclaiming;

const INTERVAL_MS: i64 = 1000;

/// Paces a costly sweep over a list: only after a change, at most once a second, and in parts if it is long.
#[derive(Debug, Default)]
pub struct Pace {
    is_outdated: bool,
    outdated_at: Option<i64>,
    not_before: i64,
    resume_at: usize,
}

impl Pace {
    /// Says that something has changed, so that a whole new sweep is needed.
    pub fn poke(&mut self) {
        self.is_outdated = true;
    }

    /// Says that a new sweep is needed at `time`, even if nothing changes.
    pub fn poke_at(&mut self, time: i64) {
        self.outdated_at = Some(self.outdated_at.map_or(time, |other| other.min(time)));
    }

    /// Where in the list to go on from, if it is time. If it is too early, asks for a round later.
    ///
    /// It is never time in a round that has had an action, because the picture does not show those.
    pub fn start(&mut self, round: &mut Reclaiming<'_>) -> Option<usize> {
        self.is_outdated |= self.outdated_at.take_if(|time| *time <= round.now).is_some();
        if !self.is_pending() || round.now < self.not_before || !round.actions.is_empty() {
            self.ask_for_round(round);
            return None;
        }
        self.is_outdated &= self.resume_at > 0;
        self.not_before = round.now + INTERVAL_MS;
        Some(self.resume_at)
    }

    /// Ends a part of the sweep, with where the next must go on from unless the end was reached.
    pub fn stop(&mut self, round: &mut Reclaiming<'_>, resume_at: Option<usize>) {
        self.resume_at = resume_at.unwrap_or(0);
        self.ask_for_round(round);
    }

    fn is_pending(&self) -> bool {
        self.is_outdated || self.resume_at > 0
    }

    fn ask_for_round(&self, round: &mut Reclaiming<'_>) {
        if self.is_pending() {
            round.wake_at(if round.now < self.not_before { self.not_before } else { round.now + INTERVAL_MS });
        } else if let Some(time) = self.outdated_at {
            round.wake_at(time);
        }
    }
}
