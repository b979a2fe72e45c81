//! Timing a few typical events on a larger cluster.

use std::time::Duration;

use anyhow::Result;
use apportion_abi::Topics;
use apportion_core::{Cluster, Demand, Policy, Proposal, Subscription};
use apportion_runtime::Policies;
use apportion_sim::play;

use super::Lineup;
use super::report::{Finding, Kind, Report, Speed, Timing};
use super::trial::{faultless, rejection};
use super::world::{add_agent, empty_cluster};

const JOBS: u32 = 50;
const TASKS_PER_JOB: u32 = 4;
const FRAMEWORKS: u32 = 50;
const ROLES: u32 = 10;
/// Users feel a wait as long as this.
const SLOW_MS: f64 = 1000.0;
/// The host cuts a long round short, so an event may take several.
const MOST_ROUNDS: u32 = 10;

type Event = fn(&mut Cluster) -> Result<()>;

pub(super) fn measure(lineup: &Lineup, agents: u32, report: &mut Report) -> Result<()> {
    let (mut cluster, mut policies) = (empty_cluster()?, lineup.start(0));
    for index in 0..agents {
        let resources = format!("cpus:{};mem:65536;gpus:{}", 16 + index % 4 * 16, index % 3 * 4);
        add_agent(&mut cluster, &format!("agent-{index}"), &resources, &format!("r{}", index / 40))?;
    }
    let events: [(_, _, Event); 5] = [
        ("start", "It starts from a snapshot".to_owned(), |_| Ok(())),
        ("shaped", format!("{} tasks arrive", JOBS * TASKS_PER_JOB), submit),
        ("open", format!("{FRAMEWORKS} frameworks arrive"), subscribe),
        ("decline", "They decline every offer".to_owned(), decline),
        ("idle", "Nothing new happens".to_owned(), |_| Ok(())),
    ];
    let mut speed = Speed { agents, memory_bytes: 0, events: Vec::new() };
    for (name, label, event) in events {
        event(&mut cluster)?;
        let (place, mut timing) =
            (format!("On {agents} agents: {label}"), Timing { name, label, time_ms: 0.0, grants: 0 });
        for _ in 0..MOST_ROUNDS {
            let (proposal, grants) = match round(&mut cluster, &mut policies) {
                Ok(done) => done,
                Err(mut finding) => {
                    finding.details.insert(0, place);
                    report.add(finding);
                    return Ok(());
                }
            };
            timing.grants += grants;
            if let Some(cost) = proposal.cost(lineup.kind) {
                timing.time_ms += cost.time.as_secs_f64() * 1000.0;
                speed.memory_bytes = cost.memory_bytes;
            }
            if !cluster.wants_round() {
                break;
            }
        }
        if timing.time_ms > SLOW_MS {
            let hint = "Work that follows what has changed, or an index, avoids a look at every agent".to_owned();
            report.add(Finding::warning(Kind::Speed, "it took more than a second over one event", vec![place, hint]));
        }
        speed.events.push(timing);
    }
    report.speed = Some(speed);
    Ok(())
}

/// Returns the proposal, and how many grants it had.
fn round(cluster: &mut Cluster, policies: &mut Policies) -> Result<(Proposal, usize), Finding> {
    let input = cluster.begin_round(policies.wanted(cluster.now()));
    let snapshot = cluster.snapshot(Topics::all());
    let proposal = faultless(policies.propose(input))?;
    let outcome = cluster.commit(proposal.clone());
    rejection(&outcome, &proposal, &snapshot).map_or(Ok((proposal, outcome.granted)), Err)
}

fn submit(cluster: &mut Cluster) -> Result<()> {
    (0..JOBS).try_for_each(|index| {
        let size = format!("cpus:{};mem:2048;gpus:{}", 1 + index % 5, index % 2).parse()?;
        let role = format!("role-{}", index % ROLES).parse()?;
        let demand = Demand { role, size, count: TASKS_PER_JOB, ..Demand::default() };
        Ok(cluster.submit_job(play::job(format!("job-{index}"), demand)).map(drop)?)
    })
}

fn subscribe(cluster: &mut Cluster) -> Result<()> {
    for index in 0..FRAMEWORKS {
        let roles = vec![format!("role-{}", index % ROLES).parse()?];
        cluster.subscribe(Subscription { roles, gpu_aware: true, ..Subscription::default() })?;
    }
    Ok(())
}

fn decline(cluster: &mut Cluster) -> Result<()> {
    cluster
        .view()
        .offers()
        .into_iter()
        .try_for_each(|offer| Ok(play::decline(cluster, offer, Duration::from_secs(60))?))
}
