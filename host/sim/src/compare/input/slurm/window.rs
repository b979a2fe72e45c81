//! The period that an export is about.
//!
//! `sacct --starttime` lists every job that had not ended by then, however long before it was submitted, and none of the
//! jobs that it competed with. The file does not say when that was, but the first job to end does so soon afterwards.

use std::time::Duration;

use apportion_core::Time;

use crate::compare::workload::{Job, Workload};
use crate::text::counted;

/// Chance does not explain a time without any end that is this many times the usual gap between arrivals.
const MAX_QUIET_GAPS: u32 = 20;
/// Jobs from before the period arrive at less than this share of the later rate, since most of them are not listed.
const MAX_EARLY_RATE: f64 = 0.25;
/// A lead of less than this share of the period changes too little to be worth cutting jobs for.
const MIN_LEAD: f64 = 0.02;
/// What `sacct` can tell apart.
const TICK: Duration = Duration::from_secs(1);

/// Has the jobs from before the period arrive just as it opens, and gives notes on what reaches beyond it.
pub(super) fn fit(workload: &mut Workload) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(opening) = opening(&workload.jobs) {
        let early = workload.jobs.iter_mut().filter(|job| job.submitted < opening);
        let early = Vec::from_iter(early);
        notes.push(format!(
            "From before the export's period: {}, first on line {}. What they had run or waited by then does not count.",
            counted(early.len(), "job"),
            early.first().map_or(0, |job| job.line)
        ));
        early.into_iter().for_each(|job| carry_in(job, opening));
        workload.opening = opening;
    }
    notes.extend(note_on_tail(&workload.jobs));
    notes
}

fn ends(jobs: &[Job]) -> impl Iterator<Item = Time> {
    jobs.iter().flat_map(|job| &job.stints).map(|stint| stint.start + stint.length)
}

/// When the period began, if some jobs are from well before that.
fn opening(jobs: &[Job]) -> Option<Time> {
    let first_end = ends(jobs).min()?;
    let (mut early, mut later): (Vec<_>, Vec<_>) = jobs.iter().map(|job| job.submitted).partition(|&at| at < first_end);
    // The tasks of an array arrive as one.
    later.sort_unstable();
    later.dedup();
    let period = Some(later.last()?.since(first_end)).filter(|period| !period.is_zero())?;
    let (gap, lead) = (period.div_f64(later.len() as f64), first_end.since(*early.iter().min()?));
    let is_long = lead > (gap * MAX_QUIET_GAPS).max(period.mul_f64(MIN_LEAD));
    let is_sparse = early.len() as f64 * gap.as_secs_f64() < MAX_EARLY_RATE * lead.as_secs_f64();
    early.retain(|&at| first_end.since(at) <= gap * MAX_QUIET_GAPS);
    (is_long && is_sparse).then(|| early.into_iter().min().unwrap_or(first_end))
}

/// A job that was running arrives ahead of those that were waiting, so that it gets its nodes back under any policy.
fn carry_in(job: &mut Job, opening: Time) {
    let before = |ticks| Time::from_millis((opening.as_millis() - (TICK * ticks).as_millis() as i64).max(0));
    let Some(stint) = job.stints.first_mut().filter(|stint| stint.start < opening) else {
        job.submitted = before(1);
        return;
    };
    job.submitted = before(2);
    let done = job.submitted.since(stint.start);
    job.run_time = job.run_time.saturating_sub(done);
    job.time_limit = job.time_limit.map(|limit| limit.saturating_sub(done).max(TICK));
    (stint.start, stint.length) = (job.submitted, job.run_time);
}

/// The jobs that arrived after the period are missing too, so the nodes seem to idle while the last ones run on.
fn note_on_tail(jobs: &[Job]) -> Option<String> {
    let arrivals = || jobs.iter().map(|job| job.submitted);
    let (first, last, end) = (arrivals().min()?, arrivals().max()?, ends(jobs).max()?);
    let share = 100.0 * end.since(last).as_secs_f64() / end.since(first).as_secs_f64();
    (first < last && end.since(last) > last.since(first) / 4).then(|| {
        format!("No job arrives in the last {share:.0}% of the real makespan, which lowers every utilisation.")
    })
}
