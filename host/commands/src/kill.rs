use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::process::ExitCode;

use anyhow::{Result, bail};
use apportion_proto::v1;
use apportion_views::non_empty;
use clap::Args;
use serde::Serialize;

use crate::filter::Filter;
use crate::follow::job_has_ended;
use crate::master::{Master, Options};
use crate::output::{escape, note};

/// A filter kills up to this many jobs without asking.
const MANY: usize = 10;
/// As many as the master takes.
const TARGETS_PER_CALL: usize = 1000;

#[derive(Debug, Args)]
pub struct Kill {
    /// Jobs' ids or names, or tasks' ids. Without any, the filters choose among the live jobs
    #[arg(value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    #[arg(required_unless_present = "filter", conflicts_with = "filter")]
    ids: Vec<String>,
    /// Whose task it is, if several frameworks have one with this id
    #[arg(long, value_name = "ID", conflicts_with = "filter")]
    framework: Option<String>,
    /// Do not ask when the filters choose more than 10 jobs
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    options: Options,
}

#[derive(Serialize)]
struct Killed {
    job_id: Option<String>,
    task_id: Option<String>,
    already_ended: bool,
}

#[derive(Default, Serialize)]
struct Report {
    killed: Vec<Killed>,
    refused: Vec<Refused>,
}

#[derive(Serialize)]
struct Refused {
    id: String,
    error: String,
}

impl From<v1::KillResponse> for Killed {
    fn from(v1::KillResponse { job_id, task_id, already_ended }: v1::KillResponse) -> Self {
        Self { job_id: non_empty(job_id), task_id: non_empty(task_id), already_ended }
    }
}

impl Killed {
    fn text(&self) -> String {
        let (kind, id) = self.task_id.as_ref().map_or(("job", self.job_id.as_ref()), |id| ("task", Some(id)));
        match escape(id.map_or("", String::as_str)) {
            id if self.already_ended => format!("Nothing to kill: {kind} {id} has already ended."),
            id => format!("Killing {kind} {id}."),
        }
    }
}

impl Kill {
    pub(crate) async fn run(self) -> Result<ExitCode> {
        let master = self.options.connect().await?;
        let target =
            |id: &String| v1::KillRequest { id: id.clone(), framework_id: self.framework.clone().unwrap_or_default() };
        let ids = match &self.ids[..] {
            [id] => {
                let killed = master.answer(master.client().kill(target(id))).await?;
                return self.options.print(&killed.into(), Killed::text).map(|()| ExitCode::SUCCESS);
            }
            [] => choose(&master, self.filter.into_message()?, self.yes).await?,
            ids => ids.to_vec(),
        };
        let mut report = Report::default();
        for ids in ids.chunks(TARGETS_PER_CALL) {
            let request = v1::KillManyRequest { targets: ids.iter().map(target).collect() };
            for (id, outcome) in ids.iter().zip(master.answer(master.client().kill_many(request)).await?.outcomes) {
                match outcome.killed {
                    Some(killed) => report.killed.push(killed.into()),
                    None => report.refused.push(Refused { id: id.clone(), error: outcome.refusal }),
                }
            }
        }
        self.options.print(&report, |report| match &report.killed[..] {
            [] if report.refused.is_empty() => "Nothing to kill: no live job matches.".to_owned(),
            [] => "Nothing was killed.".to_owned(),
            killed => Vec::from_iter(killed.iter().map(Killed::text)).join("\n"),
        })?;
        report.refused.iter().for_each(|it| note(format_args!("error: {}: {}", escape(&it.id), escape(&it.error))));
        Ok(if report.refused.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// Newest first, so that killing one job does not start another that was waiting for its end.
async fn choose(master: &Master, filter: v1::Filter, is_confirmed: bool) -> Result<Vec<String>> {
    let jobs = master.jobs(filter).await?;
    let ids = Vec::from_iter(jobs.into_iter().rev().filter(|job| !job_has_ended(job)).map(|job| job.id));
    if ids.len() > MANY && !is_confirmed {
        write!(io::stderr(), "Kill {} jobs? [y/N] ", ids.len())?;
        let mut answer = String::new();
        io::stdin().lock().take(100).read_line(&mut answer)?;
        if !io::stdin().is_terminal() || answer.is_empty() {
            writeln!(io::stderr())?;
        }
        if !["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
            bail!("nothing was killed; --yes kills them without asking");
        }
    }
    Ok(ids)
}
