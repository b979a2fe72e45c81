use std::fmt;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use apportion_access::Listener;
use apportion_client::Purpose;
use apportion_execution::os::{boot_id, open_files};
use apportion_proto::convert::write_attributes;
use apportion_proto::v1::agent_call::Register;
use apportion_types::Resources;
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info, instrument};
use uuid::Uuid;

use crate::Error;
use crate::dispatcher::{Dispatcher, Parts, prepare_recovery};
use crate::http::{Admission, Endpoints};
use crate::images::Images;
use crate::journal::{Found, Journal, copies};
use crate::link::Link;
use crate::mesos::{AgentConfig, AgentStatus, reachable};
use crate::options::{self, AgentOptions};
use crate::resources::cards::Cards;
use crate::resources::detect;
use crate::resources::gpus::{CUDA_DEVICE_ORDER, Gpus, VisibleDevices};
use crate::resources::ledger::Ledger;
use crate::resources::revocable::Revocable;
use crate::resources::storage::Storage;
use crate::sandboxes::{Sandboxes, Sweeper};
use crate::tasks::{Environment, Launcher, TaskTable, now};
use crate::work_dir::WorkDir;

/// How long readers have to take the last of the output once the agent has stopped.
const READER_TIMEOUT: Duration = Duration::from_secs(2);

/// An agent that holds its port and its work directory, and is ready to [`run`](Agent::run).
pub struct Agent {
    work_dir: WorkDir,
    listener: Listener,
    parts: Parts,
    found: Vec<Found>,
    sweeper: Sweeper,
    detach: CancellationToken,
    endpoints: Endpoints,
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agent").field("id", &self.id()).finish_non_exhaustive()
    }
}

impl Agent {
    /// Checks the options, locks the work directory, finds the resources, recovers what operations have
    /// made of them, binds the port, and reads the launches that the last agent left.
    pub async fn start(options: AgentOptions) -> Result<Self, Error> {
        let masters = options.credentials.connector(&options.masters.join(","), options.access.insecure);
        let masters = masters.map(|masters| masters.with_purpose(Purpose::Obeying));
        let masters = masters.map_err(apportion_access::Error::from)?;
        let first_master = masters.addresses().next().unwrap_or_default();
        let hostname = options.hostname.clone().unwrap_or_else(detect::hostname);
        options.check(&hostname)?;

        open_files::raise_limit();
        let work_dir = WorkDir::lock(&options.work_dir)?;
        copies::check(work_dir.path())?;
        let sandboxes = Arc::new(Sandboxes::new(work_dir.path()));
        let sweeper =
            Sweeper { work_dir: work_dir.path().into(), sandboxes: sandboxes.clone(), options: options.clone() };
        let visible_devices = VisibleDevices::from_env();
        let resources = options::resources::configured(&options, work_dir.path(), &visible_devices)?;
        let mut gpus = Gpus::new(&resources, visible_devices).map_err(|error| error.at("--resources"))?;
        let agent_id = work_dir.agent_id()?;

        let storage = Storage::open(work_dir.path(), options.storage_dir.as_deref(), &resources)?;
        let mut ledger = Ledger::open(work_dir.path(), resources.clone(), storage.clone())?;
        if let Some(revocable) = &options.revocable {
            ledger.state.set_revocable(revocable.at_start(ledger.total()).map_err(|error| error.at("--revocable"))?);
        }
        let meter_interval = (options.revocable == Some(Revocable::Measured)).then_some(options.revocable_interval);

        let listener = Listener::bind(&options.listen, &options.access).await?;
        let local_addr = listener.local_addr();
        let admission = Admission::new(&listener, work_dir.path(), options.trust_local_executors)?;
        let link = Link::new(masters, admission.callback.clone());

        let (mut journal, found) = Journal::open(work_dir.path(), &agent_id).await?;
        options.cluster_id.iter().for_each(|id| journal.belong_to(id));
        let found = prepare_recovery(found, &ledger, &storage)?;

        let isolation = options.isolation.choose(&agent_id, &resources, &found).await?;
        if isolation.denies_gpus() {
            gpus.guard(Cards::read(Path::new("/"), std::env::var(CUDA_DEVICE_ORDER).ok().as_deref()));
        }
        let images = Images::open(&options.images, work_dir.path(), &found, &*isolation.supervisors).await?;
        let launcher = Launcher {
            isolation: isolation.supervisors,
            images,
            environment: Environment::new(agent_id.clone(), gpus),
            sandboxes: sandboxes.clone(),
            storage,
            default_kill_grace: options.kill_grace,
            recovery_timeout: options.recovery_timeout,
        };
        let agent = Arc::new(AgentConfig {
            id: agent_id.clone(),
            hostname: hostname.clone(),
            address: reachable(local_addr, &first_master).await,
            master: first_master,
            work_dir: work_dir.path().into(),
            resources,
            attributes: options.attributes.clone(),
            start_time: now(),
            registration_timeout: options.executor_registration_timeout,
            recovery_timeout: options.recovery_timeout,
            signer: admission.signer.clone(),
            status: Mutex::new(AgentStatus { total: ledger.total().clone(), ..AgentStatus::default() }),
        });
        let endpoints = Endpoints { agent, admission: Arc::new(admission), tasks: TaskTable::default(), sandboxes };
        let registration = Register {
            agent_id,
            incarnation: Uuid::new_v4().to_string(),
            journal_id: journal.id().into(),
            boot_id: boot_id(),
            version: env!("CARGO_PKG_VERSION").into(),
            isolation: isolation.name.into(),
            enforces: isolation.enforces.iter().map(|&name| name.into()).collect(),
            container_runtime: launcher.images.runtime_name(),
            hostname,
            address: local_addr.to_string(),
            attributes: write_attributes(&options.attributes),
            ..Register::default()
        };
        let parts = Parts { registration, launcher, ledger, journal, link, meter_interval };
        Ok(Self { work_dir, listener, parts, found, sweeper, detach: CancellationToken::new(), endpoints })
    }

    /// The id, which stays the same for as long as the work directory lasts.
    pub fn id(&self) -> &str {
        &self.parts.registration.agent_id
    }

    /// Where the agent serves tasks' output, executors and its HTTP endpoints.
    pub fn local_addr(&self) -> SocketAddr {
        self.listener.local_addr()
    }

    /// What the agent offers, revocable resources aside: those listed or detected, as earlier operations
    /// have left them.
    pub fn resources(&self) -> &Resources {
        self.parts.ledger.total()
    }

    /// Cancelling this has [`run`](Agent::run) return at once, and leave the tasks running for the next
    /// agent that uses the work directory.
    pub fn detach_token(&self) -> CancellationToken {
        self.detach.clone()
    }

    /// Runs tasks for the master until `shutdown` is cancelled or the master dismisses the agent, and
    /// returns once every task has ended. If the future is dropped instead, the tasks run on,
    /// as they do after a crash.
    #[instrument(name = "agent", skip_all, fields(id = self.id()))]
    pub async fn run(self, shutdown: CancellationToken) -> Result<(), Error> {
        info!(address = %self.local_addr(), resources = %self.resources(), work_dir = ?self.work_dir.path(), "started");
        let routes = self.endpoints.clone().router().await;
        let admission = self.endpoints.admission.clone();
        let rule = move |head: &_| admission.rule(head);
        let mut dispatcher = Dispatcher::start(self.parts, self.endpoints);
        // Before serving, or an executor that is quick to subscribe again would be told that it is unknown.
        dispatcher.recover(self.found).await;
        let stop_serving = CancellationToken::new();
        let _stop_when_dropped = stop_serving.clone().drop_guard();
        let server =
            tokio::spawn(self.listener.serve(routes, rule, stop_serving.clone().cancelled_owned()).in_current_span());

        let outcome = dispatcher.run(self.sweeper, shutdown, self.detach).await;
        stop_serving.cancel();
        let _ = timeout(READER_TIMEOUT, server).await;
        outcome
    }
}
