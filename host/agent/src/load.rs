//! Measures how busy the machine is.

use std::time::Duration;

use apportion_proto::v1::Load;
use procfs::{Current, CurrentSI, KernelStats, LoadAverage, Meminfo, ProcResult};
use tracing::debug;

/// The kernel itself updates the load average only every 5 s.
pub(crate) const INTERVAL: Duration = Duration::from_secs(10);
/// A figure is reported again once it has moved by this much, or by this fraction if it is above 1.
const NOTICEABLE: f64 = 0.05;

/// Knows what one session's master has been told.
#[derive(Default)]
pub(crate) struct LoadReporter {
    reported: Option<Load>,
}

impl LoadReporter {
    /// The load, if the master should hear of it.
    pub(crate) fn news(&mut self) -> Option<Load> {
        self.if_noticeable(measure().inspect_err(|error| debug!(%error, "cannot measure the load")).ok()?)
    }

    fn if_noticeable(&mut self, load: Load) -> Option<Load> {
        let has_moved = |from: f64, to: f64| (to - from).abs() >= NOTICEABLE * from.max(1.0);
        let is_news = self.reported.is_none_or(|it| has_moved(it.cpu, load.cpu) || has_moved(it.memory, load.memory));
        is_news.then(|| *self.reported.insert(load))
    }
}

fn measure() -> ProcResult<Load> {
    // The load average is the whole machine's, so the CPUs are too, whichever of them the agent may use.
    let cpus = KernelStats::current()?.cpu_time.len().max(1);
    let Meminfo { mem_total, mem_available, mem_free, .. } = Meminfo::current()?;
    let in_use = mem_total.saturating_sub(mem_available.unwrap_or(mem_free));
    let cpu = f64::from(LoadAverage::current()?.one) / cpus as f64;
    Ok(Load { cpu, memory: in_use as f64 / mem_total.max(1) as f64 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_is_reported_once_it_has_drifted_from_the_last_report() {
        let mut reporter = LoadReporter::default();
        let loads = [(0.5, 0.2), (0.53, 0.2), (0.56, 0.2), (0.56, 0.3), (4.0, 0.3), (4.1, 0.3), (3.7, 0.3)];
        let reported = loads.map(|(cpu, memory)| reporter.if_noticeable(Load { cpu, memory }).is_some());
        assert_eq!(reported, [true, false, true, true, true, false, true]);
    }
}
