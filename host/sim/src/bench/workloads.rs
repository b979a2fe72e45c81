//! The clusters that are measured, and what happens on them between two cycles.

use std::time::Duration;

use anyhow::{Result, ensure};
use apportion_core::{Demand, Policy, Quota};
use apportion_types::{Quantities, Quantity, Resources, Role};
use serde::Serialize;

use super::rig::{Cycle, Rig, framework_id};
use crate::{play, round};

pub(super) const CPUS: u32 = 64;
const MEM: u32 = 262_144;
const TASKS_PER_AGENT: u32 = 10;
const TASK_SIZES: u32 = 50;
/// How many tasks end between two cycles of `churn`.
const CHURN_BATCH: u32 = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// Equal agents, all free, and one role for each framework
    Flat,
    /// As flat, with each role guaranteed half its equal share and limited to twice that share
    Quota,
    /// As flat, with the roles three levels deep
    Tree,
    /// As flat, with every offer declined for a day, so that filters pile up
    Decline,
    /// Requests for ten tasks an agent, of 50 sizes, on agents of four sizes, a third with GPUs
    Shaped,
    /// A full cluster on which one task ends
    TaskEnd,
    /// A full cluster of jobs, 100 of which end in each cycle, beside frameworks that keep declining
    Churn,
    /// A cluster full of jobs with estimates, on which one task ends, while a queue of many users' jobs waits
    Queue,
    /// As queue, with waiting jobs that each have a size of their own and all fit the freed room
    Sizes,
    /// As sizes, with a constraint of their own instead
    Constraints,
}

#[derive(Debug, Clone, Copy)]
pub struct Size {
    pub agents: u32,
    pub frameworks: u32,
    /// The length of the queue, in a workload that has one. In the others, tasks that wait throughout because they do
    /// not fit, each of its own size.
    pub waiting: u32,
}

/// A workload that is set up and ready for its next cycle.
pub struct Bench<'a> {
    pub(super) workload: Workload,
    pub(super) size: Size,
    pub(super) rig: Rig<'a>,
    pub(super) jobs_submitted: u32,
    pub(super) tasks_ended: u64,
}

impl Workload {
    /// How many cycles to time unless told otherwise.
    pub(crate) fn usual_cycles(self, size: Size) -> u32 {
        match self {
            Self::Flat | Self::Quota | Self::Tree => 31,
            // Once every framework has declined every agent, a cycle has nothing to do.
            Self::Decline => (size.frameworks / 2).clamp(1, 50),
            Self::Shaped => 5,
            Self::TaskEnd | Self::Queue | Self::Sizes | Self::Constraints => 1001,
            Self::Churn => 1_000_000 / CHURN_BATCH,
        }
    }

    /// Whether it has no open demand.
    fn is_shaped(self) -> bool {
        matches!(self, Self::Shaped | Self::Queue | Self::Sizes | Self::Constraints)
    }

    pub(super) fn role(self, framework: u32) -> Result<Role> {
        let name = match self {
            Self::Tree => format!("a{}/b{}/c{}", framework / 100, framework / 10 % 10, framework % 10),
            _ => format!("role{framework}"),
        };
        Ok(name.parse()?)
    }
}

pub(super) fn amounts<const N: usize>(thousandths: [(&str, u64); N]) -> Quantities {
    thousandths.into_iter().map(|(name, amount)| (name.to_owned(), Quantity::from_thousandths(amount as i64))).collect()
}

fn plain_agent() -> Result<Resources> {
    Ok(format!("cpus:{CPUS};mem:{MEM};disk:1048576;ports:[31000-32000]").parse()?)
}

fn mixed_agent(index: u32) -> Result<Resources> {
    let (cpus, gib) = [(32, 128), (64, 256), (96, 512), (128, 384)][index as usize % 4];
    let gpus = [4, 0, 0, 8, 0, 0][index as usize % 6];
    Ok(format!("cpus:{cpus};mem:{};disk:1048576;gpus:{gpus};ports:[31000-32000]", gib * 1024).parse()?)
}

/// From 0.5 to 12 CPUs, with 1 to 6 GiB for each. Every fifth size has from a quarter of a GPU to two.
fn task_size(index: u32) -> Quantities {
    let cpus = 500 + u64::from(index * 7 % 24) * 500;
    let gpus = if index.is_multiple_of(5) { [250, 500, 1000, 500, 2000][index as usize / 5 % 5] } else { 0 };
    amounts([("cpus", cpus), ("mem", cpus * 1024 * u64::from(1 + index % 6) + u64::from(index) * 1000), ("gpus", gpus)])
}

/// More than half of a plain agent's CPUs or of its memory, and little of the other.
fn oversize(index: u32) -> Quantities {
    let (cpus, mem, step) = (u64::from(CPUS) * 1000, u64::from(MEM) * 1000, u64::from(index / 2));
    if index.is_multiple_of(2) {
        amounts([("cpus", cpus / 2 + 1 + step % 30_000), ("mem", 1_024_000 + step)])
    } else {
        amounts([("cpus", 1000 + step % 10_000), ("mem", mem / 2 + 1000 + step)])
    }
}

impl<'a> Bench<'a> {
    /// Sets the cluster up. For workloads that start from a full cluster, that takes rounds.
    pub fn new(workload: Workload, size: Size, policy: &'a mut dyn Policy) -> Result<Self> {
        let mut bench = Self { workload, size, rig: Rig::new(policy)?, jobs_submitted: 0, tasks_ended: 0 };
        let plain = plain_agent()?;
        for agent in 0..size.agents {
            let mixed = (workload == Workload::Shaped).then(|| mixed_agent(agent)).transpose()?;
            bench.rig.add_agent(agent, mixed.as_ref().unwrap_or(&plain))?;
        }
        for framework in 0..size.frameworks {
            bench.rig.add_framework(framework, &workload.role(framework)?, !workload.is_shaped())?;
        }
        match workload {
            Workload::Flat | Workload::Tree | Workload::Decline => {}
            Workload::Quota => bench.set_quota()?,
            Workload::Shaped => bench.request_tasks()?,
            Workload::TaskEnd => bench.fill_with_halves()?,
            Workload::Churn => bench.submit_jobs(size.agents.saturating_mul(2 * TASKS_PER_AGENT))?,
            Workload::Queue | Workload::Sizes | Workload::Constraints => return bench.fill_queue().map(|()| bench),
        }
        bench.request_oversize_tasks()?;
        Ok(bench)
    }

    fn set_quota(&mut self) -> Result<()> {
        let share = |each: u32, halves: u64| {
            u64::from(each) * 500 * halves * u64::from(self.size.agents) / u64::from(self.size.frameworks)
        };
        let part = |halves| amounts([("cpus", share(CPUS, halves)), ("mem", share(MEM, halves))]);
        let quota = Quota { guarantee: part(1), limit: part(4) };
        for framework in 0..self.size.frameworks {
            self.rig.cluster.set_quota(&self.workload.role(framework)?, &quota, false)?;
        }
        Ok(())
    }

    fn request(&mut self, framework: u32, id: &str, size: Quantities, count: u32) -> Result<()> {
        let demand = Demand { role: self.workload.role(framework)?, size, count, ..Demand::default() };
        Ok(self.rig.cluster.request(&framework_id(framework), id, &demand)?)
    }

    /// Deals the tasks out over frameworks and sizes, in one request for each pair.
    fn request_tasks(&mut self) -> Result<()> {
        let Size { agents, frameworks, .. } = self.size;
        let (tasks, pairs) = (agents * TASKS_PER_AGENT, frameworks * TASK_SIZES);
        for pair in 0..pairs.min(tasks) {
            let (framework, turn) = (pair % frameworks, pair / frameworks);
            let count = tasks / pairs + u32::from(pair < tasks % pairs);
            self.request(framework, &format!("size{turn}"), task_size((framework + turn) % TASK_SIZES), count)?;
        }
        Ok(())
    }

    fn request_oversize_tasks(&mut self) -> Result<()> {
        (0..self.size.waiting)
            .try_for_each(|task| self.request(task % self.size.frameworks, &format!("big{task}"), oversize(task), 1))
    }

    /// Runs two tasks on each agent, which take all of it.
    fn fill_with_halves(&mut self) -> Result<()> {
        let half: Resources = format!("cpus:{};mem:{}", CPUS / 2, MEM / 2).parse()?;
        self.rig.cycle()?;
        self.rig.answer_offers(|rig, offer| rig.launch(offer, half.clone()))?;
        self.rig.cycle()?;
        self.accept_whole_offers()
    }

    fn accept_whole_offers(&mut self) -> Result<()> {
        self.rig.answer_offers(|rig, offer| {
            let resources = offer.resources.clone();
            rig.launch(offer, resources)
        })
    }

    fn submit_jobs(&mut self, jobs: u32) -> Result<()> {
        for _ in 0..jobs {
            let job = self.jobs_submitted;
            self.jobs_submitted = job.wrapping_add(1);
            let mut size = task_size(job % TASK_SIZES);
            size.set("gpus", Quantity::ZERO)?;
            let role = self.workload.role(job / 7 % self.size.frameworks)?;
            self.rig
                .cluster
                .submit_job(play::job("churn".to_owned(), Demand { role, size, count: 1, ..Demand::default() }))?;
        }
        Ok(())
    }

    /// Runs the rounds that are due. The first call is also the first that the policies hear of most of
    /// the cluster.
    pub fn cycle(&mut self) -> Result<Cycle> {
        self.rig.cycle()
    }

    /// Tells the policies how the last cycle went, lets frameworks and agents act on it, and runs the
    /// next. Returns that follow-up and the cycle.
    pub fn step(&mut self) -> Result<(Cycle, Cycle)> {
        // Without it, offers and their declines would cancel out before any policy had seen them.
        let follow_up = self.cycle()?;
        self.act()?;
        Ok((follow_up, self.cycle()?))
    }

    fn act(&mut self) -> Result<()> {
        match self.workload {
            Workload::Flat | Workload::Quota | Workload::Tree | Workload::Shaped => {
                self.rig.answer_offers(|rig, offer| rig.decline(offer, Duration::ZERO))
            }
            Workload::Decline => self.rig.answer_offers(|rig, offer| rig.decline(offer, Duration::from_secs(86_400))),
            Workload::TaskEnd => {
                self.accept_whole_offers()?;
                self.rig.cycle()?;
                ensure!(self.rig.end_task()?, "no task is running, because the allocator served no open demand");
                self.tasks_ended += 1;
                Ok(())
            }
            Workload::Churn => self.churn(),
            Workload::Queue | Workload::Sizes | Workload::Constraints => self.advance_queue(),
        }
    }

    fn churn(&mut self) -> Result<()> {
        self.rig.answer_offers(|rig, offer| rig.decline(offer, Duration::from_secs(1)))?;
        let mut ended = 0;
        while ended < CHURN_BATCH && self.rig.end_task()? {
            ended += 1;
        }
        self.tasks_ended += u64::from(ended);
        self.rig.cluster.advance(self.rig.cluster.now() + Duration::from_millis(100));
        self.submit_jobs(ended)
    }

    pub(crate) fn tasks_ended(&self) -> u64 {
        self.tasks_ended
    }

    /// Fails if the ledger does not match a recount.
    pub fn audit(&self) -> Result<()> {
        round::check_books(&self.rig.cluster)
    }
}
