use std::time::Duration;

/// How long resources that a framework turns down are kept from it in that role.
///
/// The default leaves the choice to the master, which takes 5 seconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Filter(Option<Duration>);

impl Filter {
    /// The resources may be offered again at once.
    ///
    /// If nothing was launched from the offer, the master still pauses briefly, so that nothing spins.
    pub const NONE: Self = Self(Some(Duration::ZERO));

    /// Keeps the resources away for this long, or until a revive. Any filter lasts at least a second.
    pub const fn lasting(duration: Duration) -> Self {
        Self(Some(duration))
    }

    pub(crate) fn refuse_seconds(self) -> Option<f64> {
        self.0.map(|duration| duration.as_secs_f64())
    }
}
