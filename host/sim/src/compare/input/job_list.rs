//! Jobs in CSV, in the columns of Alibaba's pod lists or in plainer ones.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use apportion_core::{Demand, Time};
use apportion_types::{Constraint, GPUS, Quantity, check_label};

use super::dates::Clock;
use super::sheet::{Cell, Column, Row, Sheet};
use super::{CPU_HEADINGS, GPU_HEADINGS, MODEL, Reading, Times, slurm};
use crate::compare::workload::{CPUS, Job, MEM, Shape, SkipCause, Workload};
use crate::text::{counted, quoted};

struct Columns {
    name: Column,
    user: Column,
    role: Column,
    labels: Column,
    submit: Column,
    run_time: Column,
    start: Column,
    end: Column,
    hosts: Column,
    estimate: Column,
    time_limit: Column,
    after: Column,
    cpus: Column,
    mem: Column,
    gpus: Column,
    gpu_share: Column,
    models: Column,
    constraints: Column,
    count: Column,
    max_running: Column,
    gang: Column,
    together: Column,
    apart: Column,
    priority: Column,
}

/// Gives nothing if the text has no header that a list of jobs would have.
pub(super) fn parse(text: &str, reading: &mut Reading) -> Result<Option<Workload>> {
    let Some(mut sheet) = Sheet::find(text, &[CPU_HEADINGS, GPU_HEADINGS].concat()) else { return Ok(None) };
    let (columns, clock, times) = (Columns::of(&mut sheet)?, Clock::new(text, reading.dates), reading.times);
    let notes = &mut reading.notes;
    if times == Times::Needed {
        ensure!(
            columns.run_time.exists() || columns.end.exists(),
            "there is no `run_time` or `deletion_time` column, so the jobs cannot be replayed; add one, or pack the \
             jobs with --fill 100"
        );
        notes.extend((!columns.submit.exists()).then(|| "With no `submit` column, all jobs arrive at once.".into()));
    }
    let id = sheet.first_column(&["job_id", "id"]).or(columns.name);
    notes.extend(sheet.notes_on_ignored_columns("trace"));

    let (mut workload, mut dependencies) = (Workload::default(), Dependencies::default());
    let (mut last_id, mut steps, mut cut_short) = (String::new(), 0, 0);
    sheet.for_each_row(|row| {
        // The list may have been made from the output of `sacct`.
        if slurm::is_step_of(row.text(id), &last_id) {
            steps += 1;
            return Ok(());
        }
        row.text(id).clone_into(&mut last_id);
        let mut job = columns.job(row, times, &clock)?;
        cut_short += usize::from(job.as_mut().is_ok_and(end_at_time_limit));
        if columns.after.exists() {
            dependencies.note(row.text(columns.name.or(id)), row.text(columns.after), job.is_ok());
        }
        workload.add(row.line, job);
        Ok(())
    })?;
    clock.finish()?;
    sheet.commented_out.iter().for_each(|&line| workload.skip(line, SkipCause::CommentedOut));
    ensure!(workload.has_rows(), "the file has no jobs");
    dependencies.resolve(&mut workload.jobs)?;
    notes.extend(slurm::note_on_steps(steps));
    notes.extend((cut_short > 0).then(|| format!("The time limit ends {} early.", counted(cut_short, "job"))));
    Ok(Some(workload))
}

/// Says whether the job would have run for longer.
fn end_at_time_limit(job: &mut Job) -> bool {
    let limit = job.time_limit.filter(|&limit| limit < job.run_time);
    job.run_time = limit.unwrap_or(job.run_time);
    job.stints.iter_mut().for_each(|stint| stint.length = job.run_time);
    limit.is_some()
}

/// The names in the `after` column, which can be looked up only once all rows are read, since those need not be sorted.
#[derive(Default)]
struct Dependencies {
    /// For each job that is run, its name and its `after` cell.
    cells: Vec<(String, String)>,
    skipped: HashSet<String>,
}

impl Dependencies {
    fn note(&mut self, name: &str, after: &str, is_run: bool) {
        if is_run {
            self.cells.push((name.to_owned(), after.to_owned()));
        } else {
            self.skipped.insert(name.to_owned());
        }
    }

    /// As for `run --after`, a name means the latest job with that name that was submitted earlier.
    fn resolve(&self, jobs: &mut [Job]) -> Result<()> {
        let mut in_order = Vec::from_iter(jobs.iter_mut().zip(&self.cells));
        in_order.sort_by_key(|(job, _)| job.submitted);
        let mut lines_by_name = HashMap::new();
        for (job, (name, after)) in in_order {
            for awaited in after.split([',', ';']).map(str::trim).filter(|name| !name.is_empty()) {
                let line = lines_by_name.get(awaited);
                let is_known = line.is_some() || self.skipped.contains(awaited);
                ensure!(is_known, "line {}: after: no job named {} is submitted earlier", job.line, quoted(awaited));
                job.after.extend(line);
            }
            lines_by_name.insert(name.as_str(), job.line);
        }
        Ok(())
    }
}

impl Columns {
    fn of(sheet: &mut Sheet<'_>) -> Result<Self> {
        // A pod holds its resources whatever comes of it, so this is of no use, but no surprise either.
        sheet.column(&["pod_phase"])?;
        let user = sheet.column(&["user"])?;
        let role = sheet.column(&["role"])?.or(user);
        Ok(Self {
            name: sheet.column(&["name"])?,
            user,
            role: if role.exists() { role } else { sheet.column(&["qos"])? },
            labels: sheet.column(&["labels"])?,
            submit: sheet.column(&["submit", "submit_time", "creation_time"])?,
            run_time: sheet.column(&["run_time", "duration"])?,
            start: sheet.column(&["start", "start_time", "scheduled_time"])?,
            end: sheet.column(&["end", "end_time", "deletion_time"])?,
            hosts: sheet.column(&["hosts"])?,
            estimate: sheet.column(&["estimate"])?,
            time_limit: sheet.column(&["time_limit"])?,
            after: sheet.column(&["after"])?,
            cpus: sheet.column(CPU_HEADINGS)?,
            mem: sheet.memory_column()?,
            gpus: sheet.column(GPU_HEADINGS)?,
            gpu_share: sheet.column(&["gpu_milli"])?,
            models: sheet.column(&[MODEL, "gpu_spec"])?,
            constraints: sheet.column(&["constraints"])?,
            count: sheet.column(&["count"])?,
            max_running: sheet.column(&["max_running"])?,
            gang: sheet.column(&["gang"])?,
            together: sheet.column(&["together"])?,
            apart: sheet.column(&["apart"])?,
            priority: sheet.column(&["priority"])?,
        })
    }

    fn job(&self, row: &Row, times: Times, clock: &Clock<'_>) -> Result<Result<Job, SkipCause>> {
        let job = Job {
            line: row.line,
            name: row.get(self.name, Cell::name)?.unwrap_or_default().to_owned(),
            owner: row.get(self.user, Cell::label)?.unwrap_or_default().into(),
            role: row.get(self.role, |cell| Ok(cell.text.parse()?))?.unwrap_or_default(),
            labels: row.get(self.labels, labels)?.unwrap_or_default().into(),
            shape: self.shape(row)?.into(),
            priority: row.get(self.priority, |cell| cell.whole(i32::MIN.into(), i32::MAX.into()))?.unwrap_or(0) as i32,
            estimate: row.get(self.estimate, Cell::duration)?,
            time_limit: row.get(self.time_limit, |cell| slurm::time_limit(cell, Cell::duration))?.flatten(),
            ..Job::default()
        };
        let moment = |column| row.get(column, |cell| slurm::moment(cell, clock)).map(Option::flatten);
        let submitted = if self.submit.exists() { moment(self.submit)? } else { Some(Time::default()) };
        let start = moment(self.start)?;
        let run_time = row.get(self.run_time, Cell::duration)?;
        let run_time = self::run_time(run_time, if self.start.exists() { start } else { submitted }, moment(self.end)?);
        let lacks_cpus = self.cpus.exists() && row.text(self.cpus).is_empty();
        Ok(match submitted.or((times == Times::Ignored).then(Time::default)) {
            None => Err(SkipCause::NoSubmitTime),
            Some(_) if lacks_cpus || job.shape.is_empty() => Err(SkipCause::NoSize),
            Some(submitted) => run_time.or_else(|cause| times.fill_in(None).ok_or(cause)).map(|run_time| {
                Job { submitted, run_time, ..job }.started(start.filter(|_| self.submit.exists()), row.text(self.hosts))
            }),
        })
    }

    fn shape(&self, row: &Row) -> Result<Shape> {
        let cpus = row.get(self.cpus, Cell::amount)?.unwrap_or_default();
        let amounts =
            [(CPUS, cpus), (MEM, row.get(self.mem, Cell::size)?.unwrap_or_default()), (GPUS, self.gpus(row)?)];
        let models = row.get(self.models, |cell| Ok(format!("{MODEL}={}", cell.text.replace('|', ",")).parse()?))?;
        let constraints = row.get(self.constraints, |cell| {
            let constraints = cell.text.split(';').filter(|text| !text.trim().is_empty());
            Ok(constraints.map(str::parse).collect::<Result<Vec<Constraint>, _>>()?)
        })?;
        let tasks = |column, least| row.get(column, |cell| Ok(cell.whole(least, Demand::MAX_COUNT.into())? as u32));
        let attribute = |column| row.get(column, |cell| Ok(Constraint::has(cell.text)?.to_string()));
        let shape = Shape {
            count: tasks(self.count, 0)?.unwrap_or(1),
            gang: row.get(self.gang, Cell::yes_or_no)?.unwrap_or(false),
            constraints: models.into_iter().chain(constraints.into_iter().flatten()).collect(),
            together: attribute(self.together)?,
            apart: attribute(self.apart)?,
            max_running: tasks(self.max_running, 1)?,
            ..Shape::of(amounts)
        };
        ensure!(!shape.gang || shape.max_running.is_none(), "a gang runs all of its tasks, and has no max_running");
        let is_at_odds = shape.together.is_some() && shape.together == shape.apart;
        ensure!(!is_at_odds, "tasks cannot be both together and apart by one attribute");
        Ok(shape)
    }

    /// Alibaba gives a number of devices and the share of each.
    fn gpus(&self, row: &Row) -> Result<Quantity> {
        let devices = row.get(self.gpus, Cell::amount)?;
        let share = row.get(self.gpu_share, |cell| cell.whole(0, 1000))?.map(Quantity::from_thousandths);
        let gpus = match (devices, share) {
            (None | Some(Quantity::ONE), Some(share)) => share,
            (devices @ Some(Quantity::ZERO), _) | (devices, None | Some(Quantity::ONE)) => devices.unwrap_or_default(),
            (Some(devices), Some(_)) => bail!("with {devices} GPUs, gpu_milli must be 1000"),
        };
        ensure!(gpus < Quantity::ONE || gpus.is_whole(), "{gpus} is neither a share of one GPU nor a number of GPUs");
        Ok(gpus)
    }
}

fn run_time(given: Option<Duration>, start: Option<Time>, end: Option<Time>) -> Result<Duration, SkipCause> {
    match (given, start, end) {
        (Some(run_time), _, _) => Ok(run_time),
        (_, _, None) => Err(SkipCause::NoRunTime),
        (_, None, _) => Err(SkipCause::NeverStarted),
        (_, Some(start), Some(end)) if end < start => Err(SkipCause::EndsBeforeStart),
        (_, Some(start), Some(end)) => Ok(end.since(start)),
    }
}

/// Reads `team=vision;stage=test`.
fn labels(cell: Cell<'_>) -> Result<BTreeMap<String, String>> {
    let label = |text: &str| {
        let pair = text.split_once('=').filter(|(key, _)| !key.trim().is_empty());
        let (key, value) = pair.with_context(|| format!("{} is not KEY=VALUE", quoted(text)))?;
        check_label(key).and_then(|()| check_label(value))?;
        Ok((key.trim().to_owned(), value.trim().to_owned()))
    };
    cell.text.split(';').filter(|text| !text.trim().is_empty()).map(label).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const PODS: &str = "\
        name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,creation_time,deletion_time,scheduled_time
        a,1500,100,1,250,A|B,LS,Running,10,70,20
        b,2000,0,2,1000,,BE,Pending,11,50,
        c,1000,5,0,0,,BE,Failed,12,12,13";

    fn read(text: &str, times: Times) -> Result<Vec<String>> {
        let workload = parse(text, &mut Reading { times, ..Reading::default() })?.unwrap();
        let jobs = workload.jobs.iter().map(|Job { submitted, run_time, role, shape, .. }| {
            let constraints: String = shape.constraints.iter().map(|it| format!(" {it}")).collect();
            format!("{}+{run_time:?} {} {}{constraints}", submitted.as_secs_f64(), role, shape.size)
        });
        Ok(jobs.chain(workload.skipped().map(|it| format!("{:?} on {}", it.cause, it.first_line))).collect())
    }

    #[test]
    fn a_pod_runs_from_when_it_was_scheduled_until_it_was_deleted() {
        let expected = ["10+50s LS cpus:1.5;gpus:0.25;mem:100 model=A,B", "NeverStarted on 3", "EndsBeforeStart on 4"];
        assert_eq!(read(PODS, Times::Needed).unwrap(), expected);
    }

    #[test]
    fn a_fill_takes_pods_with_no_times() {
        assert_eq!(read(PODS, Times::Ignored).unwrap()[1..], ["11+0ns BE cpus:2;gpus:2", "12+0ns BE cpus:1;mem:5"]);
        let bare = "cpu_milli,num_gpu,gpu_milli\n1000,1,500";
        assert_eq!(read(bare, Times::Ignored).unwrap(), ["0+0ns * cpus:1;gpus:0.5"]);
        assert!(read(bare, Times::Needed).unwrap_err().to_string().contains("--fill"));
    }

    #[test]
    fn the_way_a_list_was_saved_makes_no_difference() {
        for text in [
            "submit,run_time,cpus,role\n5,60,0.5,web",
            "Jobs, CPUs\n\nRole;CPUs;Run Time;Submit;\n;;;\n\"web\";0,5;60;5\n",
            "# a remark\nRUNTIME\tsubmit\tcpus\trole\n 60.0 \t5\t.5\tweb\t\n",
            "submit, run_time, cpus, role\nsubmit, run_time, cpus, role\n\"5\", \"60\", \"0.5\", \"web\"",
        ] {
            assert_eq!(read(text, Times::Needed).unwrap(), ["5+60s web cpus:0.5"], "{text}");
        }
    }

    #[test]
    fn dates_and_units_give_the_same_as_plain_numbers() {
        for row in ["1772355600,5400,4096", "2026-03-01 09:00:00,01:30:00,4G", "2026-03-01T10:00+01:00,90m,4 GiB"] {
            let jobs = read(&format!("submit,run_time,mem,cpus\n{row},1"), Times::Needed).unwrap();
            assert_eq!(jobs, ["1772355600+5400s * cpus:1;mem:4096"], "{row}");
        }
    }

    #[test]
    fn dates_that_a_spreadsheet_has_saved_as_numbers_do_not_pass_for_seconds() {
        let submitted_at = |times: [&str; 2]| {
            read(&format!("submit,run_time,cpus\n{},1,1\n{},1,1", times[0], times[1]), Times::Needed)
        };
        let error = submitted_at(["46082.375", "46083"]).unwrap_err().to_string();
        assert!(error.contains("a spreadsheet's count of days"), "{error}");
        for seconds in [["46082.375", "0"], ["46082.375", "46083s"], ["46082", "46083"]] {
            assert!(submitted_at(seconds).unwrap()[0].starts_with(seconds[0]), "{seconds:?}");
        }
    }

    #[test]
    fn a_task_ends_at_its_time_limit() {
        let jobs = read("run_time,time_limit,cpus\n2h,1h,1\n5,UNLIMITED,1", Times::Needed).unwrap();
        assert_eq!(jobs, ["0+3600s * cpus:1", "0+5s * cpus:1"]);
    }

    #[test]
    fn the_steps_in_a_list_that_was_made_from_sacct_are_no_jobs() {
        for heading in ["JobID", "name"] {
            let text = format!("{heading},run_time,cpus\n7,1,1\n7.batch,2,1\n7.0,3,1\n8.5,4,1");
            assert_eq!(read(&text, Times::Needed).unwrap(), ["0+1s * cpus:1", "0+4s * cpus:1"]);
        }
    }

    #[test]
    fn a_row_of_values_is_not_taken_for_the_header() {
        assert!(parse("queue,width,length\ngpu,4,60", &mut Reading::default()).unwrap().is_none());
    }

    #[test]
    fn every_row_is_run_or_counted() {
        let text = "name,submit,run_time,cpus,mem\n#7,0,1,1,1\nb,,1,1,1\nc,0,1,,1\nd,0,,1,1";
        let expected = ["CommentedOut on 2", "NoSubmitTime on 3", "NoSize on 4", "NoRunTime on 5"];
        assert_eq!(read(text, Times::Needed).unwrap(), expected);
    }

    #[test]
    fn a_doubtful_list_is_refused_with_the_line_and_the_cause() {
        for (text, message) in [
            ("run_time,cpus\n", "the file has no jobs"),
            ("run_time,cpus\n-1,1", "line 2: run_time: -1 is negative"),
            ("run_time,cpus\n1:30,1", r#"line 2: run_time: "1:30" is not a duration: with colons"#),
            ("submit,end,cpus\n2026-03-01,60,1", r#"line 2: end: "60" is unlike the times before it"#),
            ("submit,run_time,cpus\n01/03/2026,60,1", r#"line 2: submit: "01/03/2026" could have its day or"#),
            ("run_time,cpus,mem\n1,1,4X", r#"line 2: mem: "4X" is not a number of mebibytes"#),
            ("run_time,cpus,labels\n1,1,a", r#"line 2: labels: "a" is not KEY=VALUE"#),
            ("run_time,cpus,name,after\n1,1,a,b\n1,1,b,", r#"line 2: after: no job named "b" is submitted earlier"#),
            ("run_time,cpus,together,apart\n1,1,rack,rack", "line 2: tasks cannot be both"),
            ("run_time,cpus\n\"1,500\",1", r#"line 2: run_time: "1,500" may have decimals or thousands"#),
            ("run_time,gpus\n1,1.5", "line 2: 1.5 is neither a share of one GPU"),
            ("run_time,num_gpu,gpu_milli\n1,2,500", "line 2: with 2 GPUs, gpu_milli must be 1000"),
            ("run_time,cpus,role\n1,1,a b", r#"line 2: role: the role "a b" contains white space"#),
            ("run_time,cpus,gang\n1,1,maybe", r#"line 2: gang: "maybe" is neither"#),
            ("run_time,cpus,remark\n1,1,\"oops\n2,2,fine\n", "line 2: a quote is opened here and not closed"),
        ] {
            let error = format!("{:#}", read(text, Times::Needed).unwrap_err());
            assert!(error.starts_with(message), "{error}");
        }
    }
}
