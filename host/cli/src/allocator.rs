//! The allocator: mimalloc for the commands that work hard, and the C library's for the rest.
//!
//! mimalloc begins by clearing two huge pages. For a command that makes one call, that is much of its time, and for a
//! task's supervisor it would be most of its memory.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs::File;
use std::io::Read;
use std::sync::LazyLock;

use mimalloc::MiMalloc;

const HARD_WORKERS: [&str; 12] = [
    "master",
    "agent",
    "dev",
    "demo",
    "plugin",
    "compare",
    "scenario",
    "bench",
    "__compile",
    "agents",
    "jobs",
    "tasks",
];

/// The first allocation comes before `main`, and asking for the arguments in the usual way would be another.
static WORKS_HARD: LazyLock<bool> = LazyLock::new(|| {
    let mut arguments = [0; 4096];
    let _ = File::open("/proc/self/cmdline").and_then(|mut file| file.read(&mut arguments));
    let command = arguments.split(|&byte| byte == 0).nth(1).unwrap_or_default();
    HARD_WORKERS.iter().any(|name| name.as_bytes() == command)
});

pub(crate) struct Allocator;

#[allow(unsafe_code, reason = "the trait is unsafe")]
// SAFETY: The choice is made once, so each call is passed on, as it is, to the allocator that had all the others.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe { if *WORKS_HARD { MiMalloc.alloc(layout) } else { System.alloc(layout) } }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        unsafe { if *WORKS_HARD { MiMalloc.alloc_zeroed(layout) } else { System.alloc_zeroed(layout) } }
    }

    #[inline]
    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        unsafe { if *WORKS_HARD { MiMalloc.realloc(old, layout, size) } else { System.realloc(old, layout, size) } }
    }

    #[inline]
    unsafe fn dealloc(&self, old: *mut u8, layout: Layout) {
        unsafe { if *WORKS_HARD { MiMalloc.dealloc(old, layout) } else { System.dealloc(old, layout) } }
    }
}
