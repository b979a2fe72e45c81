//! Requests to whichever member of etcd answers.
//!
//! The crate `etcd-client` would make these calls, but its build script (as of 0.21) runs `protoc`, and no feature
//! turns that off. Apportion installs with Rust alone, and a crate cannot give its dependency's build a `protoc`.

use std::iter::successors;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use prost::Message;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Mutex;
use tokio::time::timeout;
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status};
use tonic_prost::ProstCodec;

use super::EtcdOptions;
use crate::Error;
use crate::messages::etcd::{
    Compact, Grant, KeyValue, LeaseId, LeaseReply, Login, LoginReply, Range, RangeReply, Transaction, TransactionReply,
};

/// Connections and renewals have a thread of their own, so that a master which is busy keeps its lease.
static RUNTIME: LazyLock<std::io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).thread_name("etcd").enable_all().build());

/// A request that fails is sent again to the next member, so each must be safe to repeat.
pub(super) struct Client {
    cluster: Arc<Cluster>,
    /// How long a member has to answer before the next is tried.
    patience: Duration,
    link: Mutex<Link>,
}

/// Why etcd has not compacted its history.
pub(super) enum Refusal {
    /// Since 3.4.42, 3.5.28 and 3.6.9, rights to keys are not enough.
    Denied,
    Other(Error),
}

struct Cluster {
    endpoints: Vec<Endpoint>,
    login: Option<Login>,
    place: String,
    runtime: Handle,
}

#[derive(Default)]
struct Link {
    member: usize,
    session: Option<Session>,
}

#[derive(Clone)]
struct Session {
    channel: Channel,
    token: Option<AsciiMetadataValue>,
}

impl Client {
    pub(super) fn new(options: &EtcdOptions, patience: Duration) -> Result<Self, Error> {
        let endpoints = options.endpoints()?;
        let place = format!("etcd at {} under {:?}", options.urls.join(","), options.prefix);
        let runtime = RUNTIME.as_ref().map_err(|cause| Error::unavailable(&place, cause))?.handle().clone();
        let cluster = Arc::new(Cluster { endpoints, login: options.login()?, place, runtime });
        Ok(Self { cluster, patience, link: Mutex::default() })
    }

    /// A client with a connection of its own, which starts with the member that this one last used.
    pub(super) async fn fork(&self, patience: Duration) -> Self {
        let link = Link { member: self.link.lock().await.member, session: None };
        Self { cluster: self.cluster.clone(), patience, link: Mutex::new(link) }
    }

    pub(super) fn place(&self) -> &str {
        &self.cluster.place
    }

    pub(super) fn runtime(&self) -> &Handle {
        &self.cluster.runtime
    }

    /// A key, and the revision at which it was read.
    pub(super) async fn get(&self, key: Vec<u8>) -> Result<(Option<KeyValue>, i64), Error> {
        let mut reply = self.range(Range { key, ..Range::default() }).await?;
        Ok((reply.entries.pop(), reply.header.unwrap_or_default().revision))
    }

    pub(super) async fn range(&self, range: Range) -> Result<RangeReply, Error> {
        self.call("/etcdserverpb.KV/Range", range).await
    }

    pub(super) async fn transact(&self, transaction: Transaction) -> Result<TransactionReply, Error> {
        self.call("/etcdserverpb.KV/Txn", transaction).await
    }

    pub(super) async fn compact(&self, revision: i64) -> Result<(), Refusal> {
        match self.try_members::<()>("/etcdserverpb.KV/Compact", Compact { revision }).await {
            Err(status) if status.code() == Code::PermissionDenied => Err(Refusal::Denied),
            Err(status) if status.code() != Code::OutOfRange => Err(Refusal::Other(self.failure(&status))),
            _ => Ok(()),
        }
    }

    pub(super) async fn grant(&self, seconds: i64) -> Result<LeaseReply, Error> {
        self.call("/etcdserverpb.Lease/LeaseGrant", Grant { seconds }).await
    }

    /// The method takes a stream, and one of a single message is the same on the wire as a plain request.
    pub(super) async fn renew(&self, id: i64) -> Result<LeaseReply, Error> {
        self.call("/etcdserverpb.Lease/LeaseKeepAlive", LeaseId { id }).await
    }

    pub(super) async fn revoke(&self, id: i64) -> Result<(), Error> {
        match self.try_members::<()>("/etcdserverpb.Lease/LeaseRevoke", LeaseId { id }).await {
            Err(status) if status.code() != Code::NotFound => Err(self.failure(&status)),
            _ => Ok(()),
        }
    }

    async fn call<R: Wire>(&self, method: &'static str, message: impl Wire) -> Result<R, Error> {
        self.try_members(method, message).await.map_err(|status| self.failure(&status))
    }

    async fn try_members<R: Wire>(&self, method: &'static str, message: impl Wire) -> Result<R, Status> {
        let mut link = self.link.lock().await;
        // Even a lone member gets a second try, because tokens expire.
        let mut tries_left = self.cluster.endpoints.len().max(2);
        loop {
            let answer = timeout(self.patience, self.try_member(&mut link, method, message.clone())).await;
            let status = match answer {
                Ok(Ok(reply)) => return Ok(reply),
                Ok(Err(status)) if matches!(status.code(), Code::NotFound | Code::OutOfRange) => return Err(status),
                Ok(Err(status)) => status,
                Err(_) => Status::deadline_exceeded(format!("no answer within {:.1?}", self.patience)),
            };
            *link = Link { member: (link.member + 1) % self.cluster.endpoints.len(), session: None };
            tries_left -= 1;
            if tries_left == 0 {
                return Err(status);
            }
        }
    }

    async fn try_member<R: Wire>(
        &self,
        link: &mut Link,
        method: &'static str,
        message: impl Wire,
    ) -> Result<R, Status> {
        let session = match &link.session {
            Some(session) => session,
            None => link.session.insert(self.log_in(link.member).await?),
        };
        session.send(method, message).await
    }

    async fn log_in(&self, member: usize) -> Result<Session, Status> {
        let channel = {
            let _on_our_thread = self.cluster.runtime.enter();
            self.cluster.endpoints[member].connect_lazy()
        };
        let mut session = Session { channel, token: None };
        if let Some(login) = &self.cluster.login {
            let token = match session.send("/etcdserverpb.Auth/Authenticate", login.clone()).await {
                Ok(LoginReply { token }) => token,
                // Once it is turned on, a request fails, and its second try logs in again.
                Err(status) if status.message().contains("authentication is not enabled") => return Ok(session),
                Err(status) => return Err(status),
            };
            let mut token: AsciiMetadataValue = token.parse().map_err(|_| Status::internal("its token is not text"))?;
            token.set_sensitive(true);
            session.token = Some(token);
        }
        Ok(session)
    }

    fn failure(&self, status: &Status) -> Error {
        let cause = std::error::Error::source(status).map_or_else(|| status.message().to_owned(), describe);
        let advice = match status.code() {
            _ if cause.contains("space exceeded") => {
                "; raise etcd's --quota-backend-bytes, or compact and defragment it, and then disarm its alarm"
            }
            _ if cause.contains("user name is empty") => "; give a user and password with --etcd-credentials",
            Code::PermissionDenied => "; etcd's user needs to read and write all keys with this prefix",
            _ => "",
        };
        Error::unavailable(self.place(), format_args!("{cause}{advice}"))
    }
}

impl Session {
    async fn send<R: Wire>(&self, method: &'static str, message: impl Wire) -> Result<R, Status> {
        let mut request = Request::new(message);
        // A member that is cut off from the others then fails at once, where it would otherwise wait.
        request.metadata_mut().insert("hasleader", AsciiMetadataValue::from_static("true"));
        if let Some(token) = &self.token {
            request.metadata_mut().insert("token", token.clone());
        }
        let mut grpc = Grpc::new(self.channel.clone()).max_decoding_message_size(usize::MAX);
        grpc.ready().await.map_err(|cause| Status::from_error(cause.into()))?;
        Ok(grpc.unary(request, PathAndQuery::from_static(method), ProstCodec::default()).await?.into_inner())
    }
}

trait Wire: Message + Default + Clone + 'static {}

impl<T: Message + Default + Clone + 'static> Wire for T {}

/// The innermost cause. Those around it say only such things as "transport error".
pub(super) fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
