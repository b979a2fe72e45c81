use std::error::Error as _;
use std::time::Duration;

use anyhow::{Result, bail};
use apportion_proto::v1::job_event::Event;
use apportion_proto::{convert, v1};
use tokio::time::{sleep, timeout};
use tonic::{Code, Status, Streaming};

use crate::Master;

/// How long a master has to restart, or another to take over.
const RETURN_WAIT: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// The master's running account of one job.
pub(crate) struct JobWatch {
    master: Master,
    request: v1::WatchJobRequest,
    events: Streaming<v1::JobEvent>,
}

impl JobWatch {
    pub(crate) async fn open(master: &Master, id: &str) -> Result<Self, Status> {
        Self::start(master, v1::WatchJobRequest { id: id.to_owned(), without_tasks: false }).await
    }

    /// The job as it is now, and a watch that tells nothing of its tasks.
    pub(crate) async fn open_without_tasks(master: &Master, id: &str) -> Result<(v1::Job, Self), Status> {
        let mut watch = Self::start(master, v1::WatchJobRequest { id: id.to_owned(), without_tasks: true }).await?;
        while let Some(event) = watch.events.message().await? {
            if let Some(Event::Job(job)) = event.event {
                // A name may come to mean another job.
                watch.request.id.clone_from(&job.id);
                return Ok((job, watch));
            }
        }
        Err(Status::unavailable("the master closed the stream"))
    }

    async fn start(master: &Master, request: v1::WatchJobRequest) -> Result<Self, Status> {
        let events = master.client().watch_job(request.clone()).await?.into_inner();
        Ok(Self { master: master.clone(), request, events })
    }

    /// The job as it is now.
    pub(crate) async fn snapshot(master: &Master, id: &str) -> Result<v1::Job, Status> {
        Ok(Self::open_without_tasks(master, id).await?.0)
    }

    /// Passes on the news of each task, and returns the job once it has ended. It outlasts a restart of
    /// the master or a change of leader, after which it tells of each task again.
    pub(crate) async fn until_ended(mut self, mut observe: impl FnMut(v1::Task)) -> Result<v1::Job> {
        loop {
            let mut ended = None;
            let (master, request) = (self.master.clone(), self.request.clone());
            let outcome = while_leading(&master, self.read(&mut ended, &mut observe)).await;
            match (ended, outcome) {
                (Some(job), _) => return Ok(job),
                (None, Ok(())) => bail!("the master closed the stream"),
                (None, Err(status)) => {
                    self = call_again(&master, status, || Self::start(&master, request.clone())).await?
                }
            }
        }
    }

    /// A job that ended before the watch began may still be followed by its tasks, so this reads to the end.
    async fn read(&mut self, ended: &mut Option<v1::Job>, observe: &mut impl FnMut(v1::Task)) -> Result<(), Status> {
        while let Some(message) = self.events.message().await? {
            match message.event {
                Some(Event::Task(task)) => observe(task),
                Some(Event::Job(job)) if job_has_ended(&job) => *ended = Some(job),
                _ => {}
            }
        }
        Ok(())
    }
}

/// Makes a call that changes nothing. It outlasts a restart of the master or a change of leader.
pub(crate) async fn call_patiently<T, F>(master: &Master, call: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T, Status>>,
{
    match while_leading(master, call()).await {
        Ok(answer) => Ok(answer),
        Err(status) => call_again(master, status, call).await,
    }
}

/// Gives up a call to a master that is frozen or cut off, once another has taken over.
async fn while_leading<T>(master: &Master, call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    let leader = master.leader();
    tokio::select! {
        outcome = call => outcome,
        () = leader.replaced() => Err(Status::unavailable("another master has become the leader")),
    }
}

/// Repeats a call that has failed with `status`, if that may pass, until a master answers or its time is up.
async fn call_again<T, F>(master: &Master, status: Status, call: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T, Status>>,
{
    let repeat = async {
        loop {
            sleep(RETRY_INTERVAL).await;
            if master.reconnect().await.is_ok() {
                match call().await {
                    Err(status) if may_pass(&status) => {}
                    outcome => return outcome,
                }
            }
        }
    };
    let outcome = if may_pass(&status) { timeout(RETURN_WAIT, repeat).await.ok() } else { None };
    outcome.unwrap_or(Err(status)).map_err(|status| master.error(&status))
}

/// Whether a call is worth making again. Only a failure of the connection has a source.
pub(crate) fn may_pass(status: &Status) -> bool {
    status.code() == Code::Unavailable || status.source().is_some()
}

/// What a command exits with for a job that has ended.
pub(crate) fn exit_code_of(job: &v1::Job) -> u8 {
    job.exit_code.and_then(|code| code.try_into().ok()).unwrap_or(1)
}

pub(crate) fn job_has_ended(job: &v1::Job) -> bool {
    convert::read_job_state(job.state).is_ok_and(|state| state.has_ended())
}
