//! `OperatorService`.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use apportion_access::Caller;
use apportion_core::{AttributeChange, Drain, Error, Page, Paging, View};
use apportion_driver::{Driver, DryRuns, Handle, JobEvent, Maintenance, QuotaChange, QuotaOutcome, TaskList};
use apportion_proto::convert::{read_operation, read_quantities, read_seconds};
use apportion_proto::v1::{self, job_event, kill_many_response, operator_service_server::OperatorService};
use apportion_types::{Invalid, Role, printable};
use prost::Message;
use tokio::sync::Semaphore;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status, Streaming};

use super::sandbox::{self, Relayed};
use super::session::EventStream;
use super::status::refusal;
use super::{backup, explain, jobs, paging, read, write};
use crate::leader::LeaderInfo;

/// Finding a task by its id alone takes a walk over all of them, during which the master does nothing else.
const MAX_KILLS: usize = 1000;
/// Likewise for finding an agent by its host name.
const MAX_DRAINS: usize = 10_000;
const MAX_ATTRIBUTE_CHANGES: usize = 256;
/// Each list that is being written holds a copy of a part of the cluster.
const MAX_LISTS_AT_ONCE: usize = 16;

type Reply<T> = Result<Response<T>, Status>;

pub(super) struct Service {
    driver: Handle,
    dry_runs: DryRuns,
    leader: LeaderInfo,
    lists: Semaphore,
}

impl Service {
    pub(super) fn new(driver: &Handle, leader: LeaderInfo) -> Self {
        let (dry_runs, lists) = (DryRuns::new(driver.clone()), Semaphore::new(MAX_LISTS_AT_ONCE));
        Self { driver: driver.clone(), dry_runs, leader, lists }
    }

    /// Makes a request that the driver may refuse.
    async fn request<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Driver) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Status> {
        self.driver.request(work).await.map_err(refusal)
    }

    /// Like [`request`](Self::request), for one that changes nothing.
    async fn query<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Driver) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Status> {
        self.driver.look(work).await.map_err(refusal)?.map_err(refusal)
    }

    /// Takes a page on the driver's thread, and on this one writes its messages and the token for the next.
    async fn list<T: Send + 'static, M: Message>(
        &self,
        wanted: paging::Wanted,
        take: impl FnOnce(&View<'_>, &Paging) -> Page<T> + Send + 'static,
        write: fn(T) -> M,
    ) -> Result<(Vec<M>, String), Status> {
        let _turn = self.lists.acquire().await;
        let (page, wanted) =
            self.query(move |driver| Ok((take(&driver.cluster.view(), &wanted.paging), wanted))).await?;
        Ok(paging::write(page, &wanted, write))
    }

    async fn maintain(&self, agent: String, change: Maintenance) -> Reply<v1::Agent> {
        let agent = agent_name(agent)?;
        Ok(Response::new(write::agent(self.request(move |driver| driver.maintain(&agent, change)).await?)))
    }
}

#[tonic::async_trait]
impl OperatorService for Service {
    type WatchJobStream = EventStream<JobEvent, v1::JobEvent>;
    type ReadTaskOutputStream = Relayed<v1::Output>;
    type WriteTaskInputStream = Relayed<v1::InputReceipt>;
    type FetchTaskFilesStream = Relayed<v1::FileChunk>;
    type BackupStream = BoxStream<v1::BackupChunk>;

    async fn get_status(&self, _: Request<v1::GetStatusRequest>) -> Reply<v1::ClusterStatus> {
        Ok(Response::new(write::cluster_status(self.query(|driver| Ok(driver.status())).await?, &self.leader)))
    }

    async fn backup(&self, _: Request<v1::BackupRequest>) -> Reply<Self::BackupStream> {
        Ok(Response::new(backup::stream(&self.leader.store).await?))
    }

    async fn list_agents(&self, request: Request<v1::ListAgentsRequest>) -> Reply<v1::ListAgentsResponse> {
        let wanted = paging::read("agents", request.get_ref().page_size, &request.get_ref().page_token)?;
        let (agents, next_page_token) = self.list(wanted, |view, it| view.page_of_agents(it), write::agent).await?;
        Ok(Response::new(v1::ListAgentsResponse { agents, next_page_token }))
    }

    async fn list_roles(&self, request: Request<v1::ListRolesRequest>) -> Reply<v1::ListRolesResponse> {
        let wanted = paging::read("roles", request.get_ref().page_size, &request.get_ref().page_token)?;
        let (roles, next_page_token) = self.list(wanted, |view, it| view.page_of_roles(it), write::role).await?;
        Ok(Response::new(v1::ListRolesResponse { roles, next_page_token }))
    }

    async fn list_frameworks(&self, request: Request<v1::ListFrameworksRequest>) -> Reply<v1::ListFrameworksResponse> {
        let wanted = paging::read("frameworks", request.get_ref().page_size, &request.get_ref().page_token)?;
        let (frameworks, next_page_token) =
            self.list(wanted, |view, it| view.page_of_frameworks(it), write::framework).await?;
        Ok(Response::new(v1::ListFrameworksResponse { frameworks, next_page_token }))
    }

    async fn list_offers(&self, request: Request<v1::ListOffersRequest>) -> Reply<v1::ListOffersResponse> {
        let wanted = paging::read("offers", request.get_ref().page_size, &request.get_ref().page_token)?;
        let (offers, next_page_token) = self.list(wanted, |view, it| view.page_of_offers(it), write::offer).await?;
        Ok(Response::new(v1::ListOffersResponse { offers, next_page_token }))
    }

    async fn list_jobs(&self, request: Request<v1::ListJobsRequest>) -> Reply<v1::ListJobsResponse> {
        let (caller, request) = (Caller::of(request.extensions()), request.into_inner());
        let wanted = paging::read("jobs", request.page_size, &request.page_token)?;
        let selection = jobs::read_job_filter(&caller, request.filter).map_err(refusal)?;
        let (jobs, next_page_token) =
            self.list(wanted, move |view, it| view.select_jobs(&selection, it), jobs::write_job).await?;
        Ok(Response::new(v1::ListJobsResponse { jobs, next_page_token }))
    }

    async fn list_tasks(&self, request: Request<v1::ListTasksRequest>) -> Reply<v1::ListTasksResponse> {
        let (caller, request) = (Caller::of(request.extensions()), request.into_inner());
        let (id, wanted) =
            (read::non_empty(request.id), paging::read("tasks", request.page_size, &request.page_token)?);
        let selection = jobs::read_task_filter(&caller, request.filter).map_err(refusal)?;
        let take = move |driver: &Driver| {
            Ok((driver.list_tasks(caller.owner(), id.as_deref(), &selection, &wanted.paging)?, wanted))
        };
        let _turn = self.lists.acquire().await;
        let (TaskList { tasks, forgotten }, wanted) = self.query(take).await?;
        let (tasks, next_page_token) = paging::write(tasks, &wanted, jobs::write_task);
        Ok(Response::new(v1::ListTasksResponse { tasks, forgotten_tasks: forgotten, next_page_token }))
    }

    async fn submit_job(&self, request: Request<v1::SubmitJobRequest>) -> Reply<v1::Job> {
        let caller = Caller::of(request.extensions());
        let spec = jobs::read_job(&caller, request.into_inner()).map_err(refusal)?;
        Ok(Response::new(jobs::write_accepted(self.request(move |driver| driver.submit_job(&caller, spec)).await?)))
    }

    async fn dry_run_job(&self, request: Request<v1::SubmitJobRequest>) -> Reply<v1::DryRun> {
        let caller = Caller::of(request.extensions());
        let spec = jobs::read_job(&caller, request.into_inner()).map_err(refusal)?;
        Ok(Response::new(explain::dry_run(self.dry_runs.job(spec).await.map_err(refusal)?)))
    }

    async fn update_job(&self, request: Request<v1::UpdateJobRequest>) -> Reply<v1::Job> {
        let (caller, request) = (Caller::of(request.extensions()), request.into_inner());
        let change = jobs::read_change(&request).map_err(refusal)?;
        let job = self.request(move |driver| driver.update_job(&caller, &request.id, change)).await?;
        Ok(Response::new(jobs::write_job(job)))
    }

    async fn retry_job(&self, request: Request<v1::RetryJobRequest>) -> Reply<v1::Job> {
        let (caller, id) = (Caller::of(request.extensions()), request.into_inner().id);
        Ok(Response::new(jobs::write_accepted(self.request(move |driver| driver.retry_job(&caller, &id)).await?)))
    }

    async fn watch_job(&self, request: Request<v1::WatchJobRequest>) -> Reply<Self::WatchJobStream> {
        let caller = Caller::of(request.extensions());
        let v1::WatchJobRequest { id, without_tasks } = request.into_inner();
        let events = self.request(move |driver| driver.watch_job(caller.owner(), &id, !without_tasks)).await?;
        Ok(Response::new(EventStream::new(events, write_job_event)))
    }

    async fn kill(&self, request: Request<v1::KillRequest>) -> Reply<v1::KillResponse> {
        let (caller, target) = (Caller::of(request.extensions()), request.into_inner());
        Ok(Response::new(self.request(move |driver| kill(driver, &caller, target)).await?))
    }

    async fn kill_many(&self, request: Request<v1::KillManyRequest>) -> Reply<v1::KillManyResponse> {
        let (caller, targets) = (Caller::of(request.extensions()), request.into_inner().targets);
        if targets.len() > MAX_KILLS {
            return Err(Status::invalid_argument(format!("one call can name at most {MAX_KILLS} jobs and tasks")));
        }
        let kill_all =
            move |driver: &mut Driver| Ok(Vec::from_iter(targets.into_iter().map(|it| kill(driver, &caller, it))));
        let outcomes = self.request(kill_all).await?.into_iter().map(|outcome| match outcome {
            Ok(killed) => kill_many_response::Outcome { killed: Some(killed), refusal: String::new() },
            Err(error) => kill_many_response::Outcome { killed: None, refusal: refusal(error).message().to_owned() },
        });
        Ok(Response::new(v1::KillManyResponse { outcomes: outcomes.collect() }))
    }

    async fn get_usage(&self, request: Request<v1::GetUsageRequest>) -> Reply<v1::GetUsageResponse> {
        let v1::GetUsageRequest { since_seconds, by_owner } = request.into_inner();
        let since = Duration::try_from_secs_f64(since_seconds);
        let since = since.map_err(|_| Status::invalid_argument("since_seconds is not a duration"))?;
        let rows = self.query(move |driver| Ok(driver.cluster.view().usage(since, by_owner))).await?;
        let rows = rows.into_iter().map(jobs::write_usage_row).collect();
        Ok(Response::new(v1::GetUsageResponse { rows }))
    }

    async fn fetch_task_files(&self, request: Request<v1::FetchRequest>) -> Reply<Self::FetchTaskFilesStream> {
        let caller = Caller::of(request.extensions());
        Ok(Response::new(sandbox::fetch_files(&self.driver, caller, request.into_inner()).await?))
    }

    async fn read_task_output(&self, request: Request<v1::ReadOutputRequest>) -> Reply<Self::ReadTaskOutputStream> {
        let caller = Caller::of(request.extensions());
        Ok(Response::new(sandbox::read_output(&self.driver, caller, request.into_inner()).await?))
    }

    async fn write_task_input(&self, request: Request<Streaming<v1::Input>>) -> Reply<Self::WriteTaskInputStream> {
        let caller = Caller::of(request.extensions());
        Ok(Response::new(sandbox::write_input(&self.driver, caller, request.into_inner()).await?))
    }

    async fn explain(&self, request: Request<v1::ExplainRequest>) -> Reply<v1::Explanation> {
        let caller = Caller::of(request.extensions());
        let question = explain::question(caller.owner(), request.into_inner()).map_err(refusal)?;
        Ok(Response::new(explain::explanation(self.query(move |driver| driver.explain(&question)).await?)))
    }

    async fn list_operations(&self, request: Request<v1::ListOperationsRequest>) -> Reply<v1::ListOperationsResponse> {
        let wanted = paging::read("operations", request.get_ref().page_size, &request.get_ref().page_token)?;
        let (operations, next_page_token) =
            self.list(wanted, |view, it| view.page_of_operations(it), write::operation).await?;
        Ok(Response::new(v1::ListOperationsResponse { operations, next_page_token }))
    }

    async fn operate(&self, request: Request<v1::OperateRequest>) -> Reply<v1::OperateResponse> {
        let v1::OperateRequest { agent, operation, force } = request.into_inner();
        let (agent, operation) = (agent_name(agent)?, read_operation(operation.as_ref()).map_err(refusal)?);
        let mut started = self.request(move |driver| driver.operate(&agent, operation, force)).await?;
        let rescinded = write::offers(std::mem::take(&mut started.rescinded));
        let status = Some(write::operation_status(started.status().await.map_err(refusal)?));
        Ok(Response::new(v1::OperateResponse { status, rescinded }))
    }

    async fn deactivate_agent(&self, request: Request<v1::AgentRequest>) -> Reply<v1::Agent> {
        self.maintain(request.into_inner().agent, Maintenance::Deactivate).await
    }

    async fn drain_agent(&self, request: Request<v1::DrainAgentRequest>) -> Reply<v1::Agent> {
        let v1::DrainAgentRequest { agent, max_grace_seconds, mark_gone } = request.into_inner();
        let drain = Drain { max_grace: read_max_grace(max_grace_seconds)?, mark_gone, ..Drain::default() };
        self.maintain(agent, Maintenance::Drain(drain)).await
    }

    async fn drain_agents(&self, request: Request<v1::DrainAgentsRequest>) -> Reply<v1::DrainAgentsResponse> {
        let v1::DrainAgentsRequest { agents, max_grace_seconds, mark_gone, let_finish, reason } = request.into_inner();
        if !(1..=MAX_DRAINS).contains(&agents.len()) {
            return Err(Status::invalid_argument(format!("one call names from 1 to {MAX_DRAINS} agents")));
        }
        let agents = agents.into_iter().map(agent_name).collect::<Result<Vec<_>, _>>()?;
        let drain = Drain { max_grace: read_max_grace(max_grace_seconds)?, mark_gone, lets_finish: let_finish, reason };
        let drained = self.request(move |driver| driver.drain_agents(&agents, &drain)).await?;
        Ok(Response::new(v1::DrainAgentsResponse { agents: drained.into_iter().map(write::agent).collect() }))
    }

    async fn reactivate_agent(&self, request: Request<v1::AgentRequest>) -> Reply<v1::Agent> {
        self.maintain(request.into_inner().agent, Maintenance::Reactivate).await
    }

    async fn mark_agent_gone(&self, request: Request<v1::AgentRequest>) -> Reply<v1::Agent> {
        self.maintain(request.into_inner().agent, Maintenance::MarkGone).await
    }

    async fn change_attributes(&self, request: Request<v1::ChangeAttributesRequest>) -> Reply<v1::Agent> {
        let (caller, request) = (Caller::of(request.extensions()), request.into_inner());
        let (agent, changes) = (agent_name(request.agent.clone())?, read_attribute_changes(request).map_err(refusal)?);
        let agent = self.request(move |driver| driver.change_attributes(&agent, &changes, caller.name())).await?;
        Ok(Response::new(write::agent(agent)))
    }

    async fn set_quota(&self, request: Request<v1::SetQuotaRequest>) -> Reply<v1::SetQuotaResponse> {
        let is_dry_run = request.get_ref().dry_run;
        let change = read_quota_change(request.into_inner()).map_err(refusal)?;
        let outcome = if is_dry_run { self.dry_runs.quota(change).await } else { self.driver.set_quota(change).await };
        let QuotaOutcome { role, rescinded } = outcome.map_err(refusal)?;
        Ok(Response::new(v1::SetQuotaResponse { role: Some(write::role(role)), rescinded: write::offers(rescinded) }))
    }

    async fn set_weight(&self, request: Request<v1::SetWeightRequest>) -> Reply<v1::SetWeightResponse> {
        let v1::SetWeightRequest { role, weight } = request.into_inner();
        let role = role.parse::<Role>().map_err(refusal)?;
        let set = move |driver: &mut Driver| {
            driver.set_weights(&[(role.clone(), weight)]).map_err(|(_, error)| error)?;
            Ok(driver.cluster.view().role(&role))
        };
        let role = self.request(set).await?;
        Ok(Response::new(v1::SetWeightResponse { role: Some(write::role(role)) }))
    }

    async fn audit(&self, _: Request<v1::AuditRequest>) -> Reply<v1::AuditResponse> {
        Ok(Response::new(write::audit(self.query(|driver| Ok(driver.cluster.audit())).await?)))
    }
}

/// An empty name would match an agent that has given no host name.
fn agent_name(name: String) -> Result<String, Status> {
    read::non_empty(name).ok_or_else(|| Status::invalid_argument("no agent is named"))
}

fn read_max_grace(seconds: Option<f64>) -> Result<Option<Duration>, Status> {
    seconds.map(|seconds| read_seconds("max_grace_seconds", seconds)).transpose().map_err(refusal)
}

fn kill(driver: &mut Driver, caller: &Caller, target: v1::KillRequest) -> Result<v1::KillResponse, Error> {
    let id = read::non_empty(target.id).ok_or_else(|| Error::Invalid("no job or task is named".to_owned()))?;
    driver.kill(caller, read::non_empty(target.framework_id).as_deref(), &id).map(jobs::write_killed)
}

fn read_attribute_changes(request: v1::ChangeAttributesRequest) -> Result<BTreeMap<String, AttributeChange>, Invalid> {
    if request.set.len() + request.unset.len() + request.reset.len() > MAX_ATTRIBUTE_CHANGES {
        return Err(Invalid::new(format!("one call can name at most {MAX_ATTRIBUTE_CHANGES} attributes")));
    }
    let set = request.set.into_iter().map(|it| (it.name, AttributeChange::Set(it.value)));
    let unset = request.unset.into_iter().map(|name| (name, AttributeChange::Unset));
    let reset = request.reset.into_iter().map(|name| (name, AttributeChange::Reset));
    let mut changes = BTreeMap::new();
    for (name, change) in set.chain(unset).chain(reset) {
        if changes.insert(name.clone(), change).is_some() {
            return Err(Invalid::new(format!("the attribute {:?} is named twice", printable(&name, 60))));
        }
    }
    Ok(changes)
}

fn read_quota_change(request: v1::SetQuotaRequest) -> Result<QuotaChange, Invalid> {
    let read_part = |field, part: Option<v1::Amounts>| {
        part.map(|part| read_quantities(&part.amounts).map_err(|error| error.at(field))).transpose()
    };
    Ok(QuotaChange {
        role: request.role.parse()?,
        guarantee: read_part("guarantee", request.guarantee)?,
        limit: read_part("limit", request.limit)?,
        force: request.force,
    })
}

fn write_job_event(event: JobEvent, messages: &mut VecDeque<v1::JobEvent>) {
    let event = match event {
        JobEvent::Job(job) => job_event::Event::Job(jobs::write_job(*job)),
        JobEvent::Task(task) => job_event::Event::Task(jobs::write_task(task)),
    };
    messages.push_back(v1::JobEvent { event: Some(event) });
}
