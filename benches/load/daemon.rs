//! The master, as a process with its default settings.

use std::fs;
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use apportion_proto::v1::AuditRequest;
use apportion_proto::v1::operator_service_client::OperatorServiceClient;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::TempDir;
use tonic::transport::Channel;

pub(crate) struct Daemon {
    pub(crate) address: String,
    child: Child,
    dir: TempDir,
}

pub(crate) fn allow_many_connections() -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}

impl Daemon {
    pub(crate) async fn start() -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let log = dir.path().join("log");
        let mut command = Command::new(env!("CARGO_BIN_EXE_apportion"));
        command.args(["master", "--listen", "127.0.0.1:0", "--log-format", "json", "--work-dir"]).arg(dir.path());
        let child = command.env_remove("APPORTION_LOG").stderr(fs::File::create(&log)?).spawn()?;
        let mut daemon = Self { address: String::new(), child, dir };
        while daemon.child.try_wait()?.is_none() {
            let text = fs::read_to_string(&log)?;
            let mut lines = text.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
            if let Some(address) = lines.find_map(|line| Some(line["address"].as_str()?.to_owned())) {
                daemon.address = address;
                return Ok(daemon);
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        bail!("the master did not start: {}", fs::read_to_string(&log)?)
    }

    pub(crate) async fn channel(&self) -> Result<Channel> {
        Ok(apportion_client::open_channel(&self.address).await?)
    }

    pub(crate) async fn operator(&self) -> Result<OperatorServiceClient<Channel>> {
        Ok(OperatorServiceClient::new(self.channel().await?))
    }

    /// One of the kernel's figures, such as `VmRSS`.
    pub(crate) fn memory(&self, figure: &str) -> String {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap_or_default();
        let kib =
            status.lines().find_map(|line| line.strip_prefix(figure)?.split_whitespace().nth(1)?.parse::<u64>().ok());
        kib.map_or_else(|| "unknown".to_owned(), |kib| format!("{} MiB", kib / 1024))
    }

    /// Checks that the run has left the books right and the log free of errors. Returns the peak memory.
    pub(crate) async fn finish(self) -> Result<String> {
        let peak = self.memory("VmHWM");
        let found = self.operator().await?.audit(AuditRequest {}).await?.into_inner().discrepancies;
        ensure!(found.is_empty(), "the audit found {found:?}");
        let log = fs::read_to_string(self.dir.path().join("log"))?;
        if let Some(line) = log.lines().find(|line| line.contains(r#""level":"ERROR""#)) {
            bail!("the master logged {line}");
        }
        Ok(peak)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
