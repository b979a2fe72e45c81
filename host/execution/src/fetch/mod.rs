//! Brings a task's URIs into its sandbox. It blocks, and runs in the supervisor with the task's rights.

mod archive;

use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use apportion_types::printable;
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use crate::os::confined::{Dir, regular, split};
use crate::os::web;

#[derive(Clone, Serialize, Deserialize)]
pub struct Download {
    pub uri: String,
    /// The URI as errors show it, which go into logs and listings.
    pub shown_uri: String,
    pub output_file: Option<String>,
    pub executable: bool,
    pub extract: bool,
}

pub(crate) fn fetch(downloads: &[Download], sandbox: &Path) -> io::Result<()> {
    let sandbox = Dir::open(sandbox)?;
    downloads.iter().try_for_each(|download| {
        download.perform(&sandbox).map_err(|error| {
            let cause = error.to_string().replace(download.uri.trim_start(), &download.shown_uri);
            let (uri, cause) = (printable(&download.shown_uri, 255), printable(&cause, 512));
            io::Error::other(format!("cannot fetch {uri:?}: {cause}"))
        })
    })
}

impl Download {
    fn perform(&self, sandbox: &Dir) -> io::Result<()> {
        let source = Source::parse(self.uri.trim_start())?;
        let path = Path::new(self.output_file.as_deref().unwrap_or(source.name()));
        let (_, name) =
            split(path).map_err(|error| io::Error::other(format!("cannot save it as {path:?}: {error}")))?;
        let (mut contents, mode) = source.open()?;
        let mut file = sandbox.create_file(path, if self.executable { mode | 0o755 } else { mode })?;
        io::copy(&mut contents, &mut file)?;
        if self.extract && !self.executable {
            file.rewind()?;
            archive::extract(file, &name.to_string_lossy(), sandbox)?;
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
enum Source<'a> {
    Local(&'a str),
    Web(&'a str),
}

impl<'a> Source<'a> {
    fn parse(uri: &'a str) -> io::Result<Self> {
        let local = uri.strip_prefix("file://localhost").or_else(|| uri.strip_prefix("file://")).unwrap_or(uri);
        match uri.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase()).as_deref() {
            _ if local.starts_with('/') => Ok(Self::Local(local)),
            Some("http" | "https") => Ok(Self::Web(uri)),
            Some("file") | None => Err(io::Error::other("a local path must be absolute")),
            Some(other) => Err(io::Error::other(format!("{other} is not supported; use http, https or a local path"))),
        }
    }

    fn name(self) -> &'a str {
        let path = match self {
            Self::Local(path) => path,
            Self::Web(url) => url.split(['?', '#']).next().and_then(|url| url.splitn(4, '/').nth(3)).unwrap_or(""),
        };
        path.rsplit('/').next().unwrap_or(path)
    }

    /// The contents, and the permissions for their copy.
    fn open(self) -> io::Result<(Box<dyn Read>, u32)> {
        match self {
            Self::Local(path) => {
                let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
                let file = regular(rustix::fs::open(path, flags, Mode::empty())?.into())?;
                let mode = (file.metadata()?.mode() & 0o755) | 0o600;
                Ok((Box::new(file), mode))
            }
            Self::Web(url) => {
                let response = web::for_downloads().get(url).call().map_err(io::Error::other)?;
                if !response.status().is_success() {
                    return Err(io::Error::other(format!("http status: {}", response.status().as_u16())));
                }
                Ok((Box::new(response.into_body().into_reader()), 0o644))
            }
        }
    }
}
