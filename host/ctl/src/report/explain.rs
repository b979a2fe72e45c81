use anyhow::{Result, bail};
use apportion_proto::v1;
use clap::Args;
use serde::Serialize;
use tonic::Code;

use super::cells::{optional, timestamp};
use super::jobs::Job;
use super::non_empty;
use super::offers::Offer;
use super::tasks::Task;
use crate::follow::JobWatch;
use crate::master::{Master, Options};
use crate::output::Table;

#[derive(Debug, Args)]
pub struct Query {
    /// An offer's id, a job's id or name, or a task's id
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    id: String,
    #[command(flatten)]
    options: Options,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Explanation {
    Offer {
        offer: Box<Offer>,
        events: Vec<Event>,
    },
    Job {
        job: Box<Job>,
    },
    /// Several frameworks may each have a task with the id.
    Task {
        tasks: Vec<Task>,
    },
}

#[derive(Serialize)]
struct Event {
    at: f64,
    kind: String,
    detail: Option<String>,
}

pub(crate) async fn show(Query { id, options }: Query) -> Result<()> {
    options.print(&explain(&options.connect().await?, &id).await?, text)
}

async fn explain(master: &Master, id: &str) -> Result<Explanation> {
    let history = master.client().explain_offer(v1::ExplainOfferRequest { offer_id: id.to_owned() }).await;
    if let Some(history) = if_known(master, history)? {
        let v1::OfferHistory { offer, events } = history.into_inner();
        let events = events.into_iter().map(|it| Event { at: it.at, kind: it.kind, detail: non_empty(it.detail) });
        return Ok(Explanation::Offer {
            offer: Offer::read(offer.unwrap_or_default())?.into(),
            events: events.collect(),
        });
    }
    if let Some(job) = if_known(master, JobWatch::snapshot(master, id).await)? {
        return Ok(Explanation::Job { job: Job::from(job).into() });
    }
    let list = master.client().list_tasks(v1::ListTasksRequest { id: id.to_owned() }).await;
    let tasks = if_known(master, list)?.map(|list| list.into_inner().tasks).unwrap_or_default();
    if tasks.is_empty() {
        bail!(
            "the master knows no offer, job or task {id:?}\n\
             `apportion offers`, `jobs` and `tasks` list them. For one that ended long ago, search the master's log."
        );
    }
    Ok(Explanation::Task { tasks: tasks.into_iter().map(Task::read).collect::<Result<_>>()? })
}

/// A job's name need not even be well formed as an offer's id.
fn if_known<T>(master: &Master, answer: tonic::Result<T>) -> Result<Option<T>> {
    match answer {
        Ok(answer) => Ok(Some(answer)),
        Err(status) if matches!(status.code(), Code::NotFound | Code::InvalidArgument) => Ok(None),
        Err(status) => Err(master.error(&status)),
    }
}

fn text(explanation: &Explanation) -> String {
    match explanation {
        Explanation::Offer { offer, events } => {
            let row = |event: &Event| [timestamp(event.at), event.kind.clone(), optional(event.detail.as_ref())];
            let life = Table::new(["TIME", "EVENT", "DETAIL"]).with_rows(events.iter().map(row));
            format!("{}\n\n{life}", offer.details())
        }
        Explanation::Job { job } => job.details(),
        Explanation::Task { tasks } => Vec::from_iter(tasks.iter().map(Task::details)).join("\n\n"),
    }
}

#[cfg(test)]
mod tests {
    use tonic::Status;

    use super::*;
    use crate::mock::{Mock, soon, task};

    async fn explained(script: impl AsyncFnOnce(&mut Mock)) -> String {
        let (mut mock, master) = Mock::start().await;
        let explanation = tokio::join!(soon(explain(&master, "x")), script(&mut mock)).0;
        explanation.map_or_else(|error| error.to_string(), |explanation| text(&explanation))
    }

    #[tokio::test]
    async fn an_offer_is_explained_by_its_life() {
        let text = explained(async |mock| {
            let event = |at, kind: &str, detail: &str| v1::offer_history::Event {
                at,
                kind: kind.into(),
                detail: detail.into(),
            };
            let offer = Some(v1::Offer { id: "x".into(), role: "web".into(), ..Default::default() });
            let events = vec![event(1.0, "made", ""), event(1.25, "rescinded", "limits:\nover")];
            mock.histories.next().await.reply(v1::OfferHistory { offer, events });
        });
        assert_eq!(
            text.await,
            "Offer      x\nRole       web\n\n\
             TIME                      EVENT      DETAIL\n\
             1970-01-01T00:00:01.000Z  made       -\n\
             1970-01-01T00:00:01.250Z  rescinded  limits:\\nover"
        );
    }

    #[tokio::test]
    async fn a_job_is_explained_by_why_it_waits() {
        let text = explained(async |mock| {
            mock.histories.next().await.fail(Status::invalid_argument("not an offer's id"));
            let job =
                v1::Job { waiting_tasks: 4, held_tasks: 3, waiting_reason: "no gpus".into(), ..Default::default() };
            mock.watches.next().await.reply(v1::JobEvent { event: Some(v1::job_event::Event::Job(job)) });
        });
        let text = text.await;
        assert!(text.contains("4 waiting (3 with room held)") && text.ends_with("Reason     no gpus"), "{text}");
    }

    #[tokio::test]
    async fn a_task_is_tried_last() {
        let preempted = v1::Task { reason: v1::TaskReason::Preempted.into(), ..task("x", v1::TaskState::Killed) };
        for (tasks, part) in
            [(vec![preempted], "killed\nReason     preempted"), (vec![], "knows no offer, job or task")]
        {
            let text = explained(async |mock| {
                mock.histories.next().await.fail(Status::not_found(""));
                mock.watches.next().await.fail(Status::not_found(""));
                mock.lists.next().await.reply(v1::ListTasksResponse { tasks, forgotten_tasks: 0 });
            });
            let text = text.await;
            assert!(text.contains(part), "{text}");
        }
    }
}
