//! From flags to a job.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf, absolute};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use apportion_proto::v1::dependency::Outcome;
use apportion_proto::{convert, v1};
use apportion_registry::Image;
use apportion_terminal::pair;
use apportion_types::{Array, Command, Constraint, GPUS, PORTS, Quantities, Quantity, Role, parse_duration};
use clap::Args;

use super::health::Health;
use super::{inputs, terminal};

const FILES: &str = "Files";
const COURSE: &str = "When it runs, and how often";

#[derive(Debug, Args)]
pub(super) struct Spec {
    /// The job's name [default: the program's]
    #[arg(long)]
    name: Option<String>,
    /// The role that is charged [default: yours if you have just one, or else *]
    #[arg(long)]
    role: Option<Role>,
    /// Something to find the job by. May be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = pair)]
    labels: Vec<(String, String)>,
    /// CPUs for each task [default: 1]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    cpus: Option<Quantity>,
    /// Memory for each task, in mebibytes or with a unit, such as 4GiB
    #[arg(long, value_name = "SIZE", value_parser = Quantity::from_size, allow_hyphen_values = true)]
    mem: Option<Quantity>,
    /// Disk space for each task, in mebibytes or with a unit
    #[arg(long, value_name = "SIZE", value_parser = Quantity::from_size, allow_hyphen_values = true)]
    disk: Option<Quantity>,
    /// GPUs for each task: a share of one device, or a whole number of devices
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    gpus: Option<Quantity>,
    /// Network ports for each task, which it finds in APPORTION_PORTS
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    ports: Option<Quantity>,
    /// Other amounts for each task, such as 'licences:1'
    #[arg(long, value_name = "TEXT")]
    resources: Option<Quantities>,
    /// Take these of the amounts, such as cpus,mem, from spare capacity. Such tasks are preempted first
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    revocable: Vec<String>,
    /// A shared volume, and where in each task's directory it appears [default: under its id]. May be repeated
    #[arg(long = "volume", value_name = "ID[:PATH]")]
    volumes: Vec<String>,
    /// How many tasks [default: 1]
    #[arg(long, value_name = "N", value_parser = count, allow_negative_numbers = true)]
    count: Option<u32>,
    /// A task for each of these indices, and how many may run at once, such as 1-100,250%8
    #[arg(long, value_name = "INDICES", conflicts_with_all = ["count", "gang", "service"], allow_hyphen_values = true)]
    array: Option<Array>,
    /// Start all of the tasks at once, or none, and stop them all if one fails
    #[arg(long)]
    gang: bool,
    /// Keep the tasks running until the job is killed: start another whenever one ends or is lost
    #[arg(long, conflicts_with_all = ["gang", "retries", "no_requeue"])]
    service: bool,
    /// Give the one task a terminal, as for a shell
    #[arg(long, conflicts_with_all = ["array", "service", "retries", "detach", "prefix"])]
    tty: bool,
    /// A condition on agents: rack, '!rack', rack=a,b, 'rack!=a,b' or hostname=NAME. May be repeated
    #[arg(long = "constraint", value_name = "CONDITION")]
    constraints: Vec<Constraint>,
    /// Keep the tasks on agents that have one value of this attribute, such as rack or hostname
    #[arg(long, value_name = "ATTRIBUTE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    together: Option<String>,
    /// Keep each task on an agent with another value of this attribute
    #[arg(long, value_name = "ATTRIBUTE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    apart: Option<String>,
    /// Which of a role's jobs is tried first, the highest first. The fifo allocator ignores it
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    /// How long each task should take, such as 90s or 2h. Policies may plan with it [default: --time]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, allow_hyphen_values = true)]
    estimate: Option<Duration>,
    /// An environment variable for the tasks. May be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    env: Vec<(String, String)>,
    /// The time between SIGTERM and SIGKILL when a task is killed [default: the agent's]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, allow_hyphen_values = true)]
    kill_grace: Option<Duration>,
    /// The Unix user to run as [default: the first that you may use, or else the agent's own]
    #[arg(long)]
    user: Option<String>,
    /// Run the command in this container image, named as for `docker pull`, such as python:3.13
    #[arg(long, value_name = "REF", value_parser = |name: &str| name.parse::<Image>().map(|_| name.to_owned()))]
    image: Option<String>,

    /// A file or directory to copy into each task's sandbox, up to 4 MiB in all. May be repeated
    #[arg(long = "input", value_name = "PATH", help_heading = FILES)]
    inputs: Vec<PathBuf>,
    /// Start in this directory of a shared file system [default: the sandbox]
    #[arg(long, value_name = "DIR", help_heading = FILES)]
    chdir: Option<PathBuf>,
    /// Append stdout and stderr to this file too, with %j for the job's id, %a for the index and %x for the name
    #[arg(long, value_name = "PATTERN", help_heading = FILES)]
    output: Option<String>,

    /// End each task after this long, such as 90s, 2h or 1:30:00 [default: the role's]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, allow_hyphen_values = true, help_heading = COURSE)]
    time: Option<Duration>,
    /// Run a task that fails up to N times more, after a pause and elsewhere if possible
    #[arg(long, value_name = "N", allow_negative_numbers = true, help_heading = COURSE)]
    retries: Option<u32>,
    /// Run each task at most once: not again after a preemption, a drain or the death of its machine
    #[arg(long, conflicts_with = "retries", help_heading = COURSE)]
    no_requeue: bool,
    /// Start once these jobs have completed
    #[arg(long, value_name = "JOB", value_delimiter = ',', help_heading = COURSE)]
    after: Vec<String>,
    /// Start once these jobs have ended, however they do
    #[arg(long, value_name = "JOB", value_delimiter = ',', help_heading = COURSE)]
    after_any: Vec<String>,
    /// Start once these jobs have failed or been killed
    #[arg(long, value_name = "JOB", value_delimiter = ',', help_heading = COURSE)]
    after_failed: Vec<String>,
    /// Start only after `apportion release`
    #[arg(long, help_heading = COURSE)]
    hold: bool,

    #[command(flatten)]
    health: Health,
    /// The program and its arguments. No shell is involved. A script with a relative path travels with the job
    #[arg(last = true, required_unless_present = "file")]
    command: Vec<String>,
}

impl Spec {
    pub(super) fn into_request(self) -> Result<v1::SubmitJobRequest> {
        let size = self.size()?;
        if let Some(name) = self.revocable.iter().find(|name| size.get(name).is_none()) {
            bail!("--revocable names {name:?}, but the tasks ask only for {size}. Give an amount of it too");
        }
        let command = Some(convert::write_command(&self.command()?));
        let after =
            [(self.after, Outcome::Completed), (self.after_any, Outcome::Any), (self.after_failed, Outcome::Failed)];
        let after = after.into_iter().flat_map(|(jobs, outcome)| {
            jobs.into_iter().map(move |job| v1::Dependency { job, outcome: outcome.into() })
        });
        let demand = v1::Demand {
            role: self.role.map(|role| role.to_string()).unwrap_or_default(),
            size: convert::write_quantities(&size),
            count: self.array.as_ref().map(Array::count).or(self.count).unwrap_or(1),
            priority: self.priority,
            constraints: self.constraints.iter().map(Constraint::to_string).collect(),
            estimate_seconds: self.estimate.map(|estimate| estimate.as_secs_f64()),
            gang: self.gang,
            revocable: BTreeSet::from_iter(self.revocable).into_iter().collect(),
        };
        Ok(v1::SubmitJobRequest {
            name: self.name.unwrap_or_default(),
            labels: self.labels.into_iter().collect(),
            demand: Some(demand),
            command,
            array: self.array.map(|array| array.to_string()).unwrap_or_default(),
            after: after.collect(),
            retries: self.retries.unwrap_or(0),
            no_requeue: self.no_requeue,
            service: self.service,
            on_hold: self.hold,
            together: self.together.unwrap_or_default(),
            apart: self.apart.unwrap_or_default(),
        })
    }

    fn command(&self) -> Result<Command> {
        let mut command = Command::new(&self.command);
        if self.tty {
            (command.terminal, command.stdin) = (Some(terminal::size()), true);
            command.env.extend(std::env::var("TERM").ok().map(|kind| ("TERM".to_owned(), kind)));
        }
        command.env.extend(self.env.iter().cloned());
        (command.kill_grace, command.time_limit, command.user) = (self.kill_grace, self.time, self.user.clone());
        for volume in &self.volumes {
            let (id, path) = volume.split_once(':').unwrap_or((volume, volume));
            let earlier = command.volumes.insert(id.to_owned(), path.to_owned());
            ensure!(earlier.is_none(), "--volume names {id:?} twice");
        }
        command.directory = self.chdir.as_deref().map(absolute_text).transpose().context("--chdir")?;
        command.output = self.output.as_ref().map(|it| self.output_pattern(it)).transpose().context("--output")?;
        command.health_check = self.health.check();
        command.image.clone_from(&self.image);
        inputs::attach(&mut command, &self.inputs)?;
        command.check()?;
        Ok(command)
    }

    /// A relative one starts where the task does if that is on a shared file system, and else here.
    fn output_pattern(&self, pattern: &str) -> Result<String> {
        ensure!(!pattern.is_empty() && !pattern.ends_with('/'), "{pattern:?} names no file");
        let base = absolute_text(self.chdir.as_deref().unwrap_or(".".as_ref()))?.replace('%', "%%");
        Ok(Path::new(&base).join(pattern).display().to_string())
    }

    fn size(&self) -> Result<Quantities> {
        let mut size = self.resources.clone().unwrap_or_default();
        for (name, amount) in
            [("cpus", self.cpus), ("mem", self.mem), ("disk", self.disk), (GPUS, self.gpus), (PORTS, self.ports)]
        {
            if let Some(amount) = amount {
                ensure!(size.get(name).is_none(), "{name} is given both by --{name} and in --resources");
                size.set(name, amount)?;
            }
        }
        // Memory has no default, or a job would wait for ever on agents that list none.
        if size.get("cpus").is_none() {
            size.set("cpus", Quantity::ONE)?;
        }
        Ok(size)
    }
}

fn absolute_text(path: &Path) -> Result<String> {
    let path = absolute(path)?;
    Ok(path.to_str().with_context(|| format!("{} is not UTF-8", path.display()))?.to_owned())
}

fn count(text: &str) -> Result<u32, &'static str> {
    text.parse().ok().filter(|count| (1..=1_000_000).contains(count)).ok_or("expected a number from 1 to 1,000,000")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::parse;
    use apportion_views::Amounts;

    fn request(line: &str) -> Result<v1::SubmitJobRequest> {
        let Ok(crate::Command::Run(run)) = parse(line) else { panic!("{line} did not parse") };
        run.flags.read()?.spec.into_request()
    }

    fn size(line: &str) -> String {
        request(line).map_or_else(|error| error.to_string(), |job| Amounts(job.demand.unwrap().size).to_string())
    }

    #[test]
    fn only_cpus_have_a_default() {
        assert_eq!(size("run -- true"), "cpus:1");
        assert_eq!(size("run --mem 1GiB --gpus 0.5 --resources ports:2 -- true"), "cpus:1;gpus:0.5;mem:1024;ports:2");
        assert_eq!(size("run --resources cpus:3 -- true"), "cpus:3");
        assert_eq!(size("run --cpus 2 --resources cpus:3 -- true"), "cpus is given both by --cpus and in --resources");
    }

    #[test]
    fn only_what_is_asked_for_can_be_revocable() {
        let demand = request("run --mem 1 --revocable mem,cpus,mem -- true").unwrap().demand.unwrap();
        assert_eq!(demand.revocable, ["cpus", "mem"]);
        assert!(size("run --revocable mem -- true").starts_with(r#"--revocable names "mem""#));
    }

    #[test]
    fn a_volume_appears_under_its_id_or_at_a_path_in_the_sandbox() {
        let volumes = request("run --volume a --volume b:in/b -- true").unwrap().command.unwrap().volumes;
        assert_eq!(volumes, [("a".into(), "a".into()), ("b".into(), "in/b".into())].into());
        assert!(size("run --volume a:/data -- true").ends_with("not a plain path inside the sandbox"));
        assert!(size("run --volume a --volume a:b -- true").ends_with("twice"));
    }

    #[test]
    fn the_command_is_taken_as_it_is() {
        let command = request("run --env A=b=c --kill-grace 1m -- ls --json --").unwrap().command.unwrap();
        assert_eq!(command.argv, ["ls", "--json", "--"]);
        assert_eq!((command.env["A"].as_str(), command.kill_grace_seconds), ("b=c", Some(60.0)));
    }
}
