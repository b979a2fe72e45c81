//! The isolation: it starts supervisors and finds them again, and sees to the limits that they cannot.

use std::io;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::task::spawn_blocking;
use uuid::Uuid;

use super::confinement::{Confinement, Standing};
use super::handle::Handle;
use super::memory::MemoryPoller;
use super::usage::{Sampler, TreeGauge};
use super::zygote::Zygote;
use super::{Report, Startup, StateDir, to_line};
use crate::cgroup::Cgroups;
use crate::isolation::{Ending, Instance, Isolation, Recovery, run_to_end};
use crate::limits::{Allowance, Claim, Limits, Share};
use crate::os::open_files;
use crate::os::trouble::trouble;
use crate::spec::{ProcessSpec, Program};

/// Gives each workload a supervisor, a process group and its Unix user. The default enforces only time limits.
#[derive(Default)]
pub struct Supervisors {
    zygote: Zygote,
    sampler: Arc<Sampler>,
    /// For the instances that have no cgroup.
    poller: Option<MemoryPoller>,
    cgroups: Option<Arc<Cgroups>>,
}

impl Supervisors {
    /// Enforces memory limits by polling. `default_mib` is the limit of a workload that names no memory.
    pub fn polling(default_mib: Option<f64>) -> Self {
        Self { poller: Some(MemoryPoller::new(default_mib)), ..Self::default() }
    }

    /// Gives each new workload a cgroup, if a trial shows that this works.
    pub async fn with_cgroups(self, cgroups: Cgroups) -> io::Result<Self> {
        let this = Self { cgroups: Some(Arc::new(cgroups)), ..self };
        let share = Some(Allowance::sole(&Uuid::new_v4().to_string(), 0.0).share(Claim::default()));
        let program = Program { argv: vec!["true".into()], ..Program::default() };
        let spec = ProcessSpec { program, sandbox: "/".into(), ..ProcessSpec::default() };
        let ending = run_to_end(&this, spec, &Limits { share, ..Limits::default() }).await?;
        if ending.is_trouble {
            let need = "the agent needs to write cgroup.procs of the nearest cgroup above both that and its own";
            return Err(io::Error::other(format!("a trial task has failed ({}); {need}", ending.message)));
        }
        Ok(this)
    }

    async fn confine(&self, limits: &Limits) -> io::Result<Confinement> {
        let Some(Share { allowance, .. }) = limits.share.as_ref().filter(|_| self.poller.is_some()) else {
            return Ok(Confinement::default());
        };
        let mut confinement = Confinement { placement: None, standing: Standing::of(&allowance.terms()) };
        if let Some(cgroups) = self.cgroups.clone() {
            let (allowance, denied) = (allowance.clone(), limits.denied_devices.clone());
            confinement.placement = Some(spawn_blocking(move || cgroups.place(&allowance, &denied)).await??);
        }
        Ok(confinement)
    }

    async fn spawn(&self, startup: &Startup, limits: &Limits) -> io::Result<Handle> {
        let state_dir = startup.recovery.as_ref().map(|recovery| StateDir::new(&recovery.state_dir));
        let mut socket = self.zygote.fork(state_dir.as_ref()).await?;
        socket.write_all(&to_line(startup)?).await?;
        let cgroup = startup.confinement.cgroup();
        let mut handle = Handle::new(state_dir, cgroup.cloned(), None);
        handle.spares = Some(self.zygote.spares.clone());
        self.attach(&mut handle, socket, limits.share.as_ref().filter(|_| cgroup.is_none()));
        Ok(handle)
    }

    async fn reconnect(&self, handle: &mut Handle, state_dir: &StateDir, limits: &Limits) -> io::Result<()> {
        let socket = state_dir.connect().await?;
        let reports = state_dir.reports().map_err(io::Error::other)?;
        let has_cgroup =
            self.cgroups.as_ref().zip(limits.share.as_ref()).is_some_and(|(all, it)| all.adopt(&it.allowance));
        if let Some(socket) = socket {
            self.attach(handle, socket, limits.share.as_ref().filter(|_| !has_cgroup));
        }
        reports.into_iter().for_each(|report| handle.accept(report));
        Ok(())
    }

    fn attach(&self, handle: &mut Handle, socket: UnixStream, polled: Option<&Share>) {
        let gauge = Arc::new(TreeGauge::new(self.sampler.clone()));
        handle.overuse = self.poller.as_ref().zip(polled).map(|(poller, share)| poller.watch(&share.allowance, &gauge));
        handle.attach(socket, gauge);
    }
}

#[async_trait]
impl Isolation for Supervisors {
    async fn start(
        &self,
        spec: &ProcessSpec,
        limits: &Limits,
        recovery: Option<Recovery>,
    ) -> io::Result<Box<dyn Instance>> {
        let confinement = self.confine(limits).await;
        let confinement = confinement.map_err(|error| trouble(format!("cannot make a task's cgroup: {error}")))?;
        let cgroup = confinement.cgroup().map(|cgroup| cgroup.0.clone()).or_else(|| spec.cgroup.clone());
        let (spec, open_files) = (ProcessSpec { cgroup, ..spec.clone() }, open_files::original_limit());
        let startup = Startup { spec, time_limit: limits.time, recovery, confinement, open_files };
        match self.spawn(&startup, limits).await {
            Ok(handle) => Ok(Box::new(handle)),
            Err(error) => {
                startup.confinement.cgroup().inspect(|cgroup| cgroup.destroy());
                Err(trouble(format!("cannot start a task's supervisor: {error}")))
            }
        }
    }

    async fn recover(&self, state_dir: &Path, limits: &Limits, has_run: bool) -> Option<Box<dyn Instance>> {
        let state_dir = StateDir::new(state_dir);
        let mut found = Handle::new(Some(state_dir.clone()), None, limits.time);
        if let Err(error) = self.reconnect(&mut found, &state_dir, limits).await {
            state_dir.evict().await;
            found.accept(Report::Ended(Ending::lost(format!("cannot find its supervisor again: {error}"))));
        }
        (found.has_found_any() || has_run).then(|| Box::new(found) as _)
    }
}
