//! `hold`, `release`, `update` and `retry`.

use std::time::Duration;

use anyhow::Result;
use apportion_proto::v1;
use apportion_types::parse_duration;
use apportion_views::Job;
use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Args};

use crate::master::Options;
use crate::output::{escape, note};

#[derive(Debug, Args)]
pub struct OneJob {
    /// The job's id or name
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub(crate) job: String,
    #[command(flatten)]
    pub(crate) options: Options,
}

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
pub struct Update {
    /// Which of a role's jobs is tried first, the highest first
    #[arg(long, value_name = "N", allow_negative_numbers = true, group = "change")]
    priority: Option<i32>,
    /// How long each task may run, counted from its start. It holds for those that are running too
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, allow_hyphen_values = true, group = "change")]
    time: Option<Duration>,
    /// How many tasks a service keeps running
    #[arg(long, value_name = "N", allow_negative_numbers = true, group = "change")]
    count: Option<u32>,
    #[command(flatten)]
    target: OneJob,
}

impl Update {
    pub(crate) async fn run(self) -> Result<()> {
        let Self { priority, time, count, target } = self;
        let time_limit_seconds = time.map(|time| time.as_secs_f64());
        let change = v1::UpdateJobRequest { priority, time_limit_seconds, count, ..Default::default() };
        target.update(change, |id, _| format!("Updated job {id}.")).await
    }
}

impl OneJob {
    pub(crate) async fn hold(self) -> Result<()> {
        let text = |id: &str, job: &Job| match job.live_tasks {
            0 => format!("Job {id} is on hold."),
            live => format!("Job {id} is on hold. Tasks that have started go on, and it has {live}."),
        };
        self.update(v1::UpdateJobRequest { on_hold: Some(true), ..Default::default() }, text).await
    }

    pub(crate) async fn release(self) -> Result<()> {
        let change = v1::UpdateJobRequest { on_hold: Some(false), ..Default::default() };
        self.update(change, |id, _| format!("Released job {id}.")).await
    }

    async fn update(self, change: v1::UpdateJobRequest, text: impl FnOnce(&str, &Job) -> String) -> Result<()> {
        let master = self.options.connect().await?;
        let job = master.answer(master.client().update_job(v1::UpdateJobRequest { id: self.job, ..change })).await?;
        self.options.print(&Job::from(job), |job| text(&escape(&job.id), job))
    }

    pub(crate) async fn retry(self) -> Result<()> {
        let master = self.options.connect().await?;
        let job = master.answer(master.client().retry_job(v1::RetryJobRequest { id: self.job })).await?;
        job.warnings.iter().for_each(|warning| note(format_args!("apportion: warning: {}", escape(warning))));
        self.options.print(&Job::from(job), |job| {
            format!("Retrying job {}, with {} of its {} tasks waiting.", escape(&job.id), job.waiting_tasks, job.count)
        })
    }
}
