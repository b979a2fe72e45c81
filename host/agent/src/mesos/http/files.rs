//! `/files/browse`, `/files/read` and `/files/download`.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use apportion_execution::os::confined::regular;
use apportion_mesos::http::Error;
use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::{IntoResponse, Response};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use rustix::fs::{AtFlags, statat};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::task::spawn_blocking;
use tokio_util::io::ReaderStream;

use super::published::Published;

/// Sixteen pages, as in Mesos.
const MAX_READ_BYTES: u64 = 64 << 10;
const MAX_LISTED: usize = 100_000;
const UNFIT_FOR_HEADER: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

#[derive(Clone, Copy)]
pub(super) struct Query<'a>(pub(super) &'a str);

impl Query<'_> {
    fn get(self, name: &str) -> Option<String> {
        let value = self.0.split(['&', ';']).find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))?;
        Some(percent_decode_str(&value.replace('+', " ")).decode_utf8_lossy().into_owned())
    }

    fn path(self) -> Result<String, Error> {
        self.get("path").filter(|path| !path.is_empty()).ok_or_else(|| Error::bad_request("path: it is required"))
    }

    /// -1 is the same as leaving it out.
    fn number(self, name: &str) -> Result<Option<u64>, Error> {
        let number = self.get(name).filter(|text| text != "-1").map(|text| text.parse()).transpose();
        number.map_err(|_| Error::bad_request(format!("{name}: it must be a whole number, at least -1")))
    }
}

pub(super) async fn browse(published: Published, query: Query<'_>) -> Result<Value, Error> {
    let path = query.path()?;
    blocking(move || {
        let dir = published.open(&path)?;
        if dir.metadata()?.is_dir() { list(&dir, path.trim_end_matches('/')) } else { Ok(json!([])) }
    })
    .await
}

pub(super) async fn read(published: Published, query: Query<'_>) -> Result<Value, Error> {
    let (path, offset, length) = (query.path()?, query.number("offset")?, query.number("length")?);
    blocking(move || {
        let (mut file, size) = open_regular(&published, &path)?;
        let mut data = Vec::new();
        if let Some(offset) = offset.filter(|&offset| offset < size) {
            file.seek(SeekFrom::Start(offset))?;
            file.take(length.unwrap_or(u64::MAX).min(MAX_READ_BYTES)).read_to_end(&mut data)?;
        }
        Ok(json!({ "offset": offset.unwrap_or(size), "data": as_text(&data) }))
    })
    .await
}

pub(super) async fn download(published: Published, query: Query<'_>) -> Result<Response, Error> {
    let path = query.path()?;
    let name = Path::new(&path).file_name().and_then(OsStr::to_str).unwrap_or("file");
    let disposition = format!("attachment; filename={}", utf8_percent_encode(name, UNFIT_FOR_HEADER));
    let (file, size) = blocking(move || open_regular(&published, &path)).await?;

    // A body that falls short of its stated length shows the client that something went wrong.
    let chunks = ReaderStream::with_capacity(tokio::fs::File::from_std(file).take(size), MAX_READ_BYTES as usize);
    let headers = [
        (CONTENT_TYPE, "application/octet-stream".into()),
        (X_CONTENT_TYPE_OPTIONS, "nosniff".into()),
        (CONTENT_LENGTH, size.to_string()),
        (CONTENT_DISPOSITION, disposition),
    ];
    Ok((headers, Body::from_stream(chunks)).into_response())
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Result<T, Error> {
    spawn_blocking(work).await.unwrap_or_else(|error| Err(error.into())).map_err(|error| match error.kind() {
        io::ErrorKind::IsADirectory => Error::bad_request("path: it is not a regular file"),
        io::ErrorKind::PermissionDenied => Error::new(StatusCode::FORBIDDEN, "path: the agent may not read it"),
        _ => Error::new(StatusCode::NOT_FOUND, format!("path: it is not to be found in a sandbox: {error}")),
    })
}

fn open_regular(published: &Published, path: &str) -> io::Result<(File, u64)> {
    let file = regular(published.open(path)?)?;
    file.metadata().map(|metadata| (file, metadata.len()))
}

/// Keeps one byte of text for each byte read, so that a client can count its way to the next offset. A
/// character that the end cuts in two is left for the next read.
fn as_text(data: &[u8]) -> String {
    let mut text = String::new();
    for chunk in data.utf8_chunks() {
        text += chunk.valid();
        let is_last = text.len() + chunk.invalid().len() == data.len();
        let is_cut = str::from_utf8(chunk.invalid()).is_err_and(|error| error.error_len().is_none());
        if !(is_last && is_cut) || text.is_empty() {
            text.extend(chunk.invalid().iter().map(|_| '?'));
        }
    }
    text
}

fn list(dir: &File, path: &str) -> io::Result<Value> {
    let entries = rustix::fs::Dir::read_from(dir)?.map_while(Result::ok).map(|entry| entry.file_name().to_owned());
    let mut names: Vec<_> = entries.filter(|name| ![c".", c".."].contains(&&**name)).take(MAX_LISTED).collect();
    names.sort();
    let (mut users, mut groups) = (HashMap::new(), HashMap::new());
    let name_or = |id: u32, name: Option<&OsStr>| name.map_or(id.to_string(), |it| it.to_string_lossy().into_owned());
    let user = |&id: &u32| name_or(id, uzers::get_user_by_uid(id).as_ref().map(uzers::User::name));
    let group = |&id: &u32| name_or(id, uzers::get_group_by_gid(id).as_ref().map(uzers::Group::name));
    let describe = |name: &std::ffi::CString| {
        let stat = statat(dir, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
        Some(json!({
            "path": format!("{path}/{}", name.to_string_lossy()),
            "size": stat.st_size,
            "nlink": stat.st_nlink,
            "mtime": stat.st_mtime,
            "mode": unix_mode::to_string(stat.st_mode),
            "uid": users.entry(stat.st_uid).or_insert_with_key(user),
            "gid": groups.entry(stat.st_gid).or_insert_with_key(group),
        }))
    };
    Ok(names.iter().filter_map(describe).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_as_long_as_the_bytes_that_it_stands_for() {
        assert_eq!(as_text("aé".as_bytes()), "aé");
        assert_eq!(as_text(b"a\xff\xc3b\xff"), "a??b?");
        assert_eq!(as_text(b"a\xc3"), "a");
        assert_eq!(as_text(b"\xc3"), "?");
    }
}
