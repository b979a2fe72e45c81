//! An attached run against a scripted master.

use std::io;

use anyhow::Result;
use apportion_proto::v1::TaskState::{Dropped, Failed, Finished, Killed, Lost, Running, Staging};
use apportion_proto::v1::job_event::Event;
use apportion_proto::v1::{self, JobState};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tonic::Status;

use super::job_run::{JobRun, Outcome};
use crate::follow::{Console, Lines};
use crate::mock::{Call, Capture, Mock, soon, stderr, stdout, task};

type Watch = Call<v1::WatchJobRequest, v1::JobEvent>;

struct Run {
    mock: Mock,
    interrupts: mpsc::Sender<()>,
    outcome: JoinHandle<Result<Outcome>>,
}

impl Run {
    async fn start(count: u32, detach: bool, console: Console) -> Self {
        let (mock, master) = Mock::start().await;
        let (interrupts, receiver) = mpsc::channel(2);
        let demand = Some(v1::Demand { count, ..Default::default() });
        let request = v1::SubmitJobRequest { demand, ..Default::default() };
        let lines = (!detach).then(|| Lines::for_tasks(count as usize, false));
        let outcome =
            tokio::spawn(async move { JobRun::new(master, console, None).run(request, lines, receiver).await });
        Self { mock, interrupts, outcome }
    }

    async fn attached(count: u32, console: Console) -> (Self, Watch) {
        let mut run = Self::start(count, false, console).await;
        run.mock.submits.next().await.reply(job(JobState::Waiting));
        let watch = run.mock.watches.next().await;
        (run, watch)
    }

    async fn exit_code(self) -> u8 {
        soon(self.outcome).await.unwrap().unwrap().exit_code
    }
}

impl Watch {
    fn task(&self, task: v1::Task) {
        self.reply(v1::JobEvent { event: Some(Event::Task(task)) });
    }

    fn job(&self, job: v1::Job) {
        self.reply(v1::JobEvent { event: Some(Event::Job(job)) });
    }

    fn end(self, state: JobState, exit_code: i32) {
        self.job(v1::Job { exit_code: Some(exit_code), ..job(state) });
    }
}

fn job(state: JobState) -> v1::Job {
    v1::Job { id: "j1".into(), state: state.into(), ..Default::default() }
}

#[tokio::test]
async fn output_that_arrives_after_the_job_has_ended_is_printed() {
    let (console, out, err) = Capture::console();
    let (mut run, watch) = Run::attached(1, console).await;
    watch.task(task("t", Staging));
    watch.task(v1::Task { exit_code: Some(3), message: "exited with code 3".into(), ..task("t", Failed) });
    watch.end(JobState::Failed, 3);
    let read = run.mock.reads.next().await;
    read.reply(stdout("hi"));
    out.wait_for("hi").await;
    read.reply(stderr("oops\n"));
    drop(read);
    assert_eq!(run.exit_code().await, 3);
    assert_eq!([out.text(), err.text()], ["hi", "oops\n"]);
}

#[tokio::test]
async fn one_task_does_not_tear_anothers_line() {
    let (console, out, _) = Capture::console();
    let (mut run, watch) = Run::attached(2, console).await;
    watch.task(task("a", Running));
    watch.task(task("b", Running));
    let (a, b) = (run.mock.reads.next().await, run.mock.reads.next().await);
    a.reply(stdout("one\ntw"));
    out.wait_for("one\n").await;
    b.reply(stdout("other\n"));
    out.wait_for("other\n").await;
    a.reply(stdout("o\nthree"));
    drop((a, b));
    watch.end(JobState::Completing, 0);
    assert_eq!(run.exit_code().await, 0);
    assert_eq!(out.text(), "one\nother\ntwo\nthree");
}

#[tokio::test]
async fn a_broken_stream_resumes_without_repeating_itself() {
    let (console, out, err) = Capture::console();
    let (mut run, watch) = Run::attached(1, console).await;
    watch.task(task("t", Running));
    let read = run.mock.reads.next().await;
    read.reply(stdout("abc"));
    out.wait_for("abc").await;
    read.fail(Status::unavailable("reset"));
    watch.task(task("t", Finished));
    watch.end(JobState::Completing, 0);
    let read = run.mock.reads.next().await;
    assert_eq!((read.request.stdout_offset, read.request.stderr_offset), (3, 0));
    [stderr("e"), stdout("de")].into_iter().for_each(|output| read.reply(output));
    drop(read);
    assert_eq!(run.exit_code().await, 0);
    assert_eq!([out.text(), err.text()], ["abcde", "e"]);
}

#[tokio::test]
async fn a_dead_agent_does_not_hang_the_command() {
    let (console, _, err) = Capture::console();
    let (mut run, watch) = Run::attached(2, console).await;
    watch.task(task("a", Dropped));
    err.wait_for("dropped").await;
    watch.task(task("b", Running));
    let silent = run.mock.reads.next().await;
    assert_eq!(silent.request.task_id, "b");
    watch.task(v1::Task { message: "agent\ngone".into(), ..task("b", Lost) });
    watch.end(JobState::Failed, 1);
    assert_eq!(run.exit_code().await, 1);
    assert_eq!(err.text(), "apportion: task a dropped\napportion: task b lost: agent\\ngone\n");
}

#[tokio::test]
async fn a_preempted_task_is_noted_and_its_next_attempt_is_followed() {
    let (console, out, err) = Capture::console();
    let (mut run, watch) = Run::attached(1, console).await;
    let reason = v1::TaskReason::Preempted.into();
    let preempted = |state| v1::Task { job_id: "j1".into(), reason, message: "for web".into(), ..task("j1.0", state) };
    watch.task(task("j1.0", Running));
    let first = run.mock.reads.next().await;
    watch.task(preempted(Running));
    err.wait_for("about to be").await;
    watch.task(preempted(Running));
    watch.task(v1::Task { requeued: true, ..preempted(Killed) });
    drop(first);
    watch.task(task("j1.0-1", Finished));
    run.mock.reads.next().await.reply(stdout("done\n"));
    watch.job(v1::Job { finished_tasks: 1, requeued_tasks: 1, exit_code: Some(0), ..job(JobState::Completing) });
    drop(watch);
    assert_eq!((run.exit_code().await, out.text().as_str()), (0, "done\n"));
    assert_eq!(
        err.text(),
        "apportion: task j1.0 is about to be preempted: for web\n\
         apportion: task j1.0 was preempted, and will run again: for web\n"
    );
}

#[tokio::test]
async fn success_needs_the_output_of_the_attempt_that_finished_and_of_no_other() {
    for (unreadable, exit_code) in [("j1.0", 0), ("j1.0-2", 1)] {
        let (mut run, watch) = Run::attached(1, Capture::console().0).await;
        for (id, state) in [("j1.0", Lost), ("j1.0-2", Finished)] {
            watch.task(task(id, state));
            let read = run.mock.reads.next().await;
            if id == unreadable {
                read.fail(Status::failed_precondition("cannot read the task's stdout file"));
            }
        }
        watch.job(v1::Job { finished_tasks: 1, requeued_tasks: 1, exit_code: Some(0), ..job(JobState::Completing) });
        drop(watch);
        assert_eq!(run.exit_code().await, exit_code);
    }
}

#[tokio::test]
async fn a_task_that_comes_back_is_read_on_from_where_it_was() {
    let (console, out, err) = Capture::console();
    let (mut run, watch) = Run::attached(1, console).await;
    watch.task(task("t", Running));
    let mut read = run.mock.reads.next().await;
    read.reply(stdout("abc"));
    out.wait_for("abc").await;
    watch.task(task("t", v1::TaskState::Unreachable));
    err.wait_for("is unreachable").await;
    for attempt in 0..3 {
        if attempt == 1 {
            watch.task(task("t", Finished));
        }
        read.fail(Status::unavailable("the master cannot reach the agent"));
        read = run.mock.reads.next().await;
        assert_eq!(read.request.stdout_offset, 3);
    }
    watch.job(v1::Job { finished_tasks: 1, exit_code: Some(0), ..job(JobState::Completing) });
    read.reply(stdout("de"));
    drop((read, watch));
    assert_eq!((run.exit_code().await, out.text().as_str()), (0, "abcde"));
}

#[tokio::test]
async fn a_long_wait_is_explained_with_a_fresh_reason() {
    let (console, _, err) = Capture::console();
    let (mut run, watch) = Run::attached(1, console).await;
    watch.job(job(JobState::Waiting));
    run.mock.watches.next().await.job(v1::Job { waiting_reason: "no agent has gpus".into(), ..job(JobState::Waiting) });
    err.wait_for("apportion: job j1 is waiting: no agent has gpus\n").await;
}

#[tokio::test]
async fn a_reason_that_is_known_at_submission_is_given_once() {
    let hopeless = || v1::Job { waiting_reason: "no agent has gpus".into(), ..job(JobState::Waiting) };
    for detach in [true, false] {
        let (console, _, err) = Capture::console();
        let mut run = Run::start(1, detach, console).await;
        run.mock.submits.next().await.reply(hopeless());
        if !detach {
            let watch = run.mock.watches.next().await;
            assert!(err.text().contains("no agent has gpus"));
            let second_look = run.mock.watches.next().await;
            second_look.job(hopeless());
            second_look.hung_up().await;
            watch.end(JobState::Completing, 0);
        }
        assert_eq!(run.exit_code().await, 0);
        assert_eq!(err.text(), "apportion: job j1 is waiting: no agent has gpus\n");
    }
}

#[tokio::test]
async fn tasks_that_were_forgotten_before_the_watch_began_are_mentioned() {
    let (console, _, err) = Capture::console();
    let (mut run, watch) = Run::attached(3, console).await;
    watch.task(task("t", Finished));
    watch.job(v1::Job { finished_tasks: 3, launched_tasks: 5, exit_code: Some(0), ..job(JobState::Completing) });
    drop(watch);
    assert_eq!(run.mock.reads.next().await.request.agent_id, "agent");
    assert_eq!(run.exit_code().await, 1);
    assert!(err.text().contains("has forgotten 4 of the job's tasks"), "{}", err.text());
}

#[tokio::test]
async fn an_interrupt_during_submission_still_kills_the_job() {
    for detach in [false, true] {
        let mut run = Run::start(1, detach, Capture::console().0).await;
        let submit = run.mock.submits.next().await;
        run.interrupts.send(()).await.unwrap();
        submit.reply(job(JobState::Waiting));
        let kill = run.mock.kills.next().await;
        assert_eq!(kill.request.id, "j1");
        kill.reply(v1::KillResponse::default());
        run.mock.watches.next().await.end(JobState::Killed, 1);
        let outcome = soon(run.outcome).await.unwrap().unwrap();
        assert_eq!((outcome.exit_code, outcome.job.unwrap().state()), (130, JobState::Killed));
    }
}

#[tokio::test]
async fn a_second_interrupt_does_not_wait_for_the_job_to_end() {
    let (mut run, _watch) = Run::attached(1, Capture::console().0).await;
    run.interrupts.send(()).await.unwrap();
    run.mock.kills.next().await.reply(v1::KillResponse::default());
    run.interrupts.send(()).await.unwrap();
    assert_eq!(run.exit_code().await, 130);
}

#[tokio::test]
async fn a_closed_pipe_kills_the_job() {
    let (_, closed) = io::pipe().unwrap();
    let (mut run, watch) = Run::attached(1, Console::new(closed, io::sink())).await;
    watch.task(task("t", Running));
    run.mock.reads.next().await.reply(stdout("y\n"));
    run.mock.kills.next().await.reply(v1::KillResponse::default());
    watch.end(JobState::Killed, 143);
    assert_eq!(run.exit_code().await, 141);
}

#[tokio::test]
async fn a_master_that_goes_away_is_asked_again_and_a_job_that_is_lost_is_named() {
    let (mut run, watch) = Run::attached(1, Capture::console().0).await;
    watch.fail(Status::unavailable("the master is shutting down"));
    run.mock.watches.next().await.fail(Status::not_found("there is no job j1"));
    let error = soon(run.outcome).await.unwrap().unwrap_err();
    assert_eq!(format!("{error:#}"), "lost track of job j1, which may still be running: there is no job j1");
}
