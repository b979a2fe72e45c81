use std::collections::HashSet;
use std::io;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use apportion_proto::v1;
use clap::Args;
use tonic::Code;

use crate::follow::{
    Console, JobWatch, JsonLogs, Lines, Relay, TaskOutput, call_patiently, forgotten_note, has_ended, job_has_ended,
    may_have_output,
};
use crate::master::{Master, Options};
use crate::output::{escape, unless_closed};

/// Only jobs can be watched, so the state of a single task is polled.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug, Args)]
pub struct Logs {
    /// A job's id or name, or a task's id
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    id: String,
    /// Keep printing until the job or task has ended
    #[arg(long, short)]
    follow: bool,
    /// Leave out all but the last N lines so far of each task's stdout, and of its stderr
    #[arg(long, short = 'n', value_name = "N", allow_negative_numbers = true)]
    tail: Option<u64>,
    /// Start each line with its task's index
    #[arg(long)]
    prefix: bool,
    /// Whose task it is, if several frameworks have one with this id
    #[arg(long, value_name = "ID")]
    framework: Option<String>,
    #[command(flatten)]
    options: Options,
}

/// What there is to follow.
enum Live {
    Job(Box<v1::Job>),
    /// One task, or as many as are left of a job that the master has forgotten.
    Tasks(usize),
}

impl Logs {
    pub(crate) async fn run(self) -> Result<ExitCode> {
        let master = self.options.connect().await?;
        let complete = self.print(&master, &Console::new(io::stdout(), io::stderr())).await?;
        Ok(if complete { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    /// Returns whether all of the output could be read.
    async fn print(&self, master: &Master, console: &Console) -> Result<bool> {
        let copy = async {
            if self.options.json {
                return self.copy_as_json(master, console).await;
            }
            let Some(live) = self.live(master).await? else { return self.copy_in_order(master, console).await };
            let count = match &live {
                Live::Job(job) => job.demand.as_ref().map_or(1, |demand| demand.count as usize),
                Live::Tasks(count) => *count,
            };
            let mut relay =
                Relay::new(master.connect_again().await?, console.clone(), Lines::for_tasks(count, self.prefix));
            // All that a later task writes is news, however late it is first read.
            let started = if self.tail.is_some() { self.tasks(master).await?.tasks } else { Vec::new() };
            let key = |task: &v1::Task| (task.framework_id.clone(), task.id.clone());
            let started: HashSet<_> = started.iter().filter(|task| may_have_output(task)).map(key).collect();
            let observe = |task| {
                let tail = self.tail.filter(|_| started.contains(&key(&task)));
                relay.observe_from(task, tail);
            };
            let job = self.until_ended(master, live, observe).await?;
            Ok(relay.finish(job.as_ref()).await.is_complete)
        };
        let complete = tokio::select! {
            complete = copy => complete,
            () = console.stdout_failed() => Ok(true),
        };
        unless_closed(console.flush().await)?;
        complete
    }

    async fn copy_in_order(&self, master: &Master, console: &Console) -> Result<bool> {
        let v1::ListTasksResponse { tasks, forgotten_tasks, .. } = self.tasks(master).await?;
        let mut complete = forgotten_tasks == 0;
        for (number, task) in tasks.into_iter().filter(may_have_output).enumerate() {
            let output = TaskOutput::so_far(master.clone(), task, self.tail);
            if let Err(error) = output.copy_to(console, number, Lines::for_tasks(1, self.prefix)).await {
                console.note(format!("{error:#}")).await;
                complete = false;
            }
        }
        if forgotten_tasks > 0 {
            console.note(forgotten_note(forgotten_tasks)).await;
        }
        Ok(complete)
    }

    async fn copy_as_json(&self, master: &Master, console: &Console) -> Result<bool> {
        if let Some(live) = self.live(master).await? {
            self.until_ended(master, live, drop).await?;
        }
        let v1::ListTasksResponse { tasks, forgotten_tasks, .. } = self.tasks(master).await?;
        let (mut logs, mut complete) = (JsonLogs::begin(console).await, forgotten_tasks == 0);
        for task in tasks.into_iter().filter(may_have_output) {
            complete &= logs.add(&task, TaskOutput::so_far(master.clone(), task.clone(), self.tail)).await?;
        }
        logs.end(forgotten_tasks).await;
        if forgotten_tasks > 0 {
            console.note(forgotten_note(forgotten_tasks)).await;
        }
        Ok(complete)
    }

    /// What to follow, or `None` if the output so far is all that is wanted or all that there will be.
    async fn live(&self, master: &Master) -> Result<Option<Live>> {
        if !self.follow {
            return Ok(None);
        }
        match JobWatch::snapshot(master, &self.id).await {
            Ok(job) => Ok((!job_has_ended(&job)).then(|| Live::Job(job.into()))),
            Err(status) if status.code() == Code::NotFound => {
                Ok(Some(Live::Tasks(self.tasks(master).await?.tasks.len())))
            }
            Err(status) => Err(master.error(&status)),
        }
    }

    /// Returns the job as it ended, if it was one.
    async fn until_ended(
        &self,
        master: &Master,
        live: Live,
        mut observe: impl FnMut(v1::Task),
    ) -> Result<Option<v1::Job>> {
        if let Live::Job(job) = live {
            let watch = JobWatch::open(master, &job.id).await.map_err(|status| master.error(&status))?;
            let ended = watch.until_ended(observe).await;
            return ended.map(Some).with_context(|| format!("lost track of job {}", escape(&job.id)));
        }
        loop {
            let tasks = self.tasks(master).await?.tasks;
            let all_ended = tasks.iter().all(has_ended);
            tasks.into_iter().for_each(&mut observe);
            if all_ended {
                return Ok(None);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    async fn tasks(&self, master: &Master) -> Result<v1::ListTasksResponse> {
        let ask = || master.list_tasks(&self.id, None);
        let mut list =
            if self.follow { call_patiently(master, ask).await?.into_inner() } else { master.answer(ask()).await? };
        if let Some(framework) = &self.framework {
            list.tasks.retain(|task| task.framework_id == *framework);
            ensure!(!list.tasks.is_empty(), "the framework {framework:?} has no task {:?}", self.id);
        }
        Ok(list)
    }
}

#[cfg(test)]
mod tests {
    use tonic::Status;
    use v1::TaskState::{Finished, Running, Staging};

    use super::*;
    use crate::command::{Command, parse};
    use crate::mock::{Capture, Mock, soon, stderr, stdout, task};

    fn logs(line: &str) -> Logs {
        let Ok(Command::Logs(logs)) = parse(line) else { panic!("{line} did not parse") };
        logs
    }

    #[tokio::test]
    async fn tasks_are_printed_in_order_and_one_failure_hides_no_other() {
        let (mut mock, master) = Mock::start().await;
        let (console, out, err) = Capture::console();
        let script = async {
            let tasks = vec![task("a", Finished), task("b", Finished), task("c", Staging), task("d", Running)];
            mock.lists.next().await.reply(v1::ListTasksResponse { tasks, ..Default::default() });
            mock.reads.next().await.reply(stdout("first"));
            mock.reads.next().await.fail(Status::unavailable("the agent is gone"));
            let read = mock.reads.next().await;
            assert_eq!((read.request.task_id.as_str(), read.request.follow), ("d", false));
            read.reply(stdout("last\n"));
        };
        let logs = logs("logs job");
        assert!(!tokio::join!(soon(logs.print(&master, &console)), script).0.unwrap());
        assert_eq!(out.text(), "first\nlast\n");
        assert_eq!(err.text(), "apportion: cannot read the output of task b: the agent is gone\n");
    }

    #[tokio::test]
    async fn a_tail_is_found_once_and_then_followed_by_offsets() {
        let (mut mock, master) = Mock::start().await;
        let (console, out, _) = Capture::console();
        let script = async {
            mock.watches.next().await.fail(Status::not_found("no such job"));
            for state in [Finished; 3] {
                let tasks = vec![task("t", state)];
                mock.lists.next().await.reply(v1::ListTasksResponse { tasks, ..Default::default() });
            }
            let read = mock.reads.next().await;
            assert_eq!(read.request.tail_lines, Some(1));
            for (output, offset) in [(stdout(""), 70), (stderr(""), 9), (stdout("la"), 70)] {
                read.reply(v1::Output { offset, ..output });
            }
            out.wait_for("la").await;
            read.fail(Status::unavailable("the agent is restarting"));
            let read = mock.reads.next().await;
            let v1::ReadOutputRequest { tail_lines, stdout_offset, stderr_offset, .. } = read.request;
            assert_eq!((tail_lines, stdout_offset, stderr_offset), (None, 72, 9));
            read.reply(stdout("st\n"));
        };
        let logs = logs("logs t --follow --tail 1");
        assert!(tokio::join!(soon(logs.print(&master, &console)), script).0.unwrap());
        assert_eq!(out.text(), "last\n");
    }

    #[tokio::test]
    async fn following_a_task_waits_for_it_to_start() {
        let (mut mock, master) = Mock::start().await;
        let (console, out, _) = Capture::console();
        let script = async {
            mock.watches.next().await.fail(Status::not_found("no such job"));
            for state in [Staging, Staging, Finished] {
                mock.lists
                    .next()
                    .await
                    .reply(v1::ListTasksResponse { tasks: vec![task("t", state)], ..Default::default() });
            }
            mock.reads.next().await.reply(stdout("hi\n"));
        };
        let logs = logs("logs t --follow");
        assert!(tokio::join!(soon(logs.print(&master, &console)), script).0.unwrap());
        assert_eq!(out.text(), "hi\n");
    }
}
