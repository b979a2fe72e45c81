//! A file that is only added to: the line `MAGIC VERSION`, and then frames.
//!
//! A frame is its payload's length (4 bytes, little-endian), that length inverted, the first 8 bytes of
//! the payload's SHA-256, and the payload. A frame that the end of the file cuts short was being written
//! during a crash, and nobody has acted on it. Any other flaw is damage, but for an end of zeros, which a power cut
//! can leave in place of what was not synced.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;
use sha2::{Digest, Sha256};

use crate::os::durable;

/// Set aside in each draft, so that some frames can be added after the disk has filled up.
const RESERVED_BYTES: u64 = 16 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("{path:?} has format version {version}, which is too new")]
    Newer { path: PathBuf, version: u64 },
    #[error("{path:?} is damaged: {cause}")]
    Damaged { path: PathBuf, cause: String },
    #[error("cannot read {path:?}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
}

impl Unreadable {
    pub fn damaged(path: &Path, cause: impl ToString) -> Self {
        Self::Damaged { path: path.into(), cause: cause.to_string() }
    }
}

/// A payload, or else one that does not match its checksum.
pub type Frame = Result<Vec<u8>, Vec<u8>>;

/// Files of earlier versions are read too.
pub struct Format {
    pub magic: &'static str,
    pub version: u64,
}

impl Format {
    /// Makes a file, which only its owner can read, and which is not yet synced.
    pub fn create(&self, path: &Path, payloads: &[&[u8]]) -> io::Result<Log> {
        let mut log =
            Log { path: path.into(), length: 0, is_torn: false, unwritten: self.header(), version: self.version };
        payloads.iter().for_each(|payload| log.push(payload));
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
        log.write_to(&file).map(|()| log)
    }

    /// Removes the frames of a file that has this version, and keeps its first block.
    pub fn clear(&self, path: &Path) -> io::Result<()> {
        File::options().write(true).open(path)?.set_len(self.header().len() as u64)
    }

    /// Makes a synced file beside `path`, with which to [replace](Log::replace) that.
    pub fn draft(&self, path: &Path, payloads: &[&[u8]]) -> io::Result<Log> {
        let path = path.with_added_extension("new");
        let draft = self.create(&path, payloads).and_then(|draft| {
            draft.reserve(RESERVED_BYTES)?;
            File::open(&path)?.sync_all().map(|()| draft)
        });
        draft.inspect_err(|_| drop(fs::remove_file(&path)))
    }

    /// Returns the payloads, and the means to add to them. It changes nothing.
    pub fn read(&self, path: &Path) -> Result<(Vec<Vec<u8>>, Log), Unreadable> {
        let (frames, log) = self.salvage(path)?;
        let payloads = frames.into_iter().collect::<Result<_, _>>();
        Ok((payloads.map_err(|_| Unreadable::damaged(path, "a frame's checksum is wrong"))?, log))
    }

    /// Like [`read`](Self::read), but goes on after a damaged payload.
    pub fn salvage(&self, path: &Path) -> Result<(Vec<Frame>, Log), Unreadable> {
        let bytes = fs::read(path).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => Unreadable::damaged(path, "it is missing"),
            _ => Unreadable::Io { path: path.into(), cause },
        })?;
        let strip = |version| Some((version, bytes.strip_prefix(Self { version, ..*self }.header().as_slice())?));
        let (version, mut rest) = (1..=self.version).find_map(strip).ok_or_else(|| self.misfit(path, &bytes))?;
        let mut frames = Vec::new();
        while let Some((frame, after)) = split_frame(rest).map_err(|cause| Unreadable::damaged(path, cause))? {
            frames.push(frame);
            rest = after;
        }
        let length = (bytes.len() - rest.len()) as u64;
        Ok((frames, Log { path: path.into(), version, length, is_torn: !rest.is_empty(), unwritten: Vec::new() }))
    }

    fn header(&self) -> Vec<u8> {
        format!("{} {}\n", self.magic, self.version).into_bytes()
    }

    fn misfit(&self, path: &Path, bytes: &[u8]) -> Unreadable {
        let line = String::from_utf8_lossy(bytes.split(|&byte| byte == b'\n').next().unwrap_or_default());
        match line.strip_prefix(self.magic).and_then(|version| version.trim().parse().ok()) {
            Some(version) if version > self.version => Unreadable::Newer { path: path.into(), version },
            _ => Unreadable::damaged(path, "its first line is not a header"),
        }
    }
}

/// Adds frames to a file. It keeps no file open, so that it notices if the file has been removed.
#[derive(Debug)]
pub struct Log {
    path: PathBuf,
    version: u64,
    /// The length of the header and the whole frames in the file.
    length: u64,
    is_torn: bool,
    unwritten: Vec<u8>,
}

impl Log {
    /// Once this returns, a frame outlasts the process. One that cannot be written is kept for the next try.
    pub fn append(&mut self, payload: &[u8]) -> io::Result<()> {
        self.push(payload);
        self.flush()
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if self.is_behind() { self.write_to(&self.open()?) } else { Ok(()) }
    }

    /// Sets aside room for this many more bytes.
    pub fn reserve(&self, bytes: u64) -> io::Result<()> {
        allocate(&self.open()?, self.size(), bytes)
    }

    /// Takes the place of the file at `path`, so that a crash leaves the old one or the new.
    pub fn replace(self, path: &Path) -> io::Result<Self> {
        fs::rename(&self.path, path).map(|()| Self { path: path.into(), ..self })
    }

    /// Adds the frames that `other` has been given since it had this size.
    pub fn catch_up_with(&mut self, other: &mut Self, size: u64) -> io::Result<()> {
        other.flush()?;
        let mut frames = vec![0; other.length.saturating_sub(size) as usize];
        File::open(&other.path)?.read_exact_at(&mut frames, size)?;
        self.unwritten.extend(frames);
        self.flush()
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn is_behind(&self) -> bool {
        !self.unwritten.is_empty()
    }

    pub fn size(&self) -> u64 {
        self.length + self.unwritten.len() as u64
    }

    /// Makes what has been written outlast a power cut.
    pub fn sync(&self) -> io::Result<()> {
        File::open(&self.path)?.sync_data()?;
        durable::sync_parent(&self.path)
    }

    fn open(&self) -> io::Result<File> {
        File::options().write(true).open(&self.path)
    }

    fn write_to(&mut self, file: &File) -> io::Result<()> {
        if self.is_torn {
            file.set_len(self.length)?;
            self.is_torn = false;
        }
        file.write_all_at(&self.unwritten, self.length)?;
        self.length += std::mem::take(&mut self.unwritten).len() as u64;
        Ok(())
    }

    fn push(&mut self, payload: &[u8]) {
        // Payloads are made of messages, whose limits are far lower.
        let length = payload.len() as u32;
        for part in [&length.to_le_bytes(), &(!length).to_le_bytes(), &Sha256::digest(payload)[..8], payload] {
            self.unwritten.extend_from_slice(part);
        }
    }
}

fn allocate(file: &File, offset: u64, bytes: u64) -> io::Result<()> {
    match fallocate(file, FallocateFlags::KEEP_SIZE, offset, bytes) {
        Ok(()) | Err(Errno::OPNOTSUPP | Errno::NOSYS) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// The first frame and what follows it, or nothing if there is no whole frame.
fn split_frame(bytes: &[u8]) -> Result<Option<(Frame, &[u8])>, &'static str> {
    let Some((&[a, b, c, d, e, f, g, h, ref checksum @ ..], rest)) = bytes.split_first_chunk::<16>() else {
        return Ok(None);
    };
    let length = u32::from_le_bytes([a, b, c, d]);
    if length != !u32::from_le_bytes([e, f, g, h]) {
        return if bytes.iter().all(|&byte| byte == 0) { Ok(None) } else { Err("a frame's length is wrong") };
    }
    Ok(rest.split_at_checked(length as usize).map(|(payload, after)| {
        (if Sha256::digest(payload)[..8] == checksum[..] { Ok(payload.into()) } else { Err(payload.into()) }, after)
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT: Format = Format { magic: "test", version: 1 };
    const PAYLOADS: [&[u8]; 3] = [b"first", b"", b"a third, which is longer than a frame that replaces it"];

    fn sample() -> (tempfile::TempDir, PathBuf, Vec<u8>) {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("log");
        FORMAT.create(&path, &PAYLOADS).unwrap();
        let bytes = fs::read(&path).unwrap();
        (dir, path, bytes)
    }

    #[test]
    fn a_write_that_stops_anywhere_costs_only_its_own_frame() {
        let (_dir, path, bytes) = sample();
        let header = FORMAT.header().len();
        for cut in header..bytes.len() {
            fs::write(&path, &bytes[..cut]).unwrap();
            FORMAT.read(&path).unwrap().1.append(b"next").unwrap();
            let whole = [header + 21, header + 37].iter().filter(|&&end| end <= cut).count();
            assert_eq!(FORMAT.read(&path).unwrap().0, [&PAYLOADS[..whole], &[b"next"]].concat(), "cut at {cut}");
        }
    }

    #[test]
    fn every_flipped_bit_is_noticed() {
        let (_dir, path, bytes) = sample();
        for bit in 0..bytes.len() * 8 {
            let mut flawed = bytes.clone();
            flawed[bit / 8] ^= 1 << (bit % 8);
            fs::write(&path, flawed).unwrap();
            assert!(FORMAT.read(&path).is_err(), "bit {bit}");
        }
    }

    #[test]
    fn a_frame_that_finds_the_disk_full_is_written_later() {
        let (_dir, path, _) = sample();
        let mut log = Log { path: "/dev/full".into(), ..FORMAT.read(&path).unwrap().1 };
        assert_eq!(log.append(b"late").unwrap_err().kind(), io::ErrorKind::StorageFull);
        Log { path: path.clone(), ..log }.append(b"later").unwrap();
        assert_eq!(FORMAT.read(&path).unwrap().0[3..], [&b"late"[..], b"later"]);
    }
}
