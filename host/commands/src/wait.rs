use std::process::ExitCode;

use anyhow::{Context, Result};
use apportion_proto::v1;
use apportion_views::{Job, each};
use clap::Args;
use tokio::task::JoinSet;

use crate::follow::{JobWatch, exit_code_of, job_has_ended};
use crate::master::{Master, Options};
use crate::output::escape;
use crate::report::jobs::reason;

#[derive(Debug, Args)]
pub struct Wait {
    /// The jobs' ids or names
    #[arg(value_name = "JOB", required = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    jobs: Vec<String>,
    #[command(flatten)]
    options: Options,
}

impl Wait {
    pub(crate) async fn run(self) -> Result<ExitCode> {
        let master = self.options.connect().await?;
        // All at once, or the master might forget a later job while this waits for an earlier one.
        let watch = |(order, id)| {
            let master = master.clone();
            async move { until_ended(&master, id).await.map(|job| (order, job)) }
        };
        let (mut watches, mut ended) = (JoinSet::from_iter(self.jobs.into_iter().enumerate().map(watch)), Vec::new());
        while let Some(outcome) = watches.join_next().await {
            ended.push(outcome??);
        }
        ended.sort_unstable_by_key(|&(order, _)| order);
        let jobs = Vec::from_iter(ended.into_iter().map(|(_, job)| job));
        let exit_code = jobs.iter().map(exit_code_of).find(|&code| code != 0).unwrap_or(0);
        self.options.print_list("jobs", each(jobs), |jobs| Vec::from_iter(jobs.iter().map(line)).join("\n"))?;
        Ok(exit_code.into())
    }
}

async fn until_ended(master: &Master, id: String) -> Result<v1::Job> {
    let (job, watch) = JobWatch::open_without_tasks(master, &id).await.map_err(|status| master.error(&status))?;
    if job_has_ended(&job) {
        return Ok(job);
    }
    watch.until_ended(drop).await.with_context(|| format!("lost track of job {}", escape(&job.id)))
}

fn line(job: &Job) -> String {
    let state = if job.exit_code == Some(0) { "completed" } else { &job.state };
    let reason = reason(job).map(|reason| format!(": {reason}")).unwrap_or_default();
    escape(&format!("{} ({}) {state}{reason}", job.id, job.name)).into_owned()
}
