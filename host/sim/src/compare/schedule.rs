//! The file with each job's start, end and hosts.

use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;

use anyhow::{Context, Result};
use apportion_core::Time;
use apportion_terminal::output::csv_text;

use super::measure::Completion;

const HEADER: &str = "allocator,placer,reclaimer,load,line,name,user,role,submit,start,end,wait,hosts\n";

/// The rows of one run. They wait in a temporary file, since runs are many and end in any order.
pub(crate) struct Schedule {
    rows: csv::Writer<File>,
    /// The cells that name the run.
    run: [String; 4],
}

impl Schedule {
    pub(crate) fn new(policies: [&str; 3], load: f64) -> Result<Self> {
        let file = tempfile::tempfile().context("cannot make a temporary file for the schedule")?;
        let [allocator, placer, reclaimer] = policies.map(csv_text);
        Ok(Self { rows: csv::Writer::from_writer(file), run: [allocator, placer, reclaimer, load.to_string()] })
    }

    pub(crate) fn add<'a>(&mut self, done: &Completion<'_>, hosts: impl Iterator<Item = &'a str>) -> Result<()> {
        let mut hosts = Vec::from_iter(hosts.filter(|host| !host.is_empty()));
        hosts.sort_unstable();
        hosts.dedup();
        let (job, seconds) = (done.arrival.job, |at: Time| at.as_secs_f64().to_string());
        let cells = [
            job.line.to_string(),
            csv_text(&job.name),
            csv_text(&job.owner),
            csv_text(job.role.as_str()),
            seconds(done.arrival.at),
            seconds(done.start),
            seconds(done.end),
            done.wait_s().to_string(),
            csv_text(&hosts.join(",")),
        ];
        self.rows.write_record(self.run.iter().chain(&cells)).context("cannot write the schedule")
    }
}

pub(crate) fn write(path: &Path, schedules: Vec<Schedule>) -> Result<()> {
    let mut file = File::create(path)?;
    io::copy(&mut HEADER.as_bytes(), &mut file)?;
    for schedule in schedules {
        let mut rows = schedule.rows.into_inner().map_err(csv::IntoInnerError::into_error)?;
        rows.rewind()?;
        io::copy(&mut rows, &mut file)?;
    }
    Ok(())
}
