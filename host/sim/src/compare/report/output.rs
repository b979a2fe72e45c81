//! Where the report goes.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use apportion_terminal::output;

use super::{Grouping, Report};
use crate::compare::schedule::{self, Schedule};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Output")]
pub(crate) struct OutputOptions {
    /// Print JSON in place of the table
    #[arg(long)]
    json: bool,

    /// Also write the results as CSV
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,

    /// Also write a page with charts, which needs no other file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// Also write each job's start, end and hosts, as CSV
    #[arg(long, value_name = "FILE", conflicts_with = "fill")]
    pub(crate) schedule: Option<PathBuf>,

    /// Also print the mean wait of each size of job, user or role
    #[arg(long, value_name = "GROUPS", value_delimiter = ',', conflicts_with = "fill")]
    pub(crate) waits_by: Vec<Grouping>,
}

impl OutputOptions {
    /// Finds a slip in a path before the runs, not after them.
    pub(crate) fn check<'a>(&self, inputs: impl Iterator<Item = &'a PathBuf>) -> Result<()> {
        let mut taken: Vec<_> = inputs.filter_map(|path| path.canonicalize().ok()).collect();
        for path in self.csv.iter().chain(&self.html).chain(&self.schedule) {
            File::options().append(true).create(true).open(path).with_context(|| cannot_write(path))?;
            let Ok(real) = path.canonicalize() else { continue };
            ensure!(!taken.contains(&real), "{}: it is named by another option too", cannot_write(path));
            taken.push(real);
        }
        Ok(())
    }

    pub(crate) fn write(&self, report: &Report, schedules: Vec<Schedule>) -> Result<()> {
        // Whoever picks figures out of the JSON must not miss these.
        report.warning_lines().filter(|_| self.json).for_each(|warning| output::note(output::escape(&warning)));
        if self.json { output::print_json(report) } else { output::print(report) }?;
        if let Some(path) = &self.csv {
            fs::write(path, report.to_csv()?).with_context(|| cannot_write(path))?;
        }
        if let Some(path) = &self.html {
            fs::write(path, report.to_html()).with_context(|| cannot_write(path))?;
        }
        if let Some(path) = &self.schedule {
            schedule::write(path, schedules).with_context(|| cannot_write(path))?;
        }
        Ok(())
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
