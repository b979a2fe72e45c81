//! `apportion demo`: a short tour of a real cluster, through the same API as any client's.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use apportion_client::{Event, Framework, Offer, Subscription};
use apportion_commands::{Master, roles_table};
use apportion_master::Config;
use apportion_proto::convert::{read_quantities, write_quantities};
use apportion_proto::v1;
use apportion_terminal::output::print;
use apportion_types::Resources;
use tokio::time::{sleep, timeout};

use crate::local_cluster::{ANY_PORT, LocalCluster, POLL_INTERVAL};
use crate::signals;

const AGENT_SIZE: &str = "cpus:4;mem:4096";
const TASK_SIZE: &str = "cpus:1;mem:1024";
const TASKS_PER_ROLE: u32 = 8;
const TASK_SCRIPT: &str = r#"echo "hello from $APPORTION_TASK_ID, process $$"; exec sleep 60"#;
const COMPETITORS: [&str; 2] = ["batch", "web"];
const HOARDER_ROLE: &str = "lab";
const HOARDER_LIMIT: &str = "cpus:2;mem:2048";

/// Leaves time to start and to clean up within half a minute.
const TOUR_TIMEOUT: Duration = Duration::from_secs(20);
/// Lets a reader at a terminal keep up.
const READING_PAUSE: Duration = Duration::from_millis(800);
/// What a shell reports for a command that died of SIGINT.
const INTERRUPTED: u8 = 130;

pub(crate) async fn run() -> Result<ExitCode> {
    let interrupt = signals::shutdown_token()?;
    let start = LocalCluster::start(ANY_PORT, None, Config::default());
    let Some(cluster) = interrupt.run_until_cancelled(start).await else { return Ok(INTERRUPTED.into()) };
    let mut cluster = cluster?;

    let toured = interrupt.run_until_cancelled(timeout(TOUR_TIMEOUT, tour(&mut cluster))).await;
    let stopped = cluster.stop().await;
    let Some(toured) = toured else { return stopped.map(|()| INTERRUPTED.into()) };
    toured.context("the cluster was too slow for the demo")?.and(stopped)?;
    print("\nThe cluster is stopped and its files are removed. For one of your own, run `apportion dev`.")?;
    Ok(ExitCode::SUCCESS)
}

async fn tour(cluster: &mut LocalCluster) -> Result<()> {
    let mut tour = Tour { master: Master::connect(&cluster.address()).await?, cluster };
    tour.introduce_policies().await?;
    tour.compete().await?;
    let mut hoarder = tour.hoard().await?;
    tour.lower_limit(&mut hoarder).await?;
    tour.audit().await
}

struct Tour<'a> {
    cluster: &'a mut LocalCluster,
    master: Master,
}

impl Tour<'_> {
    async fn introduce_policies(&self) -> Result<()> {
        print(format_args!("A master is running at {}, with these WebAssembly policies:", self.cluster.address()))?;
        for policy in self.status().await?.policies {
            print(format_args!("   {:<10} {:<7} sha256:{:.12}", policy.kind, policy.name, policy.digest))?;
        }
        Ok(())
    }

    async fn compete(&mut self) -> Result<()> {
        let roles = COMPETITORS.join(" and ");
        step(&format!("1. The roles {roles} each queue {TASKS_PER_ROLE} tasks of {TASK_SIZE}. Two agents join."))
            .await?;
        for role in COMPETITORS {
            self.submit(role).await?;
        }
        self.cluster.add_agents(2, &AGENT_SIZE.parse::<Resources>()?.into()).await?;
        let tasks = self.until_full().await?;
        let total = read_quantities(&self.status().await?.total)?;
        detail(format!("{total} is room for {} tasks, and the allocator shares it out:", tasks.len()))?;
        self.show_shares().await?;

        let task = tasks.first().context("no task is running")?;
        let request = v1::ReadOutputRequest { task_id: task.id.clone(), follow: true, ..Default::default() };
        let mut output = self.master.answer(self.master.client().read_task_output(request)).await?;
        let greeting = output.message().await?.context("a task ended without a word")?.data;
        print("")?;
        detail(format!(
            "They are real processes. One on {} says: {}",
            task.hostname,
            String::from_utf8_lossy(&greeting)
        ))
    }

    async fn hoard(&mut self) -> Result<Framework> {
        step(&format!("2. A framework subscribes in the role {HOARDER_ROLE}. A third agent joins.")).await?;
        let subscription = Subscription::new("hoarder").role(HOARDER_ROLE.parse()?);
        let mut hoarder = Framework::connect(&self.cluster.address(), subscription).await?;
        self.cluster.add_agents(1, &AGENT_SIZE.parse::<Resources>()?.into()).await?;
        let Offer { role, resources, hostname, .. } = next_offer(&mut hoarder).await?;
        detail(format!(
            "{role} has the lowest share, so it is offered {resources} on {hostname}. It sits on the offer:"
        ))?;
        self.show_shares().await?;
        Ok(hoarder)
    }

    async fn lower_limit(&self, hoarder: &mut Framework) -> Result<()> {
        step(&format!("3. An operator steps in: apportion quota set {HOARDER_ROLE} --limit '{HOARDER_LIMIT}'")).await?;
        let limit = Some(v1::Amounts { amounts: write_quantities(&HOARDER_LIMIT.parse()?) });
        let request = v1::SetQuotaRequest { role: HOARDER_ROLE.to_owned(), limit, ..Default::default() };
        self.master.answer(self.master.client().set_quota(request)).await?;
        let (offer_id, reason) = loop {
            if let Event::Rescinded { offer_id, reason, .. } = hoarder.next().await? {
                break (offer_id, reason);
            }
        };
        detail(format!("The framework hears that {offer_id} is rescinded:\n  \"{reason}\""))?;
        let offer = next_offer(hoarder).await?;
        self.until_full().await?;
        detail(format!("It is offered {} instead, and waiting tasks get the rest:", offer.resources))?;
        self.show_shares().await
    }

    async fn audit(&self) -> Result<()> {
        step("4. A recount from scratch checks the ledger: apportion audit").await?;
        let v1::AuditResponse { discrepancies, agents, roles, offers, tasks } =
            self.master.answer(self.master.client().audit(v1::AuditRequest {})).await?;
        ensure!(discrepancies.is_empty(), "the audit failed: {}", discrepancies.join("; "));
        detail(format!("The books are right (agents: {agents}, roles: {roles}, tasks: {tasks}, offers: {offers})."))
    }

    async fn submit(&self, role: &str) -> Result<()> {
        let size = write_quantities(&TASK_SIZE.parse()?);
        let demand = v1::Demand { role: role.to_owned(), size, count: TASKS_PER_ROLE, ..Default::default() };
        let argv = ["sh", "-c", TASK_SCRIPT].map(String::from).into();
        let command = v1::Command { argv, kill_grace_seconds: Some(1.0), ..Default::default() };
        let request = v1::SubmitJobRequest {
            name: role.to_owned(),
            demand: Some(demand),
            command: Some(command),
            ..Default::default()
        };
        self.master.answer(self.master.client().submit_job(request)).await.map(drop)
    }

    /// Waits until nothing is free and every task that has been placed is running. Returns those.
    async fn until_full(&self) -> Result<Vec<v1::Task>> {
        loop {
            let agents =
                self.master.answer(self.master.client().list_agents(v1::ListAgentsRequest::default())).await?.agents;
            let tasks =
                self.master.answer(self.master.client().list_tasks(v1::ListTasksRequest::default())).await?.tasks;
            if let Some(task) = tasks.iter().find(|task| task.ended_at.is_some()) {
                bail!("the task {} ended early: {}", task.id, task.message);
            }
            if agents.iter().all(|agent| agent.free.is_empty())
                && tasks.iter().all(|task| task.state() == v1::TaskState::Running)
            {
                return Ok(tasks);
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn status(&self) -> Result<v1::ClusterStatus> {
        self.master.answer(self.master.client().get_status(v1::GetStatusRequest {})).await
    }

    async fn show_shares(&self) -> Result<()> {
        let roles = self.master.answer(self.master.client().list_roles(v1::ListRolesRequest::default())).await?.roles;
        print("")?;
        detail(roles_table(&roles).to_string())
    }
}

async fn next_offer(framework: &mut Framework) -> Result<Offer> {
    loop {
        if let Event::Offers(offers) = framework.next().await?
            && let Some(offer) = offers.into_iter().next()
        {
            return Ok(offer);
        }
    }
}

async fn step(heading: &str) -> Result<()> {
    if io::stdout().is_terminal() {
        sleep(READING_PAUSE).await;
    }
    print(format_args!("\n{heading}"))
}

/// Prints text under the heading of its step.
fn detail(text: String) -> Result<()> {
    text.lines().try_for_each(|line| print(format_args!("   {line}")))
}
