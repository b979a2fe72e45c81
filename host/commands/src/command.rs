use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, FromArgMatches, Subcommand};

use crate::attribute::Attribute;
use crate::control::{OneJob, Update};
use crate::fetch::Fetch;
use crate::kill::Kill;
use crate::logs::Logs;
use crate::maintenance::{Drain, Maintenance};
use crate::master::Options;
use crate::operate::{Disk, Reserve, Unreserve, Volume};
use crate::policy::Policy;
use crate::quota::Quota;
use crate::report::{
    agents, audit, endpoints, explain, frameworks, jobs, offers, operations, roles, status, tasks, usage,
};
use crate::run::Run;
use crate::wait::Wait;
use crate::weight::Weight;

/// A command that talks to a running master.
#[derive(Debug, Subcommand)]
pub enum Command {
    /// Run a command on the cluster
    #[command(after_help = "Examples:
  apportion run -- echo hello
  apportion run --cpus 0.5 --mem 4GiB --count 8 -- sh -c 'echo $APPORTION_TASK_INDEX'
  apportion run --time 2h --retries 2 --array 1-100%8 --input data.csv --detach -- ./go.sh
  apportion run --tty -- bash
  apportion run --role ml --gpus 1 --count 4 --gang --detach -- python train.py
  apportion run --dry-run --role ml --gpus 8 -- python train.py
  apportion run --role ml --volume models:in --revocable cpus -- ls in")]
    Run(Box<Run>),
    /// Summarise the cluster
    #[command(after_help = "Examples:\n  apportion status\n  apportion status --master m1,m2,m3")]
    Status(Options),
    /// List agents and their resources
    #[command(after_help = "Examples:\n  apportion agents --json | jq '.agents[].free.cpus'")]
    Agents(Options),
    /// List roles with their shares and quotas
    #[command(after_help = "Examples:\n  apportion roles --json | jq '.roles[] | {name, share}'")]
    Roles(Options),
    /// List frameworks
    #[command(after_help = "Examples:\n  apportion frameworks --json | jq '.frameworks[] | {name, offered}'")]
    Frameworks(Options),
    /// List live and recently ended jobs
    #[command(
        after_help = "Examples:\n  apportion jobs --mine --state waiting,running\n  apportion jobs --label exp=7"
    )]
    Jobs(jobs::Query),
    /// List live and recently ended tasks
    #[command(after_help = "Examples:\n  apportion tasks\n  apportion tasks train --state failed")]
    Tasks(tasks::Query),
    /// List the offers that frameworks have yet to answer
    #[command(after_help = "Examples:\n  apportion offers --json | jq '.offers[].framework_id'")]
    Offers(Options),
    /// List the operations that are pending, or have ended and are not acknowledged
    #[command(after_help = "Examples:\n  apportion operations --json | jq '.operations[] | select(.orphaned)'")]
    Operations(Options),
    /// Say why a job, task, framework, role or offer is as it is, and what would change that
    #[command(
        after_help = "Examples:\n  apportion explain train\n  apportion explain --kind role eng\n  apportion explain OFFER_ID"
    )]
    Explain(explain::Query),
    /// Print the output of a job or a task
    #[command(after_help = "Examples:\n  apportion logs train\n  apportion logs --follow --tail 20 train")]
    Logs(Logs),
    /// Copy files out of the sandboxes of a job or a task
    #[command(after_help = "Examples:\n  apportion fetch train model.pt\n  apportion fetch sweep out --to results")]
    Fetch(Fetch),
    /// Wait for jobs to end, and exit with the code of the first that did not complete
    #[command(after_help = "Examples:\n  apportion wait prepare train")]
    Wait(Wait),
    /// Stop jobs or tasks
    #[command(after_help = "Examples:\n  apportion kill train\n  apportion kill --mine --state waiting")]
    Kill(Kill),
    /// Run again those of a job's tasks that did not finish
    #[command(after_help = "Examples:\n  apportion retry sweep")]
    Retry(OneJob),
    /// Have a job start no more tasks for now
    #[command(after_help = "Examples:\n  apportion hold sweep")]
    Hold(OneJob),
    /// Undo a hold
    #[command(after_help = "Examples:\n  apportion release sweep")]
    Release(OneJob),
    /// Change a job's priority or time limit, or a service's count
    #[command(after_help = "Examples:\n  apportion update train --time 12h\n  apportion update web --count 5")]
    Update(Update),
    /// List the hosts and ports of a job's running tasks
    #[command(after_help = "Examples:\n  apportion endpoints web")]
    Endpoints(OneJob),
    /// Show resource-hours by day, for each role or user
    #[command(after_help = "Examples:\n  apportion usage\n  apportion usage --by user --since 7d --csv")]
    Usage(usage::Query),
    /// Change what a role is guaranteed and what it is limited to
    #[command(after_help = "Examples:\n  apportion quota set eng --limit 'cpus:8'\n  apportion quota remove eng")]
    Quota(Quota),
    /// Change a role's weight in fair sharing
    #[command(after_help = "Examples:\n  apportion weight set eng 2.5")]
    Weight(Weight),
    /// See, swap and try out the policies of a running master
    #[command(after_help = "Examples:
  apportion policy list
  apportion policy shadow placer spread --for 1m
  apportion policy swap placer spread --set attribute=rack
  apportion policy rollback placer")]
    Policy(Policy),
    /// Keep some of an agent's resources for a role
    #[command(after_help = "Examples:
  apportion reserve node1 'cpus(web):2;mem(web):1024'
  apportion reserve node1 'cpus:2;mem:1024' --role web --label app=shop
  apportion reserve node1 'cpus(eng/web):1' --from eng")]
    Reserve(Reserve),
    /// Undo a dynamic reservation, or part of one
    #[command(after_help = "Examples:
  apportion unreserve node1 'cpus(web):2'
  apportion unreserve node1 'cpus(web dynamic label.app=shop):2'")]
    Unreserve(Unreserve),
    /// Manage volumes: directories whose data outlives tasks
    #[command(
        after_help = "Examples:\n  apportion volume create node1 data --role db --size 10GiB\n  apportion volume list"
    )]
    Volume(Volume),
    /// Manage the disks that agents' storage providers make
    #[command(after_help = "Examples:\n  apportion disk create node1 --size 10GiB\n  apportion disk list")]
    Disk(Disk),
    /// See and change agents' attributes, without a restart
    #[command(after_help = "Examples:\n  apportion attribute set node1 price=3\n  apportion attribute list")]
    Attribute(Attribute),
    /// Give agents no new work, and let their tasks carry on
    #[command(after_help = "Examples:\n  apportion deactivate node1")]
    Deactivate(Maintenance),
    /// Deactivate agents, and kill their tasks or let them finish. Jobs' killed tasks run again elsewhere
    #[command(after_help = "Examples:\n  apportion drain node1 --max-grace 30s --wait\n  \
                            apportion drain node1 node2 --let-finish --reason 'new kernel'")]
    Drain(Drain),
    /// Put deactivated or drained agents back to work
    #[command(after_help = "Examples:\n  apportion reactivate node1")]
    Reactivate(Maintenance),
    /// Give agents up for good, with their tasks, reservations and volumes
    #[command(after_help = "Examples:\n  apportion mark-gone node1")]
    MarkGone(Maintenance),
    /// Recount everything, and exit with 0 only if the result matches the ledger
    #[command(after_help = "Examples:\n  apportion audit --json | jq .discrepancies")]
    Audit(Options),
}

impl Command {
    /// Reads a valid call of `run`, and gives nothing for any other. Defining all the other commands first would take
    /// a quarter of the time that a submission does.
    pub fn parse_run(arguments: impl IntoIterator<Item = OsString>) -> Option<Self> {
        let mut arguments = arguments.into_iter().skip(1).peekable();
        arguments.peek().filter(|&name| name == "run")?;
        let matches = Run::augment_args(clap::Command::new("run")).try_get_matches_from(arguments).ok()?;
        Run::from_arg_matches(&matches).ok().map(|run| Self::Run(Box::new(run)))
    }

    /// Carries the command out. The caller prints any error.
    pub async fn run(self) -> Result<ExitCode> {
        match self {
            Self::Run(run) => return run.run().await,
            Self::Logs(logs) => return logs.run().await,
            Self::Fetch(fetch) => return fetch.run().await,
            Self::Wait(wait) => return wait.run().await,
            Self::Kill(kill) => return kill.run().await,
            Self::Audit(options) => return audit::show(&options).await,
            Self::Status(options) => status::show(&options).await?,
            Self::Agents(options) => agents::show(&options).await?,
            Self::Roles(options) => roles::show(&options).await?,
            Self::Frameworks(options) => frameworks::show(&options).await?,
            Self::Jobs(query) => jobs::show(query).await?,
            Self::Tasks(query) => tasks::show(query).await?,
            Self::Offers(options) => offers::show(&options).await?,
            Self::Operations(options) => operations::show(&options).await?,
            Self::Explain(query) => explain::show(query).await?,
            Self::Retry(job) => job.retry().await?,
            Self::Hold(job) => job.hold().await?,
            Self::Release(job) => job.release().await?,
            Self::Update(update) => update.run().await?,
            Self::Endpoints(job) => endpoints::show(job).await?,
            Self::Usage(query) => usage::show(query).await?,
            Self::Quota(quota) => quota.run().await?,
            Self::Weight(weight) => weight.run().await?,
            Self::Policy(policy) => policy.run().await?,
            Self::Reserve(reserve) => reserve.run().await?,
            Self::Unreserve(unreserve) => unreserve.run().await?,
            Self::Volume(volume) => volume.run().await?,
            Self::Disk(disk) => disk.run().await?,
            Self::Attribute(attribute) => attribute.run().await?,
            Self::Deactivate(agent) => agent.deactivate().await?,
            Self::Drain(drain) => drain.run().await?,
            Self::Reactivate(agent) => agent.reactivate().await?,
            Self::MarkGone(agent) => agent.mark_gone().await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Words end at spaces, so a `~` stands for a space within one.
#[cfg(test)]
pub(crate) fn parse(line: &str) -> Result<Command, String> {
    let app = Command::augment_subcommands(clap::Command::new("apportion").no_binary_name(true));
    let words = line.split(' ').map(|word| word.replace('~', " "));
    let matches = app.try_get_matches_from(words).map_err(|error| error.to_string())?;
    Ok(clap::FromArgMatches::from_arg_matches(&matches).unwrap())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_options_go_anywhere_after_the_command() {
        for line in [
            "quota --master m:1 --json set r --limit cpus:1",
            "quota set --master m:1 r --limit cpus:1 --json",
            "weight --json set r 2 --master m:1",
            "volume --json create h v --role r --size 1 --master m:1",
            "drain --master m:1 h --json",
            "tasks --master m:1 job --json",
            "run --json --cpus 2 --master m:1 -- ls --master other",
        ] {
            let command = format!("{:?}", parse(line).unwrap());
            assert!(command.contains(r#"Options { master: "m:1", json: true,"#), "{command}");
        }
    }

    #[test]
    fn bad_values_are_explained() {
        for (line, cause) in [
            ("run --cpus -1 -- true", "-1 is negative"),
            ("run --mem -4GiB -- true", "-4 is negative"),
            ("run --count -1 -- true", "from 1 to 1,000,000"),
            ("run --count 0 -- true", "from 1 to 1,000,000"),
            ("run --count 1000001 -- true", "from 1 to 1,000,000"),
            ("run --estimate -5m -- true", "cannot be negative"),
            ("run --env A -- true", "expected NAME=VALUE"),
            ("volume create h v --role r", "--size <SIZE>"),
            ("disk create h --size 0", "more than 0"),
            ("quota set r", "--guarantee <TEXT>|--limit <TEXT>"),
            ("quota set r --limit cpus(a):1", "no reservation"),
            ("weight set r -2", "greater than 0"),
            ("weight set r NaN", "greater than 0"),
        ] {
            let error = parse(line).unwrap_err();
            assert!(error.contains(cause), "{line}: {error}");
        }
    }
}
