//! `apportion backup` and `apportion restore`.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, bail};
use apportion_commands::private_file;
use apportion_proto::v1;
use apportion_store::{Backup, Etcd, Identity, WorkDir};
use apportion_terminal::output;
use clap::ArgGroup;
use serde::Serialize;

use crate::etcd;

#[derive(Debug, clap::Args)]
pub(crate) struct BackupOptions {
    /// The file to write. An earlier backup there is replaced
    file: PathBuf,

    /// Read the store of a master that is not running, rather than ask --master
    #[arg(long, value_name = "DIR", conflicts_with = "etcd")]
    work_dir: Option<PathBuf>,

    #[command(flatten)]
    client: apportion_commands::Options,

    #[command(flatten)]
    etcd: etcd::Flags,
}

#[derive(Debug, clap::Args)]
#[command(group = ArgGroup::new("target").required(true).args(["work_dir", "etcd", "check"]))]
pub(crate) struct RestoreOptions {
    /// A file that `apportion backup` wrote
    file: PathBuf,

    /// Restore to the work directory of a master that is not running
    #[arg(long, value_name = "DIR")]
    work_dir: Option<PathBuf>,

    /// Only check that the file is whole and that this version can read it
    #[arg(long)]
    check: bool,

    /// Replace the cluster that is there, and in etcd depose its leader
    #[arg(long, conflicts_with = "check")]
    force: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,

    /// Allow sending etcd's password beyond loopback without TLS
    #[arg(long, env = "APPORTION_INSECURE", help_heading = "etcd")]
    insecure: bool,

    #[command(flatten)]
    etcd: etcd::Flags,
}

#[derive(Serialize)]
struct Report {
    file: String,
    size_bytes: usize,
    records: usize,
    created_at: f64,
    cluster_id: Option<String>,
    epoch: u64,
    /// Where a work directory's earlier store has been kept.
    replaced: Option<String>,
    #[serde(skip)]
    summary: String,
}

impl Report {
    fn new(file: &Path, bytes: &[u8], backup: &Backup) -> Self {
        let (records, taken) = (backup.snapshot.contents.len(), humantime::format_rfc3339_seconds(backup.created_at));
        let cluster_id = Identity::read(&backup.snapshot.contents).ok().flatten().map(|identity| identity.cluster_id);
        let whose = cluster_id.as_ref().map(|id| format!("cluster {id:?}, ")).unwrap_or_default();
        Self {
            cluster_id,
            file: file.display().to_string(),
            size_bytes: bytes.len(),
            records,
            created_at: backup.created_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64(),
            epoch: backup.snapshot.epoch,
            replaced: None,
            summary: format!("{file:?} ({whose}{records} records in {} bytes, as of {taken})", bytes.len()),
        }
    }
}

pub(crate) async fn backup(BackupOptions { file, work_dir, client, etcd }: BackupOptions) -> Result<ExitCode> {
    if !private_file::is_replaceable(&file, Backup::MAGIC) {
        bail!("{file:?} exists and is not a backup; name another file");
    }
    let bytes = match (work_dir, etcd.options(client.insecure)) {
        (Some(work_dir), _) => Backup::new(WorkDir(&work_dir).snapshot()?).encode(),
        (_, Some(etcd)) => Backup::new(Etcd::new(&etcd)?.snapshot().await?).encode(),
        _ => download(&client.connect().await?).await?,
    };
    let report = Report::new(&file, &bytes, &Backup::decode(&bytes, "what the master sent")?);
    private_file::write(&file, &bytes).with_context(|| format!("cannot write {file:?}"))?;
    client.print(&report, |report| format!("Wrote {}.", report.summary))?;
    Ok(ExitCode::SUCCESS)
}

pub(crate) async fn restore(options: RestoreOptions) -> Result<ExitCode> {
    let RestoreOptions { file, work_dir, check: _, force, json, insecure, etcd } = options;
    let bytes = read(&file).with_context(|| format!("cannot read {file:?}"))?;
    let backup = Backup::decode(&bytes, &format!("{file:?}"))?;
    let mut report = Report::new(&file, &bytes, &backup);
    let summary = &report.summary;
    let text = match (work_dir, etcd.options(insecure)) {
        (Some(work_dir), _) => {
            let kept = WorkDir(&work_dir).restore(backup.snapshot, force)?;
            report.replaced = kept.as_ref().map(|kept| kept.display().to_string());
            let remark = kept.map(|kept| format!("\nThe store that was there is now {kept:?}.")).unwrap_or_default();
            format!("Restored {summary} to {work_dir:?}.{remark}")
        }
        (_, Some(etcd)) => {
            let etcd = Etcd::new(&etcd)?;
            etcd.restore(backup.snapshot, force).await?;
            format!("Restored {summary} to {etcd}.")
        }
        _ => format!("{summary} is a usable backup."),
    };
    if json { output::print_json(&report) } else { output::print(text) }?;
    Ok(ExitCode::SUCCESS)
}

/// Reads no further than the start of a file that is no backup, since a device may have no end.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    file.by_ref().take(Backup::MAGIC.len() as u64).read_to_end(&mut bytes)?;
    if bytes == Backup::MAGIC {
        file.read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

async fn download(master: &apportion_commands::Master) -> Result<Vec<u8>> {
    let (mut chunks, mut bytes) = (master.answer(master.client().backup(v1::BackupRequest {})).await?, Vec::new());
    while let Some(chunk) = master.answer(async { chunks.message().await.map(Into::into) }).await? {
        let v1::BackupChunk { data } = chunk;
        bytes.extend(data);
    }
    Ok(bytes)
}
