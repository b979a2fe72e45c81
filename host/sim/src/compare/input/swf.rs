//! The Standard Workload Format of the Parallel Workloads Archive.

use anyhow::{Context, Result, anyhow, bail, ensure};
use apportion_core::{Demand, Time};
use apportion_types::{Attributes, Quantities, Quantity, Resource, Resources, Role, Value};

use super::{Times, seconds};
use crate::compare::machine::{Machine, NodeGroup};
use crate::compare::workload::{CPUS, Job, SkipCause, Workload};
use crate::text::{number, numbered_lines, quoted};

const FIELDS: usize = 18;
const UNKNOWN: f64 = -1.0;

/// A field's number, counted from 1 as the format does, and its name.
type Field = (usize, &'static str);

const SUBMIT_TIME: Field = (2, "submit time");
const RUN_TIME: Field = (4, "run time");
const ALLOCATED_PROCESSORS: Field = (5, "allocated processors");
const REQUESTED_PROCESSORS: Field = (8, "requested processors");
const REQUESTED_TIME: Field = (9, "requested time");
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
    let (mut header, mut workload) = (Header::default(), Workload::default());
    for (line, content) in numbered_lines(text) {
        let (fields, comment) = content.split_once(';').unwrap_or((content, ""));
        if !fields.is_empty() {
            workload.add(line, job(line, fields, times).with_context(|| format!("line {line}"))?);
        } else if let Some((key, value)) = comment.split_once(':') {
            header.0.push(HeaderEntry { line, key: key.trim().to_owned(), value: value.trim().to_owned() });
        }
    }
    ensure!(workload.has_rows(), "the file has no jobs");
    Ok(Log { header, workload })
}

fn job(line: usize, text: &str, times: Times) -> Result<Result<Job, SkipCause>> {
    let fields: Vec<_> = text.split_whitespace().collect();
    let row = Row(fields.try_into().map_err(|fields: Vec<_>| {
        let found = fields.len();
        anyhow!("a job in Standard Workload Format is {FIELDS} numbers with spaces between, but this line has {found}")
    })?);
    let (submitted, run_time) =
        (times.fill_in(row.get(SUBMIT_TIME, seconds)?), times.fill_in(row.get(RUN_TIME, seconds)?));
    let allocated = row.get(ALLOCATED_PROCESSORS, processors)?.flatten();
    let requested = row.get(REQUESTED_PROCESSORS, processors)?.flatten();
    let estimate = row.get(REQUESTED_TIME, seconds)?;
    let role = row.get(USER, role_of)?.unwrap_or_default();
    Ok(match (submitted, allocated.or(requested), run_time) {
        (None, _, _) => Err(SkipCause::NoSubmitTime),
        (_, None, _) => Err(SkipCause::NoSize),
        (_, _, None) => Err(SkipCause::NoRunTime),
        (Some(submitted), Some(cpus), Some(run_time)) => {
            let size = Quantities::from_iter([(CPUS.to_owned(), cpus)]);
            let demand = Demand { role, size, count: 1, estimate, ..Demand::default() };
            Ok(Job { line, submitted: Time::default() + submitted, run_time, demand, ..Job::default() })
        }
    })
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
        let mut resources = Resources::default();
        resources.add(Resource::new(CPUS, Value::Scalar(cpus)))?;
        let node = NodeGroup { name: "machine".to_owned(), resources, attributes: Attributes::default(), count: 1 };
        Ok(Machine::of(vec![node]))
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
    use std::time::Duration;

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
            let Job { submitted, run_time, demand: Demand { role, size, estimate, .. }, .. } = only_job(&text);
            assert_eq!((submitted.as_millis(), run_time.as_secs()), (10_000, 60));
            assert_eq!((format!("{role} {size}"), estimate), ("user12 cpus:4".into(), Some(Duration::from_secs(120))));
        }
        assert_eq!(only_job(&with(RUN_TIME, "0.25")).run_time, Duration::from_millis(250));
    }

    #[test]
    fn what_is_unknown_falls_back() {
        for allocated in ["-1", "0"] {
            assert_eq!(only_job(&with(ALLOCATED_PROCESSORS, allocated)).demand.size.to_string(), "cpus:8");
        }
        assert_eq!(only_job(&with(USER, "-1")).demand.role.as_str(), "*");
        assert_eq!(only_job(&with(REQUESTED_TIME, "-1")).demand.estimate, None);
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
