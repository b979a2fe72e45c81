//! Reaching the master, and putting its errors into words.

use std::error::Error as _;
use std::iter::successors;

use anyhow::{Result, anyhow, bail};
use apportion_client::{DEFAULT_MASTER, Error, open_channel};
use apportion_proto::v1;
use apportion_proto::v1::operator_service_client::OperatorServiceClient;
use apportion_proto::v1::policy_service_client::PolicyServiceClient;
use clap::Args;
use serde::Serialize;
use tonic::transport::Channel;
use tonic::{Response, Status};

use crate::output::{escape, print, print_json};

/// Room for a list of several million tasks.
const MAX_RESPONSE_BYTES: usize = 2 << 30;

// What every command takes. Not a doc comment, which clap would show as the command's description.
#[allow(missing_docs)]
#[derive(Debug, Args)]
pub struct Options {
    /// The master, as HOST or HOST:PORT
    #[arg(long, global = true, value_name = "ADDR", env = "APPORTION_MASTER", default_value = DEFAULT_MASTER)]
    master: String,
    /// Print JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

impl Options {
    /// Connects to the master that the flags name.
    pub async fn connect(&self) -> Result<Master> {
        Master::connect(&self.master).await
    }

    /// Prints a report as JSON or as its `text`, whichever was asked for.
    pub fn print<T: Serialize>(&self, report: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
        if self.json { print_json(report) } else { print(text(report)) }
    }
}

/// A connection to a master's operator service.
#[derive(Debug, Clone)]
pub struct Master {
    address: String,
    channel: Channel,
}

impl Master {
    /// Connects, or says what to do about a master that does not answer.
    pub async fn connect(address: &str) -> Result<Self> {
        match open_channel(address).await {
            Ok(channel) => Ok(Self { address: address.to_owned(), channel }),
            Err(error @ Error::Unreachable { .. }) => {
                bail!("{error}\nStart one with `apportion dev`, or name another with --master or APPORTION_MASTER.")
            }
            Err(error) => Err(error.into()),
        }
    }

    /// A second connection to the same master, whose flow control is independent of this one's.
    pub(crate) async fn connect_again(&self) -> Result<Self> {
        Self::connect(&self.address).await
    }

    /// A client for making calls.
    pub fn client(&self) -> OperatorServiceClient<Channel> {
        OperatorServiceClient::new(self.channel.clone()).max_decoding_message_size(MAX_RESPONSE_BYTES)
    }

    pub(crate) fn policy_client(&self) -> PolicyServiceClient<Channel> {
        PolicyServiceClient::new(self.channel.clone())
    }

    /// Awaits a call of the [`client`](Self::client), and turns a failure into an error for people.
    pub async fn answer<T>(&self, call: impl Future<Output = tonic::Result<Response<T>>>) -> Result<T> {
        call.await.map(Response::into_inner).map_err(|status| self.error(&status))
    }

    pub(crate) async fn agents(&self) -> Result<Vec<v1::Agent>> {
        Ok(self.answer(self.client().list_agents(v1::ListAgentsRequest {})).await?.agents)
    }

    pub(crate) fn error(&self, status: &Status) -> anyhow::Error {
        // Only a failure of the connection has a source. The master's own errors are just a message.
        match successors(status.source(), |&error| error.source()).last() {
            Some(cause) => anyhow!("no answer from the master at {}: {cause}", self.address),
            None if status.message().is_empty() => anyhow!("{}", status.code()),
            None => anyhow!("{}", escape(status.message())),
        }
    }
}
