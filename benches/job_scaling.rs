//! Whether long chains and large arrays cost in proportion to their size. Each is submitted and run to its end under the
//! default policies, with its records encoded as for the store.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use apportion_core::{Cluster, Config, Dependency, Effect, Expected, JobSpec, Time};
use apportion_core_kit::{agent, demand, finished, job};
use apportion_runtime::{Limits, Policies, Runtime};
use apportion_terminal::output::{Table, print};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const AGENTS: usize = 100;

type Submit = fn(&mut Cluster, u32) -> Result<()>;

fn main() -> Result<()> {
    let runtime = Runtime::new(Limits::default())?;
    let mut table = Table::new(["WORK", "SIZE", "SUBMIT MS", "RUN MS", "WRITTEN MiB"]).align_right(1..5);
    let cases: [(&str, Submit, u32); 2] = [("chain", chain, 100_000), ("array", array, 1_000_000)];
    for (name, submit, largest) in cases {
        for size in [largest / 10, largest] {
            let mut cluster = Cluster::restore(Config::default(), BTreeMap::new(), Time::default(), [])?;
            (0..AGENTS).try_for_each(|index| cluster.register_agent(agent(&index.to_string(), "cpus:16")))?;
            let mut policies = Policies::defaults(&runtime, 0)?;
            let start = Instant::now();
            submit(&mut cluster, size)?;
            let submitted = start.elapsed();
            let written = run(&mut cluster, &mut policies, size)?;
            let [submit, run] = [submitted, start.elapsed() - submitted].map(millis);
            table.add_row([name.to_owned(), size.to_string(), submit, run, (written >> 20).to_string()]);
        }
    }
    print(table)
}

fn chain(cluster: &mut Cluster, length: u32) -> Result<()> {
    let mut last = None;
    for _ in 0..length {
        let after = Vec::from_iter(last.map(|job| Dependency { job, expected: Expected::Completed }));
        last = Some(cluster.submit_job(JobSpec { after, ..job(demand("batch", "cpus:1", 1)) })?.job.id.clone());
    }
    Ok(())
}

fn array(cluster: &mut Cluster, count: u32) -> Result<()> {
    let array = Some(format!("1-{count}%1000").parse()?);
    cluster.submit_job(JobSpec { array, ..job(demand("batch", "cpus:1", count)) })?;
    Ok(())
}

/// Has every task finish as soon as it starts. Returns how many bytes were written.
fn run(cluster: &mut Cluster, policies: &mut Policies, tasks: u32) -> Result<usize> {
    let (mut launched, mut written) = (0, 0);
    while cluster.wants_round() {
        cluster.run_round(policies);
        for effect in cluster.take_effects() {
            if let Effect::Launch(launch) = effect {
                cluster.update_task(finished(&launch))?;
                launched += 1;
            }
        }
        written += cluster.take_writes().iter().flat_map(|(_, value)| value).map(Vec::len).sum::<usize>();
    }
    ensure!(launched == tasks, "{launched} of {tasks} tasks have run");
    Ok(written)
}

fn millis(time: Duration) -> String {
    format!("{:.2}", time.as_secs_f64() * 1000.0)
}
