//! What each view shows. The driver picks the rows, and they are written on the caller's thread, as the
//! API's messages and then as the JSON that the commands print.

use apportion_access::Parameters;
use apportion_core::{AgentLoad, AgentState, Excerpt, JobInfo, Launch, Question, RoleInfo, SubjectKind, TaskInfo};
use apportion_driver::{Driver, RequestError as Error};
use apportion_proto::convert::write_quantities as amounts;
use apportion_types::Invalid;
use apportion_views::{self as views, each};
use serde::Serialize;
use serde_json::{Value, json};

use super::filter::{Filter, MAX_ROWS};
use super::{Page, not_found};
use crate::grpc::jobs::{write_job, write_task};
use crate::grpc::{explain, write};

const MAX_ROLES: usize = 500;
const OVERVIEW_ROWS: usize = 6;

fn list<T, V: Serialize>(excerpt: Excerpt<T>, view: fn(T) -> Result<V, Invalid>) -> Result<Value, Error> {
    let items = excerpt.items.into_iter().map(view).collect::<Result<Vec<_>, _>>()?;
    Ok(json!({ "matching": excerpt.matching, "items": items }))
}

fn role_list(roles: Excerpt<RoleInfo>) -> Result<Value, Error> {
    list(roles, |role| Ok(views::Role::from(write::role(role))))
}

fn job_list(jobs: Excerpt<JobInfo>) -> Result<Value, Error> {
    list(jobs, |job| Ok(views::Job::from(write_job(job))))
}

fn task_list(tasks: Excerpt<TaskInfo>) -> Result<Value, Error> {
    list(tasks, |task| views::Task::read(write_task(task)))
}

/// An agent that is in the books but away is `disconnected`, whatever its duty.
fn shown_state(state: AgentState, connected: bool) -> String {
    let is_absent = matches!(state, AgentState::Unreachable | AgentState::Gone);
    if connected || is_absent { state.to_string() } else { "disconnected".to_owned() }
}

pub(super) async fn overview(page: &Page) -> Result<Value, Error> {
    let view = |driver: &Driver| {
        let cluster = &driver.cluster;
        (
            cluster.now(),
            driver.status(),
            cluster.view().roles(),
            cluster.view().browse_jobs(0..OVERVIEW_ROWS, |_, _| true),
        )
    };
    let (now, status, mut roles, jobs) = page.look(view).await?;
    roles.retain(|role| role.name.parent().is_none());
    roles.sort_by(|a, b| b.share.total_cmp(&a.share));
    let matching = roles.len();
    roles.truncate(OVERVIEW_ROWS);
    Ok(json!({
        "history": page.history.up_to(&(now, status.summary.clone())),
        "status": views::Status::from(write::cluster_status(status, &page.leader)),
        "roles": role_list(Excerpt { items: roles, matching })?,
        "jobs": job_list(jobs)?,
    }))
}

pub(super) async fn policies(page: &Page) -> Result<Value, Error> {
    let view = |it: &Driver| (it.policies(), it.policy_manager().shadows(), it.policy_manager().changes());
    let (in_force, shadows, changes) = page.look(view).await?;
    let views::Policies { policies, shadows } = write::policies(in_force, shadows).into();
    let views::Changes { changes } = write::policy_changes(changes).into();
    Ok(json!({ "policies": policies, "shadows": shadows, "changes": changes }))
}

pub(super) async fn roles(page: &Page, query: &Parameters) -> Result<Value, Error> {
    let (mut roles, summary) =
        page.look(|driver| (driver.cluster.view().roles(), driver.cluster.view().summary())).await?;
    let filter = Filter::of(query)?;
    roles.retain(|role| query.selects("id", role.name.as_str()) && filter.finds(&[role.name.as_str()]));
    Ok(json!({ "total": amounts(&summary.total), "roles": role_list(filter.excerpt(roles, MAX_ROLES))? }))
}

/// The one list with no bound, so its rows are arrays and hold a single resource.
pub(super) async fn agents(page: &Page, query: &Parameters) -> Result<Value, Error> {
    let resource = query.required("resource")?.to_owned();
    let view = move |driver: &Driver| (driver.cluster.view().agent_loads(&resource), driver.cluster.view().summary());
    let (mut agents, summary) = page.look(view).await?;
    let filter = Filter::of(query)?;
    agents.retain(|AgentLoad { spec, state, connected, .. }| {
        filter.finds(&[&spec.hostname, &spec.id])
            || filter.text == shown_state(*state, *connected)
            || spec.attributes.iter().any(|pair| filter.text.split_once(['=', ':']) == Some(pair))
    });
    // Shorter names first, which puts `node-9` before `node-10`.
    agents.sort_unstable_by(|a, b| {
        let [a, b] = [a, b].map(|it| (it.spec.hostname.len(), &it.spec.hostname, &it.spec.id));
        a.cmp(&b)
    });
    let row = |AgentLoad { spec, state, connected, total, used, offered }: AgentLoad| {
        let state = shown_state(state, connected);
        json!([spec.id, spec.hostname, state, total.to_f64(), used.to_f64(), offered.to_f64()])
    };
    let mut report = json!({ "total": amounts(&summary.total) });
    report["agents"] = agents.into_iter().map(row).collect();
    Ok(report)
}

pub(super) async fn agent(page: &Page, query: &Parameters) -> Result<Value, Error> {
    let (id, filter) = (query.required("id")?.to_owned(), Filter::of(query)?);
    let view = move |driver: &Driver| {
        let agent = driver.cluster.view().agent(&id).ok_or_else(|| not_found(format!("there is no agent {id:?}")))?;
        Ok::<_, Error>((agent, filter.tasks(driver, |launch| *launch.agent.id == *id)))
    };
    let (agent, tasks) = page.look(view).await??;
    let state = shown_state(agent.state, agent.connected);
    Ok(json!({ "agent": views::Agent::read(write::agent(agent))?, "state": state, "tasks": task_list(tasks)? }))
}

pub(super) async fn jobs(page: &Page, query: &Parameters) -> Result<Value, Error> {
    let filter = Filter::of(query)?;
    let view = move |driver: &Driver| {
        driver.cluster.view().browse_jobs(filter.rows(MAX_ROWS), |job, state| filter.admits_job(job, state))
    };
    job_list(page.look(view).await?)
}

pub(super) async fn job(page: &Page, query: &Parameters) -> Result<Value, Error> {
    let (id, filter) = (query.required("id")?.to_owned(), Filter::of(query)?);
    let view = move |driver: &Driver| {
        let info = driver.cluster.job(&id).ok_or_else(|| not_found(format!("the master has no job {id:?}")))?;
        let tasks = filter.tasks(driver, |launch| launch.job().is_some_and(|(job, _)| job.serial == info.job.serial));
        Ok::<_, Error>((info, tasks))
    };
    let (info, tasks) = page.look(view).await??;
    Ok(json!({ "job": views::Job::from(write_job(info)), "tasks": task_list(tasks)? }))
}

pub(super) async fn tasks(page: &Page, query: &Parameters) -> Result<Value, Error> {
    let filter = Filter::of(query)?;
    task_list(page.look(move |driver| filter.tasks(driver, |_| true)).await?)
}

pub(super) async fn task(page: &Page, query: &Parameters) -> Result<Value, Error> {
    let (framework, id) = (query.required("framework")?.to_owned(), query.required("id")?.to_owned());
    let agent = query.get("agent").map(str::to_owned);
    let view = move |driver: &Driver| {
        // Executors have one id on many agents, and the core finds only tasks by theirs.
        let task = match agent {
            Some(agent) => {
                let is_it = |it: &Launch, _| (&*it.framework, &*it.task, &*it.agent.id) == (&*framework, &*id, &*agent);
                driver.cluster.view().browse_tasks(0..1, is_it).items.pop()
            }
            None => driver.cluster.task(&framework, &id),
        };
        task.ok_or_else(|| not_found(format!("the master has no task {id:?}")))
    };
    let info = page.look(view).await??;
    Ok(json!({ "command": info.launch.command.argv, "task": views::Task::read(write_task(info))? }))
}

pub(super) async fn frameworks(page: &Page, query: &Parameters) -> Result<Value, Error> {
    let (mut frameworks, filter) = (page.look(|driver| driver.cluster.view().frameworks()).await?, Filter::of(query)?);
    frameworks.retain(|it| query.selects("id", &it.id));
    frameworks.retain(|it| filter.finds(&[&it.id, &it.name]) || it.roles.iter().any(|it| filter.finds(&[it.as_str()])));
    list(filter.excerpt(frameworks, MAX_ROWS), |it| Ok(views::Framework::from(write::framework(it))))
}

pub(super) async fn offers(page: &Page, query: &Parameters) -> Result<Value, Error> {
    let filter = Filter::of(query)?;
    let view = move |driver: &Driver| {
        driver.cluster.view().browse_offers(filter.rows(MAX_ROWS), |framework, role, agent| {
            filter.covers(framework, role) && filter.finds(&[framework, role.as_str(), &agent.hostname])
        })
    };
    list(page.look(view).await?, |offer| views::Offer::read(write::offer(offer)))
}

pub(super) async fn offer(page: &Page, query: &Parameters) -> Result<Value, Error> {
    let id = query.required("id")?.to_owned();
    let view = move |driver: &Driver| {
        let unknown = || not_found(format!("there is no outstanding or recently ended offer {id:?}"));
        driver.cluster.offer_history(&id).ok_or_else(unknown)
    };
    let history = write::offer_history(page.look(view).await??);
    let events: Vec<views::OfferEvent> = each(history.events);
    Ok(json!({ "offer": views::Offer::read(history.offer.unwrap_or_default())?, "events": events }))
}

pub(super) async fn explanation(page: &Page, query: &Parameters) -> Result<Value, Error> {
    let kind = query.required("kind")?.parse::<SubjectKind>()?;
    let (name, framework) = (query.required("name")?.to_owned(), query.get("framework").map(str::to_owned));
    let question = Question { name, kind: Some(kind), framework, ..Question::default() };
    let answer = page.look(move |driver| driver.explain(&question)).await?;
    let findings = answer.map_err(|error| not_found(error.to_string()))?.findings;
    Ok(findings.into_iter().map(|it| json!(views::Finding::from(explain::finding(it)))).collect())
}
