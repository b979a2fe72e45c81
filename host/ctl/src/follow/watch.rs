use anyhow::{Result, anyhow};
use apportion_proto::v1::job_event::Event;
use apportion_proto::{convert, v1};
use tonic::{Status, Streaming};

use crate::Master;

/// The master's running account of one job.
pub(crate) struct JobWatch {
    master: Master,
    events: Streaming<v1::JobEvent>,
}

impl JobWatch {
    pub(crate) async fn open(master: &Master, id: &str) -> Result<Self, Status> {
        let events = master.client().watch_job(v1::WatchJobRequest { id: id.to_owned() }).await?.into_inner();
        Ok(Self { master: master.clone(), events })
    }

    /// The job as it is now.
    pub(crate) async fn snapshot(master: &Master, id: &str) -> Result<v1::Job, Status> {
        let mut watch = Self::open(master, id).await?;
        while let Some(event) = watch.events.message().await? {
            if let Some(Event::Job(job)) = event.event {
                return Ok(job);
            }
        }
        Err(Status::unavailable("the master closed the stream"))
    }

    /// Passes on the news of each task, and returns the job once it has ended.
    pub(crate) async fn until_ended(mut self, mut observe: impl FnMut(v1::Task)) -> Result<v1::Job> {
        let mut ended = None;
        // A job that ended before the watch began may still be followed by its tasks, so read to the end.
        loop {
            match self.events.message().await.map(|message| message.map(|message| message.event)) {
                Ok(Some(Some(Event::Task(task)))) => observe(task),
                Ok(Some(Some(Event::Job(job)))) if job_has_ended(&job) => ended = Some(job),
                Ok(Some(_)) => {}
                Ok(None) => return ended.ok_or_else(|| anyhow!("the master closed the stream")),
                Err(status) => return ended.ok_or_else(|| self.master.error(&status)),
            }
        }
    }
}

pub(crate) fn job_has_ended(job: &v1::Job) -> bool {
    convert::read_job_state(job.state).is_ok_and(|state| state.has_ended())
}
