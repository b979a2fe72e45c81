//! `apportion fetch`.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use apportion_proto::v1::{self, input::Target};
use clap::Args;
use serde::Serialize;
use tempfile::NamedTempFile;

use crate::follow::{JobWatch, forgotten_note, may_have_output};
use crate::master::{Master, Options};
use crate::output::{escape, note, print, print_json, unless_closed};

#[derive(Debug, Args)]
pub struct Fetch {
    /// A job's id or name, or a task's id
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    id: String,
    /// A file or directory in the sandbox, or . for all of it
    path: PathBuf,
    /// Where to put it, or - for stdout. Each task of a larger job gets a directory there, named after its index
    #[arg(long, value_name = "DIR", default_value = ".")]
    to: PathBuf,
    /// Let a directory's files replace different ones that are here
    #[arg(long)]
    force: bool,
    /// Whose task it is, if several frameworks have one with this id
    #[arg(long, value_name = "ID")]
    framework: Option<String>,
    #[command(flatten)]
    options: Options,
}

#[derive(Default, Serialize)]
struct Report {
    files: Vec<Fetched>,
    /// What a directory holds that cannot be copied, such as links.
    skipped: Vec<String>,
    errors: Vec<String>,
}

#[derive(Serialize)]
struct Fetched {
    task_id: String,
    path: String,
    bytes: u64,
}

/// A file that is on its way. It gets its name only once it is whole.
struct Partial {
    file: NamedTempFile,
    path: PathBuf,
    /// A file that was not asked for by name may be an older copy of one that has been edited here.
    may_replace: bool,
}

impl Fetch {
    pub(crate) async fn run(self) -> Result<ExitCode> {
        let path = plain(&self.path).with_context(|| format!("{} is not inside the sandbox", self.path.display()))?;
        ensure!(!self.is_to_stdout() || !self.options.json, "--json and --to - would both write to stdout");
        let (master, mut report) = (self.options.connect().await?, Report::default());
        for (task, directory) in self.sources(&master, &mut report).await? {
            if let Err(error) = self.copy(&master, &task, &path, &directory, &mut report).await {
                report.errors.push(format!("task {}: {error:#}", task.id));
            }
        }
        if self.options.json {
            print_json(&report)?;
        } else {
            report.files.iter().try_for_each(|file| print(escape(&file.path)))?;
        }
        report.skipped.iter().for_each(|skipped| note(format_args!("apportion: {}", escape(skipped))));
        report.errors.iter().for_each(|error| note(format_args!("error: {}", escape(error))));
        Ok(if report.errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn is_to_stdout(&self) -> bool {
        self.to == Path::new("-")
    }

    /// The last attempt at each index, and the directory for its files.
    async fn sources(&self, master: &Master, report: &mut Report) -> Result<Vec<(v1::Task, PathBuf)>> {
        let v1::ListTasksResponse { mut tasks, forgotten_tasks, .. } =
            master.answer(master.list_tasks(&self.id, None)).await?;
        tasks.retain(|task| may_have_output(task) && self.framework.as_ref().is_none_or(|it| *it == task.framework_id));
        report.errors.extend((forgotten_tasks > 0).then(|| forgotten_note(forgotten_tasks)));
        let first = tasks.first().with_context(|| format!("no task of {:?} has started, or is remembered", self.id))?;
        ensure!(
            tasks.iter().all(|it| it.framework_id == first.framework_id),
            "several frameworks have that task; use --framework"
        );

        let job = if first.id == self.id { None } else { JobWatch::snapshot(master, &first.job_id).await.ok() };
        let is_one_task = |job: &v1::Job| job.array.is_empty() && job.demand.as_ref().is_some_and(|it| it.count == 1);
        let key = |task: &v1::Task| (task.index, task.index.is_none().then(|| task.id.clone()));
        let latest = BTreeMap::from_iter(tasks.into_iter().map(|task| (key(&task), task)));
        let is_single = latest.len() == 1 && job.as_ref().is_none_or(is_one_task);
        let with_directory = |task: v1::Task| {
            let name = task.index.map_or_else(|| task.id.replace('/', "_"), |index| index.to_string());
            (task, if is_single { self.to.clone() } else { self.to.join(name) })
        };
        Ok(latest.into_values().map(with_directory).collect())
    }

    async fn copy(
        &self,
        master: &Master,
        task: &v1::Task,
        path: &Path,
        directory: &Path,
        report: &mut Report,
    ) -> Result<()> {
        let v1::Task { framework_id, id: task_id, agent_id, .. } = task.clone();
        let request = v1::FetchRequest {
            task: Some(Target { framework_id, task_id, agent_id }),
            path: if path.as_os_str().is_empty() { ".".to_owned() } else { path.display().to_string() },
        };
        let mut chunks = master.client().fetch_task_files(request).await.map_err(|it| master.error(&it))?.into_inner();
        let mut partial = None::<Partial>;
        while let Some(chunk) = chunks.message().await.map_err(|status| master.error(&status))? {
            if !chunk.path.is_empty() {
                partial.take().map(|it| it.finish(task, report)).transpose()?;
            }
            if !chunk.skipped.is_empty() {
                report.skipped.push(format!("task {}: {} is left out: {}", task.id, chunk.path, chunk.skipped));
            } else if self.is_to_stdout() {
                unless_closed(io::stdout().write_all(&chunk.data).and_then(|()| io::stdout().flush()))?;
            } else {
                if !chunk.path.is_empty() {
                    // The agent decides the names, and must not get to write anything that was not asked for.
                    let sent = plain(chunk.path.as_ref()).filter(|sent| sent.starts_with(path));
                    let sent =
                        sent.with_context(|| format!("its agent sent {:?}, which was not asked for", chunk.path))?;
                    let local = directory.join(sent.strip_prefix(path.parent().unwrap_or(path))?);
                    partial = Some(Partial::create(local, &chunk, self.force || sent == path)?);
                }
                partial.as_mut().context("its agent sent data of no file")?.file.write_all(&chunk.data)?;
            }
        }
        partial.map_or(Ok(()), |it| it.finish(task, report))
    }
}

impl Partial {
    fn create(path: PathBuf, first: &v1::FileChunk, may_replace: bool) -> Result<Self> {
        let mode = if first.executable { 0o777 } else { 0o666 } & if first.private { 0o700 } else { 0o777 };
        let directory = path.parent().unwrap_or(&path);
        let create = |()| tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(directory);
        let file = fs::create_dir_all(directory).and_then(create);
        Ok(Self { file: file.with_context(|| format!("cannot write {}", path.display()))?, path, may_replace })
    }

    fn finish(self, task: &v1::Task, report: &mut Report) -> Result<()> {
        if !self.may_replace && self.path.exists() && !are_same(&self.path, self.file.path())? {
            report.errors.push(format!("{} is here already, and differs; --force replaces it", self.path.display()));
            return Ok(());
        }
        let file = self.file.persist(&self.path).map_err(|failure| failure.error);
        let bytes = file
            .and_then(|file| file.metadata())
            .with_context(|| format!("cannot write {}", self.path.display()))?
            .len();
        let path = self.path.strip_prefix(".").unwrap_or(&self.path).display().to_string();
        report.files.push(Fetched { task_id: task.id.clone(), path, bytes });
        Ok(())
    }
}

fn are_same(one: &Path, other: &Path) -> io::Result<bool> {
    let bytes = |path| File::open(path).map(|file| BufReader::new(file).bytes().map_while(Result::ok));
    Ok(one.is_file() && one.metadata()?.len() == other.metadata()?.len() && bytes(one)?.eq(bytes(other)?))
}

/// The same path without any `.`, if it leads nowhere but down.
fn plain(path: &Path) -> Option<PathBuf> {
    let parts = path.components().filter(|part| *part != Component::CurDir);
    parts.map(|part| matches!(part, Component::Normal(_)).then_some(part)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mock::{Mock, task};

    #[tokio::test]
    async fn an_agent_writes_only_what_was_asked_for_and_only_whole_files() {
        for (sent, breaks) in
            [("../x", false), ("out/../../x", false), ("/tmp/x", false), (".bashrc", false), ("out/a", true)]
        {
            let ((mut mock, _), dir) = (Mock::start().await, tempfile::tempdir().unwrap());
            let fetch = mock.command(&format!("fetch t out --to {}", dir.path().join("to").display()));
            let script = async {
                let tasks = vec![task("t", v1::TaskState::Finished)];
                mock.lists.next().await.reply(v1::ListTasksResponse { tasks, ..Default::default() });
                let call = mock.fetches.next().await;
                call.reply(v1::FileChunk { path: sent.into(), data: "half".into(), ..Default::default() });
                if breaks {
                    call.fail(tonic::Status::unavailable("the agent is gone"));
                }
            };
            assert_eq!(tokio::join!(fetch, script).0.unwrap(), ExitCode::FAILURE, "{sent}");
            let written = walkdir::WalkDir::new(dir.path()).into_iter().flatten().find(|it| it.file_type().is_file());
            assert!(written.is_none(), "{sent}: {written:?}");
        }
    }
}
