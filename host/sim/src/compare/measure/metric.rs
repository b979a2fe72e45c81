//! The metrics, and how reports name them.

use apportion_types::GPUS;

use crate::compare::workload::{CPUS, MEM};

/// In the order in which reports show them.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Metric {
    JobsCompleted,
    JobsDropped,
    MeanWait,
    MedianWait,
    P99Wait,
    MaxWait,
    Slowdown,
    Fairness,
    UnmetGuarantees,
    Utilisation(String),
    Fragmentation,
    GangRacks,
    Makespan,
    Rescinds,
    Preemptions,
    LostWork,
    Rounds,
    MeanDecision,
    P99Decision,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unit {
    Count,
    Ratio,
    Percent,
    Seconds,
    Microseconds,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Better {
    Higher,
    Lower,
}

pub(crate) struct About {
    /// In JSON and CSV.
    pub(crate) key: String,
    /// In a terminal.
    pub(crate) heading: String,
    /// On a page.
    pub(crate) title: String,
    pub(crate) unit: Unit,
    pub(crate) better: Better,
}

impl Metric {
    /// The metric with this name in JSON and CSV.
    pub(crate) fn named(key: &str) -> Result<Self, String> {
        let utilisation = [CPUS, GPUS, MEM].map(|resource| Self::Utilisation(resource.to_owned()));
        let known = Vec::from_iter(utilisation.into_iter().chain([
            Self::JobsCompleted,
            Self::JobsDropped,
            Self::MeanWait,
            Self::MedianWait,
            Self::P99Wait,
            Self::MaxWait,
            Self::Slowdown,
            Self::Fairness,
            Self::UnmetGuarantees,
            Self::Fragmentation,
            Self::GangRacks,
            Self::Makespan,
            Self::Rescinds,
            Self::Preemptions,
            Self::LostWork,
            Self::Rounds,
            Self::MeanDecision,
            Self::P99Decision,
        ]));
        let other = || key.strip_suffix("_utilisation_pct").map(|resource| Self::Utilisation(resource.to_owned()));
        known.iter().find(|metric| metric.about().key == key).cloned().or_else(other).ok_or_else(|| {
            format!("the metrics are {}", Vec::from_iter(known.iter().map(|metric| metric.about().key)).join(", "))
        })
    }

    pub(crate) fn about(&self) -> About {
        use Better::{Higher, Lower};
        use Unit::{Count, Microseconds, Percent, Ratio, Seconds};

        let about = |key: &str, heading: &str, title: &str, unit, better| About {
            key: key.to_owned(),
            heading: heading.to_owned(),
            title: title.to_owned(),
            unit,
            better,
        };
        match self {
            Self::JobsCompleted => about("jobs_completed", "JOBS", "Jobs run", Count, Higher),
            Self::JobsDropped => about("jobs_dropped", "DROPPED", "Jobs dropped", Count, Lower),
            Self::MeanWait => about("mean_wait_s", "MEAN WAIT", "Mean wait", Seconds, Lower),
            Self::MedianWait => about("median_wait_s", "MEDIAN", "Median wait", Seconds, Lower),
            Self::P99Wait => about("p99_wait_s", "P99", "99th percentile wait", Seconds, Lower),
            Self::MaxWait => about("max_wait_s", "WORST", "Worst wait", Seconds, Lower),
            Self::Slowdown => about("mean_bounded_slowdown", "SLOWDOWN", "Bounded slowdown", Ratio, Lower),
            Self::Fairness => about("fairness_pct", "FAIRNESS", "Fairness", Percent, Higher),
            Self::UnmetGuarantees => about("unmet_guarantees_pct", "UNMET", "Unmet guarantees", Percent, Lower),
            Self::Utilisation(resource) => match resource.as_str() {
                CPUS => about("cpu_utilisation_pct", "CPU", "CPU utilisation", Percent, Higher),
                GPUS => about("gpu_allocation_pct", "GPU", "GPU allocation", Percent, Higher),
                MEM => about("mem_utilisation_pct", "MEM", "Memory utilisation", Percent, Higher),
                name => {
                    about(&format!("{name}_utilisation_pct"), name, &format!("{name} utilisation"), Percent, Higher)
                }
            },
            Self::Fragmentation => about("fragmentation_pct", "FRAGMENTED", "Fragmentation", Percent, Lower),
            Self::GangRacks => about("mean_gang_racks", "RACKS", "Racks for each gang", Ratio, Lower),
            Self::Makespan => about("makespan_s", "MAKESPAN", "Makespan", Seconds, Lower),
            Self::Rescinds => about("rescinds", "RESCINDS", "Rescinds", Count, Lower),
            Self::Preemptions => about("preemptions", "PREEMPTED", "Preemptions", Count, Lower),
            Self::LostWork => about("lost_work_s", "LOST WORK", "Lost work", Seconds, Lower),
            Self::Rounds => about("rounds", "ROUNDS", "Rounds", Count, Lower),
            Self::MeanDecision => about("mean_decision_us", "DECISION", "Decision time", Microseconds, Lower),
            Self::P99Decision => about("p99_decision_us", "P99", "99th percentile decision time", Microseconds, Lower),
        }
    }
}
