//! The Standard Workload Format of the Parallel Workloads Archive.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use apportion_core::Time;
use apportion_types::{Quantity, Role};

use super::{Times, seconds};
use crate::compare::machine::{Machine, NodeGroup};
use crate::compare::workload::{CPUS, Job, Shape, SkipCause, Workload};
use crate::text::{number, numbered_lines, quoted};

const FIELDS: usize = 18;
const UNKNOWN: f64 = -1.0;
/// The statuses of a row that is one stretch of a job that was swapped out or checkpointed.
const PARTIAL: [f64; 3] = [2.0, 3.0, 4.0];

/// A field's number, counted from 1 as the format does, and its name.
type Field = (usize, &'static str);

const JOB_NUMBER: Field = (1, "job number");
const SUBMIT_TIME: Field = (2, "submit time");
const WAIT_TIME: Field = (3, "wait time");
const RUN_TIME: Field = (4, "run time");
const ALLOCATED_PROCESSORS: Field = (5, "allocated processors");
const REQUESTED_PROCESSORS: Field = (8, "requested processors");
const REQUESTED_TIME: Field = (9, "requested time");
const STATUS: Field = (11, "status");
const USER: Field = (12, "user");

#[derive(Debug)]
pub(super) struct Log {
    pub(super) header: Header,
    pub(super) workload: Workload,
}

/// The `; Key: value` comments. They are read only on demand, so that a poor header is no obstacle
/// to somebody who brings a node list.
#[derive(Debug, Default)]
pub(super) struct Header(Vec<HeaderEntry>);

#[derive(Debug)]
struct HeaderEntry {
    line: usize,
    key: String,
    value: String,
}

/// Whether the text is near enough to the format for its errors to be of help.
pub(super) fn resembles(text: &str) -> bool {
    let is_row = |line: &str| line.split_whitespace().filter(|field| number(field).is_ok()).count() > FIELDS / 2;
    numbered_lines(text).any(|(_, line)| line.starts_with(';') && line.contains(':') || is_row(line))
}

pub(super) fn parse(text: &str, times: Times) -> Result<Log> {
    let (mut header, mut records) = (Header::default(), Vec::new());
    for (line, content) in numbered_lines(text) {
        let (fields, comment) = content.split_once(';').unwrap_or((content, ""));
        if !fields.is_empty() {
            records.push(Record::read(line, fields).with_context(|| format!("line {line}"))?);
        } else if let Some((key, value)) = comment.split_once(':') {
            header.0.push(HeaderEntry { line, key: key.trim().to_owned(), value: value.trim().to_owned() });
        }
    }
    let mut workload = Workload::default();
    join_partial_executions(records)?.into_iter().for_each(|record| workload.add(record.line, record.into_job(times)));
    ensure!(workload.has_rows(), "the file has no jobs");
    Ok(Log { header, workload })
}

/// Leaves one record for each job: its summary if the log has one, or else the sum of its partial executions.
fn join_partial_executions(records: Vec<Record>) -> Result<Vec<Record>> {
    let summarised: HashSet<_> = records.iter().filter(|it| !it.is_partial).filter_map(|it| it.number).collect();
    let (mut jobs, mut places) = (Vec::<Record>::new(), HashMap::new());
    for record in records {
        let line = record.line;
        if record.is_partial {
            let number =
                record.number.with_context(|| format!("line {line}: a partial execution needs a job number"))?;
            if summarised.contains(&number) {
                continue;
            }
            let place = *places.entry(number).or_insert(jobs.len());
            if let Some(job) = jobs.get_mut(place) {
                job.extend(record).with_context(|| format!("line {line}: the run time of job {number}"))?;
                continue;
            }
        }
        jobs.push(record);
    }
    Ok(jobs)
}

/// What a row says of a job. What it does not know is `None`.
struct Record {
    line: usize,
    number: Option<u64>,
    is_partial: bool,
    submitted: Option<Duration>,
    wait: Option<Duration>,
    run_time: Option<Duration>,
    cpus: Option<Quantity>,
    estimate: Option<Duration>,
    role: Option<Role>,
}

impl Record {
    fn read(line: usize, text: &str) -> Result<Self> {
        let fields: Vec<_> = text.split_whitespace().collect();
        let row = Row(fields.try_into().map_err(|fields: Vec<_>| {
            let found = fields.len();
            anyhow!(
                "a job in Standard Workload Format is {FIELDS} numbers with spaces between, but this line has {found}"
            )
        })?);
        let allocated = row.get(ALLOCATED_PROCESSORS, processors)?.flatten();
        // Some logs have words of their own for a status, or for a job's number, and such rows are whole jobs.
        Ok(Self {
            line,
            number: row.get(JOB_NUMBER, Ok).ok().flatten().filter(|it| it.fract() == 0.0).map(|it| it as u64),
            is_partial: row.get(STATUS, Ok).ok().flatten().is_some_and(|status| PARTIAL.contains(&status)),
            submitted: row.get(SUBMIT_TIME, seconds)?,
            // No replay depends on it, so a log is not refused for it.
            wait: row.get(WAIT_TIME, seconds).ok().flatten(),
            run_time: row.get(RUN_TIME, seconds)?,
            cpus: allocated.or(row.get(REQUESTED_PROCESSORS, processors)?.flatten()),
            estimate: row.get(REQUESTED_TIME, seconds)?,
            role: row.get(USER, role_of)?,
        })
    }

    /// Adds another partial execution of the same job.
    fn extend(&mut self, part: Self) -> Result<()> {
        self.submitted = self.submitted.into_iter().chain(part.submitted).min();
        let sum = self.run_time.zip(part.run_time).map(|(so_far, more)| seconds((so_far + more).as_secs_f64()));
        self.run_time = sum.transpose()?;
        self.cpus = self.cpus.max(part.cpus);
        self.estimate = self.estimate.or(part.estimate);
        self.role = self.role.take().or(part.role);
        Ok(())
    }

    fn into_job(self, times: Times) -> Result<Job, SkipCause> {
        let submitted = Time::default() + times.fill_in(self.submitted).ok_or(SkipCause::NoSubmitTime)?;
        let shape = Shape { is_divisible: true, ..Shape::of([(CPUS, self.cpus.ok_or(SkipCause::NoSize)?)]) };
        let job = Job {
            line: self.line,
            owner: self.role.as_ref().map_or("", Role::as_str).into(),
            role: self.role.unwrap_or_default(),
            shape: shape.into(),
            estimate: self.estimate,
            submitted,
            run_time: times.fill_in(self.run_time).ok_or(SkipCause::NoRunTime)?,
            ..Job::default()
        };
        Ok(job.started(self.wait.map(|wait| submitted + wait), ""))
    }
}

struct Row<'a>([&'a str; FIELDS]);

impl Row<'_> {
    fn get<T>(&self, (position, name): Field, convert: fn(f64) -> Result<T>) -> Result<Option<T>> {
        known(self.0[position - 1], convert).with_context(|| format!("field {position} ({name})"))
    }
}

/// Converts a number, unless it stands for "unknown".
fn known<T>(text: &str, convert: fn(f64) -> Result<T>) -> Result<Option<T>> {
    match number(text)? {
        UNKNOWN => Ok(None),
        ..0.0 => bail!("{} is negative; write -1 for what is not known", quoted(text)),
        value => convert(value).map(Some),
    }
}

/// Logs give 0 processors to jobs that never started, which says as little as -1.
fn processors(value: f64) -> Result<Option<Quantity>> {
    Ok(Some(Quantity::from_f64(value)?).filter(|&count| count > Quantity::ZERO))
}

fn role_of(user: f64) -> Result<Role> {
    ensure!(user.fract() == 0.0 && user < 1e15, "a user must be a whole number of at most 15 digits");
    Ok(format!("user{}", user as u64).parse()?)
}

impl Header {
    /// One node with all the processors, since a job in such a log may span the whole machine.
    pub(super) fn machine(&self) -> Result<Machine> {
        let cpus = match self.count("MaxProcs")? {
            Some(cpus) => cpus,
            None => self.count("MaxNodes")?.context(
                "the header gives neither MaxProcs nor MaxNodes, so the size of the machine is unknown; \
                 describe it with --nodes FILE",
            )?,
        };
        let resources = NodeGroup::resources_of([cpus, Quantity::ZERO, Quantity::ZERO])?;
        Ok(Machine::of([NodeGroup { hostnames: vec!["machine".to_owned()], resources, ..NodeGroup::default() }]))
    }

    fn count(&self, key: &str) -> Result<Option<Quantity>> {
        let mut found = None;
        for HeaderEntry { line, value, .. } in self.0.iter().filter(|entry| entry.key.eq_ignore_ascii_case(key)) {
            // The sizes of partitions may follow in parentheses.
            let total = value.split_once('(').map_or(value.as_str(), |(total, _)| total.trim_end());
            let count = known(total, processors).with_context(|| format!("line {line}: {key}"))?.flatten();
            ensure!(found.is_none() || found == count, "line {line}: {key} is given again, with another value");
            found = count;
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROW: &str = "1 10 5 60 4 -1 -1 8 120 -1 1 12 3 -1 -1 -1 -1 -1";

    fn with((position, _): Field, value: &str) -> String {
        let mut fields: Vec<_> = ROW.split(' ').collect();
        fields[position - 1] = value;
        fields.join(" ")
    }

    fn parse(text: &str) -> Result<Log> {
        super::parse(text, Times::Needed)
    }

    fn only_job(text: &str) -> Job {
        parse(text).unwrap().workload.jobs.remove(0)
    }

    fn cpus(header: &str) -> Result<f64> {
        Ok(parse(&format!("{header}\n{ROW}"))?.header.machine()?.total(CPUS) / 1000.0)
    }

    #[test]
    fn a_row_becomes_a_job_in_its_users_role() {
        for text in [ROW.to_owned(), format!("  {} ; a remark\n\n", ROW.replace(' ', ".0\t"))] {
            let Job { submitted, run_time, role, shape, estimate, .. } = only_job(&text);
            assert_eq!((submitted.as_millis(), run_time.as_secs()), (10_000, 60));
            assert_eq!(
                (format!("{role} {}", shape.size), estimate),
                ("user12 cpus:4".into(), Some(Duration::from_secs(120)))
            );
        }
        assert_eq!(only_job(&with(RUN_TIME, "0.25")).run_time, Duration::from_millis(250));
    }

    /// The submit time, run time and size of each job, from rows of a number, those three and a status.
    fn replayed(rows: &[[i32; 5]]) -> Vec<String> {
        let row = |[number, submitted, run_time, cpus, status]: &[i32; 5]| {
            format!("{number} {submitted} 5 {run_time} {cpus} -1 -1 -1 -1 -1 {status} 1 1 -1 -1 -1 -1 -1\n")
        };
        let describe =
            |job: &Job| format!("{} {} {}", job.submitted.as_millis() / 1000, job.run_time.as_secs(), job.shape.size);
        parse(&rows.iter().map(row).collect::<String>()).unwrap().workload.jobs.iter().map(describe).collect()
    }

    #[test]
    fn partial_executions_are_one_job() {
        let (summary, other) = ([1, 10, 100, 4, 1], [2, 20, 7, 1, 0]);
        let (first, second, last) = ([1, 10, 30, 2, 2], [1, -1, 50, 4, 2], [1, 90, 20, 2, 3]);
        for rows in [
            &[summary, first, second, last, other][..],
            &[first, second, last, summary, other],
            &[first, other, second, last],
            &[first, second, other, [1, -1, 20, 2, 4]],
        ] {
            assert_eq!(replayed(rows), ["10 100 cpus:4", "20 7 cpus:1"], "{rows:?}");
        }
        assert_eq!(replayed(&[first]), ["10 30 cpus:2"]);
        assert_eq!(replayed(&[first, [1, -1, -1, 2, 3], other]), ["20 7 cpus:1"]);
        assert_eq!(replayed(&[other, other]).len(), 2);
    }

    #[test]
    fn what_is_unknown_falls_back() {
        for allocated in ["-1", "0"] {
            assert_eq!(only_job(&with(ALLOCATED_PROCESSORS, allocated)).shape.size.to_string(), "cpus:8");
        }
        assert_eq!(only_job(&with(USER, "-1")).role.as_str(), "*");
        assert_eq!(only_job(&with(REQUESTED_TIME, "-1")).estimate, None);
    }

    #[test]
    fn a_doubtful_row_is_refused_with_its_line_and_the_cause() {
        for (row, message) in [
            (with(RUN_TIME, "1,500"), r#"field 4 (run time): "1,500" is not a plain number"#),
            (with(RUN_TIME, "NaN"), r#"field 4 (run time): "NaN" is not a plain number"#),
            (with(RUN_TIME, "-2"), r#"field 4 (run time): "-2" is negative"#),
            (with(SUBMIT_TIME, "1e300"), "field 2 (submit time): 1e300 is more than 300 years"),
            (with(ALLOCATED_PROCESSORS, "1e30"), "field 5 (allocated processors): 1e30 is more than the largest"),
            (with(USER, "1.5"), "field 12 (user): a user must be a whole number"),
            (with(RUN_TIME, "1 500"), "but this line has 19"),
            (with(RUN_TIME, ""), "but this line has 17"),
        ] {
            let error = format!("{:#}", parse(&format!("; MaxProcs: 4\n\n{row}")).unwrap_err());
            assert!(error.starts_with("line 3: ") && error.contains(message), "{error}");
        }
        assert_eq!(parse("; MaxProcs: 4\n").unwrap_err().to_string(), "the file has no jobs");
    }

    #[test]
    fn the_machine_has_max_procs_or_else_max_nodes() {
        assert_eq!(cpus("; MaxNodes: 2\n; MaxProcs: 16 (8 8)").unwrap(), 16.0);
        assert_eq!(cpus(";maxnodes:2\n; MaxProcs: -1").unwrap(), 2.0);
        for (header, message) in [
            ("; Computer: unknown", "--nodes FILE"),
            ("; MaxProcs: 1 024", "line 1: MaxProcs"),
            ("; MaxProcs: 8\n; MaxProcs: 16", "line 2: MaxProcs is given again"),
        ] {
            let error = cpus(header).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
