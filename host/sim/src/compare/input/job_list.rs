//! Jobs in CSV, in the columns of Alibaba's pod lists or in plainer ones.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use apportion_core::{Demand, Time};
use apportion_types::{Constraint, GPUS, Quantities, Quantity, check_label};

use super::sheet::{Cell, Column, Row, Sheet};
use super::{CPU_HEADINGS, GPU_HEADINGS, MEM_HEADINGS, MODEL, Times};
use crate::compare::workload::{CPUS, Job, MEM, SkipCause, Workload};

struct Columns {
    name: Column,
    user: Column,
    role: Column,
    submit: Column,
    run_time: Column,
    start: Column,
    end: Column,
    estimate: Column,
    cpus: Column,
    mem: Column,
    gpus: Column,
    gpu_share: Column,
    models: Column,
    constraints: Column,
    count: Column,
    gang: Column,
    priority: Column,
}

/// Gives nothing if the text has no header that a list of jobs would have.
pub(super) fn parse(text: &str, times: Times, notes: &mut Vec<String>) -> Result<Option<Workload>> {
    let Some(mut sheet) = Sheet::find(text, &[CPU_HEADINGS, GPU_HEADINGS].concat())? else { return Ok(None) };
    let columns = Columns::of(&mut sheet)?;
    if times == Times::Needed {
        ensure!(
            columns.run_time.exists() || columns.end.exists(),
            "there is no `run_time` or `deletion_time` column, so the jobs cannot be replayed; add one, or pack the \
             jobs with --fill 100"
        );
        notes.extend((!columns.submit.exists()).then(|| "With no `submit` column, all jobs arrive at once.".into()));
    }
    notes.extend(sheet.notes_on_ignored_columns("trace"));

    let mut workload = Workload::default();
    sheet.commented_out.iter().for_each(|&line| workload.skip(line, SkipCause::CommentedOut));
    for row @ &Row { line, .. } in &sheet.rows {
        workload.add(line, columns.job(row, times).with_context(|| format!("line {line}"))?);
    }
    ensure!(workload.has_rows(), "the file has no jobs");
    Ok(Some(workload))
}

impl Columns {
    fn of(sheet: &mut Sheet) -> Result<Self> {
        // A pod holds its resources whatever comes of it, so this is of no use, but no surprise either.
        sheet.column(&["pod_phase"])?;
        let (user, role) = (sheet.column(&["user"])?, sheet.column(&["role"])?);
        let role = if role.exists() { role } else { user };
        Ok(Self {
            name: sheet.column(&["name"])?,
            user,
            role: if role.exists() { role } else { sheet.column(&["qos"])? },
            submit: sheet.column(&["submit", "submit_time", "creation_time"])?,
            run_time: sheet.column(&["run_time", "duration"])?,
            start: sheet.column(&["start", "start_time", "scheduled_time"])?,
            end: sheet.column(&["end", "end_time", "deletion_time"])?,
            estimate: sheet.column(&["estimate"])?,
            cpus: sheet.column(CPU_HEADINGS)?,
            mem: sheet.column(MEM_HEADINGS)?,
            gpus: sheet.column(GPU_HEADINGS)?,
            gpu_share: sheet.column(&["gpu_milli"])?,
            models: sheet.column(&[MODEL, "gpu_spec"])?,
            constraints: sheet.column(&["constraints"])?,
            count: sheet.column(&["count"])?,
            gang: sheet.column(&["gang"])?,
            priority: sheet.column(&["priority"])?,
        })
    }

    fn job(&self, row: &Row, times: Times) -> Result<Result<Job, SkipCause>> {
        let name = row.get(self.name, Cell::name)?.unwrap_or_default().to_owned();
        let owner =
            row.get(self.user, |cell| Ok(check_label(cell.text).map(|()| cell.text)?))?.unwrap_or_default().into();
        let demand = self.demand(row)?;
        let submitted = if self.submit.exists() { row.get(self.submit, Cell::seconds)? } else { Some(Duration::ZERO) };
        let run_time = self.run_time(row, submitted)?.or_else(|cause| times.fill_in(None).ok_or(cause));
        let lacks_cpus = self.cpus.exists() && row.get(self.cpus, Ok)?.is_none();
        Ok(match times.fill_in(submitted) {
            None => Err(SkipCause::NoSubmitTime),
            Some(_) if lacks_cpus || demand.size.is_empty() || demand.count == 0 => Err(SkipCause::NoSize),
            Some(submitted) => run_time.map(|run_time| {
                let submitted = Time::default() + submitted;
                Job { line: row.line, name, owner, submitted, run_time, demand, ..Job::default() }
            }),
        })
    }

    fn run_time(&self, row: &Row, submitted: Option<Duration>) -> Result<Result<Duration, SkipCause>> {
        let start = if self.start.exists() { row.get(self.start, Cell::seconds)? } else { submitted };
        Ok(match (row.get(self.run_time, Cell::seconds)?, start, row.get(self.end, Cell::seconds)?) {
            (Some(run_time), _, _) => Ok(run_time),
            (_, _, None) => Err(SkipCause::NoRunTime),
            (_, None, _) => Err(SkipCause::NeverStarted),
            (_, Some(start), Some(end)) => end.checked_sub(start).ok_or(SkipCause::EndsBeforeStart),
        })
    }

    fn demand(&self, row: &Row) -> Result<Demand> {
        let amount = |column| row.get(column, Cell::amount).map(Option::unwrap_or_default);
        let amounts = [(CPUS, amount(self.cpus)?), (MEM, amount(self.mem)?), (GPUS, self.gpus(row)?)];
        let amounts = amounts.into_iter().filter(|&(_, amount)| amount > Quantity::ZERO);
        let models = row.get(self.models, |cell| Ok(format!("{MODEL}={}", cell.text.replace('|', ",")).parse()?))?;
        let constraints = row.get(self.constraints, |cell| {
            let constraints = cell.text.split(';').filter(|text| !text.trim().is_empty());
            Ok(constraints.map(str::parse).collect::<Result<Vec<Constraint>, _>>()?)
        })?;
        Ok(Demand {
            role: row.get(self.role, |cell| Ok(cell.text.parse()?))?.unwrap_or_default(),
            size: Quantities::from_iter(amounts.map(|(resource, amount)| (resource.to_owned(), amount))),
            count: row.get(self.count, |cell| cell.whole(0, Demand::MAX_COUNT.into()))?.unwrap_or(1) as u32,
            priority: row.get(self.priority, |cell| cell.whole(i32::MIN.into(), i32::MAX.into()))?.unwrap_or(0) as i32,
            constraints: models.into_iter().chain(constraints.into_iter().flatten()).collect(),
            estimate: row.get(self.estimate, Cell::seconds)?,
            gang: row.get(self.gang, Cell::yes_or_no)?.unwrap_or(false),
            ..Demand::default()
        })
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

#[cfg(test)]
mod tests {
    use super::*;

    const PODS: &str = "\
        name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,creation_time,deletion_time,scheduled_time
        a,1500,100,1,250,A|B,LS,Running,10,70,20
        b,2000,0,2,1000,,BE,Pending,11,50,
        c,1000,5,0,0,,BE,Failed,12,12,13";

    fn read(text: &str, times: Times) -> Result<Vec<String>> {
        let workload = parse(text, times, &mut Vec::new())?.unwrap();
        let jobs = workload.jobs.iter().map(|Job { submitted, run_time, demand, .. }| {
            let constraints: String = demand.constraints.iter().map(|it| format!(" {it}")).collect();
            format!("{}+{run_time:?} {} {}{constraints}", submitted.as_secs_f64(), demand.role, demand.size)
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
            ("run_time,cpus\n1:30,1", r#"line 2: run_time: "1:30" is not a plain number"#),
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
