//! A job from submission to exit code.

use std::convert::Infallible;
use std::future::pending;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result};
use apportion_proto::v1;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::feeder::{self, Feeder, Recipient};
use crate::Master;
use crate::follow::{Console, Delivery, JobWatch, Lines, Relay, exit_code_of};
use crate::output::{escape, unless_closed};

/// What a shell reports for a command that died of SIGINT, and of SIGPIPE.
const INTERRUPTED: u8 = 130;
const STDOUT_CLOSED: u8 = 141;

const EXPLAIN_WAIT_AFTER: Duration = Duration::from_secs(2);
/// How long a second interrupt waits for a kill that is on its way. Signals often come in pairs.
const PARTING_GRACE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Outcome {
    /// `None` if the user would not wait for it.
    pub(super) job: Option<v1::Job>,
    pub(super) exit_code: u8,
}

pub(super) struct JobRun {
    master: Master,
    console: Console,
    /// If the job's task takes input.
    input: Option<feeder::Source>,
    job_id: OnceLock<String>,
    interrupted: CancellationToken,
    input_failed: CancellationToken,
    kill_accepted: CancellationToken,
}

impl JobRun {
    pub(super) fn new(master: Master, console: Console, input: Option<feeder::Source>) -> Self {
        let (interrupted, input_failed, kill_accepted) = Default::default();
        Self { master, console, input, job_id: OnceLock::new(), interrupted, input_failed, kill_accepted }
    }

    /// With no `lines`, it does not attach to the job.
    pub(super) async fn run(
        &self,
        request: v1::SubmitJobRequest,
        lines: Option<Lines>,
        interrupts: mpsc::Receiver<()>,
    ) -> Result<Outcome> {
        tokio::select! {
            biased;
            () = self.handle_interrupts(interrupts) => Ok(Outcome { job: None, exit_code: INTERRUPTED }),
            outcome = self.see_through(request, lines) => outcome,
        }
    }

    /// The first interrupt has the job killed. The second makes this return.
    async fn handle_interrupts(&self, mut interrupts: mpsc::Receiver<()>) {
        for _ in 0..2 {
            if interrupts.recv().await.is_none() {
                return pending().await;
            }
            self.interrupted.cancel();
        }
        if timeout(PARTING_GRACE, self.kill_accepted.cancelled()).await.is_err() {
            let job = self.job_id.get().map_or("the job".to_owned(), |id| format!("job {id}"));
            let warn = async {
                self.console.note(format!("the master has not confirmed the kill, so {job} may still run")).await;
                self.console.flush().await
            };
            let _ = timeout(PARTING_GRACE, warn).await;
        }
    }

    async fn see_through(&self, request: v1::SubmitJobRequest, lines: Option<Lines>) -> Result<Outcome> {
        let job = self.master.answer(self.master.client().submit_job(request)).await?;
        let id = self.job_id.get_or_init(|| job.id.clone());
        for warning in &job.warnings {
            self.console.note(format!("warning: {warning}")).await;
        }
        if !job.waiting_reason.is_empty() {
            self.note_wait(id, &job.waiting_reason).await;
        }
        let lines = lines.or(self.interrupted.is_cancelled().then_some(Lines::Whole));
        if lines.is_none() {
            self.note_end(&job).await;
        }
        // Nothing has gone to stdout, so this cannot fail.
        let _ = self.console.flush().await;
        let Some(lines) = lines else { return Ok(Outcome { job: Some(job), exit_code: 0 }) };
        let ended = tokio::select! {
            ended = self.attach(&job, lines) => ended,
            Err(error) = self.kill_when_unwanted(id) => Err(error),
        };
        let written = self.console.flush().await;
        let (job, delivery) =
            ended.with_context(|| format!("lost track of job {}, which may still be running", escape(id)))?;
        let exit_code = if self.interrupted.is_cancelled() {
            INTERRUPTED
        } else if written.is_err() {
            unless_closed(written)?;
            STDOUT_CLOSED
        } else if self.input_failed.is_cancelled() || (job.exit_code == Some(0) && !delivery.has_all_results) {
            1
        } else {
            exit_code_of(&job)
        };
        Ok(Outcome { job: Some(job), exit_code })
    }

    /// Relays the job's output, and returns the job once it has ended and all of that is queued.
    async fn attach(&self, submitted: &v1::Job, lines: Lines) -> Result<(v1::Job, Delivery)> {
        let id = &submitted.id;
        let watch = JobWatch::open(&self.master, id).await.map_err(|status| self.master.error(&status))?;
        let mut relay = Relay::new(self.master.connect_again().await?, self.console.clone(), lines);
        let (recipient, launched) = (Recipient::default(), CancellationToken::new());
        let observe = |task| {
            launched.cancel();
            recipient.observe(&task);
            relay.observe(task);
        };
        let job = tokio::select! {
            job = watch.until_ended(observe) => job?,
            never = self.feed(&recipient) => match never {},
            never = self.explain_wait(id, &submitted.waiting_reason) => match never {},
            never = self.explain_pull(submitted, &launched) => match never {},
        };
        let delivery = relay.finish(Some(&job)).await;
        self.note_end(&job).await;
        Ok((job, delivery))
    }

    /// Says what the ends of the job's tasks have not.
    async fn note_end(&self, job: &v1::Job) {
        let failure = job.first_failure.as_ref().filter(|_| job.state() == v1::JobState::Failed);
        if let Some((v1::job::Failure { task_id, message, .. }, demand)) = failure.zip(job.demand.as_ref()) {
            if demand.gang {
                self.console.note(format!("the gang has failed because of task {task_id}: {message}")).await;
            } else if demand.count > 1 && !task_id.is_empty() {
                let (failed, count) = (job.failed_tasks, demand.count);
                self.console.note(format!("{failed} of {count} tasks have failed, first {task_id}: {message}")).await;
            }
        }
        let is_said = job.first_failure.as_ref().is_some_and(|failure| failure.message == job.end_reason);
        if !job.end_reason.is_empty() && !is_said {
            self.console.note(format!("job {} has ended: {}", job.id, job.end_reason)).await;
        }
    }

    async fn feed(&self, recipient: &Recipient) -> Infallible {
        if let Some(source) = self.input {
            let Err(error) =
                async { Feeder::new(self.master.connect_again().await?, source).run(recipient).await }.await;
            self.input_failed.cancel();
            self.console.note(format!("{error:#}; killing the job")).await;
        }
        pending().await
    }

    /// Kills the job on an interrupt, when it cannot have its input, or when its output has nowhere to go, as in `run yes | head`.
    async fn kill_when_unwanted(&self, id: &str) -> Result<Infallible> {
        tokio::select! {
            () = self.interrupted.cancelled() => {}
            () = self.input_failed.cancelled() => {}
            () = self.console.stdout_failed() => {}
        }
        let request = v1::KillRequest { id: id.to_owned(), ..Default::default() };
        let response = self.master.answer(self.master.client().kill(request)).await.context("cannot kill it")?;
        self.kill_accepted.cancel();
        if self.interrupted.is_cancelled() && !response.already_ended {
            self.console.note(format!("killing job {id}; press Ctrl-C again to leave without waiting")).await;
        }
        pending().await
    }

    async fn explain_wait(&self, id: &str, reason_given: &str) -> Infallible {
        sleep(EXPLAIN_WAIT_AFTER).await;
        // A watch does not announce changes of reason, so ask afresh.
        if let Ok(job) = JobWatch::snapshot(&self.master, id).await
            && job.state() == v1::JobState::Waiting
        {
            let reason = if job.waiting_reason.is_empty() { "no reason is known yet" } else { &job.waiting_reason };
            if reason_given.is_empty() || !["", reason_given].contains(&job.waiting_reason.as_str()) {
                self.note_wait(id, reason).await;
            }
        }
        pending().await
    }

    /// Says why nothing happens, if the first task takes a while to get the job's image.
    async fn explain_pull(&self, v1::Job { id, image, .. }: &v1::Job, launched: &CancellationToken) -> Infallible {
        if !image.is_empty() {
            launched.cancelled().await;
            sleep(EXPLAIN_WAIT_AFTER).await;
            if JobWatch::snapshot(&self.master, id).await.is_ok_and(|job| job.image_digest.is_empty()) {
                self.console.note(format!("job {id} is pulling the image {image}")).await;
            }
        }
        pending().await
    }

    async fn note_wait(&self, id: &str, reason: &str) {
        self.console.note(format!("job {id} is waiting: {reason}")).await;
    }
}
