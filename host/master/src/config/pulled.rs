//! The master's own copy of a policy that its config takes from a registry, so that a restart needs no registry.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use apportion_core::PolicyKind;
use apportion_runtime::{Code, Plugin};
use tempfile::NamedTempFile;
use tracing::warn;

use crate::Error;

/// A file in the work directory, with the reference on its first line and the component after that.
pub(super) struct Pulled<'a> {
    work_dir: &'a Path,
    kind: PolicyKind,
    reference: &'a str,
}

impl<'a> Pulled<'a> {
    pub(super) fn new(work_dir: &'a Path, kind: PolicyKind, reference: &'a str) -> Self {
        Self { work_dir, kind, reference }
    }

    /// Keeps what has been pulled and loaded. If that has failed, loads the copy instead.
    pub(super) fn keep_or_recall(
        &self,
        pulled: Result<Plugin, Error>,
        load: impl FnOnce(&Code) -> Result<Plugin, Error>,
    ) -> Result<Plugin, Error> {
        let (kind, reference) = (self.kind.as_str(), self.reference);
        match pulled {
            Ok(plugin) => {
                if let Err(cause) = self.write(plugin.code()) {
                    warn!(kind, reference, %cause, "cannot keep a copy of the policy, so a restart needs the registry");
                }
                Ok(plugin)
            }
            Err(cause) => {
                let Some(plugin) = self.read().and_then(|code| load(&code).ok()) else { return Err(cause) };
                warn!(kind, reference, %cause, "using the policy as it was last pulled");
                Ok(plugin)
            }
        }
    }

    fn path(&self) -> PathBuf {
        self.work_dir.join(format!("{}.pulled", self.kind))
    }

    /// `None` unless there is a copy, and it came by the same reference.
    fn read(&self) -> Option<Code> {
        let file = fs::read(self.path()).ok()?;
        Some(Code::new(self.reference, file.strip_prefix(self.reference.as_bytes())?.strip_prefix(b"\n")?))
    }

    fn write(&self, code: &Code) -> io::Result<()> {
        let mut file = NamedTempFile::new_in(self.work_dir)?;
        writeln!(file, "{}", self.reference)?;
        file.write_all(code.bytes())?;
        file.as_file().sync_all()?;
        file.persist(self.path())?;
        fs::File::open(self.work_dir)?.sync_all()
    }
}
