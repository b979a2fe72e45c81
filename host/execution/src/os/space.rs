//! What a file system has left, and the reserve that keeps the journal and running tasks' output going.

use std::io;
use std::path::Path;

use rustix::fs::statvfs;

/// The reserve is this part of a file system, up to the two limits below.
const RESERVE_DIVISOR: u64 = 16;
const MAX_RESERVED_BYTES: u64 = 256 << 20;
const MAX_RESERVED_INODES: u64 = 4096;
/// The margin, in which a task that is filling the disk is ended, is this many reserves.
pub(crate) const MARGIN_RESERVES: u64 = 2;

/// Bytes or inodes. A file system that does not count them has no reserve.
#[derive(Debug, Clone, Copy)]
pub struct FreeSpace {
    /// As in `df`, what is kept for root is neither used nor free.
    pub size: u64,
    pub free: u64,
    pub reserve: u64,
}

/// The bytes and then the inodes of the file system that `path` is on.
pub fn free_space(path: &Path) -> io::Result<[FreeSpace; 2]> {
    let disk = statvfs(path)?;
    let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
    let size = bytes(disk.f_blocks.saturating_sub(disk.f_bfree) + disk.f_bavail);
    let reserves = (bytes(disk.f_blocks) / RESERVE_DIVISOR, disk.f_files / RESERVE_DIVISOR);
    Ok([
        FreeSpace { size, free: bytes(disk.f_bavail), reserve: reserves.0.min(MAX_RESERVED_BYTES) },
        FreeSpace { size: disk.f_files, free: disk.f_favail, reserve: reserves.1.min(MAX_RESERVED_INODES) },
    ])
}
