//! Reaching the master, and putting its errors into words.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::iter::successors;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use apportion_access::ClientOptions;
use apportion_client::{Channel, Connector, DEFAULT_MASTER, Error, Leader, Purpose};
use apportion_proto::v1;
use apportion_proto::v1::operator_service_client::OperatorServiceClient;
use apportion_proto::v1::policy_service_client::PolicyServiceClient;
use clap::{Args, Subcommand};
use serde::Serialize;
use tokio::sync::watch;
use tonic::{Response, Status};

use crate::output::{escape, print, print_json};

/// Room for the lists that are not read in pages.
const MAX_RESPONSE_BYTES: usize = 2 << 30;

// What every command takes. Not a doc comment, which clap would show as the command's description.
#[allow(missing_docs)]
#[derive(Debug, Args)]
pub struct Options {
    /// The master as HOST or HOST:PORT, or all of them, of which the leader is found
    #[arg(long, global = true, value_name = "ADDR[,ADDR]", env = "APPORTION_MASTER", default_value = DEFAULT_MASTER)]
    master: String,
    /// Print JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
    #[command(flatten)]
    credentials: ClientOptions,
    /// Without TLS, allow sending a token or a password beyond loopback, and using any Unix user's master on loopback
    #[arg(long, global = true, env = "APPORTION_INSECURE", help_heading = "Security")]
    pub insecure: bool,
}

impl Options {
    /// Connects to the leader among the masters that the flags name.
    pub async fn connect(&self) -> Result<Master> {
        self.connect_for(Purpose::Operating).await
    }

    pub(crate) async fn connect_for(&self, purpose: Purpose) -> Result<Master> {
        Master::connect_with(self.credentials.connector(&self.master, self.insecure)?.with_purpose(purpose)).await
    }

    /// Prints a report as JSON or as its `text`, whichever was asked for.
    pub fn print<T: Serialize>(&self, report: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
        if self.json { print_json(report) } else { print(text(report)) }
    }

    /// Like [`print`](Self::print), for a report whose one field is a list.
    pub(crate) fn print_list<T: Serialize>(
        &self,
        field: &str,
        items: Vec<T>,
        text: impl FnOnce(&[T]) -> String,
    ) -> Result<()> {
        self.print(&BTreeMap::from([(field, &items)]), |_| text(&items))
    }
}

// A command with subcommands, before or after which the common flags may stand. Clap would show a doc comment.
#[derive(Debug, Args)]
pub struct Group<Action: Subcommand> {
    #[command(subcommand)]
    pub(crate) action: Action,
    #[command(flatten)]
    pub(crate) options: Options,
}

/// A connection to the leading master.
#[derive(Debug, Clone)]
pub struct Master {
    masters: Connector,
    /// This connection and those that go with it. They move to a new leader together.
    lines: Arc<watch::Sender<Vec<Leader>>>,
    line: usize,
}

impl Master {
    /// Connects without credentials to the leader among the masters at `ADDR[,ADDR]`.
    pub async fn connect(addresses: &str) -> Result<Self> {
        Self::connect_with(Connector::new(addresses)?).await
    }

    async fn connect_with(masters: Connector) -> Result<Self> {
        match masters.connect().await {
            Ok(leader) => Ok(Self { masters, lines: Arc::new(watch::Sender::new(vec![leader])), line: 0 }),
            Err(error @ Error::Unreachable { .. }) => {
                bail!("{error}\nStart one with `apportion dev`, or name another with --master or APPORTION_MASTER.")
            }
            Err(error) => Err(error.into()),
        }
    }

    /// A second connection to the same master, whose flow control is independent of this one's.
    pub(crate) async fn connect_again(&self) -> Result<Self> {
        let (leader, mut line) = (self.masters.connect().await?, 0);
        self.lines.send_if_modified(|lines| {
            line = lines.len();
            lines.push(leader);
            false
        });
        Ok(Self { line, ..self.clone() })
    }

    /// Moves to whichever master leads by now.
    pub(crate) async fn reconnect(&self) -> Result<(), Error> {
        let (count, mut lines) = (self.lines.borrow().len(), Vec::new());
        for _ in 0..count {
            lines.push(self.masters.connect().await?);
        }
        self.lines.send_modify(|present| drop(present.splice(..count, lines)));
        Ok(())
    }

    /// Returns at the next [`reconnect`](Self::reconnect), after which earlier streams are not worth waiting for.
    pub(crate) async fn moved(&self) {
        let _ = self.lines.subscribe().changed().await;
    }

    pub(crate) fn leader(&self) -> Leader {
        self.lines.borrow()[self.line].clone()
    }

    /// A client for making calls.
    pub fn client(&self) -> OperatorServiceClient<Channel> {
        OperatorServiceClient::new(self.leader().channel()).max_decoding_message_size(MAX_RESPONSE_BYTES)
    }

    pub(crate) fn policy_client(&self) -> PolicyServiceClient<Channel> {
        PolicyServiceClient::new(self.leader().channel())
    }

    /// Awaits a call of the [`client`](Self::client), and turns a failure into an error for people.
    pub async fn answer<T>(&self, call: impl Future<Output = tonic::Result<Response<T>>>) -> Result<T> {
        call.await.map(Response::into_inner).map_err(|status| match status.source() {
            Some(_) => anyhow!("{}\nIf this was a change, it may have been made.", self.error(&status)),
            None => self.error(&status),
        })
    }

    pub(crate) async fn agents(&self) -> Result<Vec<v1::Agent>> {
        Ok(self.answer(self.client().list_agents(v1::ListAgentsRequest::default())).await?.agents)
    }

    pub(crate) async fn jobs(&self, filter: v1::Filter) -> Result<Vec<v1::Job>> {
        let mut request = v1::ListJobsRequest { filter: Some(filter), page_size: u32::MAX, ..Default::default() };
        let mut jobs = Vec::new();
        loop {
            let page = self.answer(self.client().list_jobs(request.clone())).await?;
            jobs.extend(page.jobs);
            if page.next_page_token.is_empty() {
                return Ok(jobs);
            }
            request.page_token = page.next_page_token;
        }
    }

    /// Every page of a list of tasks, as one answer.
    pub(crate) async fn list_tasks(
        &self,
        id: &str,
        filter: Option<v1::Filter>,
    ) -> tonic::Result<Response<v1::ListTasksResponse>> {
        let mut request = v1::ListTasksRequest { id: id.to_owned(), filter, page_size: u32::MAX, ..Default::default() };
        let mut tasks = Vec::new();
        loop {
            let mut page = self.client().list_tasks(request.clone()).await?.into_inner();
            tasks.append(&mut page.tasks);
            if page.next_page_token.is_empty() {
                return Ok(Response::new(v1::ListTasksResponse { tasks, ..page }));
            }
            request.page_token = page.next_page_token;
            // A name could mean a newer job by the next page.
            if let Some(task) = tasks.first().filter(|task| !id.is_empty() && !task.job_id.is_empty()) {
                request.id.clone_from(&task.job_id);
            }
        }
    }

    pub(crate) fn error(&self, status: &Status) -> anyhow::Error {
        // Only a failure of the connection has a source. The master's own errors are just a message.
        match successors(status.source(), |&error| error.source()).last() {
            Some(cause) => anyhow!("no answer from the master at {}: {cause}", self.leader().address()),
            None if status.message().is_empty() => anyhow!("{}", status.code()),
            None => anyhow!("{}", escape(status.message())),
        }
    }
}
