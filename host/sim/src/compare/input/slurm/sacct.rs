//! The output of `sacct -P`, with whichever fields were chosen.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use apportion_core::{Demand, Time};
use apportion_types::{Constraint, GPUS, Quantity, parse_duration};
use rustc_hash::FxHashMap;

use super::mending::{AMBIGUOUS, Mender};
use super::tres::{self, Tres};
use super::{choices, hostlist, is_one_of, is_step_name, note_on_steps, partition_attribute, window};
use crate::compare::input::dates::Clock;
use crate::compare::input::sheet::{Cell, Column, Row, Sheet};
use crate::compare::input::{CPU_HEADINGS, GPU_HEADINGS, MODEL, Reading, Times, seconds};
use crate::compare::workload::{CPUS, Job, MEM, Shape, SkipCause, Workload};
use crate::text::{counted, quoted};

const COMMAND: &str = "`sacct -P -o JobID,User,Account,Partition,State,Submit,Start,End,Elapsed,Timelimit,AllocTRES`";
const IDS: &[&str] = &["JobID", "JobIDRaw"];
const CPU_FIELDS: &[&str] = &["AllocCPUS", "NCPUS", "AllocTRES", "ReqCPUS", "ReqTRES"];
/// A step has none of these.
const JOB_FIELDS: &[&str] = &["User", "Partition", "Timelimit", "TimelimitRaw", "UID"];
const NO_NODES: &str = "None assigned";

struct Columns {
    id: Column,
    job_name: Column,
    job_only: Column,
    user: Column,
    account: Column,
    partition: Column,
    qos: Column,
    state: Column,
    submit: Column,
    eligible: Column,
    start: Column,
    end: Column,
    elapsed: Column,
    time_limit: Column,
    time_limit_minutes: Column,
    nodes: Column,
    hosts: Column,
    cpus: Column,
    mem: Column,
    gres: Column,
    allocated: Column,
    requested: Column,
    features: Column,
}

#[derive(PartialEq)]
#[allow(clippy::large_enum_variant, reason = "there is only one at a time")]
enum Entry {
    Step,
    /// With the number of jobs that the row stands for.
    Skipped(SkipCause, usize),
    /// A job that has not ended has the run time that it has had so far, if the row tells.
    Job {
        job: Job,
        has_ended: bool,
        caveats: Caveats,
    },
}

/// The ways in which a replay departs from what a job needed, each as the start of a note.
type Caveats = BTreeSet<String>;

/// Gives nothing if the text has no header that `sacct` would print.
pub(in crate::compare::input) fn parse(text: &str, reading: &mut Reading) -> Result<Option<Workload>> {
    let sheet = Sheet::find(text, &[IDS, CPU_FIELDS].concat());
    let Some(mut sheet) = sheet.filter(|sheet| !sheet.has(CPU_HEADINGS) && !sheet.has(GPU_HEADINGS)) else {
        ensure!(!is_aligned(text), "`sacct` cuts its fields short unless it has the option -P; run {COMMAND}");
        return Ok(None);
    };
    // A list of jobs may have a title that names such a field.
    if !sheet.has(CPU_FIELDS) && Sheet::find(text, &[CPU_HEADINGS, GPU_HEADINGS].concat()).is_some() {
        return Ok(None);
    }
    ensure!(sheet.has(CPU_FIELDS), "there is no `cpus`, `AllocCPUS` or `AllocTRES` column; for Slurm, run {COMMAND}");
    sheet.expect_slurms_habits();
    let (columns, clock) = (Columns::of(&mut sheet), Clock::new(text, reading.dates));
    columns.check(reading)?;

    let (mut workload, mut unended, mut steps) = (Workload::default(), Vec::new(), 0);
    let mut jobs_by_caveat = BTreeMap::<_, usize>::new();
    let mut mender = Mender::of(&mut sheet);
    sheet.for_each_ragged_row(|line| {
        mender.add(line, |readings| {
            match columns.only_meaning(readings, reading.times, &clock)? {
                Entry::Step => steps += 1,
                Entry::Skipped(cause, jobs) => workload.skip_several(readings[0].line, cause, jobs),
                Entry::Job { job, has_ended, caveats } => {
                    caveats.into_iter().for_each(|caveat| *jobs_by_caveat.entry(caveat).or_default() += 1);
                    unended.extend((!has_ended).then_some(job.line));
                    workload.add(job.line, Ok(job));
                }
            }
            Ok(())
        })
    })?;
    mender.finish()?;
    clock.finish()?;
    sheet.commented_out.iter().for_each(|&line| workload.skip(line, SkipCause::CommentedOut));
    ensure!(workload.has_rows(), "the file has no jobs");

    if columns.id.exists() {
        skip_repeats(&mut workload);
    }
    let unended = run_to_the_end(&mut workload.jobs, &unended, columns.elapsed.exists());
    reading.notes.extend(note_on_steps(steps));
    if unended > 0 && reading.times == Times::Needed {
        reading.notes.push(format!("Replayed as far as they had run: {} that had not ended.", counted(unended, "job")));
    }
    reading
        .notes
        .extend(jobs_by_caveat.into_iter().map(|(caveat, jobs)| format!("{caveat}: {}.", counted(jobs, "job"))));
    if reading.times == Times::Needed {
        reading.notes.extend(window::fit(&mut workload));
    }
    Ok(Some(workload))
}

/// Whether the text starts like the output of `sacct` without `-P`.
fn is_aligned(text: &str) -> bool {
    let has_field = |line: &str| line.split_whitespace().any(|word| IDS.contains(&word) || CPU_FIELDS.contains(&word));
    text.lines().zip(text.lines().skip(1)).take(10).any(|(line, next)| has_field(line) && next.starts_with("---"))
}

/// Exports of neighbouring months both have the jobs that ran across the border, and the later knows their end.
fn skip_repeats(workload: &mut Workload) {
    let mut latest = FxHashMap::default();
    let earlier = |job: &'_ Job| (job.submitted, job.stints.first().map(|stint| stint.start));
    let repeated = workload.jobs.iter().filter_map(|job| latest.insert((job.name.as_str(), earlier(job)), job.line));
    let mut lines = Vec::from_iter(repeated);
    lines.sort_unstable();
    workload.skip_jobs(|job| lines.binary_search(&job.line).is_ok().then_some(SkipCause::Repeated));
}

/// Has the jobs on these lines run until the last moment in the file, unless their run times are known, and counts them.
fn run_to_the_end(jobs: &mut [Job], lines: &[usize], are_known: bool) -> usize {
    let last =
        jobs.iter().flat_map(|job| &job.stints).map(|stint| stint.start + stint.length).max().unwrap_or_default();
    let mut count = 0;
    for job in jobs.iter_mut().filter(|job| lines.binary_search(&job.line).is_ok()) {
        count += 1;
        if !are_known {
            job.run_time = last.since(job.stints.first().map_or(job.submitted, |stint| stint.start));
            job.stints.iter_mut().for_each(|stint| stint.length = job.run_time);
        }
    }
    count
}

impl Columns {
    fn of(sheet: &mut Sheet<'_>) -> Self {
        let mut column = |names| sheet.first_column(names);
        Self {
            id: column(IDS),
            job_name: column(&["JobName"]),
            job_only: column(JOB_FIELDS),
            user: column(&["User", "UID"]),
            account: column(&["Account"]),
            partition: column(&["Partition"]),
            qos: column(&["QOS"]),
            state: column(&["State"]),
            submit: column(&["Submit"]),
            eligible: column(&["Eligible"]),
            start: column(&["Start"]),
            end: column(&["End"]),
            elapsed: column(&["ElapsedRaw", "Elapsed"]),
            time_limit: column(&["Timelimit"]),
            time_limit_minutes: column(&["TimelimitRaw"]),
            nodes: column(&["NNodes", "AllocNodes", "ReqNodes"]),
            hosts: column(&["NodeList"]),
            cpus: column(&["AllocCPUS", "NCPUS", "ReqCPUS"]),
            mem: column(&["ReqMem"]),
            gres: column(&["AllocGRES"]),
            allocated: column(&["AllocTRES"]),
            requested: column(&["ReqTRES"]),
            features: column(&["Constraints"]),
        }
    }

    /// Fails if the fields are too few for a replay, and says what is assumed for any that are missing.
    fn check(&self, Reading { times, warnings, notes, .. }: &mut Reading) -> Result<()> {
        if !self.id.exists() && !self.job_only.exists() {
            warnings.push("With no JobID or User field, steps pass for jobs, unless `sacct` had the option -X.".into());
        }
        if *times == Times::Ignored {
            return Ok(());
        }
        let has_run_times = self.elapsed.exists() || (self.start.exists() && self.end.exists());
        ensure!(
            has_run_times,
            "there is no Elapsed field, nor Start and End, so there are no run times; run {COMMAND}"
        );
        if self.eligible.exists() {
            notes
                .push("Jobs arrive when they became eligible, so holds and dependencies are no part of a wait.".into());
        } else if !self.submit.exists() {
            let when = if self.start.or(self.end).exists() {
                "each job arrives when it started"
            } else {
                "all jobs arrive at once"
            };
            warnings.push(format!("With no Submit field, {when}."));
        }
        Ok(())
    }

    /// What a row means, if all its readings that make sense agree.
    fn only_meaning(&self, readings: &[Row], times: Times, clock: &Clock<'_>) -> Result<Entry> {
        // Where they differ on the features, there is no telling what the job asked for.
        let features = readings[0].text(self.features);
        let features = readings.iter().all(|row| row.text(self.features) == features).then_some(features);
        let mut meanings = readings.iter().filter_map(|row| self.entry(row, features, times, clock).ok());
        let Some(first) = meanings.next() else { return self.entry(&readings[0], features, times, clock) };
        ensure!(meanings.all(|other| other == first), AMBIGUOUS);
        Ok(first)
    }

    fn entry(&self, row: &Row, features: Option<&str>, times: Times, clock: &Clock<'_>) -> Result<Entry> {
        if self.is_step(row) {
            return Ok(Entry::Step);
        }
        let name = row.get(self.id, job_id)?.unwrap_or_default().to_owned();
        let moment = |column| row.get(column, |cell| super::moment(cell, clock)).map(Option::flatten);
        let (submit, eligible, start, end) =
            (moment(self.submit)?, moment(self.eligible)?, moment(self.start)?, moment(self.end)?);
        let elapsed =
            row.get(self.elapsed, |cell| (!is_one_of(cell, &["INVALID"])).then(|| duration(cell)).transpose())?;
        let (elapsed, (shape, caveats)) = (elapsed.flatten(), self.shape(row, features)?);
        let run_time = elapsed.or_else(|| Some(end?.since(start?)));
        let has_started = (start.is_some() || !self.start.exists()) && !self.was_never_allocated(row, run_time);
        let start = start.or_else(|| Some(Time::from_millis(end?.as_millis() - elapsed?.as_millis() as i64)));
        let knows_arrivals = self.submit.or(self.eligible).exists();
        let arrival = match eligible.filter(|&eligible| start.is_none_or(|start| eligible <= start)) {
            _ if !knows_arrivals => start.or(Some(Time::default()).filter(|_| !self.start.or(self.end).exists())),
            eligible => submit.max(eligible),
        };
        let has_ended = (end.is_some() || !self.end.exists()) && !self.is_in_state(row, &["RUNNING", "SUSPENDED"]);

        let obstacles = [
            (!has_started, SkipCause::NeverStarted),
            (arrival.is_none(), SkipCause::NoSubmitTime),
            (elapsed.is_none() && start.zip(end).is_some_and(|(start, end)| end < start), SkipCause::EndsBeforeStart),
            (run_time.is_none() && (has_ended || self.elapsed.exists()), SkipCause::NoRunTime),
        ];
        let obstacle = obstacles.into_iter().find(|&(holds, _)| holds && times == Times::Needed).map(|it| it.1);
        if let Some(cause) = obstacle.or((shape.amount(CPUS) == 0.0).then_some(SkipCause::NoSize)) {
            return Ok(Entry::Skipped(cause, jobs_in(row.text(self.id))));
        }
        let role = [self.account, self.user, self.qos].into_iter().find(|&column| !row.text(column).is_empty());
        let job = Job {
            line: row.line,
            name,
            owner: row.get(self.user, Cell::label)?.unwrap_or_default().into(),
            role: row.get(role.unwrap_or(self.account), |cell| Ok(cell.text.parse()?))?.unwrap_or_default(),
            labels: self.labels(row)?.into(),
            shape: shape.into(),
            time_limit: self.time_limit(row)?,
            submitted: arrival.unwrap_or_default().max(Time::default()),
            run_time: run_time.unwrap_or_default(),
            ..Job::default()
        };
        Ok(Entry::Job { job: job.started(start.filter(|_| knows_arrivals), row.text(self.hosts)), has_ended, caveats })
    }

    fn is_step(&self, row: &Row) -> bool {
        if self.id.exists() {
            row.text(self.id).contains('.')
        } else if self.job_only.exists() {
            row.text(self.job_only).is_empty()
        } else {
            is_step_name(row.text(self.job_name))
        }
    }

    /// A state may go on, as in `CANCELLED by 302`.
    fn is_in_state(&self, row: &Row, states: &[&str]) -> bool {
        let state = row.text(self.state).split([' ', '+']).next().unwrap_or_default();
        states.iter().any(|known| known.eq_ignore_ascii_case(state))
    }

    /// Slurm may give a job that was cancelled in the queue that moment as its start, and a waiting job a planned one.
    fn was_never_allocated(&self, row: &Row, run_time: Option<Duration>) -> bool {
        let has_nothing = match (row.text(self.hosts), self.allocated.exists()) {
            (NO_NODES, _) => true,
            (_, true) => row.text(self.allocated).is_empty(),
            ("", false) => row.text(self.cpus) == "0" || self.is_in_state(row, &["CANCELLED", "DEADLINE", "REVOKED"]),
            _ => false,
        };
        self.is_in_state(row, &["PENDING"]) || (has_nothing && run_time.is_none_or(|time| time.is_zero()))
    }

    fn time_limit(&self, row: &Row) -> Result<Option<Duration>> {
        let minutes = |cell: Cell<'_>| seconds(60.0 * cell.duration()?.as_secs_f64());
        let read = |cell: Cell<'_>| if cell.text.parse::<f64>().is_ok() { minutes(cell) } else { duration(cell) };
        Ok(row.get(self.time_limit.or(self.time_limit_minutes), |cell| super::time_limit(cell, read))?.flatten())
    }

    fn labels(&self, row: &Row) -> Result<BTreeMap<String, String>> {
        let mut labels = BTreeMap::new();
        for (key, column) in [("partition", self.partition), ("qos", self.qos)] {
            labels.extend(row.get(column, Cell::label)?.map(|value| (key.to_owned(), value.to_owned())));
        }
        Ok(labels)
    }

    /// A task for each node, with an equal part of what the whole job had.
    fn shape(&self, row: &Row, features: Option<&str>) -> Result<(Shape, Caveats)> {
        let tres = |column| row.get(column, |cell| Tres::parse(cell.text)).map(Option::unwrap_or_default);
        let (allocated, requested) = (tres(self.allocated)?, tres(self.requested)?);
        let gres = row.get(self.gres, |cell| Tres::parse_gres(cell.text))?.unwrap_or_default();
        let count = |column| row.get(column, super::count).map(|it| it.filter(|&count| count > 0));

        let mut nodes = allocated.nodes.or(count(self.nodes)?);
        if nodes.is_none() && row.text(self.hosts) != NO_NODES {
            nodes = row.get(self.hosts, |cell| Ok(hostlist::expand(cell.text)?.len() as u32))?;
        }
        let nodes = nodes.or(requested.nodes).filter(|&nodes| nodes > 0);
        let tasks = nodes.unwrap_or(1);
        ensure!(tasks <= Demand::MAX_COUNT, "a job can have at most {} nodes", Demand::MAX_COUNT);
        let cpus = allocated.cpus.or(count(self.cpus)?).or(requested.cpus).unwrap_or(0);
        let asked_mem = row.get(self.mem, |cell| requested_memory(cell.text, cpus, tasks))?;
        let mem = allocated.mem.or(asked_mem).or(requested.mem).unwrap_or_default();
        let gpus = allocated.gpus().or(gres.gpus()).or(requested.gpus()).unwrap_or(0);
        // Members are equal and cannot have parts of several GPUs, so 5 GPUs on 2 nodes take 5 members.
        let members = (tasks..=gpus.min(Demand::MAX_COUNT)).find(|&count| gpus.is_multiple_of(count)).unwrap_or(tasks);
        let each = |all: Quantity| Quantity::from_thousandths(all.thousandths() / i64::from(members));
        let gpus_each =
            if gpus < members { each(Quantity::whole(gpus)) } else { Quantity::whole(gpus.div_ceil(members)) };

        // What a job was given says what it needs only if the file does not say what it asked for.
        let models = if self.requested.exists() { requested.models() } else { allocated.models() };
        let features = features.and_then(choices::features);
        let others = [&allocated, &gres, &requested].into_iter().flat_map(|tres| &tres.others);
        let mut caveats =
            Caveats::from_iter(others.map(|name| format!("Replayed without their need of {}", quoted(name))));
        let departures = [
            (features.is_none(), "Not held to their Constraints, which a replay cannot express"),
            (models.len() > 1, "Not held to their models of GPU, since they have several"),
            (
                members > tasks,
                "Replayed as gangs whose members may share a node, since their GPUs do not divide evenly",
            ),
        ];
        caveats.extend(departures.into_iter().filter(|&(holds, _)| holds).map(|(_, caveat)| caveat.to_owned()));

        let partition = Some(row.text(self.partition)).filter(|name| !name.is_empty());
        let partition = partition.and_then(|name| Constraint::has(&partition_attribute(name)).ok());
        let model = models.first().filter(|_| models.len() == 1).and_then(|it| format!("{MODEL}={it}").parse().ok());
        let shape = Shape {
            count: members,
            gang: members > 1,
            apart: (tasks > 1 && members == tasks).then(|| "hostname".to_owned()),
            is_divisible: nodes.is_none(),
            constraints: partition.into_iter().chain(features.into_iter().flatten()).chain(model).collect(),
            ..Shape::of([(CPUS, each(Quantity::whole(cpus))), (MEM, each(mem)), (GPUS, gpus_each)])
        };
        Ok((shape, caveats))
    }
}

/// How many tasks of an array an id such as `7_[1-99:2,200%4]` stands for. Slurm may have cut the list short.
fn jobs_in(id: &str) -> usize {
    let Some((_, list)) = id.split_once('[') else { return 1 };
    let tasks_in = |range: &str| {
        let (range, step) = range.split_once(':').unwrap_or((range, "1"));
        let (first, last) = range.split_once('-')?;
        let [first, last, step] = [first, last, step].map(|number| number.parse::<u32>().ok());
        Some(last?.checked_sub(first?)?.checked_div(step?)? as usize + 1)
    };
    list.split(['%', ']']).next().unwrap_or(list).split(',').map(|range| tasks_in(range).unwrap_or(1)).sum()
}

/// Such as `7`, `7_1` in an array, or `7+1` for a part of a heterogeneous job.
fn job_id(cell: Cell<'_>) -> Result<&str> {
    ensure!(cell.text.starts_with(|c: char| c.is_ascii_digit()), "{} is no job's id", quoted(cell.text));
    // The tasks of an array that still wait share a row, whose id can be of any length.
    Ok(cell.text.split_once('[').map_or(cell.text, |(array, _)| array))
}

/// Reads `[DD-[HH:]]MM:SS`, or seconds.
fn duration(cell: Cell<'_>) -> Result<Duration> {
    if cell.text.matches(':').count() == 1 && !cell.text.contains('-') {
        return Ok(parse_duration(&format!("0:{}", cell.text))?);
    }
    cell.duration()
}

/// The memory of the whole job. Up to Slurm 20.11 it ends in `c` or `n`, and is for each CPU or each node.
fn requested_memory(text: &str, cpus: u32, nodes: u32) -> Result<Quantity> {
    let (amount, times) = match text.split_at_checked(text.len() - 1) {
        Some((amount, "c")) => (amount, cpus),
        Some((amount, "n")) => (amount, nodes),
        Some((amount, "?")) => (amount, 1),
        _ => (text, 1),
    };
    Quantity::from_f64(tres::memory(amount)?.to_f64() * f64::from(times)).context("for the whole job")
}
