//! What really happened, measured like a replay.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use apportion_core::Time;

use super::arrivals::Arrivals;
use super::input::hostlist;
use super::measure::{Completion, Curve, Measured, Meter, Metric};
use super::schedule::Schedule;
use super::trace::Trace;
use super::workload::{Job, Stint};

/// Those of one moment come in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Submitted,
    /// With the number of tasks.
    Started(u32),
    /// With the number of tasks, and whether they are done or are to run again.
    Stopped(u32, bool),
    Ended,
}

/// Measures the jobs whose starts the trace tells of, if there are any.
pub(super) fn measure(trace: &Trace, rack: &str, mut schedule: Option<&mut Schedule>) -> Result<Option<Measured>> {
    let mut arrivals = Arrivals::of(trace);
    arrivals.jobs.retain(|arrival| !arrival.job.stints.is_empty());
    if arrivals.jobs.is_empty() {
        return Ok(None);
    }
    let mut events = Vec::new();
    for (index, arrival) in arrivals.jobs.iter().enumerate() {
        events.push((arrival.at, Event::Submitted, index));
        let interrupted = arrival.job.stints.len() - last_attempt(arrival.job).len();
        for (number, stint) in arrival.job.stints.iter().enumerate() {
            let tasks = tasks_in(stint, arrival.job);
            events.push((stint.start, Event::Started(tasks), index));
            events.push((end_of(stint), Event::Stopped(tasks, number >= interrupted), index));
        }
        events.extend(arrival.job.stints.iter().map(end_of).max().map(|end| (end, Event::Ended, index)));
    }
    events.sort_unstable();

    let racks =
        HashMap::from_iter(trace.machine.hosts().filter_map(|(host, it)| Some((host, it.attributes.get(rack)?))));
    let (mut meter, mut live) = (Meter::new(&arrivals), HashMap::new());
    let (mut node_changes, mut role_changes) =
        (trace.machine.changes().into_iter().peekable(), &trace.roles.history[..]);
    for (now, event, index) in events {
        while let Some((at, change)) = node_changes.next_if(|&(at, _)| at <= now) {
            meter.advance(at);
            meter.occupancy.change_node(&change);
        }
        meter.advance(now);
        let due = role_changes.split_off(..role_changes.partition_point(|&(at, _)| at <= now));
        due.into_iter().flatten().for_each(|(_, rules)| meter.rules_set(rules));

        let arrival = arrivals.jobs[index];
        match event {
            Event::Submitted => drop(live.insert(index, meter.job_submitted(arrival))),
            Event::Started(tasks) => meter.run_somewhere(&live[&index], tasks.into()),
            Event::Stopped(tasks, are_done) => {
                meter.run_somewhere(&live[&index], -f64::from(tasks));
                meter.tasks_left(&live[&index], if are_done { tasks } else { 0 });
            }
            Event::Ended => {
                let stints = last_attempt(arrival.job);
                let start = stints.iter().map(|stint| stint.start).min().unwrap_or(now);
                let completion = Completion { arrival, start, end: now };
                meter.job_completed(&completion, racks_spanned(arrival.job, &racks));
                let done: u32 = stints.iter().map(|stint| tasks_in(stint, arrival.job)).sum();
                live.remove(&index).into_iter().for_each(|job| meter.tasks_left(&job, arrival.job.shape.count - done));
                let hosts = stints.iter().map(|stint| &*stint.hosts);
                schedule.iter_mut().try_for_each(|schedule| schedule.add(&completion, hosts.clone()))?;
            }
        }
    }
    // Most traces do not say where on the nodes tasks were, nor why they ran again.
    let mut measured = meter.summarise();
    let unknown = [Metric::Fragmentation, Metric::Preemptions, Metric::LostWork];
    measured.metrics.retain(|metric, _| !unknown.contains(metric));
    measured.curves.remove(&Curve::Fragmentation);
    Ok(Some(measured))
}

fn end_of(stint: &Stint) -> Time {
    stint.start + stint.length
}

fn tasks_in(stint: &Stint, job: &Job) -> u32 {
    if stint.is_whole_job { job.shape.count } else { 1 }
}

/// The stints that ended last, one for each task at most.
fn last_attempt(job: &Job) -> &[Stint] {
    &job.stints[job.stints.len().saturating_sub(job.shape.count as usize)..]
}

/// Gives 0 unless the job is a gang, and the rack of each of its hosts is known.
fn racks_spanned(job: &Job, racks: &HashMap<&str, &str>) -> usize {
    if racks.is_empty() || job.shape.tasks_at_once() < 2 {
        return 0;
    }
    let hosts = last_attempt(job).iter().flat_map(|stint| hostlist::expand(&stint.hosts).unwrap_or_default());
    hosts.map(|host| racks.get(host.as_str())).collect::<Option<BTreeSet<_>>>().map_or(0, |racks| racks.len())
}
