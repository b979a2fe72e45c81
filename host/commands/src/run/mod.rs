//! `apportion run`.

mod dry_run;
mod feeder;
mod health;
mod inputs;
mod interrupts;
mod job_file;
mod job_run;
mod spec;
mod stdin;
mod terminal;
#[cfg(test)]
mod tests;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use apportion_client::Purpose;
use apportion_views::Job;
use clap::Args;
pub use job_file::check_job_file;
use job_run::JobRun;
use spec::Spec;

use crate::follow::{Console, Lines};
use crate::master::Options;
use crate::output::{escape, note, print, print_json};

#[derive(Debug, Args)]
pub struct Run {
    #[command(flatten)]
    flags: job_file::Typed,
    #[command(flatten)]
    options: Options,
}

// All that a job file may hold too.
#[derive(Debug, Args)]
struct Flags {
    /// Read options and the command from a TOML file, whose keys are the flags' names. Flags override it
    #[arg(long, value_name = "JOB.toml")]
    file: Option<PathBuf>,
    /// Print the job's id and leave it to run
    #[arg(long, short)]
    detach: bool,
    /// Start each line of output with its task's index
    #[arg(long)]
    prefix: bool,
    /// Say where the tasks would start, or why they would wait, and submit nothing. Exits with 3 if any would wait
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    spec: Spec,
}

impl Run {
    pub(crate) async fn run(self) -> Result<ExitCode> {
        let Flags { spec, detach, prefix, dry_run, .. } = self.flags.read()?;
        let mut request = spec.into_request()?;
        let master = self.options.connect_for(Purpose::Submitting).await?;
        if dry_run {
            return dry_run::show(&master, request, &self.options).await;
        }
        let console = if self.options.json {
            Console::new(io::stderr(), io::stderr())
        } else {
            Console::new(io::stdout(), io::stderr())
        };
        let count = request.demand.as_ref().map_or(1, |demand| demand.count);
        let has_terminal = request.command.as_ref().is_some_and(|command| command.terminal.is_some());
        let takes_input = has_terminal || (count == 1 && !detach && !request.service && stdin::may_have_input());
        request.command.iter_mut().for_each(|command| command.stdin = takes_input);
        if !takes_input && stdin::has_unread_input() {
            note(format_args!("apportion: stdin is left unread, since only an attached job of one task gets it"));
        }
        // Before the job exists, so that there is no moment at which Ctrl-C would leave it behind.
        let interrupts = interrupts::listen().context("cannot listen for signals")?;
        let input = takes_input.then_some(feeder::Source { open: stdin::read, is_terminal: has_terminal });
        let lines = (!detach).then(|| Lines::for_tasks(count as usize, prefix));
        let outcome = {
            let _restore = terminal::Restore;
            let console = if has_terminal { console.with_raw_terminal() } else { console };
            JobRun::new(master, console, input).run(request, lines, interrupts).await?
        };
        match outcome.job {
            Some(job) if self.options.json => print_json(&Job::from(job))?,
            Some(job) if detach => print(escape(&job.id))?,
            _ => {}
        }
        Ok(outcome.exit_code.into())
    }
}
