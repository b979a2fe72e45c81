//! Made-up workloads, each of which sets some policies apart.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use apportion_core::Time;
use apportion_recording::RoleRules;
use apportion_types::{GPUS, Quantities, Role};
use fastrand::Rng;

use super::{Reading, node_list};
use crate::compare::machine::Machine;
use crate::compare::trace::Trace;
use crate::compare::workload::{CPUS, Job, Shape};

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub(super) enum Synthetic {
    /// Three teams with unlike jobs, one of which has a guarantee
    Teams,
    /// Narrow and wide batch jobs on one large machine
    Hpc,
    /// Shares of GPUs, whole GPUs and CPU-only jobs on two models of node
    Gpu,
}

struct Recipe {
    nodes: &'static str,
    /// The resource that is scarce, and the share of it that the jobs ask for.
    load: (&'static str, f64),
    guarantees: &'static [(&'static str, &'static str)],
    streams: &'static [Stream],
}

/// Jobs of one kind.
struct Stream {
    roles: &'static [&'static str],
    /// How often it submits, relative to the other streams.
    frequency: usize,
    /// The most jobs that it submits at once.
    burst: u32,
    sizes: &'static [&'static str],
    constraint: Option<&'static str>,
    mean_minutes: f64,
}

const PLAIN: Stream = Stream { roles: &[], frequency: 1, burst: 1, sizes: &[], constraint: None, mean_minutes: 60.0 };

const TEAMS: Recipe = Recipe {
    nodes: "name,cpus,mem,count\nnode,32,131072,12",
    load: (CPUS, 0.85),
    guarantees: &[("web", "cpus:96;mem:196608")],
    streams: &[
        Stream {
            roles: &["web"],
            frequency: 30,
            sizes: &["cpus:2;mem:4096", "cpus:4;mem:8192"],
            mean_minutes: 40.0,
            ..PLAIN
        },
        Stream { roles: &["batch"], burst: 60, sizes: &["cpus:4;mem:8192", "cpus:8;mem:16384"], ..PLAIN },
        Stream {
            roles: &["research"],
            frequency: 3,
            sizes: &["cpus:8;mem:65536", "cpus:24;mem:65536"],
            mean_minutes: 120.0,
            ..PLAIN
        },
    ],
};

const USERS: &[&str] = &["ada", "bo", "cy", "di", "ed", "flo", "gus", "hal"];

const HPC: Recipe = Recipe {
    nodes: "name,cpus\nmachine,128",
    load: (CPUS, 0.75),
    guarantees: &[],
    streams: &[
        Stream { roles: USERS, frequency: 10, burst: 6, sizes: &["cpus:1", "cpus:2", "cpus:4"], ..PLAIN },
        Stream { roles: USERS, frequency: 10, sizes: &["cpus:8", "cpus:16", "cpus:32"], mean_minutes: 180.0, ..PLAIN },
        Stream { roles: USERS, sizes: &["cpus:64", "cpus:128"], mean_minutes: 120.0, ..PLAIN },
    ],
};

const GPU: Recipe = Recipe {
    nodes: "name,cpus,mem,gpus,model,count\nsmall,32,131072,2,small,32\nlarge,96,786432,8,large,16",
    load: (GPUS, 0.85),
    guarantees: &[],
    streams: &[
        Stream {
            roles: &["serve"],
            frequency: 20,
            sizes: &[
                "cpus:2;gpus:0.2;mem:8192",
                "cpus:4;gpus:0.35;mem:8192",
                "cpus:4;gpus:0.5;mem:16384",
                "cpus:8;gpus:0.7;mem:16384",
            ],
            ..PLAIN
        },
        Stream {
            roles: &["train"],
            frequency: 14,
            sizes: &["cpus:8;gpus:1;mem:32768", "cpus:16;gpus:1;mem:32768", "cpus:16;gpus:2;mem:65536"],
            mean_minutes: 120.0,
            ..PLAIN
        },
        Stream {
            roles: &["train"],
            sizes: &["cpus:32;gpus:4;mem:262144", "cpus:64;gpus:8;mem:524288"],
            constraint: Some("model=large"),
            mean_minutes: 240.0,
            ..PLAIN
        },
        Stream { roles: &["prepare"], frequency: 5, sizes: &["cpus:8;mem:32768", "cpus:16;mem:32768"], ..PLAIN },
    ],
};

impl Synthetic {
    /// Jobs arrive at the pace that gives the recipe's load, on its own nodes or on `machine`.
    pub(super) fn generate(self, machine: Option<Machine>, count: u32, seed: u64) -> Result<Trace> {
        let recipe = match self {
            Self::Teams => TEAMS,
            Self::Hpc => HPC,
            Self::Gpu => GPU,
        };
        let machine = machine.map_or_else(|| node_list::parse(recipe.nodes, &mut Reading::default()), Ok)?;
        let mut trace = Trace { machine, ..Trace::default() };
        for &(role, guarantee) in recipe.guarantees {
            let rules = RoleRules { guarantee: guarantee.parse()?, ..RoleRules::defaults(role.parse()?) };
            trace.roles.history.push((Time::default(), rules));
        }

        let (mut rng, mut clock, mut jobs) = (Rng::with_seed(seed), 0.0, Vec::new());
        let draws: Vec<_> = recipe.streams.iter().flat_map(|stream| vec![stream; stream.frequency]).collect();
        while jobs.len() < count as usize {
            clock += exponential(&mut rng);
            jobs.extend(pick(&draws, &mut rng).submit(&mut rng)?.into_iter().map(|job| (clock, job)));
        }
        jobs.truncate(count as usize);

        let (resource, load) = recipe.load;
        let work: f64 = jobs.iter().map(|(_, job)| job.shape.amount(resource) * job.run_time.as_secs_f64()).sum();
        let span_ms = 1000.0 * work / (load * trace.machine.total(resource).max(1000.0));
        for (line, (at, job)) in (1..).zip(jobs) {
            let submitted = Time::from_millis((at / clock * span_ms) as i64);
            trace.workload.add(line, Ok(Job { line, submitted, ..job }));
        }
        Ok(trace)
    }
}

impl Stream {
    fn submit(&self, rng: &mut Rng) -> Result<Vec<Job>> {
        let role: Role = pick(self.roles, rng).parse()?;
        let shape = Arc::new(Shape {
            size: pick(self.sizes, rng).parse::<Quantities>()?,
            constraints: self.constraint.map(str::parse).transpose()?.into_iter().collect(),
            count: 1,
            ..Shape::default()
        });
        let jobs = (0..rng.u32(1..=self.burst)).map(|_| {
            let seconds = (exponential(rng) * self.mean_minutes * 60.0).ceil();
            // People ask for more time than they need.
            let estimate = Some(Duration::from_secs((seconds * (1.0 + 2.0 * rng.f64())) as u64));
            let run_time = Duration::from_secs(seconds as u64);
            Job { run_time, estimate, role: role.clone(), shape: shape.clone(), ..Job::default() }
        });
        Ok(jobs.collect())
    }
}

fn pick<T: Copy>(choices: &[T], rng: &mut Rng) -> T {
    choices[rng.u32(..choices.len() as u32) as usize]
}

/// With a mean of 1.
fn exponential(rng: &mut Rng) -> f64 {
    -(1.0 - rng.f64()).ln()
}

impl fmt::Display for Synthetic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
